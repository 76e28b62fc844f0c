//! Joins pieces into one file: their row groups byte for byte, under one new footer.

use arrow::datatypes::SchemaRef;
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataWriter, RowGroupMetaData};
use rowpump_job::{Error, Result};

use super::failure;
use super::footer::OpenFile;
use super::writer::file_writer;
use crate::format::Input;
use crate::ribbon::Seams;
use crate::store::Assembly;

const MAGIC: &[u8] = b"PAR1";

pub fn seams() -> Seams {
    let footer = |[a, b, c, d, ..]: [u8; FOOTER_SIZE]| u64::from(u32::from_le_bytes([a, b, c, d])) + FOOTER_SIZE as u64;
    Seams { opening: MAGIC.into(), front: MAGIC.len() as u64, back: footer }
}

pub fn assemble(schema: &SchemaRef, pieces: &[Input], whole: &mut dyn Assembly) -> Result<()> {
    let empty = file_writer(std::io::sink(), schema)?.0.close().map_err(failure)?;
    whole.write_all(MAGIC)?;
    let mut groups = Vec::new();
    let mut shift = 0;
    for piece in pieces {
        let footer = OpenFile::new(piece)?.footer;
        let length: i64 = footer.row_groups().iter().map(RowGroupMetaData::compressed_size).sum();
        whole.append(&piece.entry, MAGIC.len() as u64..MAGIC.len() as u64 + length.unsigned_abs())?;
        for group in footer.row_groups() {
            let number = i16::try_from(groups.len()).map_err(|_| {
                Error::data("one Parquet file holds at most 32,768 row groups; write a folder of parts")
            })?;
            groups.push(moved(group, number, shift).map_err(failure)?);
        }
        shift += length;
    }
    ParquetMetaDataWriter::new(whole, &ParquetMetaData::new(empty.file_metadata().clone(), groups))
        .finish()
        .map_err(failure)
}

fn moved(group: &RowGroupMetaData, number: i16, shift: i64) -> parquet::errors::Result<RowGroupMetaData> {
    let columns = group.columns().iter().map(|column| {
        let builder = column.clone().into_builder().set_data_page_offset(column.data_page_offset() + shift);
        builder.set_dictionary_page_offset(column.dictionary_page_offset().map(|offset| offset + shift)).build()
    });
    let builder = group.clone().into_builder().set_column_metadata(columns.collect::<parquet::errors::Result<_>>()?);
    builder.set_ordinal(number).set_file_offset(group.file_offset().unwrap_or(MAGIC.len() as i64) + shift).build()
}
