//! How Debezium wrote a column's values: as their schema says, or as a declared type and the values suggest.

use std::ops::RangeInclusive;

use rowpump_connector::excerpt;
use rowpump_job::{Column, Type};
use serde::{Deserialize, Serialize};

use super::spelling;
use super::value::Value;
use crate::json::cursor::Kind;

/// The milliseconds from 1970 to 1980 and to 2200. As a finer unit they would all be in the first weeks of 1970.
const TELLING_INSTANTS: RangeInclusive<u64> = 315_532_800_000..=7_258_118_400_000;
/// From one o'clock on. As a finer unit they would all be within 87 seconds of midnight.
const TELLING_CLOCKS: RangeInclusive<u64> = 3_600_000..=86_400_000;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Encoding {
    /// Only a declared type can say that it means more than it seems to.
    Unstated,
    Plain,
    /// A string, which is not a decimal's bytes.
    Text,
    /// JSON inside a string.
    Json,
    Bytes,
    /// Bytes, with the last bits first.
    Bits {
        length: i32,
    },
    /// The bytes of an integer, unless the converter has `decimal.format=NUMERIC`.
    Decimal {
        scale: i32,
    },
    /// Those bytes as the `value` of an object, beside their `scale`.
    ScaledDecimal,
    /// Since 1970.
    Days,
    Instant(Unit),
    /// Since midnight.
    Clock(Unit),
    /// ISO 8601, with a `Z` that means nothing.
    Iso,
    /// An object with a `year`, a `month` and so on.
    Parts,
    List(Box<Encoding>),
    /// The schemas differ, so an event without one cannot be read.
    Several,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Unit {
    Second,
    Milli,
    Micro,
    Nano,
}

impl Unit {
    const ALL: [Self; 4] = [Self::Second, Self::Milli, Self::Micro, Self::Nano];

    /// The `format` of a column of such counts.
    pub fn format(self) -> &'static str {
        ["%s", "%s%3f", "%s%6f", "%s%9f"][self as usize]
    }

    pub fn of(column: &Column) -> Option<Self> {
        Self::ALL.into_iter().find(|unit| column.format.as_deref() == Some(unit.format()))
    }

    pub fn name(self) -> &'static str {
        ["seconds", "milliseconds", "microseconds", "nanoseconds"][self as usize]
    }

    /// The digits of a second's fraction.
    pub fn digits(self) -> u32 {
        self as u32 * 3
    }
}

/// What a declared column's values have shown of themselves, which decides those that could be read in two ways.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Clues {
    /// A bit for each unit that some count is likely to be in.
    units: u8,
    has_base64: bool,
    has_numerals: bool,
}

impl Clues {
    pub fn join(&mut self, other: Self) {
        self.units |= other.units;
        self.has_base64 |= other.has_base64;
        self.has_numerals |= other.has_numerals;
    }

    pub fn unit(self) -> Option<Unit> {
        Unit::ALL.into_iter().find(|&unit| self.units == 1 << unit as u8)
    }

    fn unit_of(&mut self, count: Value, telling: RangeInclusive<u64>) -> Result<Unit, String> {
        let size = count.number::<i64>().map(i64::unsigned_abs);
        for (unit, in_a_milli) in [(Unit::Milli, 1), (Unit::Micro, 1000), (Unit::Nano, 1_000_000)] {
            self.units |= u8::from(size.is_some_and(|size| telling.contains(&(size / in_a_milli)))) << unit as u8;
        }
        self.unit().or((size == Some(0)).then_some(Unit::Second)).ok_or_else(|| {
            let [milli, micro, nano] = [Unit::Milli, Unit::Micro, Unit::Nano].map(Unit::format);
            let advice = format!("give the column the `format` \"{milli}\", \"{micro}\" or \"{nano}\"");
            format!("could be milliseconds, microseconds or nanoseconds; {advice}")
        })
    }

    fn is_base64(&mut self, string: Value) -> Result<bool, String> {
        let is_in_numeral = |byte: &u8| byte.is_ascii_digit() || b"+-.".contains(byte);
        let is_numeral = string.inside().iter().all(is_in_numeral);
        match (spelling::bytes(string).is_ok(), is_numeral) {
            (true, false) => self.has_base64 = true,
            (false, true) => self.has_numerals = true,
            (false, false) => return Ok(false),
            (true, true) if string.inside().is_empty() => return Ok(false),
            (true, true) if self.has_base64 || self.has_numerals => {}
            (true, true) => {
                let advice = "if the connector has `decimal.handling.mode=string`, declare `text` and add a `convert`";
                return Err(format!("could be a number's digits or its base64; {advice}"));
            }
        }
        Ok(!self.has_numerals)
    }
}

/// One column, as its values are spelled out.
pub struct Speller<'a> {
    pub declared: Option<&'a Column>,
    pub clues: &'a mut Clues,
}

