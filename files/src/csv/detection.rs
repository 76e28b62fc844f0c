//! The type of a column whose values may be spelled in another way than the plain one.
//!
//! While the plain spelling reads every value, it is the only one tried. After that both of the others are, and
//! each drops out at the first value that it cannot read. So the result depends on no order of rows.

use std::ops::Range;

use rowpump_connector::excerpt;
use rowpump_connector::values::Inferred;
use rowpump_job::{CsvOptions, Type};
use serde::{Deserialize, Serialize};

use super::spelling::{Spelling, lacks_century};

const TEXT: Inferred = Inferred::Known(Type::Text);
/// The index of the spelling with a decimal comma and the day first. The other has a point and the month first.
const COMMA: usize = 1;
const LONGEST_EXAMPLE: usize = 100;

pub const SET_DECIMAL: &str = "to read it as a number, set `decimal` under `csv` to ',' or '.'";
pub const SET_FORMAT: &str = "to read it as a date, declare the column with a `format`, such as \"%d/%m/%Y\"";
const IS_SERIAL: &str = "if it is a spreadsheet's serial number, leave its column a number and derive \
                         `DATE '1899-12-30' + CAST(floor(column) AS integer)`";
/// Spreadsheets' numbers for the days from 1927 to 2173.
const SERIALS: Range<f64> = 10_000.0..100_000.0;

/// What a column's values have shown so far.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Detected(
    /// By the plain spelling.
    Inferred,
    /// The value that made it text, if that needs saying.
    pub String,
    #[serde(default)] Option<Others>,
);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Others {
    kinds: [Inferred; 2],
    /// A value that they read differently, or else the first that needed them.
    example: String,
    differ: bool,
    /// Whether it is text since a date's year has two digits.
    lacks_century: bool,
}

/// What all the columns of a source have in common.
#[derive(Clone, Copy)]
pub struct Customs {
    spellings: [Spelling; 2],
    /// Between commas, `"1,5"` is as likely a list as a number.
    doubts_comma: bool,
    /// For numbers and for dates, the one spelling that some columns need, and none rules out.
    shown: [Option<usize>; 2],
}

/// How a column is read.
#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Plain(Option<Type>),
    /// `is_sure` unless a later value could still show that it is the other spelling.
    Spelled {
        kind: Type,
        spelling: Spelling,
        is_sure: bool,
    },
    /// Text, for want of a setting. This is the advice.
    Doubt(&'static str),
}

impl Customs {
    pub fn new<'a>(options: &CsvOptions, has_commas: bool, columns: impl Iterator<Item = &'a Detected>) -> Self {
        let marks = [options.decimal, if options.states_decimal { options.decimal } else { b',' }];
        let spellings = [0, COMMA].map(|index| Spelling { decimal_mark: marks[index], day_first: index == COMMA });
        let mut customs = Self { spellings, doubts_comma: has_commas && !options.states_decimal, shown: [None; 2] };
        let mut needed = [[false; 2]; 2];
        for column in columns.filter(|column| column.0 == TEXT) {
            if let Verdict::Spelled { kind, .. } = column.verdict(&customs)
                && let [only] = column.candidates()[..]
            {
                needed[usize::from(kind.is_temporal())][only.0] = true;
            }
        }
        customs.shown = needed.map(|[point, comma]| (point != comma).then_some(usize::from(comma)));
        customs
    }

    /// Whether any spelling makes a number, a date or a Boolean of it.
    pub fn is_value(&self, text: &str) -> bool {
        !text.trim().is_empty()
            && Detected::default().widened(text, self).verdict(self) != Verdict::Plain(Some(Type::Text))
    }

    /// What would let a declared column read a value that it has refused.
    pub fn advice(&self, text: &str, kind: Type) -> Option<&'static str> {
        let ([own, other], text) = (self.spellings, text.trim());
        let changes = |plain: Option<String>| plain.is_some_and(|plain| plain != text);
        match kind {
            Type::Date | Type::Timestamp if text.parse().is_ok_and(|days: f64| SERIALS.contains(&days)) => {
                Some(IS_SERIAL)
            }
            Type::Date | Type::Timestamp => (changes(own.moment(text)) || lacks_century(text)).then_some(SET_FORMAT),
            _ if !kind.is_numeric() => None,
            _ if changes(own.number(text)) => {
                Some("if that is how its numbers are written, set `grouping: true` under `csv`")
            }
            _ => (own.number(text).is_none() && other.number(text).is_some()).then_some(SET_DECIMAL),
        }
    }
}

