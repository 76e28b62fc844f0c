//! A stream of JSON as blocks of whole rows, in one reused buffer.

use std::io::Read;
use std::ops::Range;
use std::sync::Arc;

use memchr::memmem;
use rowpump_connector::Position;
use rowpump_job::{Error, Result};

use super::Json;
use super::cursor::Cursor;
use super::framing::{Framing, Stop};
use crate::format::Input;
use crate::format::text::{Decoded, Decoding, LONGEST_GUESSED_ROW, LONGEST_ROW};
use crate::store::{Blob, BlobReader};

const FIRST_BLOCK: usize = 64 << 10;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Debug, Clone, Copy, Default)]
pub struct Row {
    pub start: u32,
    pub end: u32,
    /// The line ends before it in its block.
    pub line: u32,
}

impl Row {
    pub fn range(&self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

pub struct Blocks {
    input: Box<dyn Read>,
    /// The file, for messages.
    pub name: String,
    pub framing: Framing,
    pub decoding: Decoding,
    /// How much to read at a time.
    pub block_size: usize,
    longest_row: usize,
    buffer: Vec<u8>,
    filled: usize,
    at_end: bool,
    /// Blank lines are among them.
    pub rows: Vec<Row>,
    /// Where the first row after them begins.
    pub next: Row,
    /// Of the block's first byte.
    start: Position,
}

impl Blocks {
    /// At the file's first row.
    pub fn open(named: Json, file: &Input, blob: &Arc<dyn Blob>) -> Result<Self> {
        let Decoded { input, offset, decoding } = Decoded::new(file, blob, None)?;
        let mut blocks = Self {
            input,
            name: file.name.clone(),
            framing: Framing::Lines,
            block_size: FIRST_BLOCK.min(decoding.most_text(file.entry.size) as usize * 2 + 1),
            decoding,
            longest_row: LONGEST_ROW,
            buffer: Vec::new(),
            filled: 0,
            at_end: false,
            rows: Vec::new(),
            next: Row::default(),
            start: Position { offset, lines_before: 0 },
        };
        blocks.fill(blocks.block_size)?;
        blocks.framing = Framing::of(blocks.bytes(), blocks.at_end, named);
        let first = blocks.growing(|blocks| blocks.framing.first_row(blocks.bytes(), blocks.at_end))?;
        blocks.next = Row { start: first as u32, end: 0, line: blocks.line_ends(0..first) };
        Ok(blocks)
    }

    /// Goes on from a row that begins at `start`.
    pub fn seek(&mut self, blob: &Arc<dyn Blob>, start: Position) {
        self.input = Box::new(BlobReader { blob: blob.clone(), offset: start.offset });
        (self.start, self.filled, self.at_end, self.next) = (start, 0, false, Row::default());
        self.rows.clear();
    }

    /// Goes from the file's first row to the likeliest first row at or after `offset`. A line break is never
    /// inside a line; other rows are taken to meet in the way that the first two do.
    pub fn seek_by_guess(&mut self, blob: &Arc<dyn Blob>, offset: u64) -> Result<()> {
        self.longest_row = LONGEST_GUESSED_ROW;
        let (seam, before_row) = if self.framing == Framing::Lines { (b"\n".to_vec(), 1) } else { self.first_seam()? };
        let from = offset.saturating_sub(before_row as u64);
        self.seek(blob, Position { offset: from, lines_before: 0 });
        self.fill(FIRST_BLOCK)?;
        let found = self.growing(|blocks| match memmem::find(blocks.bytes(), &seam) {
            Some(at) => Ok(at + before_row),
            None if blocks.at_end => Ok(blocks.filled),
            None => Err(Stop::NeedsMore),
        })?;
        self.next.start = found as u32;
        Ok(())
    }

    /// The bytes from the first row's last up to the second's first colon, and where the second begins in them.
    fn first_seam(&mut self) -> Result<(Vec<u8>, usize)> {
        self.advance()?;
        let first = self.rows.first().ok_or_else(|| self.failure(0, "there is no row to guess by"))?;
        let (from, second) = (first.end as usize - 1, self.rows.get(1).unwrap_or(&self.next).start as usize);
        let key = self.bytes()[second..].iter().take(256).position(|&byte| byte == b':').unwrap_or(0);
        Ok((self.bytes()[from..second + key].to_vec(), second - from))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.buffer[..self.filled]
    }

    /// Reads until `size` bytes are at hand, or the input ends.
    fn fill(&mut self, size: usize) -> Result<()> {
        if self.buffer.len() < size {
            self.buffer.resize(size, 0);
        }
        while self.filled < size && !self.at_end {
            let count = self.input.read(&mut self.buffer[self.filled..size])?;
            self.filled += count;
            self.at_end = count == 0;
        }
        Ok(())
    }

    /// Reads on until `look` has enough.
    fn growing<T>(&mut self, look: impl Fn(&mut Self) -> Result<T, Stop>) -> Result<T> {
        loop {
            return Err(match look(self) {
                Ok(found) => return Ok(found),
                Err(Stop::Broken(at, cause)) => self.failure(at, cause),
                Err(Stop::NeedsMore) if self.at_end => {
                    self.failure(0, "the file ends before its brackets are closed; it may have been cut short")
                }
                Err(Stop::NeedsMore) if self.filled >= self.longest_row => {
                    self.failure(0, &format!("this row is longer than the {} MiB allowed", self.longest_row >> 20))
                }
                Err(Stop::NeedsMore) => {
                    self.fill((self.filled * 2).clamp(FIRST_BLOCK, self.longest_row))?;
                    continue;
                }
            });
        }
    }

    /// Finds the rows of the next block, which has at least one. `false` at the end of the input.
    pub fn advance(&mut self) -> Result<bool> {
        self.start = self.position(&self.next);
        self.buffer.copy_within(self.next.start as usize..self.filled, 0);
        self.filled -= self.next.start as usize;
        self.next = Row::default();
        self.rows.clear();
        self.fill(self.block_size)?;
        self.growing(Self::find_rows)?;
        Ok(!self.rows.is_empty())
    }

    /// What stops it after the first row is met again as the start of the next block.
    fn find_rows(&mut self) -> Result<(), Stop> {
        while (self.next.start as usize) < self.filled {
            let Row { start, line, .. } = self.next;
            let (end, next) = match self.framing.row(self.bytes(), start as usize, self.at_end) {
                Err(_) if !self.rows.is_empty() => break,
                found => found?,
            };
            // Files that were joined end to end keep their marks. All go, or a split that began here would drop one more.
            let marks = self.bytes()[start as usize..end].chunks(BYTE_ORDER_MARK.len());
            let marks = marks.take_while(|&bytes| bytes == BYTE_ORDER_MARK && self.framing != Framing::Array).count();
            let mark = (marks * BYTE_ORDER_MARK.len()) as u32;
            self.rows.push(Row { start: start + mark, end: end as u32, line });
            let lines = if self.framing == Framing::Lines { 1 } else { self.line_ends(start as usize..next) };
            self.next = Row { start: next as u32, end: 0, line: line + lines };
        }
        Ok(())
    }

    fn line_ends(&self, range: Range<usize>) -> u32 {
        memchr::memchr_iter(b'\n', &self.bytes()[range]).count() as u32
    }

    fn failure(&self, at: usize, cause: &str) -> Error {
        let line = self.start.lines_before + u64::from(self.line_ends(0..at)) + 1;
        Error::data(format!("{}, line {line}: {cause}", self.name))
    }

    pub fn position(&self, row: &Row) -> Position {
        let Position { offset, lines_before } = self.start;
        Position { offset: offset + u64::from(row.start), lines_before: lines_before + u64::from(row.line) }
    }

    /// Where in the file the block begins.
    pub fn offset(&self) -> u64 {
        self.start.offset
    }

    /// The row as the file has it, without its line end.
    pub fn raw(&self, row: &Row) -> &[u8] {
        &self.buffer[row.range()]
    }

    pub fn is_blank(&self, row: &Row) -> bool {
        self.raw(row).trim_ascii_start().is_empty()
    }

    pub fn cursor(&self, row: &Row) -> Cursor<'_> {
        Cursor::new(self.bytes(), row.range())
    }
}
