//! Reads the rows that begin within a range of a JSON file's bytes.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::Schema;
use rowpump_connector::{Chunk, Extent, Fault, FaultCode, Origin, Reader, Scan, schema};
use rowpump_job::{self as job, Column, Error, Result};

use super::Json;
use super::layout::Layout;
use super::leaf::Block;
use super::share::Share;
use super::tree::Tree;
use crate::format::text;
use crate::format::{Input, pack, unpack};

/// Rows that each have few of many keys make far more cells than they have bytes.
pub const BATCH_CELLS: usize = 1 << 20;

pub struct JsonReader {
    share: Share,
    declared: Vec<Column>,
    layout: Layout,
    is_widened: bool,
    tree: Tree,
    /// Those of the share's rows that the latest chunk has.
    latest: Range<usize>,
}

impl JsonReader {
    pub fn open(named: Json, source: &job::FileSource, file: &Input, range: Range<u64>, scan: &Scan) -> Result<Self> {
        let layout: Layout = unpack(scan.layout)?;
        Ok(Self {
            share: Share::open(named, file, range, scan, layout.columns.count(|_| true))?,
            declared: source.columns.clone(),
            tree: Tree::new(&layout.columns, layout.has_objects, &source.columns, scan),
            layout,
            is_widened: false,
            latest: 0..0,
        })
    }

    /// Makes a chunk of the rows from `first` on. `None` if one of them does not fit the layout.
    fn decode(&mut self, first: usize) -> Result<Option<Chunk>> {
        let (blocks, mut faults) = (&self.share.blocks, Vec::new());
        self.tree.clear();
        self.latest = first..first;
        for (index, row) in self.share.rows[first..].iter().enumerate() {
            self.latest.end += 1;
            if !self.tree.add(blocks.cursor(row)) {
                match blocks.cursor(row).check(self.layout.has_objects) {
                    Err(message) => faults.push(Fault { row: index, code: FaultCode::Syntax, column: None, message }),
                    Ok(()) if self.tree.cells <= Tree::MOST_CELLS => return Ok(None),
                    Ok(()) => {
                        let (place, most) = (self.origin(index), Tree::MOST_CELLS);
                        let cause = format!("with its missing keys, this row has more than the {most} values allowed");
                        return Err(Error::data(format!("{place}: {cause}; declare its arrays as `json`")));
                    }
                }
            }
            if self.tree.cells >= BATCH_CELLS {
                break;
            }
        }
        let rows = &self.share.rows[self.latest.clone()];
        let span = rows.first().zip(rows.last()).map_or(0..0, |(first, last)| first.start as usize..last.end as usize);
        let (bytes, is_transcoded) = (blocks.bytes(), blocks.decoding.is_transcoded);
        let block = Block { bytes, is_text: text::valid(&bytes[span], is_transcoded).is_some(), is_transcoded };
        let Some(columns) = self.tree.finish(&block, &mut faults) else { return Ok(None) };
        let rows = schema::batch(&Arc::new(Schema::new(self.tree.fields())), columns, rows.len())?;
        Ok(Some(Chunk { rows, faults, dropped: 0 }))
    }

    /// Makes room for all the rows from `first` on, since one misfit is seldom alone.
    fn widen(&mut self, first: usize) -> Result<()> {
        let narrow = self.layout.clone();
        self.layout.absorb(&self.share.blocks, &self.share.rows[first..], self.share.file_number)?;
        if self.layout == narrow {
            return Err(Error::internal(format!("rows from {} on do not fit their own types", self.origin(0))));
        }
        self.tree = Tree::new(&self.layout.columns, self.layout.has_objects, &self.declared, &Scan::default());
        self.is_widened = true;
        Ok(())
    }
}

impl Reader for JsonReader {
    fn next(&mut self) -> Result<Option<Chunk>> {
        if self.latest.end == self.share.rows.len() {
            if !self.share.advance()? {
                return self.share.blob.verify().map(|()| None);
            }
            self.latest = 0..0;
        }
        let first = self.latest.end;
        loop {
            match self.decode(first)? {
                Some(chunk) => return Ok(Some(chunk)),
                None => self.widen(first)?,
            }
        }
    }

    fn origin(&self, row: usize) -> Origin<'_> {
        self.share.origin(self.latest.start + row)
    }

    fn raw(&self, row: usize) -> Result<String> {
        Ok(self.share.raw(self.latest.start + row))
    }

    fn widening(&self) -> Option<Vec<u8>> {
        self.is_widened.then(|| pack(&self.layout).unwrap_or_default())
    }

    fn extent(&self) -> Extent {
        self.share.extent()
    }

    fn progress(&self) -> u64 {
        self.share.progress()
    }
}
