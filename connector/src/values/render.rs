//! Values as text that reads back as the same values. Nested values are JSON.

use std::ops::Range;
use std::rc::Rc;

use arrow::array::{Array, ArrowPrimitiveType, AsArray, BinaryArray, GenericStringArray, OffsetSizeTrait};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Field, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type,
    TimeUnit, TimestampMicrosecondType,
};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use rowpump_job::{Error, Result, Type};

use super::digits::{Window, put, write_date, write_decimal, write_timestamp};
use super::json::{JsonRenderer, RowRenderer};
use super::template::Across;
use super::texts::{self, Texts};
use crate::schema;

const USUAL_TEXT_BYTES: usize = 32;

/// One column's values as text.
pub struct Renderer<'a> {
    nulls: Option<NullBuffer>,
    form: Box<dyn Form + 'a>,
    array: &'a dyn Array,
}

/// Any function that appends a row's value. Through this, a loop over rows is compiled for each of them.
trait Form {
    fn write(&self, row: usize, out: &mut Vec<u8>) -> Result<()>;

    fn write_all(&self, rows: Range<usize>, nulls: Option<&NullBuffer>, texts: &mut Texts) -> Result<()> {
        texts.try_extend(
            rows.len(),
            #[inline(always)]
            |index, out| match nulls {
                Some(nulls) if nulls.is_null(rows.start + index) => Ok(()),
                _ => self.write(rows.start + index, out),
            },
        )
    }

    fn as_short(&self) -> Option<&dyn ShortForm> {
        None
    }
}

/// A form whose texts all fit a [`Window`].
trait ShortForm {
    fn write_across(&self, first: usize, nulls: Option<&NullBuffer>, across: Across) -> Result<()>;
}

struct Short<F>(F);

impl<F: Fn(usize, &mut Window) -> Result<usize> + Clone> Form for Short<F> {
    #[inline(always)]
    fn write(&self, row: usize, out: &mut Vec<u8>) -> Result<()> {
        let start = out.len();
        out.extend_from_slice(&[0; size_of::<Window>()]);
        let length = self.0(row, &mut out[start..].as_chunks_mut().0[0]);
        out.truncate(start + length.as_ref().unwrap_or(&0));
        length.map(drop)
    }

    fn as_short(&self) -> Option<&dyn ShortForm> {
        Some(self)
    }
}

impl<F: Fn(usize, &mut Window) -> Result<usize> + Clone> ShortForm for Short<F> {
    fn write_across(&self, first: usize, nulls: Option<&NullBuffer>, across: Across) -> Result<()> {
        // As a local, what it has captured can stay in registers.
        let write = self.0.clone();
        match nulls {
            Some(nulls) => across.extend(
                #[inline(always)]
                move |index, out| if nulls.is_null(first + index) { Ok(0) } else { write(first + index, out) },
            ),
            None => across.extend(
                #[inline(always)]
                move |index, out| write(first + index, out),
            ),
        }
    }
}

fn short<'a>(write: impl Fn(usize, &mut Window) -> Result<usize> + Clone + 'a) -> Box<dyn Form + 'a> {
    Box::new(Short(write))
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
    short(
        #[inline(always)]
        move |row, out| Ok(write_decimal(values[row].into(), scale, out)),
    )
}

fn floats<T: ArrowPrimitiveType<Native: ryu::Float>>(array: &dyn Array) -> Box<dyn Form + '_> {
    let values = array.as_primitive::<T>();
    short(|row, out| Ok(put(ryu::Buffer::new().format(values.value(row)).as_bytes(), 0, out)))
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
    let items = JsonRenderer::new(item, items)?;
    Ok(fallible(move |row, out| items.write_array(range(row), out)))
}

fn list_view<'a, O: OffsetSizeTrait>(item: &Field, array: &'a dyn Array) -> Result<Box<dyn Form + 'a>> {
    let lists = array.as_list_view::<O>();
    let start = |row| lists.value_offset(row).as_usize();
    list(item, lists.values(), move |row| start(row)..start(row) + lists.value_size(row).as_usize())
}

