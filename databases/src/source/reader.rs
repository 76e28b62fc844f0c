//! Reads one split. The session has a thread of its own, so the server sends while the pump works.

use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Field, Fields, Schema, SchemaRef};
use rowpump_connector::values::RowRenderer;
use rowpump_connector::{self as connector, Chunk, Extent, Fault, Origin, arrow_failure, schema, special};
use rowpump_job::{Error, Result, catch_panic};

use super::Part;
use super::batch::Shaping;
use super::cursor::Seen;
use crate::session::Fetched;

const BATCHES_AHEAD: usize = 2;

/// Takes a batch, and says whether more are wanted.
pub type Emit<'a> = &'a mut dyn FnMut(Vec<Fetched>) -> bool;

pub struct Reader {
    /// `None` marks the end, so that a thread that has died does not pass for one that has finished.
    batches: Receiver<Result<Option<Vec<Fetched>>>>,
    shapings: Vec<Shaping>,
    schema: SchemaRef,
    seen: Option<Seen>,
    part: Part,
    wanted: Range<u64>,
    rows_fetched: u64,
    bytes_fetched: u64,
    /// The latest chunk as the database has it, and the number of its first row.
    original: RecordBatch,
    first_row: u64,
}

impl Reader {
    pub fn start(
        fetch: impl FnOnce(Emit) -> Result<()> + Send + 'static,
        shapings: Vec<Shaping>,
        seen: Option<Seen>,
        part: Part,
        wanted: Range<u64>,
    ) -> Result<Self> {
        let (sender, batches) = sync_channel(BATCHES_AHEAD);
        // It ends when the result does, or soon after the reader has gone.
        std::thread::Builder::new().name("fetch".into()).spawn(move || {
            let fetch = || fetch(&mut |batch| sender.send(Ok(Some(batch))).is_ok());
            sender.send(catch_panic(fetch, Error::internal).map(|()| None)).ok();
        })?;
        let schema = schema::nullable(&Schema::new(shapings.iter().map(|own| own.field.clone()).collect::<Fields>()));
        let original = RecordBatch::new_empty(schema.clone());
        Ok(Self {
            batches,
            shapings,
            schema,
            seen,
            part,
            wanted,
            rows_fetched: 0,
            bytes_fetched: 0,
            original,
            first_row: 0,
        })
    }

    /// Which of a batch's rows are wanted, unless that is all of them.
    fn choose(&mut self, identity: &[Fetched], count: usize) -> Option<BooleanArray> {
        let numbers = self.rows_fetched..self.rows_fetched + count as u64;
        (self.first_row, self.rows_fetched) = (numbers.start.max(self.wanted.start), numbers.end);
        match &mut self.seen {
            Some(seen) => Some(seen.new_rows(identity)),
            None if self.wanted.start <= numbers.start && numbers.end <= self.wanted.end => None,
            None => Some(numbers.map(|number| Some(self.wanted.contains(&number))).collect()),
        }
    }
}

impl connector::Reader for Reader {
    fn next(&mut self) -> Result<Option<Chunk>> {
        let next = (self.rows_fetched < self.wanted.end).then(|| self.batches.recv().map_err(Error::internal)?);
        let Some(mut fetched) = next.transpose().map_err(|error| error.within(&self.part.label))?.flatten() else {
            return Ok(None);
        };
        let count = fetched.first().map_or(0, |column| column.values.len());
        self.bytes_fetched += fetched.iter().map(|column| column.values.get_buffer_memory_size() as u64).sum::<u64>();
        let identity = fetched.split_off(self.shapings.iter().filter(|own| own.is_fetched).count());
        let (mut fetched, mut faults) = (fetched.into_iter(), Vec::new());
        let (mut columns, mut originals): (Vec<ArrayRef>, Vec<(Field, ArrayRef)>) = Default::default();
        for (shaping, field) in self.shapings.iter().zip(self.schema.fields()) {
            let Some(own) = shaping.is_fetched.then(|| fetched.next()).flatten() else {
                columns.push(shaping.nothing(count));
                continue;
            };
            let (column, original) = shaping.shape(own, &mut faults)?;
            originals.push(match original {
                Some(original) => (Field::new(field.name(), original.data_type().clone(), true), original),
                None => (Field::clone(field), column.clone()),
            });
            columns.push(column);
        }
        let mut rows = schema::batch(&self.schema, columns, count)?;
        let (fields, originals): (Vec<_>, _) = originals.into_iter().filter(|_| !faults.is_empty()).unzip();
        self.original = special::readable(&schema::batch(&Arc::new(Schema::new(fields)), originals, count)?)?;
        if let Some(chosen) = self.choose(&identity, count) {
            let kept: Vec<usize> = chosen.values().set_indices().collect();
            faults = faults
                .into_iter()
                .filter_map(|fault| Some(Fault { row: kept.binary_search(&fault.row).ok()?, ..fault }))
                .collect();
            rows = filter_record_batch(&rows, &chosen).map_err(arrow_failure)?;
            self.original = filter_record_batch(&self.original, &chosen).map_err(arrow_failure)?;
        }
        Ok(Some(Chunk { rows, faults, dropped: 0 }))
    }

    fn origin(&self, row: usize) -> Origin<'_> {
        Origin { file: &self.part.label, line: self.first_row + row as u64 + 1, is_row_number: true }
    }

    fn raw(&self, row: usize) -> Result<String> {
        RowRenderer::new(&self.original)?.json(row)
    }

    fn widening(&self) -> Option<Vec<u8>> {
        None
    }

    fn extent(&self) -> Extent {
        Extent { rows: self.rows_fetched, ..Extent::default() }
    }

    fn progress(&self) -> u64 {
        self.bytes_fetched.min(self.part.size)
    }
}
