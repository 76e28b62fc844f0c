//! SQL expressions, evaluated by DataFusion a batch at a time, with failures traced to their rows.

mod checked;
mod compile;
pub mod exact_cast;
mod failure;
mod functions;
pub mod parse;
mod rewrite;
mod shared;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, RecordBatch, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{concat, filter_record_batch};
use arrow::datatypes::Field;
use datafusion::common::DataFusionError;
use datafusion::physical_expr::PhysicalExpr;
use rowpump_connector::values::Renderer;
use rowpump_connector::{Fault, FaultCode, arrow_failure, schema};
use rowpump_job::Result;

pub use self::checked::check_digits;
pub use self::compile::{Compiler, SESSION, all_functions, plain_cause, untyped_where_empty, with_best_params};
pub use self::failure::{Fatal, cause};
pub use self::functions::only_row;
pub use self::rewrite::{Rewriter, Role};
pub use self::shared::SharedOperand;

/// A batch that fails is tried again in this many parts, and so on down to rows. Few bad rows then cost a
/// few small evaluations each, and all bad rows cost little more than one evaluation a row.
const PARTS: usize = 16;
const MOST_VALUES_SHOWN: usize = 4;

pub struct Expression {
    sql: String,
    /// The input columns that it reads, and their names.
    columns: Vec<usize>,
    names: Vec<String>,
    strict: Arc<dyn PhysicalExpr>,
    /// The same with casts that cut values short, if truncation is to be ignored.
    shortening: Option<Arc<dyn PhysicalExpr>>,
    field: Field,
}

impl Expression {
    pub fn field(&self, name: &str) -> Field {
        schema::without(self.field.clone(), &[schema::KEY]).with_name(name)
    }

    pub fn columns_used(&self) -> Vec<String> {
        self.names.clone()
    }

    /// A value for each row: NULL, or the shortened value, where there is a fault.
    pub fn evaluate(&self, rows: &RecordBatch) -> Result<(ArrayRef, Vec<Fault>)> {
        self.evaluate_inputs(&self.inputs(rows)?)
    }

    fn inputs(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        rows.project(&self.columns).map_err(arrow_failure)
    }

    fn evaluate_inputs(&self, inputs: &RecordBatch) -> Result<(ArrayRef, Vec<Fault>)> {
        let (mut parts, mut faults) = (Vec::new(), Vec::new());
        self.isolate(inputs, 0, &mut parts, &mut faults)?;
        let parts: Vec<&dyn Array> = parts.iter().map(AsRef::as_ref).collect();
        Ok((concat(&parts).map_err(arrow_failure)?, faults))
    }

    fn isolate(
        &self,
        inputs: &RecordBatch,
        first_row: usize,
        parts: &mut Vec<ArrayRef>,
        faults: &mut Vec<Fault>,
    ) -> Result<()> {
        let count = inputs.num_rows();
        let error = match self.run(&self.strict, inputs) {
            Ok(values) => {
                parts.push(values);
                return Ok(());
            }
            Err(error) => error,
        };
        if let Some(fatal) = Fatal::within(&error) {
            return Err(fatal.within(format!("`{}`", self.sql)));
        }
        if count > 1 {
            let size = count.div_ceil(PARTS);
            return (0..count).step_by(size).try_for_each(|start| {
                self.isolate(&inputs.slice(start, size.min(count - start)), first_row + start, parts, faults)
            });
        }
        let mut fault = self.fault(inputs, 0, cause(&error))?;
        let shortened = self
            .shortening
            .as_ref()
            .filter(|_| fault.code == FaultCode::Truncation)
            .map(|shortening| self.run(shortening, inputs));
        if let Some(Err(error)) = &shortened {
            fault = self.fault(inputs, 0, cause(error))?;
        }
        parts.push(shortened.and_then(Result::ok).unwrap_or_else(|| new_null_array(self.field.data_type(), count)));
        faults.push(Fault { row: first_row, ..fault });
        Ok(())
    }

