//! The expression as its author wrote it, before DataFusion adds casts of its own.

use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use datafusion::common::{ExprSchema, Result, ScalarValue, plan_err};
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{Cast, Expr, ExprSchemable, TryCast, cast, lit};
use rowpump_connector::schema;
use rowpump_job::Type;

use super::{Rewriter, is_constant};
use crate::expression::exact_cast::{self, Loss};

impl Rewriter {
    pub(super) fn written(&self, node: Expr) -> Result<Expr> {
        let rewritten = match node {
            // A column that has held no value has no type to clash with, so a day without rows is no error.
            Expr::Column(column)
                if self.inputs.field_from_column(&column).is_ok_and(|field| schema::is_empty(field)) =>
            {
                lit(ScalarValue::Null)
            }
            Expr::Cast(Cast { expr, field }) if let Some(kind) = self.exact_target(&expr, &field) => {
                // Casting to a date is how SQL asks for the date of a moment.
                exact_cast::cast(*expr, kind, if kind == Type::Date { Loss::Shorten } else { self.loss })?
            }
            Expr::TryCast(TryCast { expr, field }) if let Some(kind) = self.exact_target(&expr, &field) => {
                exact_cast::cast(*expr, kind, Loss::Null)?
            }
            Expr::SimilarTo(_) => {
                return plan_err!("SIMILAR TO is not supported; use LIKE, or `~` with a regular expression");
            }
            // The value for a row that has no neighbour would be rounded to the column's type.
            Expr::WindowFunction(mut call) if matches!(call.fun.name(), "lag" | "lead") => {
                if let [value, _, default] = &mut call.params.args[..]
                    && let Some(kind) = schema::type_of(&value.to_field(self.inputs.as_ref())?.1)
                {
                    *default = exact_cast::cast(default.clone(), kind, self.loss)?;
                }
                Expr::WindowFunction(call)
            }
            Expr::ScalarFunction(call) => self.call(call)?,
            other => self.with_fitting_operands(other)?,
        };
        self.in_microseconds(rewritten)
    }

    /// The type to convert to by rowpump's own rules, unless the cast asks for something that only SQL has.
    fn exact_target(&self, operand: &Expr, target: &Field) -> Option<Type> {
        let (from, kind) = (self.type_of(operand), exact_cast::named_type(target)?);
        let is_exact = match kind {
            Type::Binary => false,
            Type::Text => from != DataType::Binary,
            Type::Varchar(_) | Type::Json | Type::Uuid => true,
            Type::Timestamp | Type::TimestampTz if let DataType::Timestamp(_, zone) = &from => {
                zone.is_some() == (kind == Type::TimestampTz)
            }
            // Arrow would take 20270102 for a count of days.
            _ => from.is_string() || (from.is_numeric() && (target.data_type().is_numeric() || kind.is_temporal())),
        };
        is_exact.then_some(kind)
    }

    fn call(&self, ScalarFunction { func, mut args }: ScalarFunction) -> Result<Expr> {
        let first = args.first().map_or(DataType::Null, |first| self.type_of(first));
        match func.name() {
            "read_file" | "read_text" => {
                let Some(files) = &self.files else {
                    return plan_err!("a query reads only its inputs; call `{}` in a `derive` step", func.name());
                };
                let starts_with_constant = args.first().map_or(Ok(false), is_constant)?;
                let texts = args.into_iter().map(|part| exact_cast::cast(part, Type::Text, self.loss));
                return files.bind(func.name(), texts.collect::<Result<_>>()?, starts_with_constant);
            }
            "remove_whitespace" | "trim_whitespace" if !args.is_empty() && first != DataType::Utf8 => {
                args[0] = exact_cast::cast(args[0].clone(), Type::Text, self.loss)?;
            }
            // These two would take decimals and whole numbers by way of doubles.
            "nvl" => return self.with_fitting_operands(coalesce(args)),
            "floor" | "ceil" | "round" | "trunc" if first.is_integer() => {
                args[0] = cast(args[0].clone(), DataType::Decimal128(Type::MOST_DIGITS, 0));
                return Ok(cast(func.call(args), first));
            }
            // With a format, a number is its digits and not a count since 1970.
            name if first.is_integer() && args.len() > 1 && (name == "to_date" || name.starts_with("to_timestamp")) => {
                args[0] = exact_cast::cast(args[0].clone(), Type::Text, self.loss)?;
            }
            _ => {}
        }
        self.with_fitting_operands(func.call(args))
    }

    /// Functions give seconds or nanoseconds, which Parquet's readers mistake or refuse. A unit that the
    /// input has is left alone.
    fn in_microseconds(&self, node: Expr) -> Result<Expr> {
        let DataType::Timestamp(unit, zone) = self.type_of(&node) else { return Ok(node) };
        let has_unit = |field: &FieldRef| matches!(field.data_type(), DataType::Timestamp(found, _) if *found == unit);
        let is_made = matches!(node, Expr::ScalarFunction(_) | Expr::Cast(_));
        if unit == TimeUnit::Microsecond || !is_made || self.inputs.fields().iter().any(has_unit) {
            return Ok(node);
        }
        match (node, zone.as_deref()) {
            (Expr::Cast(Cast { expr, .. }), _) => Ok(cast(*expr, DataType::Timestamp(TimeUnit::Microsecond, zone))),
            (node, None) => exact_cast::cast(node, Type::Timestamp, self.loss),
            (node, Some("UTC" | "+00:00")) => exact_cast::cast(node, Type::TimestampTz, self.loss),
            (node, Some(_)) if unit != TimeUnit::Nanosecond => {
                Ok(cast(node, DataType::Timestamp(TimeUnit::Microsecond, zone)))
            }
            (node, Some(_)) => Ok(node),
        }
    }
}
