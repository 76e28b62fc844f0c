//! What is refused on sight, before a query is planned.

use std::collections::HashMap;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, ObjectName, Query, Select, SetExpr, SetOperator, SetQuantifier, Statement, Visit, Visitor,
};

/// Each mention of a `WITH` query is a copy of it, so a short text can stand for a vast plan.
const MOST_TABLES_READ: usize = 500;
/// Planning takes time that grows with the square of the depth, or worse.
const DEEPEST_EXPRESSION: usize = 250;
/// How often the subquery of an IN may be run, to find out about NULL.
const COPIES_FOR_IN: usize = 3;

pub const READS_ONLY: &str =
    "a `sql` step runs one query, which starts with SELECT, WITH or VALUES and changes nothing";

pub fn check(query: &Query) -> Result<(), String> {
    query.visit(&mut Limits::default()).break_value().map_or(Ok(()), Err)
}

#[derive(Default)]
struct Limits {
    /// How many tables each of the queries that have begun and not ended reads.
    open: Vec<usize>,
    last_ended: usize,
    depth: usize,
    /// The names of `WITH` queries, by the address of their syntax.
    names: HashMap<*const Query, String>,
    named: HashMap<String, usize>,
}

impl Limits {
    fn count(&mut self, tables: usize) -> ControlFlow<String> {
        let Some(count) = self.open.last_mut() else { return ControlFlow::Continue(()) };
        *count += tables;
        if *count > MOST_TABLES_READ {
            return ControlFlow::Break(format!(
                "a query may read at most {MOST_TABLES_READ} tables, counting those of a WITH query each time it is used"
            ));
        }
        ControlFlow::Continue(())
    }
}

impl Visitor for Limits {
    type Break = String;

    fn pre_visit_statement(&mut self, _: &Statement) -> ControlFlow<String> {
        ControlFlow::Break(READS_ONLY.into())
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<String> {
        if select.into.is_some() { ControlFlow::Break(READS_ONLY.into()) } else { ControlFlow::Continue(()) }
    }

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<String> {
        self.open.push(0);
        for table in query.with.iter().flat_map(|with| &with.cte_tables) {
            self.names.insert(&*table.query, table.alias.name.value.to_lowercase());
        }
        let mut bodies = vec![&query.body];
        while let Some(body) = bodies.pop() {
            if let SetExpr::SetOperation { left, op, set_quantifier, right } = &**body {
                // DataFusion takes these, but does not count equal rows as they ask.
                if *op != SetOperator::Union && *set_quantifier == SetQuantifier::All {
                    return ControlFlow::Break(format!(
                        "{op} ALL is not supported; leave out ALL, or number equal rows with row_number()"
                    ));
                }
                bodies.extend([left, right]);
            }
        }
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &Query) -> ControlFlow<String> {
        self.last_ended = self.open.pop().unwrap_or_default().max(1);
        let Some(name) = self.names.remove(&std::ptr::from_ref(query)) else { return self.count(self.last_ended) };
        let most = self.named.entry(name).or_default();
        *most = self.last_ended.max(*most);
        ControlFlow::Continue(())
    }

    fn pre_visit_relation(&mut self, table: &ObjectName) -> ControlFlow<String> {
        let name = table.0.last().and_then(|part| part.as_ident()).map(|name| name.value.to_lowercase());
        self.count(name.and_then(|name| self.named.get(&name).copied()).unwrap_or(1))
    }

    fn pre_visit_expr(&mut self, _: &Expr) -> ControlFlow<String> {
        self.depth += 1;
        if self.depth > DEEPEST_EXPRESSION {
            return ControlFlow::Break(format!("a query may have at most {DEEPEST_EXPRESSION} operators in a chain"));
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expression: &Expr) -> ControlFlow<String> {
        self.depth -= 1;
        match expression {
            Expr::InSubquery { .. } => self.count((COPIES_FOR_IN - 1) * self.last_ended),
            Expr::AnyOp { right, .. } | Expr::AllOp { right, .. } if matches!(**right, Expr::Subquery(_)) => {
                self.count(self.last_ended)
            }
            _ => ControlFlow::Continue(()),
        }
    }
}