fn form_of<'a>(field: &Field, array: &'a dyn Array) -> Result<Box<dyn Form + 'a>> {
    Ok(match array.data_type() {
        DataType::Boolean => {
            let values = array.as_boolean();
            short(|row, out| Ok(if values.value(row) { put(b"true", 0, out) } else { put(b"false", 0, out) }))
        }
        DataType::Int8 => decimals::<Int8Type>(array, 0),
        DataType::Int16 => decimals::<Int16Type>(array, 0),
        DataType::Int32 => decimals::<Int32Type>(array, 0),
        DataType::Int64 => decimals::<Int64Type>(array, 0),
        &DataType::Decimal128(_, scale @ 0..=38) => decimals::<Decimal128Type>(array, scale as usize),
        DataType::Float32 => floats::<Float32Type>(array),
        DataType::Float64 => floats::<Float64Type>(array),
        DataType::Date32 => {
            let days: &[i32] = array.as_primitive::<Date32Type>().values();
            short(
                #[inline(always)]
                |row, out| write_date(days[row], out),
            )
        }
        DataType::Timestamp(TimeUnit::Microsecond, zone) if zone.as_deref().is_none_or(|zone| zone == "UTC") => {
            let (micros, general) =
                (array.as_primitive::<TimestampMicrosecondType>().values(), Rc::<dyn Form>::from(formatted(array)?));
            short(move |row, out| match write_timestamp(micros[row], zone.is_some(), out) {
                Some(length) => Ok(length),
                None => {
                    let mut text = Vec::new();
                    general.write(row, &mut text).map(|()| put(&text, 0, out))
                }
            })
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
        DataType::ListView(item) => list_view::<i32>(item, array)?,
        DataType::LargeListView(item) => list_view::<i64>(item, array)?,
        DataType::Map(entry, _) => list(entry, array.as_map().entries(), ranges(array.as_map().offsets()))?,
        &DataType::FixedSizeList(ref item, size) => {
            list(item, array.as_fixed_size_list().values(), move |row| row * size as usize..(row + 1) * size as usize)?
        }
        DataType::Struct(fields) => {
            let fields = RowRenderer::of(fields, array.as_struct().columns())?;
            fallible(move |row, out| fields.write(row, out))
        }
        DataType::Dictionary(..) if !array.as_any_dictionary().values().is_empty() => {
            let dictionary = array.as_any_dictionary();
            let (keys, values) = (dictionary.normalized_keys(), form_of(field, dictionary.values())?);
            fallible(move |row, out| values.write(keys[row], out))
        }
        DataType::RunEndEncoded(_, values) => {
            let plain = arrow::compute::cast(array, values.data_type()).map_err(Error::data)?;
            let mut texts = Texts::with_capacity(plain.len(), 0);
            Renderer::new(field, &plain)?.write_all(0..plain.len(), &mut texts)?;
            form(move |row, out| {
                let (from, length) = texts.from(row);
                texts::append(out, from, length)
            })
        }
        _ => formatted(array)?,
    })
}

fn formatted(array: &dyn Array) -> Result<Box<dyn Form + '_>> {
    let options = FormatOptions::new().with_display_error(false);
    let formatter = ArrayFormatter::try_new(array, &options).map_err(Error::data)?;
    Ok(fallible(move |row, out| formatter.value(row).write(&mut Appender(out)).map_err(Error::data)))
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
        let nulls = array.logical_nulls().filter(|nulls| nulls.null_count() > 0);
        Ok(Self { nulls, form: form_of(field, array)?, array })
    }

    /// Whether its texts are those of numbers, booleans, dates or timestamps, which are never empty and have only ASCII
    /// letters, digits and `+-.:`.
    pub fn is_short(&self) -> bool {
        self.form.as_short().is_some()
    }

    /// Which of the rows are not NULL, unless all of the column's are.
    pub fn valid(&self, rows: Range<usize>) -> Option<BooleanBuffer> {
        self.nulls.as_ref().map(|nulls| nulls.inner().slice(rows.start, rows.len()))
    }

    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// Appends a value that is not NULL.
    #[inline]
    pub fn write(&self, row: usize, out: &mut Vec<u8>) -> Result<()> {
        self.form.write(row, out)
    }

    /// Adds a text for each of the rows, which is empty for NULL.
    pub fn write_all(&self, rows: Range<usize>, texts: &mut Texts) -> Result<()> {
        self.form.write_all(rows, self.nulls.as_ref(), texts)
    }

    /// The same as an array, which shares the column's bytes if it can.
    pub fn texts(&self, rows: Range<usize>) -> Result<BinaryArray> {
        if let Some(strings) = self.array.as_string_opt::<i32>().map(|strings| strings.slice(rows.start, rows.len()))
            && strings
                .nulls()
                .is_none_or(|nulls| (!nulls.inner()).set_indices().all(|row| strings.value_length(row) == 0))
        {
            return Ok(strings.into());
        }
        if let Some(views) = self.array.as_string_view_opt().filter(|_| self.nulls.is_none()) {
            return Ok(texts::of_views(&views.slice(rows.start, rows.len())).into_binary());
        }
        let mut texts = Texts::with_capacity(rows.len(), rows.len() * USUAL_TEXT_BYTES);
        self.write_all(rows, &mut texts).map(|()| texts.into_binary())
    }

    pub(super) fn write_across(&self, first: usize, across: Across) -> Result<()> {
        let form = self.form.as_short().ok_or_else(|| Error::internal("these texts can be of any length"))?;
        form.write_across(first, self.nulls.as_ref(), across)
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
}

fn ranges<O: OffsetSizeTrait>(offsets: &[O]) -> impl Fn(usize) -> Range<usize> {
    |row| offsets[row].as_usize()..offsets[row + 1].as_usize()
}
