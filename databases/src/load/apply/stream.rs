//! The changes of all destinations, in one order.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::rc::Rc;

use arrow::array::{Array, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{filter_record_batch, interleave};
use arrow::row::Rows;
use hashbrown::HashMap;
use rowpump_connector::changes::{BEFORE, DELETE, INSERT, LogPlace, MERGE, Staged, TRUNCATE};
use rowpump_connector::{Apply, Batches, arrow_failure, schema};
use rowpump_job::Result;

use super::Feed;
use crate::load::writer::as_bytes;

/// Larger sets are no quicker.
const MOST_BYTES_IN_A_WINDOW: usize = 256 << 20;

pub struct Batch<'a> {
    pub feed: &'a Feed<'a>,
    pub rows: RecordBatch,
    staged: Staged,
    /// In the types of the table's columns. Unset if it has no key.
    keys: Option<Rows>,
    /// Of its feed.
    rows_before: usize,
    bytes_a_row: usize,
}

impl<'a> Batch<'a> {
    pub fn new(feed: &'a Feed<'a>, rows: RecordBatch, rows_before: usize) -> Result<Rc<Self>> {
        let positions: Vec<usize> = feed.target.keys().iter().map(|&key| feed.target.source_of(key)).collect();
        let keys = (!positions.is_empty())
            .then(|| as_bytes(feed.key_target.conform(&rows.project(&positions).map_err(arrow_failure)?)?.0.columns()));
        let sizes = rows.columns().iter().map(|column| column.to_data().get_slice_memory_size().unwrap_or(0));
        let bytes_a_row = sizes.sum::<usize>() / rows.num_rows().max(1) + 2 * size_of::<Change>();
        Ok(Rc::new(Self { feed, staged: Staged::of(&rows)?, keys: keys.transpose()?, rows, rows_before, bytes_a_row }))
    }
}

#[derive(Clone)]
pub struct Row<'a> {
    pub batch: Rc<Batch<'a>>,
    pub index: usize,
}

/// A table's rank, and a key in it.
pub type Key<'a> = (usize, &'a [u8]);

impl<'a> Row<'a> {
    pub fn feed(&self) -> &'a Feed<'a> {
        self.batch.feed
    }

    /// Its place among its feed's.
    pub fn number(&self) -> usize {
        self.batch.rows_before + self.index
    }

    pub fn operation(&self) -> i32 {
        self.batch.staged.operations.value(self.index)
    }

    /// Empty if it has all its values.
    pub fn lacks(&self) -> &[u8] {
        self.batch.staged.lacks.value(self.index)
    }

    pub fn key(&self) -> Option<Key<'_>> {
        Some((self.feed().rank, self.batch.keys.as_ref()?.row(self.index).data()))
    }

    /// About what it takes to hold it.
    pub fn bytes(&self) -> usize {
        self.batch.bytes_a_row
    }

    fn order(&self) -> &[u8] {
        self.batch.staged.order.value(self.index)
    }
}

/// Some columns of some rows, which are all of one destination.
pub fn gather<'a, 'b>(rows: &[&'a Row<'b>], columns: &[usize]) -> Result<RecordBatch> {
    let (mut batches, mut places) = (Vec::<&Batch>::new(), HashMap::new());
    let place = |row: &&'a Row<'b>| {
        let place = *places.entry(Rc::as_ptr(&row.batch)).or_insert(batches.len());
        batches.extend((place == batches.len()).then_some(&*row.batch));
        (place, row.index)
    };
    let indices: Vec<(usize, usize)> = rows.iter().map(place).collect();
    let column = |&at: &usize| {
        interleave(&batches.iter().map(|batch| batch.rows.column(at).as_ref()).collect::<Vec<&dyn Array>>(), &indices)
    };
    let arrays = columns.iter().map(column).collect::<Result<_, _>>().map_err(arrow_failure)?;
    schema::batch(&batches[0].rows.schema_ref().project(columns).map_err(arrow_failure)?.into(), arrays, rows.len())
}

#[derive(Clone)]
pub struct Change<'a> {
    pub row: Row<'a>,
    /// Set if the row had another key: the delete of that.
    pub moved_from: Option<Row<'a>>,
}

