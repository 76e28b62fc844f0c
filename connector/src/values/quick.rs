//! The commonest spellings, parsed eight bytes at a time.
//!
//! These take only what inference takes too (no `+`, no leading zero, no space), and leave everything
//! else to the general parsers.

const ZEROS: u64 = u64::from_le_bytes(*b"00000000");
const POWERS_OF_TEN: [u64; 19] = {
    let mut powers = [1; 19];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

/// A value's length and its first 16 bytes, the first in the lowest bits. Bytes past its end can be anything.
#[derive(Debug, Clone, Copy)]
pub struct Head {
    pub bytes: u128,
    pub length: usize,
}

impl Head {
    /// No quick parser takes this.
    pub const NONE: Self = Self { bytes: 0, length: 0 };

    pub fn of(text: &[u8]) -> Self {
        let mut bytes = [0; 16];
        let kept = text.len().min(bytes.len());
        bytes[..kept].copy_from_slice(&text[..kept]);
        Self { bytes: u128::from_le_bytes(bytes), length: text.len() }
    }

    #[inline(always)]
    fn unsigned(self) -> (bool, Self) {
        let is_negative = self.bytes as u8 == b'-' && self.length > 0;
        if is_negative { (true, Self { bytes: self.bytes >> 8, length: self.length - 1 }) } else { (false, self) }
    }

    /// All of it, as one to fifteen digits.
    #[inline(always)]
    fn digits(self) -> Option<u64> {
        match self.length {
            1..=8 => eight_digits((self.bytes as u64 ^ ZEROS) << (64 - 8 * self.length)),
            9..=15 => {
                let digits = (self.bytes ^ (u128::from(ZEROS) << 64 | u128::from(ZEROS))) << (128 - 8 * self.length);
                Some(eight_digits(digits as u64)? * POWERS_OF_TEN[8] + eight_digits((digits >> 64) as u64)?)
            }
            _ => None,
        }
    }

    #[inline(always)]
    fn has_leading_zero(self, whole_digits: usize) -> bool {
        (self.bytes as u8 == b'0') & (whole_digits > 1)
    }

    #[inline(always)]
    pub(super) fn integer(self) -> Option<i64> {
        let (is_negative, head) = self.unsigned();
        let magnitude = head.digits()?;
        signed(is_negative, magnitude).filter(|_| !head.has_leading_zero(head.length))
    }

    /// The number times ten to the `scale`, which is at most 18.
    #[inline(always)]
    pub(super) fn decimal(self, mark: u8, scale: usize) -> Option<i64> {
        let (is_negative, head) = self.unsigned();
        let (digits, whole, fraction) =
            if head.length <= 8 { head.short_decimal(mark)? } else { head.long_decimal(mark)? };
        let magnitude = digits.checked_mul(*POWERS_OF_TEN.get(scale.checked_sub(fraction)?)?)?;
        signed(is_negative, magnitude).filter(|_| !head.has_leading_zero(whole))
    }

    /// The digits without their mark, and how many stood before and after it.
    #[inline(always)]
    fn short_decimal(self, mark: u8) -> Option<(u64, usize, usize)> {
        const LOW_BITS: u64 = u64::MAX / 255;
        let bytes = self.bytes as u64;
        let marks = bytes ^ (LOW_BITS * u64::from(mark));
        let first_mark = marks.wrapping_sub(LOW_BITS) & !marks & (LOW_BITS << 7);
        let whole = first_mark.trailing_zeros() as usize / 8;
        if whole >= self.length {
            return Some((self.digits()?, self.length, 0));
        }
        let before = (first_mark ^ (first_mark - 1)) >> 8;
        let joined = Self { bytes: ((bytes & before) | (bytes >> 8 & !before)).into(), length: self.length - 1 };
        Some((joined.digits().filter(|_| (whole > 0) & (whole < joined.length))?, whole, joined.length - whole))
    }

    #[inline(never)]
    fn long_decimal(self, mark: u8) -> Option<(u64, usize, usize)> {
        let Some(whole) = self.bytes.to_le_bytes()[..15].get(..self.length)?.iter().position(|&byte| byte == mark)
        else {
            return Some((self.digits()?, self.length, 0));
        };
        let fraction = Self { bytes: self.bytes >> (8 * whole + 8), length: self.length - whole - 1 };
        Some((
            Self { length: whole, ..self }.digits()? * POWERS_OF_TEN[fraction.length] + fraction.digits()?,
            whole,
            fraction.length,
        ))
    }

    /// `2027-01-02`, as days since 1970. The 29th of February is left to the general parser.
    #[inline(always)]
    pub(super) fn date(self) -> Option<i32> {
        const DAYS_IN_MONTH: [u8; 13] = [0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
        // Years are counted from March here, which puts each leap day at a year's end.
        const DAYS_SINCE_MARCH: [u32; 13] = [0, 306, 337, 0, 31, 61, 92, 122, 153, 184, 214, 245, 275];
        const DAYS_BEFORE_1970: i32 = 719_468;
        let (front, back) = (self.bytes as u64, (self.bytes >> 64) as u64);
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

#[inline(always)]
fn signed(is_negative: bool, magnitude: u64) -> Option<i64> {
    let magnitude = i64::try_from(magnitude).ok()?;
    if is_negative { (magnitude != 0).then_some(-magnitude) } else { Some(magnitude) }
}

/// Eight bytes of 0 to 9 as four numbers of 0 to 99, in every second byte.
#[inline(always)]
fn digit_pairs(digits: u64) -> Option<u64> {
    let over_nine = (digits | digits.wrapping_add(0x7676_7676_7676_7676)) & 0x8080_8080_8080_8080;
    (over_nine == 0).then_some((digits.wrapping_mul(10).wrapping_add(digits >> 8)) & 0x00ff_00ff_00ff_00ff)
}

#[inline(always)]
fn eight_digits(digits: u64) -> Option<u64> {
    let fours = (digit_pairs(digits)?.wrapping_mul(1 + (100 << 16)) >> 16) & 0x0000_ffff_0000_ffff;
    Some(fours.wrapping_mul(1 + (10_000 << 32)) >> 32)
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;
    use rowpump_job::Type;

    use super::super::{Inferred, number, time::Moment};
    use super::*;

    /// The value's head, with whatever follows it in a file.
    fn head(text: &str, random: &mut StdRng) -> Head {
        let after: String = (0..16).map(|_| char::from(*b"0159.,-\n".choose(random).unwrap())).collect();
        Head { length: text.len(), ..Head::of(format!("{text}{after}").as_bytes()) }
    }

    #[test]
    fn quick_numbers_agree_with_the_general_parser_and_with_inference() {
        let mut random = StdRng::seed_from_u64(1);
        let mut taken = 0;
        for _ in 0..100_000 {
            let length = random.random_range(0..19);
            let text: String =
                (0..length).map(|_| *b"0001234567891234567899.-".choose(&mut random).unwrap() as char).collect();
            let (head, scale) = (head(&text, &mut random), random.random_range(0..=18));
            if let Some(quick) = head.integer() {
                assert_eq!(Ok(quick.into()), number::scaled(&text, b'.', 0), "{text}");
                assert!(Inferred::Known(Type::BigInt).fits(&text, b'.'), "{text}");
            }
            if let Some(quick) = head.decimal(b'.', scale.into()) {
                assert_eq!(Ok(quick.into()), number::scaled(&text, b'.', scale), "{text}");
                assert!(Inferred::Known(Type::Decimal { precision: 38, scale }).fits(&text, b'.'), "{text}");
                taken += 1;
            }
        }
        assert!(taken > 10_000, "only {taken} values took the quick way");
    }

    #[test]
    fn quick_dates_agree_with_the_general_parser() {
        let mut random = StdRng::seed_from_u64(2);
        for _ in 0..50_000 {
            let (year, month, day) =
                (random.random_range(0..10_000), random.random_range(0..14), random.random_range(0..33));
            let mut text = format!("{year:04}-{month:02}-{day:02}").into_bytes();
            if random.random_bool(0.2) {
                *text.choose_mut(&mut random).unwrap() = *b"/:-a 0".choose(&mut random).unwrap();
            }
            let text = String::from_utf8(text).unwrap();
            let general = Moment::iso(&text).and_then(|moment| moment.date().ok());
            let is_left_out = text.ends_with("02-29") || text.starts_with("00");
            assert_eq!(head(&text, &mut random).date(), general.filter(|_| !is_left_out), "{text}");
        }
    }
}
