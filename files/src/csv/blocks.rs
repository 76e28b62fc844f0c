//! A stream of CSV as blocks of whole rows, in one reused buffer.

use std::io::Read;

use rowpump_job::{Error, Result};

use super::cells::unquote;
use super::index::{Index, PADDING, Row};
use super::syntax::Syntax;
use crate::format::text::{LONGEST_ROW, MOST_COLUMNS};

/// More than any block of the usual size has, so that it does not matter where blocks begin.
const MOST_FIELDS: u32 = 5 << 20;

pub struct Blocks {
    input: Box<dyn Read>,
    /// The file, for messages.
    name: String,
    /// How much to read at a time.
    pub block_size: usize,
    /// Past this a row is taken for a quote that is never closed.
    pub longest_row: usize,
    pub bytes: Vec<u8>,
    pub filled: usize,
    at_end: bool,
    /// The bytes added after the end of the input, to finish its last row.
    added: usize,
    pub index: Index,
    /// Whether the last row of the block ends in a quote that is never closed.
    pub ends_in_quotes: bool,
    /// Where in the file the block begins.
    pub offset: u64,
    pub lines_before: u64,
}

impl Blocks {
    pub fn new(input: Box<dyn Read>, name: &str, offset: u64, lines_before: u64, block_size: usize) -> Self {
        Self {
            input,
            name: name.into(),
            block_size,
            longest_row: LONGEST_ROW,
            bytes: Vec::new(),
            filled: 0,
            at_end: false,
            added: 0,
            index: Index::default(),
            ends_in_quotes: false,
            offset,
            lines_before,
        }
    }

    /// Reads until `size` bytes are at hand, or the input ends.
    pub fn fill(&mut self, size: usize) -> Result<()> {
        if self.bytes.len() < size + 2 * PADDING {
            self.bytes.resize(size + 2 * PADDING, 0);
        }
        while self.filled < size && !self.at_end {
            let count = self.input.read(&mut self.bytes[self.filled..size])?;
            self.filled += count;
            self.at_end = count == 0;
        }
        Ok(())
    }

    /// Forgets all before `row`, so that the next block begins with it.
    pub fn restart_at(&mut self, row: Row) {
        let start = row.start as usize;
        (self.offset, self.lines_before) = (self.offset_of(&row), self.lines_before + u64::from(row.line));
        self.bytes.copy_within(start..self.filled, 0);
        self.filled -= start;
        self.added = self.added.min(self.filled);
        self.index.rows.clear();
        self.index.next = Row::default();
    }

    pub fn offset_of(&self, row: &Row) -> u64 {
        self.offset + (row.start as usize).min(self.filled - self.added) as u64
    }

    /// Indexes the next block, which has at least one row. `false` at the end of the input.
    pub fn advance(&mut self, syntax: &Syntax) -> Result<bool> {
        self.restart_at(self.index.next);
        let mut size = self.block_size;
        loop {
            self.fill(size)?;
            if self.filled == 0 {
                return Ok(false);
            }
            if self.at_end && !matches!(self.bytes[self.filled - 1], b'\n' | b'\r') {
                self.add(b'\n');
            }
            // A final CR may be the first half of a CRLF.
            let held_back = usize::from(!self.at_end && self.bytes[self.filled - 1] == b'\r');
            syntax.index(&mut self.index, &self.bytes, self.filled - held_back, false);
            if !self.index.rows.is_empty() {
                return Ok(true);
            }
            if self.at_end {
                self.close_quote(syntax.quote())?;
            } else if self.index.next.fields > MOST_FIELDS {
                return Err(self.failure(&format!("this row has millions of fields, and {MOST_COLUMNS} are allowed")));
            } else if size >= self.longest_row {
                return Err(self.failure(&format!(
                    "this row is longer than the {} MiB allowed; is a quote never closed?",
                    self.longest_row >> 20
                )));
            } else {
                size = (size.max(self.filled) * 2).min(self.longest_row);
            }
        }
    }

    /// A last line that was cut off inside quotes is one bad row. Over several lines, there is no telling
    /// how many rows the quote has swallowed.
    fn close_quote(&mut self, quote: Option<u8>) -> Result<()> {
        let row = self.bytes[..self.filled].trim_ascii_end();
        let Some(quote) = quote.filter(|_| memchr::memchr2(b'\n', b'\r', row).is_none()) else {
            return Err(self.failure("a quote that opens in this row is never closed"));
        };
        self.add(quote);
        self.ends_in_quotes = true;
        Ok(())
    }

    fn add(&mut self, byte: u8) {
        self.bytes[self.filled] = byte;
        self.filled += 1;
        self.added += 1;
    }

    fn failure(&self, cause: &str) -> Error {
        Error::data(format!("{}, line {}: {cause}", self.name, self.lines_before + 1))
    }

    /// The row as the file has it, without its line end.
    pub fn raw(&self, row: &Row) -> &[u8] {
        let raw = &self.bytes[row.start as usize..self.index.end(row)];
        if self.ends_in_quotes { raw[..raw.len() - 1].trim_ascii_end() } else { raw }
    }

    /// A field without its quotes and spaces, for a first look. Empty if the row lacks it, or it is broken.
    pub fn glimpse(&self, row: &Row, field: u32, quote: Option<u8>) -> String {
        let (start, end) = self.index.field(row, field);
        unquote(&String::from_utf8_lossy(&self.bytes[start..end]), quote).unwrap_or_default().trim().into()
    }

    pub fn line_of(&self, row: &Row) -> u64 {
        self.lines_before + u64::from(row.line) + 1
    }
}
