//! Numbers and dates as people write them, turned into the plain spelling that the parsers take.

use std::borrow::Cow;
use std::net::Ipv4Addr;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
/// Those that stand between groups of digits whatever the decimal mark.
const GROUP_MARKS: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '’'];

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Spelling {
    pub decimal_mark: u8,
    pub day_first: bool,
}

impl Spelling {
    /// A number keeps its decimal mark. What is no number or date only loses the spaces around it.
    pub fn plain(self, text: &str) -> Cow<'_, str> {
        let text = text.trim();
        self.number(text).or_else(|| self.moment(text)).map_or(text.into(), Cow::Owned)
    }

    /// Without its groups, and with its sign in front.
    pub fn number(self, text: &str) -> Option<String> {
        if !text.is_ascii() && text.chars().any(|letter| narrow(letter) != letter) {
            return self.number(&text.chars().map(narrow).collect::<String>());
        }
        let (mark, other_mark) = if self.decimal_mark == b',' { (',', '.') } else { ('.', ',') };
        let accountants = text.strip_prefix('(').and_then(|open| open.strip_suffix(')')).or(text.strip_suffix('-'));
        let negative = accountants.or(text.strip_prefix(['-', '−']));
        let digits = negative.unwrap_or(text);
        let (whole, fraction) = digits.split_at(digits.find(mark).unwrap_or(digits.len()));
        let between = whole.chars().find(|letter| !letter.is_ascii_digit());
        // Without a fraction, `(1)` is as likely a footnote, and `123 456 789` a telephone number.
        let is_a_code = fraction.is_empty() && (accountants.is_some() || between == Some(' '));
        let is_grouped = |between: char| {
            (between == other_mark || GROUP_MARKS.contains(&between))
                && has_even_groups(whole, between)
                && digits.parse::<Ipv4Addr>().is_err()
        };
        let is_number = !whole.is_empty() && fraction.bytes().skip(1).all(|digit| digit.is_ascii_digit());
        (is_number && !is_a_code && between.is_none_or(is_grouped)).then(|| {
            negative
                .map(|_| '-')
                .into_iter()
                .chain(whole.chars().filter(char::is_ascii_digit))
                .chain(fraction.chars())
                .collect()
        })
    }

    /// Copies a text that starts like `31/01/2024` or `2024/01/31`, with that part in the order of ISO 8601. While
    /// `is_unsure`, that is only for those that mean the same in both spellings. The digits are not checked.
    #[inline(always)]
    pub fn reorder(self, text: &[u8], is_unsure: bool, out: &mut [u8; 64]) -> bool {
        let Some((date, time)) = text.split_first_chunk().filter(|_| text.len() <= out.len()) else { return false };
        let (year, month, day) = match *date {
            [a, b, c, d, b'/', m, n, b'/', e, f] => ([a, b, c, d], [m, n], [e, f]),
            [e, f, b'.', m, n, b'.', a, b, c, d] => ([a, b, c, d], [m, n], [e, f]),
            [e, f, between @ (b'/' | b'-'), m, n, again, a, b, c, d] if between == again && !is_unsure => {
                if self.day_first { ([a, b, c, d], [m, n], [e, f]) } else { ([a, b, c, d], [e, f], [m, n]) }
            }
            _ => return false,
        };
        out[..10]
            .copy_from_slice(&[year[0], year[1], year[2], year[3], b'-', month[0], month[1], b'-', day[0], day[1]]);
        out[10..text.len()].copy_from_slice(time);
        true
    }

    /// Copies the plain spelling, and returns its length. While `is_unsure`, the order of a date must not matter.
    pub fn copy_plain(self, text: &[u8], is_unsure: bool, out: &mut [u8; 64]) -> Option<usize> {
        let text = str::from_utf8(text).ok()?;
        let plain = self.plain(text);
        out.get_mut(..plain.len())?.copy_from_slice(plain.as_bytes());
        (!is_unsure || plain == Self { day_first: !self.day_first, ..self }.plain(text)).then_some(plain.len())
    }

    #[inline(always)]
    pub fn is_plain_number(self, text: &[u8]) -> bool {
        text.strip_prefix(b"-").unwrap_or(text).iter().all(|&byte| byte.is_ascii_digit() || byte == self.decimal_mark)
    }

    /// In ISO 8601, with no check that there is such a day.
    pub fn moment(self, text: &str) -> Option<String> {
        let (date, rest) = Date::read(text, self.day_first)?;
        let Date { year, month, day } = date;
        let time = if rest.is_empty() { String::new() } else { time_of_day(rest)? };
        (year.len() == 4).then(|| format!("{year}-{month:02}-{day:02}{time}"))
    }
}

/// Whether it is a date that no spelling can read, since its year has two digits.
pub fn lacks_century(text: &str) -> bool {
    let is_short = |(Date { year, month, day }, rest): (Date, &str)| {
        year.len() == 2 && month <= 12 && day <= 31 && (rest.is_empty() || time_of_day(rest).is_some())
    };
    // `1.2.10` is more often a version.
    let is_version = text.contains('.') && text.len() < "01.02.10".len();
    !is_version && [true, false].into_iter().any(|day_first| Date::read(text.trim(), day_first).is_some_and(is_short))
}

/// A full-width digit or mark, as East Asian keyboards type them, in ASCII.
fn narrow(letter: char) -> char {
    match letter {
        '，'..='９' => char::from(b',' + (u32::from(letter) - u32::from('，')) as u8),
        _ => letter,
    }
}

