//! The expression once DataFusion has given each operator operands of one type.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, ScalarValue};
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

    /// Arrow would cut text to fit, and `coalesce(total, '10.555')` would give another number.
    fn with_exact_operands(&self, node: Expr) -> Result<Expr> {
        let exact = |operand: Expr| match operand {
            Expr::Cast(Cast { expr, field })
                if self.type_of(&expr).is_string()
                    && (field.data_type().is_numeric() || *field.data_type() == DataType::Date32)
                    && let Some(kind) = schema::type_of(&field) =>
            {
                exact_cast::cast(*expr, kind, self.loss)
            }
            other => Ok(other),
        };
        node.map_children(|operand| exact(operand).map(Transformed::yes)).data()
    }
}
