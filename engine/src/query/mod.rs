//! The `sql` step: a query over all the rows of its inputs, planned and run by DataFusion.

mod ahead;
mod conditions;
mod exact;
mod guards;
mod inputs;
mod joins;
mod limits;
mod memory;
mod names;
mod outputs;
mod physical;
mod planner;
mod resources;
mod scan;
mod scopes;
mod short_keys;
mod subqueries;
mod sums;
mod unsupported;
mod using;
mod values;
mod windows;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::SchemaRef;
use datafusion::common::DataFusionError;
use datafusion::logical_expr::LogicalPlan;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use rowpump_connector::schema;
use rowpump_job::{self as job, Component, Disposition, Error, Problem, Result};
use rowpump_proto::Parcel;

pub use self::ahead::AheadExec;
pub use self::physical::{for_running, worker_session};
pub use self::resources::Resources;
use self::scan::Shelf;
pub use self::scan::{ScanExec, ScanSpec};
pub use self::windows::WindowRunsExec;
use crate::Engine;
use crate::expression::{Compiler, Fatal, cause, check_digits, with_best_params};

pub struct Query {
    plan: LogicalPlan,
    schema: SchemaRef,
    columns_read: Vec<Vec<usize>>,
    shelf: Shelf,
}

impl Query {
    /// `inputs` are the names and columns of the step's `from`; a step with one input calls it `input` as well.
    pub fn compile(
        sql: &job::Expression,
        inputs: &[(&str, SchemaRef)],
        compiler: &Compiler,
        component: &Component,
    ) -> Result<Self, Problem> {
        if component.on_truncation == Disposition::Ignore {
            return Err(sql.at.problem(
                "a `sql` step cannot `ignore` errors or truncation, since it has no bad rows to count; CAST in a `derive` step before it",
            ));
        }
        let count = planner::parse(sql, compiler, 0)?.numeric_params;
        let plan = with_best_params(count, |mix| planner::plan(sql, mix, inputs, compiler))?;
        let schema = planner::result_schema(&plan).map_err(|message| sql.at.problem(message))?;
        let columns_read = (0..inputs.len()).map(|input| inputs::columns_read(&plan, input)).collect();
        let query = Self { plan, schema, columns_read, shelf: Shelf::Exchange };
        // Some mistakes show only in physical planning, and are best known before any row is read.
        physical::rehearse(&query).map_err(|error| planner::problem(&error, sql))?;
        Ok(query)
    }

    /// All that can be checked without knowing the columns.
    pub fn check_syntax(sql: &job::Expression, compiler: &Compiler) -> Result<(), Problem> {
        planner::parse(sql, compiler, 0).map(drop)
    }

    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// The positions, ascending, of the columns of an input that the query reads.
    pub fn columns_read(&self, input: usize) -> Vec<usize> {
        self.columns_read[input].clone()
    }

    /// `inputs[i]` are that input's parcels in source order, holding `columns_read(i)`. `workers` are the URLs
    /// of all workers, empty in one process. Dropping the stream stops the query.
    pub fn run(
        &self,
        engine: &Arc<Engine>,
        inputs: Vec<Vec<Parcel>>,
        workers: &[String],
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let batches = physical::start(self, engine, inputs, workers);
        let schema = self.schema();
        let results = stream::iter([batches]).try_flatten().map(move |batch| as_result(&batch?, &schema));
        Ok(results.map_err(failure).boxed())
    }
}

fn as_result(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch, DataFusionError> {
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let columns = batch.columns().iter().zip(schema.fields()).map(|(values, field)| {
        check_digits(values)?;
        Ok(cast_with_options(values, field.data_type(), &strict)?)
    });
    let columns = columns.collect::<Result<_, DataFusionError>>()?;
    Ok(schema::batch(schema, columns, batch.num_rows()).map_err(Fatal)?)
}

fn failure(error: DataFusionError) -> Error {
    use arrow::error::ArrowError::IoError;
    if let Some(own) = Fatal::within(&error) {
        return own;
    }
    let spilling = |cause| Error::environment(format!("the query cannot spill to disk: {cause}"));
    match error.find_root() {
        DataFusionError::ResourcesExhausted(cause) => memory::exhausted(cause),
        DataFusionError::IoError(cause) => spilling(cause.to_string()),
        DataFusionError::ArrowError(cause, _) if let IoError(_, cause) = &**cause => spilling(cause.to_string()),
        DataFusionError::Internal(cause) => Error::internal(cause),
        _ => Error::data(format!("the query failed: {}", cause(&error).1)),
    }
}
