//! Arithmetic that fails where DataFusion's wraps round or gives infinity.

use arrow::array::{ArrayRef, AsArray, Datum};
use arrow::compute::kernels::{cmp, numeric};
use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Decimal128Type};
use arrow::error::ArrowError;
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::physical_expr_common::datum::apply;

/// A plan carries a function to another worker by its name alone.
const NAMES: [(Operator, &str); 5] = [
    (Operator::Plus, "checked_add"),
    (Operator::Minus, "checked_subtract"),
    (Operator::Multiply, "checked_multiply"),
    (Operator::Divide, "checked_divide"),
    (Operator::Modulo, "checked_remainder"),
];

pub fn functions() -> impl Iterator<Item = ScalarUDF> {
    NAMES.into_iter().map(|(operator, _)| function(operator))
}

fn function(operator: Operator) -> ScalarUDF {
    Checked { operator, signature: Signature::any(2, Volatility::Immutable) }.into()
}

pub fn is_unchecked(operator: Operator, operands: &DataType) -> bool {
    match operator {
        Operator::Plus | Operator::Minus | Operator::Multiply => operands.is_integer(),
        Operator::Divide | Operator::Modulo => operands.is_floating(),
        _ => false,
    }
}

pub fn arithmetic(operator: Operator, left: Expr, right: Expr) -> Expr {
    function(operator).call(vec![left, right])
}

/// Decimal arithmetic stops at 128 bits, which hold a little more than the 38 digits of the widest type.
pub fn check_digits(values: &ArrayRef) -> Result<()> {
    match values.as_primitive_opt::<Decimal128Type>() {
        Some(decimals) if decimals.precision() == DECIMAL128_MAX_PRECISION => {
            Ok(decimals.validate_decimal_precision(DECIMAL128_MAX_PRECISION)?)
        }
        _ => Ok(()),
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Checked {
    operator: Operator,
    signature: Signature,
}

impl Checked {
    fn compute(&self, left: &dyn Datum, right: &dyn Datum) -> Result<ArrayRef, ArrowError> {
        let result = match self.operator {
            Operator::Plus => return numeric::add(left, right),
            Operator::Minus => return numeric::sub(left, right),
            Operator::Multiply => return numeric::mul(left, right),
            Operator::Divide => numeric::div(left, right)?,
            _ => numeric::rem(left, right)?,
        };
        let zero = ScalarValue::new_zero(result.data_type())?;
        // Arrow orders floats by their bits, so the two zeros differ.
        for zero in [zero.arithmetic_negate()?, zero] {
            let is_zero = cmp::eq(right, &zero.to_scalar()?)?;
            let (_, is_one_divisor) = right.get();
            if is_zero.true_count() > 0
                && (0..result.len())
                    .any(|row| result.is_valid(row) && is_zero.value(if is_one_divisor { 0 } else { row }))
            {
                return Err(ArrowError::DivideByZero);
            }
        }
        Ok(result)
    }
}

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        NAMES.iter().find(|(operator, _)| *operator == self.operator).map_or("checked", |(_, name)| name)
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, operands: &[DataType]) -> Result<DataType> {
        Ok(operands[0].clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [left, right] = &call.args[..] else { return internal_err!("arithmetic takes two operands") };
        apply(left, right, |left, right| self.compute(left, right))
    }
}
