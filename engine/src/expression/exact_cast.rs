//! CAST by the rules that files and `convert` follow.

use std::fmt;

use arrow::array::{ArrayRef, BooleanArray};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{DataFusionError, Result, ScalarValue, internal_err};
use datafusion::logical_expr::planner::TypePlanner;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, lit,
};
use datafusion::sql::sqlparser::ast;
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

/// Gives CAST the types that a job's columns have.
#[derive(Debug)]
pub struct JobTypes;

/// Arrow's types do not tell `varchar(n)` from text, so a cast's target says what was written.
const NAMED_TYPE: &str = "rowpump:type";

impl TypePlanner for JobTypes {
    fn plan_type_field(&self, written: &ast::DataType) -> Result<Option<FieldRef>> {
        Ok(written.to_string().replace(" WITH TIME ZONE", "tz").parse().ok().map(|kind| {
            let mut field = schema::field("", kind);
            if let Type::Varchar(_) = kind {
                field.metadata_mut().insert(NAMED_TYPE.into(), kind.to_string());
            }
            field.into()
        }))
    }
}

pub fn named_type(target: &Field) -> Option<Type> {
    target.metadata().get(NAMED_TYPE).map_or_else(|| schema::type_of(target), |written| written.parse().ok())
}

/// A literal is cast at once, so that one that does not fit is a mistake in the job and not in every row.
pub fn cast(operand: Expr, kind: Type, loss: Loss) -> Result<Expr> {
    match operand {
        Expr::Literal(value, _) => {
            let field = Field::new("", value.data_type(), true);
            Ok(lit(Target { kind, loss }.scalar(&field, &value)?))
        }
        operand => Ok(function().call(vec![operand, lit(kind.to_string()), lit(loss as u8)])),
    }
}

pub fn function() -> ScalarUDF {
    ExactCast(Signature::any(3, Volatility::Immutable)).into()
}

/// Takes its target as arguments, since a plan carries a function to another worker by its name alone.
#[derive(Debug, PartialEq, Eq, Hash)]
struct ExactCast(Signature);

struct Target {
    kind: Type,
    loss: Loss,
}

impl Target {
    fn from_arguments(kind: &ScalarValue, loss: &ScalarValue) -> Result<Self> {
        let kind = kind.try_as_str().flatten().and_then(|kind| kind.parse().ok());
        let loss = [Loss::Refuse, Loss::Shorten, Loss::Null].into_iter().find(|&own| *loss == (own as u8).into());
        kind.zip(loss).map_or_else(|| internal_err!("a cast has no target"), |(kind, loss)| Ok(Self { kind, loss }))
    }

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
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("a cast's type is in its arguments")
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let [_, Some(kind), Some(loss)] = call.scalar_arguments else { return internal_err!("a cast has no target") };
        Ok(schema::field(self.name(), Target::from_arguments(kind, loss)?.kind).into())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [operand, ColumnarValue::Scalar(kind), ColumnarValue::Scalar(loss)] = &call.args[..] else {
            return internal_err!("a cast has no target");
        };
        let (target, field) = (Target::from_arguments(kind, loss)?, &call.arg_fields[0]);
        Ok(match operand {
            ColumnarValue::Scalar(value) => ColumnarValue::Scalar(target.scalar(field, value)?),
            ColumnarValue::Array(values) => ColumnarValue::Array(target.array(field, values)?),
        })
    }
}
