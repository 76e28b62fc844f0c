//! The date formats of DTS, such as `dddd, d MMMM yyyy hh:mm tt`.

use std::fmt::Write;

use chrono::{Datelike, NaiveDate, NaiveDateTime, Timelike};

const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
const WEEKDAYS: [&str; 7] = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];
const HALVES: [&str; 2] = ["AM", "PM"];
const FRACTION_DIGITS: usize = 9;
/// Stands in for a year that the text does not give. It has a 29 February.
const ANY_YEAR: u32 = 2000;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Part {
    Year,
    Month,
    Day,
    Weekday,
    Hour,
    ClockHour,
    Minute,
    Second,
    Fraction,
    Half,
}

impl Part {
    const COUNT: usize = Self::Half as usize + 1;

    /// The names of its values, from 1, if this many letters ask for a name.
    fn names(self, letters: usize) -> Option<impl Iterator<Item = &'static str>> {
        let names: &[&str] = match self {
            Self::Month if letters > 2 => &MONTHS,
            Self::Weekday => &WEEKDAYS,
            Self::Half => &HALVES,
            _ => return None,
        };
        Some(names.iter().map(move |name| if letters == 3 { &name[..3] } else { name }))
    }

    fn of(self, moment: &NaiveDateTime) -> i64 {
        i64::from(match self {
            Self::Year => return moment.year().into(),
            Self::Month => moment.month(),
            Self::Day => moment.day(),
            Self::Weekday => moment.weekday().number_from_monday(),
            Self::Hour => moment.hour(),
            Self::ClockHour => moment.hour12().1,
            Self::Minute => moment.minute(),
            Self::Second => moment.second(),
            Self::Fraction => moment.nanosecond(),
            Self::Half => u32::from(moment.hour12().0) + 1,
        })
    }
}

enum Token {
    Literal(char),
    /// With the number of letters that it was written with.
    Part(Part, usize),
}

pub struct DateFormat(Vec<Token>);

impl DateFormat {
    pub fn new(format: &str) -> Result<Self, String> {
        let (mut tokens, mut characters) = (Vec::new(), format.chars().peekable());
        while let Some(first) = characters.next() {
            match first {
                '\\' => tokens.push(Token::Literal(characters.next().unwrap_or(first))),
                '\'' | '"' => tokens.extend(characters.by_ref().take_while(|&next| next != first).map(Token::Literal)),
                // Other letters are refused, or `YYYY` would be printed as it stands.
                _ if !first.is_ascii_alphabetic() || matches!(first, 'T' | 'Z') => tokens.push(Token::Literal(first)),
                _ => {
                    let letters = 1 + std::iter::from_fn(|| characters.next_if_eq(&first)).count();
                    tokens.push(Token::Part(part(first, letters)?, letters));
                }
            }
        }
        Ok(Self(tokens))
    }

    pub fn has(&self, wanted: Part) -> bool {
        self.0.iter().any(|token| matches!(token, Token::Part(part, _) if *part == wanted))
    }

    /// `None` unless all of the text fits, and names a real moment. Two-digit years below `cutoff` are after 2000.
    pub fn parse(&self, mut text: &str, cutoff: u32) -> Option<NaiveDateTime> {
        let mut found = [None; Part::COUNT];
        for token in &self.0 {
            match *token {
                Token::Literal(expected) => text = text.strip_prefix(expected)?,
                Token::Part(part, letters) => {
                    let (value, length) = read(part, letters, text, cutoff)?;
                    if found[part as usize].replace(value).is_some_and(|earlier| earlier != value) {
                        return None;
                    }
                    text = &text[length..];
                }
            }
        }
        let [year, month, day, weekday, hour, clock_hour, minute, second, fraction, half] = found;
        let on_the_clock = clock_hour.map(|hour| half.map_or(hour, |half| hour % 12 + (half - 1) * 12));
        let moment = NaiveDate::from_ymd_opt(year.unwrap_or(ANY_YEAR) as i32, month.unwrap_or(1), day.unwrap_or(1))?
            .and_hms_nano_opt(
                hour.or(on_the_clock).unwrap_or(0),
                minute.unwrap_or(0),
                second.unwrap_or(0),
                fraction.unwrap_or(0),
            )?;
        let weekday = weekday.filter(|_| year.and(month).and(day).is_some());
        let said_twice = [(Part::Weekday, weekday), (Part::ClockHour, clock_hour), (Part::Half, half)];
        let agrees = said_twice.iter().all(|(part, said)| said.is_none_or(|said| part.of(&moment) == i64::from(said)));
        (agrees && text.is_empty()).then_some(moment)
    }

    pub fn write(&self, moment: &NaiveDateTime, text: &mut impl Write) -> std::fmt::Result {
        self.0.iter().try_for_each(|token| match *token {
            Token::Literal(character) => text.write_char(character),
            Token::Part(part, letters) => {
                let value = part.of(moment);
                let name = part.names(letters).and_then(|mut names| names.nth(value as usize - 1));
                match (name, part) {
                    (Some(name), _) => text.write_str(name),
                    (_, Part::Year) if letters == 2 => write!(text, "{:02}", value.rem_euclid(100)),
                    (_, Part::Fraction) => {
                        write!(text, "{:0letters$}", value / i64::from(nanoseconds_in_digit(letters)))
                    }
                    _ => write!(text, "{value:0letters$}"),
                }
            }
        })
    }
}

fn part(letter: char, letters: usize) -> Result<Part, String> {
    Ok(match (letter, letters) {
        ('y', 2 | 4) => Part::Year,
        ('M', 1..=4) => Part::Month,
        ('d', 1 | 2) => Part::Day,
        ('d', 3 | 4) => Part::Weekday,
        ('H', 1 | 2) => Part::Hour,
        ('h', 1 | 2) => Part::ClockHour,
        ('m', 1 | 2) => Part::Minute,
        ('s', 1 | 2) => Part::Second,
        ('f', 1..=FRACTION_DIGITS) => Part::Fraction,
        ('t', 2) => Part::Half,
        _ => {
            return Err(format!(
                "`{}` means nothing in a date format, which has yyyy yy MMMM MMM MM M dddd ddd dd d HH H hh h mm m ss \
                 s f… tt; put other letters in double quotes",
                letter.to_string().repeat(letters)
            ));
        }
    })
}

/// The value at the start of `text`, and its length.
fn read(part: Part, letters: usize, text: &str, cutoff: u32) -> Option<(u32, usize)> {
    if let Some(names) = part.names(letters) {
        let is_next = |name: &str| text.get(..name.len()).is_some_and(|start| start.eq_ignore_ascii_case(name));
        return (1..).zip(names).find(|(_, name)| is_next(name)).map(|(value, name)| (value, name.len()));
    }
    let most = if part == Part::Fraction { letters } else { letters.max(2) };
    let length = text.bytes().take(most).take_while(u8::is_ascii_digit).count();
    let number: u32 = text[..length].parse().ok().filter(|_| length >= letters)?;
    let value = match part {
        Part::Year if letters == 2 => number + if number < cutoff { 2000 } else { 1900 },
        Part::Fraction => number * nanoseconds_in_digit(letters),
        _ => number,
    };
    Some((value, length))
}

fn nanoseconds_in_digit(place: usize) -> u32 {
    10_u32.pow((FRACTION_DIGITS - place) as u32)
}
