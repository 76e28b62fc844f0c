//! Whole numbers, decimals and dates as text, eight digits at a time.

use chrono::NaiveDate;
use rowpump_job::{Error, Result};

/// No number, date or time has a longer text.
pub const LONGEST: usize = 47;
/// Room for such a text. What comes after the text may be overwritten too.
pub type Window = [u8; LONGEST + 1];

const ZEROS: u64 = u64::from_le_bytes(*b"00000000");
const EIGHT_DIGITS: u64 = 100_000_000;
const YEARS_1_TO_9999: std::ops::RangeInclusive<i32> = -719_162..=2_932_896;

const fn pair(number: usize) -> [u8; 2] {
    [b'0' + (number / 10) as u8, b'0' + (number % 10) as u8]
}

/// For each number below 10,000, its digits as four bytes of 0 to 9, the most significant in the lowest bits.
static FOURS: [u32; 10_000] = {
    let (mut fours, mut number) = ([0; 10_000], 0);
    while number < fours.len() {
        let digits = [(number / 1000) as u8, (number / 100 % 10) as u8, (number / 10 % 10) as u8, (number % 10) as u8];
        fours[number] = u32::from_le_bytes(digits);
        number += 1;
    }
    fours
};

/// `-03-01` and so on, for each day of a year that begins in March.
static MONTHS_AND_DAYS: [[u8; 8]; 366] = {
    let (mut texts, mut in_year) = ([[0; 8]; 366], 0);
    while in_year < texts.len() {
        let (months, in_month) = ((in_year * 5 + 2) / 153, (in_year * 5 + 2) % 153 / 5);
        let ([m1, m2], [d1, d2]) = (pair((months + 2) % 12 + 1), pair(in_month + 1));
        texts[in_year] = [b'-', m1, m2, b'-', d1, d2, 0, 0];
        in_year += 1;
    }
    texts
};

/// Eight bytes of 0 to 9, the most significant in the lowest bits.
#[inline(always)]
fn spread(value: u32) -> u64 {
    u64::from(FOURS[value as usize / 10_000]) | u64::from(FOURS[value as usize % 10_000]) << 32
}

/// Returns where the text ends, as all that write here do.
#[inline(always)]
pub fn put(text: &[u8], at: usize, out: &mut Window) -> usize {
    out[at..at + text.len()].copy_from_slice(text);
    at + text.len()
}

/// The value over ten to the `scale`, with that many digits after the point. The scale is at most 38.
#[inline(always)]
pub fn write_decimal(value: i128, scale: usize, out: &mut Window) -> usize {
    let (low, magnitude) = (value as i64, (value as i64).unsigned_abs());
    if value != low.into() || magnitude >= EIGHT_DIGITS || scale >= 8 {
        return write_long(value, scale, out);
    }
    out[0] = b'-';
    let (start, digits) = (usize::from(low < 0), spread(magnitude as u32));
    let leading_zeros = (digits | 1 << (8 * (7 - scale))).trailing_zeros() as usize / 8;
    if scale == 0 {
        return put(&((digits | ZEROS) >> (8 * leading_zeros)).to_le_bytes(), start, out) - leading_zeros;
    }
    // The point goes in before the text is stored, so that no store has to wait to learn its place.
    let (text, whole) = (digits | ZEROS, u64::MAX >> (8 * scale));
    let text = u128::from(text & whole | u64::from(b'.') << (8 * (8 - scale))) | u128::from(text & !whole) << 8;
    put(&(text >> (8 * leading_zeros % 64)).to_le_bytes(), start, out);
    start + 9 - leading_zeros
}

#[inline(never)]
fn write_long(value: i128, scale: usize, out: &mut Window) -> usize {
    let mut buffer = itoa::Buffer::new();
    let digits = match u64::try_from(value.unsigned_abs()) {
        Ok(short) => buffer.format(short),
        Err(_) => buffer.format(value.unsigned_abs()),
    };
    let (whole, fraction) = digits.as_bytes().split_at(digits.len().saturating_sub(scale));
    *out = [b'0'; _];
    out[0] = if value < 0 { b'-' } else { b'0' };
    let point = put(whole, usize::from(value < 0), out) + usize::from(whole.is_empty());
    out[point] = b'.';
    if scale == 0 { point } else { put(fraction, point + 1 + scale - fraction.len(), out) }
}

