//! Replaces the parts of an expression in which DataFusion would change a value without a word.

use arrow::datatypes::{DataType, Field, TimeUnit};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, ExprSchema, Result, ScalarValue};
use datafusion::logical_expr::{BinaryExpr, Cast, Expr, ExprSchemable, Operator, TryCast, lit};
use rowpump_connector::schema;
use rowpump_job::Type;

use super::checked;
use super::exact_cast::{self, Loss};

/// Every cast here is one that the author wrote.
pub fn before_coercion(expression: Expr, inputs: &DFSchema, loss: Loss) -> Result<Expr> {
    let rewrite = |node: Expr| {
        Ok(Transformed::yes(match node {
            // A column that has held no value has no type to clash with, so a day without rows is no error.
            Expr::Column(column) if inputs.field_from_column(&column).is_ok_and(|field| schema::is_empty(field)) => {
                lit(ScalarValue::Null)
            }
            Expr::Cast(Cast { expr, field }) if let Some(kind) = exact_target(&expr, &field, inputs) => {
                // Casting to a date is how SQL asks for the date of a moment.
                exact_cast::cast(*expr, kind, if kind == Type::Date { Loss::Shorten } else { loss })?
            }
            Expr::TryCast(TryCast { expr, field }) if let Some(kind) = exact_target(&expr, &field, inputs) => {
                exact_cast::cast(*expr, kind, Loss::Null)?
            }
            other => return with_decimals_as_doubles(other, inputs),
        }))
    };
    expression.transform_up(rewrite).data()
}

/// Where a double meets a decimal, DataFusion would round the double to 15 places, and `1e-20 > 0.0` be false.
fn with_decimals_as_doubles(node: Expr, inputs: &DFSchema) -> Result<Transformed<Expr>> {
    let is = |operand: &Expr, kind: fn(&DataType) -> bool| operand.get_type(inputs).is_ok_and(|found| kind(&found));
    let mut meets_a_double = false;
    node.apply_children(|operand| {
        meets_a_double |= is(operand, DataType::is_floating);
        Ok(TreeNodeRecursion::Continue)
    })?;
    node.map_children(|operand| match operand {
        _ if !meets_a_double || !is(&operand, DataType::is_decimal) => Ok(Transformed::no(operand)),
        Expr::Literal(..) => exact_cast::cast(operand, Type::Double, Loss::Refuse).map(Transformed::yes),
        _ => operand.cast_to(&DataType::Float64, inputs).map(Transformed::yes),
    })
}

pub fn after_coercion(expression: Expr, inputs: &DFSchema, loss: Loss) -> Result<Expr> {
    let type_of = |node: &Expr| node.get_type(inputs).unwrap_or(DataType::Null);
    let rewrite = |node: Expr| {
        Ok(Transformed::yes(match node {
            // Arrow would round the text to fit, and `total >= '10.555'` would compare with another number.
            Expr::Cast(Cast { expr, field })
                if type_of(&expr).is_string()
                    && field.data_type().is_numeric()
                    && let Some(kind) = schema::type_of(&field) =>
            {
                exact_cast::cast(*expr, kind, loss)?
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right })
                if type_of(&left) == type_of(&right) && checked::is_unchecked(op, &type_of(&left)) =>
            {
                checked::arithmetic(op, *left, *right)
            }
            Expr::Negative(operand) if type_of(&operand).is_integer() => {
                checked::arithmetic(Operator::Minus, lit(ScalarValue::new_zero(&type_of(&operand))?), *operand)
            }
            other => return Ok(Transformed::no(other)),
        }))
    };
    expression.transform_up(rewrite).data()
}

/// The type to convert to by rowpump's own rules: from text, to text, and between numbers.
fn exact_target(operand: &Expr, target: &Field, inputs: &DFSchema) -> Option<Type> {
    let from = operand.get_type(inputs).ok()?;
    let kind = match target.data_type() {
        DataType::Timestamp(TimeUnit::Nanosecond, None) => Type::Timestamp,
        DataType::Timestamp(TimeUnit::Nanosecond, Some(_)) => Type::TimestampTz,
        DataType::Time64(TimeUnit::Nanosecond) => Type::Time,
        DataType::Binary => return None,
        _ => schema::type_of(target)?,
    };
    let is_to_text = kind == Type::Text && from != DataType::Binary;
    (from.is_string() || is_to_text || (from.is_numeric() && target.data_type().is_numeric())).then_some(kind)
}
