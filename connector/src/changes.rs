//! Changes, in the layout of SQL Server's change tables.

use arrow::datatypes::Field;
use rowpump_job::{OPERATION_COLUMN, Type};

use crate::schema;

pub const START_LSN: &str = "__$start_lsn";
pub const SEQVAL: &str = "__$seqval";
pub const UPDATE_MASK: &str = "__$update_mask";
pub const COMMAND_ID: &str = "__$command_id";
/// The last column of a source that makes up the layout itself, which no step sees: a mask of the columns whose
/// values the log has left out, or NULL for none. Only such a source has [`TRUNCATE`].
pub const LACKS: &str = "rowpump:lacks";

pub const DELETE: i32 = 1;
pub const INSERT: i32 = 2;
/// The row as it was before the update that follows.
pub const BEFORE: i32 = 3;
pub const UPDATE: i32 = 4;
pub const MERGE: i32 = 5;
/// The table has been emptied. All of its columns are NULL.
pub const TRUNCATE: i32 = 6;

/// The columns of such a source, around its table's. A delete may have only its key, so all take NULL.
pub fn layout(table: impl Iterator<Item = Field>) -> Vec<Field> {
    let control = [
        (START_LSN, Type::Binary),
        (SEQVAL, Type::Binary),
        (OPERATION_COLUMN, Type::Integer),
        (UPDATE_MASK, Type::Binary),
    ];
    let control = control.into_iter().map(|(name, kind)| schema::field(name, kind));
    control.chain(table.map(|field| field.with_nullable(true))).chain([schema::field(LACKS, Type::Binary)]).collect()
}

/// Whether a column tells of the change, and is none of the table's.
pub fn is_control(name: &str) -> bool {
    name.starts_with("__$") || name == LACKS
}

/// Appends a mask for so many columns. Its last byte is for the first eight.
pub fn write_mask(columns: usize, is_set: impl Fn(usize) -> bool, bytes: &mut Vec<u8>) {
    let byte =
        |first: usize| (first..columns.min(first + 8)).map(|at| u8::from(is_set(at)) << (at - first)).sum::<u8>();
    bytes.extend((0..columns).step_by(8).rev().map(byte));
}

/// `column` is counted from 0, among the table's.
pub fn mask_has(mask: &[u8], column: usize) -> bool {
    mask.len().checked_sub(1 + column / 8).is_some_and(|at| mask[at] >> (column % 8) & 1 == 1)
}
