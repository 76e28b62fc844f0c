//! Rows whose values lie in views or dictionaries would take all of those with them into each segment.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use rowpump_connector::{Chunk, Description, Extent, Origin, Reader, Scan, Source, arrow_failure, schema};
use rowpump_job::Result;

/// A source, or its reader, whose columns are of plain types instead.
pub struct Unshared<T>(pub T);

fn plain(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Utf8View => DataType::Utf8,
        DataType::BinaryView => DataType::Binary,
        DataType::Dictionary(_, values) => plain(values),
        DataType::RunEndEncoded(_, values) => plain(values.data_type()),
        DataType::ListView(item) | DataType::LargeListView(item) => DataType::List(plain_field(item).into()),
        other => other.clone(),
    }
}

fn plain_field(field: &Field) -> Field {
    schema::map_fields(field, &|field| field.clone().with_data_type(plain(field.data_type())))
}

fn plain_schema(schema: &Schema) -> SchemaRef {
    Arc::new(Schema::new(schema.fields().iter().map(|field| plain_field(field)).collect::<Fields>()))
}

impl Source for Unshared<Box<dyn Source>> {
    fn describe(&self, threads: usize) -> Result<Description> {
        self.0.describe(threads)
    }

    fn version(&self) -> Result<String> {
        self.0.version()
    }

    fn schema(&self, layout: &[u8]) -> Result<SchemaRef> {
        self.0.schema(layout).map(|schema| plain_schema(&schema))
    }

    fn warnings(&self, layout: &[u8]) -> Result<Vec<String>> {
        self.0.warnings(layout)
    }

    fn widen(&self, layout: &[u8], widenings: &[Vec<u8>]) -> Result<Vec<u8>> {
        self.0.widen(layout, widenings)
    }

    fn read(&self, scan: Scan) -> Result<Box<dyn Reader>> {
        Ok(Box::new(Unshared(self.0.read(scan)?)))
    }

    fn next_position(&self, layout: &[u8], advance: &[u8]) -> Result<String> {
        self.0.next_position(layout, advance)
    }
}

impl Reader for Unshared<Box<dyn Reader>> {
    fn next(&mut self) -> Result<Option<Chunk>> {
        let Some(chunk) = self.0.next()? else { return Ok(None) };
        let schema = plain_schema(chunk.rows.schema_ref());
        let columns = chunk.rows.columns().iter().zip(schema.fields());
        let columns =
            columns.map(|(column, field)| arrow::compute::cast(column, field.data_type()).map_err(arrow_failure));
        let rows = schema::batch(&schema, columns.collect::<Result<_>>()?, chunk.rows.num_rows())?;
        Ok(Some(Chunk { rows, ..chunk }))
    }

    fn origin(&self, row: usize) -> Origin<'_> {
        self.0.origin(row)
    }

    fn raw(&self, row: usize) -> Result<String> {
        self.0.raw(row)
    }

    fn widening(&self) -> Option<Vec<u8>> {
        self.0.widening()
    }

    fn warnings(&self) -> Vec<String> {
        self.0.warnings()
    }

    fn extent(&self) -> Extent {
        self.0.extent()
    }

    fn progress(&self) -> u64 {
        self.0.progress()
    }
}
