//! Each key's changes, as one.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Int32Array, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::cast;
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::{DataType, Field, FieldRef, UInt8Type};
use rowpump_connector::changes::{DELETE, INSERT, MERGE, TRUNCATE, UPDATE, mask_has, write_mask};
use rowpump_connector::{arrow_failure, schema};
use rowpump_job::{CdcMode, Result};

use super::Changes;
use super::columns::{Seen, UNKNOWN};
use super::marks::Overview;
use crate::keys::{Index, Keys};
use crate::rows::NO_ROW;

/// Is added to the operation of a change that leans on what came before it, for values that only `apply` can keep.
const LEANS: u8 = 0x10;

pub fn role_field() -> FieldRef {
    Field::new("rowpump:role", DataType::UInt8, false).into()
}

/// All that netting must know of each change besides its key and its mask: its operation, with that flag.
pub fn roles(seen: &Seen) -> Vec<u8> {
    let role = |(row, &operation): (usize, &i32)| operation as u8 | if seen.leans(row) { LEANS } else { 0 };
    seen.operations.values().iter().enumerate().map(role).collect()
}

/// Whether a change counts though its table is emptied later. Another table's truncate may depend on it.
pub fn outlasts_truncate(roles: &ArrayRef, row: u32) -> bool {
    i32::from(roles.as_primitive::<UInt8Type>().value(row as usize)) == TRUNCATE
}

/// The changes that are left, in log order.
#[derive(Default)]
pub struct Net {
    pub rows: Vec<u32>,
    /// [`UNKNOWN`] leaves a row's as it is.
    pub operations: Vec<i32>,
    pub masks: Vec<Option<Vec<u8>>>,
}

impl Net {
    /// `order` has the rows that count, in log order. With `net_with_update_mask`, there are `masks`.
    pub fn of(
        (changes, overview): (&Changes, &Overview),
        keys: Keys,
        roles: &ArrayRef,
        masks: Option<&ArrayRef>,
        order: &[u32],
    ) -> Result<Self> {
        let roles = roles.as_primitive::<UInt8Type>().values();
        let operation = |row: u32| i32::from(roles[row as usize] & !LEANS);
        let is_netted = |&row: &u32| ![UNKNOWN, TRUNCATE].contains(&operation(row));
        // A key is known by its first change.
        let firsts = Index::firsts_of(keys, order.iter().copied().filter(is_netted))?;
        let (mut lasts, mut may_have_moved) = (vec![NO_ROW; roles.len()], vec![false; roles.len()]);
        let mut earlier = vec![NO_ROW; if masks.is_some() { roles.len() } else { 0 }];
        for &row in order.iter().filter(|row| is_netted(row)) {
            let first = firsts[row as usize] as usize;
            let before = std::mem::replace(&mut lasts[first], row);
            earlier.get_mut(row as usize).into_iter().for_each(|own| *own = before);
            may_have_moved[first] |= overview.has_leaning_insert && operation(row) == DELETE;
        }
        let mut net = Self::default();
        for &row in order {
            let first = firsts[row as usize];
            let last = lasts.get(first as usize).copied();
            let netted = match last.map(|last| (operation(first), operation(last), last)) {
                None => UNKNOWN,
                Some((.., last))
                    if may_have_moved[first as usize]
                        || (roles[last as usize] & LEANS != 0 && (first != last || operation(last) == INSERT)) =>
                {
                    UNKNOWN
                }
                Some((.., last)) if last != row => continue,
                Some((INSERT, DELETE, _)) => continue,
                Some((_, DELETE, _)) => DELETE,
                _ if changes.mode == CdcMode::NetWithMerge => MERGE,
                Some((INSERT, ..)) => INSERT,
                // What a merge was is not known.
                Some((MERGE, ..)) => MERGE,
                _ => UPDATE,
            };
            net.rows.push(row);
            net.operations.push(netted);
            net.masks.extend(masks.map(|masks| {
                let (masks, mut mask) = (masks.as_binary::<i32>(), Vec::new());
                let history =
                    std::iter::successors(Some(row), |&row| Some(earlier[row as usize]).filter(|&own| own != NO_ROW));
                let has = |own: u32, column| {
                    operation(own) != UPDATE
                        || masks.is_null(own as usize)
                        || mask_has(masks.value(own as usize), column)
                };
                (netted == UPDATE).then(|| {
                    write_mask(changes.captured.len(), |column| history.clone().any(|own| has(own, column)), &mut mask)
                })?;
                Some(mask)
            }));
        }
        Ok(net)
    }

    pub fn mask_column(&self) -> ArrayRef {
        Arc::new(if self.masks.is_empty() {
            BinaryArray::new_null(self.rows.len())
        } else {
            self.masks.iter().map(Option::as_ref).collect()
        })
    }
}

/// Rows that begin with the stored columns, with their net operations and masks.
pub fn with_results(
    changes: &Changes,
    rows: &RecordBatch,
    operations: Int32Array,
    masks: ArrayRef,
) -> Result<RecordBatch> {
    let mut columns = rows.columns().to_vec();
    let is_new =
        BooleanArray::from(BooleanBuffer::collect_bool(operations.len(), |row| operations.value(row) != UNKNOWN));
    let own = &columns[changes.operation];
    columns[changes.operation] =
        cast(&operations, own.data_type()).and_then(|new| zip(&is_new, &new, own)).map_err(arrow_failure)?;
    changes.mask.into_iter().for_each(|at| columns[at] = masks.clone());
    schema::batch(rows.schema_ref(), columns, rows.num_rows())
}