impl Speller<'_> {
    /// Appends the value as the JSON reader takes it, or says why it cannot be read.
    #[inline]
    pub fn write(&mut self, value: Value, encoding: &Encoding, out: &mut Vec<u8>) -> Result<(), String> {
        let seems_plain = matches!(encoding, Encoding::Unstated | Encoding::Plain | Encoding::Text);
        if value.is_null() || (seems_plain && self.declared.is_none()) {
            out.extend_from_slice(value.written);
            return Ok(());
        }
        self.spell(value, encoding, out)
            .map_err(|cause| format!("{} {cause}", excerpt(&String::from_utf8_lossy(value.inside()))))
    }

    fn spell(&mut self, value: Value, encoding: &Encoding, out: &mut Vec<u8>) -> Result<(), String> {
        let wanted = self.declared.map(|column| column.kind);
        let wants_number = wanted.is_some_and(Type::is_numeric);
        match encoding {
            _ if value.is_null() => out.extend_from_slice(value.written),
            Encoding::Unstated => {
                let suggested = self.suggested(value)?;
                self.spell(value, &suggested, out)?
            }
            Encoding::Text if wanted == Some(Type::Binary) => self.spell(value, &Encoding::Unstated, out)?,
            // A delete that has only its key has this for a column that is NOT NULL.
            Encoding::Json if value.inside().is_empty() => out.extend_from_slice(Value::NULL.written),
            Encoding::Bytes => spelling::binary(&spelling::bytes(value)?, out),
            Encoding::Bits { length } => {
                let bytes: Vec<u8> = spelling::bytes(value)?.into_iter().rev().collect();
                match wanted {
                    Some(Type::Binary) => spelling::binary(&bytes, out),
                    _ if wants_number => spelling::decimal(&[&[0], &bytes[..]].concat(), 0, out)?,
                    _ => spelling::bits(&bytes, *length, out),
                }
            }
            Encoding::Decimal { scale } if value.is_string() => {
                spelling::decimal(&spelling::bytes(value)?, *scale, out)?
            }
            Encoding::ScaledDecimal if value.kind == Kind::Nested => {
                let parts = value.parts(["scale", "value"]).and_then(|[scale, value]| Some((scale.number()?, value)));
                let (scale, value) = parts.ok_or("is not a decimal's `scale` and `value`")?;
                spelling::decimal(&spelling::bytes(value)?, scale, out)?
            }
            Encoding::Days if !wants_number => spelling::date(count(value)?, out)?,
            Encoding::Instant(unit) if !wants_number => {
                spelling::timestamp(count(value)?, *unit, wanted == Some(Type::TimestampTz), out)?
            }
            Encoding::Clock(unit) if !wants_number => spelling::time(count(value)?, *unit, out),
            Encoding::Iso if wanted != Some(Type::TimestampTz) && value.written.ends_with(b"Z\"") => {
                out.extend_from_slice(&value.written[..value.written.len() - 2]);
                out.push(b'"');
            }
            Encoding::Parts => spelling::parts(value, out)?,
            Encoding::List(item) => self.list(value, item, out)?,
            Encoding::Several => return Err("has no schema, and those of other events differ on how to read it".into()),
            _ => out.extend_from_slice(value.written),
        }
        Ok(())
    }

    fn list(&mut self, value: Value, item: &Encoding, out: &mut Vec<u8>) -> Result<(), String> {
        let mut cursor = value.cursor();
        if cursor.peek() != b'[' {
            return Err("is not an array".into());
        }
        out.push(b'[');
        let mut has_more = cursor.enter(b']');
        while has_more {
            self.spell(Value::take(&mut cursor).map_err(|flaw| flaw.to_string())?, item, out)?;
            has_more = cursor.has_more(b']') == Ok(true);
            out.extend(has_more.then_some(b','));
        }
        out.push(b']');
        Ok(())
    }

    /// How Debezium would have come to write this value for the declared type.
    fn suggested(&mut self, value: Value) -> Result<Encoding, String> {
        let Some(column) = self.declared else { return Ok(Encoding::Plain) };
        let given = Unit::of(column);
        let is_count = given.is_some() || (value.kind == Kind::Number && column.format.is_none());
        let mut unit = |telling| given.map_or_else(|| self.clues.unit_of(value, telling), Ok);
        Ok(match column.kind {
            Type::Date if is_count => given.map_or(Encoding::Days, Encoding::Instant),
            Type::Time if is_count => Encoding::Clock(unit(TELLING_CLOCKS)?),
            Type::Timestamp | Type::TimestampTz if is_count => Encoding::Instant(unit(TELLING_INSTANTS)?),
            Type::Decimal { scale, .. } if value.is_string() && self.clues.is_base64(value)? => {
                Encoding::Decimal { scale: scale.into() }
            }
            Type::Binary if seems_hexadecimal(value.inside()) => {
                return Err("could be base64 or hexadecimal; for the latter, declare `text`".into());
            }
            Type::Binary => Encoding::Bytes,
            Type::Json => Encoding::Json,
            kind if kind.is_numeric() => Encoding::ScaledDecimal,
            _ => Encoding::Plain,
        })
    }
}

fn count(value: Value) -> Result<i64, &'static str> {
    value.number().ok_or("is not a whole number of 64 bits")
}

/// Base64 would do this by chance once in four billion times.
fn seems_hexadecimal(text: &[u8]) -> bool {
    text.len() >= 16 && text.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}