/// A spreadsheet leaves out the time at midnight.
fn join(left: Inferred, right: Inferred) -> Inferred {
    match (left.kind(), right.kind()) {
        (Some(Type::Date), Some(Type::Timestamp)) => right,
        (Some(Type::Timestamp), Some(Type::Date)) => left,
        _ => left.join(right),
    }
}

impl Detected {
    /// With no other spelling to try.
    pub fn only_plain() -> Self {
        Self(Inferred::Nothing, String::new(), Some(Others { kinds: [TEXT; 2], ..Others::default() }))
    }

    /// For a value that its file says is text. It may still be a date, but no number.
    pub fn widened_by_text(&self, text: &str, customs: &Customs) -> Self {
        let widened = self.widened(text, customs);
        let is_dated = |kind: Type| kind.is_temporal();
        match widened.0.kind().is_some_and(is_dated) || widened.candidates().iter().any(|&(_, kind)| is_dated(kind)) {
            true => widened,
            false => Self(TEXT, String::new(), None),
        }
    }

    /// Whether no later value can change it.
    pub fn is_text(&self) -> bool {
        self.0 == TEXT && !self.tries_others()
    }

    pub fn tries_others(&self) -> bool {
        self.2.as_ref().is_some_and(|others| others.kinds != [TEXT; 2])
    }

    pub fn has_values(&self) -> bool {
        matches!(self.0, Inferred::Known(_))
    }

    /// Whether it has a type that other customs would read in another way, or not at all.
    pub fn rests_on_custom(&self, customs: &Customs) -> bool {
        let is_disputed = |others: &Others| others.differ || others.kinds.contains(&TEXT);
        self.verdict(customs).spelling().is_some() && self.2.as_ref().is_some_and(is_disputed)
    }

    /// Why it is text, if that needs saying.
    pub fn reason(&self, verdict: Verdict) -> String {
        match (verdict, &self.2) {
            (Verdict::Doubt(advice), Some(others)) => {
                format!("{} can be read in more than one way; {advice}", excerpt(&others.example))
            }
            _ if self.is_text() => self.1.clone(),
            _ => String::new(),
        }
    }

    /// As in `'1.234,5' as 1234.5`.
    pub fn reading_of_example(&self, spelling: Spelling) -> Option<String> {
        let example = &self.2.as_ref()?.example;
        let plain = spelling.plain(example).replace(',', ".");
        (!plain.is_empty() && plain != *example).then(|| format!("{} as {plain}", excerpt(example)))
    }

    /// The first of the others reads all that the plain spelling does, so it goes on from there.
    fn others(&self) -> Others {
        let kinds = [self.0, if self.0 == TEXT { TEXT } else { Inferred::Nothing }];
        self.2.clone().unwrap_or(Others { kinds, ..Others::default() })
    }

    fn candidates(&self) -> Vec<(usize, Type)> {
        let kinds = self.2.iter().flat_map(|others| others.kinds).enumerate();
        kinds.filter_map(|(index, kind)| Some((index, kind.kind().filter(|&kind| kind != Type::Text)?))).collect()
    }

    pub fn with_blank(&self) -> Self {
        Self(self.0.join(Inferred::Blank), String::new(), self.2.clone())
    }