/// In threes, or in India's twos before the last three.
fn has_even_groups(whole: &str, between: char) -> bool {
    let groups: Vec<&str> = whole.split(between).collect();
    let [first, middle @ .., last] = &groups[..] else { return false };
    let is_in = |size: usize| (1..=size).contains(&first.len()) && middle.iter().all(|group| group.len() == size);
    groups.iter().all(|group| group.bytes().all(|digit| digit.is_ascii_digit()))
        && !first.starts_with('0')
        && last.len() == 3
        && (is_in(3) || (between == ',' && is_in(2)))
}

struct Date<'a> {
    year: &'a str,
    month: u8,
    day: u8,
}

impl<'a> Date<'a> {
    /// With what follows it.
    fn read(text: &'a str, day_first: bool) -> Option<(Self, &'a str)> {
        let mut rest = text;
        let is_between = |letter: char| matches!(letter, '/' | '-' | '.' | ',' | ' ');
        let (first, between) = (word(&mut rest), take(&mut rest, is_between));
        let (second, again, third) = (word(&mut rest), take(&mut rest, is_between), word(&mut rest));
        let (year, month, day) = match (month_named(first), month_named(second)) {
            (Some(month), None) => (third, month, second),
            (None, Some(month)) if first.len() == 4 => (first, month, third),
            (None, Some(month)) => (third, month, first),
            _ if between != again || !matches!(between, "/" | "-" | ".") => return None,
            _ if first.len() == 4 => (first, small(second)?, third),
            // No country puts the month first between dots.
            _ if day_first || between == "." => (third, small(second)?, first),
            _ => (third, small(first)?, second),
        };
        let day = small(day)?;
        year.bytes().all(|digit| digit.is_ascii_digit()).then_some((Self { year, month, day }, rest))
    }
}

/// `, 9:05 PM` as ` 21:05`. Seconds and a zone stay as they are.
fn time_of_day(text: &str) -> Option<String> {
    let mut rest = text.strip_prefix(", ").or(text.strip_prefix([' ', 'T']))?;
    let hour = small(word(&mut rest)).filter(|_| rest.starts_with(':'))?;
    let half = rest.len().checked_sub(2).and_then(|at| rest.split_at_checked(at));
    let (hour, rest) = match half.map(|(rest, half)| (rest.trim_end(), half)) {
        Some((rest, "AM" | "am")) if (1..=12).contains(&hour) => (hour % 12, rest),
        Some((rest, "PM" | "pm")) if (1..=12).contains(&hour) => (hour % 12 + 12, rest),
        _ => (hour, rest),
    };
    Some(format!(" {hour:02}{rest}"))
}

fn take<'a>(rest: &mut &'a str, is_taken: impl Fn(char) -> bool) -> &'a str {
    let taken;
    (taken, *rest) = rest.split_at(rest.find(|letter| !is_taken(letter)).unwrap_or(rest.len()));
    taken
}

/// A run of digits, or of letters.
fn word<'a>(rest: &mut &'a str) -> &'a str {
    match take(rest, |letter| letter.is_ascii_digit()) {
        "" => take(rest, |letter| letter.is_ascii_alphabetic()),
        digits => digits,
    }
}

fn small(digits: &str) -> Option<u8> {
    digits.parse().ok().filter(|_| digits.len() <= 2)
}

fn month_named(word: &str) -> Option<u8> {
    let is_it =
        |name: &str| word.len() >= 3 && name.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
    (1..).zip(MONTHS).find_map(|(number, name)| is_it(name).then_some(number))
}

#[cfg(test)]
mod tests {
    use super::*;

    const POINT: Spelling = Spelling { decimal_mark: b'.', day_first: false };
    const COMMA: Spelling = Spelling { decimal_mark: b',', day_first: true };

    #[test]
    fn each_spelling_reads_its_own_forms() {
        for (written, by_point, by_comma) in [
            ("1,234", "1234", "1,234"),
            ("-1,234,567.50", "-1234567.50", "-1,234,567.50"),
            ("12,34,567", "1234567", "12,34,567"),
            ("1.234,5", "1.234,5", "1234,5"),
            ("1\u{a0}234", "1234", "1234"),
            ("1'234.50", "1234.50", "1'234.50"),
            (" (7.25) ", "-7.25", "(7.25)"),
            ("7,25-", "7,25-", "-7,25"),
            ("−7", "-7", "-7"),
            ("－１２．５０", "-12.50", "－１２．５０"),
            ("3/4/2024", "2024-03-04", "2024-04-03"),
            ("03.04.2024 9:05", "2024-04-03 09:05", "2024-04-03 09:05"),
            ("2024/3/4 12:05:06 AM", "2024-03-04 00:05:06", "2024-03-04 00:05:06"),
            ("Sept 4, 2024, 1:05 PM", "2024-09-04 13:05", "2024-09-04 13:05"),
            ("04-MAR-2024", "2024-03-04", "2024-03-04"),
        ] {
            assert_eq!([POINT.plain(written), COMMA.plain(written)], [by_point, by_comma]);
        }
    }

    #[test]
    fn a_date_is_reordered_as_it_is_read() {
        let mut out = [0; 64];
        for text in ["03/04/2024", "03-04-2024 10:00:00", "03.04.2024", "2024/03/04 10:00"] {
            for spelling in [POINT, COMMA] {
                assert!(spelling.reorder(text.as_bytes(), false, &mut out));
                assert_eq!(&out[..text.len()], spelling.plain(text).as_bytes());
                assert_eq!(spelling.reorder(text.as_bytes(), true, &mut out), POINT.plain(text) == COMMA.plain(text));
            }
        }
    }

    #[test]
    fn codes_are_left_alone() {
        for code in
            ["(1)", "12-", "123 456 789", "192.168.100.200", "1,2,3", "12,34.5", "03/04/24", "1/2-2024", "", "é"]
        {
            assert_eq!([POINT.plain(code), COMMA.plain(code)], [code, code]);
        }
    }
}
