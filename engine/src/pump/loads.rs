//! Rows that wait for a database's transaction, and the way back into their set of those that it refuses.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt8Array};
use arrow::datatypes::{DataType, Field, Schema};
use rowpump_connector::changes::Staged;
use rowpump_connector::{Fault, FaultCode, Incoming, schema};
use rowpump_job::{Choice, Component, DatabaseDestination, Effect, Error, Result};

use super::flow::Flow;
use super::lacks::ingredients;
use super::level::{Level, Places};
use super::pass::Pass;
use super::{Pump, Stop};
use crate::join::Carried;

const CHOICE: &str = "rowpump:choice";

/// The rows that have chosen a query which the destination lacks.
pub fn without_query(destination: &DatabaseDestination, flow: &Flow) -> Vec<Fault> {
    let Effect::Queries(queries) = &destination.effect else { return Vec::new() };
    let fault = |row| {
        let choice = usize::from(flow.choice(row));
        let message = || format!("the row chose `{}`, which is not among the `queries`", Choice::NAMES[choice]);
        queries[choice].is_none().then(|| Fault { row, code: FaultCode::Refused, column: None, message: message() })
    };
    (0..flow.count()).filter_map(fault).collect()
}

/// Staged rows, as a transaction takes them. Those of an exception table have no choices.
pub fn incoming(rows: RecordBatch) -> Incoming {
    let choices = rows.column_by_name(CHOICE).and_then(|choices| choices.as_primitive_opt().cloned());
    Incoming { choices: choices.unwrap_or_else(|| UInt8Array::from_value(0, rows.num_rows())), rows }
}

impl Pass<'_, '_> {
    /// The rows take along where they are from, which a guess would spoil.
    pub fn stage_for_load(&mut self, destination: usize, flow: &Flow) -> Result<(), Stop> {
        if self.pump.is_guessing() {
            return Err(Stop::NeedsStart);
        }
        let origins = flow.origins.values().iter().map(|&row| self.level.origin(row as usize));
        let carried = Carried::columns(0, origins, &self.plan.shape.usual_file);
        let choices: ArrayRef =
            Arc::new(flow.choices.clone().unwrap_or_else(|| UInt8Array::from_value(0, flow.count())));
        let choice = Field::new(CHOICE, DataType::UInt8, false).into();
        let (mut fields, mut columns) = (flow.rows.schema_ref().fields().to_vec(), flow.rows.columns().to_vec());
        if self.pump.plan.job.destinations[destination].applies() {
            let places: Vec<String> = ingredients(self.plan).iter().map(usize::to_string).collect();
            for field in
                fields.iter_mut().filter(|own| !places.is_empty() && !own.metadata().contains_key(schema::CAPTURED))
            {
                Arc::make_mut(field).metadata_mut().insert(schema::INGREDIENTS.into(), places.join(" "));
            }
            fields.extend(Staged::fields());
            columns.extend(self.staged(flow)?.columns());
        }
        fields.extend(Carried::fields().into_iter().chain([choice]));
        columns.extend(carried.into_iter().chain([choices]));
        let rows = schema::batch(&Arc::new(Schema::new(fields)), columns, flow.count())?;
        Ok(self.pump.writers.write(destination, &rows)?)
    }
}

impl<'a> Pump<'a> {
    /// The set and the step that write a destination. An exception table has none.
    pub fn writer(&self, destination: usize) -> Option<(usize, &'a Component, usize)> {
        self.plan.family.sets.iter().enumerate().find_map(|(index, set)| {
            let (step, _) = set.writes().find(|&(_, written)| written == destination)?;
            Some((index, &step.component, step.inputs[0]))
        })
    }

    /// Returns how many of the rows have been redirected.
    pub fn push_refused(&mut self, destination: usize, rows: &RecordBatch, faults: Vec<Fault>) -> Result<u64, Stop> {
        let Some((set, component, input)) = self.writer(destination) else {
            let cause = faults.first().map(|fault| fault.message.as_str()).unwrap_or_default();
            return Err(Stop::BadRows(Error::data(format!("the table for `errors` refuses a row: {cause}"))));
        };
        let plan = &self.plan.sets[set];
        let carried = Carried(rows.num_columns() - Carried::COUNT - 1);
        let level = Level::top(rows.columns().to_vec(), Places::Loaded(carried, &plan.shape.usual_file));
        // Without the keys that they were given on the way out.
        let own = rows.columns()[..plan.schemas[input].fields().len()].to_vec();
        let flow = Flow::new(schema::batch(&plan.schemas[input], own, rows.num_rows())?);
        let flow = flow.choosing(Some(incoming(rows.clone()).choices));
        let before = self.counts[set].outputs[component.error_output];
        self.one_batch(|pump| {
            let mut pass = Pass::new(pump, set, &level);
            pass.screen(component, false, &flow, faults)?;
            pass.finish()
        })?;
        Ok(self.counts[set].outputs[component.error_output] - before)
    }
}
