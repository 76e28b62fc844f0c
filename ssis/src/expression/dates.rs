//! The functions on dates.

use super::Casting;
use super::sql::{Binding, Sql};
use crate::Converted;
use crate::types::Type;

/// Each unit's name, and its short ones.
const UNITS: [&[&str]; 11] = [
    &["year", "yy", "yyyy"],
    &["quarter", "qq", "q"],
    &["month", "mm", "m"],
    &["dayofyear", "dy", "y"],
    &["day", "dd", "d"],
    &["week", "wk", "ww"],
    &["weekday", "dw", "w"],
    &["hour", "hh"],
    &["minute", "mi", "n"],
    &["second", "ss", "s"],
    &["millisecond", "ms"],
];

impl Sql {
    /// In whole seconds, which every kind of column can hold.
    pub fn now() -> Self {
        Self::constant("date_trunc('second', CAST(now() AS timestamp))", Type::MOMENT)
    }
}

pub fn call(name: &str, arguments: &[Sql], casting: Casting) -> Converted<Sql> {
    let moment = |value: &Sql| casting.cast(value.clone(), Type::MOMENT);
    let dated =
        |value: &Sql| if value.kind.is_dated() || value.kind == Type::Time { Ok(value.clone()) } else { moment(value) };
    Ok(match (name, arguments) {
        ("GETDATE" | "GETUTCDATE", []) => Sql::now(),
        ("YEAR" | "MONTH" | "DAY", [date]) => part(&name.to_lowercase(), &dated(date)?),
        ("DATEPART", [written, date]) => part(unit(written)?, &dated(date)?),
        ("DATEADD", [written, count, date]) => {
            add(unit(written)?, &casting.cast(count.clone(), Type::INT)?, &moment(date)?)
        }
        ("DATEDIFF", [written, start, end]) => boundaries(unit(written)?, &moment(start)?, &moment(end)?),
        _ => return Err(format!("there is no function {name} of {} arguments", arguments.len())),
    })
}

fn unit(written: &Sql) -> Converted<&'static str> {
    let name = written.literal.as_deref().unwrap_or_default().to_lowercase();
    let names = UNITS.iter().find(|names| names.contains(&&*name));
    names.map(|names| names[0]).ok_or_else(|| format!("{written} is not the name of a part of a date"))
}

/// Weeks begin on Sunday, and the first is the one with 1 January.
fn part(unit: &str, date: &Sql) -> Sql {
    let of = |unit: &str| format!("date_part('{unit}', {date})");
    let (text, binding) = match unit {
        "dayofyear" => (of("doy"), Binding::Whole),
        "weekday" => (format!("{} + 1", of("dow")), Binding::Sum),
        "week" => (format!("({} + 12 - {}) / 7", of("doy"), of("dow")), Binding::Product),
        "millisecond" => (format!("{} % 1000", of(unit)), Binding::Product),
        _ => (of(unit), Binding::Whole),
    };
    date.then(text, Type::INT).bound(binding)
}

fn add(unit: &str, count: &Sql, moment: &Sql) -> Sql {
    let (unit, times) = match unit {
        "quarter" => ("month", 3),
        "dayofyear" | "weekday" => ("day", 1),
        _ => (unit, 1),
    };
    let added = match count.whole_number().map(|count| i128::from(count) * times) {
        Some(count) => format!("{} INTERVAL '{} {unit}'", if count < 0 { '-' } else { '+' }, count.abs()),
        None if times == 1 => format!("+ CAST({} || ' {unit}' AS interval)", count.within(Binding::Whole)),
        None => format!("+ CAST(({} * {times}) || ' {unit}' AS interval)", count.within(Binding::Product)),
    };
    let text = format!("{} {added}", moment.within(Binding::Sum));
    Sql::from_operands(text, Type::MOMENT, &[count, moment]).bound(Binding::Sum)
}

/// How many of the unit's boundaries lie between two moments.
fn boundaries(unit: &str, start: &Sql, end: &Sql) -> Sql {
    let difference = |of: &dyn Fn(&Sql) -> String| format!("{} - {}", of(end), of(start));
    let of_part = |unit: &str| difference(&|moment| format!("date_part('{unit}', {moment})"));
    let days = difference(&|moment| format!("CAST({moment} AS date)"));
    let seconds = |unit: &str| difference(&|moment| format!("to_unixtime(date_trunc('{unit}', {moment}))"));
    let (text, binding) = match unit {
        "year" => (of_part(unit), Binding::Sum),
        "quarter" => (format!("({}) * 4 + {}", of_part("year"), of_part(unit)), Binding::Sum),
        "month" => (format!("({}) * 12 + {}", of_part("year"), of_part(unit)), Binding::Sum),
        "week" => (format!("({days} - ({})) / 7", of_part("dow")), Binding::Product),
        "hour" => (format!("({}) / 3600", seconds(unit)), Binding::Product),
        "minute" => (format!("({}) / 60", seconds(unit)), Binding::Product),
        "second" => (seconds(unit), Binding::Sum),
        "millisecond" => (format!("({}) * 1000 + {}", seconds("minute"), of_part(unit)), Binding::Sum),
        _ => (days, Binding::Sum),
    };
    Sql::from_operands(text, Type::INT, &[start, end]).bound(binding)
}
