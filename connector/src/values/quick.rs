//! The commonest spellings, parsed straight from a file's bytes and mostly eight at a time.
//!
//! These take only what inference takes too (no `+`, no leading zero, no space), and leave everything
//! else to the general parsers.

const ZEROS: u64 = u64::from_le_bytes(*b"00000000");
const POWERS_OF_TEN: [u64; 20] = {
    let mut powers = [1; 20];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

/// A value that is the first `length` of `bytes`. Having those after it lets it be loaded in one piece.
#[derive(Debug, Clone, Copy)]
pub struct Raw<'a> {
    pub bytes: &'a [u8],
    pub length: usize,
}

impl<'a> Raw<'a> {
    #[inline(always)]
    fn text(self) -> Option<&'a [u8]> {
        self.bytes.get(..self.length)
    }

    /// Eight bytes, the first in the lowest bits. Those past the value's end can be anything.
    #[inline(always)]
    fn word(self, at: usize) -> Option<u64> {
        self.bytes.get(at..)?.first_chunk().map(|word| u64::from_le_bytes(*word))
    }

    #[inline(always)]
    fn after(self, count: usize) -> Option<Self> {
        Some(Self { bytes: self.bytes.get(count..)?, length: self.length.checked_sub(count)? })
    }

    #[inline(always)]
    fn unsigned(self) -> Option<(bool, Self)> {
        if *self.bytes.first()? == b'-' { Some((true, self.after(1)?)) } else { Some((false, self)) }
    }

    /// All of it, as 1 to 19 digits.
    #[inline(always)]
    fn digits(self) -> Option<u64> {
        if (1..=8).contains(&self.length) { first_digits(self.word(0)?, self.length) } else { self.many_digits() }
    }

    #[inline(never)]
    fn many_digits(self) -> Option<u64> {
        let first = Some(self.length).filter(|length| (9..=19).contains(length)).map(|length| (length - 1) % 8 + 1)?;
        let append = |value: u64, at| Some(value * POWERS_OF_TEN[8] + first_digits(self.word(at)?, 8)?);
        (first..self.length).step_by(8).try_fold(first_digits(self.word(0)?, first)?, append)
    }

    #[inline(always)]
    fn has_leading_zero(self, whole_digits: usize) -> bool {
        (self.bytes.first() == Some(&b'0')) & (whole_digits > 1)
    }

    #[inline(always)]
    pub(super) fn integer(self) -> Option<i64> {
        let (is_negative, raw) = self.unsigned()?;
        let magnitude = i64::try_from(raw.digits()?).ok().filter(|_| !raw.has_leading_zero(raw.length))?;
        if is_negative { (magnitude != 0).then_some(-magnitude) } else { Some(magnitude) }
    }

    /// The number times ten to the `scale`, if that is less than `limit`.
    #[inline(always)]
    pub(super) fn decimal(self, mark: u8, scale: usize, limit: u128) -> Option<i128> {
        let (is_negative, raw) = self.unsigned()?;
        let magnitude = if raw.length <= 8 && scale < POWERS_OF_TEN.len() {
            raw.short_decimal(mark, scale)?
        } else {
            raw.long_decimal(mark, scale)?
        };
        let magnitude = (magnitude < limit).then_some(magnitude as i128)?;
        if is_negative { (magnitude != 0).then_some(-magnitude) } else { Some(magnitude) }
    }

    #[inline(always)]
    fn short_decimal(self, mark: u8, scale: usize) -> Option<u128> {
        const LOW_BITS: u64 = u64::MAX / 255;
        let word = self.word(0)?;
        let marks = word ^ (LOW_BITS * u64::from(mark));
        let first_mark = marks.wrapping_sub(LOW_BITS) & !marks & (LOW_BITS << 7);
        let whole = (first_mark.trailing_zeros() as usize / 8).min(self.length);
        if (whole == 0) | (whole + 1 == self.length) | self.has_leading_zero(whole) {
            return None;
        }
        let (digits, fraction) = if whole == self.length {
            (first_digits(word, whole)?, 0)
        } else {
            let before = (first_mark ^ (first_mark - 1)) >> 8;
            (first_digits((word & before) | (word >> 8 & !before), self.length - 1)?, self.length - 1 - whole)
        };
        Some(u128::from(digits) * u128::from(*POWERS_OF_TEN.get(scale.checked_sub(fraction)?)?))
    }

    #[inline(never)]
    fn long_decimal(self, mark: u8, scale: usize) -> Option<u128> {
        let whole = self.text()?.iter().position(|&byte| byte == mark).unwrap_or(self.length);
        let (fraction, places) = match self.after(whole + 1) {
            Some(fraction) => (fraction.digits()?, fraction.length),
            None => (0, 0),
        };
        let power = |exponent: usize| {
            Some(u128::from(*POWERS_OF_TEN.get(exponent / 2)?) * u128::from(*POWERS_OF_TEN.get(exponent.div_ceil(2))?))
        };
        let whole = Self { length: whole, ..self }.digits().filter(|_| !self.has_leading_zero(whole))?;
        u128::from(whole)
            .checked_mul(power(scale)?)?
            .checked_add(u128::from(fraction).checked_mul(power(scale.checked_sub(places)?)?)?)
    }

    /// For an inferred column, only what a program would print for that very double.
    #[inline(always)]
    pub(super) fn double(self, is_inferred: bool) -> Option<f64> {
        let text = self.text()?;
        let value = fast_float2::parse::<f64, _>(text).ok().filter(|value| value.is_normal())?;
        let is_shortest = || text.contains(&b'.') && ryu::Buffer::new().format_finite(value).as_bytes() == text;
        (!is_inferred || self.is_rounded_from(value) == Some(true) || is_shortest()).then_some(value)
    }

    /// Whether it is `value`, rounded to some places. Printing the value to compare them takes several times as long.
    #[inline(always)]
    fn is_rounded_from(self, value: f64) -> Option<bool> {
        let raw = self.unsigned()?.1;
        let point = raw.text()?.iter().position(|&byte| byte == b'.').filter(|&point| !raw.has_leading_zero(point))?;
        let (whole, fraction) = (Self { length: point, ..raw }, raw.after(point + 1)?);
        let (places, power) = (fraction.length as u32, *POWERS_OF_TEN.get(fraction.length)?);
        let written = u128::from(whole.digits()?) * u128::from(power) + u128::from(fraction.digits()?);
        // The value is `mantissa` over two to the `shift`. Ten to the `places` is five and two to them.
        let (mantissa, shift) = (value.to_bits() & ((1 << 52) - 1) | 1 << 52, (value.to_bits() >> 52 & 0x7ff) as u32);
        let shift = 1075_u32.checked_sub(shift + places).filter(|shift| (1..u128::BITS).contains(shift))?;
        let exact = u128::from(mantissa) * u128::from(power >> places);
        let (halves, is_tie) = (exact >> (shift - 1), exact.trailing_zeros() == shift - 1);
        Some(!is_tie && halves.div_ceil(2) == written)
    }

    #[inline(always)]
    pub(super) fn boolean(self) -> Option<bool> {
        let is_true = self.text()?.eq_ignore_ascii_case(b"true");
        (is_true || self.text()?.eq_ignore_ascii_case(b"false")).then_some(is_true)
    }

    /// A date and a time to the second or finer, in UTC if `is_zoned` and otherwise without a zone.
    #[inline(always)]
    pub(super) fn timestamp(self, is_zoned: bool) -> Option<i64> {
        const DATE: usize = "2027-01-02".len();
        let (Some([b'T' | b' ', time @ ..]), days) = (self.text()?.get(DATE..), Self { length: DATE, ..self }.date()?)
        else {
            return None;
        };
        let time = if is_zoned {
            time.strip_suffix(b"Z").or(time.strip_suffix(b"+00")).or(time.strip_suffix(b"+00:00"))?
        } else {
            time
        };
        Some(
            i64::from(days) * 86_400_000_000
                + self.after(DATE + 1).and_then(|raw| Self { length: time.len(), ..raw }.time())?,
        )
    }

    /// `10:00:00`, with up to six more digits, as microseconds.
    #[inline(always)]
    pub(super) fn time(self) -> Option<i64> {
        const COLONS: u64 = 0x0000_ff00_00ff_0000;
        let word = self.word(0).filter(|word| word & COLONS == u64::from_le_bytes(*b"::::::::") & COLONS)?;
        let [hour, _, minute, _, second, ..] = digit_pairs(
            ((word & 0xffff) | (word >> 8 & 0xffff_0000) | (word >> 16 & 0xffff_0000_0000)) ^ (ZEROS >> 16),
        )?
        .to_le_bytes();
        let micros = match self.text()?.get(8..)? {
            [] => 0,
            [b'.', fraction @ ..] => self.after(9)?.digits()? * POWERS_OF_TEN[6_usize.checked_sub(fraction.len())?],
            _ => return None,
        };
        ((hour < 24) & (minute < 60) & (second < 60))
            .then(|| ((i64::from(hour) * 60 + i64::from(minute)) * 60 + i64::from(second)) * 1_000_000 + micros as i64)
    }

    /// `2027-01-02`, as days since 1970. The 29th of February is left to the general parser.
    #[inline(always)]
    pub(super) fn date(self) -> Option<i32> {
        const DAYS_IN_MONTH: [u8; 13] = [0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
        // Years are counted from March here, which puts each leap day at a year's end.
        const DAYS_SINCE_MARCH: [u32; 13] = [0, 306, 337, 0, 31, 61, 92, 122, 153, 184, 214, 245, 275];
        const DAYS_BEFORE_1970: i32 = 719_468;
        let (front, back) = (self.word(0)?, self.word(8)?);
        let has_dashes = front & 0xff00_00ff_0000_0000 == 0x2d00_002d_0000_0000;
        let digits = ((front & 0xffff_ffff) | (front >> 8 & 0xffff_0000_0000) | back << 48) ^ ZEROS;
        let pairs = digit_pairs(digits).filter(|_| has_dashes & (self.length == 10))?;
        let [century, _, year, _, month, _, day, _] = pairs.to_le_bytes();
        let month = usize::from(month);
        if (day.wrapping_sub(1) >= *DAYS_IN_MONTH.get(month)?) | (century == 0) {
            return None;
        }
        let year = u32::from(century) * 100 + u32::from(year) - u32::from(month < 3);
        let days = year * 365 + year / 4 - year / 100 + year / 400 + DAYS_SINCE_MARCH[month] + u32::from(day) - 1;
        Some(days as i32 - DAYS_BEFORE_1970)
    }
}

