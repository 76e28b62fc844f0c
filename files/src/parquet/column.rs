//! One column of a row group, with an encoder for each of its leaves.

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, LargeListArray, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::nullif;
use arrow::datatypes::{DataType, Field, FieldRef};
use parquet::arrow::arrow_writer::{ArrowColumnWriter, compute_leaves};
use parquet::errors::{ParquetError, Result};
use parquet::file::writer::SerializedRowGroupWriter;
use parquet::schema::types::ColumnDescPtr;

use super::integers::Integers;
use super::levels::{Entries, PRESENT};
use super::pages::{ColumnEncoder, PAGE_ENTRIES, Scratch};
use super::texts::Texts;

enum Leaf {
    Own(Box<dyn ColumnEncoder>),
    Library(Box<ArrowColumnWriter>),
}

pub struct Column {
    field: FieldRef,
    leaves: Vec<Leaf>,
}

fn is_own(leaf: &DataType) -> bool {
    Integers::takes(leaf) || Texts::takes(leaf)
}

/// `None` if it nests in some way other than by structs, lists and maps.
fn leaf_types(field: &Field) -> Option<Vec<&DataType>> {
    match field.data_type() {
        DataType::Struct(members) => {
            members.iter().map(|member| leaf_types(member)).collect::<Option<Vec<_>>>().map(|leaves| leaves.concat())
        }
        DataType::List(item) | DataType::LargeList(item) | DataType::Map(item, _) => leaf_types(item),
        other => (!other.is_nested()).then(|| vec![other]),
    }
}

impl Column {
    pub fn new(field: &FieldRef, leaves: Vec<(ColumnDescPtr, ArrowColumnWriter)>, uses_deltas: bool) -> Self {
        let is_shallow = leaves.iter().all(|(leaf, _)| leaf.max_def_level() < PRESENT.into());
        let mut types = leaf_types(field).filter(|_| is_shallow).unwrap_or_default().into_iter();
        let leaves = leaves.into_iter().map(|(leaf, writer)| match types.next() {
            Some(kind) if Integers::takes(kind) => Leaf::Own(Box::new(Integers::new(leaf, uses_deltas))),
            Some(kind) if Texts::takes(kind) => Leaf::Own(Box::new(Texts::new(leaf, uses_deltas))),
            _ => Leaf::Library(Box::new(writer)),
        });
        Self { field: field.clone(), leaves: leaves.collect() }
    }

    pub fn push(&mut self, array: &ArrayRef, scratch: &mut Scratch) -> Result<()> {
        let (mut own, mut library) = (Vec::new(), Vec::new());
        for leaf in &mut self.leaves {
            match leaf {
                Leaf::Own(encoder) => own.push(encoder),
                Leaf::Library(writer) => library.push(writer),
            }
        }
        let left = match (own.is_empty(), library.is_empty()) {
            (true, _) => Some((self.field.clone(), array.clone())),
            (false, true) => None,
            (false, false) => without_own_leaves(&self.field, array, None)?,
        };
        if let Some((field, array)) = left {
            library
                .iter_mut()
                .zip(compute_leaves(&field, &array)?)
                .try_for_each(|(writer, leaf)| writer.write(&leaf))?;
        }
        for rows in if own.is_empty() { Vec::new() } else { page_sized(array, 0..array.len()) } {
            let (array, entries) = (array.slice(rows.start, rows.len()), Entries::of_rows(rows.len()));
            descend(&self.field, &array, &entries, &mut own.iter_mut(), scratch)?;
        }
        Ok(())
    }

    pub fn memory(&self) -> usize {
        let memory = |leaf: &Leaf| match leaf {
            Leaf::Own(encoder) => encoder.memory(),
            Leaf::Library(writer) => writer.memory_size(),
        };
        self.leaves.iter().map(memory).sum()
    }

    pub fn finish(self, group: &mut SerializedRowGroupWriter<impl Write + Send>, scratch: &mut Scratch) -> Result<()> {
        self.leaves.into_iter().try_for_each(|leaf| match leaf {
            Leaf::Own(encoder) => {
                encoder.finish(scratch).and_then(|(bytes, closed)| group.append_column(&bytes, closed))
            }
            Leaf::Library(writer) => writer.close()?.append_to_row_group(group),
        })
    }
}

/// A list of any kind, as its items and their offsets. To Parquet, a map is a list of pairs.
fn as_list(array: &dyn Array) -> Option<(FieldRef, ArrayRef, OffsetBuffer<i64>)> {
    let wide = |offsets: &[i32]| OffsetBuffer::new(offsets.iter().map(|&offset| i64::from(offset)).collect());
    Some(match array.data_type() {
        DataType::List(item) => {
            (item.clone(), array.as_list::<i32>().values().clone(), wide(array.as_list::<i32>().offsets()))
        }
        DataType::LargeList(item) => {
            (item.clone(), array.as_list::<i64>().values().clone(), array.as_list::<i64>().offsets().clone())
        }
        DataType::Map(pair, _) => {
            let pair = Field::clone(pair).with_nullable(false).into();
            (pair, Arc::new(array.as_map().entries().clone()), wide(array.as_map().offsets()))
        }
        _ => return None,
    })
}

