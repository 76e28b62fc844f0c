//! Whole numbers, decimals and dates as text, eight digits at a time.

use chrono::NaiveDate;
use rowpump_job::{Error, Result};

const ZEROS: u64 = u64::from_le_bytes(*b"00000000");
const EIGHT_DIGITS: u64 = 100_000_000;
const YEARS_1_TO_9999: std::ops::RangeInclusive<i32> = -719_162..=2_932_896;

/// Eight bytes of 0 to 9, the most significant in the lowest bits.
#[inline(always)]
fn spread(value: u64) -> u64 {
    let fours = (value / 10_000) | ((value % 10_000) << 32);
    let hundreds = ((fours * 10_486) >> 20) & 0x0000_007f_0000_007f;
    let pairs = hundreds | ((fours - hundreds * 100) << 16);
    let tens = ((pairs * 103) >> 10) & 0x000f_000f_000f_000f;
    tens | ((pairs - tens * 10) << 8)
}

#[inline(always)]
fn push_first(word: u64, count: usize, out: &mut Vec<u8>) {
    let end = out.len() + count;
    out.extend_from_slice(&word.to_le_bytes());
    out.truncate(end);
}

/// The value over ten to the `scale`, with that many digits after the point.
#[inline(always)]
pub fn write_decimal(value: i128, scale: usize, out: &mut Vec<u8>) {
    if value < 0 {
        out.push(b'-');
    }
    if value.unsigned_abs() >= EIGHT_DIGITS.into() || scale >= 8 {
        return write_long(value.unsigned_abs(), scale, out);
    }
    let digits = spread(value.unsigned_abs() as u64);
    let leading_zeros = (digits.trailing_zeros() as usize / 8).min(7 - scale);
    push_first((digits | ZEROS) >> (8 * leading_zeros), 8 - scale - leading_zeros, out);
    if scale > 0 {
        push_first((digits | ZEROS) >> (8 * (8 - scale)) << 8 | u64::from(b'.'), scale + 1, out);
    }
}

#[inline(never)]
fn write_long(magnitude: u128, scale: usize, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let digits = match u64::try_from(magnitude) {
        Ok(short) => buffer.format(short),
        Err(_) => buffer.format(magnitude),
    };
    let (whole, fraction) = digits.as_bytes().split_at(digits.len().saturating_sub(scale));
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    if scale > 0 {
        out.push(b'.');
        out.extend(std::iter::repeat_n(b'0', scale - fraction.len()).chain(fraction.iter().copied()));
    }
}

#[inline(always)]
pub fn write_date(days: i32, out: &mut Vec<u8>) -> Result<()> {
    if !YEARS_1_TO_9999.contains(&days) {
        let date = NaiveDate::from_epoch_days(days)
            .ok_or_else(|| Error::data(format!("the date {days} days from 1970 has no spelling")))?;
        out.extend(date.to_string().bytes());
        return Ok(());
    }
    // In quarter days since March of year 0, centuries and years have whole lengths.
    let quarters = (days + 719_468) as u32 * 4 + 3;
    let (century, in_century) = (quarters / 146_097, (quarters % 146_097) | 3);
    let (year, in_year) = (century * 100 + in_century / 1461, in_century % 1461 / 4);
    let (months, in_month) = ((in_year * 5 + 2) / 153, (in_year * 5 + 2) % 153 / 5);
    let (year, month) = if months < 10 { (year, months + 3) } else { (year + 1, months - 9) };
    let [y1, y2, y3, y4, m1, m2, d1, d2] =
        (spread((year * 10_000 + month * 100 + in_month + 1).into()) | ZEROS).to_le_bytes();
    out.extend_from_slice(&[y1, y2, y3, y4, b'-', m1, m2, b'-', d1, d2]);
    Ok(())
}

/// With no, three or six digits after the second. `false`, with nothing written, outside the years 1 to 9999.
#[inline(always)]
pub fn write_timestamp(micros: i64, is_utc: bool, out: &mut Vec<u8>) -> bool {
    let (days, of_day) = (micros.div_euclid(86_400_000_000) as i32, micros.rem_euclid(86_400_000_000) as u64);
    if !YEARS_1_TO_9999.contains(&days) || write_date(days, out).is_err() {
        return false;
    }
    let (seconds, fraction) = (of_day / 1_000_000, of_day % 1_000_000);
    let [_, _, h1, h2, m1, m2, s1, s2] =
        (spread(seconds / 3600 * 10_000 + seconds / 60 % 60 * 100 + seconds % 60) | ZEROS).to_le_bytes();
    out.extend_from_slice(&[b'T', h1, h2, b':', m1, m2, b':', s1, s2]);
    if fraction > 0 {
        let digits = (spread(fraction) | ZEROS) >> 16 << 8 | u64::from(b'.');
        push_first(digits, if fraction.is_multiple_of(1000) { 4 } else { 7 }, out);
    }
    out.extend(is_utc.then_some(b'Z'));
    true
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn short_numbers_are_written_as_long_ones_are() {
        let mut random = StdRng::seed_from_u64(5);
        for _ in 0..100_000 {
            let (digits, scale) = (random.random_range(0..10), random.random_range(0..9));
            let value = random.random_range(0..10_i128.pow(digits) + 1);
            let (mut quick, mut plain) = (Vec::new(), Vec::new());
            write_decimal(value, scale, &mut quick);
            write_long(value as u128, scale, &mut plain);
            assert_eq!(quick, plain, "{value} at scale {scale}");
        }
    }

    #[test]
    fn timestamps_are_written_as_chrono_writes_them() {
        let mut random = StdRng::seed_from_u64(6);
        for _ in 0..20_000 {
            let unit = *[1, 1000, 1_000_000].choose(&mut random).unwrap();
            let micros = random.random_range(-62_000_000_000_000_000..253_000_000_000_000_000) / unit * unit;
            let mut quick = Vec::new();
            assert!(write_timestamp(micros, true, &mut quick));
            let plain = chrono::DateTime::from_timestamp_micros(micros).unwrap();
            assert_eq!(String::from_utf8(quick).unwrap(), plain.to_rfc3339_opts(chrono::SecondsFormat::AutoSi, true));
        }
    }

    #[test]
    fn dates_are_written_as_the_calendar_has_them() {
        for days in (-720_000..2_934_000).step_by(23).chain(-1000..12_000) {
            let mut quick = Vec::new();
            write_date(days, &mut quick).unwrap();
            assert_eq!(String::from_utf8(quick).unwrap(), NaiveDate::from_epoch_days(days).unwrap().to_string());
        }
    }
}
