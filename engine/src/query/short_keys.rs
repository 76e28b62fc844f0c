//! Groups by views of texts. A view holds a short text itself, so comparing it with a group's reads one place in memory
//! and not two.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, Projection, cast};
use rowpump_connector::schema;
use rowpump_job::Type;

/// Only rows this narrow, in bytes, are sure to have mostly short texts. Views of long ones share large buffers, for
/// all of which each batch is charged.
pub const WIDEST_ROW: usize = 48;

pub fn rewrite(plan: LogicalPlan) -> Result<LogicalPlan> {
    plan.transform_up(|node| match &node {
        LogicalPlan::Aggregate(aggregate) if let Some(viewed) = viewed(aggregate)? => Ok(Transformed::yes(viewed)),
        _ => Ok(Transformed::no(node)),
    })
    .data()
}

fn viewed(aggregate: &Aggregate) -> Result<Option<LogicalPlan>> {
    // One key has a table of its own kind, which is as quick without.
    if aggregate.group_expr.len() < 2 || !aggregate.group_expr.iter().all(|key| matches!(key, Expr::Column(_))) {
        return Ok(None);
    }
    let mut results: Vec<Expr> = aggregate.schema.columns().into_iter().map(Expr::Column).collect();
    let mut keys = aggregate.group_expr.clone();
    for (position, (key, (table, field))) in keys.iter_mut().zip(aggregate.schema.iter()).enumerate() {
        if field.data_type() == &DataType::Utf8 && schema::type_of(field) == Some(Type::Text) {
            let name = format!("view {position} of {}", field.name());
            *key = cast(key.clone(), DataType::Utf8View).alias(&name);
            let text = cast(Expr::Column(Column::from_name(name)), DataType::Utf8);
            results[position] = text.alias_qualified(table.cloned(), field.name());
        }
    }
    if keys == aggregate.group_expr {
        return Ok(None);
    }
    let grouped = Aggregate::try_new(aggregate.input.clone(), keys, aggregate.aggr_expr.clone())?;
    let results = Projection::try_new(results, Arc::new(LogicalPlan::Aggregate(grouped)))?;
    Ok(Some(LogicalPlan::Projection(results)))
}
