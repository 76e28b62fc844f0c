//! Refuses `VALUES ('007'), (1)`, in which the planner would cast the text to 7.

use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::common::{DFSchema, Result, plan_err};
use datafusion::logical_expr::{Cast, Expr, ExprSchemable, Values};
use datafusion::sql::sqlparser::ast::{self, SetExpr, VisitMut, VisitorMut};

/// Doubles each cast that was written, so that an outermost cast of text can only be the planner's.
pub fn prepare(query: &mut ast::Query) {
    let ControlFlow::Continue(()) = query.visit(&mut Prepare);
}

struct Prepare;

impl VisitorMut for Prepare {
    type Break = Infallible;

    fn post_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<Infallible> {
        let mut bodies = vec![&mut query.body];
        while let Some(body) = bodies.pop() {
            match &mut **body {
                SetExpr::SetOperation { left, right, .. } => bodies.extend([left, right]),
                SetExpr::Values(values) => {
                    values.rows.iter_mut().flat_map(|row| &mut row.content).for_each(double_cast)
                }
                _ => {}
            }
        }
        ControlFlow::Continue(())
    }
}

fn double_cast(value: &mut ast::Expr) {
    let written = value.clone();
    match value {
        ast::Expr::Nested(inner) => double_cast(inner),
        ast::Expr::Cast { expr, .. } => **expr = written,
        _ => {}
    }
}

pub fn check(values: &Values) -> Result<()> {
    for (value, column) in values.values.iter().flat_map(|row| row.iter().zip(1..)) {
        if let Expr::Cast(Cast { expr, field }) = value
            && field.data_type().is_numeric()
            && expr.get_type(&DFSchema::empty())?.is_string()
        {
            return plan_err!("VALUES mixes text with a number in column {column}; CAST one of them");
        }
    }
    Ok(())
}
