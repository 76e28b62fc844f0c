//! From a query's text to its logical plan.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::common::{DataFusionError, Result};
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::analyzer::resolve_grouping_function::ResolveGroupingFunction;
use datafusion::optimizer::{Analyzer, AnalyzerRule, Optimizer};
use datafusion::sql::sqlparser::ast::{self, Statement};
use rowpump_connector::schema;
use rowpump_job::{self as job, Problem};

use super::inputs::Inputs;
use super::{exact, guards, limits, scopes, unsupported, using};
use crate::expression::exact_cast::Loss;
use crate::expression::parse::{Parsed, parse_statement, place_of};
use crate::expression::{Compiler, SESSION, plain_cause};

static OPTIMIZER: LazyLock<Optimizer> = LazyLock::new(|| {
    let mut optimizer = Optimizer::new();
    // The first has wrong algebra. The second would work a value out before the condition that guards it.
    optimizer.rules.retain(|rule| !matches!(rule.name(), "simplify_expressions" | "common_sub_expression_eliminate"));
    optimizer
});

pub fn parse(sql: &job::Expression, compiler: &Compiler, as_numbers: u32) -> Result<Parsed<ast::Query>, Problem> {
    let Parsed { tree: Statement::Query(query), numeric_params } =
        parse_statement(sql, &compiler.job.params, as_numbers)?
    else {
        return Err(sql.at.problem(limits::READS_ONLY));
    };
    limits::check(&query).and_then(|()| unsupported::check(&query)).map_err(|message| sql.at.problem(message))?;
    Ok(Parsed { tree: *query, numeric_params })
}

pub fn plan(
    sql: &job::Expression,
    as_numbers: u32,
    inputs: &[(&str, SchemaRef)],
    compiler: &Compiler,
) -> Result<LogicalPlan, Problem> {
    let query = parse(sql, compiler, as_numbers)?.tree;
    let written =
        scopes::plan(query, &Inputs::new(inputs)).map_err(|(at, message)| place_of(at, sql).problem(message))?;
    let settle = || {
        let plan = ResolveGroupingFunction::new().analyze(using::unmarked(written)?, SESSION.config_options())?;
        let plan = exact::rewrite(plan, &|inputs| compiler.rewriter(inputs, Loss::Refuse, as_numbers != 0))?;
        let plan = Analyzer::new().execute_and_check(plan, SESSION.config_options(), |_, _| {})?;
        guards::rewrite(OPTIMIZER.optimize(plan, &*SESSION, |_, _| {})?)
    };
    settle().map_err(|error| problem(&error, sql))
}

pub fn first_cause(error: &DataFusionError) -> &DataFusionError {
    error.iter().next().unwrap_or(error).find_root()
}

pub fn message(error: &DataFusionError) -> String {
    let cause = match first_cause(error) {
        DataFusionError::NotImplemented(cause) if cause.contains("<subquery>") => {
            "this subquery cannot be run where it stands; write it as a join".into()
        }
        other => plain_cause(other).replace("While expanding wildcard, ", ""),
    };
    let before_advice = cause.split(" Column names are case sensitive").next().unwrap_or_default();
    format!("the query cannot be worked out: {before_advice}")
}

pub fn problem(error: &DataFusionError, sql: &job::Expression) -> Problem {
    sql.at.problem(message(error))
}

pub fn result_schema(plan: &LogicalPlan) -> Result<SchemaRef, String> {
    let mut seen = HashSet::new();
    let fields = plan.schema().fields().iter().map(|field| match field.data_type() {
        _ if !seen.insert(field.name()) => {
            Err(format!("the query gives two columns named `{}`; rename one with AS", field.name()))
        }
        DataType::Null => Ok(schema::inferred_field(field.name(), None, "")),
        kind => Ok(Field::clone(field).with_data_type(result_type(kind)).with_nullable(true)),
    });
    Ok(Arc::new(Schema::new(fields.collect::<Result<Vec<_>, _>>()?)))
}

/// The type in which a column leaves the query.
fn result_type(kind: &DataType) -> DataType {
    let field = |inner: &FieldRef| Arc::new(inner.as_ref().clone().with_data_type(result_type(inner.data_type())));
    match kind {
        DataType::Utf8View => DataType::Utf8,
        DataType::BinaryView => DataType::Binary,
        DataType::List(item) => DataType::List(field(item)),
        DataType::LargeList(item) => DataType::LargeList(field(item)),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(field).collect()),
        other => other.clone(),
    }
}
