//! Debezium's encodings, spelled out as the JSON that [`rowpump_connector::values`] reads.

use arrow::datatypes::i256;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE, Engine};
use chrono::{Datelike, NaiveDate};

use super::encoding::Unit;
use super::value::Value;

const SECONDS_A_DAY: i64 = 86_400;
/// PostgreSQL's, which is the largest.
const LARGEST_SCALE: u32 = 16_383;

type Spelled<T = ()> = Result<T, &'static str>;

pub fn bytes(value: Value) -> Spelled<Vec<u8>> {
    let text = value.text().filter(|_| value.is_string()).ok_or("is not base64")?;
    BASE64_STANDARD.decode(&*text).or_else(|_| BASE64_URL_SAFE.decode(&*text)).map_err(|_| "is not base64")
}

pub fn binary(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(b"\"0x");
    out.extend(bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]).map(|half| b"0123456789abcdef"[half as usize]));
    out.push(b'"');
}

/// Debezium leaves out leading zeros, which only a column of a fixed `length` can be given back.
pub fn bits(bytes: &[u8], length: i32, out: &mut Vec<u8>) {
    let digits: String = bytes.iter().map(|byte| format!("{byte:08b}")).collect();
    let width = u16::try_from(length).map_or(1, usize::from);
    out.extend_from_slice(format!("\"{:0>width$}\"", digits.trim_start_matches('0')).as_bytes());
}

/// From the two's complement of its digits, with the highest byte first.
pub fn decimal(bytes: &[u8], scale: i32, out: &mut Vec<u8>) -> Spelled {
    let is_negative = *bytes.first().ok_or("holds no number")? >= 0x80;
    let mut extended = [if is_negative { 0xff } else { 0 }; 32];
    let start = extended.len().checked_sub(bytes.len()).filter(|_| scale.unsigned_abs() <= LARGEST_SCALE);
    extended[start.ok_or("has more digits than can be read, which are 76")?..].copy_from_slice(bytes);
    let number = i256::from_be_bytes(extended);
    let written = number.to_i128().map_or_else(|| number.to_string(), |short| short.to_string());
    let (digits, places) = (written.trim_start_matches('-').as_bytes(), scale.max(0) as usize);
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(places));
    out.extend(is_negative.then_some(b'-'));
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    if scale > 0 {
        out.push(b'.');
        out.resize(out.len() + places - fraction.len(), b'0');
        out.extend_from_slice(fraction);
    } else if whole != b"0" {
        out.resize(out.len() + scale.unsigned_abs() as usize, b'0');
    }
    Ok(())
}

pub fn date(days: i64, out: &mut Vec<u8>) -> Spelled {
    out.push(b'"');
    day(days, out)?;
    out.push(b'"');
    Ok(())
}

/// MySQL's times can be negative, or longer than a day. Only text takes those.
pub fn time(count: i64, unit: Unit, out: &mut Vec<u8>) {
    out.push(b'"');
    out.extend((count < 0).then_some(b'-'));
    clock(count.unsigned_abs(), unit, out);
    out.push(b'"');
}

pub fn timestamp(count: i64, unit: Unit, is_zoned: bool, out: &mut Vec<u8>) -> Spelled {
    let in_a_day = SECONDS_A_DAY * 10_i64.pow(unit.digits());
    out.push(b'"');
    day(count.div_euclid(in_a_day), out)?;
    out.push(b'T');
    clock(count.rem_euclid(in_a_day).unsigned_abs(), unit, out);
    out.extend_from_slice(if is_zoned { b"Z\"" } else { b"\"" });
    Ok(())
}

/// Whichever of a date, a time and an offset the object has.
pub fn parts(value: Value, out: &mut Vec<u8>) -> Spelled {
    let keys = ["year", "month", "day", "hour", "minute", "second", "nanos", "offsetSeconds"];
    let parts = value.parts(keys).unwrap_or([Value::NULL; 8]);
    let [year, month, day, hour, minute, second, nanos, offset] = parts.map(Value::number::<i32>);
    let date = year.zip(month).zip(day).map(|((year, month), day)| format!("{year:04}-{month:02}-{day:02}"));
    let time = hour.zip(minute).zip(second).map(|((hour, minute), second)| {
        let zone = offset.and_then(chrono::FixedOffset::east_opt).map(|offset| offset.to_string());
        format!("{hour:02}:{minute:02}:{second:02}.{:09}{}", nanos.unwrap_or(0), zone.unwrap_or_default())
    });
    let text = date.into_iter().chain(time).reduce(|date, time| format!("{date}T{time}"));
    out.extend_from_slice(format!("\"{}\"", text.ok_or("has the parts of no date or time")?).as_bytes());
    Ok(())
}

fn day(days: i64, out: &mut Vec<u8>) -> Spelled {
    let date = i32::try_from(days).ok().and_then(NaiveDate::from_epoch_days);
    let date = date.filter(|date| (0..=9999).contains(&date.year()));
    let date = date.ok_or("is infinity, or a time outside the years 0 to 9999")?;
    padded(date.year() as u64, 4, out);
    for part in [date.month(), date.day()] {
        out.push(b'-');
        padded(part.into(), 2, out);
    }
    Ok(())
}

fn clock(count: u64, unit: Unit, out: &mut Vec<u8>) {
    let in_a_second = 10_u64.pow(unit.digits());
    let (seconds, fraction) = (count / in_a_second, count % in_a_second);
    padded(seconds / 3600, 2, out);
    for part in [seconds / 60 % 60, seconds % 60] {
        out.push(b':');
        padded(part, 2, out);
    }
    if fraction > 0 {
        out.push(b'.');
        padded(fraction, unit.digits(), out);
    }
}

/// In at least so many digits.
fn padded(mut number: u64, width: u32, out: &mut Vec<u8>) {
    let start = out.len();
    out.resize(start + width.max(number.checked_ilog10().unwrap_or(0) + 1) as usize, b'0');
    for digit in out[start..].iter_mut().rev() {
        *digit += (number % 10) as u8;
        number /= 10;
    }
}
