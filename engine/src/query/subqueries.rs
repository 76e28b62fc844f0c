//! Subqueries become joins. This mends or refuses those for which the join would give other rows.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result, plan_err};
use datafusion::functions_aggregate::count::count;
use datafusion::functions_aggregate::first_last::first_value;
use datafusion::logical_expr::expr::{Exists, InSubquery, SetComparison};
use datafusion::logical_expr::{Distinct, Expr, FetchType, LogicalPlan, LogicalPlanBuilder, SkipType, col, lit};

use super::conditions::candidates;
use crate::expression::only_row;

/// What is asked of a subquery.
enum Use<'a> {
    Exists,
    /// To be compared with an expression of these columns.
    Candidates(HashSet<&'a Column>),
    Values,
}

pub fn rewrite(mut node: Expr) -> Result<Transformed<Expr>> {
    match &mut node {
        Expr::Exists(Exists { subquery, .. }) => check(top_limit_aside(&subquery.subquery)?, &Use::Exists)?,
        Expr::InSubquery(InSubquery { expr, subquery, .. }) => {
            check(&subquery.subquery, &Use::Candidates(expr.column_refs()))?
        }
        Expr::SetComparison(SetComparison { expr, subquery, .. }) => {
            check(&subquery.subquery, &Use::Candidates(expr.column_refs()))?;
            subquery.subquery = Arc::new(candidates(subquery.subquery.clone())?.build()?);
        }
        Expr::ScalarSubquery(scalar) if is_correlated(&scalar.subquery) => {
            check(&scalar.subquery, &Use::Values)?;
            // DataFusion sees to it that an aggregate is grouped by no more than what ties it to the outer row.
            let source = source(&scalar.subquery);
            if !is_one_row(source) && !matches!(source, LogicalPlan::Aggregate(node) if !node.aggr_expr.is_empty()) {
                return refuse("give a value without an aggregate such as max()");
            }
        }
        Expr::ScalarSubquery(scalar) if !is_one_row(source(&scalar.subquery)) => {
            scalar.subquery = Arc::new(at_most_one_row(scalar.subquery.clone())?);
        }
        _ => return Ok(Transformed::no(node)),
    }
    Ok(Transformed::yes(node))
}

/// For a side of a join, which is a subquery if it is LATERAL.
pub fn check_lateral(side: &LogicalPlan) -> Result<()> {
    match side {
        LogicalPlan::SubqueryAlias(alias) => check_lateral(&alias.input),
        LogicalPlan::Subquery(lateral) => check(&lateral.subquery, &Use::Values),
        _ => Ok(()),
    }
}

fn is_correlated(plan: &LogicalPlan) -> bool {
    !plan.all_out_ref_exprs().is_empty()
}

/// The nearest node that could give more rows than it reads, or bound them.
fn source(plan: &LogicalPlan) -> &LogicalPlan {
    match plan {
        LogicalPlan::Projection(node) => source(&node.input),
        LogicalPlan::SubqueryAlias(node) => source(&node.input),
        LogicalPlan::Filter(node) => source(&node.input),
        other => other,
    }
}

fn is_one_row(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Aggregate(node) => node.group_expr.is_empty(),
        LogicalPlan::Limit(node) => matches!(node.get_fetch_type(), Ok(FetchType::Literal(Some(0 | 1)))),
        other => matches!(other, LogicalPlan::EmptyRelation(_)),
    }
}

fn at_most_one_row(plan: Arc<LogicalPlan>) -> Result<LogicalPlan> {
    let value = Expr::Column(Column::from(plan.schema().qualified_field(0)));
    let calls = [first_value(value, Vec::new()).alias("__first"), count(lit(1)).alias("__rows")];
    let counted = LogicalPlanBuilder::from(plan).aggregate(Vec::<Expr>::new(), calls)?;
    counted.project([only_row().call(vec![col("__first"), col("__rows")]).alias("__only")])?.build()
}

/// A LIMIT without an OFFSET is no obstacle to finding out whether there is a row.
fn top_limit_aside(plan: &LogicalPlan) -> Result<&LogicalPlan> {
    Ok(match plan {
        LogicalPlan::Limit(limit) if matches!(limit.get_skip_type()?, SkipType::Literal(0)) => &limit.input,
        other => other,
    })
}

/// The conditions on the outer row are lifted out of the subquery, which is right only past some of its parts.
fn check(plan: &LogicalPlan, asked: &Use) -> Result<()> {
    let top = source(plan);
    let check_node = |node: &LogicalPlan| match node {
        _ if !is_correlated(node) => Ok(TreeNodeRecursion::Jump),
        LogicalPlan::Limit(_) => refuse("have LIMIT or OFFSET"),
        LogicalPlan::Window(_) => refuse("have a window"),
        LogicalPlan::Distinct(Distinct::On(_)) => refuse("have DISTINCT ON"),
        LogicalPlan::Aggregate(groups) if matches!(groups.group_expr[..], [Expr::GroupingSet(_)]) => {
            refuse("have grouping sets")
        }
        LogicalPlan::Aggregate(_) if is_one_row(node) && !(matches!(asked, Use::Values) && std::ptr::eq(node, top)) => {
            refuse("have an aggregate without GROUP BY here, where it gives a row even if none matches")
        }
        LogicalPlan::Filter(filter)
            if let Use::Candidates(compared) = asked
                && filter.predicate.contains_outer()
                && let Some(column) = filter.predicate.column_refs().intersection(compared).next() =>
        {
            plan_err!("`{column}` means one table inside a subquery and another outside; give one an alias")
        }
        _ => Ok(TreeNodeRecursion::Continue),
    };
    plan.apply(check_node).map(drop)
}

fn refuse<T>(what: &str) -> Result<T> {
    plan_err!("a subquery that reads a column of the outer query cannot {what}; write it as a join")
}
