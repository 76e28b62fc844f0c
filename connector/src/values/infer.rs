//! The narrowest type that holds a column's values with nothing lost.
//!
//! Widening only ever moves to the least type that takes the value at hand, so the result depends
//! neither on the order of the values nor on how they are split.

use rowpump_job::Type;
use serde::{Deserialize, Serialize};

use super::number::{self, Numeral};
use super::time::Moment;

/// Decimals up to this precision are stored in 64 bits.
const SHORT_PRECISION: u8 = 18;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Inferred {
    /// Only NULLs so far.
    #[default]
    Nothing,
    /// Only NULLs and empty fields of the kind that any type reads as NULL.
    Blank,
    Known(Type),
}

impl Inferred {
    pub fn kind(self) -> Option<Type> {
        match self {
            Self::Nothing => None,
            Self::Blank => Some(Type::Text),
            Self::Known(kind) => Some(kind),
        }
    }

    pub fn fits(self, text: &str, mark: u8) -> bool {
        self.widened(text, mark) == self
    }

    pub fn widened(self, text: &str, mark: u8) -> Self {
        self.widened_as(
            text,
            mark,
            |numeral| if looks_like_a_code(numeral) { Type::Text } else { number_type(numeral) },
        )
    }

    /// For a value that its file says is a number, however it is spelled. Text means that no type holds them all.
    pub fn widened_by_number(self, text: &str) -> Self {
        self.widened_as(text, b'.', number_type)
    }

    /// For a value that its file says is text. Such files have no other way to give a date or a time.
    pub fn widened_by_string(self, text: &str) -> Self {
        if self == Self::Known(Type::Text) {
            return self;
        }
        self.join(Self::Known(Some(word_type(text)).filter(|kind| kind.is_temporal()).unwrap_or(Type::Text)))
    }

    fn widened_as(self, text: &str, mark: u8, numeral_type: fn(&Numeral) -> Type) -> Self {
        if self == Self::Known(Type::Text) {
            return self;
        }
        let numeral = Numeral::read(text, mark);
        let own = numeral.as_ref().map_or_else(|| word_type(text), numeral_type);
        let joined = match (self.join(Self::Known(own)), &numeral) {
            (Self::Known(Type::Decimal { precision, scale }), Some(numeral)) => {
                let digits = whole_digits(numeral) + usize::from(scale);
                decimal(digits.max(precision.into()), scale.into())
            }
            (joined, _) => joined.kind().unwrap_or(own),
        };
        let loses_digits =
            joined == Type::Double && numeral.is_some_and(|numeral| !survives_as_double(&numeral, text, mark));
        Self::Known(if loses_digits { Type::Text } else { joined })
    }

    /// The least type above both. Values that fit one of them may still need it widened.
    pub fn join(self, other: Self) -> Self {
        use Type::{BigInt, Decimal, Double, Text};
        let (Self::Known(left), Self::Known(right)) = (self, other) else {
            return if self == Self::Nothing || matches!(other, Self::Known(_)) { other } else { self };
        };
        Self::Known(match (left, right) {
            _ if left == right => left,
            (Decimal { precision, scale }, Decimal { precision: other_precision, scale: other_scale }) => {
                Decimal { precision: precision.max(other_precision), scale: scale.max(other_scale) }
            }
            (BigInt, wider @ (Decimal { .. } | Double)) | (wider @ (Decimal { .. } | Double), BigInt) => wider,
            (Decimal { .. }, Double) | (Double, Decimal { .. }) => Double,
            _ => Text,
        })
    }
}

fn whole_digits(numeral: &Numeral) -> usize {
    if numeral.whole == b"0" { 0 } else { numeral.whole.len() }
}

fn decimal(digits: usize, scale: usize) -> Type {
    let precision = [SHORT_PRECISION, Type::MOST_DIGITS].into_iter().find(|&precision| digits <= precision.into());
    precision.map_or(Type::Double, |precision| Type::Decimal { precision, scale: scale as u8 })
}

/// Numbers that programs do not print so: `007`, `+44` and `1E5` are codes more often than amounts.
fn looks_like_a_code(numeral: &Numeral) -> bool {
    let has_leading_zero = matches!(numeral.whole, [] | [b'0', _, ..]);
    let is_minus_zero = numeral.sign.is_some() && numeral.whole == b"0" && numeral.fraction.is_none();
    let has_odd_exponent = numeral.exponent.is_some_and(|exponent| {
        numeral.whole.len() != 1 || (numeral.fraction.is_none() && !exponent.starts_with(['+', '-']))
    });
    has_leading_zero || is_minus_zero || has_odd_exponent || numeral.sign == Some(b'+') || numeral.fraction == Some(&[])
}

