//! One column of an indexed block.

use std::borrow::Cow;
use std::cell::{OnceCell, RefCell};

use arrow::array::{ArrayRef, BooleanBufferBuilder, StringArray};
use arrow::buffer::NullBuffer;
use rowpump_connector::values::texts::{self, Texts};
use rowpump_connector::values::{Cells, Raw, Reading, parse_column};
use rowpump_connector::{Fault, FaultCode, excerpt};
use rowpump_job::{CsvOptions, Type};

use super::blocks::Blocks;
use super::detection::{Customs, Detected};
use super::index::Row;
use super::spelling::Spelling;
use crate::format::text::{self, legible};
use crate::xlsx;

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
    pub is_sheet: bool,
    pub customs: &'a Customs,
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

/// How one of a reader's columns is read.
pub struct Plan {
    /// Its place in this file.
    pub field: usize,
    pub reading: Reading,
    /// Set while values can still widen its type.
    pub detected: Option<Detected>,
    /// Unset for the plain one.
    pub spelling: Option<Spelling>,
    /// Whether a value may yet rule a spelling out, so that those which the spellings differ on must be looked at.
    pub is_unsure: bool,
}

/// `IS_USUAL` if fields are one byte apart and values have the plain spelling. That has loops of its own.
pub struct Column<'a, const IS_USUAL: bool> {
    block: &'a Block<'a>,
    field: u32,
    plan: &'a Plan,
    findings: RefCell<Findings>,
}

#[derive(Default)]
struct Findings {
    faults: Vec<Fault>,
    widened: Option<Detected>,
}

impl Plan {
    /// Whether nothing in the block could make a bad row of one of its values.
    pub fn cannot_fail(&self, block: &Block) -> bool {
        let takes_all = self.detected.is_some() || (self.reading.kind == Type::Text && self.reading.nullable);
        takes_all && !block.blocks.index.has_inner_quotes && block.is_text()
    }

    /// Also returns what the column must become, if a value does not fit.
    pub fn read(&self, block: &Block, faults: &mut Vec<Fault>) -> (ArrayRef, Option<Detected>) {
        match block.blocks.index.has_ends() && !block.is_sheet && self.spelling.is_none() && !self.is_unsure {
            true => Column::<true>::read(block, self, faults),
            false => Column::<false>::read(block, self, faults),
        }
    }
}

impl<'a, const IS_USUAL: bool> Column<'a, IS_USUAL> {
    fn read(block: &'a Block, plan: &'a Plan, faults: &mut Vec<Fault>) -> (ArrayRef, Option<Detected>) {
        let column = Self { block, field: plan.field as u32, plan, findings: RefCell::default() };
        let mut value_faults = Vec::new();
        let array = parse_column(&column, &plan.reading, &mut value_faults);
        for fault in value_faults.iter_mut().filter(|fault| fault.code == FaultCode::Conversion) {
            let advice = column.text(fault.row).and_then(|text| block.customs.advice(&text, plan.reading.kind));
            fault.message.extend(advice.filter(|_| !plan.reading.has_format()).map(|advice| format!("; {advice}")));
        }
        let findings = column.findings.into_inner();
        faults.extend(findings.faults.into_iter().chain(value_faults));
        (array, findings.widened)
    }

