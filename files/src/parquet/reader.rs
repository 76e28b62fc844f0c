//! Reads a run of a Parquet file's row groups.

use std::ops::Range;

use arrow::array::{Array, ArrayData, RecordBatch};
use arrow::datatypes::{DataType, TimeUnit};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::file::metadata::RowGroupMetaData;
use rowpump_connector::values::RowRenderer;
use rowpump_connector::{Chunk, Extent, Origin, Reader, Scan};
use rowpump_job::{self as job, Error, Result, catch_panic};

use super::footer::{Chunks, OpenFile};
use super::layout::{Layout, with_micros};
use super::{damaged, failure};
use crate::format::typed::Conversion;
use crate::format::{Input, pack, unpack};

const BATCH_ROWS: u64 = 8192;
const BATCH_BYTES: u64 = 2 << 20;

pub struct ParquetReader {
    name: String,
    chunks: Chunks,
    metadata: ArrowReaderMetadata,
    /// The file with its INT96 columns in the other unit, and those columns. Reading them both ways shows
    /// whether the chosen unit loses anything.
    other_unit: Option<(ArrowReaderMetadata, Vec<usize>)>,
    layout: Layout,
    is_widened: bool,
    conversion: Conversion,
    columns: ProjectionMask,
    groups: Range<usize>,
    batches: Option<(ParquetRecordBatchReader, Option<ParquetRecordBatchReader>)>,
    wanted: Range<u64>,
    /// The file's rows before this reader's.
    rows_before: u64,
    /// This reader's rows in the row groups opened so far, and their size.
    rows_opened: u64,
    size_opened: u64,
    /// The latest chunk as stored, and how many of this reader's rows come before it.
    latest: Option<RecordBatch>,
    latest_start: u64,
}

impl ParquetReader {
    pub fn open(source: &job::FileSource, file: &Input, range: Range<u64>, scan: &Scan) -> Result<Self> {
        let layout: Layout = unpack(scan.layout)?;
        let open = OpenFile::new(file)?;
        let view = |options| open.view(options).map_err(|error| error.within(&file.name));
        let mut metadata = view(ArrowReaderOptions::new())?;
        let stored = metadata.schema().clone();
        let mut other_unit = None;
        if !layout.int96.is_empty() {
            let mut other = view(ArrowReaderOptions::new().with_schema(with_micros(&stored, &layout.int96)))?;
            if layout.int96_as_micros {
                std::mem::swap(&mut metadata, &mut other);
            }
            other_unit = Some((
                other,
                (0..stored.fields().len()).filter(|&index| layout.int96.contains(stored.field(index).name())).collect(),
            ));
        }
        let mut conversion = layout.columns.conversion(source, &*layout.schema(source)?, &stored, &file.name)?;
        let wanted = other_unit.is_none().then(|| conversion.leave_out(&scan.unused));
        let columns = wanted.map_or(ProjectionMask::all(), |own| ProjectionMask::roots(metadata.parquet_schema(), own));
        let OpenFile { chunks, footer } = open;
        let groups = range.start as usize..range.end.min(footer.num_row_groups() as u64) as usize;
        Ok(Self {
            name: file.name.clone(),
            chunks,
            metadata,
            other_unit,
            conversion,
            columns,
            layout,
            is_widened: false,
            rows_before: footer.row_groups().iter().take(groups.start).map(rows_of).fold(0, u64::saturating_add),
            groups,
            batches: None,
            wanted: scan.rows.clone(),
            rows_opened: 0,
            size_opened: 0,
            latest: None,
            latest_start: 0,
        })
    }

    /// Opens the next row group that has wanted rows. `false` if there is none.
    fn open_group(&mut self) -> Result<bool> {
        while self.rows_opened < self.wanted.end
            && let Some(number) = self.groups.next()
        {
            let group = self.metadata.metadata().row_group(number);
            let first = self.rows_opened;
            self.rows_opened += rows_of(group);
            self.size_opened += group.compressed_size().unsigned_abs();
            let wanted = self.wanted.start.max(first)..self.wanted.end.min(self.rows_opened);
            if wanted.is_empty() {
                continue;
            }
            let start = group.columns().iter().map(|column| column.byte_range().0).min().unwrap_or(0);
            self.chunks.blob.expect(start..start.saturating_add(group.compressed_size().unsigned_abs()))?;
            let open = |metadata: &ArrowReaderMetadata, columns: ProjectionMask| {
                let mut builder =
                    ParquetRecordBatchReaderBuilder::new_with_metadata(self.chunks.clone(), metadata.clone());
                if wanted != (first..self.rows_opened) {
                    builder = builder
                        .with_offset((wanted.start - first) as usize)
                        .with_limit((wanted.end - wanted.start) as usize);
                }
                builder
                    .with_row_groups(vec![number])
                    .with_projection(columns)
                    .with_batch_size(batch_rows(group))
                    .build()
                    .map_err(failure)
            };
            let other_unit = self
                .other_unit
                .as_ref()
                .map(|(other, columns)| open(other, ProjectionMask::roots(other.parquet_schema(), columns.clone())));
            self.batches = Some((open(&self.metadata, self.columns.clone())?, other_unit.transpose()?));
            (self.latest, self.latest_start) = (None, wanted.start);
            return Ok(true);
        }
        Ok(false)
    }

