//! CSV, and the formats that are read as it is: fixed-width text and workbooks. Reading goes a block at a time:
//! [`index`] finds the fields, and [`cells`] hands them to the parsers a column at a time while the block is still
//! in cache.

mod blocks;
mod cells;
mod delimiter;
mod detection;
mod index;
mod layout;
mod marks;
mod oddities;
mod opening;
mod reader;
mod spelling;
mod syntax;
mod title;
mod writer;

use std::io::Read;
use std::ops::Range;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use rowpump_connector::{Encoder, Fault, Reader, Scan, Stage};
use rowpump_job::{self as job, Result};
use serde::{Deserialize, Serialize};

pub use self::index::{Index, Row};
use self::layout::Layout;
pub use self::writer::stream_encoder;
use crate::fixed::{self, FixedEncoder};
use crate::format::text::{self, Decoded};
use crate::format::{Finding, Format, Input, Stretch, pack, unpack};
use crate::ribbon::Seams;
use crate::store::Assembly;
use crate::xlsx;

/// A format of rows and cells.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Grid {
    #[default]
    Delimited,
    Fixed,
    Sheet,
}

impl Grid {
    /// What a file has before its rows, if it is text.
    fn header(self, file: &job::File, schema: &SchemaRef) -> Result<Vec<u8>> {
        match self {
            Self::Delimited => writer::header(&file.csv, schema),
            Self::Fixed => Ok(fixed::header(file)),
            Self::Sheet => Ok(Vec::new()),
        }
    }
}

impl Format for Grid {
    fn ending(&self) -> &'static str {
        match self {
            Self::Delimited => "csv",
            Self::Fixed => "fixed",
            Self::Sheet => "xlsx",
        }
    }

    fn layout(&self, source: &job::FileSource, files: &[Input]) -> Result<Option<(Vec<u8>, Vec<String>)>> {
        for file in files {
            if let Some((layout, notes)) = Layout::of(*self, source, file)? {
                return Ok(Some((pack(&layout)?, notes)));
            }
        }
        Ok(None)
    }

    fn schema(&self, source: &job::FileSource, layout: &[u8]) -> Result<SchemaRef> {
        Ok(unpack::<Layout>(layout)?.schema(source))
    }

    fn widen(&self, layout: &[u8], widening: &[u8]) -> Result<Vec<u8>> {
        pack(&unpack::<Layout>(layout)?.join(unpack(widening)?))
    }

    fn wants_longer_sample(&self, layout: &[u8]) -> Result<bool> {
        Ok(unpack::<Layout>(layout)?.is_undecided())
    }

    fn findings(&self, source: &job::FileSource, layout: &[u8]) -> Result<Vec<Finding>> {
        Ok(unpack::<Layout>(layout)?.findings(source))
    }

    fn cut(&self, source: &job::FileSource, file: &Input, pieces: u64) -> Result<Vec<Stretch>> {
        match self {
            Self::Sheet => Ok(vec![Stretch::whole(file, "it is a workbook")]),
            Self::Fixed if source.file.csv.line_end.is_empty() => Ok(vec![Stretch::whole(file, "it has no line ends")]),
            _ => text::cut(file, source.file.csv.encoding, pieces),
        }
    }

    fn read(&self, source: &job::FileSource, file: &Input, range: Range<u64>, scan: &Scan) -> Result<Box<dyn Reader>> {
        Ok(Box::new(reader::CsvReader::open(source, file, range, scan)?))
    }

    fn accepts(&self, file: &job::File, schema: &SchemaRef) -> Result<()> {
        match self {
            Self::Delimited => self.header(file, schema).map(drop),
            Self::Fixed => fixed::accepts(file, schema),
            Self::Sheet => xlsx::accepts(file, schema),
        }
    }

    fn difference(&self, file: &job::File, schema: &SchemaRef, part: &Input) -> Result<Option<String>> {
        let (header, mut found) = (self.header(file, schema)?, Vec::new());
        Decoded::new(part, &part.open()?, None)?.input.take(header.len() as u64).read_to_end(&mut found)?;
        Ok((found != header).then(|| "it has another header".into()))
    }

    fn writes_text(&self, file: &job::File) -> bool {
        // The others put numbers in another way than text.
        *self == Self::Delimited && file.csv.decimal == b'.'
    }

    fn refusals(&self, file: &job::File, rows: &RecordBatch) -> Result<Vec<Fault>> {
        match self {
            Self::Delimited => writer::refusals(&file.csv, rows),
            Self::Fixed => fixed::refusals(file, rows),
            Self::Sheet => xlsx::refusals(rows),
        }
    }

    fn encoder(
        &self,
        file: &job::File,
        schema: &SchemaRef,
        _: usize,
        stage: Box<dyn Stage>,
    ) -> Result<Box<dyn Encoder>> {
        let header = file.csv.header && file.is_folder;
        match self {
            Self::Delimited => stream_encoder(&job::CsvOptions { header, ..file.csv.clone() }, schema, stage),
            Self::Fixed => Ok(Box::new(FixedEncoder::new(file, schema, stage)?)),
            Self::Sheet => xlsx::encoder(file, schema, stage),
        }
    }

    fn seams(&self, file: &job::File, schema: &SchemaRef) -> Result<Option<Seams>> {
        (*self != Self::Sheet).then(|| self.header(file, schema).map(Seams::of_whole_pieces)).transpose()
    }

    fn assemble(&self, file: &job::File, schema: &SchemaRef, pieces: &[Input], whole: &mut dyn Assembly) -> Result<()> {
        if *self == Self::Sheet {
            return xlsx::assemble(file, schema, pieces, whole);
        }
        whole.write_all(&self.header(file, schema)?)?;
        pieces.iter().try_for_each(|piece| whole.append(&piece.entry, 0..piece.entry.size))
    }
}
