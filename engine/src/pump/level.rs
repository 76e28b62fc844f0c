//! One rowset's rows in one batch, with where they are from.

use arrow::array::{ArrayRef, UInt32Array};
use rowpump_connector::{Origin, Reader};
use rowpump_job::{Error, Result};

use crate::changes::Changes;
use crate::join::Carried;
use crate::plan::{Inherited, Shape};
use crate::rows;

pub struct Level<'a> {
    /// As the source has them, and then those that a join added.
    pub columns: Vec<ArrayRef>,
    pub places: Places<'a>,
    /// The parents' level, and each row's parent in it.
    pub above: Option<(&'a Level<'a>, Vec<u32>)>,
    /// Set if the rows are changes.
    pub changes: Option<&'a Changes>,
}

#[derive(Clone, Copy)]
pub enum Places<'a> {
    Reader(&'a dyn Reader),
    /// Rows that came through a join say where they are from. Those of a nested file are where their parents are.
    Rowset(&'a Shape),
    /// Rows that a step has made, with what to call them and how many came before.
    Made(&'a str, u64),
    /// Rows that have waited, as those do that a database has refused, with the file that they are from unless they say otherwise.
    Loaded(Carried, &'a str),
}

impl<'a> Level<'a> {
    pub fn top(columns: Vec<ArrayRef>, places: Places<'a>) -> Self {
        Self { columns, places, above: None, changes: None }
    }

    pub fn origin(&self, row: usize) -> Origin<'_> {
        match (self.places, &self.above) {
            (Places::Reader(reader), _) => reader.origin(row),
            (Places::Rowset(Shape { carried: Some(carried), usual_file, .. }), _) => {
                carried.origin(&self.columns, row, usual_file)
            }
            (Places::Rowset(_), Some((above, parents))) => above.origin(parents[row] as usize),
            (Places::Rowset(shape), None) => Origin { file: &shape.usual_file, line: 0, is_row_number: true },
            (Places::Loaded(carried, usual_file), _) => carried.origin(&self.columns, row, usual_file),
            (Places::Made(file, before), _) => Origin { file, line: before + row as u64 + 1, is_row_number: true },
        }
    }

    /// A row as its source has it.
    pub fn raw(&self, row: usize) -> Result<String> {
        match self.places {
            Places::Reader(reader) => reader.raw(row),
            _ => Err(Error::internal("only a source can reject a row before it is read")),
        }
    }

    /// The row of the topmost level that a row lies in.
    pub fn top_row(&self, row: u32) -> u32 {
        self.above.as_ref().map_or(row, |(above, parents)| above.top_row(parents[row as usize]))
    }

    /// The size of an inherited column's largest value.
    pub fn widest(&self, inherited: &Inherited) -> usize {
        let mut levels = std::iter::successors(Some(self), |level| level.above.as_ref().map(|(above, _)| *above));
        levels.nth(inherited.generations).map_or(0, |level| rows::widest(&level.columns[inherited.position]))
    }

    pub fn inherit(&self, inherited: &Inherited, rows: &UInt32Array) -> Result<ArrayRef> {
        let (mut level, mut rows) = (self, rows.values().to_vec());
        for _ in 0..inherited.generations {
            let (above, parents) = level.above.as_ref().ok_or_else(|| Error::internal("a row has no parent"))?;
            rows.iter_mut().for_each(|row| *row = parents[*row as usize]);
            level = above;
        }
        Ok(rows::take(&level.columns[inherited.position..=inherited.position], &rows)?.remove(0))
    }
}
