//! SSIS's conversions between types.

use super::sql::{Binding, Sql};
use crate::Converted;
use crate::types::{Locale, Type};

/// What a conversion depends on, besides its types.
#[derive(Clone, Copy)]
pub struct Casting {
    pub locale: Locale,
    /// Whether text that is too long is cut. Otherwise it is a truncation.
    pub shortens: bool,
}

impl Casting {
    pub fn cast(self, value: Sql, to: Type) -> Converted<Sql> {
        use Type::{Boolean, Date, Double, Integer, Money, Numeric, Real, Text, Time, Timestamp, Zoned};
        let converted = |inner: &str| value.then(format!("CAST({inner} AS {})", to.in_job()), to);
        Ok(match (value.kind, to) {
            (from, _) if from == to => value,
            _ if value.is_null() => Sql::null(to),
            (_, Text(length)) => self.fitted(self.spelled(value)?, length),
            (Integer(_), Integer(bits))
                if value.whole_number().is_some_and(|number| number.unsigned_abs() >> (bits - 1) == 0) =>
            {
                Sql { kind: to, ..value }
            }
            (Integer(from), Integer(bits)) if from < bits => Sql { kind: to, ..value },
            (Timestamp(_), Timestamp(_)) => Sql { kind: to, ..value },
            (Text(_), _) => self.read(&value, to),
            (Boolean, _) if to.is_number() => {
                let number = value.then(format!("-CAST({value} AS integer)"), Type::INT).bound(Binding::Sign);
                self.cast(number, to)?
            }
            (from, Integer(_) | Money { .. } | Numeric { .. }) if from.is_number() => converted(&to_scale(&value, to)),
            (from, Real | Double | Boolean) if from.is_number() => converted(&value.text),
            (Integer(_) | Real | Double, _) if to.is_dated() => {
                // OLE's dates count days from the end of 1899.
                let seconds = format!("CAST(round({} * 86400) AS bigint)", value.within(Binding::Product));
                let moment = format!("TIMESTAMP '1899-12-30 00:00:00' + CAST({seconds} || ' second' AS interval)");
                self.cast(value.then(moment, Type::MOMENT).bound(Binding::Sum), to)?
            }
            (Timestamp(_) | Zoned, Time) => converted(&value.text),
            (from, Date | Timestamp(_) | Zoned) if from.is_dated() => converted(&value.text),
            (Time, _) if to.is_dated() => {
                converted(&format!("current_date() || ' ' || {}", value.within(Binding::Whole)))
            }
            (from, _) => {
                return Err(format!(
                    "there is no conversion from {} to {}; write one in SQL",
                    from.in_job(),
                    to.in_job()
                ));
            }
        })
    }

    /// As SSIS writes it.
    pub fn spelled(self, value: Sql) -> Converted<Sql> {
        let (text, longest) = match value.kind {
            Type::Text(_) => return Ok(value),
            Type::Binary => return Err("there is no conversion from bytes to text; write one in SQL".into()),
            Type::Integer(_) => {
                (format!("CAST({value} AS text)"), value.kind.digits().map_or(20, |(whole, _)| whole + 1))
            }
            Type::Date => (format!("CAST({value} AS text)"), 10),
            Type::Time => (format!("CAST({value} AS text)"), 15),
            Type::Zoned => (format!("CAST({value} AS text)"), 34),
            Type::Timestamp(Some(digits @ 1..)) => {
                (format!("reformat_date({value}, 'yyyy-MM-dd HH:mm:ss.{}')", "f".repeat(digits.into())), 20 + digits)
            }
            Type::Money { .. } => (format!("ssis_money({value})"), 31),
            Type::Numeric { precision, .. } => (format!("ssis_text({value})"), precision + 2),
            Type::Boolean => (format!("ssis_text({value})"), 5),
            Type::Guid => (format!("ssis_text({value})"), 38),
            Type::Real | Type::Double | Type::Timestamp(_) => (format!("ssis_text({value})"), 29),
        };
        let has_comma = self.locale.has_decimal_comma() && value.kind.has_fraction();
        let text = if has_comma { format!("replace({text}, '.', ',')") } else { text };
        Ok(value.then(text, Type::Text(Some(longest.into()))))
    }

    fn fitted(self, text: Sql, length: Option<u32>) -> Sql {
        match length.filter(|&length| text.longest().is_none_or(|longest| longest > length)) {
            None => text,
            Some(length) if self.shortens => text.then(format!("left({text}, {length})"), Type::Text(Some(length))),
            Some(length) => {
                let inner = text.text.strip_prefix("CAST(").and_then(|rest| rest.strip_suffix(" AS text)"));
                let inner = inner.filter(|_| text.binding == Binding::Whole).unwrap_or(&text.text);
                text.then(format!("CAST({inner} AS varchar({length}))"), Type::Text(Some(length)))
            }
        }
    }

    fn read(self, text: &Sql, to: Type) -> Sql {
        let number = match self.locale.has_decimal_comma() {
            true => format!("replace({text}, ',', '.')"),
            false => text.text.clone(),
        };
        let parsed = format!("parse_date({text}, '{}')", self.locale.date_order());
        let is_iso = text.literal.as_deref().is_some_and(|date| date.len() >= 10 && date.find('-') == Some(4));
        let inner = match to {
            Type::Timestamp(_) if !is_iso => return text.then(parsed, to).nullable_if(true),
            Type::Date if !is_iso => parsed,
            Type::Real | Type::Double => number,
            Type::Money { .. } | Type::Numeric { .. } => {
                let (whole, scale) = to.digits().unwrap_or_default();
                let wide = Type::numeric(38, (38 - whole).min(18).max(scale));
                to_scale(&text.then(format!("CAST({number} AS {})", wide.in_job()), wide), to)
            }
            Type::Boolean if text.literal.is_none() => format!("replace({text}, '-1', '1')"),
            _ => text.text.clone(),
        };
        // Empty text gives NULL.
        Sql::constant(format!("CAST({inner} AS {})", to.in_job()), to).nullable_if(text.literal.is_none())
    }
}

/// Without the digits that `to` has no room for. Only a `DT_NUMERIC` cuts those of an exact number off.
fn to_scale(number: &Sql, to: Type) -> String {
    let (_, scale) = to.digits().unwrap_or_default();
    match (number.kind.digits(), to) {
        (Some((_, own)), _) if own <= scale => number.text.clone(),
        (Some(_), Type::Numeric { .. }) => format!("trunc({number}, {scale})"),
        _ if scale == 0 => format!("round({number})"),
        _ => format!("round({number}, {scale})"),
    }
}
