//! Debezium's change events. [`message`] takes one apart, [`position`] places it in its log, and [`draft`] writes
//! the rows that it stands for as plain JSON, with each value spelled out by its [`encoding`]. From there on they
//! are read as any JSON is.

mod decoder;
mod draft;
mod encoding;
mod layout;
mod message;
mod position;
mod query;
mod reader;
mod spelling;
mod stated;
mod table;
mod value;

use std::ops::Range;

use arrow::datatypes::SchemaRef;
use rowpump_connector::{Encoder, Reader, Scan, Stage};
use rowpump_job::{self as job, Result};

use self::layout::Layout;
pub use self::query::EventQueries;
use self::reader::EventReader;
use super::Json;
use crate::format::{Finding, Format, Input, Stretch, WHOLE_FILE, pack, unpack};
use crate::store::Assembly;

pub struct Debezium;

impl Debezium {
    /// For a source that has no events.
    pub fn bare_schema(source: &job::FileSource) -> Result<SchemaRef> {
        let settings = Settings::of(source);
        Ok(Layout::default().with_declarations(&settings, "")?.schema(&settings))
    }
}

/// What the job says of the events.
#[derive(Clone)]
struct Settings {
    cdc: job::Cdc,
    declared: Vec<job::Column>,
}

impl Settings {
    fn of(source: &job::FileSource) -> Self {
        Self { cdc: source.cdc.as_deref().cloned().unwrap_or_default(), declared: source.columns.clone() }
    }
}

impl Format for Debezium {
    fn layout(&self, source: &job::FileSource, files: &[Input]) -> Result<Option<(Vec<u8>, Vec<String>)>> {
        let (settings, mut found) = (Settings::of(source), None);
        let scan = Scan { rows: job::Source::ALL_ROWS, ..Scan::default() };
        for file in files {
            let mut reader = EventReader::open(&settings, Layout::default(), file, WHOLE_FILE, &scan)?;
            while !reader.layout().has_columns() && reader.next()?.is_some() {}
            if reader.extent().rows > 0 {
                let layout = reader.layout().clone().with_declarations(&settings, &file.name)?;
                found = Some((pack(&layout)?, reader.notes()));
            }
            if reader.layout().has_columns() {
                break;
            }
        }
        Ok(found)
    }

    fn schema(&self, source: &job::FileSource, layout: &[u8]) -> Result<SchemaRef> {
        Ok(unpack::<Layout>(layout)?.schema(&Settings::of(source)))
    }

    fn widen(&self, layout: &[u8], widening: &[u8]) -> Result<Vec<u8>> {
        pack(&unpack::<Layout>(layout)?.join(unpack(widening)?)?)
    }

    fn wants_longer_sample(&self, layout: &[u8]) -> Result<bool> {
        Ok(unpack::<Layout>(layout)?.leaves_much_open())
    }

    fn findings(&self, source: &job::FileSource, layout: &[u8]) -> Result<Vec<Finding>> {
        Ok(unpack::<Layout>(layout)?.findings(&Settings::of(source)))
    }

    fn cut(&self, source: &job::FileSource, file: &Input, pieces: u64) -> Result<Vec<Stretch>> {
        Json::Lines.cut(source, file, pieces)
    }

    fn read(&self, source: &job::FileSource, file: &Input, range: Range<u64>, scan: &Scan) -> Result<Box<dyn Reader>> {
        Ok(Box::new(EventReader::open(&Settings::of(source), unpack(scan.layout)?, file, range, scan)?))
    }

    // No job can name this format for a destination.

    fn ending(&self) -> &'static str {
        Json::Lines.ending()
    }

    fn accepts(&self, file: &job::File, schema: &SchemaRef) -> Result<()> {
        Json::Lines.accepts(file, schema)
    }

    fn difference(&self, file: &job::File, schema: &SchemaRef, part: &Input) -> Result<Option<String>> {
        Json::Lines.difference(file, schema, part)
    }

    fn encoder(
        &self,
        file: &job::File,
        schema: &SchemaRef,
        memory: usize,
        stage: Box<dyn Stage>,
    ) -> Result<Box<dyn Encoder>> {
        Json::Lines.encoder(file, schema, memory, stage)
    }

    fn assemble(&self, file: &job::File, schema: &SchemaRef, pieces: &[Input], whole: &mut dyn Assembly) -> Result<()> {
        Json::Lines.assemble(file, schema, pieces, whole)
    }
}