    fn run(&self, expression: &Arc<dyn PhysicalExpr>, inputs: &RecordBatch) -> Result<ArrayRef, DataFusionError> {
        let values = expression.evaluate(inputs)?.into_array(inputs.num_rows())?;
        checked::check_digits(&values)?;
        Ok(if values.data_type() == self.field.data_type() {
            values
        } else {
            arrow::compute::cast(&values, self.field.data_type())?
        })
    }

    fn fault(&self, inputs: &RecordBatch, row: usize, (code, cause): (FaultCode, String)) -> Result<Fault> {
        let mut message = format!("{cause}, in `{}`", self.sql);
        for (index, (field, values)) in
            inputs.schema_ref().fields().iter().zip(inputs.columns()).take(MOST_VALUES_SHOWN).enumerate()
        {
            let value = Renderer::new(field, values)?.excerpt(row);
            message += &format!("{} {} is {value}", if index == 0 { " where" } else { " and" }, field.name());
        }
        let column = if let [only] = schema::names(inputs.schema_ref())[..] { Some(only.into()) } else { None };
        Ok(Fault { row, code, column, message })
    }
}

/// An expression that is true, false or NULL.
pub struct Condition(Expression);

impl Condition {
    pub fn columns_used(&self) -> Vec<String> {
        self.0.columns_used()
    }

    /// Which of the `candidates` it is true for. Other rows cannot make it fail.
    pub fn holds(
        &self,
        rows: &RecordBatch,
        candidates: &BooleanBuffer,
        null_is_error: bool,
    ) -> Result<(BooleanBuffer, Vec<Fault>)> {
        self.holds_sharing(&mut SharedOperand::default(), rows, candidates, null_is_error)
    }

    /// The same, for one of several conditions on the same rows.
    pub fn holds_sharing<'a>(
        &'a self,
        shared: &mut SharedOperand<'a>,
        rows: &RecordBatch,
        candidates: &BooleanBuffer,
        null_is_error: bool,
    ) -> Result<(BooleanBuffer, Vec<Fault>)> {
        let inputs = self.0.inputs(rows)?;
        // Unless the candidates are few, trying all rows is cheaper than gathering them.
        let on_all = (candidates.count_set_bits() * 4 > candidates.len() || shared.serves(&self.0))
            .then(|| shared.compare(&self.0, &inputs).unwrap_or_else(|| self.0.run(&self.0.strict, &inputs)).ok())
            .flatten();
        let (values, mut faults) = match on_all {
            Some(values) => (values.as_boolean().clone(), Vec::new()),
            None => self.on_candidates(&inputs, candidates)?,
        };
        let Some(nulls) = values.nulls() else { return Ok((values.values() & candidates, faults)) };
        if null_is_error {
            for row in (&!nulls.inner() & candidates).set_indices() {
                faults.push(self.0.fault(&inputs, row, (FaultCode::NullCondition, "the condition is NULL".into()))?);
            }
        }
        Ok((&(values.values() & nulls.inner()) & candidates, faults))
    }

    /// False for the other rows.
    fn on_candidates(&self, inputs: &RecordBatch, candidates: &BooleanBuffer) -> Result<(BooleanArray, Vec<Fault>)> {
        let rows: Vec<usize> = candidates.set_indices().collect();
        let (mut values, mut valid) = (BooleanBufferBuilder::new(0), BooleanBufferBuilder::new(0));
        values.append_n(candidates.len(), false);
        valid.append_n(candidates.len(), true);
        let mut faults = Vec::new();
        if !rows.is_empty() {
            let chosen = filter_record_batch(inputs, &candidates.clone().into()).map_err(arrow_failure)?;
            let (found, found_faults) = self.0.evaluate_inputs(&chosen)?;
            for (&row, value) in rows.iter().zip(found.as_boolean()) {
                values.set_bit(row, value == Some(true));
                valid.set_bit(row, value.is_some());
            }
            faults.extend(found_faults.into_iter().map(|fault| Fault { row: rows[fault.row], ..fault }));
        }
        Ok((BooleanArray::new(values.finish(), Some(valid.finish().into())), faults))
    }
}