/// Eight bytes of 0 to 9 as four numbers of 0 to 99, in every second byte.
#[inline(always)]
fn digit_pairs(digits: u64) -> Option<u64> {
    let over_nine = (digits | digits.wrapping_add(0x7676_7676_7676_7676)) & 0x8080_8080_8080_8080;
    (over_nine == 0).then_some((digits.wrapping_mul(10).wrapping_add(digits >> 8)) & 0x00ff_00ff_00ff_00ff)
}

/// The number in the first one to eight bytes of a word.
#[inline(always)]
fn first_digits(word: u64, count: usize) -> Option<u64> {
    let digits = (word ^ ZEROS) << (64 - 8 * count);
    let fours = (digit_pairs(digits)?.wrapping_mul(1 + (100 << 16)) >> 16) & 0x0000_ffff_0000_ffff;
    Some(fours.wrapping_mul(1 + (10_000 << 32)) >> 32)
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;
    use rowpump_job::Type;

    use super::super::{Inferred, number, time::Moment};
    use super::*;

    /// The value, and whatever follows it in a file.
    fn padded(text: &str, random: &mut StdRng) -> Vec<u8> {
        text.bytes().chain((0..16).map(|_| *b"0159.,-:\n".choose(random).unwrap())).collect()
    }

    fn fits(kind: Type, text: &str) -> bool {
        Inferred::Known(kind).fits(text, b'.')
    }

    #[test]
    fn quick_numbers_agree_with_the_general_parser_and_with_inference() {
        let mut random = StdRng::seed_from_u64(1);
        let mut taken = [0; 3];
        for _ in 0..100_000 {
            let length = random.random_range(0..26);
            let text: String = match length {
                0 => ryu::Buffer::new().format(f64::from_bits(random.random())).into(),
                1..=5 => {
                    let number = random.random_range(-1.0..1.0) * 10_f64.powi(random.random_range(-4..18));
                    let mut text = format!("{number:.*}", random.random_range(0..21));
                    if length == 1 {
                        text.pop();
                        text.push(random.random_range('0'..='9'));
                    }
                    text
                }
                _ => (1..length).map(|_| *b"0001234567891234567899.-".choose(&mut random).unwrap() as char).collect(),
            };
            let (bytes, scale) = (padded(&text, &mut random), random.random_range(0..=24));
            let raw = Raw { bytes: &bytes, length: text.len() };
            if let Some(quick) = raw.integer() {
                assert!(Ok(quick.into()) == number::scaled(&text, b'.', 0) && fits(Type::BigInt, &text), "{text}");
                taken[0] += 1;
            }
            if let Some(quick) = raw.decimal(b'.', scale.into(), 10_u128.pow(38)) {
                assert!(
                    Ok(quick) == number::scaled(&text, b'.', scale)
                        && fits(Type::Decimal { precision: 38, scale }, &text),
                    "{text}"
                );
                taken[1] += 1;
            }
            if let Some(quick) = raw.double(true) {
                assert!(Ok(quick) == number::float(&text, b'.') && fits(Type::Double, &text), "{text}");
                taken[2] += 1;
            }
        }
        assert!(taken.iter().all(|&taken| taken > 5000), "only {taken:?} took the quick way");
    }

    #[test]
    fn quick_dates_and_times_agree_with_the_general_parser_and_with_inference() {
        let mut random = StdRng::seed_from_u64(2);
        let mut taken = [0; 4];
        for _ in 0..100_000 {
            let [year, month, day, hour, minute, second] =
                [10_000, 14, 33, 25, 61, 61].map(|end| random.random_range(0..end));
            let fraction = &format!(".{:07}", random.random_range(0..10_000_000))[..random.random_range(0..9)];
            let (date, time) =
                (format!("{year:04}-{month:02}-{day:02}"), format!("{hour:02}:{minute:02}:{second:02}{fraction}"));
            let zone = ["Z", "+00", "+00:00", "+01:00"].choose(&mut random).unwrap();
            let spellings = [format!("{date} {time}"), format!("{date}T{time}{zone}"), date, time];
            let mut text = spellings.choose(&mut random).unwrap().clone().into_bytes();
            if random.random_bool(0.2) {
                *text.choose_mut(&mut random).unwrap() = *b"/:-a 0.".choose(&mut random).unwrap();
            }
            let text = String::from_utf8(text).unwrap();
            let bytes = padded(&text, &mut random);
            let (raw, moment) = (Raw { bytes: &bytes, length: text.len() }, Moment::iso(&text).unwrap_or_default());
            let ways = [
                (Type::Date, raw.date().map(i64::from), moment.date().ok().map(i64::from)),
                (Type::Time, raw.time(), moment.time().ok()),
                (Type::Timestamp, raw.timestamp(false), moment.timestamp().ok()),
                (Type::TimestampTz, raw.timestamp(true), moment.timestamptz().ok()),
            ];
            for ((kind, quick, general), taken) in
                ways.into_iter().zip(&mut taken).filter(|((_, quick, _), _)| quick.is_some())
            {
                assert!(quick == general && fits(kind, &text), "{text}");
                *taken += 1;
            }
        }
        assert!(taken.iter().all(|&taken| taken > 5000), "only {taken:?} took the quick way");
    }
}