    /// The same but for the reason, if the value fits.
    pub fn widened(&self, text: &str, customs: &Customs) -> Self {
        let plain = self.0.widened(text, customs.spellings[0].decimal_mark);
        if !self.tries_others() && (plain != TEXT || self.2.is_some()) {
            return Self(plain, String::new(), self.2.clone());
        }
        let mut others = self.others();
        let values = customs.spellings.map(|spelling| spelling.plain(text));
        for ((kind, value), spelling) in others.kinds.iter_mut().zip(&values).zip(customs.spellings) {
            *kind = match kind.widened(value, spelling.decimal_mark) {
                _ if value.is_empty() && !text.is_empty() => *kind,
                TEXT if *kind != TEXT => {
                    let own = Inferred::Nothing.widened(value, spelling.decimal_mark);
                    if own.kind().is_some_and(Type::is_temporal) { join(*kind, own) } else { TEXT }
                }
                widened => widened,
            };
        }
        let differ = values[0] != values[1] && !others.kinds.contains(&TEXT);
        others.lacks_century = self.2.is_none() && !self.has_values() && lacks_century(text);
        if (differ && !others.differ) || others.example.is_empty() {
            others.example = text.chars().take(LONGEST_EXAMPLE).collect();
        }
        others.differ |= differ;
        Self(plain, String::new(), Some(others))
    }

    pub fn reads_like(&self, other: &Self) -> bool {
        let state =
            |Self(plain, _, others): &Self| (*plain, others.as_ref().map(|others| (others.kinds, others.differ)));
        state(self) == state(other)
    }

    pub fn join(&mut self, other: Self) {
        let plain = self.0.join(other.0);
        if plain == TEXT || self.2.is_some() || other.2.is_some() {
            let (own, theirs) = (self.others(), other.others());
            let kinds = [0, COMMA].map(|index| join(own.kinds[index], theirs.kinds[index]));
            let is_better = own.example.is_empty() || (theirs.differ && !own.differ);
            self.2 =
                Some(Others { kinds, differ: own.differ || theirs.differ, ..if is_better { theirs } else { own } });
        }
        self.0 = plain;
        if self.1.is_empty() {
            self.1 = other.1;
        }
    }

    /// Beside `1,5`, a column of `1.200` may be thousands, so it must be read again in the other spellings.
    pub fn reconsider(&mut self, customs: &Customs) {
        if customs.shown[0] == Some(COMMA) && matches!(self.0, Inferred::Known(Type::Decimal { scale: 3, .. })) {
            self.2 = Some(self.others());
        }
    }

    pub fn verdict(&self, customs: &Customs) -> Verdict {
        let Some(others) = &self.2 else { return Verdict::Plain(self.0.kind()) };
        let spelled =
            |index: usize, kind, is_sure| Verdict::Spelled { kind, spelling: customs.spellings[index], is_sure };
        match self.candidates()[..] {
            [_, (_, kind)] if self.0 != TEXT && others.differ && customs.shown[0] == Some(COMMA) => {
                spelled(COMMA, kind, false)
            }
            _ if self.0 != TEXT => Verdict::Plain(self.0.kind()),
            [(COMMA, kind)] if kind.is_numeric() && customs.doubts_comma && others.kinds[0] == TEXT => {
                Verdict::Doubt(SET_DECIMAL)
            }
            [(index, kind)] => spelled(index, kind, others.kinds.contains(&TEXT)),
            ref both @ [(_, kind), _] if others.differ => match customs.shown[usize::from(kind.is_temporal())] {
                Some(index) => spelled(index, both[index].1, false),
                None => Verdict::Doubt(if kind.is_temporal() { SET_FORMAT } else { SET_DECIMAL }),
            },
            [(_, kind), _] => {
                let [point, comma] = customs.spellings;
                spelled(0, kind, kind.is_numeric() && point.decimal_mark == comma.decimal_mark)
            }
            _ if others.lacks_century => Verdict::Doubt(SET_FORMAT),
            _ => Verdict::Plain(Some(Type::Text)),
        }
    }
}

impl Verdict {
    pub fn kind(self) -> Option<Type> {
        match self {
            Self::Plain(kind) => kind,
            Self::Spelled { kind, .. } => Some(kind),
            Self::Doubt(_) => Some(Type::Text),
        }
    }

    pub fn spelling(self) -> Option<Spelling> {
        if let Self::Spelled { spelling, .. } = self { Some(spelling) } else { None }
    }
}
