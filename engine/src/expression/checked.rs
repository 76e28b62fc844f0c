//! Arithmetic that fails where DataFusion's wraps round or gives infinity.

use arrow::array::{Array, ArrayRef, AsArray, Datum, Decimal128Array};
use arrow::compute::cast;
use arrow::compute::kernels::{cmp, numeric};
use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Decimal128Type};
use arrow::error::ArrowError;
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::physical_expr_common::datum::apply;

/// A plan carries a function to another worker by its name alone.
const NAMES: [(Operator, &str); 7] = [
    (Operator::Plus, "checked_add"),
    (Operator::Minus, "checked_subtract"),
    (Operator::Multiply, "checked_multiply"),
    (Operator::Divide, "checked_divide"),
    (Operator::Modulo, "checked_remainder"),
    (Operator::BitwiseShiftLeft, "checked_shift_left"),
    (Operator::BitwiseShiftRight, "checked_shift_right"),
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
        Operator::BitwiseShiftLeft | Operator::BitwiseShiftRight => operands.is_integer(),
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
            Operator::BitwiseShiftLeft => return shift(left, right, |value, bits| value << bits),
            Operator::BitwiseShiftRight => return shift(left, right, |value, bits| value >> bits),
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

/// Shifts in 128 bits, which hold any result, and fails if that does not fit the operands' type.
fn shift(values: &dyn Datum, bits: &dyn Datum, by: fn(i128, i128) -> i128) -> Result<ArrayRef, ArrowError> {
    const WIDE: DataType = DataType::Decimal128(DECIMAL128_MAX_PRECISION, 0);
    let ((values, is_one_value), (bits, is_one_shift)) = (values.get(), bits.get());
    let (kind, rows) = (values.data_type(), if is_one_value { bits.len() } else { values.len() });
    let (values, bits) = (cast(values, &WIDE)?, cast(bits, &WIDE)?);
    let at =
        |operand: &ArrayRef, row| operand.is_valid(row).then(|| operand.as_primitive::<Decimal128Type>().value(row));
    let shifted = (0..rows).map(|row| {
        match (at(&values, if is_one_value { 0 } else { row }), at(&bits, if is_one_shift { 0 } else { row })) {
            (Some(value), Some(bits @ 0..64)) => Ok(Some(by(value, bits))),
            (Some(_), Some(bits)) => Err(ArrowError::ComputeError(format!("a shift by {bits} bits is out of range"))),
            _ => Ok(None),
        }
    });
    let shifted = shifted.collect::<Result<Decimal128Array, _>>()?.with_data_type(WIDE);
    let narrowed = cast(&shifted, kind)?;
    if narrowed.null_count() > shifted.null_count() {
        return Err(ArrowError::ArithmeticOverflow("a shift loses bits".into()));
    }
    Ok(narrowed)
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
