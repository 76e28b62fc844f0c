//! A value of an event, where it lies.

use std::borrow::Cow;
use std::str::FromStr;

use crate::json::cursor::{Cursor, Flaw, Kind, Token};

/// What Debezium writes for a value that the log left out: as text, as base64, in hexadecimal, and for an hstore.
const UNAVAILABLE: [&str; 4] = [
    r#""__debezium_unavailable_value""#,
    r#""X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==""#,
    r#""5f5f646562657a69756d5f756e617661696c61626c655f76616c7565""#,
    r#""{\"__debezium_unavailable_value\":\"__debezium_unavailable_value\"}""#,
];
/// The same for a map, and for arrays of text, bytes, UUIDs and integers.
const UNAVAILABLE_NESTED: [&str; 5] = [
    r#"{"__debezium_unavailable_value":"__debezium_unavailable_value"}"#,
    r#"["__debezium_unavailable_value"]"#,
    r#"["X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ=="]"#,
    r#"["b68a35a7-17ad-35b3-af2a-ae46edb4545a"]"#,
    "[95,95,100,101,98,101,122,105,117,109,95,117,110,97,118,97,105,108,97,98,108,101,95,118,97,108,117,101]",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Value<'a> {
    /// With a string's quotes.
    pub written: &'a [u8],
    pub kind: Kind,
}

impl<'a> Value<'a> {
    pub const NULL: Self = Self { written: b"null", kind: Kind::Null };

    #[inline(always)]
    pub fn take(cursor: &mut Cursor<'a>) -> Result<Self, Flaw> {
        cursor.peek();
        let start = cursor.at;
        let kind = cursor.value()?.kind;
        Ok(Self { written: &cursor.block[start..cursor.at], kind })
    }

    pub fn is_null(self) -> bool {
        self.kind == Kind::Null
    }

    pub fn is_string(self) -> bool {
        matches!(self.kind, Kind::String | Kind::EscapedString)
    }

    /// As it is written, without a string's quotes.
    pub fn inside(self) -> &'a [u8] {
        if self.is_string() { &self.written[1..self.written.len() - 1] } else { self.written }
    }

    /// `None` for NULL, and for what is not Unicode.
    pub fn text(self) -> Option<Cow<'a, str>> {
        let inside = Some(self.inside()).filter(|_| !self.is_null())?;
        Token { start: 0, length: inside.len() as u32, kind: self.kind }.text(inside)
    }

    /// A whole number, in quotes or not. Tools that have passed it through a float write `12.0`.
    pub fn number<T: FromStr>(self) -> Option<T> {
        let written = self.inside();
        str::from_utf8(written.strip_suffix(b".0").unwrap_or(written)).ok()?.parse().ok()
    }

    pub fn cursor(self) -> Cursor<'a> {
        Cursor::new(self.written, 0..self.written.len())
    }

    /// The values of an object's `keys`, with NULL for those that it lacks.
    pub fn parts<const N: usize>(self, keys: [&str; N]) -> Option<[Self; N]> {
        let mut parts = [Self::NULL; N];
        let take = |key: Cow<str>, cursor: &mut Cursor<'a>| {
            let value = Self::take(cursor)?;
            keys.iter().position(|own| *own == key).into_iter().for_each(|index| parts[index] = value);
            Ok(())
        };
        members(&mut self.cursor(), take).ok()?.then_some(parts)
    }

    #[inline]
    pub fn is_unavailable(self) -> bool {
        let packed = || self.written.iter().copied().filter(|byte| !byte.is_ascii_whitespace());
        match self.kind {
            _ if self.written.len() < UNAVAILABLE[0].len() => false,
            Kind::Nested => UNAVAILABLE_NESTED.iter().any(|mark| packed().eq(mark.bytes())),
            _ => UNAVAILABLE.iter().any(|mark| self.written == mark.as_bytes()),
        }
    }
}

/// Has `take` take the value of each key of the object that comes next. `false` if `null` comes instead.
#[inline(always)]
pub fn members<'a>(
    cursor: &mut Cursor<'a>,
    mut take: impl FnMut(Cow<'a, str>, &mut Cursor<'a>) -> Result<(), Flaw>,
) -> Result<bool, Flaw> {
    if cursor.peek() != b'{' {
        return if cursor.word("null") { Ok(false) } else { Err(Flaw::NotAnObject) };
    }
    let mut has_more = cursor.enter(b'}');
    while has_more {
        take(cursor.key()?, cursor)?;
        has_more = cursor.has_more(b'}')?;
    }
    Ok(true)
}
