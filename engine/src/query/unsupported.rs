//! Refuses the syntax that DataFusion would pass over or misread.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, Query, Select, SetExpr, TableFactor, Value, Values, Visit, Visitor, visit_expressions,
};

use super::using::sharing;

pub fn check(query: &Query) -> Result<(), String> {
    query.visit(&mut Unsupported::default()).break_value().map_or(Ok(()), Err)
}

#[derive(Default)]
struct Unsupported {
    /// How many expressions and LATERAL tables are open. A query within one sees the columns around it.
    depth: usize,
}

impl Visitor for Unsupported {
    type Break = String;

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<String> {
        check_values(&query.body)
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<String> {
        if select.top.is_some() {
            return ControlFlow::Break("TOP is not supported; end the query with LIMIT".into());
        }
        if self.depth > 0 { check_shared_keys(select) } else { ControlFlow::Continue(()) }
    }

    fn pre_visit_table_factor(&mut self, table: &TableFactor) -> ControlFlow<String> {
        self.depth += usize::from(matches!(table, TableFactor::Derived { lateral: true, .. }));
        if let TableFactor::Table { sample: Some(_), .. } | TableFactor::Derived { sample: Some(_), .. } = table {
            return ControlFlow::Break(
                "TABLESAMPLE is not supported; write a condition such as `WHERE random() < 0.1`".into(),
            );
        }
        ControlFlow::Continue(())
    }

    fn post_visit_table_factor(&mut self, table: &TableFactor) -> ControlFlow<String> {
        self.depth -= usize::from(matches!(table, TableFactor::Derived { lateral: true, .. }));
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, _: &Expr) -> ControlFlow<String> {
        self.depth += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, _: &Expr) -> ControlFlow<String> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }
}

/// In a subquery, the bare name of a shared key would be taken for a column of the outer query.
fn check_shared_keys(select: &Select) -> ControlFlow<String> {
    for (_, keys) in select.from.iter().flat_map(|tables| &tables.joins).filter_map(sharing) {
        let Some(keys) = keys else {
            return ControlFlow::Break("a subquery cannot have a NATURAL join; use ON, or move it into WITH".into());
        };
        let mut keys = keys.iter().filter_map(|key| key.0.last()?.as_ident());
        keys.try_for_each(|key| {
            visit_expressions(select, |node| match node {
                Expr::Identifier(name) if name.value.to_lowercase() == key.value.to_lowercase() => ControlFlow::Break(
                    format!("in a subquery with USING, write its table before `{name}`, or move the join into WITH"),
                ),
                _ => ControlFlow::Continue(()),
            })
        })?;
    }
    ControlFlow::Continue(())
}

/// `VALUES ('007'), (1)` would make 7 of the text.
fn check_values(body: &SetExpr) -> ControlFlow<String> {
    match body {
        SetExpr::SetOperation { left, right, .. } => [left, right].into_iter().try_for_each(|side| check_values(side)),
        SetExpr::Values(Values { rows, .. }) => {
            let has = |column, is_kind: fn(&Expr) -> bool| {
                rows.iter().any(|row| row.content.get(column).is_some_and(is_kind))
            };
            let mut columns = 0..rows.first().map_or(0, |row| row.content.len());
            match columns.find(|&column| has(column, is_text) && has(column, is_number)) {
                Some(column) => ControlFlow::Break(format!(
                    "VALUES mixes text with a number in column {}; put the number in quotes, or CAST the text",
                    column + 1
                )),
                None => ControlFlow::Continue(()),
            }
        }
        _ => ControlFlow::Continue(()),
    }
}

fn is_text(value: &Expr) -> bool {
    match value {
        Expr::Value(literal) => matches!(literal.value, Value::SingleQuotedString(_)),
        Expr::Nested(inner) => is_text(inner),
        other => matches!(other, Expr::BinaryOp { op: BinaryOperator::StringConcat, .. }),
    }
}

fn is_number(value: &Expr) -> bool {
    match value {
        Expr::Value(literal) => matches!(literal.value, Value::Number(..)),
        Expr::Nested(inner) | Expr::UnaryOp { expr: inner, .. } => is_number(inner),
        Expr::BinaryOp { left, .. } => !is_text(value) && is_number(left),
        _ => false,
    }
}
