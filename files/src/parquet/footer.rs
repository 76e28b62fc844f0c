//! An open Parquet file.

use std::io::{BufReader, Read};
use std::sync::Arc;

use bytes::Bytes;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::errors::ParquetError;
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{FooterTail, ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader};
use parquet::file::reader::{ChunkReader, Length};
use rowpump_job::{Result, catch_panic};

use super::{damaged, failure, mend};
use crate::format::Input;
use crate::store::{Blob, BlobReader};

pub struct OpenFile {
    pub chunks: Chunks,
    pub footer: Arc<ParquetMetaData>,
}

impl OpenFile {
    pub fn new(file: &Input) -> Result<Self> {
        let chunks = Chunks { blob: file.open()?, size: file.entry.size };
        let parse = || chunks.footer().map_err(failure);
        Ok(Self { footer: Arc::new(catch_panic(parse, damaged).map_err(|error| error.within(&file.name))?), chunks })
    }

    /// The file's columns as Arrow has them, or as `options` ask.
    pub fn view(&self, options: ArrowReaderOptions) -> Result<ArrowReaderMetadata> {
        catch_panic(|| ArrowReaderMetadata::try_new(self.footer.clone(), options).map_err(failure), damaged)
    }
}

#[derive(Clone)]
pub struct Chunks {
    pub blob: Arc<dyn Blob>,
    size: u64,
}

impl Chunks {
    fn footer(&self) -> parquet::errors::Result<ParquetMetaData> {
        let end = self.size.saturating_sub(FOOTER_SIZE as u64);
        let tail = FooterTail::try_from(&self.get_bytes(end, FOOTER_SIZE)?[..])?;
        if tail.is_encrypted_footer() {
            return Err(ParquetError::NYI("encrypted files cannot be read".into()));
        }
        let mut bytes =
            Vec::from(self.get_bytes(end.saturating_sub(tail.metadata_length() as u64), tail.metadata_length())?);
        mend::hide_dremio_field(&mut bytes);
        // In full, so that a footer can be written out again as it was.
        let options = ParquetMetaDataOptions::new().with_encoding_stats_as_mask(false);
        mend::mend_counts_and_offsets(ParquetMetaDataReader::decode_metadata_with_options(&bytes, Some(&options))?)
    }
}

impl Length for Chunks {
    fn len(&self) -> u64 {
        self.size
    }
}

impl ChunkReader for Chunks {
    type T = BufReader<BlobReader>;

    fn get_read(&self, offset: u64) -> parquet::errors::Result<Self::T> {
        const PAGE_HEADER: usize = 256;
        Ok(BufReader::with_capacity(PAGE_HEADER, BlobReader { blob: self.blob.clone(), offset }))
    }

    fn get_bytes(&self, offset: u64, length: usize) -> parquet::errors::Result<Bytes> {
        // A damaged file can claim any length.
        if offset.saturating_add(length as u64) > self.size {
            return Err(ParquetError::EOF("it is cut short, or is not Parquet".into()));
        }
        let mut bytes = vec![0; length];
        BlobReader { blob: self.blob.clone(), offset }.read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}
