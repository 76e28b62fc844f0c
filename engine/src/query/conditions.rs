//! Puts conditions into forms that the optimizer gets right.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, ExprSchema, Result, ScalarValue};
use datafusion::logical_expr::expr::{Exists, InSubquery};
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, LogicalPlanBuilder, Operator, Subquery, col, lit, when};

const CANDIDATE: &str = "__candidate";

/// `condition` has been coerced, and keeps the rows of `input` for which it is true.
pub fn rewrite(condition: Expr, input: &DFSchema) -> Result<Expr> {
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) => {
            Ok(Expr::BinaryExpr(BinaryExpr::new(rewrite(*left, input)?.into(), op, rewrite(*right, input)?.into())))
        }
        Expr::BinaryExpr(comparison) if is_merged(&comparison) => Ok(with_literal_last(comparison)),
        // Here NULL and false come to the same.
        Expr::InSubquery(InSubquery { negated: false, .. }) => Ok(condition),
        other => {
            let spell_out = |node| match node {
                Expr::InSubquery(test) => with_nulls(test, input).map(Transformed::yes),
                other => Ok(Transformed::no(other)),
            };
            other.transform_up(spell_out).data()
        }
    }
}

/// Whether the optimizer would merge it with other comparisons of the same column.
fn is_merged(BinaryExpr { left, op, right }: &BinaryExpr) -> bool {
    matches!(op, Operator::Eq | Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq)
        && matches!((&**left, &**right), (Expr::Column(_), Expr::Literal(..)) | (Expr::Literal(..), Expr::Column(_)))
}

/// Otherwise `a = 1 AND 1 = a` is taken for false, and `a > NULL AND a > 1` for `a > 1`.
fn with_literal_last(BinaryExpr { left, op, right }: BinaryExpr) -> Expr {
    match (left.as_literal(), right.as_literal(), op.swap()) {
        (Some(value), ..) | (_, Some(value), _) if value.is_null() => lit(false),
        (Some(_), _, Some(swapped)) => Expr::BinaryExpr(BinaryExpr::new(right, swapped, left)),
        _ => Expr::BinaryExpr(BinaryExpr { left, op, right }),
    }
}

/// IN, by way of EXISTS. DataFusion gives false where it should give NULL, except in the plainest NOT IN,
/// for which it holds the whole outer table in memory.
fn with_nulls(InSubquery { expr, subquery, negated }: InSubquery, input: &DFSchema) -> Result<Expr> {
    let candidates = candidates(subquery.subquery)?;
    let as_outer = |node| match node {
        Expr::Column(column) => {
            Ok(Transformed::yes(Expr::OuterReferenceColumn(input.field_from_column(&column)?.clone(), column)))
        }
        other => Ok(Transformed::no(other)),
    };
    let has_match = exists(candidates.clone().filter(expr.clone().transform_up(as_outer)?.data.eq(col(CANDIDATE)))?)?;
    let has_null = exists(candidates.clone().filter(col(CANDIDATE).is_null())?)?;
    let is_unknown = has_null.or(expr.is_null().and(exists(candidates)?));
    when(has_match, lit(!negated)).when(is_unknown, lit(ScalarValue::Boolean(None))).otherwise(lit(negated))
}

/// The subquery's column, under a name that cannot be taken for a column of the outer query.
pub fn candidates(subquery: Arc<LogicalPlan>) -> Result<LogicalPlanBuilder> {
    let first = subquery.schema().columns().into_iter().take(1);
    LogicalPlanBuilder::from(subquery).project(first.map(|column| Expr::Column(column).alias(CANDIDATE)))
}

fn exists(rows: LogicalPlanBuilder) -> Result<Expr> {
    let outer_ref_columns = rows.plan().all_out_ref_exprs();
    // Without a key to join on, every row would be tried for every outer row.
    let rows = if outer_ref_columns.is_empty() { rows.limit(0, Some(1))? } else { rows };
    let subquery = Subquery { subquery: Arc::new(rows.build()?), outer_ref_columns, spans: Default::default() };
    Ok(Expr::Exists(Exists::new(subquery, false)))
}
