//! Conditions such as `region(code) = 1`, `region(code) = 2` and so on, which differ only in what they compare with.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::logical_expr::ColumnarValue;
use datafusion::logical_expr::Operator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{BinaryExpr, Literal};
use datafusion::physical_expr_common::datum::apply_cmp;
use datafusion::physical_expr_common::physical_expr::is_volatile;

use super::Expression;

/// The left side of the latest comparison, as worked out for all of one batch's rows.
#[derive(Default)]
pub struct SharedOperand<'a>(Option<Operand<'a>>);

struct Operand<'a> {
    columns: &'a [usize],
    expression: &'a Arc<dyn PhysicalExpr>,
    /// `None` if it failed for some row.
    values: Option<ColumnarValue>,
}

impl<'a> SharedOperand<'a> {
    pub(super) fn serves(&self, condition: &Expression) -> bool {
        let sides = self.0.as_ref().zip(condition.strict.downcast_ref::<BinaryExpr>());
        sides.is_some_and(|(known, own)| known.columns == condition.columns && known.expression == own.left())
    }

    /// The condition's values for all rows. `None` if it is not a comparison with a constant.
    pub(super) fn compare(&mut self, condition: &'a Expression, inputs: &RecordBatch) -> Option<Result<ArrayRef>> {
        let comparison = condition.strict.downcast_ref::<BinaryExpr>()?;
        let (expression, constant) = (comparison.left(), comparison.right().downcast_ref::<Literal>()?);
        if !matches!(comparison.op(), Eq | NotEq | Lt | LtEq | Gt | GtEq) || is_volatile(expression) {
            return None;
        }
        if !self.serves(condition) {
            self.0 = None;
        }
        let evaluate = || Operand { columns: &condition.columns, expression, values: expression.evaluate(inputs).ok() };
        let Some(values) = &self.0.get_or_insert_with(evaluate).values else {
            return Some(Err(internal_datafusion_err!("the operand fails for some row")));
        };
        let compared = apply_cmp(*comparison.op(), values, &ColumnarValue::Scalar(constant.value().clone()));
        Some(compared.and_then(|compared| compared.into_array(inputs.num_rows())))
    }
}
