//! The rows that begin within a range of a JSON file's bytes, a block at a time.

use std::ops::Range;
use std::sync::Arc;

use rowpump_connector::{Extent, Origin, Position, Scan};
use rowpump_job::Result;

use super::Json;
use super::blocks::{Blocks, Row};
use crate::format::Input;
use crate::format::text::{block_size, legible};
use crate::store::Blob;

pub struct Share {
    pub file_number: usize,
    pub blob: Arc<dyn Blob>,
    pub blocks: Blocks,
    /// Its rows in the block, and how many blank lines are among them.
    pub rows: Vec<Row>,
    pub blanks: u64,
    /// No row that begins here or later is in it.
    end: u64,
    wanted: Range<u64>,
    began: Position,
    ended: Position,
    rows_seen: u64,
}

impl Share {
    pub fn open(named: Json, file: &Input, range: Range<u64>, scan: &Scan, columns: usize) -> Result<Self> {
        let blob = file.open()?;
        let mut blocks = Blocks::open(named, file, &blob)?;
        match scan.start {
            _ if range.start == 0 => {}
            Some(start) => blocks.seek(&blob, start),
            None => blocks.seek_by_guess(&blob, range.start)?,
        }
        let ended = blocks.position(&blocks.next);
        let left = range.end.min(blocks.decoding.most_text(file.entry.size)).saturating_sub(ended.offset) as usize;
        blocks.block_size = block_size(columns).min(left + 1);
        Ok(Self {
            file_number: file.number,
            blob,
            blocks,
            rows: Vec::new(),
            blanks: 0,
            end: range.end,
            wanted: scan.rows.clone(),
            began: if range.start == 0 { Position::default() } else { ended },
            ended,
            rows_seen: 0,
        })
    }

    /// Moves to the next block, and chooses its own rows from it. `false` if there is none.
    pub fn advance(&mut self) -> Result<bool> {
        if self.ended.offset >= self.end || self.rows_seen >= self.wanted.end || !self.blocks.advance()? {
            return Ok(false);
        }
        let (blocks, mut stop) = (&self.blocks, &self.blocks.next);
        self.rows.clear();
        self.blanks = 0;
        for row in &blocks.rows {
            if blocks.position(row).offset >= self.end || self.rows_seen >= self.wanted.end {
                stop = row;
                break;
            }
            if blocks.is_blank(row) {
                self.blanks += 1;
            } else {
                self.rows_seen += 1;
                self.rows.extend((self.rows_seen > self.wanted.start).then_some(row));
            }
        }
        self.ended = blocks.position(stop);
        Ok(true)
    }

    /// `row` is an index into `rows`.
    pub fn origin(&self, row: usize) -> Origin<'_> {
        let line = self.blocks.position(&self.rows[row]).lines_before + 1;
        Origin { file: &self.blocks.name, line, is_row_number: false }
    }

    pub fn raw(&self, row: usize) -> String {
        legible(self.blocks.raw(&self.rows[row]))
    }

    pub fn extent(&self) -> Extent {
        let lines = self.ended.lines_before - self.began.lines_before;
        Extent { began: self.began.offset, ended: self.ended.offset, lines, rows: self.rows_seen }
    }

    pub fn progress(&self) -> u64 {
        self.blocks.decoding.progress(self.ended.offset - self.began.offset)
    }
}
