//! Reads the rows that begin within a range of a JSON file's bytes.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::Schema;
use rowpump_connector::{Chunk, Extent, Fault, FaultCode, Origin, Position, Reader, Scan, schema};
use rowpump_job::{self as job, Column, Error, Result};

use super::Json;
use super::blocks::{Blocks, Row};
use super::layout::Layout;
use super::leaf::Block;
use super::tree::Tree;
use crate::format::text::{self, block_size, legible};
use crate::format::{Input, pack, unpack};
use crate::store::Blob;

/// Rows that each have few of many keys make far more cells than they have bytes.
const BATCH_CELLS: usize = 1 << 20;

pub struct JsonReader {
    file_number: usize,
    blob: Arc<dyn Blob>,
    blocks: Blocks,
    declared: Vec<Column>,
    layout: Layout,
    is_widened: bool,
    tree: Tree,
    /// No row that begins here or later is this reader's.
    end: u64,
    wanted: Range<u64>,
    began: Position,
    ended: Position,
    rows_seen: u64,
    /// This reader's rows in the block, and those of them that the latest chunk has.
    rows: Vec<Row>,
    latest: Range<usize>,
}

impl JsonReader {
    pub fn open(named: Json, source: &job::FileSource, file: &Input, range: Range<u64>, scan: &Scan) -> Result<Self> {
        let layout: Layout = unpack(scan.layout)?;
        let blob = file.open()?;
        let mut blocks = Blocks::open(named, file, &blob)?;
        match scan.start {
            _ if range.start == 0 => {}
            Some(start) => blocks.seek(&blob, start),
            None => blocks.seek_by_guess(&blob, range.start)?,
        }
        let ended = blocks.position(&blocks.next);
        let left = range.end.min(blocks.decoding.most_text(file.entry.size)).saturating_sub(ended.offset) as usize;
        blocks.block_size = block_size(layout.columns.count(|_| true)).min(left + 1);
        Ok(Self {
            file_number: file.number,
            blob,
            blocks,
            declared: source.columns.clone(),
            tree: Tree::new(&layout.columns, layout.has_objects, &source.columns, scan),
            layout,
            is_widened: false,
            end: range.end,
            wanted: scan.rows.clone(),
            began: if range.start == 0 { Position::default() } else { ended },
            ended,
            rows_seen: 0,
            rows: Vec::new(),
            latest: 0..0,
        })
    }

    /// Moves to the next block, and chooses this reader's rows from it. `false` if there is none.
    fn advance(&mut self) -> Result<bool> {
        if self.ended.offset >= self.end || self.rows_seen >= self.wanted.end || !self.blocks.advance()? {
            return Ok(false);
        }
        let (blocks, mut stop) = (&self.blocks, &self.blocks.next);
        self.rows.clear();
        for row in &blocks.rows {
            if blocks.position(row).offset >= self.end || self.rows_seen >= self.wanted.end {
                stop = row;
                break;
            }
            if !blocks.is_blank(row) {
                self.rows_seen += 1;
                self.rows.extend((self.rows_seen > self.wanted.start).then_some(row));
            }
        }
        (self.ended, self.latest) = (blocks.position(stop), 0..0);
        Ok(true)
    }

    /// Makes a chunk of the rows from `first` on. `None` if one of them does not fit the layout.
    fn decode(&mut self, first: usize) -> Result<Option<Chunk>> {
        let (blocks, mut faults) = (&self.blocks, Vec::new());
        self.tree.clear();
        self.latest = first..first;
        for (index, row) in self.rows[first..].iter().enumerate() {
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
        let rows = &self.rows[self.latest.clone()];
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
        self.layout.absorb(&self.blocks, &self.rows[first..], self.file_number)?;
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
        if self.latest.end == self.rows.len() && !self.advance()? {
            return self.blob.verify().map(|()| None);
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
        let line = self.blocks.position(&self.rows[self.latest.start + row]).lines_before + 1;
        Origin { file: &self.blocks.name, line, is_row_number: false }
    }

    fn raw(&self, row: usize) -> Result<String> {
        Ok(legible(self.blocks.raw(&self.rows[self.latest.start + row])))
    }

    fn widening(&self) -> Option<Vec<u8>> {
        self.is_widened.then(|| pack(&self.layout).unwrap_or_default())
    }

    fn extent(&self) -> Extent {
        let lines = self.ended.lines_before - self.began.lines_before;
        Extent { began: self.began.offset, ended: self.ended.offset, lines, rows: self.rows_seen }
    }

    fn progress(&self) -> u64 {
        self.blocks.decoding.progress(self.ended.offset - self.began.offset)
    }
}
