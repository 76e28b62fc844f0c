//! One column of an indexed block.

use std::borrow::Cow;
use std::cell::{OnceCell, RefCell};

use arrow::array::{BooleanBufferBuilder, StringArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use rowpump_connector::values::{Cells, Head, Inferred};
use rowpump_connector::{Fault, FaultCode, excerpt};
use rowpump_job::{CsvOptions, Type};

use super::blocks::Blocks;
use super::index::Row;

/// What all the columns of a block have in common.
pub struct Block<'a> {
    pub blocks: &'a Blocks,
    pub rows: &'a [Row],
    pub options: &'a CsvOptions,
    pub file: &'a str,
    /// `None` if the block has none.
    pub quote: Option<u8>,
    pub quotes_all: bool,
    pub width: u32,
    /// Whether short rows go on, padded, so that their values count when types are inferred.
    pub keeps_short_rows: bool,
    pub is_transcoded: bool,
    /// Left empty by whoever makes the block.
    pub is_text: OnceCell<bool>,
}

impl Block<'_> {
    /// Whether all its rows are good text, which is checked once for all the columns.
    fn is_text(&self) -> bool {
        *self.is_text.get_or_init(|| {
            let span = self
                .rows
                .first()
                .zip(self.rows.last())
                .map_or(0..0, |(first, last)| first.start as usize..self.blocks.index.end(last));
            self.text(&self.blocks.bytes[span]).is_some()
        })
    }

    /// A decoder leaves U+FFFD for each byte that it cannot read.
    fn text<'a>(&self, bytes: &'a [u8]) -> Option<&'a str> {
        simdutf8::basic::from_utf8(bytes)
            .ok()
            .filter(|text| !(self.is_transcoded && text.contains(char::REPLACEMENT_CHARACTER)))
    }
}

pub struct Column<'a> {
    block: &'a Block<'a>,
    field: u32,
    name: &'a str,
    /// The type being read, while values can still widen it.
    inferred: Option<Inferred>,
    pub findings: RefCell<Findings>,
}

#[derive(Default)]
pub struct Findings {
    pub faults: Vec<Fault>,
    pub widened: Option<Inferred>,
    /// The value that made a typed column text.
    pub reason: String,
}

impl<'a> Column<'a> {
    pub fn new(block: &'a Block, field: usize, name: &'a str, inferred: Option<Inferred>) -> Self {
        let inferred = inferred.filter(|&inferred| inferred != Inferred::Known(Type::Text));
        Self { block, field: field as u32, name, inferred, findings: RefCell::default() }
    }

    /// Where the field's content is, and whether there are quotes around that.
    #[inline(always)]
    fn content(&self, row: &Row) -> (usize, usize, bool) {
        let bytes = &self.block.blocks.bytes;
        let (start, end) = self.block.blocks.index.field(row, self.field);
        match self.block.quote {
            Some(quote) if bytes[start] == quote && end - start >= 2 && bytes[end - 1] == quote => {
                (start + 1, end - 1, true)
            }
            _ => (start, end, false),
        }
    }

    fn refuse(&self, row: usize, code: FaultCode, message: String) -> Option<Cow<'a, str>> {
        self.findings.borrow_mut().faults.push(Fault { row, code, column: Some(self.name.into()), message });
        None
    }

    /// Whether the value fits the type being read. If not, notes the type that it needs.
    fn fits(&self, row: &Row, text: &str, is_quoted: bool) -> bool {
        let Some(reading) = self.inferred else { return true };
        let block = self.block;
        let mut findings = self.findings.borrow_mut();
        let current = findings.widened.unwrap_or(reading);
        let is_left_out = text.is_empty() && (!is_quoted || block.quotes_all);
        let needed =
            if is_left_out { current.join(Inferred::Blank) } else { current.widened(text, block.options.decimal) };
        let is_bad_anyway = row.fields > block.width
            || (row.fields < block.width && !block.keeps_short_rows)
            || block.blocks.ends_in_quotes;
        if needed != current && !is_bad_anyway {
            if needed == Inferred::Known(Type::Text) && matches!(current, Inferred::Known(_)) {
                findings.reason = format!("{}, line {} has {}", block.file, block.blocks.line_of(row), excerpt(text));
            }
            findings.widened = Some(needed);
        }
        needed == reading
    }
}