    /// Where each row's content is, and whether there are quotes around that.
    #[inline(always)]
    fn contents(&self) -> impl Fn(usize) -> (usize, usize, bool) + use<'a, IS_USUAL> {
        let Block { blocks, rows, quote, .. } = *self.block;
        let (bytes, ends, field): (&[u8], &[u32], _) = (&blocks.bytes, &blocks.index.ends, self.field);
        std::convert::identity(
            #[inline(always)]
            move |row: usize| {
                let (start, end) =
                    if IS_USUAL { rows[row].field(ends, field) } else { blocks.index.field(&rows[row], field) };
                match quote {
                    Some(quote) if bytes[start] == quote && end - start >= 2 && bytes[end - 1] == quote => {
                        (start + 1, end - 1, true)
                    }
                    _ => (start, end, false),
                }
            },
        )
    }

    /// What the quick parsers may see of a value: its plain spelling, and nothing that needs a closer look.
    #[inline(always)]
    fn for_quick<'b>(&self, raw: Raw<'b>, is_quoted: bool, buffer: &'b mut [u8; 64]) -> Raw<'b> {
        let Plan { spelling, is_unsure, ref reading, .. } = *self.plan;
        let text = &raw.bytes[..raw.length];
        let is_temporal = reading.kind.is_temporal();
        let length = match spelling {
            _ if is_quoted && self.block.is_sheet => None,
            Some(spelling) if is_temporal && spelling.reorder(text, is_unsure, buffer) => Some(raw.length),
            Some(spelling) if is_temporal => spelling.copy_plain(text, is_unsure, buffer),
            _ if is_unsure => return if text.iter().all(u8::is_ascii_digit) { raw } else { Raw { length: 0, ..raw } },
            Some(spelling) if !spelling.is_plain_number(text) => spelling.copy_plain(text, false, buffer),
            _ => return raw,
        };
        Raw { bytes: buffer, length: length.unwrap_or(0) }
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
        self.findings.borrow_mut().faults.push(Fault {
            row,
            code,
            column: Some(self.plan.reading.name.clone()),
            message,
        });
        None
    }

    /// Whether the value fits the type being read. If not, notes the type that it needs.
    fn fits(&self, row: &Row, text: &str, is_quoted: bool) -> bool {
        let Some(reading) = &self.plan.detected else { return true };
        let block = self.block;
        let mut findings = self.findings.borrow_mut();
        let current = findings.widened.as_ref().unwrap_or(reading);
        if current.is_text() {
            return false;
        }
        let mut needed = match is_quoted {
            _ if text.is_empty() && (!is_quoted || block.quotes_all) => current.with_blank(),
            true if block.is_sheet => current.widened_by_text(text, block.customs),
            _ => current.widened(text, block.customs),
        };
        if needed.reads_like(current) {
            return findings.widened.is_none();
        }
        let is_bad_anyway = row.fields > block.width
            || (row.fields < block.width && !block.keeps_short_rows)
            || block.blocks.ends_in_quotes;
        if !is_bad_anyway {
            let is_stored_as_text = block.is_sheet && is_quoted && block.customs.is_value(text);
            if needed.is_text() && (current.has_values() || is_stored_as_text) {
                let how = if is_stored_as_text { ", stored as text" } else { "" };
                needed.1 = format!("{}, line {} has {}{how}", block.file, block.blocks.line_of(row), excerpt(text));
            }
            findings.widened = Some(needed);
        }
        false
    }

    /// In the plain spelling.
    fn respelled<'b>(&self, text: Cow<'b, str>, is_quoted: bool) -> Cow<'b, str> {
        let Plan { spelling, reading, detected, .. } = self.plan;
        let is_exact = reading.kind.is_numeric() && !matches!(reading.kind, Type::Real | Type::Double);
        let plain = match spelling {
            _ if self.block.is_sheet && !is_quoted && is_exact && detected.is_none() => xlsx::as_shown(&text),
            Some(spelling) if detected.is_some() => Some(spelling.plain(&text).into()),
            Some(spelling) => spelling.number(text.trim()),
            None => None,
        };
        plain.map_or(text, Cow::Owned)
    }
}

impl<const IS_USUAL: bool> Cells for Column<'_, IS_USUAL> {
    fn count(&self) -> usize {
        self.block.rows.len()
    }

    #[inline(always)]
    fn for_each_raw(&self, mut visit: impl FnMut(usize, Option<Raw>)) {
        let (bytes, content): (&[u8], _) = (&self.block.blocks.bytes, self.contents());
        let null_text = self.block.options.null_text.as_bytes();
        let mut buffer = [0; 64];
        for row in 0..self.count() {
            let (start, end, is_quoted) = content(row);
            let is_null = self.is_null(row, (start, end, is_quoted), null_text);
            let raw = (!is_null).then(|| Raw { bytes: &bytes[start..], length: end - start });
            visit(row, if IS_USUAL { raw } else { raw.map(|raw| self.for_quick(raw, is_quoted, &mut buffer)) });
        }
    }

    fn is_inferred(&self) -> bool {
        self.plan.detected.is_some()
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
        let is_quoted = text.len() != raw.len();
        self.fits(row, &text, is_quoted).then(|| if IS_USUAL { text } else { self.respelled(text, is_quoted) })
    }

    fn strings(&self) -> StringArray {
        let (block, count) = (self.block, self.count());
        if self.is_inferred() || !block.is_text() {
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
        // SAFETY: the block is valid UTF-8, and each value was cut from it between two characters.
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
