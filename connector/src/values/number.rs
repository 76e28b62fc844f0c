//! Numbers from text, exactly.

use super::{Miss, Parsed};

/// A number as written: `-12.50e3`.
pub struct Numeral<'a> {
    pub sign: Option<u8>,
    pub whole: &'a [u8],
    /// `None` without a decimal mark.
    pub fraction: Option<&'a [u8]>,
    /// With its sign.
    pub exponent: Option<&'a str>,
}

impl<'a> Numeral<'a> {
    pub fn read(text: &'a str, mark: u8) -> Option<Self> {
        let (mantissa, exponent) =
            text.split_once(['e', 'E']).map_or((text, None), |(left, right)| (left, Some(right)));
        let (sign, digits) = split_sign(mantissa.as_bytes());
        let (whole, fraction) = match digits.iter().position(|&byte| byte == mark) {
            Some(at) => (&digits[..at], Some(&digits[at + 1..])),
            None => (digits, None),
        };
        let numeral = Self { sign, whole, fraction, exponent };
        let exponent_is_whole = exponent
            .map(|exponent| split_sign(exponent.as_bytes()).1)
            .is_none_or(|digits| !digits.is_empty() && digits.iter().all(u8::is_ascii_digit));
        let has_digits = numeral.digits().next().is_some() && numeral.digits().all(|digit| digit.is_ascii_digit());
        (exponent_is_whole && has_digits).then_some(numeral)
    }

    pub fn digits(&self) -> impl Iterator<Item = u8> + use<'a> {
        self.whole.iter().chain(self.fraction.unwrap_or_default()).copied()
    }

    /// The number times ten to the `scale`.
    pub fn scaled(&self, scale: u8) -> Parsed<i128> {
        let exponent: i32 = self.exponent.map_or(Ok(0), str::parse).map_err(|_| Miss::OutOfRange)?;
        let mut places = self.whole.len() as i64 + i64::from(exponent) + i64::from(scale);
        let (mut value, mut is_exact) = (0_i128, true);
        for digit in self.digits().map(|digit| i128::from(digit - b'0')) {
            if places > 0 {
                value = value.checked_mul(10).and_then(|value| value.checked_add(digit)).ok_or(Miss::OutOfRange)?;
                places -= 1;
            } else {
                is_exact &= digit == 0;
            }
        }
        if value != 0 && places > 0 {
            let power = u32::try_from(places).ok().and_then(|places| 10_i128.checked_pow(places));
            value = power.and_then(|power| value.checked_mul(power)).ok_or(Miss::OutOfRange)?;
        }
        let value = if self.sign == Some(b'-') { -value } else { value };
        if is_exact { Ok(value) } else { Err(Miss::Truncated(value)) }
    }
}

fn split_sign(text: &[u8]) -> (Option<u8>, &[u8]) {
    match text {
        [sign @ (b'+' | b'-'), rest @ ..] => (Some(*sign), rest),
        _ => (None, text),
    }
}

pub fn scaled(text: &str, mark: u8, scale: u8) -> Parsed<i128> {
    Numeral::read(text, mark).ok_or(Miss::Invalid)?.scaled(scale)
}

/// The nearest float. A finite number that would become infinite, or zero, is out of range.
pub fn float<T: fast_float2::FastFloat + Into<f64>>(text: &str, mark: u8) -> Parsed<T> {
    let parsed = match mark {
        b'.' => fast_float2::parse::<T, _>(text),
        _ if text.contains('.') => return Err(Miss::Invalid),
        _ => fast_float2::parse(text.replace(char::from(mark), ".")),
    };
    let value = parsed.map_err(|_| Miss::Invalid)?;
    let wide: f64 = value.into();
    let is_lost = (wide.is_infinite() || wide == 0.0)
        && Numeral::read(text, mark).is_some_and(|numeral| numeral.digits().any(|digit| digit != b'0'));
    if is_lost { Err(Miss::OutOfRange) } else { Ok(value) }
}
