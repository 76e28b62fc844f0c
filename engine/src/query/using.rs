//! Joins with USING or NATURAL. DataFusion takes either side's key for the shared one, even where that side
//! is missing, so here the shared key is a column of its own, beside those of the two sides.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{Column, DFSchema, NullEquality, Result, TableReference, plan_err};
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::logical_expr::expr_rewriter::normalize_col;
use datafusion::logical_expr::planner::{PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning};
use datafusion::logical_expr::{EmptyRelation, Expr, Join, JoinConstraint, JoinType, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{
    self, JoinOperator, ObjectName, Select, TableFactor, TableWithJoins, VisitMut, VisitorMut,
};

/// The table of the shared keys. Of a key's columns, `*` keeps the one whose table sorts first.
const SHARED: &str = " using";

/// The type of a join that shares keys, and their names unless it is NATURAL.
pub fn sharing(join: &ast::Join) -> Option<(JoinType, Option<&[ObjectName]>)> {
    let (kind, constraint) = match &join.join_operator {
        JoinOperator::Join(on) | JoinOperator::Inner(on) => (JoinType::Inner, on),
        JoinOperator::Left(on) | JoinOperator::LeftOuter(on) => (JoinType::Left, on),
        JoinOperator::Right(on) | JoinOperator::RightOuter(on) => (JoinType::Right, on),
        JoinOperator::FullOuter(on) => (JoinType::Full, on),
        _ => return None,
    };
    match constraint {
        ast::JoinConstraint::Using(names) => Some((kind, Some(names))),
        ast::JoinConstraint::Natural => Some((kind, None)),
        _ => None,
    }
}

/// Puts such joins in brackets, which is the only form in which [`SharedKeys`] is shown them. The planner finds
/// a bare key `ambiguous` in WHERE and ON, so there it is given its table.
pub fn prepare(query: &mut ast::Query, ambiguous: &BTreeSet<String>) {
    let ControlFlow::Continue(()) = query.visit(&mut Prepare { ambiguous });
}

pub fn is_shared(column: &Column) -> bool {
    column.relation.as_ref().is_some_and(|table| table.table() == SHARED)
}

struct Prepare<'a> {
    ambiguous: &'a BTreeSet<String>,
}

impl VisitorMut for Prepare<'_> {
    type Break = Infallible;

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<Infallible> {
        let mut qualify = Qualify::default();
        for tables in select.from.iter_mut().filter(|tables| tables.joins.iter().any(|join| sharing(join).is_some())) {
            for join in &mut tables.joins {
                let Some((_, keys)) = sharing(join) else {
                    join.join_operator.visit(&mut qualify)?;
                    continue;
                };
                let is_key = |name: &&String| {
                    keys.is_none_or(|keys| keys.iter().any(|key| key_name(key).is_ok_and(|key| key == **name)))
                };
                qualify.keys.extend(self.ambiguous.iter().filter(is_key).cloned());
            }
            *tables = TableWithJoins { relation: bracketed(tables.clone()), joins: Vec::new() };
        }
        select.selection.visit(&mut qualify)
    }
}

#[derive(Default)]
struct Qualify {
    keys: BTreeSet<String>,
    open_subqueries: usize,
}

impl VisitorMut for Qualify {
    type Break = Infallible;

    fn pre_visit_query(&mut self, _: &mut ast::Query) -> ControlFlow<Infallible> {
        self.open_subqueries += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut ast::Query) -> ControlFlow<Infallible> {
        self.open_subqueries -= 1;
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, node: &mut ast::Expr) -> ControlFlow<Infallible> {
        if let ast::Expr::Identifier(name) = node
            && self.open_subqueries == 0
            && self.keys.contains(&name.value)
        {
            *node = ast::Expr::CompoundIdentifier(vec![ast::Ident::with_quote('"', SHARED), name.clone()]);
        }
        ControlFlow::Continue(())
    }
}

fn bracketed(tables: TableWithJoins) -> TableFactor {
    TableFactor::NestedJoin { table_with_joins: tables.into(), alias: None }
}

#[derive(Debug)]
pub struct SharedKeys;

