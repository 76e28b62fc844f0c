//! The functions on text, numbers and NULL.

use super::sql::{Binding, Sql};
use super::{Casting, dates, operators};
use crate::Converted;
use crate::types::Type;

pub fn call(name: &str, arguments: &[Sql], casting: Casting) -> Converted<Sql> {
    let operands: Vec<&Sql> = arguments.iter().collect();
    let giving = |kind, text| Sql::from_operands(text, kind, &operands);
    let lower = name.to_lowercase();
    Ok(match (name, arguments) {
        ("ISNULL", [value]) => {
            Sql::constant(format!("{} IS NULL", value.within(Binding::Whole)), Type::Boolean).bound(Binding::Comparison)
        }
        ("REPLACENULL", [value, other]) => {
            let is_alike = value.kind.is_text() == other.kind.is_text();
            let other = if is_alike { other.clone() } else { casting.cast(other.clone(), unbounded(value.kind))? };
            let (value, other, kind) = operators::alternatives(value.clone(), other, casting)?;
            value.coalesce(&other, kind)
        }

        ("ABS" | "FLOOR", [number]) => giving(number.kind, format!("{lower}({number})")),
        ("CEILING", [number]) => giving(number.kind, format!("ceil({number})")),
        ("ROUND", [number, places]) => {
            let rounded = giving(number.kind, format!("round({number}, {places})"));
            // SSIS keeps the type, and so writes the zeros that SQL's result has no places for.
            match number.kind {
                Type::Numeric { .. } => {
                    rounded.then(format!("CAST({rounded} AS {})", number.kind.in_job()), number.kind)
                }
                _ => rounded,
            }
        }
        ("SIGN", [number]) => giving(Type::INT, format!("CAST(signum({number}) AS integer)")),
        ("EXP" | "SQRT", [number]) => giving(Type::Double, format!("{lower}({})", double(number))),
        ("POWER", [number, power]) => giving(Type::Double, format!("power({}, {})", double(number), double(power))),
        ("SQUARE", [number]) => giving(Type::Double, format!("power({}, 2)", double(number))),
        ("LN" | "LOG", [number]) => {
            let (function, tested) = (if name == "LN" { "ln" } else { "log10" }, number.within(Binding::Sum));
            let text = format!("CASE WHEN {tested} > 0 THEN {function}({}) END", double(number));
            giving(Type::Double, text).nullable_if(true)
        }
        ("HEX", [number]) => {
            // A negative number has as many digits as its own type.
            let digits = match number.kind {
                Type::Integer(bits @ ..64) => format!("right(to_hex({number}), {})", bits / 4),
                _ => format!("to_hex({number})"),
            };
            giving(Type::Text(Some(16)), format!("upper({digits})"))
        }

        (_, [first, rest @ ..]) if let Some(found) = on_text(name, first, rest, casting) => found,
        _ => dates::call(name, arguments, casting)?,
    })
}

fn on_text(name: &str, first: &Sql, rest: &[Sql], casting: Casting) -> Option<Sql> {
    let text = casting.spelled(first.clone()).ok()?;
    let operands: Vec<&Sql> = [&text].into_iter().chain(rest).collect();
    let giving = |kind, sql| Sql::from_operands(sql, kind, &operands);
    let count = |number: &Sql| number.whole_number().and_then(|number| u32::try_from(number).ok());
    let at_most = |number: &Sql| Type::Text(count(number).into_iter().chain(text.longest()).min());
    let lower = name.to_lowercase();
    Some(match (name, rest) {
        ("LOWER" | "UPPER" | "REVERSE" | "LTRIM" | "RTRIM" | "TRIM", []) => {
            giving(text.kind, format!("{lower}({text})"))
        }
        ("LEN", []) => giving(Type::INT, format!("length({text})")),
        ("CODEPOINT", []) => giving(Type::INT, format!("ascii(nullif({text}, ''))")).nullable_if(true),
        ("LEFT" | "RIGHT", [length]) if count(length).is_some() => {
            giving(at_most(length), format!("{lower}({text}, {length})"))
        }
        // A negative length is an error in SSIS and in `substr`, but not in `left` and `right`.
        ("LEFT", [length]) => giving(text.kind, format!("substr({text}, 1, {length})")),
        ("RIGHT", [length]) => giving(text.kind, format!("reverse(substr(reverse({text}), 1, {length}))")),
        ("SUBSTRING", [start, length]) => giving(at_most(length), format!("substr({text}, {start}, {length})")),
        ("REPLICATE", [times]) => {
            let length = text.longest().zip(count(times)).and_then(|(length, times)| length.checked_mul(times));
            giving(Type::Text(length), format!("repeat({text}, {times})"))
        }
        ("REPLACE", [old, new]) => {
            let lengths = old.literal.as_ref().and(old.longest()).zip(new.longest());
            let kind = if lengths.is_some_and(|(old, new)| new <= old) { text.kind } else { Type::TEXT };
            giving(kind, format!("replace({text}, {old}, {new})"))
        }
        ("FINDSTRING", [wanted, nth]) if count(nth) == Some(1) => {
            giving(Type::INT, format!("strpos({text}, {wanted})"))
        }
        ("FINDSTRING", [wanted, nth]) => {
            let (before, whole) =
                (format!("substr_index({text}, {wanted}, {nth})"), text.within(Binding::Concatenation));
            giving(Type::INT, format!("CASE WHEN {before} = {whole} THEN 0 ELSE length({before}) + 1 END"))
        }
        ("TOKEN", [delimiters, nth]) => {
            // Past the last token the result is empty, and `left` keeps a NULL as it is.
            giving(text.kind, format!("coalesce({}[{nth}], left({text}, 0))", tokens(&text, delimiters)))
        }
        ("TOKENCOUNT", [delimiters]) => Sql::constant(
            format!("coalesce(CAST(cardinality({}) AS integer), 0)", tokens(&text, delimiters)),
            Type::INT,
        ),
        _ => return None,
    })
}

/// The list of what lies between any of the characters of `delimiters`.
fn tokens(text: &Sql, delimiters: &Sql) -> String {
    let parted = match delimiters.literal.as_ref().and_then(|all| Some((all.chars().next()?, all.chars().count()))) {
        Some((_, 1)) => format!("{text}, {delimiters}"),
        Some((first, count)) => {
            let [one, all] = [1, count].map(|count| Sql::text(&first.to_string().repeat(count)));
            format!("translate({text}, {delimiters}, {all}), {one}")
        }
        None => {
            let first = format!("left({delimiters}, 1)");
            format!("translate({text}, {delimiters}, repeat({first}, length({delimiters}))), {first}")
        }
    };
    format!("array_remove_all(string_to_array({parted}), '')")
}

fn double(number: &Sql) -> String {
    match number.kind {
        Type::Integer(_) | Type::Double => number.text.clone(),
        _ => format!("CAST({number} AS double)"),
    }
}

fn unbounded(kind: Type) -> Type {
    if kind.is_text() { Type::TEXT } else { kind }
}
