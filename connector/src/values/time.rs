//! Dates and times from text: days since 1970, and microseconds.

use chrono::format::{Item, Parsed as Fields, StrftimeItems};
use chrono::{NaiveDate, NaiveTime, Timelike};

use super::{Miss, Parsed};

const MICROS_A_DAY: i64 = 86_400_000_000;

/// Whichever parts of an instant a text spells.
#[derive(Default)]
pub struct Moment {
    pub date: Option<NaiveDate>,
    pub time: Option<NaiveTime>,
    /// Seconds east of UTC.
    pub offset: Option<i32>,
    /// Whether there are digits past the microsecond.
    pub is_finer: bool,
    /// Whether it was given as seconds since 1970, which are in UTC without saying so.
    pub is_instant: bool,
}

pub type TimeFormat = Vec<Item<'static>>;

pub fn compile(format: &str) -> Option<TimeFormat> {
    StrftimeItems::new(format).parse_to_owned().ok()
}

impl Moment {
    /// ISO 8601: `2027-01-02`, `10:00:00.5`, `2027-01-02T10:00`, `2027-01-02 10:00:00 +05:30`.
    pub fn iso(text: &str) -> Option<Self> {
        let mut rest = text.as_bytes();
        let mut moment = Self::default();
        if rest.get(4) == Some(&b'-') {
            let (year, month, day) =
                (digits(&mut rest, b"", 4)?, digits(&mut rest, b"-", 2)?, digits(&mut rest, b"-", 2)?);
            moment.date = Some(NaiveDate::from_ymd_opt(year as i32, month, day)?);
            match rest {
                [] => return Some(moment),
                [b'T' | b' ', time @ ..] => rest = time,
                _ => return None,
            }
        }
        let (hour, minute) = (digits(&mut rest, b"", 2)?, digits(&mut rest, b":", 2)?);
        let (second, mut micros) = (digits(&mut rest, b":", 2), 0);
        if let (Some(_), [b'.', fraction @ ..]) = (second, rest) {
            let length = fraction.iter().take_while(|byte| byte.is_ascii_digit()).count();
            micros = digits(&mut rest, b".", length.clamp(1, 6))? * 10_u32.pow(6 - length.min(6) as u32);
            moment.is_finer = fraction[length.min(6)..length].iter().any(|&digit| digit != b'0');
            rest = &fraction[length..];
        }
        moment.time = Some(NaiveTime::from_hms_micro_opt(hour, minute, second.unwrap_or(0), micros)?);
        moment.offset = match rest.trim_ascii_start() {
            [] => None,
            b"Z" | b"UTC" => Some(0),
            [sign @ (b'+' | b'-'), offset @ ..] => {
                rest = offset;
                let hours = digits(&mut rest, b"", 2)?;
                let minutes = digits(&mut rest, b":", 2).or_else(|| digits(&mut rest, b"", 2)).unwrap_or(0);
                let seconds =
                    (rest.is_empty() && hours < 24 && minutes < 60).then_some(hours * 3600 + minutes * 60)? as i32;
                Some(if *sign == b'-' { -seconds } else { seconds })
            }
            _ => return None,
        };
        Some(moment)
    }

    pub fn formatted(text: &str, format: &TimeFormat) -> Option<Self> {
        let mut fields = Fields::new();
        chrono::format::parse(&mut fields, text, format.iter()).ok()?;
        if fields.timestamp().is_some() {
            let instant = fields.to_naive_datetime_with_offset(0).ok()?;
            return Some(Self { is_instant: true, ..Self::of(Some(instant.date()), Some(instant.time()), None)? });
        }
        // `%Y` takes `24` for the year 24.
        if fields.year().is_some_and(|year| year < 1000 && !text.contains(&format!("{year:04}"))) {
            return None;
        }
        // A month begins on its first day, and an hour on its first minute.
        if fields.month().is_some() && fields.day().is_none() {
            fields.set_day(1).ok()?;
        }
        if fields.minute().is_none() {
            fields.set_minute(0).ok()?;
        }
        let has_date = fields.month().or(fields.ordinal()).or(fields.isoweek()).is_some();
        let date = has_date.then(|| fields.to_naive_date()).transpose().ok()?;
        let time = fields.hour_mod_12().map(|_| fields.to_naive_time()).transpose().ok()?;
        Self::of(date, time, fields.offset())
    }

    fn of(date: Option<NaiveDate>, time: Option<NaiveTime>, offset: Option<i32>) -> Option<Self> {
        let nanos = time.map_or(0, |time| time.nanosecond());
        // No type here has room for a leap second.
        (nanos < 1_000_000_000).then_some(Self {
            date,
            time,
            offset,
            is_finer: !nanos.is_multiple_of(1000),
            is_instant: false,
        })
    }

    fn days(&self) -> Option<i32> {
        Some(self.date?.to_epoch_days())
    }

    fn micros_of_day(&self) -> i64 {
        self.time.map_or(0, |time| {
            i64::from(time.num_seconds_from_midnight()) * 1_000_000 + i64::from(time.nanosecond() / 1000)
        })
    }

    fn kept<T>(&self, value: T, is_whole: bool) -> Parsed<T> {
        if is_whole && !self.is_finer { Ok(value) } else { Err(Miss::Truncated(value)) }
    }

    pub fn date(&self) -> Parsed<i32> {
        self.kept(self.days().ok_or(Miss::Invalid)?, self.micros_of_day() == 0 && self.offset.is_none())
    }

    pub fn time(&self) -> Parsed<i64> {
        self.time.ok_or(Miss::Invalid)?;
        self.kept(self.micros_of_day(), self.date.is_none() && self.offset.is_none())
    }

    fn wall_clock(&self) -> Parsed<i64> {
        Ok(i64::from(self.days().ok_or(Miss::Invalid)?) * MICROS_A_DAY + self.micros_of_day())
    }

    pub fn timestamp(&self) -> Parsed<i64> {
        if self.offset.is_some() {
            return Err(Miss::Because("it has a zone, which needs timestamptz"));
        }
        self.kept(self.wall_clock()?, true)
    }

    pub fn timestamptz(&self) -> Parsed<i64> {
        let wall_clock = self.wall_clock()?;
        let offset =
            self.offset.or(self.is_instant.then_some(0)).ok_or(Miss::Because("it has no zone, such as Z or +01:00"))?;
        self.kept(wall_clock - i64::from(offset) * 1_000_000, true)
    }
}

/// Takes `before` and exactly `count` digits off the front, or nothing.
fn digits(rest: &mut &[u8], before: &[u8], count: usize) -> Option<u32> {
    let (digits, after) = rest.strip_prefix(before)?.split_at_checked(count)?;
    let value = digits
        .iter()
        .try_fold(0, |value, digit| digit.is_ascii_digit().then(|| value * 10 + u32::from(digit - b'0')))?;
    *rest = after;
    Some(value)
}
