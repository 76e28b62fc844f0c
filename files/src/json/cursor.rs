//! JSON's grammar. Values are found and checked where they lie; nothing is copied or converted.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use rowpump_connector::excerpt;

use super::strings::{next_special, unescape};

pub const DEEPEST_NESTING: usize = 1000;
/// JSON has no such numbers, but Python and others write them.
pub const NOT_FINITE: [&str; 3] = ["NaN", "Infinity", "-Infinity"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Null,
    Boolean,
    Number,
    String,
    EscapedString,
    /// An array or an object.
    Nested,
}

/// Where a value is in its block. A string's quotes are left out.
#[derive(Debug, Clone, Copy)]
pub struct Token {
    pub start: u32,
    pub length: u32,
    pub kind: Kind,
}

impl Token {
    pub const NULL: Self = Self { start: 0, length: 0, kind: Kind::Null };

    #[inline(always)]
    pub fn range(self) -> Range<usize> {
        self.start as usize..self.start as usize + self.length as usize
    }

    /// A string's characters, or any other value as it is written. `None` if that is not Unicode.
    pub fn text(self, block: &[u8]) -> Option<Cow<'_, str>> {
        let text = str::from_utf8(&block[self.range()]).ok()?;
        if self.kind == Kind::EscapedString { unescape(text).map(Cow::Owned) } else { Some(text.into()) }
    }
}

/// Why a row is not JSON. The cursor is left at the place.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flaw {
    NoValue,
    NoKey,
    NoColon,
    NoComma,
    NoDigit,
    Escape,
    Control,
    KeyEncoding,
    RepeatedKey,
    TooDeep,
    Leftover,
    NotAnObject,
}

impl fmt::Display for Flaw {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::NoValue => "a value is expected",
            Self::NoKey => "a key in double quotes is expected",
            Self::NoColon => "`:` is expected",
            Self::NoComma => "`,` or a closing bracket is expected",
            Self::NoDigit => "a digit is expected",
            Self::Escape => "a backslash begins no escape",
            Self::Control => "a string is not closed, or holds a control character",
            Self::KeyEncoding => "a key is not valid Unicode",
            Self::RepeatedKey => "an object repeats a key",
            Self::TooDeep => return write!(formatter, "more than {DEEPEST_NESTING} levels are nested"),
            Self::Leftover => "the row goes on after its value",
            Self::NotAnObject => "an object is expected",
        })
    }
}

