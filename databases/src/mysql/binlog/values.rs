//! From values as tables store them, which is how the log has them, to what a query would get.

use chrono::{DateTime, Datelike, Timelike};
use mysql_async::prelude::Queryable;
use mysql_async::{Row, Value};
use mysql_common::binlog::decimal::Decimal;
use mysql_common::binlog::misc::{datetime_from_packed, time_from_packed};
use rowpump_job::Result;

use super::{damaged, json};
use crate::changes::next_value;
use crate::column::Column;
use crate::mysql::MySql;
use crate::mysql::decode::Decoder;
use crate::mysql::insert::VALUE_HEADER_BYTES;
use crate::mysql::types::{COLLATE, Declared};
use crate::session::{Fetched, Form};

const SPELLED_AT_ONCE: usize = 256;
const UNLIKE_ASCII: [&str; 6] = ["ucs2", "utf16", "utf16le", "utf32", "swe7", "sjis"];
/// In a packed time, the microseconds have this many bits.
const FRACTION_BITS: u32 = 24;

pub fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |all, &next| all << 8 | u64::from(next))
}

fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |all, &next| all << 8 | u64::from(next))
}

/// Takes the first value off each row.
pub fn take_column(session: &mut MySql, column: &Column, form: Form, rows: &mut [&[u8]]) -> Result<Fetched> {
    let stored = Stored::of(column);
    let take = |rest: &mut &[u8]| next_value(rest)?.map_or(Some(Value::NULL), |bytes| stored.value(bytes));
    let mut values: Vec<Value> = rows.iter_mut().map(take).collect::<Option<_>>().ok_or(()).map_err(damaged)?;
    if let Some((spelling, keeps_ascii)) = stored.spelling() {
        let is_due = |value: &&mut Value| matches!(value, Value::Bytes(bytes) if !(keeps_ascii && bytes.is_ascii()));
        spell(session, &spelling, values.iter_mut().filter(is_due).collect())?;
    }
    let mut decoder = Decoder::new(column, form);
    for (row, value) in values.into_iter().enumerate() {
        decoder.push(row, value);
    }
    decoder.finish()
}

/// Has the server make text of bytes, so that it is the same as a copy gets. It takes any parameter for UTF-8.
fn spell(session: &mut MySql, spelling: &str, mut values: Vec<&mut Value>) -> Result<()> {
    let digits =
        values.iter().map(|value| if let Value::Bytes(own) = value { hex::encode(own) } else { String::new() });
    let digits: Vec<String> = digits.collect();
    let (sql, mut left) = (format!("SELECT {}", [spelling; SPELLED_AT_ONCE].join(", ")), 0..values.len());
    while !left.is_empty() {
        let part = session.take_packet(&mut left, SPELLED_AT_ONCE, |at| VALUE_HEADER_BYTES + digits[at].len())?;
        let mut given: Vec<Value> = digits[part.clone()].iter().map(Value::from).collect();
        given.resize(SPELLED_AT_ONCE, Value::NULL);
        let texts: Option<Row> = session.connection.wait(async |client| client.exec_first(&sql, given).await)?;
        for (value, text) in values[part].iter_mut().zip(texts.ok_or(()).map_err(damaged)?.unwrap_raw()) {
            **value = text.filter(|text| *text != Value::NULL).ok_or(()).map_err(damaged)?;
        }
    }
    Ok(())
}

struct Stored<'a> {
    declared: Declared<'a>,
    column: &'a Column,
    is_unsigned: bool,
    fills_with_zeros: bool,
}

impl<'a> Stored<'a> {
    fn of(column: &'a Column) -> Self {
        let [is_unsigned, fills_with_zeros] = [" unsigned", " zerofill"].map(|word| column.declared.contains(word));
        Self { declared: Declared::of(column), column, is_unsigned, fills_with_zeros }
    }

    /// What makes text of a [`value`](Self::value) that is not yet that, and whether it leaves ASCII as it is.
    fn spelling(&self) -> Option<(String, bool)> {
        match self.declared.name {
            "enum" | "set" => None,
            name @ ("inet4" | "inet6") => Some((format!("CAST(unhex(?) AS {name})"), false)),
            _ => {
                let set = self.column.declared.rsplit_once(COLLATE)?.1.split('_').next()?;
                let spelling = format!("CONVERT(unhex(?) USING {set})");
                (!set.starts_with("utf8")).then_some((spelling, !UNLIKE_ASCII.contains(&set)))
            }
        }
    }

