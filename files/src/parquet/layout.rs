//! What all readers of a Parquet source agree on.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef, TimeUnit};
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::basic::Type as PhysicalType;
use rowpump_connector::schema::{self, type_name};
use rowpump_connector::values::Reading;
use rowpump_job::{self as job, Error, Result};
use serde::{Deserialize, Serialize};

use super::footer::OpenFile;
use crate::format::{Input, column_order, declared_positions};

#[derive(Clone, Serialize, Deserialize)]
pub struct Layout {
    /// The files' columns, encoded.
    stored: Vec<u8>,
    /// For each of the source's `columns`, its index among those.
    declared: Vec<usize>,
    /// The names of the columns that hold INT96 timestamps.
    pub int96: Vec<String>,
    /// INT96 has nanoseconds and any year. Arrow has one or the other, so the data decides.
    pub int96_as_micros: bool,
}

impl Layout {
    pub fn of(source: &job::Source, files: &[Input]) -> Result<Option<Self>> {
        let Some((first, others)) = files.split_first() else { return Ok(None) };
        let (stored, int96) = columns_of(first)?;
        let names = schema::names(&stored);
        let declared = declared_positions(source, &names, &first.name)?;
        let mut fields: Vec<Field> = stored.fields().iter().map(|field| Field::clone(field)).collect();
        for file in others {
            let (other, _) = columns_of(file)?;
            for (index, position) in column_order(&names, &schema::names(&other), &file.name)?.into_iter().enumerate() {
                let (field, found) = (&mut fields[index], other.field(position));
                // A file in which a column is all NULL may have no type for it.
                if field.data_type().is_null() {
                    *field = found.clone().with_name(field.name()).with_nullable(true);
                }
                if found.data_type() != field.data_type() && !found.data_type().is_null() && !declared.contains(&index)
                {
                    return Err(Error::data(format!(
                        "`{}` is {} in {} but {} in {}; declare its type under `columns`",
                        field.name(),
                        type_name(field),
                        first.name,
                        type_name(found),
                        file.name
                    )));
                }
                field.set_nullable(field.is_nullable() || found.is_nullable());
            }
        }
        Ok(Some(Self { stored: schema::encode(&Schema::new(fields))?, declared, int96, int96_as_micros: false }))
    }

    /// How to read each column whose type the job declares.
    pub fn readings(&self, source: &job::Source, schema: &Schema) -> Vec<Option<Reading>> {
        let mut readings = vec![None; schema.fields().len()];
        for (column, &index) in source.columns.iter().zip(&self.declared) {
            readings[index] = Some(Reading::declared(schema.field(index).name(), column));
        }
        readings
    }

    pub fn schema(&self, source: &job::Source) -> Result<SchemaRef> {
        let mut stored = schema::decode(&self.stored)?;
        if self.int96_as_micros {
            stored = with_micros(&stored, &self.int96);
        }
        let fields = self.readings(source, &stored).into_iter().zip(stored.fields());
        let fields =
            fields.map(|(reading, stored)| reading.map_or_else(|| stored.clone(), |reading| reading.field().into()));
        Ok(Arc::new(Schema::new(fields.collect::<Vec<_>>())))
    }
}

pub fn columns_of(file: &Input) -> Result<(SchemaRef, Vec<String>)> {
    let open = OpenFile::new(file)?;
    let leaves = open.footer.file_metadata().schema_descr().columns();
    let int96 = leaves
        .iter()
        .filter(|leaf| leaf.physical_type() == PhysicalType::INT96)
        .map(|leaf| leaf.path().parts()[0].clone())
        .collect();
    let metadata = open.view(ArrowReaderOptions::new()).map_err(|error| error.within(&file.name))?;
    Ok((metadata.schema().clone(), int96))
}

/// The field with another type for each of its leaves.
pub fn map_types(field: &FieldRef, leaf: &impl Fn(&DataType) -> DataType) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::List(item) => DataType::List(map_types(item, leaf)),
        DataType::LargeList(item) => DataType::LargeList(map_types(item, leaf)),
        DataType::Map(entry, sorted) => DataType::Map(map_types(entry, leaf), *sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(|field| map_types(field, leaf)).collect()),
        other => leaf(other),
    };
    Field::clone(field).with_data_type(data_type).into()
}

/// The schema with microseconds for the nanoseconds in these columns, however deep.
pub fn with_micros(schema: &Schema, columns: &[String]) -> SchemaRef {
    let coarser = |field| {
        map_types(field, &|data_type| match data_type {
            DataType::Timestamp(TimeUnit::Nanosecond, zone) => DataType::Timestamp(TimeUnit::Microsecond, zone.clone()),
            other => other.clone(),
        })
    };
    let fields =
        schema.fields().iter().map(|field| if columns.contains(field.name()) { coarser(field) } else { field.clone() });
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}
