//! Writes one piece, which is a whole Parquet file.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::{CastOptions, cast_with_options, concat_batches};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef, TimeUnit};
use parquet::arrow::arrow_writer::ArrowRowGroupWriterFactory;
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter};
use parquet::basic::Compression;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use rowpump_connector::schema::type_name;
use rowpump_connector::{Encoder, Stage};
use rowpump_job::{Error, ParquetOptions, Result};

use super::column::Column;
use super::failure;
use super::layout::map_types;
use super::pages::Scratch;

const MOST_GROUP_ROWS: usize = 1 << 20;
/// With many outputs, each gets few rows of a batch, and taking up its encoders costs more than joining those first.
const FEW_ROWS: usize = 200;
const MOST_BYTES_WAITING: usize = 256 << 10;
/// The library tries a dictionary on every column; this makes it give up early on one that does not repeat.
const LIBRARY_DICTIONARY_BYTES: usize = 64 << 10;

pub fn accepts(schema: &Schema) -> Result<()> {
    fn is_storable(field: &Field) -> bool {
        match field.data_type() {
            DataType::Union(..) | DataType::Interval(arrow::datatypes::IntervalUnit::MonthDayNano) => false,
            DataType::List(item)
            | DataType::LargeList(item)
            | DataType::FixedSizeList(item, _)
            | DataType::Map(item, _) => is_storable(item),
            DataType::Struct(fields) => fields.iter().all(|field| is_storable(field)),
            _ => true,
        }
    }
    match schema.fields().iter().find(|field| !is_storable(field)) {
        Some(field) => Err(Error::invalid(format!(
            "Parquet cannot hold `{}`, which is {}; convert it to text",
            field.name(),
            type_name(field)
        ))),
        None => ArrowSchemaConverter::new().convert(schema).map(drop).map_err(Error::invalid),
    }
}

/// Parquet has no type for dates in milliseconds or times in seconds, and the library would store bare numbers.
fn stored_field(field: &FieldRef) -> FieldRef {
    map_types(field, &|data_type| match data_type {
        DataType::Date64 => DataType::Date32,
        DataType::Timestamp(TimeUnit::Second, zone) => DataType::Timestamp(TimeUnit::Millisecond, zone.clone()),
        DataType::Time32(TimeUnit::Second) => DataType::Time32(TimeUnit::Millisecond),
        other => other.clone(),
    })
}

pub fn stored_schema(schema: &Schema) -> SchemaRef {
    Arc::new(Schema::new(schema.fields().iter().map(stored_field).collect::<Vec<_>>()))
}

/// A writer for a file with these columns, and the settings that all of rowpump's files have.
pub fn file_writer<W: Write + Send>(
    out: W,
    schema: &SchemaRef,
) -> Result<(SerializedFileWriter<W>, ArrowRowGroupWriterFactory)> {
    let properties = WriterProperties::builder()
        .set_created_by(concat!("rowpump version ", env!("CARGO_PKG_VERSION")).into())
        .set_compression(Compression::SNAPPY)
        .set_dictionary_page_size_limit(LIBRARY_DICTIONARY_BYTES)
        // Page indexes lie outside their row group, and would not survive the joining of pieces.
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
        .build();
    ArrowWriter::try_new(out, stored_schema(schema), Some(properties))
        .and_then(ArrowWriter::into_serialized_writer)
        .map_err(failure)
}

pub struct ParquetEncoder {
    file: SerializedFileWriter<Box<dyn Stage>>,
    factory: ArrowRowGroupWriterFactory,
    schema: SchemaRef,
    uses_deltas: bool,
    memory: usize,
    scratch: Scratch,
    /// The open row group.
    columns: Vec<Column>,
    rows: usize,
    /// Small batches that have yet to be pushed, and their size.
    waiting: Vec<RecordBatch>,
    bytes_waiting: usize,
}

impl ParquetEncoder {
    pub fn new(options: &ParquetOptions, schema: &SchemaRef, memory: usize, stage: Box<dyn Stage>) -> Result<Self> {
        let (file, factory) = file_writer(stage, schema)?;
        let uses_deltas = !options.old_readers;
        Ok(Self {
            file,
            factory,
            schema: stored_schema(schema),
            uses_deltas,
            memory,
            scratch: Scratch::default(),
            columns: Vec::new(),
            rows: 0,
            waiting: Vec::new(),
            bytes_waiting: 0,
        })
    }

    fn open_group(&mut self) -> parquet::errors::Result<()> {
        let leaves = self.file.schema_descr();
        let mut writers = self
            .factory
            .create_column_writers(self.file.flushed_row_groups().len())?
            .into_iter()
            .enumerate()
            .peekable();
        for (index, field) in self.schema.fields().iter().enumerate() {
            let own = std::iter::from_fn(|| writers.next_if(|(leaf, _)| leaves.get_column_root_idx(*leaf) == index));
            let own = own.map(|(leaf, writer)| (leaves.column(leaf), writer)).collect();
            self.columns.push(Column::new(field, own, self.uses_deltas));
        }
        Ok(())
    }

    fn push(&mut self, rows: &RecordBatch) -> parquet::errors::Result<()> {
        if self.columns.is_empty() {
            self.open_group()?;
        }
        let mut memory = 0;
        for ((column, field), array) in self.columns.iter_mut().zip(self.schema.fields()).zip(rows.columns()) {
            let strict = CastOptions { safe: false, ..CastOptions::default() };
            let array = &if array.data_type() == field.data_type() {
                array.clone()
            } else {
                cast_with_options(array, field.data_type(), &strict)?
            };
            column.push(array, &mut self.scratch)?;
            memory += column.memory();
        }
        self.rows += rows.num_rows();
        if self.rows >= MOST_GROUP_ROWS || memory >= self.memory { self.close_group() } else { Ok(()) }
    }

    fn push_waiting(&mut self) -> parquet::errors::Result<()> {
        let Some(first) = self.waiting.first() else { return Ok(()) };
        let rows = concat_batches(first.schema_ref(), &self.waiting)?;
        (self.waiting, self.bytes_waiting) = Default::default();
        self.push(&rows)
    }

    fn close_group(&mut self) -> parquet::errors::Result<()> {
        if std::mem::take(&mut self.rows) == 0 {
            return Ok(());
        }
        let mut group = self.file.next_row_group()?;
        self.columns.drain(..).try_for_each(|column| column.finish(&mut group, &mut self.scratch))?;
        group.close().map(drop)
    }
}

impl Encoder for ParquetEncoder {
    fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        let is_plain = |column: &ArrayRef| {
            column.data_type().is_primitive() || matches!(column.data_type(), DataType::Utf8 | DataType::Boolean)
        };
        if rows.num_rows() > FEW_ROWS || !rows.columns().iter().all(is_plain) {
            return self.push_waiting().and_then(|()| self.push(rows)).map_err(failure);
        }
        self.bytes_waiting += rows.get_array_memory_size();
        self.waiting.push(rows.clone());
        if self.bytes_waiting > MOST_BYTES_WAITING { self.push_waiting().map_err(failure) } else { Ok(()) }
    }

    fn finish(mut self: Box<Self>) -> Result<u64> {
        self.push_waiting().and_then(|()| self.close_group()).map_err(failure)?;
        self.file.into_inner().map_err(failure)?.finish()
    }
}
