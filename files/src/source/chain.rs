//! Reads a split's files one after another, as one run of rows.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};
use rowpump_connector::{Chunk, Extent, Origin, Reader, Scan, schema};
use rowpump_job::{Error, Result};

use super::{FileSource, Layout, Segment};
use crate::{format, partition};

pub struct Chain {
    order: Order,
    is_widened: bool,
    waiting: std::vec::IntoIter<Segment>,
    current: OpenSegment,
    /// Of the files before the current one.
    rows_before: u64,
    size_before: u64,
    warnings_before: Vec<String>,
}

/// What is asked of each file.
struct Order {
    source: FileSource,
    layout: Layout,
    /// With neither a layout nor a split.
    scan: Scan<'static>,
}

struct OpenSegment {
    reader: Box<dyn Reader>,
    size: u64,
    /// The values of the columns that come from its path.
    from_path: Vec<Option<String>>,
}

impl Order {
    fn open(&self, segment: Segment, rows_before: u64) -> Result<OpenSegment> {
        let (spec, file) = (&self.source.spec, self.source.input(segment.number, &segment.entry));
        let rows = self.scan.rows.start.saturating_sub(rows_before)..self.scan.rows.end - rows_before;
        let scan = Scan { layout: &self.layout.inner, rows, ..self.scan.clone() };
        let reader = format::of(self.layout.format).read(spec, &file, segment.range, &scan)?;
        let folders = partition::values(&spec.file.path, &file.entry.path);
        let partitions =
            self.layout.partitions.iter().map(|key| folders.iter().find(|(found, _)| found == key)?.1.clone());
        let from_path = partitions.chain(spec.file_column.as_ref().map(|_| Some(file.name.clone()))).collect();
        Ok(OpenSegment { reader, size: segment.size, from_path })
    }
}

impl Chain {
    /// The `layout` and the `segments` stand for the scan's own.
    pub fn new(source: FileSource, layout: Layout, segments: Vec<Segment>, scan: Scan) -> Result<Self> {
        let scan = Scan { layout: &[], split: &[], ..scan };
        let (order, mut waiting) = (Order { source, layout, scan }, segments.into_iter());
        let current = order.open(waiting.next().ok_or_else(|| Error::internal("a split has no files"))?, 0)?;
        Ok(Self {
            order,
            is_widened: false,
            waiting,
            current,
            rows_before: 0,
            size_before: 0,
            warnings_before: Vec::new(),
        })
    }

    fn open_next(&mut self) -> Result<bool> {
        let rows_before = self.extent().rows;
        let Some(segment) = self.waiting.next().filter(|_| rows_before < self.order.scan.rows.end) else {
            return Ok(false);
        };
        if let Some(widening) = self.current.reader.widening() {
            let layout = &mut self.order.layout;
            layout.inner = format::of(layout.format).widen(&layout.inner, &widening)?;
            self.is_widened = true;
        }
        self.warnings_before.extend(self.current.reader.warnings());
        (self.rows_before, self.size_before) = (rows_before, self.size_before + self.current.size);
        self.current = self.order.open(segment, rows_before)?;
        Ok(true)
    }

    fn with_path_columns(&self, mut chunk: Chunk) -> Result<Chunk> {
        if !self.current.from_path.is_empty() {
            let (schema, mut columns, count) = chunk.rows.into_parts();
            let repeated = |value: &Option<String>| {
                value
                    .as_ref()
                    .map_or_else(|| StringArray::new_null(count), |value| StringArray::new_repeated(value, count))
            };
            columns.extend(self.current.from_path.iter().map(|value| Arc::new(repeated(value)) as ArrayRef));
            chunk.rows = schema::batch(
                &self.order.source.with_path_columns(schema, &self.order.layout.partitions)?,
                columns,
                count,
            )?;
        }
        Ok(chunk)
    }
}

impl Reader for Chain {
    fn next(&mut self) -> Result<Option<Chunk>> {
        loop {
            if let Some(chunk) = self.current.reader.next()? {
                return self.with_path_columns(chunk).map(Some);
            }
            if !self.open_next()? {
                return Ok(None);
            }
        }
    }

    fn origin(&self, row: usize) -> Origin<'_> {
        self.current.reader.origin(row)
    }

    fn raw(&self, row: usize) -> Result<String> {
        self.current.reader.raw(row)
    }

    fn widening(&self) -> Option<Vec<u8>> {
        self.current.reader.widening().or_else(|| self.is_widened.then(|| self.order.layout.inner.clone()))
    }

    fn warnings(&self) -> Vec<String> {
        [self.warnings_before.clone(), self.current.reader.warnings()].concat()
    }

    fn extent(&self) -> Extent {
        let current = self.current.reader.extent();
        Extent { rows: self.rows_before + current.rows, ..current }
    }

    fn progress(&self) -> u64 {
        self.size_before + self.current.reader.progress().min(self.current.size)
    }
}
