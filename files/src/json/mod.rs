//! JSON Lines and JSON arrays. Reading goes a block at a time: [`blocks`] finds the rows, [`tree`] takes
//! them apart by the shape that they are known to have, and [`leaf`] hands the values to the parsers a column
//! at a time. Only when a row does not fit does [`shape`] look at the block, to find a wider one.

mod blocks;
mod cursor;
mod debezium;
mod declared;
mod framing;
mod layout;
mod leaf;
mod reader;
mod shape;
mod share;
mod strings;
mod tree;
mod writer;

use std::ops::Range;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use rowpump_connector::{Encoder, Fault, Reader, Scan, Stage};
use rowpump_job::{self as job, Result};

use self::blocks::Blocks;
pub use self::debezium::{Debezium, EventQueries};
use self::framing::Framing;
use self::layout::Layout;
use self::shape::Shape;
use crate::format::{Format, Input, Stretch, pack, text, unpack};
use crate::ribbon::Seams;
use crate::store::Assembly;

/// What a file is named for. That is how it is written; reading goes by what is in it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Json {
    Lines,
    Array,
}

impl Format for Json {
    fn ending(&self) -> &'static str {
        match self {
            Self::Lines => "jsonl",
            Self::Array => "json",
        }
    }

    fn layout(&self, source: &job::FileSource, files: &[Input]) -> Result<Option<(Vec<u8>, Vec<String>)>> {
        for file in files {
            let mut blocks = Blocks::open(*self, file, &file.open()?)?;
            if let Some(layout) = Layout::of(source, &mut blocks, file.number)? {
                let note = match blocks.framing {
                    Framing::Lines => "JSON Lines",
                    Framing::Array => "a JSON array",
                    Framing::Sequence => "JSON, one value after another",
                };
                return Ok(Some((pack(&layout)?, [vec![note.into()], blocks.decoding.notes].concat())));
            }
        }
        Ok(None)
    }

    fn schema(&self, source: &job::FileSource, layout: &[u8]) -> Result<SchemaRef> {
        Ok(unpack::<Layout>(layout)?.schema(source))
    }

    fn widen(&self, layout: &[u8], widening: &[u8]) -> Result<Vec<u8>> {
        pack(&unpack::<Layout>(layout)?.join(unpack(widening)?)?)
    }

    fn wants_longer_sample(&self, layout: &[u8]) -> Result<bool> {
        Ok(unpack::<Layout>(layout)?.columns.count(Shape::is_open) > 0)
    }

    fn cut(&self, _: &job::FileSource, file: &Input, pieces: u64) -> Result<Vec<Stretch>> {
        text::cut(file, None, pieces)
    }

    fn read(&self, source: &job::FileSource, file: &Input, range: Range<u64>, scan: &Scan) -> Result<Box<dyn Reader>> {
        Ok(Box::new(reader::JsonReader::open(*self, source, file, range, scan)?))
    }

    fn accepts(&self, _: &job::File, schema: &SchemaRef) -> Result<()> {
        writer::accepts(schema)
    }

    /// Each row names its own keys, and spells its own types.
    fn difference(&self, _: &job::File, _: &SchemaRef, _: &Input) -> Result<Option<String>> {
        Ok(None)
    }

    fn refusals(&self, _: &job::File, rows: &RecordBatch) -> Result<Vec<Fault>> {
        text::refusals(rows)
    }

    fn encoder(&self, file: &job::File, _: &SchemaRef, _: usize, stage: Box<dyn Stage>) -> Result<Box<dyn Encoder>> {
        Ok(Box::new(writer::JsonEncoder::new(*self, file, stage)))
    }

    fn seams(&self, _: &job::File, _: &SchemaRef) -> Result<Option<Seams>> {
        Ok((*self == Self::Lines).then(|| Seams::of_whole_pieces(Vec::new())))
    }

    fn assemble(&self, file: &job::File, _: &SchemaRef, pieces: &[Input], whole: &mut dyn Assembly) -> Result<()> {
        writer::assemble(*self, file, pieces, whole)
    }
}
