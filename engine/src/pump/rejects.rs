//! The forms that a bad row takes: on an error output, in the exception file, and in a message.

use std::fmt::Write;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int32Array, Int64Array, RecordBatch, StringArray, StringBuilder};
use arrow::compute::concat_batches;
use arrow::datatypes::{Field, FieldRef, Schema, SchemaRef};
use rowpump_connector::values::{Renderer, RowRenderer};
use rowpump_connector::{Fault, Origin, arrow_failure, schema, special};
use rowpump_job::{Component, Error, Result, Type};

use super::flow::Flow;
use super::level::Level;
use crate::rows;

const FAULT_COLUMNS: [(&str, Type); 3] =
    [("error_code", Type::Integer), ("error_column", Type::Text), ("error_message", Type::Text)];

fn fields<const N: usize>(columns: [(&str, Type); N]) -> [FieldRef; N] {
    columns.map(|(name, kind)| schema::field(name, kind).into())
}

fn schema_of(parts: &[&[FieldRef]]) -> SchemaRef {
    Arc::new(Schema::new(parts.concat()))
}

pub fn source_schema() -> SchemaRef {
    schema_of(&[&fields([("file", Type::Text), ("line", Type::BigInt), ("raw", Type::Text)]), &fields(FAULT_COLUMNS)])
}

/// A row that has been an error before keeps those columns, under other names.
pub fn step_schema(input: &Schema) -> SchemaRef {
    let kept = input.fields().iter().map(|field| {
        let is_fault_column =
            FAULT_COLUMNS.iter().any(|(name, _)| field.name().trim_start_matches("previous_") == *name);
        if is_fault_column {
            Field::clone(field).with_name(format!("previous_{}", field.name())).into()
        } else {
            field.clone()
        }
    });
    schema_of(&[&kept.collect::<Vec<_>>(), &fields(FAULT_COLUMNS)])
}

pub fn exception_schema() -> SchemaRef {
    schema_of(&[
        &fields([("set", Type::Text), ("step", Type::Text)]),
        &fields(FAULT_COLUMNS),
        &fields([("location", Type::Text), ("row", Type::Text)]),
    ])
}

fn fault_columns<'a>(faults: impl Iterator<Item = &'a Fault> + Clone) -> [ArrayRef; 3] {
    [
        Arc::new(Int32Array::from_iter_values(faults.clone().map(|fault| fault.code as i32))),
        Arc::new(faults.clone().map(|fault| fault.column.as_deref()).collect::<StringArray>()),
        texts(faults.map(|fault| &fault.message)),
    ]
}

fn texts(values: impl Iterator<Item = impl AsRef<str>>) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(values))
}

/// What one component has rejected of one batch, as the exception file has it.
pub struct Exceptions {
    pub set: usize,
    /// For each, its row in the topmost level, and in its own.
    origins: Vec<(u32, u32)>,
    rows: RecordBatch,
}

/// In source order, whichever steps they come from.
pub fn exception_rows(exceptions: Vec<Exceptions>, is_for_table: bool) -> Result<RecordBatch> {
    let places = exceptions.iter().flat_map(|own| own.origins.iter().map(|&(top, row)| (top, own.set, row)));
    let mut order: Vec<_> = places.zip(0_u32..).collect();
    let schema = exception_schema();
    let mut all = concat_batches(&schema, exceptions.iter().map(|own| &own.rows)).map_err(arrow_failure)?;
    if !order.is_sorted() {
        order.sort_unstable();
        all = rows::take_batch(&all, &order.iter().map(|&(_, row)| row).collect::<Vec<_>>())?;
    }
    // A database may refuse a NUL, and that may be why the row is here.
    let columns = schema.fields().iter().zip(all.columns()).map(|(field, column)| match field.name().as_str() {
        "error_message" | "row" if is_for_table => {
            texts(column.as_string::<i32>().iter().map(|text| text.unwrap_or_default().replace('\0', r"\0")))
        }
        _ => column.clone(),
    });
    schema::batch(&schema, columns.collect(), all.num_rows())
}

