//! `convert`.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use rowpump_connector::values::{Reading, convert};
use rowpump_job::{Column, Result};

use super::{Compiled, RowStep, Verdict, positions};

pub struct Convert {
    readings: Vec<(usize, Reading)>,
    schema: SchemaRef,
}

impl Convert {
    pub fn new(columns: &[Column], input: &Schema) -> Compiled<Self> {
        let positions = positions(columns.iter().map(|column| &column.name), input)?;
        let readings: Vec<_> = positions
            .into_iter()
            .zip(columns)
            .map(|(position, column)| (position, Reading::declared(input.field(position).name(), column)))
            .collect();
        let mut fields = input.fields().to_vec();
        for (position, reading) in &readings {
            fields[*position] = reading.field().into();
        }
        Ok(Self { readings, schema: Arc::new(Schema::new(fields)) })
    }
}

impl RowStep for Convert {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn columns_used(&self) -> Vec<String> {
        self.readings.iter().map(|(_, reading)| reading.name.clone()).collect()
    }

    fn apply(&self, rows: &RecordBatch) -> Result<Verdict> {
        let (mut columns, mut faults) = (rows.columns().to_vec(), Vec::new());
        for (position, reading) in &self.readings {
            columns[*position] =
                convert(rows.schema_ref().field(*position), rows.column(*position), reading, &mut faults)?;
        }
        Ok(Verdict::all(columns, faults))
    }
}
