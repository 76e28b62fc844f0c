//! One column of an indexed block.

use std::borrow::Cow;
use std::cell::{OnceCell, RefCell};

use arrow::array::{BooleanBufferBuilder, StringArray};
use arrow::buffer::NullBuffer;
use rowpump_connector::values::texts::{self, Texts};
use rowpump_connector::values::{Cells, Inferred, Raw};
use rowpump_connector::{Fault, FaultCode, excerpt};
use rowpump_job::{CsvOptions, Type};

use super::blocks::Blocks;
use super::index::Row;
use crate::format::text::{self, legible};

/// The room for a column of text is judged from one row in this many.
const SAMPLE_EVERY: usize = 16;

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

    fn text<'a>(&self, bytes: &'a [u8]) -> Option<&'a str> {
        text::valid(bytes, self.is_transcoded)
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

    /// Where each row's content is, and whether there are quotes around that.
    #[inline(always)]
    fn contents(&self) -> impl Fn(usize) -> (usize, usize, bool) + use<'a> {
        let Block { blocks, rows, quote, .. } = *self.block;
        let (bytes, ends, field): (&[u8], &[u32], _) = (&blocks.bytes, &blocks.index.ends, self.field);
        std::convert::identity(
            #[inline(always)]
            move |row: usize| {
                let (start, end) = rows[row].field(ends, field);
                match quote {
                    Some(quote) if bytes[start] == quote && end - start >= 2 && bytes[end - 1] == quote => {
                        (start + 1, end - 1, true)
                    }
                    _ => (start, end, false),
                }
            },
        )
    }

    /// A field that a short row lacks is NULL too.
    #[inline(always)]
    fn is_null(&self, row: usize, (start, end, is_quoted): (usize, usize, bool), null_text: &[u8]) -> bool {
        if start == end {
            !is_quoted && (null_text.is_empty() || self.field >= self.block.rows[row].fields)
        } else {
            end - start == null_text.len() && !is_quoted && self.block.blocks.bytes[start..end] == *null_text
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
    fn for_each_raw(&self, mut visit: impl FnMut(usize, Option<Raw>)) {
        let (bytes, content): (&[u8], _) = (&self.block.blocks.bytes, self.contents());
        let null_text = self.block.options.null_text.as_bytes();
        for row in 0..self.count() {
            let (start, end, is_quoted) = content(row);
            let is_null = self.is_null(row, (start, end, is_quoted), null_text);
            visit(row, (!is_null).then(|| Raw { bytes: &bytes[start..], length: end - start }));
        }
    }

    fn is_inferred(&self) -> bool {
        self.inferred.is_some()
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
        let (block, count) = (self.block, self.count());
        if self.inferred.is_some() || !block.is_text() {
            return (0..count).map(|row| self.text(row)).collect();
        }
        let (bytes, content): (&[u8], _) = (&block.blocks.bytes, self.contents());
        let null_text = block.options.null_text.as_bytes();
        let inner_quote = block.quote.filter(|_| block.blocks.index.has_inner_quotes);
        let sampled: usize = (0..count).step_by(SAMPLE_EVERY).map(&content).map(|(start, end, _)| end - start).sum();
        let mut texts = Texts::with_capacity(count, (sampled * SAMPLE_EVERY * 5 / 4).min(block.blocks.filled));
        let mut valid = BooleanBufferBuilder::new(count);
        valid.append_n(count, true);
        texts.extend(
            count,
            #[inline(always)]
            |row, out| {
                let (start, end, is_quoted) = content(row);
                if inner_quote.is_some_and(|quote| {
                    if is_quoted { bytes[start..end].contains(&quote) } else { bytes[start] == quote }
                }) {
                    let text = self.text(row);
                    valid.set_bit(row, text.is_some());
                    out.extend_from_slice(text.unwrap_or_default().as_bytes());
                } else if self.is_null(row, (start, end, is_quoted), null_text) {
                    valid.set_bit(row, false);
                } else {
                    texts::append(out, &bytes[start..], end - start);
                }
            },
        );
        // SAFETY: the block is valid UTF-8, and each value was cut from it beside ASCII bytes.
        unsafe { texts.into_array(Some(NullBuffer::new(valid.finish())).filter(|nulls| nulls.null_count() > 0)) }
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
