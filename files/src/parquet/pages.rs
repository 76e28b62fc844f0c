//! A column chunk being built: its levels, its compressed pages and its metadata.

use arrow::array::Array;
use bytes::Bytes;
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use super::dictionary::Dictionary;
use super::levels::Levels;

pub const PAGE_ENTRIES: usize = 16_384;

/// The buffers that all of a file's columns take turns with, so that they stay in cache.
pub struct Scratch {
    page: Vec<u8>,
    compressed: Vec<u8>,
    snappy: snap::raw::Encoder,
}

impl Default for Scratch {
    fn default() -> Self {
        Self { page: Vec::new(), compressed: Vec::new(), snappy: snap::raw::Encoder::new() }
    }
}

impl Scratch {
    fn compress_page(&mut self) -> Result<Bytes> {
        let room = snap::raw::max_compress_len(self.page.len());
        if self.compressed.len() < room {
            self.compressed.resize(room, 0);
        }
        let length = self.snappy.compress(&self.page, &mut self.compressed)?;
        Ok(Bytes::copy_from_slice(&self.compressed[..length]))
    }
}

/// A leaf whose values rowpump encodes itself.
pub trait ColumnEncoder: Send {
    /// Takes whole rows. What is NULL in `array` is not written.
    fn push(&mut self, array: &dyn Array, levels: &Levels, scratch: &mut Scratch) -> Result<()>;

    fn memory(&self) -> usize;

    fn finish(self: Box<Self>, scratch: &mut Scratch) -> Result<(Bytes, ColumnCloseResult)>;
}

pub struct Pages {
    column: ColumnDescPtr,
    open: OpenPage,
    entries: u64,
    pub nulls: u64,
    rows: u64,
    closed: Vec<CompressedPage>,
    pub bytes: usize,
}

#[derive(Default)]
struct OpenPage {
    entries: usize,
    values: usize,
    repetitions: Vec<u8>,
    definitions: Vec<u8>,
}

impl Pages {
    pub fn new(column: ColumnDescPtr) -> Self {
        Self { column, open: OpenPage::default(), entries: 0, nulls: 0, rows: 0, closed: Vec::new(), bytes: 0 }
    }

    pub fn add_rows(&mut self, array: &dyn Array, levels: &Levels) {
        self.rows += levels.rows as u64;
        self.open.entries += levels.entries;
        self.open.values += array.len() - array.null_count();
        self.open.repetitions.extend_from_slice(&levels.repetitions);
        self.open.definitions.extend_from_slice(&levels.definitions);
    }

    pub fn is_page_full(&self) -> bool {
        self.open.entries >= PAGE_ENTRIES
    }

    /// Ends the open page, if it has rows. `values` appends those that are not NULL.
    pub fn close_page(
        &mut self,
        encoding: Encoding,
        scratch: &mut Scratch,
        values: impl FnOnce(&mut Vec<u8>),
    ) -> Result<()> {
        let open = std::mem::take(&mut self.open);
        if open.entries == 0 {
            return Ok(());
        }
        let page = &mut scratch.page;
        page.clear();
        for levels in [open.repetitions, open.definitions].iter().filter(|levels| !levels.is_empty()) {
            page.extend_from_slice(&(levels.len() as u32).to_le_bytes());
            page.extend_from_slice(levels);
        }
        // Not every reader takes the other encodings with no values.
        let encoding = if open.values == 0 { Encoding::PLAIN } else { encoding };
        if open.values > 0 {
            values(page);
        }
        if i32::try_from(page.len().max(open.entries)).is_err() {
            return Err(ParquetError::General(format!(
                "a row has more in {} than a page can hold",
                self.column.path()
            )));
        }
        let buf = scratch.compress_page()?;
        self.bytes += buf.len();
        let (def_level_encoding, rep_level_encoding) = (Encoding::RLE, Encoding::RLE);
        let page = Page::DataPage {
            buf,
            num_values: open.entries as u32,
            encoding,
            def_level_encoding,
            rep_level_encoding,
            statistics: None,
        };
        self.closed.push(CompressedPage::new(page, scratch.page.len()));
        self.entries += open.entries as u64;
        self.nulls += (open.entries - open.values) as u64;
        Ok(())
    }

    /// `dictionary` is written only if a page refers to it.
    pub fn finish(
        mut self,
        dictionary: &Dictionary,
        statistics: Statistics,
        scratch: &mut Scratch,
    ) -> Result<(Bytes, ColumnCloseResult)> {
        let has_dictionary = self.closed.iter().any(|page| page.encoding() == Encoding::RLE_DICTIONARY);
        if has_dictionary {
            scratch.page.clone_from(&dictionary.page);
            let (buf, num_values) = (scratch.compress_page()?, dictionary.len() as u32);
            let page = Page::DictionaryPage { buf, num_values, encoding: Encoding::PLAIN, is_sorted: false };
            self.closed.insert(0, CompressedPage::new(page, dictionary.page.len()));
        }
        let encodings = self.closed.iter().map(CompressedPage::encoding).chain([Encoding::RLE]).collect();
        const ROOM_FOR_A_HEADER: usize = 40;
        let size = self.closed.iter().map(|page| page.compressed_size() + ROOM_FOR_A_HEADER).sum();
        let mut sink = TrackedWrite::new(Vec::with_capacity(size));
        let mut writer = SerializedPageWriter::new(&mut sink);
        let written = self.closed.into_iter().map(|page| writer.write_page(page)).collect::<Result<Vec<_>>>()?;
        let bytes = sink.into_inner()?;
        let metadata = ColumnChunkMetaData::builder(self.column)
            .set_compression(Compression::SNAPPY)
            .set_encodings(encodings)
            .set_num_values(self.entries as i64)
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(written.iter().map(|page| page.uncompressed_size as i64).sum())
            .set_dictionary_page_offset(has_dictionary.then_some(0))
            .set_data_page_offset(written.get(usize::from(has_dictionary)).map_or(0, |page| page.offset as i64))
            .set_statistics(statistics)
            .build()?;
        let (bytes_written, rows_written) = (bytes.len() as u64, self.rows);
        Ok((
            bytes.into(),
            ColumnCloseResult {
                bytes_written,
                rows_written,
                metadata,
                bloom_filter: None,
                column_index: None,
                offset_index: None,
            },
        ))
    }
}
