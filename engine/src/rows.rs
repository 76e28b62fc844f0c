//! Choosing rows, and the list columns that hold chapters.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, RecordBatch, StructArray, UInt32Array, new_null_array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use rowpump_connector::values::texts;
use rowpump_connector::{arrow_failure, schema};
use rowpump_job::{Error, Result};

/// In a list of rows, the lack of one.
pub const NO_ROW: u32 = u32::MAX;

/// A batch should stay in the processor's cache while it is pumped.
pub const BATCH_BYTES: usize = 1 << 20;

/// Arrow's `take` copies a list's items a row at a time, through a dynamic call for each of their columns.
pub fn take(columns: &[ArrayRef], rows: &[u32]) -> Result<Vec<ArrayRef>> {
    let indices = UInt32Array::from(rows.to_vec());
    let take_one = |column: &ArrayRef| -> Result<ArrayRef> {
        let nulls = || column.nulls().map(|nulls| rows.iter().map(|&row| nulls.is_valid(row as usize)).collect());
        Ok(match column.data_type() {
            found if column.null_count() == column.len() => new_null_array(found, rows.len()),
            DataType::Utf8 => Arc::new(texts::take(column.as_string(), rows)),
            DataType::Struct(fields) => {
                let columns = take(column.as_struct().columns(), rows)?;
                Arc::new(structs(fields, columns, nulls(), rows.len())?)
            }
            DataType::List(item) => {
                let list = column.as_list::<i32>();
                let ends = list.value_offsets();
                let items_of = |&row: &u32| ends[row as usize] as u32..ends[row as usize + 1] as u32;
                let offsets = offsets(rows.iter().map(|row| items_of(row).len()))?;
                let mut items = Vec::with_capacity(offsets[rows.len()] as usize);
                rows.iter().for_each(|row| items.extend(items_of(row)));
                let items = take(std::slice::from_ref(list.values()), &items)?.remove(0);
                Arc::new(ListArray::try_new(item.clone(), offsets, items, nulls()).map_err(arrow_failure)?)
            }
            _ => arrow::compute::take(column, &indices, None).map_err(arrow_failure)?,
        })
    };
    columns.iter().map(take_one).collect()
}

/// With NULL for [`NO_ROW`].
pub fn take_or_null(columns: &[ArrayRef], rows: &[u32]) -> Result<Vec<ArrayRef>> {
    if !rows.contains(&NO_ROW) {
        return take(columns, rows);
    }
    let indices: UInt32Array = rows.iter().map(|&row| (row != NO_ROW).then_some(row)).collect();
    arrow::compute::take_arrays(columns, &indices, None).map_err(arrow_failure)
}

pub fn take_batch(batch: &RecordBatch, rows: &[u32]) -> Result<RecordBatch> {
    schema::batch(batch.schema_ref(), take(batch.columns(), rows)?, rows.len())
}

/// Sorts rows by the group that each comes with, keeping their order within it. Also returns where each of the
/// `count` groups begins, and then where the last ends.
pub fn grouped(rows: impl Iterator<Item = (u32, u32)> + Clone, count: usize) -> (Vec<u32>, Vec<u32>) {
    let mut starts = vec![0; count + 2];
    rows.clone().for_each(|(group, _)| starts[group as usize + 2] += 1);
    (1..starts.len()).for_each(|group| starts[group] += starts[group - 1]);
    let mut sorted = vec![0; starts[count + 1] as usize];
    for (group, row) in rows {
        let next = &mut starts[group as usize + 1];
        sorted[*next as usize] = row;
        *next += 1;
    }
    starts.pop();
    (sorted, starts)
}

/// The bytes that these rows use, of buffers that they may share.
pub fn size(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|column| column.to_data().get_slice_memory_size().unwrap_or(0)).sum()
}

pub fn bytes_a_row(batch: &RecordBatch) -> usize {
    (size(batch) / batch.num_rows().max(1)).max(1)
}

/// How many of these rows to pump at once.
pub fn in_a_batch(batch: &RecordBatch) -> usize {
    (BATCH_BYTES / bytes_a_row(batch)).max(1)
}

/// About the size of a column's largest value.
pub fn widest(column: &ArrayRef) -> usize {
    let widest = match column.data_type() {
        DataType::Utf8 => column.as_string::<i32>().offsets().lengths().max(),
        DataType::LargeUtf8 => column.as_string::<i64>().offsets().lengths().max(),
        DataType::Binary => column.as_binary::<i32>().offsets().lengths().max(),
        DataType::LargeBinary => column.as_binary::<i64>().offsets().lengths().max(),
        DataType::Struct(_) => Some(column.as_struct().columns().iter().map(widest).sum()),
        DataType::List(_) => {
            let list = column.as_list::<i32>();
            list.offsets().lengths().max().map(|items| items.saturating_mul(widest(list.values())))
        }
        _ => column.to_data().get_slice_memory_size().unwrap_or(0).checked_div(column.len()),
    };
    widest.unwrap_or(0)
}

