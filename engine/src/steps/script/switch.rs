//! Rhai matches a case only to a value of its own type. So the cases that are numbers must be integers, and a
//! `switch` is given a stand-in that matches those which its value equals.

use rhai::{Array, Dynamic, Map};
use rowpump_job::Problem;

use super::code::Code;
use super::decimal::Decimal;

pub fn check_cases(code: &Code, problems: &mut Vec<Problem>) {
    for at in ["=>", "|", "if"].into_iter().flat_map(|next| code.find(next)).filter_map(|next| next.checked_sub(1)) {
        let number = code.text(at);
        let is_case = matches!(code.before(at - usize::from(code.before(at) == "-")), "{" | "}" | "," | ";" | "|");
        let is_number = number.starts_with(|first: char| first.is_ascii_digit());
        if is_case && is_number && !number.starts_with("0x") && number.contains(['.', 'e', 'E']) {
            problems.push(
                code.problem(at, format!("a case of `switch` is written as an integer; test for {number} with `if`")),
            );
        }
    }
}

pub fn stand_in(value: Dynamic) -> Dynamic {
    let value = value.flatten();
    if let Some(number) = value.read_lock::<Decimal>().map(|number| *number) {
        return of_decimal(number);
    }
    match value.as_float() {
        Ok(number) if number as i64 as f64 == number => (number as i64).into(),
        _ if value.is_array() => value.cast::<Array>().into_iter().map(stand_in).collect::<Array>().into(),
        _ if value.is_map() => {
            value.cast::<Map>().into_iter().map(|(key, item)| (key, stand_in(item))).collect::<Map>().into()
        }
        _ => value,
    }
}

fn of_decimal(number: Decimal) -> Dynamic {
    if let Some(whole) = number.units_at(0).and_then(|units| i64::try_from(units).ok()) {
        return whole.into();
    }
    // The nearest double may be whole, and so on the wrong side of a range's end.
    let floor = number.rounded(0, |cut, _| cut < 0).to_double();
    number.to_double().max(floor.next_up()).min((floor + 1.0).next_down()).into()
}
