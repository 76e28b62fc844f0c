//! The operators, and the types that they give.

use super::Casting;
use super::sql::{Binding, Sql};
use crate::Converted;
use crate::types::Type;

/// A longer `CASE` gets a line for each condition.
const LONGEST_CASE: usize = 80;

pub fn unary(operator: &str, operand: Sql) -> Sql {
    let whole = operand.within(Binding::Whole);
    match (operator, &operand.literal) {
        ("-", Some(digits)) if operand.kind.is_number() && !digits.starts_with('-') => {
            Sql::number(&format!("-{digits}"), operand.kind)
        }
        ("-", _) => operand.then(format!("-{whole}"), operand.kind).bound(Binding::Sign),
        ("~", _) => operand.then(format!("-1 - {whole}"), operand.kind).bound(Binding::Sum),
        _ => match operand.text.strip_suffix(" IS NULL").filter(|_| operand.binding == Binding::Comparison) {
            Some(tested) => Sql::constant(format!("{tested} IS NOT NULL"), Type::Boolean).bound(Binding::Comparison),
            None => operand.then(format!("NOT {whole}"), Type::Boolean).bound(Binding::Not),
        },
    }
}

pub fn binary(operator: &str, left: Sql, right: Sql, casting: Casting) -> Converted<Sql> {
    use Binding::{And, Bitwise, Comparison, Concatenation, Not, Or, Product, Sign, Sum, Whole};
    let joined = |left: &Sql, mark: &str, right: &Sql, [own, of_left, of_right]: [Binding; 3], kind| {
        let text = format!("{} {mark} {}", left.within(of_left), right.within(of_right));
        Sql::from_operands(text, kind, &[left, right]).bound(own)
    };
    let logical = |mark, bindings| {
        joined(&left, mark, &right, bindings, Type::Boolean).nullable_if(left.is_nullable() || right.is_nullable())
    };
    Ok(match operator {
        "||" => logical("OR", [Or, Or, Or]),
        "&&" => logical("AND", [And, And, Not]),
        "+" if left.kind.is_text() || right.kind.is_text() => {
            let length = left.longest().zip(right.longest()).and_then(|(left, right)| left.checked_add(right));
            let (left, right) = (casting.spelled(left)?, casting.spelled(right)?);
            joined(&left, "||", &right, [Concatenation; 3], Type::Text(length))
        }
        "==" | "!=" | "<" | ">" | "<=" | ">=" => {
            let mark =
                [("==", "="), ("!=", "<>")].iter().find(|(own, _)| *own == operator).map_or(operator, |pair| pair.1);
            let (left, right) = comparable(left, right, casting)?;
            joined(&left, mark, &right, [Comparison, Concatenation, Concatenation], Type::Boolean)
        }
        _ => {
            let number =
                |value: Sql| if value.kind == Type::Boolean { casting.cast(value, Type::INT) } else { Ok(value) };
            let (mut left, right) = (number(left)?, number(right)?);
            if !left.kind.is_number() || !right.kind.is_number() {
                return Err(format!("`{operator}` takes numbers; cast its operands"));
            }
            let kind = arithmetic(operator, left.kind, right.kind);
            if let ("/", Type::Numeric { scale, .. }, Some((whole, own))) = (operator, kind, left.kind.digits())
                && own + 4 < scale
            {
                // A quotient has four more places than its dividend.
                left = casting.cast(left, Type::numeric(whole + scale - 4, scale - 4))?;
            }
            let bindings = match operator {
                "+" | "-" => [Sum, Sum, Product],
                "*" | "/" | "%" => [Product, Product, Sign],
                _ => [Bitwise, Whole, Whole],
            };
            joined(&left, operator, &right, bindings, kind)
        }
    })
}