impl<'a> Change<'a> {
    pub fn rows(&self) -> impl Iterator<Item = &Row<'a>> {
        self.moved_from.iter().chain([&self.row])
    }

    pub fn keys(&self) -> impl Iterator<Item = Key<'_>> {
        self.rows().filter_map(Row::key)
    }

    pub fn is_truncate(&self) -> bool {
        self.row.operation() == TRUNCATE
    }
}

/// A destination's next row, and the batches after that row's.
struct Head<'a> {
    row: Row<'a>,
    rest: Batches<'a>,
}

impl Head<'_> {
    /// Rows that are copied have one place, and so come a table at a time, parents first.
    fn rank(&self) -> (&[u8], usize, &[u8]) {
        let (place, turn) = self.row.order().split_at(LogPlace::BYTES);
        (place, self.row.feed().rank, turn)
    }
}

/// The earliest is the greatest, as the heap wants it.
impl Ord for Head<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        other.rank().cmp(&self.rank())
    }
}

impl PartialOrd for Head<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Head<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.rank() == other.rank()
    }
}

impl Eq for Head<'_> {}

pub struct Stream<'a>(BinaryHeap<Head<'a>>);

fn first_row<'a>(feed: &'a Feed<'a>, batches: &mut Batches, rows_before: usize) -> Result<Option<Row<'a>>> {
    let rows = batches.find(|rows| !rows.as_ref().is_ok_and(|rows| rows.num_rows() == 0)).transpose()?;
    rows.map(|rows| Ok(Row { batch: Batch::new(feed, rows, rows_before)?, index: 0 })).transpose()
}

impl<'a> Stream<'a> {
    /// For each feed, `needed` may say which of its rows to take.
    pub fn open<'b: 'a>(feeds: &'a [Feed<'a>], apply: &Apply<'b>, needed: Vec<BooleanBuffer>) -> Result<Self> {
        let (mut heads, mut needed) = (BinaryHeap::new(), needed.into_iter());
        for feed in feeds {
            let mut rest: Batches = (apply.open)(feed.destination)?;
            if let Some(mut needed) = needed.next() {
                rest = Box::new(rest.map(move |rows| {
                    let (rows, all) = (rows?, needed.clone());
                    needed = all.slice(rows.num_rows(), all.len() - rows.num_rows());
                    filter_record_batch(&rows, &all.slice(0, rows.num_rows()).into()).map_err(arrow_failure)
                }));
            }
            heads.extend(first_row(feed, &mut rest, 0)?.map(|row| Head { row, rest }));
        }
        Ok(Self(heads))
    }

    /// As many of the next changes as can be held.
    pub fn window(&mut self, memory: usize) -> Result<Vec<Change<'a>>> {
        let (mut window, mut bytes) = (Vec::new(), 0);
        while (window.is_empty() || bytes < memory.min(MOST_BYTES_IN_A_WINDOW))
            && let Some(change) = self.next()?
        {
            bytes += change.row.bytes();
            window.push(change);
        }
        Ok(window)
    }

    fn next_row(&mut self) -> Result<Option<Row<'a>>> {
        let Some(mut head) = self.0.peek_mut() else { return Ok(None) };
        let row = head.row.clone();
        if row.index + 1 < row.batch.rows.num_rows() {
            head.row.index += 1;
        } else if let Some(next) = first_row(row.feed(), &mut head.rest, row.number() + 1)? {
            head.row = next;
        } else {
            PeekMut::pop(head);
        }
        Ok(Some(row))
    }

    pub fn next(&mut self) -> Result<Option<Change<'a>>> {
        let row = loop {
            match self.next_row()? {
                None => return Ok(None),
                Some(row) if row.operation() == BEFORE => {}
                Some(row) => break row,
            }
        };
        let is_its_insert = |Head { row: next, .. }: &Head| {
            matches!(next.operation(), INSERT | MERGE)
                && next.feed().rank == row.feed().rank
                && LogPlace::is_one_update(row.order(), next.order())
                && next.key() != row.key()
                && (!next.feed().has_fixed_key || !next.lacks().is_empty())
        };
        Ok(match row.operation() == DELETE && self.0.peek().is_some_and(is_its_insert) {
            true => self.next_row()?.map(|insert| Change { row: insert, moved_from: Some(row) }),
            false => Some(Change { row, moved_from: None }),
        })
    }
}
