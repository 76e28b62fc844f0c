//! The expression once DataFusion has given each operator operands of one type.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::{BinaryExpr, Cast, Expr, Operator, lit};
use rowpump_connector::schema;

use super::Rewriter;
use crate::expression::{checked, exact_cast};

impl Rewriter {
    pub(super) fn coerced(&self, node: Expr) -> Result<Expr> {
        Ok(match self.with_exact_operands(node)? {
            Expr::BinaryExpr(BinaryExpr { left, op, right })
                if self.type_of(&left) == self.type_of(&right) && checked::is_unchecked(op, &self.type_of(&left)) =>
            {
                checked::arithmetic(op, *left, *right)
            }
            Expr::Negative(operand) if self.type_of(&operand).is_integer() => {
                checked::arithmetic(Operator::Minus, lit(ScalarValue::new_zero(&self.type_of(&operand))?), *operand)
            }
            other => other,
        })
    }

    /// Arrow would cut text to fit, and `total >= '10.555'` would compare with another number.
    fn with_exact_operands(&self, node: Expr) -> Result<Expr> {
        let may_read_text_as_number = match &node {
            Expr::BinaryExpr(BinaryExpr {
                op: Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq, ..
            })
            | Expr::Between(_) => true,
            Expr::BinaryExpr(_) | Expr::InList(_) => !self.keeps_text_from_numbers,
            // `coalesce(zip, 0)` would make 501 of `00501`.
            _ => false,
        };
        let exact = |operand: Expr| match operand {
            Expr::Cast(Cast { expr, field })
                if self.type_of(&expr).is_string()
                    && (field.data_type().is_numeric() || *field.data_type() == DataType::Date32)
                    && let Some(kind) = schema::type_of(&field) =>
            {
                if field.data_type().is_numeric() && !may_read_text_as_number && !matches!(*expr, Expr::Literal(..)) {
                    return plan_err!("it mixes text with a number; put the number in quotes, or CAST the text");
                }
                exact_cast::cast(*expr, kind, self.loss)
            }
            other => Ok(other),
        };
        node.map_children(|operand| exact(operand).map(Transformed::yes)).data()
    }
}