fn number_type(numeral: &Numeral) -> Type {
    match (numeral.exponent, numeral.fraction) {
        (Some(_), _) => Type::Double,
        (None, None) if numeral.scaled(0).is_ok_and(|value| i64::try_from(value).is_ok()) => Type::BigInt,
        (None, fraction) => {
            let scale = fraction.unwrap_or_default().len();
            decimal(whole_digits(numeral) + scale, scale)
        }
    }
}

/// Whether the nearest double, printed to as many digits, gives the same digits back.
fn survives_as_double(numeral: &Numeral, text: &str, mark: u8) -> bool {
    let Ok(value) = number::float::<f64>(text, mark) else { return false };
    let written = || numeral.digits().skip_while(|&digit| digit == b'0');
    let count = written().count();
    if count <= f64::DIGITS as usize && !value.is_subnormal() {
        return true;
    }
    let same_digits = |printed: &str| {
        Numeral::read(printed, b'.')
            .is_some_and(|printed| printed.digits().skip_while(|&digit| digit == b'0').eq(written()))
    };
    // A long whole number is an identifier even when a double happens to hold it.
    let is_identifier = numeral.fraction.is_none() && numeral.exponent.is_none();
    !is_identifier
        && count <= 40
        && (same_digits(ryu::Buffer::new().format(value)) || same_digits(&format!("{value:.*e}", count - 1)))
}

fn word_type(text: &str) -> Type {
    if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") {
        return Type::Boolean;
    }
    if matches!(text, "NaN" | "inf" | "-inf" | "Infinity" | "-Infinity") {
        return Type::Double;
    }
    match Moment::iso(text).filter(|moment| !moment.is_finer && !text.ends_with(' ')) {
        Some(Moment { date: Some(_), time: None, .. }) => Type::Date,
        // `12:30` is as likely a duration or a ratio.
        Some(Moment { date: None, offset: None, .. }) if text.len() >= "12:30:00".len() => Type::Time,
        Some(Moment { date: Some(_), offset: None, .. }) => Type::Timestamp,
        // timestamptz keeps the instant but not the offset, so any other offset stays text.
        Some(Moment { date: Some(_), offset: Some(0), .. }) => Type::TimestampTz,
        _ => Type::Text,
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    fn infer(values: &[&str]) -> String {
        let mut inferred = Inferred::Nothing;
        while let Some(misfit) = values.iter().find(|value| !inferred.fits(value, b'.')) {
            inferred = inferred.widened(misfit, b'.');
        }
        inferred.kind().unwrap().to_string()
    }

    #[test]
    fn nothing_is_lost() {
        for (values, expected) in [
            (&["1", "-20"][..], "bigint"),
            (&["1", "007"], "text"),
            (&["+4420"], "text"),
            (&["1E5"], "text"),
            (&["1 "], "text"),
            (&["12.50", "7"], "decimal(18,2)"),
            (&["12345678901234567890"], "decimal(38,0)"),
            (&["123456789012345678", "0.5"], "decimal(38,1)"),
            (&["1234567890123456789012345678901234567890"], "text"),
            (&["0.30000000000000004", "1e-05", "NaN"], "double"),
            (&["9007199254740993", "1e-05"], "text"),
            (&["0.5", "1e-400"], "text"),
            (&["TRUE", "false"], "boolean"),
            (&["2024-02-29"], "date"),
            (&["2024-02-29", "2024-00-09"], "text"),
            (&["2024-05-01 10:00:00.123456"], "timestamp"),
            (&["2024-05-01 10:00:00.1234567"], "text"),
            (&["2024-05-01T10:00:00Z"], "timestamptz"),
            (&["2024-05-01T10:00:00+05:30"], "text"),
        ] {
            assert_eq!(infer(values), expected, "{values:?}");
        }
    }

    #[test]
    fn the_order_of_values_does_not_matter() {
        let pool = [
            "1",
            "0.5",
            "12.250",
            "123456789012345678",
            "12345678901234567890",
            "1e-05",
            "0.12345678901234567890123",
            "true",
        ];
        let mut random = StdRng::seed_from_u64(3);
        for _ in 0..2000 {
            let mut values: Vec<_> = pool.choose_multiple(&mut random, 3).copied().collect();
            let first = infer(&values);
            values.shuffle(&mut random);
            assert_eq!(infer(&values), first, "{values:?}");
        }
    }
}