impl Cells for Column<'_> {
    fn count(&self) -> usize {
        self.block.rows.len()
    }

    #[inline(always)]
    fn heads(&self) -> impl Iterator<Item = Head> {
        let bytes = &self.block.blocks.bytes;
        let null_looks_like_a_value =
            self.block.options.null_text.starts_with(|first: char| first == '-' || first.is_ascii_digit());
        let usable = if null_looks_like_a_value { 0 } else { usize::MAX };
        self.block.rows.iter().map(move |row| {
            let (start, end, _) = self.content(row);
            bytes[start..]
                .first_chunk()
                .map_or(Head::NONE, |head| Head { bytes: u128::from_le_bytes(*head), length: (end - start) & usable })
        })
    }

    fn text(&self, index: usize) -> Option<Cow<'_, str>> {
        let (block, row) = (self.block, &self.block.rows[index]);
        let (start, end) = block.blocks.index.field(row, self.field);
        let raw = &block.blocks.bytes[start..end];
        if self.field >= row.fields || raw == block.options.null_text.as_bytes() {
            return None;
        }
        let Some(raw) = block.text(raw) else {
            let (value, encoding) =
                (excerpt(&legible(raw)), if block.is_transcoded { "in the file's encoding" } else { "UTF-8" });
            return self.refuse(
                index,
                FaultCode::Encoding,
                format!("{value} is not valid {encoding}; name the right `encoding` under `csv`, such as windows-1252"),
            );
        };
        let Some(text) = unquote(raw, block.quote) else {
            return self.refuse(
                index,
                FaultCode::Quoting,
                format!("{} has text after its closing quote; a quote inside quotes is written twice", excerpt(raw)),
            );
        };
        self.fits(row, &text, text.len() != raw.len()).then_some(text)
    }

    fn strings(&self) -> StringArray {
        /// Short values are copied as this many bytes, which takes no call and no loop.
        const STRIDE: usize = 32;
        let (block, count) = (self.block, self.count());
        if self.inferred.is_some() || !block.is_text() || !block.options.null_text.is_empty() {
            return (0..count).map(|row| self.text(row)).collect();
        }
        let Blocks { bytes, index, .. } = block.blocks;
        let room: usize =
            block.rows.iter().map(|row| index.field(row, self.field)).map(|(start, end)| end - start).sum();
        let (mut values, mut offsets) = (vec![0; room + STRIDE], vec![0; count + 1]);
        let mut valid = BooleanBufferBuilder::new(count);
        valid.append_n(count, true);
        let mut length = 0;
        for (number, (row, offset)) in block.rows.iter().zip(&mut offsets[1..]).enumerate() {
            let (start, end, is_quoted) = self.content(row);
            let needs_unquoting = index.has_inner_quotes
                && block.quote.is_some_and(|quote| {
                    if is_quoted { bytes[start..end].contains(&quote) } else { bytes[start] == quote }
                });
            if needs_unquoting || (start == end && !is_quoted) {
                let text = if needs_unquoting { self.text(number) } else { None };
                valid.set_bit(number, text.is_some());
                let text = text.unwrap_or_default();
                values[length..length + text.len()].copy_from_slice(text.as_bytes());
                length += text.len();
            } else {
                values[length..length + STRIDE].copy_from_slice(&bytes[start..start + STRIDE]);
                if end - start > STRIDE {
                    values[length..length + end - start].copy_from_slice(&bytes[start..end]);
                }
                length += end - start;
            }
            *offset = length as i32;
        }
        values.truncate(length);
        let nulls = Some(NullBuffer::new(valid.finish())).filter(|nulls| nulls.null_count() > 0);
        // SAFETY: the block is valid UTF-8, and each value was cut from it beside ASCII bytes. The offsets
        // start at 0, never fall, and end at the length of `values`, which is below the limit on a row.
        unsafe { StringArray::new_unchecked(OffsetBuffer::new_unchecked(offsets.into()), values.into(), nulls) }
    }
}

/// A field without its quotes. `None` if it goes on after its closing quote.
pub fn unquote(field: &str, quote: Option<u8>) -> Option<Cow<'_, str>> {
    let Some((quote, opened)) = quote.map(char::from).and_then(|quote| Some((quote, field.strip_prefix(quote)?)))
    else {
        return Some(field.into());
    };
    let mut rest = opened.strip_suffix(quote)?;
    let mut text = String::new();
    while let Some(at) = rest.find(quote) {
        text += &rest[..=at];
        rest = rest[at + 1..].strip_prefix(quote)?;
    }
    Some(if text.is_empty() { rest.into() } else { (text + rest).into() })
}

/// Bytes as text, with `\xE9` for each that is not UTF-8, so that an error row loses none.
pub fn legible(bytes: &[u8]) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        text += chunk.valid();
        text.extend(chunk.invalid().iter().map(|byte| format!("\\x{byte:02X}")));
    }
    text
}
