//! What the formats that store their own types have in common: one set of columns for all of a source's
//! files, with declared types in place of the stored ones.

use std::sync::Arc;

use arrow::array::{RecordBatch, new_null_array};
use arrow::datatypes::{Field, Fields, Schema, SchemaRef};
use rowpump_connector::Chunk;
use rowpump_connector::schema::{self, type_name};
use rowpump_connector::values::{Reading, convert};
use rowpump_job::{self as job, Error, Result};
use serde::{Deserialize, Serialize};

use super::{Input, column_order, declared_positions};

#[derive(Clone, Serialize, Deserialize)]
pub struct Columns {
    /// The files' columns, encoded.
    stored: Vec<u8>,
    /// For each of the source's `columns`, its index among those.
    declared: Vec<usize>,
}

impl Columns {
    /// `None` if there are no files.
    pub fn of(
        source: &job::FileSource,
        files: &[Input],
        columns_of: impl Fn(&Input) -> Result<SchemaRef>,
    ) -> Result<Option<Self>> {
        let Some((first, others)) = files.split_first() else { return Ok(None) };
        let stored = columns_of(first)?;
        let names = schema::names(&stored);
        let declared = declared_positions(source, &names, &first.name)?;
        let mut fields: Vec<Field> = stored.fields().iter().map(|field| Field::clone(field)).collect();
        for file in others {
            let other = columns_of(file)?;
            for (index, position) in column_order(&names, &schema::names(&other), &file.name)?.into_iter().enumerate() {
                let (field, found) = (&mut fields[index], other.field(position));
                // A file in which a column is all NULL may have no type for it.
                if field.data_type().is_null() {
                    *field = found.clone().with_name(field.name()).with_nullable(true);
                }
                if found.data_type() != field.data_type() && !found.data_type().is_null() && !declared.contains(&index)
                {
                    let (one, other) = match (type_name(field), type_name(found)) {
                        (one, other) if one == other => (field.data_type().to_string(), found.data_type().to_string()),
                        names => names,
                    };
                    return Err(Error::data(format!(
                        "`{}` is {one} in {} but {other} in {}; declare its type under `columns`",
                        field.name(),
                        first.name,
                        file.name
                    )));
                }
                field.set_nullable(field.is_nullable() || found.is_nullable());
            }
        }
        Ok(Some(Self { stored: schema::encode(&Schema::new(fields))?, declared }))
    }

    /// How to read each column whose type the job declares.
    fn readings(&self, source: &job::FileSource, schema: &Schema) -> Vec<Option<Reading>> {
        let mut readings = vec![None; schema.fields().len()];
        for (column, &index) in source.columns.iter().zip(&self.declared) {
            readings[index] = Some(Reading::declared(schema.field(index).name(), column));
        }
        readings
    }

    pub fn schema(&self, source: &job::FileSource) -> Result<SchemaRef> {
        let stored = schema::decode(&self.stored)?;
        let fields = self.readings(source, &stored).into_iter().zip(stored.fields());
        let fields =
            fields.map(|(reading, stored)| reading.map_or_else(|| stored.clone(), |reading| reading.field().into()));
        Ok(Arc::new(Schema::new(fields.collect::<Fields>())))
    }

    /// From the columns that one file has to the source's `schema`.
    pub fn conversion(
        &self,
        source: &job::FileSource,
        schema: &Schema,
        stored: &Schema,
        file: &str,
    ) -> Result<Conversion> {
        let order = column_order(&schema::names(schema), &schema::names(stored), file)?;
        let columns = order.into_iter().map(Some).zip(self.readings(source, schema)).collect();
        Ok(Conversion { schema: schema::nullable(schema), columns })
    }
}

pub struct Conversion {
    schema: SchemaRef,
    /// For each of the source's columns, its place among those that are read, and its declared type.
    columns: Vec<(Option<usize>, Option<Reading>)>,
}

impl Conversion {
    /// Returns the places in the file of the columns that are still to be read. One that has a declared type is, since
    /// it can make its row a bad one.
    pub fn leave_out(&mut self, unused: &[bool]) -> Vec<usize> {
        let needless =
            self.columns.iter_mut().zip(unused).filter(|((_, reading), unused)| **unused && reading.is_none());
        needless.for_each(|((position, _), _)| *position = None);
        let mut read: Vec<usize> = self.columns.iter().filter_map(|&(position, _)| position).collect();
        read.sort_unstable();
        self.columns
            .iter_mut()
            .for_each(|(position, _)| *position = position.and_then(|own| read.binary_search(&own).ok()));
        read
    }

    pub fn chunk(&self, stored: &RecordBatch) -> Result<Chunk> {
        let mut faults = Vec::new();
        let columns = self.columns.iter().zip(self.schema.fields()).map(|((position, reading), field)| {
            match (position.map(|at| (stored.schema_ref().field(at), stored.column(at))), reading) {
                (Some((own, column)), Some(reading)) => convert(own, column, reading, &mut faults),
                (Some((_, column)), None) if !column.data_type().is_null() => Ok(column.clone()),
                _ => Ok(new_null_array(field.data_type(), stored.num_rows())),
            }
        });
        let rows = schema::batch(&self.schema, columns.collect::<Result<_>>()?, stored.num_rows())?;
        Ok(Chunk { rows, faults, dropped: 0 })
    }
}

/// How a part with the `new` columns would differ from one with the `old`.
pub fn difference(new: &Schema, old: &Schema) -> Option<String> {
    let describe = |schema: &Schema, index: usize| {
        let field = schema.fields().get(index);
        field.map_or_else(|| "no column".into(), |field| format!("`{}` {}", field.name(), type_name(field)))
    };
    let mut pairs =
        (0..new.fields().len().max(old.fields().len())).map(|index| (describe(new, index), describe(old, index)));
    pairs.find(|(new, old)| new != old).map(|(new, old)| format!("these rows have {new} where it has {old}"))
}
