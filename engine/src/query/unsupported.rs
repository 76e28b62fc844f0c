//! Refuses the syntax that DataFusion would pass over or misread.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, Ident, Join, OrderBy, OrderByKind, Query, Select, SelectItem, SetExpr, TableFactor, TableWithJoins, Visit,
    Visitor, visit_expressions,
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
        match &*query.body {
            SetExpr::Select(select) => check_selected_keys(select, query.order_by.as_ref()),
            _ => ControlFlow::Continue(()),
        }
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<String> {
        if select.top.is_some() {
            return ControlFlow::Break("TOP is not supported; end the query with LIMIT".into());
        }
        check_selected_keys(select, None)?;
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
    for (_, keys) in joins(select).into_iter().filter_map(sharing) {
        let Some(keys) = keys else {
            return ControlFlow::Break("a subquery cannot have a NATURAL join; use ON, or move it into WITH".into());
        };
        let mut keys = keys.iter().filter_map(|key| key.0.last()?.as_ident());
        keys.try_for_each(|key| {
            visit_expressions(select, |node| match node {
                Expr::Identifier(name) if is_same(name, key) => ControlFlow::Break(format!(
                    "in a subquery with USING, write its table before `{name}`, or move the join into WITH"
                )),
                _ => ControlFlow::Continue(()),
            })
        })?;
    }
    ControlFlow::Continue(())
}

/// After `SELECT a.key`, the later clauses would take a bare `key` for that side's and not for the shared one.
fn check_selected_keys(select: &Select, order: Option<&OrderBy>) -> ControlFlow<String> {
    let joins = joins(select);
    let is_outer_key = |name: &Ident| {
        joins.iter().copied().filter_map(sharing).any(|(kind, keys)| {
            let mut names = keys.into_iter().flatten().filter_map(|key| key.0.last()?.as_ident());
            kind.is_outer() && (keys.is_none() || names.any(|key| is_same(key, name)))
        })
    };
    let is_selected = |name: &Ident| {
        select.projection.iter().any(|item| match item {
            SelectItem::UnnamedExpr(Expr::CompoundIdentifier(path)) => {
                path.last().is_some_and(|last| is_same(last, name))
            }
            other => matches!(other, SelectItem::QualifiedWildcard(..)),
        })
    };
    let check = |node: &Expr| match node {
        Expr::Identifier(name) if is_outer_key(name) && is_selected(name) => ControlFlow::Break(format!(
            "`{name}` could be the key of the join or the selected column; write its table before it, or rename that column with AS"
        )),
        _ => ControlFlow::Continue(()),
    };
    visit_expressions(&select.group_by, check)?;
    visit_expressions(&select.having, check)?;
    visit_expressions(&select.qualify, check)?;
    let Some(OrderBy { kind: OrderByKind::Expressions(terms), .. }) = order else { return ControlFlow::Continue(()) };
    // A name alone does mean the result's column.
    let mut computed = terms.iter().filter(|term| !matches!(term.expr, Expr::Identifier(_)));
    computed.try_for_each(|term| visit_expressions(term, check))
}

fn joins(select: &Select) -> Vec<&Join> {
    let (mut joins, mut lists) = (Vec::new(), select.from.iter().collect::<Vec<&TableWithJoins>>());
    while let Some(tables) = lists.pop() {
        joins.extend(&tables.joins);
        for table in tables.joins.iter().map(|join| &join.relation).chain([&tables.relation]) {
            if let TableFactor::NestedJoin { table_with_joins, .. } = table {
                lists.push(table_with_joins);
            }
        }
    }
    joins
}

fn is_same(one: &Ident, other: &Ident) -> bool {
    one.value.to_lowercase() == other.value.to_lowercase()
}
