//! The operators and functions of decimals. With an integer a decimal stays exact, and with a double it
//! gives a double, as in expressions.

use std::any::TypeId;
use std::cmp::Ordering;

use rhai::{Dynamic, Engine};

use super::data::Outcome;
use super::decimal::Decimal;

type Exact = fn(Decimal, Decimal) -> Option<Decimal>;
type Approximate = fn(f64, f64) -> f64;
type Comparison = fn(Ordering) -> bool;
type Rounding = fn(i128, i128) -> bool;
type Function = fn(f64) -> f64;

const OPERATORS: [(&str, Exact, Approximate); 5] = [
    ("+", Decimal::plus, |left, right| left + right),
    ("-", |left, right| left.plus(right.negated()), |left, right| left - right),
    ("*", Decimal::times, |left, right| left * right),
    ("/", Decimal::over, |left, right| left / right),
    ("%", Decimal::remainder, |left, right| left % right),
];
const COMPARISONS: [(&str, Comparison); 6] = [
    ("==", Ordering::is_eq),
    ("!=", Ordering::is_ne),
    ("<", Ordering::is_lt),
    ("<=", Ordering::is_le),
    (">", Ordering::is_gt),
    (">=", Ordering::is_ge),
];
const HALF_AWAY: Rounding = |cut, unit| cut.abs() >= unit - cut.abs();
const TOWARDS_ZERO: Rounding = |_, _| false;
const ROUNDINGS: [(&str, Rounding); 4] =
    [("round", HALF_AWAY), ("floor", |cut, _| cut < 0), ("ceiling", |cut, _| cut > 0), ("int", TOWARDS_ZERO)];
const FUNCTIONS: [(&str, Function); 8] = [
    ("to_float", |value| value),
    ("sqrt", f64::sqrt),
    ("exp", f64::exp),
    ("ln", f64::ln),
    ("log", f64::log10),
    ("sin", f64::sin),
    ("cos", f64::cos),
    ("tan", f64::tan),
];

pub fn exact(value: &Dynamic) -> Option<Decimal> {
    value.as_int().ok().map(Decimal::from).or_else(|| Some(*value.read_lock()?))
}

pub fn double(value: &Dynamic) -> f64 {
    exact(value).map_or(value.as_float().unwrap_or(f64::NAN), Decimal::to_double)
}

enum Operands {
    Exact(Decimal, Decimal),
    Approximate(f64, f64),
}

impl Operands {
    fn of(left: &Dynamic, right: &Dynamic) -> Self {
        match (exact(left), exact(right)) {
            (Some(left), Some(right)) => Self::Exact(left, right),
            _ => Self::Approximate(double(left), double(right)),
        }
    }

    fn order(self) -> Option<Ordering> {
        match self {
            Self::Exact(left, right) => Some(left.compare(right)),
            Self::Approximate(left, right) => left.partial_cmp(&right),
        }
    }

    fn apply(self, symbol: &str, exact: Exact, approximate: Approximate) -> Outcome<Dynamic> {
        match self {
            Self::Approximate(left, right) => Ok(approximate(left, right).into()),
            Self::Exact(left, right) => exact(left, right).map(Dynamic::from).ok_or_else(|| match right.units {
                0 => format!("{left} {symbol} {right} divides by zero").into(),
                _ => format!("{left} {symbol} {right} has more than 38 digits").into(),
            }),
        }
    }
}

