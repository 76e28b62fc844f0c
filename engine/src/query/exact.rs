//! Applies the rewrites of expressions to a whole plan, and to the places where a plan makes types meet.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema, DFSchemaRef, ExprSchema, Result, plan_err};
use datafusion::logical_expr::expr::{InSubquery, SetComparison};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, Join, LogicalPlan, Projection, Union};
use datafusion::optimizer::analyzer::type_coercion::TypeCoercionRewriter;
use rowpump_connector::schema;

use super::{conditions, subqueries, sums, values};
use crate::expression::{Rewriter, Role};

type Rewriters<'a> = &'a dyn Fn(DFSchemaRef) -> Rewriter;

pub fn rewrite(plan: LogicalPlan, rewriters: Rewriters) -> Result<LogicalPlan> {
    rewrite_within(plan, &DFSchema::empty(), rewriters)
}

/// From the leaves up, since a rewrite can change a column's type. `outer` is what a subquery sees around it.
fn rewrite_within(plan: LogicalPlan, outer: &DFSchema, rewriters: Rewriters) -> Result<LogicalPlan> {
    let plan = plan.map_children(|input| rewrite_within(input, outer, rewriters).map(Transformed::yes))?.data;
    if let LogicalPlan::Values(rows) = &plan {
        values::check(rows)?;
    }
    let inputs = Arc::new(merge_schema(&plan.inputs()));
    let mut scope = inputs.as_ref().clone();
    scope.merge(outer);
    let plan = plan.map_subqueries(|query| rewrite_within(query, &scope, rewriters).map(Transformed::yes))?.data;
    let (rewriter, names) = (rewriters(inputs.clone()), NamePreserver::new(&plan));
    let exact = |expression: Expr| {
        let name = names.save(&expression);
        let fitted = expression.transform_up(|node| with_plan_types(node, outer, &rewriter)).data()?;
        let fitted = fitted.transform_up(subqueries::rewrite).data()?;
        let exact = rewriter.rewrite(fitted)?.transform_up(|node| sums::runnable(node, &inputs)).data()?;
        Ok(Transformed::yes(name.restore(exact)))
    };
    let plan = plan.map_expressions(|expression| match expression {
        Expr::GroupingSet(_) => expression.map_children(exact),
        _ => exact(expression),
    })?;
    let plan = match plan.data {
        LogicalPlan::Filter(mut filter) => {
            filter.predicate = conditions::rewrite(filter.predicate, &inputs)?;
            LogicalPlan::Filter(filter)
        }
        LogicalPlan::Join(mut join) => {
            subqueries::check_lateral(&join.right)?;
            join.filter = join.filter.map(|condition| conditions::rewrite(condition, &inputs)).transpose()?;
            LogicalPlan::Join(with_fitting_keys(join, &rewriter)?)
        }
        LogicalPlan::Union(union) => LogicalPlan::Union(with_fitting_branches(union, &rewriter)?),
        other => other,
    };
    sums::rewrite(TypeCoercionRewriter::new(&inputs).coerce_plan(plan)?.recompute_schema()?)
}

/// The types that come from beyond an expression's own input.
fn with_plan_types(mut node: Expr, outer: &DFSchema, rewriter: &Rewriter) -> Result<Transformed<Expr>> {
    match &mut node {
        Expr::OuterReferenceColumn(field, column) if let Ok(rewritten) = outer.field_from_column(column) => {
            *field = rewritten.clone();
        }
        Expr::InSubquery(InSubquery { expr, subquery, .. })
        | Expr::SetComparison(SetComparison { expr, subquery, .. })
            if subquery.subquery.schema().fields().len() == 1 =>
        {
            let mut candidates = stand_in(&subquery.subquery, 0);
            rewriter.fit(Role::Equated, [&mut **expr, &mut candidates])?;
            subquery.subquery = projected(subquery.subquery.clone(), vec![candidates])?;
        }
        _ => {}
    }
    Ok(Transformed::yes(node))
}

/// The keys of a semi join's USING, INTERSECT and EXCEPT. Those of ON are still part of an expression.
fn with_fitting_keys(mut join: Join, rewriter: &Rewriter) -> Result<Join> {
    for (left, right) in &mut join.on {
        let (Expr::Column(left_column), Expr::Column(right_column)) = (&*left, &*right) else { continue };
        let mut left_key = stand_in(&join.left, join.left.schema().index_of_column(left_column)?);
        let mut right_key = stand_in(&join.right, join.right.schema().index_of_column(right_column)?);
        rewriter.fit(Role::Equated, [&mut left_key, &mut right_key])?;
        (*left, *right) = (with_columns(left_key)?, with_columns(right_key)?);
    }
    Ok(join)
}

fn with_fitting_branches(union: Union, rewriter: &Rewriter) -> Result<Union> {
    let mut branches = vec![Vec::new(); union.inputs.len()];
    for (position, result) in union.schema.fields().iter().enumerate() {
        let fields = || union.inputs.iter().map(|input| input.schema().field(position));
        let is_text = |kind: &DataType| match kind {
            DataType::Dictionary(_, values) => values.is_string(),
            plain => plain.is_string(),
        };
        if fields().any(|field| is_text(field.data_type()))
            && let Some(other) = fields().find(|field| !is_text(field.data_type()) && !field.data_type().is_null())
        {
            return plan_err!(
                "UNION mixes text with {} in `{}`; CAST one of them",
                schema::type_name(other),
                result.name()
            );
        }
        let mut columns: Vec<Expr> = union.inputs.iter().map(|input| stand_in(input, position)).collect();
        rewriter.fit(Role::Chosen, &mut columns)?;
        branches.iter_mut().zip(columns).for_each(|(branch, column)| branch.push(column));
    }
    let inputs = union.inputs.into_iter().zip(branches).map(|(input, columns)| projected(input, columns));
    Union::try_new_with_loose_types(inputs.collect::<Result<_>>()?)
}

/// A column that carries its own type, so that columns of different plans can be fitted to each other.
fn stand_in(plan: &LogicalPlan, position: usize) -> Expr {
    let (table, field) = plan.schema().qualified_field(position);
    Expr::OuterReferenceColumn(field.clone(), Column::from((table, field)))
}

fn with_columns(fitted: Expr) -> Result<Expr> {
    let restore = |node| match node {
        Expr::OuterReferenceColumn(_, column) => Ok(Transformed::yes(Expr::Column(column))),
        other => Ok(Transformed::no(other)),
    };
    fitted.transform_up(restore).data()
}

/// The plan with each column replaced by what has become of its stand-in.
fn projected(plan: Arc<LogicalPlan>, fitted: Vec<Expr>) -> Result<Arc<LogicalPlan>> {
    if fitted.iter().all(|column| matches!(column, Expr::OuterReferenceColumn(..))) {
        return Ok(plan);
    }
    let named = fitted
        .into_iter()
        .zip(plan.schema().iter())
        .map(|(column, (table, field))| Ok(with_columns(column)?.alias_qualified(table.cloned(), field.name())));
    Ok(Arc::new(LogicalPlan::Projection(Projection::try_new(named.collect::<Result<_>>()?, plan)?)))
}
