//! Events that a query gives, in one of its columns.

use std::ops::Range;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use rowpump_connector::{Chunk, Connector, Description, Extent, Fault, Origin, Outset, Reader, Scan, Source, schema};
use rowpump_job::{self as job, CdcFormat, Result, SourceKind, Type};
use serde::{Deserialize, Serialize};

use super::Settings;
use super::decoder::Decoder;
use super::layout::Layout;
use super::value::Value;
use crate::format::{pack, unpack};
use crate::json::shape::Place;
use crate::source::SAMPLE_ROWS;

/// The connector for a `query` with `format: debezium`, around the one that runs queries.
pub struct EventQueries<C>(pub C);

impl<C: Connector> Connector for EventQueries<C> {
    fn source(&self, source: &job::Source, outset: &Outset) -> Option<Box<dyn Source>> {
        let cdc = source.cdc.clone().filter(|cdc| cdc.format == CdcFormat::Debezium)?;
        let mut query = source.database()?.clone();
        let settings = Settings { cdc, declared: std::mem::take(&mut query.columns) };
        let plain = job::Source { kind: SourceKind::Database(query), cdc: None, ..source.clone() };
        Some(Box::new(EventQuery { query: self.0.source(&plain, outset)?, settings }))
    }
}

struct EventQuery {
    query: Box<dyn Source>,
    settings: Settings,
}

#[derive(Serialize, Deserialize)]
struct Layouts {
    query: Vec<u8>,
    /// The query's column that has the events.
    column: usize,
    events: Layout,
}

impl EventQuery {
    /// The only one of JSON, or else of text. There may be others, such as a cursor.
    fn column(&self, columns: &Schema) -> Result<usize> {
        let only = |is: fn(&Field) -> bool| {
            let mut found = (0..columns.fields().len()).filter(|&column| is(columns.field(column)));
            found.next().filter(|_| found.next().is_none())
        };
        let json = only(|field| schema::type_of(field) == Some(Type::Json));
        let cause = "the query must give Debezium's events in its only column of JSON, or else of text";
        Ok(json.or(only(|field| *field.data_type() == DataType::Utf8)).ok_or(self.settings.cdc.at.problem(cause))?)
    }

    fn open(&self, layouts: &Layouts, scan: Scan) -> Result<QueryReader> {
        let none = vec![false; self.query.schema(&layouts.query)?.fields().len()];
        let decoder = Decoder::new(&self.settings, layouts.events.clone(), &scan);
        let scan = Scan { layout: &layouts.query, verbatim: none.clone(), as_json: none.clone(), unused: none, ..scan };
        let rows = self.query.read(scan)?;
        Ok(QueryReader { rows, column: layouts.column, decoder, batch: Batch::default(), latest: 0..0 })
    }

    /// The events' layout, widened to take the first of each split.
    fn sample(&self, layouts: &mut Layouts, description: &Description) -> Result<()> {
        for split in &description.splits {
            let (start, rows) = (Some(Default::default()), 0..SAMPLE_ROWS as u64);
            let mut reader = self.open(layouts, Scan { split: &split.bytes, start, rows, ..Scan::default() })?;
            while reader.next()?.is_some() {}
            layouts.events = reader.decoder.layout;
        }
        Ok(())
    }
}

impl Source for EventQuery {
    fn describe(&self, threads: usize) -> Result<Description> {
        let description = self.query.describe(threads)?;
        let column = self.column(&*self.query.schema(&description.layout)?)?;
        let mut layouts = Layouts { query: description.layout.clone(), column, events: Layout::default() };
        self.sample(&mut layouts, &description)?;
        if !self.settings.declared.is_empty() {
            layouts.events = layouts.events.with_declarations(&self.settings, "the query")?;
            self.sample(&mut layouts, &description)?;
        }
        let notes = layouts.events.findings(&self.settings).into_iter().map(|finding| finding.text).collect();
        Ok(Description { layout: pack(&layouts)?, notes, ..description })
    }

    fn version(&self) -> Result<String> {
        self.query.version()
    }

    fn schema(&self, layout: &[u8]) -> Result<SchemaRef> {
        Ok(unpack::<Layouts>(layout)?.events.schema(&self.settings))
    }

