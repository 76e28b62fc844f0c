//! A job's types as Arrow fields, and back.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use arrow::ipc::writer::{DictionaryTracker, IpcDataGenerator, IpcWriteOptions, write_message};
use rowpump_job::{Result, Type};

use crate::arrow_failure;

const EXTENSION: &str = "ARROW:extension:name";
const UUID: &str = "arrow.uuid";
const JSON: &str = "arrow.json";
/// On a field whose type was inferred: what an author should know if the type surprises them.
const INFERRED: &str = "rowpump:inferred";
/// On a field that is text only because it has held no value.
const EMPTY: &str = "rowpump:empty";

pub fn field(name: &str, kind: Type) -> Field {
    let data_type = match kind {
        Type::Boolean => DataType::Boolean,
        Type::TinyInt => DataType::Int8,
        Type::SmallInt => DataType::Int16,
        Type::Integer => DataType::Int32,
        Type::BigInt => DataType::Int64,
        Type::Real => DataType::Float32,
        Type::Double => DataType::Float64,
        Type::Decimal { precision, scale } => DataType::Decimal128(precision, scale as i8),
        Type::Text | Type::Varchar(_) | Type::Json => DataType::Utf8,
        Type::Binary => DataType::Binary,
        Type::Date => DataType::Date32,
        Type::Time => DataType::Time64(TimeUnit::Microsecond),
        Type::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
        Type::TimestampTz => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        Type::Uuid => DataType::FixedSizeBinary(16),
    };
    let metadata = match kind {
        Type::Uuid => HashMap::from([(EXTENSION.into(), UUID.into())]),
        Type::Json => {
            HashMap::from([(EXTENSION.into(), JSON.into()), ("ARROW:extension:metadata".into(), String::new())])
        }
        _ => HashMap::new(),
    };
    Field::new(name, data_type, true).with_metadata(metadata)
}

/// The job's type that is exactly this field's, if it has one.
pub fn type_of(field: &Field) -> Option<Type> {
    let extension = field.metadata().get(EXTENSION).map(String::as_str);
    Some(match field.data_type() {
        DataType::Utf8 if extension == Some(JSON) => Type::Json,
        DataType::FixedSizeBinary(16) if extension == Some(UUID) => Type::Uuid,
        DataType::Boolean => Type::Boolean,
        DataType::Int8 => Type::TinyInt,
        DataType::Int16 => Type::SmallInt,
        DataType::Int32 => Type::Integer,
        DataType::Int64 => Type::BigInt,
        DataType::Float32 => Type::Real,
        DataType::Float64 => Type::Double,
        &DataType::Decimal128(precision, scale) => Type::Decimal { precision, scale: scale.try_into().ok()? },
        DataType::Utf8 => Type::Text,
        DataType::Binary => Type::Binary,
        DataType::Date32 => Type::Date,
        DataType::Time64(TimeUnit::Microsecond) => Type::Time,
        DataType::Timestamp(TimeUnit::Microsecond, None) => Type::Timestamp,
        DataType::Timestamp(TimeUnit::Microsecond, Some(zone)) if &**zone == "UTC" => Type::TimestampTz,
        _ => return None,
    })
}

pub fn type_name(field: &Field) -> String {
    match (type_of(field), field.data_type()) {
        (Some(kind), _) => kind.to_string(),
        (None, DataType::LargeUtf8 | DataType::Utf8View) => Type::Text.to_string(),
        (None, other) => other.to_string(),
    }
}

pub fn names(schema: &Schema) -> Vec<&str> {
    schema.fields().iter().map(|field| field.name().as_str()).collect()
}

/// The field of a column whose type was inferred; `None` if it has held no value.
pub fn inferred_field(name: &str, kind: Option<Type>, reason: &str) -> Field {
    let mut field = field(name, kind.unwrap_or(Type::Text));
    field.metadata_mut().insert(INFERRED.into(), reason.into());
    if kind.is_none() {
        field.metadata_mut().insert(EMPTY.into(), String::new());
    }
    field
}

/// Why the field has its type, if that was inferred. The reason may be empty.
pub fn inference(field: &Field) -> Option<&str> {
    field.metadata().get(INFERRED).map(String::as_str)
}

pub fn is_empty(field: &Field) -> bool {
    field.metadata().contains_key(EMPTY)
}

/// The schema without the notes that only a running job needs.
pub fn for_writing(schema: &Schema) -> SchemaRef {
    let fields = schema.fields().iter().map(|field| {
        let mut field = Field::clone(field);
        field.metadata_mut().retain(|key, _| key != INFERRED && key != EMPTY);
        field
    });
    Arc::new(Schema::new_with_metadata(fields.collect::<Vec<_>>(), schema.metadata().clone()))
}

/// The schema with room for NULL everywhere, as a batch needs while it still holds its bad rows.
pub fn nullable(schema: &Schema) -> SchemaRef {
    let fields = schema.fields().iter().map(|field| Field::clone(field).with_nullable(true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

/// A batch that knows its length even when it has no columns.
pub fn batch(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(schema.clone(), columns, &options).map_err(arrow_failure)
}

/// As an Arrow IPC message, the form in which Flight carries a schema.
pub fn encode(schema: &Schema) -> Result<Vec<u8>> {
    let options = IpcWriteOptions::default();
    let message = IpcDataGenerator::default().schema_to_bytes_with_dictionary_tracker(
        schema,
        &mut DictionaryTracker::new(false),
        &options,
    );
    let mut bytes = Vec::new();
    write_message(&mut bytes, message, &options).map_err(arrow_failure)?;
    Ok(bytes)
}

pub fn decode(bytes: &[u8]) -> Result<SchemaRef> {
    arrow::ipc::convert::try_schema_from_ipc_buffer(bytes).map(Arc::new).map_err(arrow_failure)
}