/// The rows of one batch that one component redirects.
pub(super) struct Rejects<'a> {
    pub component: &'a Component,
    pub is_source: bool,
    pub flow: &'a Flow,
    pub faults: &'a [&'a Fault],
    pub level: &'a Level<'a>,
}

impl Rejects<'_> {
    fn origin(&self, row: usize) -> Origin<'_> {
        self.level.origin(self.flow.origins.value(row) as usize)
    }

    pub fn place(&self, row: usize) -> String {
        let component = match self.component.name.as_str() {
            "source" if self.is_source => "source".into(),
            name => format!("{} `{name}`", if self.is_source { "source" } else { "step" }),
        };
        match self.key(row) {
            Some(key) => format!("{component}, {}, {key}", self.origin(row).file),
            None => format!("{component}, {}", self.origin(row)),
        }
    }

    /// A table's rows have no order, so one is known by its key if it still has that.
    fn key(&self, row: usize) -> Option<String> {
        let rows = &self.flow.rows;
        let part = |position: usize| {
            let (field, value) = (rows.schema_ref().field(position), rows.column(position).slice(row, 1));
            Some(format!("{} {}", field.name(), Renderer::new(field, &value).ok()?.excerpt(0)))
        };
        let parts: Vec<String> = schema::key(rows.schema_ref()).into_iter().map(part).collect::<Option<_>>()?;
        (!parts.is_empty()).then(|| parts.join(" and "))
    }

    pub fn describe(&self, fault: &Fault) -> String {
        let column = fault.column.as_ref().map(|column| format!(", column `{column}`")).unwrap_or_default();
        format!("{}{column}: {}", self.place(fault.row), fault.message)
    }

    /// As the component's error output has them.
    pub fn flow(&self, schema: &SchemaRef) -> Result<Flow> {
        let bad: Vec<u32> = self.faults.iter().map(|fault| fault.row as u32).collect();
        let mut columns = if self.is_source {
            let places: Vec<Origin> = self.faults.iter().map(|fault| self.origin(fault.row)).collect();
            let raws = self.faults.iter().map(|fault| self.level.raw(fault.row)).collect::<Result<Vec<_>>>()?;
            let lines = Int64Array::from_iter_values(places.iter().map(|place| place.line as i64));
            vec![texts(places.iter().map(|place| place.file)), Arc::new(lines), texts(raws.iter())]
        } else {
            rows::take(self.flow.rows.columns(), &bad)?
        };
        columns.extend(fault_columns(self.faults.iter().copied()));
        Ok(self.flow.standing_for(&bad, schema::batch(schema, columns, bad.len())?))
    }

    pub fn exceptions(&self, set: usize, name: &str) -> Result<Exceptions> {
        let (readable, count) = (special::readable(&self.flow.rows)?, self.faults.len());
        let (objects, has_key) = (RowRenderer::new(&readable)?, !schema::key(self.flow.rows.schema_ref()).is_empty());
        let (mut origins, mut locations, mut rows) = (Vec::new(), StringBuilder::new(), StringBuilder::new());
        for &Fault { row, .. } in self.faults.iter().copied() {
            let (Origin { file, line, .. }, origin) = (self.origin(row), self.flow.origins.value(row));
            origins.push((self.level.top_row(origin), origin));
            match has_key.then(|| self.key(row)).flatten() {
                Some(key) => write!(locations, "{file}, {key}"),
                None => write!(locations, "{file}:{line}"),
            }
            .map_err(Error::internal)?;
            locations.append_value("");
            rows.append_value(if self.is_source { self.level.raw(row)? } else { objects.json(row)? });
        }
        let names = [name, &self.component.name].map(|name| Arc::new(StringArray::new_repeated(name, count)) as _);
        let own = [locations, rows].map(|mut texts| Arc::new(texts.finish()) as _);
        let columns = names.into_iter().chain(fault_columns(self.faults.iter().copied())).chain(own);
        Ok(Exceptions { set, origins, rows: schema::batch(&exception_schema(), columns.collect(), count)? })
    }
}
