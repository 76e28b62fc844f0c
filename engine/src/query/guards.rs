//! Lets one part of a condition guard the next, as in `WHERE count <> 0 AND total / count > 5`. DataFusion
//! works out both sides of AND and OR for most batches, but a branch of CASE only for the rows that take it.

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator, lit, when};

/// For an optimized plan, since the optimizer must see the parts of a condition to move them.
pub fn rewrite(plan: LogicalPlan) -> Result<LogicalPlan> {
    let guard = |mut node| {
        match &mut node {
            LogicalPlan::Filter(filter) => filter.predicate = guarded(filter.predicate.clone())?,
            LogicalPlan::Join(join) => join.filter = join.filter.take().map(guarded).transpose()?,
            _ => {}
        }
        Ok(Transformed::yes(node))
    };
    plan.transform_up_with_subqueries(guard).data()
}

/// True for the same rows as `condition`, though it may be false where that is NULL.
fn guarded(condition: Expr) -> Result<Expr> {
    match condition {
        _ if !can_fail(&condition) => Ok(condition),
        Expr::BinaryExpr(BinaryExpr { op: Operator::And, .. }) => {
            let (risky, safe): (Vec<_>, Vec<_>) = split_conjunction_owned(condition).into_iter().partition(can_fail);
            let mut parts = conjunction(safe).into_iter().chain(risky).map(guarded);
            let first = parts.next().unwrap_or(Ok(lit(true)))?;
            parts.try_fold(first, |earlier, part| when(earlier, part?).otherwise(lit(false)))
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) if can_fail(&right) => {
            when(guarded(*left)?, lit(true)).otherwise(guarded(*right)?)
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => Ok(guarded(*left)?.or(*right)),
        other => Ok(other),
    }
}

fn can_fail(condition: &Expr) -> bool {
    let is_risky = |node: &Expr| match node {
        Expr::BinaryExpr(BinaryExpr { op, .. }) => Ok(op.is_numerical_operators()),
        other => Ok(matches!(other, Expr::ScalarFunction(_))),
    };
    condition.exists(is_risky).unwrap_or(true)
}
