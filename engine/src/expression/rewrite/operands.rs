//! Gives operands that must share a type the right one, where DataFusion would choose a worse one or none.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::expr::{InList, ScalarFunction};
use datafusion::logical_expr::{Between, BinaryExpr, Case, Expr, ExprSchemable, Operator, cast, lit};
use rowpump_job::Type;

use super::Rewriter;
use crate::expression::exact_cast::{self, Loss};

const MICROSECONDS: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);
/// What text is read as, to be compared with an exact number.
const ANY_NUMBER: Type = Type::Decimal { precision: Type::MOST_DIGITS, scale: 18 };

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Ordered,
    Equated,
    /// One of them becomes the result.
    Chosen,
    Computed,
}

impl Rewriter {
    pub(super) fn with_fitting_operands(&self, mut node: Expr) -> Result<Expr> {
        match &mut node {
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
                Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq => {
                    self.fit(Role::Ordered, [&mut **left, right])?
                }
                Operator::Eq | Operator::NotEq | Operator::IsDistinctFrom | Operator::IsNotDistinctFrom => {
                    self.fit(Role::Equated, [&mut **left, right])?
                }
                Operator::And | Operator::Or => self.fit(Role::Computed, [&mut **left, right, &mut lit(true)])?,
                // An untyped NULL would take its neighbour's type, and make an interval of `NULL + INTERVAL '1 day'`.
                op if op.is_numerical_operators() && (self.is_untyped_null(left) || self.is_untyped_null(right)) => {
                    return Ok(lit(ScalarValue::Null));
                }
                op if op.is_numerical_operators() => self.fit(Role::Computed, [&mut **left, right])?,
                _ => {}
            },
            Expr::Not(operand) | Expr::Negative(operand) if self.is_untyped_null(operand) => {
                return Ok(lit(ScalarValue::Null));
            }
            Expr::Not(operand) => self.fit(Role::Computed, [&mut **operand, &mut lit(true)])?,
            Expr::Between(Between { expr, low, high, .. }) => self.fit(Role::Ordered, [&mut **expr, low, high])?,
            Expr::InList(InList { expr, list, .. }) => self.fit(Role::Equated, list.iter_mut().chain([&mut **expr]))?,
            Expr::Case(Case { expr, when_then_expr, else_expr }) => {
                let (whens, thens): (Vec<_>, Vec<_>) =
                    when_then_expr.iter_mut().map(|(when, then)| (&mut **when, &mut **then)).unzip();
                self.fit(Role::Equated, whens.into_iter().chain(expr.as_deref_mut()))?;
                self.fit(Role::Chosen, thens.into_iter().chain(else_expr.as_deref_mut()))?;
            }
            Expr::ScalarFunction(ScalarFunction { func, args }) => match func.name() {
                "coalesce" | "nullif" | "greatest" | "least" | "make_array" => self.fit(Role::Chosen, args)?,
                "nvl2" => self.fit(Role::Chosen, args.iter_mut().skip(1))?,
                _ => {}
            },
            _ => {}
        }
        Ok(node)
    }

    /// What cannot be given a type is a mistake, and must stay for planning to report.
    fn is_untyped_null(&self, node: &Expr) -> bool {
        node.get_type(self.inputs.as_ref()).is_ok_and(|found| found.is_null())
    }

    pub fn fit<'a>(&self, role: Role, operands: impl IntoIterator<Item = &'a mut Expr>) -> Result<()> {
        let operands: Vec<&mut Expr> = operands.into_iter().collect();
        let types: Vec<DataType> = operands.iter().map(|operand| self.type_of(operand)).collect();
        let beside = |kind: fn(&DataType) -> bool| types.iter().find(|found| kind(found));
        let has_hours = |operand: &&mut Expr| matches!(operand, Expr::Literal(ScalarValue::IntervalMonthDayNano(Some(interval)), _) if interval.nanoseconds != 0);
        let moment = beside(|found| matches!(found, DataType::Timestamp(..)))
            .or(operands.iter().any(has_hours).then_some(&MICROSECONDS));
        let has_day = moment.is_some() || types.contains(&DataType::Date32);
        let (has_number, has_float) = (beside(DataType::is_numeric).is_some(), beside(DataType::is_floating).is_some());
        if has_day && has_number && role != Role::Computed {
            return plan_err!(
                "it mixes a date with a number; write dates as '2027-01-02', and `convert` columns with a `format`"
            );
        }
        for (operand, found) in operands.into_iter().zip(&types) {
            let is_literal = matches!(operand, Expr::Literal(..));
            let exactly =
                |kind| exact_cast::cast(operand.clone(), kind, if is_literal { Loss::Refuse } else { self.loss });
            *operand = match found {
                // The double would be rounded to 15 places, and `1e-20 > 0.0` be false.
                _ if has_float && found.is_decimal() && !is_literal => cast(operand.clone(), DataType::Float64),
                _ if has_float && found.is_decimal() => {
                    exactly(if role == Role::Computed || types.contains(&DataType::Float64) {
                        Type::Double
                    } else {
                        Type::Real
                    })?
                }
                // A date would stay a date when hours are added, and go out of range beside nanoseconds.
                DataType::Date32 if let Some(moment) = moment => cast(operand.clone(), moment.clone()),
                _ if !found.is_string() => continue,
                _ if has_number
                    && (role == Role::Ordered
                        || (role == Role::Equated && (is_literal || !self.keeps_text_from_numbers))) =>
                {
                    exactly(if has_float { Type::Double } else { ANY_NUMBER })?
                }
                // `coalesce(zip, 0)` would make 501 of `00501`.
                _ if has_number && role != Role::Computed && !is_literal => {
                    return plan_err!("it mixes text with a number; put the number in quotes, or CAST the text");
                }
                _ if !is_literal => continue,
                _ if moment == Some(&MICROSECONDS) => exactly(Type::Timestamp)?,
                _ if let Some(moment) = moment => cast(operand.clone(), moment.clone()),
                _ if has_day => exactly(Type::Date)?,
                _ if beside(|found| matches!(found, DataType::Interval(_))).is_some() && role == Role::Computed => {
                    exactly(Type::Date).or_else(|_| exactly(Type::Timestamp))?
                }
                _ if types.contains(&DataType::Boolean) => exactly(Type::Boolean)?,
                _ if types.contains(&DataType::FixedSizeBinary(16)) => exactly(Type::Uuid)?,
                _ => continue,
            };
        }
        Ok(())
    }
}
