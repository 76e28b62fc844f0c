//! Changes, in the layout of SQL Server's change tables.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, FixedSizeBinaryArray, Int32Array, RecordBatch};
use arrow::datatypes::{DataType, Field, FieldRef};
use rowpump_job::{Error, OPERATION_COLUMN, Result, Type};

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

/// Where a change is in its log. These compare as the changes happened.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct LogPlace {
    pub lsn: u128,
    pub command: u64,
    /// 0 if there is none.
    pub sequence: u128,
}

impl LogPlace {
    pub const BYTES: usize = 40;

    /// Bytes that compare as it does.
    pub fn write(self, bytes: &mut Vec<u8>) {
        bytes.extend(self.lsn.to_be_bytes());
        bytes.extend(self.command.to_be_bytes());
        bytes.extend(self.sequence.to_be_bytes());
    }

    /// Whether a delete and then an insert at these places, as [`write`](Self::write) has them, are one update of a key.
    pub fn is_one_update(delete: &[u8], insert: &[u8]) -> bool {
        let (lsn, sequence) = (0..16, 24..Self::BYTES);
        let has_sequence = delete[sequence.clone()].iter().any(|&byte| byte != 0);
        has_sequence && delete[lsn.clone()] == insert[lsn] && delete[sequence.clone()] == insert[sequence]
    }
}

/// What changes take along, to be applied.
#[derive(Clone)]
pub struct Staged {
    /// Each one's [`LogPlace`], and then bytes that keep the order in which its set had those of one place.
    pub order: FixedSizeBinaryArray,
    pub operations: Int32Array,
    pub lacks: BinaryArray,
}

impl Staged {
    pub const ORDER_BYTES: i32 = LogPlace::BYTES as i32 + 12;
    const ORDER: &str = "rowpump:order";

    pub fn fields() -> [FieldRef; 3] {
        let order = (Self::ORDER, DataType::FixedSizeBinary(Self::ORDER_BYTES));
        [order, ("rowpump:operation", DataType::Int32), (LACKS, DataType::Binary)]
            .map(|(name, data_type)| Field::new(name, data_type, true).into())
    }

    pub fn columns(self) -> [ArrayRef; 3] {
        [Arc::new(self.order), Arc::new(self.operations), Arc::new(self.lacks)]
    }

    pub fn of(rows: &RecordBatch) -> Result<Self> {
        let first = rows.schema_ref().fields().iter().rposition(|field| field.name() == Self::ORDER);
        let columns = &rows.columns()[first.ok_or_else(|| Error::internal("these rows are not changes"))?..];
        Ok(Self {
            order: columns[0].as_fixed_size_binary().clone(),
            operations: columns[1].as_primitive().clone(),
            lacks: columns[2].as_binary().clone(),
        })
    }
}

/// What to say of a value that the log has left out, where it is needed.
pub fn lack_of(column: &str, need: &str) -> String {
    format!(
        "the log has left out the value of `{column}`, and {need}. Give the table REPLICA IDENTITY FULL, or its like; \
         if the job reads the log itself, `rowpump cdc reset` then makes it copy the table again"
    )
}