/// Gives each of the own leaves in `array` to the next encoder.
fn descend(
    field: &Field,
    array: &ArrayRef,
    entries: &Entries,
    encoders: &mut std::slice::IterMut<&mut Box<dyn ColumnEncoder>>,
    scratch: &mut Scratch,
) -> Result<()> {
    if !field.is_nullable() && entries.meets(array.nulls()) {
        return Err(ParquetError::General(format!("`{}` has a NULL, which its type does not allow", field.name())));
    }
    let below = || if field.is_nullable() { entries.optional(array.nulls()) } else { entries.clone() };
    if let DataType::Struct(members) = field.data_type() {
        let (entries, mut members) = (below(), members.iter().zip(array.as_struct().columns()));
        members.try_for_each(|(member, values)| descend(member, values, &entries, encoders, scratch))
    } else if let Some((item, items, offsets)) = as_list(array) {
        let (first, last) = (offsets[0] as usize, offsets[array.len()] as usize);
        descend(&item, &items.slice(first, last - first), &below().repeated(&offsets), encoders, scratch)
    } else if is_own(field.data_type())
        && let Some(encoder) = encoders.next()
    {
        let values = match &entries.present {
            Some(present) => &nullif(array, &BooleanArray::new(!present.inner(), None))?,
            None => array,
        };
        encoder.push(values, &entries.leaf(field.is_nullable().then(|| array.nulls())), scratch)
    } else {
        Ok(())
    }
}

/// The column with only the leaves that the library writes, so that it works out levels for no others.
/// `outer` are the NULLs of the structs that it is directly in.
fn without_own_leaves(
    field: &FieldRef,
    array: &ArrayRef,
    outer: Option<&NullBuffer>,
) -> Result<Option<(FieldRef, ArrayRef)>> {
    let left: ArrayRef = if let DataType::Struct(members) = field.data_type() {
        // Arrow lets a required member be NULL only where its own struct is.
        let nulls = NullBuffer::union(outer, array.nulls());
        let members = members.iter().zip(array.as_struct().columns());
        let members =
            members.filter_map(|(member, values)| without_own_leaves(member, values, nulls.as_ref()).transpose());
        let (members, values): (Vec<_>, Vec<_>) = members.collect::<Result<_>>()?;
        if members.is_empty() {
            return Ok(None);
        }
        Arc::new(StructArray::try_new(members.into(), values, nulls)?)
    } else if let Some((item, items, offsets)) = as_list(array) {
        let Some((item, items)) = without_own_leaves(&item, &items, None)? else { return Ok(None) };
        Arc::new(LargeListArray::try_new(item, offsets, items, array.nulls().cloned())?)
    } else {
        return Ok((!is_own(field.data_type())).then(|| (field.clone(), array.clone())));
    };
    Ok(Some((Field::clone(field).with_data_type(left.data_type().clone()).into(), left)))
}

/// Cuts rows into runs that do not overfill a page, as far as that can be done between rows.
fn page_sized(array: &dyn Array, rows: Range<usize>) -> Vec<Range<usize>> {
    let middle = rows.start + rows.len() / 2;
    match rows.len() {
        0 => Vec::new(),
        2.. if most_values(array, rows.clone()) > PAGE_ENTRIES => {
            [page_sized(array, rows.start..middle), page_sized(array, middle..rows.end)].concat()
        }
        _ => vec![rows],
    }
}

/// How many values the fullest leaf has in these rows.
fn most_values(array: &dyn Array, rows: Range<usize>) -> usize {
    let items = |offsets: &[i32]| offsets[rows.start] as usize..offsets[rows.end] as usize;
    match array.data_type() {
        DataType::Struct(_) => {
            array.as_struct().columns().iter().map(|member| most_values(member, rows.clone())).max().unwrap_or(0)
        }
        DataType::List(_) => most_values(array.as_list::<i32>().values(), items(array.as_list::<i32>().offsets())),
        DataType::Map(..) => most_values(array.as_map().entries(), items(array.as_map().offsets())),
        DataType::LargeList(_) => {
            let (values, offsets) = (array.as_list::<i64>().values(), array.as_list::<i64>().offsets());
            most_values(values, offsets[rows.start] as usize..offsets[rows.end] as usize)
        }
        _ => rows.len(),
    }
}
