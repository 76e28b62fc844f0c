//! The insides of JSON strings.

use std::borrow::Cow;

use super::cursor::NOT_FINITE;

/// The first quote, backslash or control character from `at` on, or else the end.
#[inline(always)]
pub fn next_special(bytes: &[u8], mut at: usize) -> usize {
    #[cfg(target_arch = "x86_64")]
    while let Some(run) = bytes.get(at..).and_then(<[u8]>::first_chunk) {
        match specials(run) {
            0 => at += run.len(),
            found => return at + found.trailing_zeros() as usize,
        }
    }
    while bytes.get(at).is_some_and(|&byte| !is_special(byte)) {
        at += 1;
    }
    at
}

fn is_special(byte: u8) -> bool {
    matches!(byte, b'"' | b'\\' | ..b' ')
}

/// Bit `n` is about byte `n`. Most strings end within one such run, so that their length costs no branch.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn specials(run: &[u8; 48]) -> u64 {
    use std::arch::x86_64::{
        _mm_cmpeq_epi8, _mm_loadu_si128, _mm_min_epu8, _mm_movemask_epi8, _mm_or_si128, _mm_set1_epi8,
    };
    run.as_chunks::<16>().0.iter().enumerate().fold(0, |found, (index, part)| {
        // SAFETY: every x86-64 processor has SSE2, and the load reads the part's 16 bytes at any alignment.
        let mask = unsafe {
            let bytes = _mm_loadu_si128(part.as_ptr().cast());
            let equal = |byte: u8| _mm_cmpeq_epi8(bytes, _mm_set1_epi8(byte as i8));
            let controls = _mm_cmpeq_epi8(bytes, _mm_min_epu8(bytes, _mm_set1_epi8(0x1f)));
            _mm_movemask_epi8(_mm_or_si128(_mm_or_si128(equal(b'"'), equal(b'\\')), controls))
        };
        found | (mask as u64) << (16 * index)
    })
}

/// Where the string that opens at `at` ends, after its quote. Otherwise, where its line or the bytes end.
#[inline(always)]
pub fn string_end(bytes: &[u8], mut at: usize) -> Result<usize, usize> {
    loop {
        at = next_special(bytes, at + 1);
        match bytes.get(at) {
            Some(b'"') => return Ok(at + 1),
            Some(b'\\') => at += 1,
            Some(b'\n') | None => return Err(at.min(bytes.len())),
            Some(_) => {}
        }
    }
}

/// The characters of a well-formed string. `None` if it has half a surrogate pair.
pub fn unescape(mut rest: &str) -> Option<String> {
    let mut text = String::with_capacity(rest.len());
    let unit = |rest: &mut &str| {
        let (code, after) = rest.strip_prefix("\\u")?.split_at_checked(4)?;
        *rest = after;
        u16::from_str_radix(code, 16).ok()
    };
    while let Some(at) = rest.find('\\') {
        text += &rest[..at];
        rest = &rest[at..];
        let character = match *rest.as_bytes().get(1)? {
            b'u' => {
                text.push(char::decode_utf16(std::iter::from_fn(|| unit(&mut rest))).next()?.ok()?);
                continue;
            }
            b'b' => '\u{8}',
            b'f' => '\u{c}',
            b'n' => '\n',
            b'r' => '\r',
            b't' => '\t',
            itself => itself.into(),
        };
        text.push(character);
        rest = rest.get(2..)?;
    }
    Some(text + rest)
}

/// A well-formed value as it is written, unless it has line breaks or numbers that JSON lacks. Then the
/// space between its tokens goes, and those numbers become strings.
pub fn standard(value: &str) -> Cow<'_, str> {
    if !value.contains(['\n', '\r']) && !NOT_FINITE.iter().any(|word| value.contains(word)) {
        return value.into();
    }
    let (mut text, mut rest) = (String::new(), value.trim_ascii_start());
    while !rest.is_empty() {
        let length = if let Some(word) = NOT_FINITE.into_iter().find(|word| rest.starts_with(word)) {
            text.extend(["\"", word, "\""]);
            word.len()
        } else {
            let length = if rest.starts_with('"') { string_end(rest.as_bytes(), 0).unwrap_or(rest.len()) } else { 1 };
            text += &rest[..length];
            length
        };
        rest = rest[length..].trim_ascii_start();
    }
    text.into()
}
