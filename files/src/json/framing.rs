//! How a file's rows are set apart, whatever its ending says.

use super::Json;
use super::cursor::Cursor;
use super::strings::string_end;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Framing {
    /// One on each line.
    Lines,
    /// The items of an array, or of several.
    Array,
    /// Values one after another, on any number of lines.
    Sequence,
}

/// Why no row's end was found.
pub enum Stop {
    NeedsMore,
    /// With its place. There is no telling where the later rows begin.
    Broken(usize, &'static str),
}

impl Framing {
    /// From a file's first bytes, which may be all of it.
    pub fn of(sample: &[u8], is_whole: bool, named: Json) -> Self {
        let sample = sample.trim_ascii();
        let mut lines = sample.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).filter(|line| !line.is_empty());
        match (lines.next().unwrap_or_default(), lines.next()) {
            ([b'[', .., b']'], Some([b'[', ..])) if named == Json::Lines => Self::Lines,
            ([b'[', .., last], Some([b'{', ..])) if !b"[,".contains(last) => Self::Lines,
            ([b'[', ..], _) => Self::Array,
            (b"{", Some([b'"', ..])) => Self::Sequence,
            ([b'{', ..], _) if disregards_lines(sample, is_whole, named) => Self::Sequence,
            _ => Self::Lines,
        }
    }

    /// Where a file's first row begins.
    pub fn first_row(self, bytes: &[u8], is_whole: bool) -> Result<usize, Stop> {
        let scanner = Scanner { bytes, is_whole };
        match self {
            Self::Lines => Ok(0),
            Self::Array => scanner.next_array(0),
            Self::Sequence => scanner.next_value(0),
        }
    }

    /// Where the row that begins at `start` ends, and where the next begins. What is in it is not checked.
    #[inline(always)]
    pub fn row(self, bytes: &[u8], start: usize, is_whole: bool) -> Result<(usize, usize), Stop> {
        if self == Self::Lines {
            let (end, next) = match memchr::memchr(b'\n', &bytes[start..]) {
                Some(length) => (start + length, start + length + 1),
                None if is_whole => (bytes.len(), bytes.len()),
                None => return Err(Stop::NeedsMore),
            };
            return Ok((end - usize::from(bytes[start..end].ends_with(b"\r")), next));
        }
        let scanner = Scanner { bytes, is_whole };
        let end = scanner.value_end(start)?;
        Ok((end, if self == Self::Array { scanner.next_item(end)? } else { scanner.next_value(end)? }))
    }
}

/// Whether a well-formed object spans lines, or shares one. In a file that is named for JSON Lines, only
/// the first is asked, so that a later one is no more than a bad row.
fn disregards_lines(sample: &[u8], is_whole: bool, named: Json) -> bool {
    /// A value that is cut off has its flaw within its last token.
    const LONGEST_WORD: usize = 10;
    let mut cursor = Cursor::new(sample, 0..sample.len());
    loop {
        let start = cursor.at;
        let is_well_formed = cursor.value().is_ok();
        let (end, spans_lines) = (cursor.at, sample[start..cursor.at].contains(&b'\n'));
        if !is_well_formed {
            return spans_lines && !is_whole && start == 0 && end + LONGEST_WORD >= sample.len();
        }
        let is_followed = cursor.peek() == b'{';
        if spans_lines || (is_followed && !sample[end..cursor.at].contains(&b'\n')) {
            return true;
        }
        if !is_followed || named == Json::Lines {
            return false;
        }
    }
}

#[derive(Clone, Copy)]
struct Scanner<'a> {
    bytes: &'a [u8],
    is_whole: bool,
}

impl Scanner<'_> {
    /// After any space. That is the end of the bytes only at the end of the file.
    fn next_value(self, at: usize) -> Result<usize, Stop> {
        match self.bytes[at..].trim_ascii_start().len() {
            0 if !self.is_whole => Err(Stop::NeedsMore),
            left => Ok(self.bytes.len() - left),
        }
    }

    fn next_byte(self, at: usize) -> Result<(usize, u8), Stop> {
        let at = self.next_value(at)?;
        Ok((at, *self.bytes.get(at).ok_or(Stop::NeedsMore)?))
    }

    /// The first item of the next array that has any, or the end of the file.
    fn next_array(self, mut at: usize) -> Result<usize, Stop> {
        loop {
            at = self.next_value(at)?;
            match self.bytes.get(at) {
                None => return Ok(at),
                Some(b'[') => match self.next_byte(at + 1)? {
                    (closing, b']') => at = closing + 1,
                    (item, _) => return Ok(item),
                },
                Some(_) => return Err(Stop::Broken(at, "the file goes on after its array")),
            }
        }
    }

    fn next_item(self, at: usize) -> Result<usize, Stop> {
        match self.next_byte(at)? {
            (comma, b',') => match self.next_byte(comma + 1)? {
                (closing, b']') => self.next_array(closing + 1),
                (item, _) => Ok(item),
            },
            (closing, b']') => self.next_array(closing + 1),
            (at, _) => Err(Stop::Broken(at, "`,` or `]` is expected after a row of the array")),
        }
    }

    fn value_end(self, start: usize) -> Result<usize, Stop> {
        let (mut at, mut depth) = (start, 0_usize);
        loop {
            match *self.bytes.get(at).ok_or(Stop::NeedsMore)? {
                b'"' => {
                    at = string_end(self.bytes, at).map_err(|stop| match self.bytes.get(stop) {
                        Some(_) => Stop::Broken(stop, "a string is not closed on its line"),
                        None => Stop::NeedsMore,
                    })?;
                }
                b'{' | b'[' => (at, depth) = (at + 1, depth + 1),
                b'}' | b']' if depth > 0 => (at, depth) = (at + 1, depth - 1),
                _ if depth > 0 => at += 1,
                b'}' | b']' | b',' => return Err(Stop::Broken(at, "a row is expected")),
                _ => {
                    let is_in_word = |byte: &&u8| !byte.is_ascii_whitespace() && !b"{}[],\"".contains(byte);
                    at += self.bytes[at..].iter().take_while(is_in_word).count().max(1);
                }
            }
            if depth == 0 {
                return Ok(at);
            }
        }
    }
}