    fn value(&self, bytes: &[u8]) -> Option<Value> {
        let (Declared { name, size, scale }, labels) = (&self.declared, &self.column.labels);
        // The log leaves out trailing zeros.
        let padded = |length: usize| [bytes, &vec![0; length.saturating_sub(bytes.len())]].concat();
        Some(match *name {
            "tinyint" | "smallint" | "mediumint" | "int" | "bigint" if self.is_unsigned => {
                Value::UInt(little_endian(bytes))
            }
            "tinyint" | "smallint" | "mediumint" | "int" | "bigint" => {
                let unused = u64::BITS.checked_sub(8 * bytes.len() as u32)?;
                Value::Int(little_endian(bytes).cast_signed().checked_shl(unused)? >> unused)
            }
            "float" => Value::Float(f32::from_le_bytes(bytes.try_into().ok()?)),
            "double" => Value::Double(f64::from_le_bytes(bytes.try_into().ok()?)),
            "decimal" => {
                let (digits, places) = ((*size)? as usize, (*scale)? as usize);
                let width = if self.fills_with_zeros { digits + usize::from(places > 0) } else { 0 };
                format!("{:0>width$}", Decimal::read_bin(bytes, digits, places, false).ok()?.to_string()).into()
            }
            "year" => Value::UInt(Some(little_endian(bytes)).filter(|&year| year > 0).map_or(0, |year| 1900 + year)),
            "date" => {
                let date = little_endian(bytes);
                Value::Date((date >> 9) as u16, (date >> 5 & 15) as u8, (date & 31) as u8, 0, 0, 0, 0)
            }
            "time" => time_from_packed(packed(bytes, 3)?),
            "datetime" => datetime_from_packed(packed(bytes, 5)?),
            "timestamp" => instant(bytes)?,
            // One that is no label is empty.
            "enum" => little_endian(bytes)
                .checked_sub(1)
                .map_or(Some(""), |at| labels.get(at as usize).map(|own| &**own))?
                .into(),
            "set" => {
                let members = labels.iter().zip(0..u64::BITS).filter(|(_, bit)| little_endian(bytes) >> bit & 1 == 1);
                members
                    .map(|(label, _)| &**label)
                    .skip_while(|label| label.is_empty())
                    .collect::<Vec<_>>()
                    .join(",")
                    .into()
            }
            "json" => json::text(bytes)?.into(),
            "binary" => padded((*size)? as usize).into(),
            "inet4" => padded(4).into(),
            "inet6" => padded(16).into(),
            "uuid" => uuid::Uuid::from_slice(&padded(16)).ok()?.to_string().into(),
            _ => bytes.into(),
        })
    }
}

/// Each byte of a fraction is worth two digits.
fn micros(fraction: u64, bytes: usize) -> Option<u64> {
    Some(fraction * 100_u64.pow(3_u32.checked_sub(bytes as u32)?))
}

/// A time is stored as one number with its fraction, and with an offset that makes it positive.
fn packed(bytes: &[u8], whole_bytes: usize) -> Option<i64> {
    let fraction_bytes = bytes.len().checked_sub(whole_bytes).filter(|&count| count <= 3)?;
    let signed = big_endian(bytes).wrapping_sub(1 << (8 * bytes.len() - 1)).cast_signed();
    let (size, bits) = (signed.unsigned_abs(), 8 * fraction_bytes);
    let unsigned = (size >> bits << FRACTION_BITS) + micros(size % (1 << bits), fraction_bytes)?;
    signed.signum().checked_mul(unsigned.try_into().ok()?)
}

/// In UTC, as the sessions are.
fn instant(bytes: &[u8]) -> Option<Value> {
    let (seconds, fraction) = bytes.split_first_chunk()?;
    let (seconds, micros) = (
        u32::from_be_bytes(*seconds),
        micros(big_endian(fraction.get(..fraction.len().min(3))?), fraction.len())? as u32,
    );
    let time = DateTime::from_timestamp(seconds.into(), 0)?;
    let [month, day, hour, minute, second] =
        [time.month(), time.day(), time.hour(), time.minute(), time.second()].map(|own| own as u8);
    Some(match (seconds, micros) {
        (0, 0) => Value::Date(0, 0, 0, 0, 0, 0, 0),
        _ => Value::Date(time.year() as u16, month, day, hour, minute, second, micros),
    })
}
