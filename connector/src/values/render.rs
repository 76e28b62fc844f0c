//! Values as text that reads back as the same values. Nested values are JSON.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray, GenericStringArray, OffsetSizeTrait, RecordBatch};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Field, Fields, Float32Type, Float64Type, Int32Type, Int64Type,
};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use rowpump_job::{Error, Result, Type};

use super::digits::{write_date, write_decimal};
use super::texts::{self, Texts};
use crate::schema;

/// One column's values as text.
pub struct Renderer<'a> {
    nulls: Option<NullBuffer>,
    form: Box<dyn Form + 'a>,
    /// Whether JSON takes its text without quotes.
    is_bare: bool,
}

/// Any function that appends a row's value. Through this, a loop over rows is compiled for each of them.
trait Form {
    fn write(&self, row: usize, out: &mut Vec<u8>) -> Result<()>;

    fn write_all(&self, rows: Range<usize>, nulls: Option<&NullBuffer>, texts: &mut Texts) -> Result<()> {
        let mut outcome = Ok(());
        texts.extend(
            rows.len(),
            #[inline(always)]
            |index, out| {
                if nulls.is_none_or(|nulls| nulls.is_valid(rows.start + index))
                    && let Err(error) = self.write(rows.start + index, out)
                {
                    outcome = Err(error);
                }
            },
        );
        outcome
    }
}

impl<F: Fn(usize, &mut Vec<u8>) -> Result<()>> Form for F {
    #[inline(always)]
    fn write(&self, row: usize, out: &mut Vec<u8>) -> Result<()> {
        self(row, out)
    }
}

fn fallible<'a>(write: impl Fn(usize, &mut Vec<u8>) -> Result<()> + 'a) -> Box<dyn Form + 'a> {
    Box::new(write)
}

fn form<'a>(write: impl Fn(usize, &mut Vec<u8>) + 'a) -> Box<dyn Form + 'a> {
    fallible(
        #[inline(always)]
        move |row, out| {
            write(row, out);
            Ok(())
        },
    )
}

fn decimals<T: ArrowPrimitiveType<Native: Into<i128>>>(array: &dyn Array, scale: usize) -> Box<dyn Form + '_> {
    let values: &[T::Native] = array.as_primitive::<T>().values();
    form(
        #[inline(always)]
        move |row, out| write_decimal(values[row].into(), scale, out),
    )
}

fn floats<T: ArrowPrimitiveType<Native: ryu::Float>>(array: &dyn Array) -> Box<dyn Form + '_> {
    let values = array.as_primitive::<T>();
    form(|row, out| out.extend_from_slice(ryu::Buffer::new().format(values.value(row)).as_bytes()))
}

fn strings<O: OffsetSizeTrait>(values: &GenericStringArray<O>) -> Box<dyn Form + '_> {
    let (bytes, offsets) = (values.value_data(), values.value_offsets());
    form(
        #[inline(always)]
        |row, out| texts::append(out, &bytes[offsets[row].as_usize()..], (offsets[row + 1] - offsets[row]).as_usize()),
    )
}

fn binary<'a>(bytes: impl Fn(usize) -> &'a [u8] + 'a) -> Box<dyn Form + 'a> {
    form(move |row, out| out.extend("0x".bytes().chain(hex::encode_upper(bytes(row)).bytes())))
}

fn list<'a>(
    item: &Field,
    items: &'a dyn Array,
    range: impl Fn(usize) -> Range<usize> + 'a,
) -> Result<Box<dyn Form + 'a>> {
    let items = Renderer::new(item, items)?;
    Ok(fallible(move |row, out| write_joined(b"[]", range(row), out, |item, out| items.write_json(item, out))))
}

