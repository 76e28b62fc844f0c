//! `parse_date(text, order)`: a moment in any of the spellings that Windows reads.

use std::sync::Arc;

use arrow::array::{AsArray, TimestampMicrosecondArray};
use arrow::datatypes::{DataType, TimeUnit};
use chrono::{Month, NaiveDate, NaiveDateTime, NaiveTime};
use datafusion::common::{exec_datafusion_err, exec_err};
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf};
use rowpump_connector::excerpt;

/// As in Windows, `29` is 2029 and `30` is 1930.
const CUTOFF: u32 = 30;

pub fn function() -> ScalarUDF {
    let apply = |arguments: &[ColumnarValue]| {
        let arrays = ColumnarValue::values_to_arrays(arguments)?;
        let rows = arrays[0].as_string::<i32>().iter().zip(arrays[1].as_string::<i32>());
        let moments = rows.map(|(text, order)| match (text.map(str::trim), order) {
            (None | Some(""), _) => Ok(None),
            (Some(text), Some(order @ ("mdy" | "dmy"))) => match moment(text, order == "dmy") {
                Some(moment) => Ok(Some(moment.and_utc().timestamp_micros())),
                None => Err(exec_datafusion_err!("{} is not a date in the order '{order}'", excerpt(text))),
            },
            _ => exec_err!("the order of `parse_date` is 'mdy' or 'dmy'"),
        });
        Ok(ColumnarValue::Array(Arc::new(moments.collect::<Result<TimestampMicrosecondArray, _>>()?)))
    };
    let result = DataType::Timestamp(TimeUnit::Microsecond, None);
    create_udf("parse_date", vec![DataType::Utf8; 2], result, Volatility::Immutable, Arc::new(apply))
}

fn moment(text: &str, is_day_first: bool) -> Option<NaiveDateTime> {
    let Some((before, _)) = text.split_once(':') else { return Some(date(text, is_day_first)?.into()) };
    let (day, clock) = text.split_at(before.trim_end_matches(|letter: char| letter.is_ascii_digit()).len());
    let formats = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p"];
    let time = formats.iter().find_map(|format| NaiveTime::parse_from_str(clock, format).ok())?;
    let moment = date(day.strip_suffix('T').unwrap_or(day), is_day_first)?.and_time(time);
    Some(moment).filter(|moment| moment.and_utc().timestamp_subsec_nanos() % 1000 == 0)
}

fn date(text: &str, is_day_first: bool) -> Option<NaiveDate> {
    let parts: Vec<&str> = text.split(['/', '-', '.', ',', ' ']).filter(|part| !part.is_empty()).collect();
    let is_name = |part: &str| part.starts_with(char::is_alphabetic);
    let (year, month, day) = match parts[..] {
        [digits] if digits.len() == 8 => (digits.get(..4)?, digits.get(4..6)?, digits.get(6..)?),
        [year, month, day] if year.len() == 4 && !is_name(year) => (year, month, day),
        [day, month, year] if is_name(month) || (is_day_first && !is_name(day)) => (year, month, day),
        [month, day, year] => (year, month, day),
        _ => return None,
    };
    let year = match (year.parse::<u32>().ok()?, year.len()) {
        (year, 2) => year + if year < CUTOFF { 2000 } else { 1900 },
        (year, 4) => year,
        _ => return None,
    };
    let month = month.parse().ok().or_else(|| Some(month.parse::<Month>().ok()?.number_from_month()))?;
    NaiveDate::from_ymd_opt(year as i32, month, day.parse().ok()?)
}
