//! Exact decimals. Rhai's own have 28 digits where a column has 38, and round what does not fit.

use std::cmp::Ordering;
use std::fmt::{self, Display};
use std::str::FromStr;

use arrow::datatypes::{MAX_DECIMAL128_FOR_EACH_PRECISION, i256};
use rowpump_connector::excerpt;
use rowpump_job::Type;

const MOST_DIGITS: u8 = Type::MOST_DIGITS;
const QUOTIENT_PLACES: u8 = 18;

/// `units` divided by ten to the `scale`.
#[derive(Debug, Clone, Copy)]
pub struct Decimal {
    pub units: i128,
    pub scale: u8,
}

fn power(exponent: u8) -> i128 {
    MAX_DECIMAL128_FOR_EACH_PRECISION[usize::from(exponent)] + 1
}

fn has_room(units: i128) -> bool {
    units.unsigned_abs() < power(MOST_DIGITS).unsigned_abs()
}

/// Operations give `None` where there is no exact result in 38 digits.
impl Decimal {
    /// Gives up zeros at the end if it must.
    fn fit(units: i256, scale: u8) -> Option<Self> {
        let ten = i256::from_i128(10);
        match units.to_i128() {
            Some(units) if has_room(units) && scale <= MOST_DIGITS => Some(Self { units, scale }),
            _ if scale > 0 && units % ten == i256::ZERO => Self::fit(units / ten, scale - 1),
            _ => None,
        }
    }

    /// Its units at a scale that is no smaller than its own.
    fn widened(self, scale: u8) -> i256 {
        match scale - self.scale {
            0 => i256::from_i128(self.units),
            more => i256::from_i128(self.units).wrapping_mul(i256::from_i128(power(more))),
        }
    }

    fn aligned(self, other: Self) -> (i256, i256, u8) {
        let scale = self.scale.max(other.scale);
        (self.widened(scale), other.widened(scale), scale)
    }

    pub fn units_at(self, scale: u8) -> Option<i128> {
        match scale.checked_sub(self.scale) {
            Some(_) => self.widened(scale).to_i128().filter(|&units| has_room(units)),
            None => (self.units % power(self.scale - scale) == 0).then(|| self.units / power(self.scale - scale)),
        }
    }

    /// Without zeros at the end of its fraction.
    pub fn shortest(self) -> Self {
        match self.scale > 0 && self.units % 10 == 0 {
            true => Self { units: self.units / 10, scale: self.scale - 1 }.shortest(),
            false => self,
        }
    }

    pub fn compare(self, other: Self) -> Ordering {
        let (left, right, _) = self.aligned(other);
        left.cmp(&right)
    }

    pub fn negated(self) -> Self {
        Self { units: -self.units, ..self }
    }

    pub fn plus(self, other: Self) -> Option<Self> {
        let (left, right, scale) = self.aligned(other);
        Self::fit(left.checked_add(right)?, scale)
    }

    pub fn times(self, other: Self) -> Option<Self> {
        Self::fit(i256::from_i128(self.units).wrapping_mul(i256::from_i128(other.units)), self.scale + other.scale)
    }

    pub fn remainder(self, divisor: Self) -> Option<Self> {
        let (left, right, scale) = self.aligned(divisor);
        Self::fit(left.checked_rem(right)?, scale)
    }

    /// A quotient that does not end is cut after 18 places, or after as many as the dividend has.
    pub fn over(self, divisor: Self) -> Option<Self> {
        let (mut scale, ten) = (self.scale.max(QUOTIENT_PLACES), i256::from_i128(10));
        let dividend = self.widened(scale).checked_mul(i256::from_i128(power(divisor.scale)))?;
        let mut units = dividend.checked_div(i256::from_i128(divisor.units))?;
        while scale > self.scale && units % ten == i256::ZERO {
            (units, scale) = (units / ten, scale - 1);
        }
        Self::fit(units, scale)
    }

    pub fn raised(self, exponent: u32) -> Option<Self> {
        if exponent == 0 {
            return Some(1.into());
        }
        let root = self.raised(exponent / 2)?;
        root.times(root)?.times(if exponent % 2 == 1 { self } else { 1.into() })
    }

    /// To at most `places`. `goes_away` is given what is cut off and what one unit of the result is worth, and
    /// says whether to go away from zero.
    pub fn rounded(self, places: u8, goes_away: fn(i128, i128) -> bool) -> Self {
        let scale = places.min(self.scale);
        let unit = power(self.scale - scale);
        let (kept, cut) = (self.units / unit, self.units % unit);
        Self { units: kept + if goes_away(cut, unit) { cut.signum() } else { 0 }, scale }
    }

    /// The nearest.
    pub fn to_double(self) -> f64 {
        // One division of two exact doubles is rounded correctly.
        if self.units.unsigned_abs() < 1 << f64::MANTISSA_DIGITS && self.scale <= 22 {
            self.units as i64 as f64 / power(self.scale) as f64
        } else {
            self.to_string().parse().unwrap_or(f64::NAN)
        }
    }
}

impl From<i64> for Decimal {
    fn from(whole: i64) -> Self {
        Self { units: whole.into(), scale: 0 }
    }
}

impl FromStr for Decimal {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        let units = format!("{whole}{fraction}").parse().ok().filter(|_| !fraction.starts_with(['+', '-']));
        let number = units.zip(u8::try_from(fraction.len()).ok());
        number
            .and_then(|(units, scale)| Self::fit(i256::from_i128(units), scale))
            .ok_or_else(|| format!("{} is not a decimal of at most {MOST_DIGITS} digits", excerpt(text)))
    }
}

impl Display for Decimal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (sign, places) = (if self.units < 0 { "-" } else { "" }, usize::from(self.scale));
        let digits = format!("{:0width$}", self.units.unsigned_abs(), width = places + 1);
        let (whole, fraction) = digits.split_at(digits.len() - places);
        write!(formatter, "{sign}{whole}{}{fraction}", if places > 0 { "." } else { "" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_is_exact_or_missing() {
        type Operation = fn(Decimal, Decimal) -> Option<Decimal>;
        let (nines, tiny) = (&*"9".repeat(38), &*format!("0.{}1", "0".repeat(37)));
        let cases: [(&str, Operation, &str, Option<&str>); 12] = [
            ("0.1", Decimal::plus, "-0.25", Some("-0.15")),
            (nines, Decimal::plus, "1", None),
            (nines, Decimal::plus, "0.00", Some(nines)),
            ("1", Decimal::plus, tiny, None),
            ("1.10", Decimal::times, "-3", Some("-3.30")),
            (tiny, Decimal::times, "1.0", Some(tiny)),
            (tiny, Decimal::times, "0.1", None),
            ("1.00", Decimal::over, "8", Some("0.125")),
            ("-2", Decimal::over, "3.0", Some("-0.666666666666666666")),
            (nines, Decimal::over, tiny, None),
            ("1", Decimal::over, "0.0", None),
            ("-7.5", Decimal::remainder, "2", Some("-1.5")),
        ];
        for (left, operation, right, expected) in cases {
            let result = operation(left.parse().unwrap(), right.parse().unwrap());
            assert_eq!(result.map(|result| result.to_string()).as_deref(), expected, "{left} and {right}");
        }
    }
}