#[inline(always)]
pub fn write_date(days: i32, out: &mut Window) -> Result<usize> {
    if YEARS_1_TO_9999.contains(&days) { Ok(write_usual_date(days, out)) } else { write_far_date(days, out) }
}

#[cold]
fn write_far_date(days: i32, out: &mut Window) -> Result<usize> {
    let date = NaiveDate::from_epoch_days(days)
        .ok_or_else(|| Error::data(format!("the date {days} days from 1970 has no spelling")))?;
    Ok(put(date.to_string().as_bytes(), 0, out))
}

#[inline(always)]
fn write_usual_date(days: i32, out: &mut Window) -> usize {
    const MARCH_TO_DECEMBER: u32 = 306;
    // In quarter days since March of year 0, centuries and years have whole lengths.
    let quarters = (days + 719_468) as u32 * 4 + 3;
    let (century, in_century) = (quarters / 146_097, (quarters % 146_097) | 3);
    let in_year = in_century % 1461 / 4;
    let year = century * 100 + in_century / 1461 + u32::from(in_year >= MARCH_TO_DECEMBER);
    put(&(FOURS[year as usize] | ZEROS as u32).to_le_bytes(), 0, out);
    put(&MONTHS_AND_DAYS[in_year as usize], 4, out);
    "2027-01-02".len()
}

/// With no, three or six digits after the second. `None` outside the years 1 to 9999.
#[inline(always)]
pub fn write_timestamp(micros: i64, is_utc: bool, out: &mut Window) -> Option<usize> {
    let (days, of_day) = (micros.div_euclid(86_400_000_000) as i32, micros.rem_euclid(86_400_000_000) as u64);
    let after_date = YEARS_1_TO_9999.contains(&days).then(|| write_usual_date(days, out))?;
    let (seconds, fraction) = (of_day / 1_000_000, of_day % 1_000_000);
    let [[h1, h2], [m1, m2], [s1, s2]] =
        [seconds / 3600, seconds / 60 % 60, seconds % 60].map(|part| pair(part as usize));
    let mut end = put(&[b'T', h1, h2, b':', m1, m2, b':', s1, s2], after_date, out);
    if fraction > 0 {
        put(&((spread(fraction as u32) | ZEROS) >> 16 << 8 | u64::from(b'.')).to_le_bytes(), end, out);
        end += if fraction.is_multiple_of(1000) { 4 } else { 7 };
    }
    out[end] = b'Z';
    Some(end + usize::from(is_utc))
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    fn written(write: impl Fn(&mut Window) -> usize) -> String {
        let mut window = [b'?'; _];
        let length = write(&mut window);
        String::from_utf8(window[..length].into()).unwrap()
    }

    #[test]
    fn numbers_are_written_as_the_standard_library_writes_their_parts() {
        let mut random = StdRng::seed_from_u64(5);
        for round in 0..100_000 {
            let [digits, scale] = [(); 2].map(|()| random.random_range(0..if round % 4 == 0 { 39 } else { 10 }));
            let value = random.random_range(-(10_i128.pow(digits))..=10_i128.pow(digits));
            let (sign, unit, scale) = (if value < 0 { "-" } else { "" }, 10_i128.pow(scale), scale as usize);
            let fraction = if scale > 0 { format!(".{:0scale$}", value.abs() % unit) } else { String::new() };
            let plain = format!("{sign}{}{fraction}", value.abs() / unit);
            assert_eq!(written(|out| write_decimal(value, scale, out)), plain);
        }
    }

    #[test]
    fn timestamps_are_written_as_chrono_writes_them() {
        let mut random = StdRng::seed_from_u64(6);
        for _ in 0..20_000 {
            let unit = *[1, 1000, 1_000_000].choose(&mut random).unwrap();
            let micros = random.random_range(-62_000_000_000_000_000..253_000_000_000_000_000) / unit * unit;
            let quick = written(|out| write_timestamp(micros, true, out).unwrap());
            let plain = chrono::DateTime::from_timestamp_micros(micros).unwrap();
            assert_eq!(quick, plain.to_rfc3339_opts(chrono::SecondsFormat::AutoSi, true));
        }
    }

    #[test]
    fn dates_are_written_as_the_calendar_has_them() {
        for days in (-720_000..2_934_000).step_by(23).chain(-1000..12_000) {
            let quick = written(|out| write_date(days, out).unwrap());
            assert_eq!(quick, NaiveDate::from_epoch_days(days).unwrap().to_string());
        }
    }
}
