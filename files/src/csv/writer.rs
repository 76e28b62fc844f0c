//! Writes CSV that reads back as the same values: NULL is an empty field, and `""` the empty string.

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, SchemaRef};
use rowpump_connector::values::Renderer;
use rowpump_connector::{Encoder, Fault, FaultCode, Stage, excerpt};
use rowpump_job::{CsvOptions, Error, Quoting, Result};

const FLUSH_AT: usize = 256 << 10;

pub fn stream_encoder(options: &CsvOptions, schema: &SchemaRef, stage: Box<dyn Stage>) -> Result<Box<dyn Encoder>> {
    Ok(Box::new(CsvEncoder { buffer: header(options, schema)?, style: Style::new(options), stage }))
}

/// Empty if the options ask for none.
pub fn header(options: &CsvOptions, schema: &SchemaRef) -> Result<Vec<u8>> {
    let style = Style::new(options);
    let mut line = Vec::new();
    for name in schema.fields().iter().map(|field| field.name()).filter(|_| options.header) {
        let start = line.len();
        line.extend_from_slice(name.as_bytes());
        // A reader finds the delimiter from the header, so no other likely one may stand bare in it.
        let misleads = options.quoting != Quoting::Never && name.contains([',', ';', '\t', '|', '\u{feff}']);
        if misleads || options.quoting == Quoting::Always || style.needs_quotes(&line[start..]) {
            if options.quoting == Quoting::Never {
                return Err(Error::invalid(format!(
                    "the column name {} needs quotes, but `quoting` is `never`",
                    excerpt(name)
                )));
            }
            style.quote(&mut line, start);
        }
        line.push(style.delimiter);
    }
    if line.pop().is_some() {
        line.extend_from_slice(options.line_end.as_bytes());
    }
    Ok(line)
}

/// Without quotes, some values would read back as other values, or as other rows.
pub fn refusals(options: &CsvOptions, rows: &RecordBatch) -> Result<Vec<Fault>> {
    let mut faults = Vec::new();
    if options.quoting != Quoting::Never {
        return Ok(faults);
    }
    let style = Style::new(options);
    let mut text = Vec::new();
    for column in style.columns(rows)? {
        for row in (0..rows.num_rows()).filter(|&row| !column.values.is_null(row)) {
            text.clear();
            column.write(row, &mut text)?;
            if style.needs_quotes(&text) {
                let message =
                    format!("{} needs quotes, but `quoting` is `never`", excerpt(&String::from_utf8_lossy(&text)));
                faults.push(Fault { row, code: FaultCode::Refused, column: Some(column.name.into()), message });
            }
        }
    }
    Ok(faults)
}

struct Style {
    options: CsvOptions,
    delimiter: u8,
    is_special: [bool; 256],
}

struct Column<'a> {
    name: &'a str,
    values: Renderer<'a>,
    /// Whether no value can need quotes, so that none has to be looked at.
    is_plain: bool,
    has_decimal_comma: bool,
}

impl Style {
    fn new(options: &CsvOptions) -> Self {
        let delimiter = options.delimiter.unwrap_or(b',');
        let mut is_special = [false; 256];
        for byte in
            [delimiter, b'\r', b'\n'].into_iter().chain((options.quoting != Quoting::Never).then_some(options.quote))
        {
            is_special[usize::from(byte)] = true;
        }
        Self { options: options.clone(), delimiter, is_special }
    }

    fn needs_quotes(&self, text: &[u8]) -> bool {
        text.iter().fold(false, |found, &byte| found | self.is_special[usize::from(byte)])
            || text == self.options.null_text.as_bytes()
    }

    /// Puts all from `start` on in quotes.
    fn quote(&self, out: &mut Vec<u8>, start: usize) {
        let quote = self.options.quote;
        if memchr::memchr(quote, &out[start..]).is_some() {
            let text = out.split_off(start);
            out.extend(text.into_iter().flat_map(|byte| std::iter::repeat_n(byte, 1 + usize::from(byte == quote))));
        }
        out.insert(start, quote);
        out.push(quote);
    }

    fn columns<'a>(&self, rows: &'a RecordBatch) -> Result<Vec<Column<'a>>> {
        let columns = rows.schema_ref().fields().iter().zip(rows.columns()).map(|(field, array)| {
            let data_type = field.data_type();
            let has_decimal_comma = self.options.decimal == b',' && data_type.is_numeric();
            let is_plain = match array.as_string_opt::<i32>() {
                Some(texts) => {
                    let bytes = texts.value_data();
                    memchr::memchr3(self.delimiter, b'\r', b'\n', bytes)
                        .or_else(|| memchr::memchr(self.options.quote, bytes))
                        .is_none()
                        && texts.offsets().lengths().all(|length| length > 0)
                }
                None => (data_type.is_numeric() || *data_type == DataType::Date32) && !has_decimal_comma,
            };
            let is_plain = is_plain && self.options.null_text.is_empty();
            Ok(Column { name: field.name(), values: Renderer::new(field, array)?, is_plain, has_decimal_comma })
        });
        columns.collect()
    }
}

impl Column<'_> {
    #[inline]
    fn write(&self, row: usize, out: &mut Vec<u8>) -> Result<()> {
        let start = out.len();
        self.values.write(row, out).map_err(|error| error.within(format!("column `{}`", self.name)))?;
        if self.has_decimal_comma {
            out[start..].iter_mut().filter(|byte| **byte == b'.').for_each(|point| *point = b',');
        }
        Ok(())
    }
}

struct CsvEncoder {
    style: Style,
    buffer: Vec<u8>,
    stage: Box<dyn Stage>,
}

impl Encoder for CsvEncoder {
    fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        let (style, out) = (&self.style, &mut self.buffer);
        let options = &style.options;
        let columns = style.columns(rows)?;
        for row in 0..rows.num_rows() {
            for column in &columns {
                if column.values.is_null(row) {
                    out.extend_from_slice(options.null_text.as_bytes());
                } else {
                    let start = out.len();
                    column.write(row, out)?;
                    if options.quoting == Quoting::Always || (!column.is_plain && style.needs_quotes(&out[start..])) {
                        style.quote(out, start);
                    }
                }
                out.push(style.delimiter);
            }
            out.pop();
            out.extend_from_slice(options.line_end.as_bytes());
            if out.len() >= FLUSH_AT {
                self.stage.write_all(out)?;
                out.clear();
            }
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Result<u64> {
        self.stage.write_all(&self.buffer)?;
        self.stage.finish()
    }
}