/// SQL would not compare a Boolean with a number, nor read a date as SSIS does.
fn comparable(left: Sql, right: Sql, casting: Casting) -> Converted<(Sql, Sql)> {
    let beside = |value: Sql, other: Type| match value.kind {
        Type::Boolean if other.is_number() => casting.cast(value, Type::INT),
        Type::Text(_) if other.is_dated() || other == Type::Guid => casting.cast(value, other),
        _ => Ok(value),
    };
    let kinds = (left.kind, right.kind);
    Ok((beside(left, kinds.1)?, beside(right, kinds.0)?))
}

/// The digits of an exact result are those that T-SQL gives.
fn arithmetic(operator: &str, left: Type, right: Type) -> Type {
    let kind = common(left, right);
    let (Some((whole, scale)), Some((other_whole, other_scale))) = (left.digits(), right.digits()) else { return kind };
    let (whole, scale) = match operator {
        _ if matches!(kind, Type::Integer(_)) => return kind,
        "*" => (whole + other_whole, scale + other_scale),
        "/" => {
            let whole = whole + other_scale;
            (
                whole,
                (scale + other_whole + other_scale + 1).min(38_u8.saturating_sub(whole)).clamp(6, 18).max(scale + 4),
            )
        }
        _ => (whole.max(other_whole) + 1, scale.max(other_scale)),
    };
    Type::numeric(whole + scale, scale)
}

/// The type that holds the values of both.
pub fn common(left: Type, right: Type) -> Type {
    match (left, right) {
        _ if left == right => left,
        (Type::Text(left), Type::Text(right)) => Type::Text(left.zip(right).map(|(left, right)| left.max(right))),
        (Type::Integer(left), Type::Integer(right)) => Type::Integer(left.max(right)),
        _ if left.is_number() && right.is_number() => match left.digits().zip(right.digits()) {
            Some((left, right)) => Type::numeric(left.0.max(right.0) + left.1.max(right.1), left.1.max(right.1)),
            None => Type::Double,
        },
        (Type::Date | Type::Text(_) | Type::Boolean, _) if !right.is_text() => right,
        _ => left,
    }
}

/// Both as values that SQL can choose between, and their type.
pub fn alternatives(first: Sql, second: Sql, casting: Casting) -> Converted<(Sql, Sql, Type)> {
    let kind = common(first.kind, second.kind);
    let fitting =
        |value: Sql| match value.kind.is_text() && kind.is_text() || value.kind.is_number() && kind.is_number() {
            true => Ok(value),
            false => casting.cast(value, kind),
        };
    Ok((fitting(first)?, fitting(second)?, kind))
}

/// A NULL condition gives NULL, where `CASE` alone would give its `ELSE`.
pub fn choice(condition: Sql, then: Sql, otherwise: Sql, casting: Casting) -> Converted<Sql> {
    let (then, otherwise, kind) = alternatives(then, otherwise, casting)?;
    let result = |value: &Sql| {
        if value.is_null() && !(then.is_null() && otherwise.is_null()) { "NULL".into() } else { value.text.clone() }
    };
    let guards = condition.nulls.iter().map(|null| (format!("{null} IS NULL"), "NULL".to_owned()));
    let (later, last) = otherwise.arms.clone().unwrap_or_else(|| (Vec::new(), result(&otherwise)));
    let mut arms: Vec<(String, String)> = Vec::new();
    for arm in guards.chain([(condition.text.clone(), result(&then))]).chain(later) {
        arms.extend(arms.iter().all(|(earlier, _)| *earlier != arm.0).then_some(arm));
    }
    let is_nullable = condition.is_nullable() || then.is_nullable() || otherwise.is_nullable();
    let mut lines: Vec<_> = arms.iter().map(|(when, then)| format!("WHEN {when} THEN {then}")).collect();
    lines.extend((last != "NULL").then(|| format!("ELSE {last}")));
    let text = match lines.join(" ") {
        line if line.len() <= LONGEST_CASE => format!("CASE {line} END"),
        _ => format!("CASE\n  {}\nEND", lines.join("\n").replace('\n', "\n  ")),
    };
    Ok(Sql { arms: Some((arms, last)), ..Sql::constant(text, kind).nullable_if(is_nullable) })
}
