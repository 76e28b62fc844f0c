//! CAST by the rules that files and `convert` follow.

use std::fmt;

use arrow::array::{ArrayRef, BooleanArray};
use arrow::datatypes::{DataType, Field};
use datafusion::common::{DataFusionError, Result, ScalarValue};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, lit,
};
use rowpump_connector::values::{Reading, convert};
use rowpump_connector::{FaultCode, schema};
use rowpump_job::Type;

/// What becomes of a value that does not fit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Loss {
    Refuse,
    /// Cut short if that makes it fit, and otherwise refused.
    Shorten,
    Null,
}

#[derive(Debug)]
pub struct CastFault(pub FaultCode, pub String);

impl fmt::Display for CastFault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.1)
    }
}

impl std::error::Error for CastFault {}

/// A literal is cast at once, so that one that does not fit is a mistake in the job and not in every row.
pub fn cast(operand: Expr, kind: Type, loss: Loss) -> Result<Expr> {
    let cast = ExactCast { kind, loss, signature: Signature::any(1, Volatility::Immutable) };
    match operand {
        Expr::Literal(value, _) => Ok(lit(cast.scalar(&Field::new("", value.data_type(), true), &value)?)),
        operand => Ok(ScalarUDF::new_from_impl(cast).call(vec![operand])),
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct ExactCast {
    kind: Type,
    loss: Loss,
    signature: Signature,
}

impl ExactCast {
    fn scalar(&self, field: &Field, value: &ScalarValue) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&self.array(field, &value.to_array()?)?, 0)
    }

    fn array(&self, field: &Field, values: &ArrayRef) -> Result<ArrayRef> {
        let mut faults = Vec::new();
        let converted = convert(field, values, &Reading::new("", self.kind), &mut faults)
            .map_err(|error| DataFusionError::External(error.into()))?;
        if self.loss == Loss::Null && !faults.is_empty() {
            let mut is_bad = vec![false; values.len()];
            faults.iter().for_each(|fault| is_bad[fault.row] = true);
            return Ok(arrow::compute::nullif(&converted, &BooleanArray::from(is_bad))?);
        }
        match faults.into_iter().find(|fault| self.loss == Loss::Refuse || fault.code != FaultCode::Truncation) {
            Some(fault) => Err(DataFusionError::External(CastFault(fault.code, fault.message).into())),
            None => Ok(converted),
        }
    }
}

impl ScalarUDFImpl for ExactCast {
    fn name(&self) -> &str {
        "exact_cast"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(schema::field("", self.kind).data_type().clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(match &call.args[0] {
            ColumnarValue::Scalar(value) => ColumnarValue::Scalar(self.scalar(&call.arg_fields[0], value)?),
            ColumnarValue::Array(values) => ColumnarValue::Array(self.array(&call.arg_fields[0], values)?),
        })
    }
}