pub fn register(engine: &mut Engine) {
    let (decimal, integer, double) = (TypeId::of::<Decimal>(), TypeId::of::<i64>(), TypeId::of::<f64>());
    for types in [[decimal, decimal], [decimal, integer], [integer, decimal], [decimal, double], [double, decimal]] {
        register_pair(engine, types);
    }
    for (name, rounding) in ROUNDINGS {
        engine.register_fn(name, move |value: Decimal| value.rounded(0, rounding));
        engine.register_fn(name, move |value: Decimal, places: i64| round(value, places, rounding));
        engine.register_fn(name, move |value: i64, places: i64| round(value.into(), places, rounding));
        engine.register_fn(name, move |value: f64, places: i64| round(of_double(value, true)?, places, rounding));
    }
    for (name, function) in FUNCTIONS {
        engine.register_fn(name, move |value: Decimal| function(value.to_double()));
    }
    let parse = |text: &str| -> Outcome<Decimal> { Ok(text.trim().parse::<Decimal>()?) };
    engine
        .register_type_with_name::<Decimal>("decimal")
        .register_fn("-", Decimal::negated)
        .register_fn("+", |value: Decimal| value)
        .register_fn("abs", |value: Decimal| Decimal { units: value.units.abs(), ..value })
        .register_fn("sign", |value: Decimal| value.units.signum() as i64)
        .register_fn("to_int", |value: Decimal| -> Outcome<i64> {
            let whole = value.rounded(0, TOWARDS_ZERO).units;
            whole.try_into().map_err(|_| format!("{value} is out of range for an integer").into())
        })
        .register_fn("to_decimal", |value: Decimal| value)
        .register_fn("to_decimal", <Decimal as From<i64>>::from)
        .register_fn("to_decimal", |value: f64| of_double(value, false))
        .register_fn("to_decimal", parse)
        .register_fn("parse_decimal", parse)
        .register_fn("to_string", |value: Decimal| value.to_string())
        .register_fn("to_debug", |value: Decimal| value.to_string());
}

/// Rhai's own shifts drop the bits that do not fit. Replacing them slows every operator, so this is only for code
/// that shifts.
pub fn register_shifts(engine: &mut Engine) {
    engine.set_fast_operators(false);
    for (symbol, direction) in [("<<", 1), (">>", -1)] {
        let shift = move |value: i64, bits: i64| -> Outcome<i64> {
            let (wide, left) = (i128::from(value), bits.clamp(-64, 64) * direction);
            let shifted = if left < 0 { wide >> -left } else { wide << left };
            shifted.try_into().map_err(|_| format!("{value} {symbol} {bits} overflows an integer").into())
        };
        engine.register_fn(symbol, shift);
        engine.register_fn(format!("{symbol}="), move |value: &mut i64, bits: i64| {
            shift(*value, bits).map(|shifted| *value = shifted)
        });
    }
}

fn register_pair(engine: &mut Engine, types: [TypeId; 2]) {
    for (symbol, exact, approximate) in OPERATORS {
        engine.register_raw_fn(symbol, types, move |_, values| {
            Operands::of(values[0], values[1]).apply(symbol, exact, approximate)
        });
        engine.register_raw_fn(format!("{symbol}="), types, move |_, values| {
            Operands::of(values[0], values[1]).apply(symbol, exact, approximate).map(|result| *values[0] = result)
        });
    }
    for (symbol, holds) in COMPARISONS {
        engine.register_raw_fn(symbol, types, move |_, values| {
            Ok(Operands::of(values[0], values[1]).order().map_or(symbol == "!=", holds))
        });
    }
    for (name, losing) in [("min", Ordering::Greater), ("max", Ordering::Less)] {
        engine.register_raw_fn(name, types, move |_, values| {
            Ok(values[usize::from(Operands::of(values[0], values[1]).order() == Some(losing))].clone())
        });
    }
    engine.register_raw_fn("**", types, |_, values| match Operands::of(values[0], values[1]) {
        Operands::Exact(base, exponent) if exponent.scale > 0 || exponent.units < 0 => {
            Ok(base.to_double().powf(exponent.to_double()).into())
        }
        operands => operands.apply("**", |base, exponent| base.raised(exponent.units.try_into().ok()?), f64::powf),
    });
}

fn round(value: Decimal, places: i64, rounding: Rounding) -> Outcome<Decimal> {
    let places = places.min(u8::MAX.into()).try_into().map_err(|_| format!("cannot round to {places} places"))?;
    Ok(value.rounded(places, rounding))
}

/// The shortest decimal that reads back as the double.
fn of_double(value: f64, may_cut: bool) -> Outcome<Decimal> {
    const LONGEST: usize = "0.".len() + 38;
    let mut text = value.to_string();
    if may_cut && value.abs() < 1.0 {
        text.truncate(LONGEST);
    }
    Ok(text.parse::<Decimal>()?)
}
