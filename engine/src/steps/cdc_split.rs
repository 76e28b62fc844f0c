//! `cdc_split`: changes by their `__$operation`.

use std::ops::RangeInclusive;

use arrow::array::{ArrayRef, Int32Array, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{Field, SchemaRef};
use rowpump_connector::changes::{BEFORE, DELETE, INSERT, MERGE};
use rowpump_connector::values::Renderer;
use rowpump_connector::{Fault, FaultCode, schema};
use rowpump_job::{Component, OPERATION_COLUMN, Result, find_column};

use super::{Compiled, Route, RowStep, Verdict};
use crate::changes::{UNKNOWN, operations};

/// The operations of `insert`, `update` and `delete`.
const OUTPUTS: [RangeInclusive<i32>; 3] = [INSERT..=INSERT, BEFORE..=MERGE, DELETE..=DELETE];

/// `numbers` are the [`operations`] of the column.
pub fn unknown_operations(field: &Field, written: &ArrayRef, numbers: &Int32Array) -> Result<Vec<Fault>> {
    let values = Renderer::new(field, written)?;
    let fault = |row| {
        let message = format!(
            "{} is not an operation: 1 is a delete, 2 an insert, and 3, 4 and 5 are updates",
            values.excerpt(row)
        );
        Fault { row, code: FaultCode::Operation, column: Some(field.name().clone()), message }
    };
    Ok((0..numbers.len()).filter(|&row| numbers.value(row) == UNKNOWN).map(fault).collect())
}

pub struct CdcSplit {
    position: usize,
    schema: SchemaRef,
}

impl CdcSplit {
    pub fn new(input: &SchemaRef, component: &Component) -> Compiled<Self> {
        match find_column(OPERATION_COLUMN, &schema::names(input)) {
            Ok(position) => Ok(Self { position, schema: input.clone() }),
            Err(message) => Err(vec![component.at.problem(format!("`cdc_split` has nothing to route by: {message}"))]),
        }
    }
}

impl RowStep for CdcSplit {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn columns_used(&self) -> Vec<String> {
        vec![self.schema.field(self.position).name().clone()]
    }

    fn apply(&self, rows: &RecordBatch) -> Result<Verdict> {
        let (field, written) = (self.schema.field(self.position), rows.column(self.position));
        let numbers = operations(field, written, MERGE)?;
        let rows_of = |range: RangeInclusive<i32>| {
            BooleanBuffer::collect_bool(numbers.len(), |row| range.contains(&numbers.value(row)))
        };
        let (taken, unknown) = (OUTPUTS.map(rows_of), !&rows_of(DELETE..=MERGE));
        let faults = unknown_operations(field, written, &numbers)?;
        let routes = taken.map(|rows| Route { rows: Some(rows), group: 1 }).into();
        Ok(Verdict { columns: rows.columns().to_vec(), faults, routes, dropped: Some(unknown), ..Verdict::default() })
    }
}
