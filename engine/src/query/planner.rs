//! From a query's text to its logical plan.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Column, DataFusionError, Result, SchemaError, plan_err};
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::analyzer::resolve_grouping_function::ResolveGroupingFunction;
use datafusion::optimizer::{Analyzer, AnalyzerRule, Optimizer, OptimizerContext};
use datafusion::sql::planner::{ParserOptions, SqlToRel};
use datafusion::sql::sqlparser::ast::{self, Statement};
use datafusion::sql::sqlparser::tokenizer::Location;
use rowpump_connector::schema;
use rowpump_job::{self as job, Component, Disposition, Problem, find_column};

use super::inputs::Inputs;
use super::names::{Mistake, Names, name_results};
use super::{exact, guards};
use crate::expression::exact_cast::Loss;
use crate::expression::parse::{Parsed, parse_statement, place_of};
use crate::expression::{Compiler, SESSION, plain_cause};

/// Each mention of a `WITH` query is a copy of it, so a short text can stand for a vast plan.
const MOST_OPERATIONS: usize = 1000;
const READS_ONLY: &str = "a `sql` step runs one query, which starts with SELECT, WITH or VALUES and changes nothing";

static OPTIMIZER: LazyLock<Optimizer> = LazyLock::new(|| {
    let mut optimizer = Optimizer::new();
    // The first has wrong algebra. The second would work a value out before the condition that guards it.
    optimizer.rules.retain(|rule| !matches!(rule.name(), "simplify_expressions" | "common_sub_expression_eliminate"));
    optimizer
});

pub fn parse(sql: &job::Expression, compiler: &Compiler, as_numbers: u32) -> Result<Parsed<ast::Query>, Problem> {
    match parse_statement(sql, &compiler.job.params, as_numbers)? {
        Parsed { tree: Statement::Query(query), numeric_params } => Ok(Parsed { tree: *query, numeric_params }),
        _ => Err(sql.at.problem(READS_ONLY)),
    }
}

pub fn plan(
    sql: &job::Expression,
    as_numbers: u32,
    inputs: &[(&str, SchemaRef)],
    compiler: &Compiler,
    component: &Component,
) -> Result<LogicalPlan, Problem> {
    let query = parse(sql, compiler, as_numbers)?.tree;
    let written =
        as_written(query, &Inputs::new(inputs)).map_err(|(at, message)| place_of(at, sql).problem(message))?;
    let loss = if component.on_truncation == Disposition::Ignore { Loss::Shorten } else { Loss::Refuse };
    let settle = || {
        check_operations(&written)?;
        let mut options = SESSION.config_options().as_ref().clone();
        // Such a subquery becomes a join, which can be spread over workers.
        options.optimizer.enable_physical_uncorrelated_scalar_subquery = false;
        let plan = ResolveGroupingFunction::new().analyze(written, &options)?;
        let plan = exact::rewrite(plan, &|inputs| compiler.rewriter(inputs, loss, as_numbers != 0))?;
        let plan = Analyzer::new().execute_and_check(plan, &options, |_, _| {})?;
        guards::rewrite(OPTIMIZER.optimize(
            plan,
            &OptimizerContext::new_with_config_options(options.into()),
            |_, _| {},
        )?)
    };
    settle().map_err(|error| problem(&error, sql))
}

/// Only the planner knows which columns are in scope, so a name that has several spellings is mended when
/// the planner misses it.
fn as_written(mut query: ast::Query, inputs: &Inputs) -> Result<LogicalPlan, Mistake> {
    name_results(&mut query.body);
    let names = Names::new(&query, inputs);
    names.respell(&mut query)?;
    let options = ParserOptions::from(&SESSION.config_options().sql_parser).with_collect_spans(true);
    let mut mended = HashSet::new();
    loop {
        let statement = Statement::Query(Box::new(query.clone()));
        let error = match SqlToRel::new_with_options(inputs, options).sql_statement_to_plan(statement) {
            Ok(plan) => return Ok(plan),
            Err(error) => error,
        };
        let (column, spelling) = match first_cause(&error) {
            DataFusionError::SchemaError(cause, _) => match &**cause {
                SchemaError::FieldNotFound { field, valid_fields } => (field, spelling(field, valid_fields)),
                SchemaError::AmbiguousReference { field } => (
                    field,
                    Err(format!("more than one table has a column `{}`; write its table before it", field.name)),
                ),
                _ => return Err((Location::empty(), message(&error))),
            },
            _ => {
                return Err((
                    error
                        .diagnostic()
                        .and_then(|found| found.span)
                        .map_or(Location::empty(), |span| Location::new(span.start.line, span.start.column)),
                    message(&error),
                ));
            }
        };
        let (mut at, mut is_mended) = (None, false);
        names.each_column(&mut query, |name| {
            let Location { line, column: offset } = name.span.start;
            let is_there = column.spans().first().is_none_or(|span| {
                ((span.start.line, span.start.column)..(span.end.line, span.end.column)).contains(&(line, offset))
            });
            if name.value == column.name && is_there {
                at.get_or_insert(name.span.start);
                if let Ok(spelling) = &spelling
                    && mended.insert(name.span)
                {
                    (name.value, is_mended) = (spelling.clone(), true);
                }
            }
        })?;
        if !is_mended {
            return Err((at.unwrap_or(Location::empty()), spelling.err().unwrap_or_else(|| message(&error))));
        }
    }
}

/// How a column that was not found is spelled among those in scope.
fn spelling(missing: &Column, in_scope: &[Column]) -> Result<String, String> {
    let mut names: Vec<&str> = Vec::new();
    for column in in_scope.iter().filter(|column| missing.relation.is_none() || column.relation == missing.relation) {
        if !names.contains(&column.name()) {
            names.push(column.name());
        }
    }
    match &missing.relation {
        Some(table) if names.is_empty() => {
            let tables: std::collections::BTreeSet<_> =
                in_scope.iter().filter_map(|column| Some(column.relation.as_ref()?.table())).collect();
            Err(format!("there is no table `{table}` here{}", job::suggestion(table.table(), tables)))
        }
        _ => find_column(&missing.name, &names).map(|position| names[position].into()),
    }
}

fn check_operations(plan: &LogicalPlan) -> Result<()> {
    let mut count = 0;
    let check = |node: &LogicalPlan| {
        count += 1;
        match node {
            _ if count > MOST_OPERATIONS => plan_err!("it has more than {MOST_OPERATIONS} operations"),
            LogicalPlan::Ddl(_) | LogicalPlan::Dml(_) | LogicalPlan::Copy(_) | LogicalPlan::Statement(_) => {
                plan_err!("{READS_ONLY}")
            }
            _ => Ok(TreeNodeRecursion::Continue),
        }
    };
    plan.apply_with_subqueries(check).map(drop)
}

fn first_cause(error: &DataFusionError) -> &DataFusionError {
    error.iter().next().unwrap_or(error).find_root()
}

fn message(error: &DataFusionError) -> String {
    format!("the query cannot be worked out: {}", plain_cause(first_cause(error)))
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
