//! From an expression's text to something that runs.

use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::{DFSchema, DataFusionError};
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, ExprSchemable, ScalarUDF};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::prelude::SessionConfig;
use datafusion::sql::sqlparser::ast::ExprWithAlias;
use rowpump_connector::{Registry, schema};
use rowpump_job::{self as job, Component, Disposition, Job, Problem, Type};

use super::exact_cast::{self, CastFault, JobTypes, Loss};
use super::functions::{self, JobFiles};
use super::parse::{parse, resolve_columns};
use super::rewrite::Rewriter;
use super::{Condition, Expression, checked};

/// Up to this many numeric parameters in one expression, every mix of text and number is tried.
const MOST_PARAMS_MIXED: u32 = 6;

pub static SESSION: LazyLock<SessionState> = LazyLock::new(|| {
    let mut config = SessionConfig::new();
    let options = config.options_mut();
    options.sql_parser.enable_ident_normalization = false;
    options.sql_parser.map_string_types_to_utf8view = false;
    // So that `price * 1.1` is exact.
    options.sql_parser.parse_float_as_decimal = true;
    options.execution.time_zone = Some("UTC".into());
    // Such a subquery then becomes a join, which can be spread over workers.
    options.optimizer.enable_physical_uncorrelated_scalar_subquery = false;
    let mut session = SessionStateBuilder::new().with_config(config).with_default_features();
    session.scalar_functions().get_or_insert_default().extend(functions::all().map(Arc::new));
    session.with_type_planner(Arc::new(JobTypes)).build()
});

/// The functions that a rewritten plan may call, beyond DataFusion's.
pub fn all_functions() -> impl Iterator<Item = Arc<ScalarUDF>> {
    functions::all().chain(checked::functions()).chain([exact_cast::function(), functions::only_row()]).map(Arc::new)
}

/// A parameter that reads as a number is one, except where only text fits, as beside `=` and a text column.
/// `compile` is given the choices to try, in the form that [`parse`] takes.
pub fn with_best_params<T>(count: u32, compile: impl Fn(u32) -> Result<T, Problem>) -> Result<T, Problem> {
    let mut mixes: Vec<u32> = if count <= MOST_PARAMS_MIXED { (1..1 << count).collect() } else { vec![u32::MAX] };
    mixes.sort_by_key(|mix| mix.count_zeros());
    mixes.into_iter().find_map(|mix| compile(mix).ok()).map_or_else(|| compile(0), Ok)
}

pub struct Compiler<'a> {
    pub job: &'a Job,
    pub registry: &'a Registry,
    now_micros: i64,
}

impl<'a> Compiler<'a> {
    pub fn new(job: &'a Job, registry: &'a Registry, now_micros: i64) -> Self {
        Self { job, registry, now_micros }
    }

    /// All that can be checked without knowing the columns.
    pub fn check_syntax(&self, written: &job::Expression) -> Result<(), Problem> {
        parse(written, &self.job.params, 0).map(drop)
    }

    pub fn condition(
        &self,
        written: &job::Expression,
        input: &Schema,
        component: &Component,
    ) -> Result<Condition, Problem> {
        let mut expression = self.compile(written, input, component)?;
        if !matches!(expression.field.data_type(), DataType::Boolean | DataType::Null) {
            return Err(written.at.problem(format!(
                "`{}` gives {}, and a condition must be true or false",
                written.sql,
                schema::type_name(&expression.field)
            )));
        }
        expression.field.set_data_type(DataType::Boolean);
        Ok(Condition(expression))
    }

    pub fn value(
        &self,
        written: &job::Expression,
        input: &Schema,
        component: &Component,
    ) -> Result<Expression, Problem> {
        let mut expression = self.compile(written, input, component)?;
        match expression.field.data_type() {
            DataType::Null => expression.field = schema::inferred_field("", None, ""),
            DataType::Utf8View => expression.field.set_data_type(DataType::Utf8),
            _ => {}
        }
        Ok(expression)
    }

    /// A rewriter for expressions that read no files.
    pub fn rewriter(&self, inputs: Arc<DFSchema>, loss: Loss, keeps_text_from_numbers: bool) -> Rewriter {
        let context = SimplifyContext::builder()
            .with_schema(inputs.clone())
            .with_config_options(SESSION.config_options().clone())
            .with_query_execution_start_time(chrono::DateTime::from_timestamp_micros(self.now_micros))
            .build();
        Rewriter { inputs, context, loss, keeps_text_from_numbers, files: None }
    }

    fn compile(&self, written: &job::Expression, input: &Schema, component: &Component) -> Result<Expression, Problem> {
        let count = parse(written, &self.job.params, 0)?.numeric_params;
        with_best_params(count, |mix| self.compile_mix(written, mix, input, component))
    }

