//! Writes CSV that reads back as the same values: NULL is an empty field, and `""` the empty string.

#[cfg(test)]
mod tests;

use std::ops::Range;

use arrow::array::{Array, BinaryArray, BooleanBufferBuilder, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{Field, SchemaRef};
use rowpump_connector::values::texts::{Texts, joined};
use rowpump_connector::values::{Renderer, Slots, Template, stretches};
use rowpump_connector::{Encoder, Fault, FaultCode, Stage, excerpt};
use rowpump_job::{CsvOptions, Error, Quoting, Result};

use super::delimiter::DELIMITERS;
use crate::format::text;

const FLUSH_AT: usize = 256 << 10;

pub fn stream_encoder(options: &CsvOptions, schema: &SchemaRef, stage: Box<dyn Stage>) -> Result<Box<dyn Encoder>> {
    let mut style = Style::new(options);
    // With no delimiter in the file, a reader would take any likely one for it.
    style.guards_all_delimiters = schema.fields().len() == 1 && options.quoting != Quoting::Never;
    Ok(Box::new(CsvEncoder { slots: Slots::default(), buffer: header(options, schema)?, style, stage }))
}

/// Empty if the options ask for none.
pub fn header(options: &CsvOptions, schema: &SchemaRef) -> Result<Vec<u8>> {
    let style = Style::new(options);
    let mut line = Vec::new();
    for name in schema.fields().iter().map(|field| field.name()).filter(|_| options.header) {
        // A reader finds the delimiter from the header, so no other likely one may stand bare in it.
        let misleads = options.quoting != Quoting::Never
            && (name.bytes().any(|byte| DELIMITERS.contains(&byte)) || name.starts_with(['\u{feff}', ' ']));
        if misleads || options.quoting == Quoting::Always || style.needs_quotes(name.as_bytes()) {
            if options.quoting == Quoting::Never {
                return Err(Error::invalid(format!(
                    "the column name {} needs quotes, but `quoting` is `never`",
                    excerpt(name)
                )));
            }
            line.push(options.quote);
            style.double_quotes(name.as_bytes(), &mut line);
            line.push(options.quote);
        } else {
            line.extend_from_slice(name.as_bytes());
        }
        line.extend_from_slice(&style.delimiter);
    }
    if !line.is_empty() {
        line.truncate(line.len() - style.delimiter.len());
        line.extend_from_slice(options.line_end.as_bytes());
    }
    Ok(line)
}

/// Dates too far off to have a spelling, and without quotes, values that would read back as something else.
pub fn refusals(options: &CsvOptions, rows: &RecordBatch) -> Result<Vec<Fault>> {
    let mut faults = text::refusals(rows)?;
    if options.quoting != Quoting::Never {
        return Ok(faults);
    }
    let (style, mut text) = (Style::new(options), Texts::with_capacity(0, 0));
    for (field, array) in rows.schema_ref().fields().iter().zip(rows.columns()) {
        let values = Renderer::new(field, array)?;
        for row in (0..rows.num_rows()).filter(|&row| !values.is_null(row)) {
            if text::render(field, &values, row..row + 1, options.decimal, &mut text).is_ok()
                && style.needs_quotes(&text.bytes)
            {
                let value = excerpt(&String::from_utf8_lossy(&text.bytes));
                let message = format!("{value} needs quotes, but `quoting` is `never`");
                faults.push(Fault { row, code: FaultCode::Refused, column: Some(field.name().clone()), message });
            }
        }
    }
    Ok(faults)
}

struct Style {
    options: CsvOptions,
    delimiter: Vec<u8>,
    is_special: [bool; 256],
    guards_all_delimiters: bool,
}

impl Style {
    fn new(options: &CsvOptions) -> Self {
        let delimiter = options.delimiter.as_deref().unwrap_or(",").as_bytes().to_vec();
        let mut is_special = [false; 256];
        let quote = (options.quoting != Quoting::Never).then_some(options.quote);
        for byte in [b'\r', b'\n'].into_iter().chain(quote).chain((delimiter.len() == 1).then_some(delimiter[0])) {
            is_special[usize::from(byte)] = true;
        }
        Self { options: options.clone(), delimiter, is_special, guards_all_delimiters: false }
    }

    fn needs_quotes(&self, text: &[u8]) -> bool {
        text.iter().fold(false, |found, &byte| found | self.is_special[usize::from(byte)])
            || text == self.options.null_text.as_bytes()
            || (self.guards_all_delimiters && text.iter().any(|byte| DELIMITERS.contains(byte)))
            || (self.delimiter.len() > 1 && self.runs_into_delimiter(text))
    }

    /// Whether a reader would find a long delimiter too soon, as in `a|` before `||`.
    fn runs_into_delimiter(&self, text: &[u8]) -> bool {
        let starts_it =
            |at: usize| text[at..].iter().chain(&self.delimiter).take(self.delimiter.len()).eq(&self.delimiter);
        memchr::memchr_iter(self.delimiter[0], text).any(starts_it)
    }

    fn double_quotes(&self, text: &[u8], out: &mut Vec<u8>) {
        let mut start = 0;
        for quote in memchr::memchr_iter(self.options.quote, text) {
            out.extend_from_slice(&text[start..=quote]);
            start = quote;
        }
        out.extend_from_slice(&text[start..]);
    }

    /// Whether only empty texts and special bytes call for quotes.
    fn is_simple(&self) -> bool {
        self.delimiter.len() == 1 && !self.guards_all_delimiters && self.options.null_text.is_empty()
    }

    fn never_quotes(&self, values: &Renderer) -> bool {
        let is_in_short_texts = |byte: &u8| byte.is_ascii_alphanumeric() || b"+-.:".contains(byte);
        values.is_short()
            && self.is_simple()
            && self.options.quoting != Quoting::Always
            && ![self.delimiter[0], self.options.quote].iter().any(is_in_short_texts)
    }

    /// Which of the texts need quotes. `is_plain` if they have neither a quote nor a line break.
    fn to_quote(&self, texts: &BinaryArray, is_plain: bool) -> BooleanBuffer {
        let (count, offsets) = (texts.len(), texts.value_offsets());
        if self.options.quoting == Quoting::Always {
            return BooleanBuffer::new_set(count);
        }
        if !is_plain || !self.is_simple() {
            return BooleanBuffer::collect_bool(count, |row| self.needs_quotes(texts.value(row)));
        }
        let (mut quoted, mut row) = (BooleanBufferBuilder::new(count), 0);
        match offsets.iter().zip(&offsets[1..]).fold(false, |found, (start, end)| found | (start == end)) {
            true => quoted.append_buffer(&BooleanBuffer::collect_bool(count, |row| offsets[row] == offsets[row + 1])),
            false => quoted.append_n(count, false),
        }
        let rest = |row: usize| &texts.value_data()[offsets[row] as usize..offsets[count] as usize];
        while let Some(at) = memchr::memchr(self.delimiter[0], rest(row)) {
            let at = offsets[row] + at as i32;
            row += offsets[row..].iter().take_while(|&&start| start <= at).count();
            quoted.set_bit(row - 1, true);
        }
        quoted.finish()
    }

    /// Adds a column's fields, as the file has them.
    fn add<'a>(
        &self,
        template: &mut Template<'a>,
        field: &'a Field,
        values: &'a Renderer,
        rows: Range<usize>,
    ) -> Result<()> {
        let CsvOptions { quoting, quote, decimal, ref null_text, .. } = self.options;
        let mut texts = if decimal == b',' && field.data_type().is_numeric() {
            let mut texts = Texts::with_capacity(rows.len(), 0);
            text::render(field, values, rows.clone(), decimal, &mut texts)?;
            texts.into_binary()
        } else if self.never_quotes(values) {
            return template.values(field.name(), values);
        } else {
            values.texts(rows.clone()).map_err(|error| error.within(format!("column `{}`", field.name())))?
        };
        let is_plain = memchr::memchr3(quote, b'\r', b'\n', joined(&texts)).is_none();
        let (quoted, valid) = (self.to_quote(&texts, is_plain), values.valid(rows));
        let quoted = valid.iter().fold(quoted, |quoted, valid| &quoted & valid);
        if !is_plain && quoting != Quoting::Never {
            let mut doubled = Texts::with_capacity(texts.len(), joined(&texts).len());
            doubled.extend(texts.len(), |row, out| self.double_quotes(texts.value(row), out));
            texts = doubled.into_binary();
        }
        template.mark(&[quote], Some(&quoted));
        template.texts(texts);
        template.mark(&[quote], Some(&quoted));
        valid.iter().for_each(|valid| template.mark(null_text.as_bytes(), Some(&!valid)));
        Ok(())
    }
}

struct CsvEncoder {
    style: Style,
    slots: Slots,
    buffer: Vec<u8>,
    stage: Box<dyn Stage>,
}

impl Encoder for CsvEncoder {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let columns = batch.schema_ref().fields().iter().zip(batch.columns());
        let columns = columns.map(|(field, array)| Ok((field, Renderer::new(field, array)?)));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        for rows in stretches(batch) {
            let mut template = Template::new(rows.clone());
            for (index, (field, values)) in columns.iter().enumerate() {
                template.mark(if index == 0 { b"" } else { &self.style.delimiter }, None);
                self.style.add(&mut template, field, values, rows.clone())?;
            }
            template.mark(self.style.options.line_end.as_bytes(), None);
            template.write(&mut self.slots, &mut self.buffer)?;
            if self.buffer.len() >= FLUSH_AT {
                self.stage.write_all(&self.buffer)?;
                self.buffer.clear();
            }
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Result<u64> {
        self.stage.write_all(&self.buffer)?;
        self.stage.finish()
    }
}
