//! Exact SUM and AVG. DataFusion's wrap round, and it averages whole numbers by adding doubles. So they add
//! in a type that cannot overflow, and a projection above gives the result its type, or fails.

use std::sync::Arc;

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION, DataType, Field};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Column, DFSchema, Result, ScalarValue};
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{
    Accumulator, Aggregate, AggregateUDF, AggregateUDFImpl, Cast, Expr, ExprSchemable, LogicalPlan, Projection,
    Signature, Window, WindowFunctionDefinition, cast, lit,
};
use rowpump_connector::schema;

use crate::expression::exact_cast::{self, Loss};

/// It takes 10^14 values of this many digits to overflow 128 bits.
const MOST_DIGITS_IN_128_BITS: u8 = 24;
const RANKS: [&str; 4] = ["row_number", "rank", "dense_rank", "ntile"];
const ANY_INTEGER: DataType = DataType::Decimal128(20, 0);

/// SUM for the SQL planner, which refuses DataFusion's own over a column that has held no value.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct PlannedSum(pub Arc<AggregateUDF>);

impl AggregateUDFImpl for PlannedSum {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.0.return_type(if arguments == [DataType::Null] { &[DataType::Int64] } else { arguments })
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.0.accumulator(arguments)
    }
}

/// Puts DataFusion's SUM back, gives a type to what is added up and has none, and keeps a median exact.
pub fn runnable(mut node: Expr, input: &DFSchema) -> Result<Transformed<Expr>> {
    if let Some((function, [argument])) = parts(&mut node) {
        if function.name() == "sum" {
            *function = sum_udaf();
        }
        match function.name() {
            "sum" if argument.get_type(input)?.is_null() => *argument = lit(ScalarValue::Int64(None)),
            "avg" | "median" if argument.get_type(input)?.is_null() => *argument = lit(ScalarValue::Float64(None)),
            // Halfway between two values takes one more place.
            "median" if let DataType::Decimal128(digits, scale) = argument.get_type(input)? => {
                let finer = DataType::Decimal128(DECIMAL128_MAX_PRECISION.min(digits + 1), scale + 1);
                *argument = cast(argument.clone(), finer);
            }
            _ => {}
        }
    }
    Ok(Transformed::yes(node))
}

/// `plan`'s expressions have been coerced.
pub fn rewrite(plan: LogicalPlan) -> Result<LogicalPlan> {
    let (input, calls, first) = match &plan {
        LogicalPlan::Aggregate(node) => (&node.input, &node.aggr_expr, node.group_expr_len()?),
        LogicalPlan::Window(node) => (&node.input, &node.window_expr, node.input.schema().fields().len()),
        _ => return Ok(plan),
    };
    let mut results: Vec<Expr> = plan.schema().columns().into_iter().map(Expr::Column).collect();
    let mut wide_calls = Vec::new();
    for (call, position) in calls.iter().zip(first..) {
        let (table, field) = plan.schema().qualified_field(position);
        match widened(call, field, input.schema())? {
            Some((parts, result)) => {
                wide_calls.extend(parts);
                results[position] = result.alias_qualified(table.cloned(), field.name());
            }
            None => wide_calls.push(call.clone()),
        }
    }
    let wide = match &plan {
        _ if wide_calls == *calls => return Ok(plan),
        LogicalPlan::Aggregate(node) => {
            LogicalPlan::Aggregate(Aggregate::try_new(input.clone(), node.group_expr.clone(), wide_calls)?)
        }
        _ => LogicalPlan::Window(Window::try_new(wide_calls, input.clone())?),
    };
    Projection::try_new(results, Arc::new(wide)).map(LogicalPlan::Projection)
}

/// The calls to make instead of `call`, and how its result follows from theirs.
fn widened(call: &Expr, result: &Field, input: &DFSchema) -> Result<Option<(Vec<Expr>, Expr)>> {
    let mut call = call.clone().unalias();
    // Ranks are unsigned, which is no type of a job's, and one less than a rank would be a decimal.
    if matches!(&call, Expr::WindowFunction(window) if RANKS.contains(&window.fun.name())) {
        let name = format!("unsigned {}", result.name());
        return Ok(Some((vec![call.alias(&name)], cast(Expr::Column(Column::from_name(name)), DataType::Int64))));
    }
    let Some((function, [argument])) = parts(&mut call) else { return Ok(None) };
    let function = function.clone();
    if !matches!(function.name(), "sum" | "avg") {
        return Ok(None);
    }
    let argument = match argument.clone() {
        Expr::Cast(Cast { expr, field })
            if field.data_type().is_floating() && function.name() == "avg" && expr.get_type(input)?.is_integer() =>
        {
            *expr
        }
        other => other,
    };
    let kind = argument.get_type(input)?;
    let wide = match kind {
        _ if kind.is_integer() => ANY_INTEGER,
        DataType::Decimal32(digits, scale) | DataType::Decimal64(digits, scale) => DataType::Decimal128(digits, scale),
        DataType::Decimal128(digits, scale) if digits > MOST_DIGITS_IN_128_BITS => {
            DataType::Decimal256(DECIMAL256_MAX_PRECISION, scale)
        }
        _ => return Ok(None),
    };
    let part = |function: Arc<AggregateUDF>| {
        let (mut call, name) = (call.clone(), format!("{} for {}", function.name(), result.name()));
        if let Some((own_function, [own_argument])) = parts(&mut call) {
            (*own_function, *own_argument) = (function, cast(argument.clone(), wide.clone()));
        }
        (call.alias(&name), Expr::Column(Column::from_name(name)))
    };
    if kind.is_integer() && function.name() == "avg" {
        let ((sum_call, sum), (count_call, count)) = (part(sum_udaf()), part(count_udaf()));
        return Ok(Some((vec![sum_call, count_call], cast(sum, DataType::Float64) / cast(count, DataType::Float64))));
    }
    let (call, wide_result) = part(function);
    let narrowed = match schema::type_of(result) {
        Some(kind) => exact_cast::cast(wide_result, kind, Loss::Refuse)?,
        None => cast(wide_result, result.data_type().clone()),
    };
    Ok(Some((vec![call], narrowed)))
}

/// The function and the arguments of an aggregate, over groups or over a window.
fn parts(call: &mut Expr) -> Option<(&mut Arc<AggregateUDF>, &mut [Expr])> {
    match call {
        Expr::AggregateFunction(call) => Some((&mut call.func, &mut call.params.args)),
        Expr::WindowFunction(call) => match &mut call.fun {
            WindowFunctionDefinition::AggregateUDF(function) => Some((function, &mut call.params.args)),
            WindowFunctionDefinition::WindowUDF(_) => None,
        },
        _ => None,
    }
}
