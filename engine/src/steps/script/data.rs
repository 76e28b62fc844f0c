//! The values that can outlive a run of the script, in a column or in `state`.

use std::fmt::Write;

use rhai::{Dynamic, EvalAltResult};

use super::decimal::Decimal;
use super::state::Table;

pub type Outcome<T> = Result<T, Box<EvalAltResult>>;

const DEEPEST_NESTING: usize = 64;
/// About what a value takes besides its contents.
const VALUE_BYTES: usize = 32;

/// Text from the job file, as a number or a Boolean if that can be written back in the same way.
pub fn plain(text: &str) -> Dynamic {
    let number = text.parse::<Decimal>().ok().filter(|number| number.to_string() == text);
    match (number, text.parse::<i64>(), text.parse::<bool>()) {
        (Some(_), Ok(whole), _) => whole.into(),
        (Some(number), ..) => Dynamic::from(number),
        (.., Ok(truth)) => truth.into(),
        _ => text.into(),
    }
}

/// Makes the value independent of all others, and returns about how many bytes it takes. Fails unless it is
/// data throughout.
pub fn detach(value: &mut Dynamic) -> Outcome<usize> {
    detach_at(value, 0)
}

fn detach_at(value: &mut Dynamic, depth: usize) -> Outcome<usize> {
    if value.is_int() || value.is_unit() || value.is_float() || value.is_bool() || value.is_char() {
        return Ok(VALUE_BYTES);
    }
    if let Ok(text) = value.as_immutable_string_ref() {
        return Ok(VALUE_BYTES + text.len());
    }
    if value.is::<Decimal>() {
        return Ok(VALUE_BYTES + size_of::<Decimal>());
    }
    if let Ok(bytes) = value.as_blob_ref() {
        return Ok(VALUE_BYTES + bytes.len());
    }
    if depth == DEEPEST_NESTING {
        return Err(format!("a value that is kept may nest at most {DEEPEST_NESTING} levels").into());
    }
    if let Some(map) = value.read_lock::<Table>().map(|table| table.to_map()) {
        *value = map.into();
    }
    if let Ok(mut items) = value.as_array_mut() {
        return items.iter_mut().try_fold(VALUE_BYTES, |bytes, item| Ok(bytes + detach_at(item, depth + 1)?));
    }
    let mut map = value.as_map_mut().map_err(|_| "only data can be kept, and not a function, a status or `row`")?;
    map.iter_mut()
        .try_fold(VALUE_BYTES, |bytes, (key, item)| Ok(bytes + VALUE_BYTES + key.len() + detach_at(item, depth + 1)?))
}

/// A detached value as JSON, with what JSON lacks written as in the nested values of a CSV.
pub fn json(value: &Dynamic) -> String {
    let quoted = |text: &str| serde_json::Value::from(text).to_string();
    if let Ok(items) = value.as_array_ref() {
        format!("[{}]", items.iter().map(json).collect::<Vec<_>>().join(","))
    } else if let Ok(map) = value.as_map_ref() {
        let entries = map.iter().map(|(key, item)| format!("{}:{}", quoted(key), json(item)));
        format!("{{{}}}", entries.collect::<Vec<_>>().join(","))
    } else if let Some(number) = value.read_lock::<Decimal>() {
        number.to_string()
    } else if let Ok(bytes) = value.as_blob_ref() {
        quoted(&hexadecimal(&bytes))
    } else if let Ok(number) = value.as_float() {
        serde_json::Number::from_f64(number).map_or_else(|| quoted(&number.to_string()), |number| number.to_string())
    } else if value.is_unit() {
        "null".into()
    } else if value.is_int() || value.is_bool() {
        value.to_string()
    } else {
        quoted(&value.to_string())
    }
}

fn hexadecimal(bytes: &[u8]) -> String {
    bytes.iter().fold("0x".into(), |mut text, byte| {
        _ = write!(text, "{byte:02X}");
        text
    })
}

/// Any value as JSON.
pub fn to_json(mut value: Dynamic) -> Outcome<String> {
    detach(&mut value).map(|_| json(&value))
}