    fn warnings(&self, layout: &[u8]) -> Result<Vec<String>> {
        let findings = unpack::<Layouts>(layout)?.events.findings(&self.settings);
        Ok(findings.iter().filter_map(|finding| finding.warning("the query")).collect())
    }

    fn widen(&self, layout: &[u8], widenings: &[Vec<u8>]) -> Result<Vec<u8>> {
        let layouts: Layouts = unpack(layout)?;
        let events = widenings.iter().try_fold(layouts.events, |events, widening| events.join(unpack(widening)?))?;
        pack(&Layouts { events, ..layouts })
    }

    fn read(&self, scan: Scan) -> Result<Box<dyn Reader>> {
        Ok(Box::new(self.open(&unpack(scan.layout)?, scan)?))
    }

    fn next_position(&self, layout: &[u8], advance: &[u8]) -> Result<String> {
        self.query.next_position(&unpack::<Layouts>(layout)?.query, advance)
    }
}

struct QueryReader {
    rows: Box<dyn Reader>,
    column: usize,
    decoder: Decoder,
    batch: Batch,
    /// Those of the batch's messages that the latest chunk is made from.
    latest: Range<usize>,
}

/// A chunk of the query's rows, as lines of JSON.
#[derive(Default)]
struct Batch {
    text: Vec<u8>,
    messages: Vec<Range<usize>>,
    faults: Vec<Fault>,
    /// The length of the batches before it.
    offset: usize,
}

impl Batch {
    /// A row that the query could not give is left empty, which is a bad message. NULL is a tombstone.
    fn fill(&mut self, chunk: Chunk, column: usize) {
        self.offset += self.text.len();
        self.text.clear();
        self.messages.clear();
        self.faults = chunk.faults;
        self.faults.sort_by_key(|fault| fault.row);
        for (row, message) in chunk.rows.column(column).as_string::<i32>().iter().enumerate() {
            let start = self.text.len();
            if self.fault(row).is_none() {
                let message = message.map(str::as_bytes).filter(|message| !message.trim_ascii().is_empty());
                self.text.extend_from_slice(message.unwrap_or(Value::NULL.written));
            }
            self.messages.push(start..self.text.len());
            // No JSON can run on through this into the next message.
            self.text.push(0);
        }
    }

    fn fault(&self, row: usize) -> Option<&Fault> {
        self.faults.binary_search_by_key(&row, |fault| fault.row).ok().map(|index| &self.faults[index])
    }
}

impl QueryReader {
    fn message_of(&self, row: usize) -> usize {
        self.latest.start + self.decoder.message_of(row)
    }
}

impl Reader for QueryReader {
    fn next(&mut self) -> Result<Option<Chunk>> {
        let mut dropped = 0;
        if self.latest.end == self.batch.messages.len() {
            let Some(chunk) = self.rows.next()? else { return Ok(None) };
            (self.latest, dropped) = (0..0, chunk.dropped);
            self.batch.fill(chunk, self.column);
        }
        let (Batch { text, messages, offset, .. }, first) = (&self.batch, self.latest.end);
        let messages = messages[first..].iter().map(|range| (range.clone(), Place(0, (offset + range.start) as u64)));
        let decoded = self.decoder.decode(text, false, messages);
        self.latest = first..first + self.decoder.taken;
        let mut chunk = decoded.map_err(|error| error.within(self.rows.origin(self.latest.end.saturating_sub(1))))?;
        for fault in &mut chunk.faults {
            if let Some(own) = self.batch.fault(self.message_of(fault.row)) {
                fault.message.clone_from(&own.message);
            }
        }
        Ok(Some(Chunk { dropped: chunk.dropped + dropped, ..chunk }))
    }

    fn origin(&self, row: usize) -> Origin<'_> {
        self.rows.origin(self.message_of(row))
    }

    fn raw(&self, row: usize) -> Result<String> {
        self.rows.raw(self.message_of(row))
    }

    fn widening(&self) -> Option<Vec<u8>> {
        self.decoder.widening()
    }

    fn extent(&self) -> Extent {
        self.rows.extent()
    }

    fn progress(&self) -> u64 {
        self.rows.progress()
    }
}
