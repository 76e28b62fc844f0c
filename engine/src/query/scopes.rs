//! Settles the names that have several spellings, as in `SELECT sum(total) AS total` over a column `Total`.
//!
//! Only the planner knows what is in scope where, and it says which name it missed but not which mention of
//! it. So all mentions of that name are hidden behind numbers, and shown again as the planner reaches them.
//! When it misses the name again, the last one shown is to blame.

use std::collections::{BTreeSet, HashMap};

use datafusion::common::{Column, DataFusionError, SchemaError};
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::planner::{ParserOptions, SqlToRel};
use datafusion::sql::sqlparser::ast::{self, Statement};
use datafusion::sql::sqlparser::tokenizer::Location;
use rowpump_job::{find_column, suggestion};

use super::inputs::Inputs;
use super::names::{Mistake, Names, name_results};
use super::planner::{first_cause, message};
use super::{using, values};
use crate::expression::SESSION;

/// Before the number of a hidden mention.
const HIDDEN: char = '\0';

/// The plan of the query as it was written.
pub fn plan(mut query: ast::Query, inputs: &Inputs) -> Result<LogicalPlan, Mistake> {
    name_results(&mut query.body);
    let names = Names::new(&query, inputs);
    names.respell(&mut query)?;
    values::prepare(&mut query);
    let mut mentions: Vec<ast::Ident> = Vec::new();
    names.each_column(&mut query, |name| mentions.push(name.clone()))?;
    let options = ParserOptions::from(&SESSION.config_options().sql_parser).with_collect_spans(true);
    let (mut hidden, mut mended) = (BTreeSet::<usize>::new(), BTreeSet::new());
    // For each name that has been missed.
    let mut last_shown: HashMap<String, Option<usize>> = HashMap::new();
    let mut ambiguous = BTreeSet::new();
    loop {
        let (mut attempt, mut spellings) = (query.clone(), mentions.iter().enumerate());
        names.each_column(&mut attempt, |name| {
            if let Some((number, mention)) = spellings.next() {
                name.value = if hidden.contains(&number) { format!("{HIDDEN}{number}") } else { mention.value.clone() };
            }
        })?;
        using::prepare(&mut attempt, &ambiguous);
        let planned =
            SqlToRel::new_with_options(inputs, options).sql_statement_to_plan(Statement::Query(attempt.into()));
        let missed = planned.as_ref().err().and_then(missed_column);
        let reached = match &missed {
            Some(Missed { name, .. }) => {
                name.strip_prefix(HIDDEN).and_then(|number| hidden.take(&number.parse().ok()?))
            }
            None => hidden.pop_first(),
        };
        if let Some(number) = reached {
            last_shown.insert(mentions[number].value.clone(), Some(number));
            continue;
        }
        let Some(Missed { name, spelling, is_ambiguous }) = missed else {
            return planned.map_err(|error| (location(&error), message(&error)));
        };
        if is_ambiguous && ambiguous.insert(name.clone()) {
            continue;
        }
        let Some(&blamed) = last_shown.get(&name) else {
            hidden.extend((0..mentions.len()).filter(|number| mentions[*number].value == name));
            last_shown.insert(name, None);
            continue;
        };
        // The planner does not list the columns of outer queries, so those are guessed.
        let guess = || names.other_spelling(&name).filter(|_| !is_ambiguous);
        match blamed.zip(spelling.clone().ok().or_else(guess)) {
            Some((number, spelling)) if mended.insert(number) => {
                // Should it be missed under this spelling too, it is found afresh.
                last_shown.remove(&spelling);
                mentions[number].value = spelling;
            }
            _ => {
                let at = blamed.map_or(Location::empty(), |number| mentions[number].span.start);
                return Err((at, spelling.err().unwrap_or_else(|| format!("`{name}` cannot be used here"))));
            }
        }
    }
}

struct Missed {
    name: String,
    /// Its right spelling, or else what is wrong with it.
    spelling: Result<String, String>,
    is_ambiguous: bool,
}

fn missed_column(error: &DataFusionError) -> Option<Missed> {
    let DataFusionError::SchemaError(cause, _) = first_cause(error) else { return None };
    match &**cause {
        SchemaError::FieldNotFound { field, valid_fields } if !using::is_shared(field) => {
            Some(Missed { name: field.name.clone(), spelling: spelling(field, valid_fields), is_ambiguous: false })
        }
        SchemaError::AmbiguousReference { field } | SchemaError::FieldNotFound { field, .. } => {
            let message = format!("more than one table has a column `{}`; write its table before it", field.name);
            Some(Missed { name: field.name.clone(), spelling: Err(message), is_ambiguous: true })
        }
        _ => None,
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
            let tables: BTreeSet<_> =
                in_scope.iter().filter_map(|column| Some(column.relation.as_ref()?.table())).collect();
            Err(format!("there is no table `{table}` here{}", suggestion(table.table(), tables)))
        }
        _ => find_column(&missing.name, &names).map(|position| names[position].into()),
    }
}

fn location(error: &DataFusionError) -> Location {
    let span = error.diagnostic().and_then(|found| found.span);
    span.map_or(Location::empty(), |span| Location::new(span.start.line, span.start.column))
}
