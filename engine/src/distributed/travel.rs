//! DataFusion's encoding of a plan drops some things without a word, and another worker would then give
//! other rows. A plan that has any of them stays where it is.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, not_impl_err};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::expr::NullTreatment;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ExecutionPlan, displayable};
use datafusion_proto::bytes::{
    physical_plan_from_bytes_with_extension_codec, physical_plan_to_bytes_with_extension_codec,
};

use super::codec::Codec;

/// Fails, with the reason, unless another worker would make the same plan of its bytes.
pub fn check(logical: &LogicalPlan, plan: &Arc<dyn ExecutionPlan>, context: &TaskContext) -> Result<()> {
    logical.apply(|node| node.apply_expressions(|expression| expression.apply(check_window_options)))?;
    plan.apply(check_window_directions)?;
    plan.apply(|node| node.apply_expressions(&mut |expression| expression.apply(check_cast)))?;
    let bytes = physical_plan_to_bytes_with_extension_codec(plan.clone(), &Codec)?;
    let decoded = physical_plan_from_bytes_with_extension_codec(&bytes, context, &Codec)?;
    let [before, after] = [plan, &decoded].map(|plan| displayable(plan.as_ref()).indent(true).to_string());
    // Decoding may add an operator, such as a projection under a union.
    let arrived: HashSet<&str> = after.lines().map(str::trim).collect();
    match before.lines().map(str::trim).find(|operator| !arrived.contains(operator)) {
        Some(operator) => not_impl_err!("`{operator}` would change on its way"),
        None => Ok(()),
    }
}

fn check_window_options(node: &Expr) -> Result<TreeNodeRecursion> {
    match node {
        Expr::WindowFunction(call)
            if call.params.filter.is_some() || call.params.null_treatment == Some(NullTreatment::IgnoreNulls) =>
        {
            not_impl_err!("it has a window with FILTER or IGNORE NULLS")
        }
        _ => Ok(TreeNodeRecursion::Continue),
    }
}

/// The optimizer turns a function round to save a sort, and only its debug text says so.
fn check_window_directions(node: &Arc<dyn ExecutionPlan>) -> Result<TreeNodeRecursion> {
    let bounded = node.downcast_ref().map(BoundedWindowAggExec::window_expr);
    match bounded.or(node.downcast_ref().map(WindowAggExec::window_expr)) {
        Some(functions) if format!("{functions:?}").contains("is_reversed: true") => {
            not_impl_err!("its windows have opposite orders")
        }
        _ => Ok(TreeNodeRecursion::Continue),
    }
}

/// A function's result loses its metadata, so a UUID would become mere bytes.
fn check_cast(node: &Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion> {
    match node.downcast_ref::<ScalarFunctionExpr>() {
        Some(call) if call.name() == "exact_cast" && !call.return_field(&Schema::empty())?.metadata().is_empty() => {
            not_impl_err!("it casts to uuid or json")
        }
        _ => Ok(TreeNodeRecursion::Continue),
    }
}
