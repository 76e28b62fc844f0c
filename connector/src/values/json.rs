//! Values and rows as JSON, always on one line.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, make_array};
use arrow::datatypes::{DataType, Field, Fields};
use rowpump_job::{Error, Result, Type};
use serde::de::IgnoredAny;

use super::texts::{STRIDE, Texts, append, joined};
use super::{Renderer, Template};
use crate::schema;

/// What it takes to make JSON of a column's texts.
#[derive(Clone, Copy)]
enum Dress {
    Nothing,
    Quotes,
    QuotesAndEscapes,
    /// JSON has no number for `NaN` and `inf`.
    QuotesUnlessFinite,
    /// The text claims to be JSON.
    OneLine,
}

impl Dress {
    fn of(field: &Field, array: &dyn Array) -> Self {
        use DataType::{Boolean, Dictionary, RunEndEncoded, Union, Utf8};
        match array.data_type() {
            Dictionary(..) => Self::of(field, array.as_any_dictionary().values()),
            RunEndEncoded(..) => Self::of(field, &make_array(array.to_data().child_data()[1].clone())),
            text if text.is_string() && schema::type_of(&field.clone().with_data_type(Utf8)) == Some(Type::Json) => {
                Self::OneLine
            }
            Utf8 => {
                let texts = array.as_string::<i32>();
                let all = texts.value_offsets()[0] as usize..texts.value_offsets()[texts.len()] as usize;
                if needs_escapes(&texts.value_data()[all]) { Self::QuotesAndEscapes } else { Self::Quotes }
            }
            Union(..) => Self::QuotesAndEscapes,
            other if other.is_floating() => Self::QuotesUnlessFinite,
            other if other.is_numeric() || other.is_nested() || *other == Boolean => Self::Nothing,
            other if other.is_temporal() => Self::Quotes,
            _ => Self::QuotesAndEscapes,
        }
    }
}

/// It does not stop at the first, so that it can look at many bytes at once.
fn needs_escapes(text: &[u8]) -> bool {
    text.iter().fold(0, |found, &byte| found | u8::from((byte < b' ') | (byte == b'"') | (byte == b'\\'))) != 0
}

/// Makes a JSON string of all from `start` on.
#[cold]
fn escape(out: &mut Vec<u8>, start: usize) -> Result<()> {
    let text = out.split_off(start);
    serde_json::to_writer(out, &String::from_utf8_lossy(&text)).map_err(Error::internal)
}

/// One column's values as JSON.
pub(super) struct JsonRenderer<'a> {
    texts: Renderer<'a>,
    dress: Dress,
}

impl<'a> JsonRenderer<'a> {
    pub fn new(field: &Field, array: &'a dyn Array) -> Result<Self> {
        Ok(Self { texts: Renderer::new(field, array)?, dress: Dress::of(field, array) })
    }

    #[inline(always)]
    fn write(&self, row: usize, out: &mut Vec<u8>) -> Result<()> {
        if self.texts.is_null(row) {
            out.extend_from_slice(b"null");
            return Ok(());
        }
        let start = out.len();
        if matches!(self.dress, Dress::Quotes | Dress::QuotesAndEscapes) {
            out.push(b'"');
        }
        self.texts.write(row, out)?;
        match self.dress {
            Dress::QuotesAndEscapes if needs_escapes(&out[start + 1..]) => {
                out.remove(start);
                escape(out, start)?;
            }
            Dress::Quotes | Dress::QuotesAndEscapes => out.push(b'"'),
            Dress::QuotesUnlessFinite if !out.last().is_some_and(u8::is_ascii_digit) => escape(out, start)?,
            Dress::Nothing | Dress::QuotesUnlessFinite => {}
            Dress::OneLine if serde_json::from_slice::<IgnoredAny>(&out[start..]).is_err() => escape(out, start)?,
            // In JSON, a line break can only be space between tokens.
            Dress::OneLine => {
                out[start..].iter_mut().filter(|byte| matches!(byte, b'\r' | b'\n')).for_each(|byte| *byte = b' ')
            }
        }
        Ok(())
    }

    fn add_to<'b>(&'b self, template: &mut Template<'b>, column: &'b str, rows: Range<usize>) -> Result<()> {
        let valid = self.texts.valid(rows.clone());
        match self.dress {
            Dress::Nothing => template.values(column, &self.texts)?,
            Dress::Quotes => {
                template.mark(b"\"", valid.as_ref());
                template.values(column, &self.texts)?;
                template.mark(b"\"", valid.as_ref());
            }
            Dress::QuotesAndEscapes
                if let texts = self.texts.texts(rows.clone())?
                    && !needs_escapes(joined(&texts)) =>
            {
                template.mark(b"\"", valid.as_ref());
                template.texts(texts);
                template.mark(b"\"", valid.as_ref());
            }
            _ => {
                let mut texts = Texts::with_capacity(rows.len(), 0);
                texts.try_extend(rows.len(), |index, out| self.write(rows.start + index, out))?;
                template.texts(texts.into_binary());
                return Ok(());
            }
        }
        valid.iter().for_each(|valid| template.mark(b"null", Some(&!valid)));
        Ok(())
    }

    pub fn write_array(&self, rows: Range<usize>, out: &mut Vec<u8>) -> Result<()> {
        out.push(b'[');
        for row in rows.clone() {
            if row != rows.start {
                out.push(b',');
            }
            self.write(row, out)?;
        }
        out.push(b']');
        Ok(())
    }
}

/// Whole rows as JSON objects.
pub struct RowRenderer<'a> {
    members: Vec<Member<'a>>,
}

struct Member<'a> {
    name: &'a str,
    /// All that comes before the value, and then padding for [`append`].
    lead: Vec<u8>,
    values: JsonRenderer<'a>,
}

impl<'a> RowRenderer<'a> {
    pub fn new(rows: &'a RecordBatch) -> Result<Self> {
        Self::of(rows.schema_ref().fields(), rows.columns())
    }

    pub(super) fn of(fields: &'a Fields, arrays: &'a [ArrayRef]) -> Result<Self> {
        let members = fields.iter().zip(arrays).enumerate().map(|(index, (field, array))| {
            let (comma, name) = (if index == 0 { "" } else { "," }, field.name().as_str());
            let mut lead = format!("{comma}{}:", serde_json::Value::from(name)).into_bytes();
            lead.extend_from_slice(&[0; STRIDE]);
            Ok(Member { name, lead, values: JsonRenderer::new(field, array)? })
        });
        Ok(Self { members: members.collect::<Result<_>>()? })
    }

    /// Adds the rows' objects to their lines. All of their text may be held at once.
    pub fn add_to<'b>(&'b self, template: &mut Template<'b>, rows: Range<usize>) -> Result<()> {
        template.mark(b"{", None);
        for Member { name, lead, values } in &self.members {
            template.mark(&lead[..lead.len() - STRIDE], None);
            values.add_to(template, name, rows.clone()).map_err(|error| error.within(format!("`{name}`")))?;
        }
        template.mark(b"}", None);
        Ok(())
    }

    pub fn json(&self, row: usize) -> Result<String> {
        let mut text = Vec::new();
        self.write(row, &mut text)?;
        String::from_utf8(text).map_err(Error::internal)
    }

    pub fn write(&self, row: usize, out: &mut Vec<u8>) -> Result<()> {
        out.push(b'{');
        for Member { name, lead, values } in &self.members {
            append(out, lead, lead.len() - STRIDE);
            values.write(row, out).map_err(|error| error.within(format!("`{name}`")))?;
        }
        out.push(b'}');
        Ok(())
    }
}