    fn compile_mix(
        &self,
        written: &job::Expression,
        as_numbers: u32,
        input: &Schema,
        component: &Component,
    ) -> Result<Expression, Problem> {
        let mut parsed = parse(written, &self.job.params, as_numbers)?;
        let names = schema::names(input);
        resolve_columns(&mut parsed.tree, &names, written)?;
        let mut used = Vec::new();
        let build = || {
            let tree = ExprWithAlias { expr: parsed.tree, alias: None };
            let logical =
                SESSION.create_logical_expr_from_sql_expr(tree, &DFSchema::try_from(untyped_where_empty(input))?)?;
            let referred = logical.column_refs();
            used = (0..names.len())
                .filter(|&position| referred.iter().any(|column| column.name == names[position]))
                .collect();
            let inputs = Arc::new(DFSchema::try_from(input.project(&used)?)?);
            let physical = |loss| self.physical(logical.clone(), &inputs, loss, as_numbers != 0);
            let (strict, field) = physical(Loss::Refuse)?;
            let shortening =
                (component.on_truncation == Disposition::Ignore).then(|| physical(Loss::Shorten)).transpose()?;
            let names = used.iter().map(|&position| names[position].to_owned()).collect();
            Ok(Expression {
                sql: written.sql.trim().into(),
                columns: used.clone(),
                names,
                strict,
                shortening: shortening.map(|(physical, _)| physical),
                field,
            })
        };
        let built: Result<Expression, DataFusionError> = build();
        built.map_err(|error| {
            let (cause, types) = (plain_cause(error.find_root()), inferred_types(input, &used));
            written.at.problem(format!("`{}` cannot be worked out: {cause}{types}", written.sql.trim()))
        })
    }

    fn physical(
        &self,
        logical: Expr,
        inputs: &Arc<DFSchema>,
        loss: Loss,
        keeps_text_from_numbers: bool,
    ) -> Result<(Arc<dyn PhysicalExpr>, Field), DataFusionError> {
        let files = Some(JobFiles { registry: self.registry.clone(), folder: self.job.folder.clone() });
        let exact =
            Rewriter { files, ..self.rewriter(inputs.clone(), loss, keeps_text_from_numbers) }.rewrite(logical)?;
        let (_, field) = exact.to_field(inputs.as_ref())?;
        let physical = SESSION.create_physical_expr(exact, inputs)?;
        Ok((physical, with_uuid_restored(&field, inputs).with_nullable(true)))
    }
}

/// A literal and a function's result lose their metadata, so a UUID would be written as mere bytes.
fn with_uuid_restored(result: &Field, inputs: &DFSchema) -> Field {
    let uuid = schema::field(result.name(), Type::Uuid);
    let is_mere_bytes =
        |field: &Field| field.data_type() == uuid.data_type() && schema::type_of(field) != Some(Type::Uuid);
    if is_mere_bytes(result) && !inputs.fields().iter().any(|input| is_mere_bytes(input)) {
        uuid
    } else {
        result.clone()
    }
}

/// A column that has held no value is text only for want of a type, and `-quantity` must still plan.
pub fn untyped_where_empty(input: &Schema) -> Schema {
    let untyped = |field: &FieldRef| match schema::is_empty(field) {
        true => Field::clone(field).with_data_type(DataType::Null).into(),
        false => field.clone(),
    };
    Schema::new(input.fields().iter().map(untyped).collect::<Vec<FieldRef>>())
}

pub fn plain_cause(error: &DataFusionError) -> String {
    match error {
        DataFusionError::External(cause) if let Some(CastFault(_, message)) = cause.downcast_ref() => message.clone(),
        DataFusionError::NotImplemented(cause)
            if cause.contains("AggregateFunction") || cause.contains("WindowFunction") =>
        {
            "a step sees one row at a time, so it cannot use an aggregate or a window".into()
        }
        other
            if let Some((_, rest)) = other.message().split_once("Internal error: Function '")
                && let Some((function, _)) = rest.split_once("' failed to match") =>
        {
            format!("`{function}` does not take values of this type; CAST them to one that it takes")
        }
        other => {
            let message = other.message();
            let before_advice = message
                .split("\tCandidate functions")
                .next()
                .unwrap_or_default()
                .split("\nThis issue was likely")
                .next();
            before_advice.unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ")
        }
    }
}

/// A type that the author never wrote is the likeliest surprise.
fn inferred_types(input: &Schema, used: &[usize]) -> String {
    let notes = used.iter().map(|&position| input.field(position)).filter_map(|field| {
        let because = Some(schema::inference(field)?)
            .filter(|reason| !reason.is_empty())
            .map(|reason| format!(", because {reason}"));
        Some(format!("`{}` was inferred as {}{}", field.name(), schema::type_name(field), because.unwrap_or_default()))
    });
    match notes.collect::<Vec<_>>().join("; ") {
        notes if notes.is_empty() => notes,
        notes => format!(" ({notes}; to choose a type, declare it under the source's `columns`)"),
    }
}
