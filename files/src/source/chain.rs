//! Reads a split's files one after another, as one run of rows.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::StringArray;
use rowpump_connector::{Chunk, Extent, Origin, Position, Reader, Scan, schema};
use rowpump_job::Result;

use super::{FileSource, Segment};
use crate::format::Format;

pub struct Chain {
    source: FileSource,
    format: &'static dyn Format,
    layout: Vec<u8>,
    is_widened: bool,
    start: Option<Position>,
    rows: Range<u64>,
    verbatim: Vec<bool>,
    waiting: std::vec::IntoIter<Segment>,
    current: Box<dyn Reader>,
    current_name: String,
    current_size: u64,
    /// Of the files before the current one.
    rows_before: u64,
    size_before: u64,
}

impl Chain {
    pub fn new(
        source: FileSource,
        format: &'static dyn Format,
        layout: Vec<u8>,
        segments: Vec<Segment>,
        start: Option<Position>,
        rows: Range<u64>,
        verbatim: Vec<bool>,
    ) -> Result<Self> {
        let mut waiting = segments.into_iter();
        let first = waiting.next().ok_or_else(|| rowpump_job::Error::internal("a split has no files"))?;
        let file = source.input(&first.entry);
        let scan = Scan { layout: &layout, split: &[], start, rows: rows.clone(), verbatim: verbatim.clone() };
        let current = format.read(&source.spec, &file, first.range, &scan)?;
        Ok(Self {
            source,
            format,
            layout,
            is_widened: false,
            start,
            rows,
            verbatim,
            waiting,
            current,
            current_name: file.name,
            current_size: first.size,
            rows_before: 0,
            size_before: 0,
        })
    }

    fn open_next(&mut self) -> Result<bool> {
        let rows_before = self.extent().rows;
        let Some(segment) = self.waiting.next().filter(|_| rows_before < self.rows.end) else { return Ok(false) };
        if let Some(widening) = self.current.widening() {
            self.layout = self.format.widen(&self.layout, &widening)?;
            self.is_widened = true;
        }
        let rows = self.rows.start.saturating_sub(rows_before)..self.rows.end - rows_before;
        let scan = Scan { layout: &self.layout, split: &[], start: self.start, rows, verbatim: self.verbatim.clone() };
        let file = self.source.input(&segment.entry);
        self.current = self.format.read(&self.source.spec, &file, segment.range, &scan)?;
        self.size_before += self.current_size;
        (self.current_name, self.current_size, self.rows_before) = (file.name, segment.size, rows_before);
        Ok(true)
    }

    fn with_file_column(&self, mut chunk: Chunk) -> Result<Chunk> {
        if self.source.spec.file_column.is_some() {
            let count = chunk.rows.num_rows();
            let (schema, mut columns, _) = chunk.rows.into_parts();
            columns.push(Arc::new(StringArray::new_repeated(&self.current_name, count)));
            chunk.rows = schema::batch(&self.source.with_file_column(schema)?, columns, count)?;
        }
        Ok(chunk)
    }
}

impl Reader for Chain {
    fn next(&mut self) -> Result<Option<Chunk>> {
        loop {
            if let Some(chunk) = self.current.next()? {
                return self.with_file_column(chunk).map(Some);
            }
            if !self.open_next()? {
                return Ok(None);
            }
        }
    }

    fn origin(&self, row: usize) -> Origin {
        self.current.origin(row)
    }

    fn raw(&self, row: usize) -> Result<String> {
        self.current.raw(row)
    }

    fn widening(&self) -> Option<Vec<u8>> {
        self.current.widening().or_else(|| self.is_widened.then(|| self.layout.clone()))
    }

    fn extent(&self) -> Extent {
        let current = self.current.extent();
        Extent { rows: self.rows_before + current.rows, ..current }
    }

    fn progress(&self) -> u64 {
        self.size_before + self.current.progress().min(self.current_size)
    }
}
