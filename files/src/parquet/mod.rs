//! Parquet. Integer, decimal, date, time and text columns are encoded here, however deeply nested, each in the
//! way that suits its data; the parquet crate encodes the rest, frames the file and does all reading.

mod assemble;
mod bits;
mod column;
mod dictionary;
mod footer;
mod integers;
mod layout;
mod levels;
mod mend;
mod pages;
mod reader;
#[cfg(test)]
mod tests;
mod texts;
mod writer;

use std::ops::Range;

use arrow::datatypes::SchemaRef;
use parquet::errors::ParquetError;
use rowpump_connector::{Encoder, Reader, Scan, Stage};
use rowpump_job::{self as job, Error, Result};

use self::footer::OpenFile;
use self::layout::Layout;
use crate::format::{Format, Input, Stretch, pack, typed, unpack};
use crate::ribbon::Seams;
use crate::store::Assembly;

pub struct Parquet;

impl Format for Parquet {
    fn ending(&self) -> &'static str {
        "parquet"
    }

    fn layout(&self, source: &job::FileSource, files: &[Input]) -> Result<Option<(Vec<u8>, Vec<String>)>> {
        Layout::of(source, files)?.map(|layout| Ok((pack(&layout)?, vec!["Parquet".into()]))).transpose()
    }

    fn schema(&self, source: &job::FileSource, layout: &[u8]) -> Result<SchemaRef> {
        unpack::<Layout>(layout)?.schema(source)
    }

    fn widen(&self, layout: &[u8], widening: &[u8]) -> Result<Vec<u8>> {
        let mut layout: Layout = unpack(layout)?;
        layout.int96_as_micros |= unpack::<Layout>(widening)?.int96_as_micros;
        pack(&layout)
    }

    fn cut(&self, _: &job::FileSource, file: &Input, pieces: u64) -> Result<Vec<Stretch>> {
        let footer = OpenFile::new(file)?.footer;
        let (mut stretches, mut first, mut size) = (Vec::new(), 0, 0);
        for (number, group) in (1..).zip(footer.row_groups()) {
            size += group.compressed_size().unsigned_abs();
            // Half of the next group is counted in, so that stretches are as often short as long.
            if size + group.compressed_size().unsigned_abs() / 2 >= file.entry.size / pieces
                || number == footer.num_row_groups() as u64
            {
                stretches.push(Stretch {
                    range: first..number,
                    label: format!("row groups {} to {number}", first + 1),
                    size,
                    continues: false,
                });
                (first, size) = (number, 0);
            }
        }
        Ok(stretches)
    }

    fn read(&self, source: &job::FileSource, file: &Input, range: Range<u64>, scan: &Scan) -> Result<Box<dyn Reader>> {
        Ok(Box::new(reader::ParquetReader::open(source, file, range, scan)?))
    }

    fn accepts(&self, _: &job::File, schema: &SchemaRef) -> Result<()> {
        writer::accepts(schema)
    }

    fn difference(&self, _: &job::File, schema: &SchemaRef, part: &Input) -> Result<Option<String>> {
        Ok(typed::difference(&writer::stored_schema(schema), &layout::columns_of(part)?.0))
    }

    fn encoder(
        &self,
        file: &job::File,
        schema: &SchemaRef,
        memory: usize,
        stage: Box<dyn Stage>,
    ) -> Result<Box<dyn Encoder>> {
        Ok(Box::new(writer::ParquetEncoder::new(&file.parquet, schema, memory, stage)?))
    }

    fn seams(&self, _: &job::File, _: &SchemaRef) -> Result<Option<Seams>> {
        Ok(Some(assemble::seams()))
    }

    fn assemble(&self, _: &job::File, schema: &SchemaRef, pieces: &[Input], whole: &mut dyn Assembly) -> Result<()> {
        assemble::assemble(schema, pieces, whole)
    }
}

/// A failure of the stream under the library keeps its kind. Any other is about the data.
fn failure(error: ParquetError) -> Error {
    match error {
        ParquetError::External(cause) => cause.downcast::<std::io::Error>().map_or_else(Error::data, |io| (*io).into()),
        other => Error::data(other),
    }
}

fn damaged(cause: String) -> Error {
    Error::data(format!("it cannot be decoded, and may be damaged: {cause}"))
}