/// The columns of a chapter, if the field is one: a list of objects.
pub fn chapter_fields(field: &Field) -> Option<&Fields> {
    use DataType::{FixedSizeList, LargeList, LargeListView, List, ListView, Struct};
    match field.data_type() {
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) | FixedSizeList(item, _) => {
            if let Struct(fields) = item.data_type() { Some(fields).filter(|fields| !fields.is_empty()) } else { None }
        }
        _ => None,
    }
}

pub fn chapter_field(name: &str, columns: &Fields) -> FieldRef {
    Field::new_list(name, Field::new_list_field(DataType::Struct(columns.clone()), true), true).into()
}

/// A column of [`chapter_field`], which shares out `rows` in order, so many to each parent.
pub fn chapters(rows: RecordBatch, counts: impl Iterator<Item = usize>, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
    let (schema, columns, count) = rows.into_parts();
    let items = structs(schema.fields(), columns, None, count)?;
    let item = Field::new_list_field(items.data_type().clone(), true);
    Ok(Arc::new(ListArray::try_new(item.into(), offsets(counts)?, Arc::new(items), nulls).map_err(arrow_failure)?))
}

/// The columns of all the rows in a column of chapters, and each row's parent. An item that is NULL is a row of
/// NULLs.
pub fn open_chapters(column: &ArrayRef) -> Result<(Vec<ArrayRef>, Vec<u32>)> {
    use DataType::{FixedSizeList, LargeList, LargeListView, List, ListView};
    let column = match column.data_type() {
        LargeList(item) | ListView(item) | LargeListView(item) | FixedSizeList(item, _) => {
            &arrow::compute::cast(column, &List(item.clone())).map_err(arrow_failure)?
        }
        _ => column,
    };
    let list = column.as_list::<i32>();
    let (first, end) = (list.value_offsets()[0] as usize, list.value_offsets()[list.len()] as usize);
    let mut parents = Vec::with_capacity(end - first);
    for (parent, count) in list.offsets().lengths().enumerate() {
        parents.resize(parents.len() + count, parent as u32);
    }
    Ok((list.values().slice(first, end - first).as_struct().flatten().1, parents))
}

fn structs(fields: &Fields, columns: Vec<ArrayRef>, nulls: Option<NullBuffer>, count: usize) -> Result<StructArray> {
    StructArray::try_new_with_length(fields.clone(), columns, nulls, count).map_err(arrow_failure)
}

fn offsets(counts: impl Iterator<Item = usize>) -> Result<OffsetBuffer<i32>> {
    let ends = counts.scan(0, |end, count| {
        *end += count;
        Some(i32::try_from(*end))
    });
    let offsets = std::iter::once(Ok(0)).chain(ends).collect::<Result<Vec<_>, _>>();
    Ok(OffsetBuffer::new(offsets.map_err(|_| Error::data("a row's chapters hold more than 2 billion rows"))?.into()))
}

#[cfg(test)]
mod tests {
    use arrow::array::{Int32Array, StringArray};
    use rand::prelude::*;

    use super::*;

    /// It does not start at 0, and its NULLs hide values of their own.
    fn column(random: &mut StdRng, rows: usize, depth: usize) -> ArrayRef {
        let share = *[0.0, 0.3, 1.0].choose(random).unwrap();
        let nulls = Some((0..=rows).map(|_| !random.random_bool(share)).collect());
        let lengths: Vec<usize> = (0..=rows).map(|_| random.random_range(0..4)).collect();
        let whole: ArrayRef = match random.random_range(0..if depth == 0 { 2 } else { 4 }) {
            0 => Arc::new(Int32Array::new((0..=rows).map(|_| random.random()).collect(), nulls)),
            1 => {
                let texts = lengths.iter().map(|&count| format!("é{}", random.random::<u128>()).repeat(count));
                let (offsets, bytes, _) = StringArray::from_iter_values(texts).into_parts();
                Arc::new(StringArray::new(offsets, bytes, nulls))
            }
            2 => {
                let member = column(random, rows + 1, depth - 1);
                Arc::new(StructArray::new(
                    [Arc::new(Field::new("a", member.data_type().clone(), true))].into(),
                    vec![member],
                    nulls,
                ))
            }
            _ => {
                let items = column(random, lengths.iter().sum(), depth - 1);
                let item = Field::new_list_field(items.data_type().clone(), true);
                Arc::new(ListArray::new(item.into(), OffsetBuffer::from_lengths(lengths), items, nulls))
            }
        };
        whole.slice(1, rows)
    }

    #[test]
    fn rows_are_taken_as_arrow_takes_them() {
        for seed in 0..2000 {
            let random = &mut StdRng::seed_from_u64(seed);
            let count = random.random_range(1..20);
            let columns = [column(random, count, 3)];
            let rows: Vec<u32> =
                (0..random.random_range(0..30)).map(|_| random.random_range(0..count as u32)).collect();
            let plain = arrow::compute::take_arrays(&columns, &UInt32Array::from(rows.clone()), None).unwrap();
            assert_eq!(take(&columns, &rows).unwrap(), plain, "seed {seed}");
        }
    }
}