impl RelationPlanner for SharedKeys {
    fn plan_relation(&self, table: TableFactor, context: &mut dyn RelationPlannerContext) -> Result<RelationPlanning> {
        let unchanged = |table: TableFactor| Ok(RelationPlanning::Original(table.into()));
        let TableFactor::NestedJoin { table_with_joins: tables, alias } = &table else { return unchanged(table) };
        let last = tables.joins.iter().enumerate().rev().find_map(|(at, join)| Some((at, sharing(join)?)));
        let Some((at, (kind, names))) = last else { return unchanged(table) };
        let first = |count| {
            bracketed(TableWithJoins { relation: tables.relation.clone(), joins: tables.joins[..count].to_vec() })
        };
        if at + 1 < tables.joins.len() {
            let regrouped = TableWithJoins { relation: first(at + 1), joins: tables.joins[at + 1..].to_vec() };
            return unchanged(TableFactor::NestedJoin { table_with_joins: regrouped.into(), alias: alias.clone() });
        }
        let (left, right) = (context.plan(first(at))?, context.plan(tables.joins[at].relation.clone())?);
        let names = match names {
            Some(names) => names.iter().map(key_name).collect::<Result<_>>()?,
            None => common_names(left.schema(), right.schema())?,
        };
        let plan = join(left, right, kind, &names, alias.is_none())?;
        Ok(RelationPlanning::Planned(PlannedRelation::new(plan, alias.clone()).into()))
    }
}

fn key_name(name: &ObjectName) -> Result<String> {
    match &name.0[..] {
        [only] if let Some(name) = only.as_ident() => Ok(name.value.clone()),
        _ => plan_err!("write `{name}` in USING without its table"),
    }
}

fn common_names(left: &DFSchema, right: &DFSchema) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for name in left.fields().iter().map(|field| field.name()) {
        if right.has_column_with_unqualified_name(name) {
            names.push(name.clone());
        } else if right.fields().iter().any(|other| other.name().to_lowercase() == name.to_lowercase()) {
            return plan_err!("the sides of a NATURAL join spell `{name}` differently; join them with ON");
        }
    }
    if names.is_empty() {
        return plan_err!("the sides of a NATURAL join have no column in common; use ON or CROSS JOIN");
    }
    Ok(names)
}

/// Each shared key stands where the left side's does. Under an alias, the sides' own keys cannot be named.
fn join(
    left: LogicalPlan,
    right: LogicalPlan,
    kind: JoinType,
    names: &[String],
    keeps_sides: bool,
) -> Result<LogicalPlan> {
    let key = |name: &String, side| normalize_col(Expr::Column(Column::from_name(name)), side);
    let keys = names.iter().map(|name| Ok((key(name, &left)?, key(name, &right)?))).collect::<Result<Vec<_>>>()?;
    let equalities = keys.iter().map(|(left, right)| left.clone().eq(right.clone()));
    let joined = LogicalPlanBuilder::from(left).join_on(right, kind, equalities)?;
    let (mut columns, mut synonyms) = (Vec::new(), Vec::new());
    for column in joined.schema().columns() {
        let (shared, own) =
            (Column::new(Some(TableReference::bare(SHARED)), &column.name), Expr::Column(column.clone()));
        if let Some((left, right)) = keys.iter().find(|(left, _)| *left == own) {
            let value = match kind {
                JoinType::Full => coalesce(vec![left.clone(), right.clone()]),
                JoinType::Right => right.clone(),
                _ => left.clone(),
            };
            columns.push(value.alias_qualified(shared.relation.clone(), &shared.name));
        }
        if !names.contains(&column.name) {
            columns.push(own);
        } else if keeps_sides && column != shared {
            synonyms.push((Expr::Column(shared), own.clone()));
            columns.push(own);
        }
    }
    Ok(marked(joined.project(columns)?.build()?, synonyms))
}

/// The planner lets one name stand for several columns, and takes the first, only where a join with USING pairs
/// them. This one says so and joins nothing.
fn marked(plan: LogicalPlan, synonyms: Vec<(Expr, Expr)>) -> LogicalPlan {
    let nothing = EmptyRelation { produce_one_row: true, schema: Arc::new(DFSchema::empty()) };
    LogicalPlan::Join(Join {
        schema: plan.schema().clone(),
        left: plan.into(),
        right: LogicalPlan::EmptyRelation(nothing).into(),
        on: synonyms,
        filter: None,
        join_type: JoinType::Inner,
        join_constraint: JoinConstraint::Using,
        null_equality: NullEquality::NullEqualsNothing,
        null_aware: false,
    })
}

/// For a plan whose names are settled.
pub fn unmarked(plan: LogicalPlan) -> Result<LogicalPlan> {
    let unmark = |node| match node {
        LogicalPlan::Join(Join { join_constraint: JoinConstraint::Using, left, right, .. })
            if right.schema().fields().is_empty() =>
        {
            Ok(Transformed::yes(Arc::unwrap_or_clone(left)))
        }
        LogicalPlan::Join(Join { join_constraint: JoinConstraint::Using, join_type, .. }) if join_type.is_outer() => {
            plan_err!("an outer join with USING belongs in FROM, and not after `|>`")
        }
        other => Ok(Transformed::no(other)),
    };
    plan.transform_up_with_subqueries(unmark).data()
}
