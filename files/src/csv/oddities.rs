//! Rows and values that are read as they are, but that may not be what their author meant. They only give warnings.

use rowpump_connector::excerpt;
use serde::{Deserialize, Serialize};

use super::detection::Customs;

const CURRENCIES: [char; 12] = ['$', '€', '£', '¥', '￥', '₹', '₩', '₽', '₺', '₪', '฿', '₫'];
const DECLARE: &str = "to choose a type, declare it under `columns`";
const LONGEST_UNIT: usize = 3;
const NULL_TEXTS: [&str; 7] = ["null", "\\n", "na", "n/a", "#n/a", "none", "nil"];
const TOTALS: [&str; 17] = [
    "total",
    "totals",
    "grand total",
    "subtotal",
    "sum",
    "summe",
    "gesamt",
    "gesamtsumme",
    "gesamtergebnis",
    "totale",
    "totaal",
    "total général",
    "итого",
    "合計",
    "合计",
    "总计",
    "합계",
];

/// What a column's first rows look like. Its type may come from one value, but this from most.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub enum Impression {
    /// Nobody will wonder that it is text.
    #[default]
    Words,
    Values,
    /// Values, but for this reason it is text.
    Spoilt(String),
}

impl Impression {
    /// Each text comes with its line.
    pub fn of(texts: &[(u64, String)], customs: &Customs, file: &str) -> Self {
        let is_null = |text: &str| NULL_TEXTS.iter().any(|null| null.eq_ignore_ascii_case(text));
        let filled = || texts.iter().filter(|(_, text)| !text.is_empty());
        let others: Vec<_> = filled().filter(|(_, text)| !customs.is_value(text)).collect();
        let words = others.iter().filter(|(_, text)| !is_null(text) && !has_unit(text, customs)).count();
        let has_codes = others.iter().any(|(_, text)| text.bytes().all(|byte| byte.is_ascii_digit()));
        if has_codes || words * 2 >= filled().filter(|(_, text)| !is_null(text)).count() {
            return Self::Words;
        }
        let Some((line, text)) = others.first() else { return Self::Values };
        let advice = match text {
            _ if is_null(text) => "if that means NULL, set `null_text` under `csv`; ",
            _ if has_unit(text, customs) => "for a number, take its unit off with `replace` in a `derive` step; ",
            _ if texts[0].0 == *line => "if that is a row of units, `first_row` leaves it out; ",
            _ => "",
        };
        Self::Spoilt(format!("{file}, line {line} has {}; {advice}{DECLARE}", excerpt(text)))
    }

    /// Why a column that has turned out to be text is, if its author may not expect that.
    pub fn surprise(&self, reason: &str) -> Option<String> {
        match self {
            Self::Spoilt(reason) => Some(reason.clone()),
            Self::Values if !reason.is_empty() => Some(format!("{reason}; {DECLARE}")),
            _ => None,
        }
    }
}

/// As `$12.50`, `-€3`, `7%` and `12 kg` have.
fn has_unit(text: &str, customs: &Customs) -> bool {
    let is_unit = |unit: &str| unit.len() <= LONGEST_UNIT && unit.chars().all(char::is_alphabetic);
    let bare = match text.rsplit_once([' ', '\u{a0}']) {
        Some((number, unit)) if is_unit(unit) => number.into(),
        _ => text.trim_end_matches('%').replacen(CURRENCIES, "", 1),
    };
    bare != text && customs.is_value(&bare)
}

/// Whether a row whose first value is this may be one of totals.
pub fn is_total(label: &str) -> bool {
    TOTALS.contains(&label.trim_end_matches([':', ' ']).to_lowercase().as_str())
}
