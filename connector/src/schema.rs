//! A job's types as Arrow fields, and back.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayData, ArrayRef, RecordBatch, RecordBatchOptions, make_array};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef, TimeUnit};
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
/// On a field whose type was inferred from values of JSON. Its text was strings there, and not documents.
const FROM_JSON: &str = "rowpump:from-json";
/// On a field from a database: the kind of database, and the column as that declares it.
pub const DATABASE: &str = "rowpump:database";
pub const DECLARED: &str = "rowpump:declared";
/// On a field of a primary key: its place in the key, and the key's size, as in `0/2`.
pub const KEY: &str = "rowpump:key";
/// On a field from a database that has values which only text can carry.
pub const EXACT_AS_TEXT: &str = "rowpump:exact-as-text";
/// On such a field once it holds that text, which only its own kind of database can read.
pub const VERBATIM: &str = "rowpump:verbatim";
/// On a field that is text only because no decimal is sure to hold its numbers.
pub const WIDE_NUMBER: &str = "rowpump:wide-number";
/// On a field of changes that may [lack](crate::changes::LACKS) values: its place among its table's.
pub const CAPTURED: &str = "rowpump:captured";
/// On a field of staged changes that a step has made: such places of all that it may be made of.
pub const INGREDIENTS: &str = "rowpump:ingredients";
/// On a field that its table has gained since its log was last read.
pub const ADDED: &str = "rowpump:added";
const DATABASE_NOTES: [&str; 8] = [DATABASE, DECLARED, KEY, EXACT_AS_TEXT, VERBATIM, WIDE_NUMBER, CAPTURED, ADDED];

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
        (None, DataType::List(item) | DataType::LargeList(item)) => format!("list<{}>", type_name(item)),
        (None, DataType::Struct(fields)) => {
            let fields: Vec<_> = fields.iter().map(|field| format!("{} {}", field.name(), type_name(field))).collect();
            format!("struct<{}>", fields.join(", "))
        }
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

pub fn from_json(mut field: Field) -> Field {
    field.metadata_mut().insert(FROM_JSON.into(), String::new());
    field
}

/// Whether its type was inferred from values of JSON, with nothing declared at any depth.
pub fn is_from_json(field: &Field) -> bool {
    match field.data_type() {
        DataType::List(item) => is_from_json(item),
        DataType::Struct(fields) => fields.iter().all(|field| is_from_json(field)),
        _ => field.metadata().contains_key(FROM_JSON),
    }
}

/// The field of a column that its source hands over as it found it.
pub fn verbatim(field: &Field) -> Field {
    match inference(field) {
        Some(_) => inferred_field(field.name(), Some(Type::Text), ""),
        None if field.metadata().contains_key(EXACT_AS_TEXT) => {
            let mut text = without(field.clone(), &[EXTENSION, "ARROW:extension:metadata"]);
            text.metadata_mut().insert(VERBATIM.into(), String::new());
            text.with_data_type(DataType::Utf8)
        }
        None => field.clone(),
    }
}

/// The positions of the columns of a table's primary key, if the rows still have all of them.
pub fn key(schema: &Schema) -> Vec<usize> {
    let notes = schema.fields().iter().enumerate().filter_map(|(at, field)| Some((field.metadata().get(KEY)?, at)));
    let notes: HashMap<&String, usize> = notes.collect();
    let size = schema.fields().iter().filter(|field| field.metadata().contains_key(KEY)).count();
    let positions = (0..size).map(|place| notes.get(&format!("{place}/{size}")).copied());
    positions.collect::<Option<_>>().unwrap_or_default()
}

/// For rows that may repeat a key.
pub fn without_key(schema: &Schema) -> SchemaRef {
    Arc::new(Schema::new(schema.fields().iter().map(|field| without(Field::clone(field), &[KEY])).collect::<Fields>()))
}

/// A file's own metadata must not pass for a database's, which ends up in statements.
pub fn without_database_notes(field: &Field) -> Field {
    without(field.clone(), &DATABASE_NOTES)
}

pub fn without(mut field: Field, notes: &[&str]) -> Field {
    field.metadata_mut().retain(|key, _| !notes.contains(&key.as_str()));
    field
}

/// The schema without the notes that only a running job needs, at any depth. [`batch`] fits arrays to it.
pub fn for_writing(schema: &Schema) -> SchemaRef {
    let fields: Fields = schema.fields().iter().map(|field| map_fields(field, &without_notes)).collect();
    Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()))
}

fn without_notes(field: Field) -> Field {
    without(without(field, &DATABASE_NOTES), &[INFERRED, EMPTY, FROM_JSON])
}

/// The field with a change made to each field inside it, and then to itself.
pub fn map_fields(field: &Field, change: &impl Fn(Field) -> Field) -> Field {
    let inner = |field: &FieldRef| Arc::new(map_fields(field, change));
    let data_type = match field.data_type() {
        DataType::List(item) => DataType::List(inner(item)),
        DataType::LargeList(item) => DataType::LargeList(inner(item)),
        DataType::FixedSizeList(item, size) => DataType::FixedSizeList(inner(item), *size),
        DataType::Map(entry, is_sorted) => DataType::Map(inner(entry), *is_sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(inner).collect()),
        other => other.clone(),
    };
    change(field.clone().with_data_type(data_type))
}

/// The same values under a type that differs only in its notes.
fn with_notes_of(data_type: &DataType, data: ArrayData) -> Result<ArrayData> {
    let fields: &[FieldRef] = match data_type {
        _ if data.data_type() == data_type => return Ok(data),
        DataType::Struct(fields) => fields,
        DataType::List(item)
        | DataType::LargeList(item)
        | DataType::FixedSizeList(item, _)
        | DataType::Map(item, _) => std::slice::from_ref(item),
        _ => &[],
    };
    let children = fields.iter().zip(data.child_data());
    let children =
        children.map(|(field, child)| with_notes_of(field.data_type(), child.clone())).collect::<Result<_>>()?;
    data.into_builder().data_type(data_type.clone()).child_data(children).build().map_err(arrow_failure)
}

/// The schema with room for NULL everywhere, as a batch needs while it still holds its bad rows.
pub fn nullable(schema: &Schema) -> SchemaRef {
    let fields = schema.fields().iter().map(|field| Field::clone(field).with_nullable(true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

/// A batch that knows its length even when it has no columns. Nested columns take on the schema's notes.
pub fn batch(schema: &SchemaRef, mut columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let bare = |data_type: &DataType| map_fields(&Field::new("", data_type.clone(), true), &without_notes);
    for (field, column) in schema.fields().iter().zip(&mut columns) {
        if field.data_type() != column.data_type() && bare(field.data_type()) == bare(column.data_type()) {
            *column = make_array(with_notes_of(field.data_type(), column.to_data())?);
        }
    }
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