pub struct Cursor<'a> {
    /// It may go on past the row, so that the row's last values can be loaded in whole words too.
    pub block: &'a [u8],
    pub at: usize,
    end: usize,
    depth: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(block: &'a [u8], row: Range<usize>) -> Self {
        Self { block, at: row.start, end: row.end, depth: 0 }
    }

    #[inline(always)]
    fn byte(&self) -> u8 {
        self.block.get(self.at).copied().unwrap_or(0)
    }

    #[inline(always)]
    pub fn rest(&self) -> &'a [u8] {
        self.block.get(self.at..).unwrap_or_default()
    }

    /// Moves to the next token, and returns its first byte.
    #[inline(always)]
    pub fn peek(&mut self) -> u8 {
        let mut byte = self.byte();
        while byte <= b' ' && matches!(byte, b' ' | b'\t' | b'\r' | b'\n') && self.at < self.end {
            self.at += 1;
            byte = self.byte();
        }
        byte
    }

    /// Takes an opening bracket. Returns whether there is anything before the `closing` one.
    #[inline(always)]
    pub fn enter(&mut self, closing: u8) -> bool {
        self.at += 1;
        self.depth += 1;
        !self.leave(closing)
    }

    #[inline(always)]
    fn leave(&mut self, closing: u8) -> bool {
        let is_closed = self.peek() == closing;
        if is_closed {
            self.at += 1;
            self.depth -= 1;
        }
        is_closed
    }

    /// Takes a comma, or else the `closing` bracket.
    #[inline(always)]
    pub fn has_more(&mut self, closing: u8) -> Result<bool, Flaw> {
        if self.peek() == b',' {
            self.at += 1;
            return Ok(true);
        }
        if self.leave(closing) { Ok(false) } else { Err(Flaw::NoComma) }
    }

    /// Takes a key and its colon.
    pub fn key(&mut self) -> Result<Cow<'a, str>, Flaw> {
        if self.peek() != b'"' {
            return Err(Flaw::NoKey);
        }
        let start = self.at;
        let key = self.string()?.text(self.block).ok_or_else(|| self.blame(start, Flaw::KeyEncoding))?;
        if self.peek() != b':' {
            return Err(Flaw::NoColon);
        }
        self.at += 1;
        Ok(key)
    }

    /// Takes any value, and checks all that is in it.
    #[inline(always)]
    pub fn value(&mut self) -> Result<Token, Flaw> {
        let first = self.peek();
        let start = self.at;
        let kind = match first {
            b'"' => return self.string(),
            b'0'..=b'9' => self.number()?,
            _ => self.other_value(first)?,
        };
        Ok(Token { start: start as u32, length: (self.at - start) as u32, kind })
    }

    #[inline(never)]
    fn other_value(&mut self, first: u8) -> Result<Kind, Flaw> {
        match first {
            b'n' if self.word("null") => Ok(Kind::Null),
            b't' if self.word("true") => Ok(Kind::Boolean),
            b'f' if self.word("false") => Ok(Kind::Boolean),
            b'-' if self.rest().get(1) != Some(&b'I') => {
                self.at += 1;
                self.number()
            }
            b'[' | b'{' if self.depth >= DEEPEST_NESTING => Err(Flaw::TooDeep),
            b'[' => self.array(),
            b'{' => self.object(),
            _ if NOT_FINITE.iter().any(|word| self.word(word)) => Ok(Kind::Number),
            _ => Err(Flaw::NoValue),
        }
    }

    #[inline(always)]
    pub fn word(&mut self, word: &str) -> bool {
        let is_there = self.rest().starts_with(word.as_bytes());
        self.at += if is_there { word.len() } else { 0 };
        is_there
    }

    fn array(&mut self) -> Result<Kind, Flaw> {
        let mut has_more = self.enter(b']');
        while has_more {
            self.value()?;
            has_more = self.has_more(b']')?;
        }
        Ok(Kind::Nested)
    }

    fn object(&mut self) -> Result<Kind, Flaw> {
        let (mut keys, mut has_more) = (Vec::new(), self.enter(b'}'));
        while has_more {
            self.peek();
            let start = self.at;
            keys.push((self.key()?, start));
            self.value()?;
            has_more = self.has_more(b'}')?;
        }
        keys.sort_unstable();
        match keys.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            Some(pair) => Err(self.blame(pair[1].1, Flaw::RepeatedKey)),
            None => Ok(Kind::Nested),
        }
    }

    #[inline(always)]
    fn string(&mut self) -> Result<Token, Flaw> {
        let (start, mut kind) = (self.at + 1, Kind::String);
        self.at = next_special(self.block, start);
        while self.byte() != b'"' {
            self.escape()?;
            (self.at, kind) = (next_special(self.block, self.at), Kind::EscapedString);
        }
        self.at += 1;
        Ok(Token { start: start as u32, length: (self.at - 1 - start) as u32, kind })
    }

    fn escape(&mut self) -> Result<(), Flaw> {
        self.at += match self.rest() {
            [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
            [b'\\', b'u', rest @ ..] if rest.get(..4).is_some_and(|code| code.iter().all(u8::is_ascii_hexdigit)) => 6,
            [b'\\', ..] => return Err(Flaw::Escape),
            _ => return Err(Flaw::Control),
        };
        Ok(())
    }

    /// From after its sign.
    #[inline(always)]
    fn number(&mut self) -> Result<Kind, Flaw> {
        let (start, first) = (self.at, self.byte());
        self.digits()?;
        if (first == b'0') & (self.at - start > 1) {
            return Err(self.blame(start + 1, Flaw::NoComma));
        }
        if self.byte() == b'.' {
            self.at += 1;
            self.digits()?;
        }
        if matches!(self.byte(), b'e' | b'E') {
            self.at += 1;
            self.at += usize::from(matches!(self.byte(), b'+' | b'-'));
            self.digits()?;
        }
        Ok(Kind::Number)
    }

    /// Takes one or more. The first eight are counted without a branch, since their number is hard to foresee.
    #[inline(always)]
    fn digits(&mut self) -> Result<(), Flaw> {
        const LOW_BITS: u64 = u64::MAX / 255;
        let start = self.at;
        if let Some(word) = self.rest().first_chunk() {
            let values = u64::from_le_bytes(*word) ^ (LOW_BITS * u64::from(b'0'));
            let over_nine = (values | values.wrapping_add(LOW_BITS * 0x76)) & (LOW_BITS << 7);
            self.at += over_nine.trailing_zeros() as usize / 8;
        }
        while self.byte().is_ascii_digit() {
            self.at += 1;
        }
        if self.at > start { Ok(()) } else { Err(Flaw::NoDigit) }
    }

    /// Checks that the row has nothing more.
    #[inline(always)]
    pub fn finish(&mut self) -> Result<(), Flaw> {
        self.peek();
        if self.at == self.end { Ok(()) } else { Err(Flaw::Leftover) }
    }

    fn blame(&mut self, at: usize, flaw: Flaw) -> Flaw {
        self.at = at;
        flaw
    }

    /// Checks a whole row, and says what is wrong with it and where.
    pub fn check(mut self, must_be_object: bool) -> Result<(), String> {
        const BYTES_SHOWN: usize = 40;
        let (start, is_object) = (self.at, self.peek() == b'{');
        let flaw = match self.value().and_then(|_| self.finish()) {
            Ok(()) if is_object || !must_be_object => return Ok(()),
            Ok(()) => self.blame(start, Flaw::NotAnObject),
            Err(flaw) => flaw,
        };
        Err(match self.block.get(self.at..self.end.min(self.at + BYTES_SHOWN)) {
            None | Some([]) => format!("the row ends before its JSON does: {flaw}"),
            Some(rest) => {
                let rest = excerpt(&String::from_utf8_lossy(rest));
                format!("{flaw} at byte {} of the row, which goes on {rest}", self.at - start + 1)
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;
    use serde::de::IgnoredAny;

    use super::super::Json;
    use super::super::framing::Framing;
    use super::*;

    #[test]
    fn damaged_rows_are_judged_and_decoded_as_serde_json_does() {
        let rows = [
            r#"{"first":[0,-12.50e+3,123456789012,true,null,{}], "second key" : {"third and last":[[],false]}}"#,
            r#""a string of more than forty-eight bytes, with \" and \\ and \u00e9\ud83d\ude00\n and é""#,
            "-1234567.0E7",
        ];
        let (mut random, mut well_formed) = (StdRng::seed_from_u64(7), 0);
        for _ in 0..30_000 {
            let mut row = rows.choose(&mut random).unwrap().as_bytes().to_vec();
            for _ in 0..random.random_range(0..3) {
                let (at, new) = (random.random_range(0..row.len()), b"{}[],:\"\\ \t019-+.eEud/".choose(&mut random));
                row.splice(at..at + random.random_range(0..2), new.copied().filter(|_| random.random_bool(0.7)));
            }
            let Ok(text) = String::from_utf8(row) else { continue };
            let block = format!("{text}\n{}", rows[0].repeat(random.random_range(0..2))).into_bytes();
            let cursor = || Cursor::new(&block, 0..text.len());
            assert_eq!(cursor().check(false).is_ok(), serde_json::from_str::<IgnoredAny>(&text).is_ok(), "{text}");
            Framing::of(&block, random.random(), Json::Array);
            if cursor().check(false).is_ok() {
                well_formed += 1;
                let token = cursor().value().unwrap();
                if matches!(token.kind, Kind::String | Kind::EscapedString) {
                    assert_eq!(token.text(&block).map(String::from), serde_json::from_str(&text).ok(), "{text}");
                }
                let start = text.len() - text.trim_start().len();
                let found = Framing::Sequence.row(&block, start, true).ok();
                assert_eq!(found.map(|(end, _)| end), Some(text.trim_end().len()), "{text}");
            }
        }
        assert!((10_000..25_000).contains(&well_formed), "{well_formed}");
    }
}