fn form_of<'a>(field: &Field, array: &'a dyn Array) -> Result<Box<dyn Form + 'a>> {
    Ok(match array.data_type() {
        DataType::Int32 => decimals::<Int32Type>(array, 0),
        DataType::Int64 => decimals::<Int64Type>(array, 0),
        &DataType::Decimal128(_, scale @ 0..) => decimals::<Decimal128Type>(array, scale as usize),
        DataType::Float32 => floats::<Float32Type>(array),
        DataType::Float64 => floats::<Float64Type>(array),
        DataType::Date32 => {
            let days: &[i32] = array.as_primitive::<Date32Type>().values();
            fallible(
                #[inline(always)]
                |row, out| write_date(days[row], out),
            )
        }
        DataType::Utf8 => strings(array.as_string::<i32>()),
        DataType::LargeUtf8 => strings(array.as_string::<i64>()),
        DataType::Utf8View => {
            let values = array.as_string_view();
            form(|row, out| out.extend_from_slice(values.value(row).as_bytes()))
        }
        DataType::Binary => binary(|row| array.as_binary::<i32>().value(row)),
        DataType::LargeBinary => binary(|row| array.as_binary::<i64>().value(row)),
        DataType::BinaryView => binary(|row| array.as_binary_view().value(row)),
        DataType::FixedSizeBinary(_) if schema::type_of(field) == Some(Type::Uuid) => form(|row, out| {
            out.extend(
                uuid::Uuid::from_slice(array.as_fixed_size_binary().value(row)).unwrap_or_default().to_string().bytes(),
            );
        }),
        DataType::FixedSizeBinary(_) => binary(|row| array.as_fixed_size_binary().value(row)),
        DataType::List(item) => list(item, array.as_list::<i32>().values(), ranges(array.as_list::<i32>().offsets()))?,
        DataType::LargeList(item) => {
            list(item, array.as_list::<i64>().values(), ranges(array.as_list::<i64>().offsets()))?
        }
        DataType::Map(entry, _) => list(entry, array.as_map().entries(), ranges(array.as_map().offsets()))?,
        &DataType::FixedSizeList(ref item, size) => {
            list(item, array.as_fixed_size_list().values(), move |row| row * size as usize..(row + 1) * size as usize)?
        }
        DataType::Struct(fields) => {
            let fields = RowRenderer::of(fields, array.as_struct().columns())?;
            fallible(move |row, out| fields.write(row, out))
        }
        _ => {
            let formatter =
                ArrayFormatter::try_new(array, &FormatOptions::new().with_display_error(false)).map_err(Error::data)?;
            fallible(move |row, out| formatter.value(row).write(&mut Appender(out)).map_err(Error::data))
        }
    })
}

struct Appender<'a>(&'a mut Vec<u8>);

impl std::fmt::Write for Appender<'_> {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.0.extend_from_slice(text.as_bytes());
        Ok(())
    }
}

impl<'a> Renderer<'a> {
    pub fn new(field: &Field, array: &'a dyn Array) -> Result<Self> {
        use DataType::{Boolean, FixedSizeList, LargeList, List, Map, Struct};
        let data_type = array.data_type();
        let is_bare = data_type.is_numeric()
            || matches!(data_type, Boolean | List(_) | LargeList(_) | FixedSizeList(..) | Map(..) | Struct(_));
        Ok(Self {
            nulls: array.logical_nulls().filter(|nulls| nulls.null_count() > 0),
            form: form_of(field, array)?,
            is_bare,
        })
    }

    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// Appends a value that is not NULL.
    pub fn write(&self, row: usize, out: &mut Vec<u8>) -> Result<()> {
        self.form.write(row, out)
    }

    /// Adds a text for each of the rows, which is empty for NULL.
    pub fn write_all(&self, rows: Range<usize>, texts: &mut Texts) -> Result<()> {
        self.form.write_all(rows, self.nulls.as_ref(), texts)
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

    fn of(fields: &Fields, arrays: &'a [ArrayRef]) -> Result<Self> {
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

fn ranges<O: OffsetSizeTrait>(offsets: &[O]) -> impl Fn(usize) -> Range<usize> {
    |row| offsets[row].as_usize()..offsets[row + 1].as_usize()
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
