//! Values as text that reads back as the same values. Nested values are JSON.

use std::ops::Range;

use arrow::array::{Array, AsArray, RecordBatch, StringArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Field, Fields, Float32Type, Float64Type, Int32Type, Int64Type,
};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use chrono::{Datelike, NaiveDate};
use rowpump_job::{Error, Result, Type};

use crate::schema;

type ByRow<'a, T> = Box<dyn Fn(usize) -> T + 'a>;

/// One column's values as text.
pub struct Renderer<'a> {
    nulls: Option<NullBuffer>,
    form: Form<'a>,
    /// Whether JSON takes its text without quotes.
    is_bare: bool,
}

enum Form<'a> {
    Integer(&'a [i32]),
    BigInt(&'a [i64]),
    Real(&'a [f32]),
    Double(&'a [f64]),
    Decimal(&'a [i128], usize),
    Date(&'a [i32]),
    Text(&'a StringArray),
    Binary(ByRow<'a, &'a [u8]>),
    Uuid(ByRow<'a, &'a [u8]>),
    List(ByRow<'a, Range<usize>>, Box<Renderer<'a>>),
    Object(RowRenderer<'a>),
    Other(ArrayFormatter<'a>),
}

impl<'a> Renderer<'a> {
    pub fn new(field: &Field, array: &'a dyn Array) -> Result<Self> {
        let list = |item: &Field, items: &'a dyn Array, range| {
            Ok::<_, Error>(Form::List(range, Box::new(Self::new(item, items)?)))
        };
        let form = match array.data_type() {
            DataType::Int32 => Form::Integer(array.as_primitive::<Int32Type>().values()),
            DataType::Int64 => Form::BigInt(array.as_primitive::<Int64Type>().values()),
            DataType::Float32 => Form::Real(array.as_primitive::<Float32Type>().values()),
            DataType::Float64 => Form::Double(array.as_primitive::<Float64Type>().values()),
            &DataType::Decimal128(_, scale @ 0..) => {
                Form::Decimal(array.as_primitive::<Decimal128Type>().values(), scale as usize)
            }
            DataType::Date32 => Form::Date(array.as_primitive::<Date32Type>().values()),
            DataType::Utf8 => Form::Text(array.as_string()),
            DataType::Binary => Form::Binary(Box::new(|row| array.as_binary::<i32>().value(row))),
            DataType::LargeBinary => Form::Binary(Box::new(|row| array.as_binary::<i64>().value(row))),
            DataType::BinaryView => Form::Binary(Box::new(|row| array.as_binary_view().value(row))),
            DataType::FixedSizeBinary(_) => {
                let bytes = Box::new(|row| array.as_fixed_size_binary().value(row));
                if schema::type_of(field) == Some(Type::Uuid) { Form::Uuid(bytes) } else { Form::Binary(bytes) }
            }
            DataType::List(item) => {
                list(item, array.as_list::<i32>().values(), ranges(array.as_list::<i32>().offsets()))?
            }
            DataType::LargeList(item) => {
                list(item, array.as_list::<i64>().values(), ranges(array.as_list::<i64>().offsets()))?
            }
            DataType::Map(entry, _) => list(entry, array.as_map().entries(), ranges(array.as_map().offsets()))?,
            DataType::FixedSizeList(item, size) => {
                let size = *size as usize;
                list(item, array.as_fixed_size_list().values(), Box::new(move |row| row * size..(row + 1) * size))?
            }
            DataType::Struct(fields) => Form::Object(RowRenderer::of(fields, array.as_struct().columns())?),
            _ => Form::Other(
                ArrayFormatter::try_new(array, &FormatOptions::new().with_display_error(false)).map_err(Error::data)?,
            ),
        };
        let data_type = array.data_type();
        let is_bare = data_type.is_numeric()
            || *data_type == DataType::Boolean
            || matches!(form, Form::List(..) | Form::Object(_));
        Ok(Self { nulls: array.logical_nulls(), form, is_bare })
    }

    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// Appends a value that is not NULL.
    #[inline]
    pub fn write(&self, row: usize, out: &mut Vec<u8>) -> Result<()> {
        match &self.form {
            Form::Integer(values) => out.extend_from_slice(itoa::Buffer::new().format(values[row]).as_bytes()),
            Form::BigInt(values) => out.extend_from_slice(itoa::Buffer::new().format(values[row]).as_bytes()),
            Form::Real(values) => out.extend_from_slice(ryu::Buffer::new().format(values[row]).as_bytes()),
            Form::Double(values) => out.extend_from_slice(ryu::Buffer::new().format(values[row]).as_bytes()),
            Form::Decimal(values, scale) => write_decimal(values[row], *scale, out),
            Form::Date(values) => write_date(values[row], out)?,
            Form::Text(values) => out.extend_from_slice(values.value(row).as_bytes()),
            Form::Binary(bytes) => out.extend("0x".bytes().chain(hex::encode_upper(bytes(row)).bytes())),
            Form::Uuid(bytes) => {
                out.extend(uuid::Uuid::from_slice(bytes(row)).map_err(Error::internal)?.to_string().bytes())
            }
            Form::List(range, items) => write_joined(b"[]", range(row), out, |item, out| items.write_json(item, out))?,
            Form::Object(fields) => fields.write(row, out)?,
            Form::Other(formatter) => out.extend(formatter.value(row).try_to_string().map_err(Error::data)?.bytes()),
        }
        Ok(())
    }

    /// A value as a message shows it.
    pub fn excerpt(&self, row: usize) -> String {
        let mut text = Vec::new();
        match (!self.is_null(row)).then(|| self.write(row, &mut text)) {
            None => "NULL".into(),
            Some(Ok(())) => crate::excerpt(&String::from_utf8_lossy(&text)),
            Some(Err(error)) => format!("({error})"),
        }
    }

    fn write_json(&self, row: usize, out: &mut Vec<u8>) -> Result<()> {
        if self.is_null(row) {
            out.extend_from_slice(b"null");
            return Ok(());
        }
        let start = out.len();
        self.write(row, out)?;
        // JSON has no number for these.
        if !self.is_bare || matches!(&out[start..], b"NaN" | b"inf" | b"-inf") {
            let text = out.split_off(start);
            serde_json::to_writer(out, &String::from_utf8_lossy(&text)).map_err(Error::internal)?;
        }
        Ok(())
    }
}

/// Whole rows as JSON objects.
pub struct RowRenderer<'a> {
    /// Each with its name as a JSON key.
    columns: Vec<(String, Renderer<'a>)>,
}

impl<'a> RowRenderer<'a> {
    pub fn new(rows: &'a RecordBatch) -> Result<Self> {
        Self::of(rows.schema_ref().fields(), rows.columns())
    }

    fn of(fields: &Fields, arrays: &'a [arrow::array::ArrayRef]) -> Result<Self> {
        let key = |field: &Field| format!("{}:", serde_json::Value::from(field.name().as_str()));
        let columns = fields.iter().zip(arrays).map(|(field, array)| Ok((key(field), Renderer::new(field, array)?)));
        Ok(Self { columns: columns.collect::<Result<_>>()? })
    }

    pub fn json(&self, row: usize) -> Result<String> {
        let mut text = Vec::new();
        self.write(row, &mut text)?;
        String::from_utf8(text).map_err(Error::internal)
    }

    fn write(&self, row: usize, out: &mut Vec<u8>) -> Result<()> {
        write_joined(b"{}", 0..self.columns.len(), out, |index, out| {
            let (key, column) = &self.columns[index];
            out.extend_from_slice(key.as_bytes());
            column.write_json(row, out)
        })
    }
}

fn ranges<'a, O: arrow::array::OffsetSizeTrait>(offsets: &'a [O]) -> ByRow<'a, Range<usize>> {
    Box::new(|row| offsets[row].as_usize()..offsets[row + 1].as_usize())
}

fn write_joined(
    brackets: &[u8; 2],
    items: Range<usize>,
    out: &mut Vec<u8>,
    write: impl Fn(usize, &mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    out.push(brackets[0]);
    for item in items.clone() {
        if item != items.start {
            out.push(b',');
        }
        write(item, out)?;
    }
    out.push(brackets[1]);
    Ok(())
}

#[inline]
fn write_decimal(value: i128, scale: usize, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let digits = match u64::try_from(value.unsigned_abs()) {
        Ok(short) => buffer.format(short),
        Err(_) => buffer.format(value.unsigned_abs()),
    };
    if value < 0 {
        out.push(b'-');
    }
    let (whole, fraction) = digits.as_bytes().split_at(digits.len().saturating_sub(scale));
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    if scale > 0 {
        out.push(b'.');
        out.extend(std::iter::repeat_n(b'0', scale - fraction.len()).chain(fraction.iter().copied()));
    }
}

#[inline]
fn write_date(days: i32, out: &mut Vec<u8>) -> Result<()> {
    let date = NaiveDate::from_epoch_days(days)
        .ok_or_else(|| Error::data(format!("the date {days} days from 1970 has no spelling")))?;
    let digit = |value: u32, place: u32| b'0' + (value / place % 10) as u8;
    match (date.year() as u32, date.month(), date.day()) {
        (year @ 0..=9999, month, day) => {
            out.extend_from_slice(&[digit(year, 1000), digit(year, 100), digit(year, 10), digit(year, 1)]);
            out.extend_from_slice(&[b'-', digit(month, 10), digit(month, 1), b'-', digit(day, 10), digit(day, 1)]);
        }
        _ => out.extend(date.to_string().bytes()),
    }
    Ok(())
}