    fn next_stored(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            if let Some((batches, other_unit)) = &mut self.batches {
                self.latest_start += self.latest.take().map_or(0, |latest| latest.num_rows() as u64);
                if let Some(batch) = batches.next().transpose().map_err(Error::data)? {
                    if let Some(other) =
                        other_unit.as_mut().and_then(Iterator::next).transpose().map_err(Error::data)?
                    {
                        self.check_int96(&batch, &other)?;
                    }
                    return Ok(Some(self.latest.insert(batch).clone()));
                }
                if self.latest_start != self.rows_opened.min(self.wanted.end) {
                    return Err(Error::data("a row group does not have as many rows as the footer says"));
                }
            }
            self.batches = None;
            if !self.open_group()? {
                return self.chunks.blob.verify().map(|()| None);
            }
        }
    }

    fn check_int96(&mut self, batch: &RecordBatch, other: &RecordBatch) -> Result<()> {
        for (field, other) in other.schema_ref().fields().iter().zip(other.columns()) {
            let chosen =
                batch.column_by_name(field.name()).ok_or_else(|| Error::internal("an INT96 column is missing"))?;
            if loses_time(&chosen.to_data(), &other.to_data()) {
                if self.layout.int96_as_micros {
                    let name = field.name();
                    return Err(Error::data(format!(
                        "`{name}` has nanoseconds, but the source also has years outside 1677 to 2262, and no \
                         timestamp type holds both"
                    )));
                }
                self.is_widened = true;
            }
        }
        Ok(())
    }
}

/// Whether the timestamps in `chosen` say less than those in `other` do.
fn loses_time(chosen: &ArrayData, other: &ArrayData) -> bool {
    let values = || {
        (0..chosen.len())
            .filter(|&row| chosen.is_valid(row))
            .map(|row| (chosen.buffer::<i64>(0)[row], other.buffer::<i64>(0)[row]))
    };
    match (chosen.data_type(), other.data_type()) {
        (DataType::Timestamp(unit, _), DataType::Timestamp(other_unit, _)) if unit != other_unit => match unit {
            TimeUnit::Nanosecond => values().any(|(nanos, micros)| nanos.div_euclid(1000).abs_diff(micros) > 1),
            _ => values().any(|(micros, nanos)| micros.wrapping_mul(1000) != nanos),
        },
        _ => chosen.child_data().iter().zip(other.child_data()).any(|(chosen, other)| loses_time(chosen, other)),
    }
}

fn rows_of(group: &RowGroupMetaData) -> u64 {
    group.num_rows().unsigned_abs()
}

fn batch_rows(group: &RowGroupMetaData) -> usize {
    let sizes = group
        .columns()
        .iter()
        .map(|column| column.unencoded_byte_array_data_bytes().unwrap_or(0).max(column.uncompressed_size()));
    let bytes_a_row = sizes.map(i64::unsigned_abs).fold(0, u64::saturating_add) / rows_of(group).max(1);
    (BATCH_BYTES / bytes_a_row.max(1)).clamp(1, BATCH_ROWS) as usize
}

impl Reader for ParquetReader {
    fn next(&mut self) -> Result<Option<Chunk>> {
        let Some(stored) = catch_panic(|| self.next_stored(), damaged).map_err(|error| error.within(&self.name))?
        else {
            return Ok(None);
        };
        self.conversion.chunk(&stored).map(Some)
    }

    fn origin(&self, row: usize) -> Origin<'_> {
        Origin { file: &self.name, line: self.rows_before + self.latest_start + row as u64 + 1, is_row_number: true }
    }

    fn raw(&self, row: usize) -> Result<String> {
        RowRenderer::new(self.latest.as_ref().ok_or_else(|| Error::internal("no rows have been read"))?)?.json(row)
    }

    fn widening(&self) -> Option<Vec<u8>> {
        self.is_widened.then(|| {
            let mut layout = self.layout.clone();
            layout.int96_as_micros = true;
            pack(&layout).unwrap_or_default()
        })
    }

    fn extent(&self) -> Extent {
        Extent { rows: self.rows_opened, ..Extent::default() }
    }

    fn progress(&self) -> u64 {
        (self.size_opened as f64 * self.latest_start as f64 / self.rows_opened.max(1) as f64) as u64
    }
}
