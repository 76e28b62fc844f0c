//! The values that a script has given one column, and the array that they make.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Decimal128Array, Float64Array, Int64Array, StringArray,
    UInt32Array, new_null_array,
};
use arrow::compute::kernels::cmp::distinct;
use arrow::compute::{cast, interleave, nullif};
use arrow::datatypes::{DataType, Field, FieldRef};
use rhai::Dynamic;
use rowpump_connector::values::{Reading, Renderer, convert, texts};
use rowpump_connector::{Fault, FaultCode, arrow_failure, schema};
use rowpump_job::{Result, Type};

use super::data;
use super::decimal::Decimal;
use super::incoming::nearest_type;

/// One of the step's columns.
pub struct Column {
    pub field: FieldRef,
    /// How values become its own. Without one, it cannot be assigned.
    pub reading: Option<Reading>,
    /// Whether it is one of the script's `columns`.
    pub is_declared: bool,
}

impl Column {
    pub fn kept(field: &FieldRef) -> Self {
        let reading = nearest_type(field).map(|kind| Reading::new(field.name(), kind));
        let reading = reading.map(|mut reading| {
            reading.nullable = field.is_nullable();
            reading
        });
        Self { field: field.clone(), reading, is_declared: false }
    }

    pub fn declared(reading: Reading) -> Self {
        Self { field: reading.field().into(), reading: Some(reading), is_declared: true }
    }

    /// Values of one type as the column's.
    fn convert(&self, field: &Field, values: &ArrayRef, faults: &mut Vec<Fault>) -> Result<ArrayRef> {
        let own_type = self.field.data_type();
        // A column that cannot be assigned is only ever given NULL.
        let Some(reading) = &self.reading else { return Ok(new_null_array(own_type, values.len())) };
        let near = convert(field, values, reading, faults)?;
        if near.data_type() == own_type {
            return Ok(near);
        }
        let own = cast(&near, own_type).map_err(arrow_failure)?;
        let back = cast(&own, near.data_type()).map_err(arrow_failure)?;
        let (changed, shown) = (distinct(&near, &back).map_err(arrow_failure)?, Renderer::new(&self.field, &near)?);
        faults.extend(changed.values().set_indices().map(|row| Fault {
            row,
            code: FaultCode::Conversion,
            column: Some(reading.name.clone()),
            message: format!("{} does not fit {}", shown.excerpt(row), schema::type_name(&self.field)),
        }));
        nullif(&own, &changed).map_err(arrow_failure)
    }
}

/// Values of one kind, each with the row that it is for.
struct Lane<T> {
    rows: Vec<u32>,
    values: Vec<T>,
}

impl<T> Default for Lane<T> {
    fn default() -> Self {
        Self { rows: Vec::new(), values: Vec::new() }
    }
}

impl<T> Lane<T> {
    fn push(&mut self, row: u32, value: T) {
        self.rows.push(row);
        self.values.push(value);
    }

    fn truncate(&mut self, rows: u32) {
        self.rows.truncate(self.rows.partition_point(|&row| row < rows));
        self.values.truncate(self.rows.len());
    }

    fn finish<A: Array + 'static>(self, array: impl FnOnce(Vec<T>) -> A) -> Option<(Vec<u32>, ArrayRef)> {
        (!self.rows.is_empty()).then(|| (self.rows, Arc::new(array(self.values)) as ArrayRef))
    }
}

/// Each kind of value is converted on its own, so that no row's result depends on its neighbours.
#[derive(Default)]
pub struct Outgoing {
    nulls: Lane<()>,
    booleans: Lane<bool>,
    integers: Lane<i64>,
    doubles: Lane<f64>,
    /// Decimals that are exact at the column's scale.
    units: Lane<i128>,
    /// Stretches of `text`. Copying a string lets the script's next one take its memory while that is in cache.
    texts: Lane<Range<usize>>,
    text: String,
    bytes: Lane<Vec<u8>>,
}

impl Outgoing {
    /// Rows must rise.
    pub fn push(&mut self, row: u32, value: &Dynamic, column: &Column) {
        if let Ok(whole) = value.as_int() {
            self.integers.push(row, whole);
        } else if let Ok(text) = value.as_immutable_string_ref() {
            self.push_text(row, &text);
        } else if let Some(number) = value.read_lock::<Decimal>() {
            match scale_of(column).and_then(|scale| number.units_at(scale)) {
                Some(units) => self.units.push(row, units),
                None => self.push_text(row, &number.to_string()),
            }
        } else if let Ok(number) = value.as_float() {
            self.doubles.push(row, number);
        } else if let Ok(truth) = value.as_bool() {
            self.booleans.push(row, truth);
        } else if let Ok(bytes) = value.as_blob_ref() {
            self.bytes.push(row, bytes.clone());
        } else if value.is_unit() {
            self.nulls.push(row, ());
        } else {
            self.push_text(row, &if value.is_char() { value.to_string() } else { data::json(value) });
        }
    }

    fn push_text(&mut self, row: u32, text: &str) {
        self.texts.push(row, self.text.len()..self.text.len() + text.len());
        self.text += text;
    }

    pub fn truncate(&mut self, rows: u32) {
        self.nulls.truncate(rows);
        self.booleans.truncate(rows);
        self.integers.truncate(rows);
        self.doubles.truncate(rows);
        self.units.truncate(rows);
        self.texts.truncate(rows);
        self.text.truncate(self.texts.values.last().map_or(0, |last| last.end));
        self.bytes.truncate(rows);
    }

    /// A row that was given no value has that of the `incoming` row that it was made from, or else NULL.
    /// Faults name incoming rows.
    pub fn finish(
        self,
        column: &Column,
        incoming: Option<(&FieldRef, &ArrayRef)>,
        made_from: &[u32],
        faults: &mut Vec<Fault>,
    ) -> Result<ArrayRef> {
        let nulls = |count| new_null_array(&DataType::Null, count);
        let decimal = |scale| DataType::Decimal128(Type::MOST_DIGITS, scale as i8);
        let lanes = [
            self.nulls.finish(|values| nulls(values.len())),
            self.booleans.finish(BooleanArray::from),
            self.integers.finish(Int64Array::from),
            self.doubles.finish(Float64Array::from),
            self.units
                .finish(|units| Decimal128Array::from(units).with_data_type(decimal(scale_of(column).unwrap_or(0)))),
            self.texts.finish(|texts| StringArray::from_iter_values(texts.into_iter().map(|text| &self.text[text]))),
            self.bytes.finish(BinaryArray::from_iter_values),
        ];
        let mut convert = |rows: &[u32], field: Option<&FieldRef>, values: &ArrayRef| {
            let (known, plain) = (faults.len(), Field::new("", values.data_type().clone(), true));
            let converted = column.convert(field.map_or(&plain, |field| field), values, faults);
            faults[known..].iter_mut().for_each(|fault| fault.row = made_from[rows[fault.row] as usize] as usize);
            converted
        };
        let mut parts = Vec::new();
        for (rows, values) in lanes.into_iter().flatten() {
            parts.push((convert(&rows, None, &values)?, rows));
        }
        match (&parts[..], incoming) {
            ([(only, rows)], _) if rows.len() == made_from.len() => return Ok(only.clone()),
            ([], Some((_, values))) if !column.is_declared => return take(values, made_from),
            _ => {}
        }

        let mut picks = vec![(parts.len(), 0); made_from.len()];
        for (part, (_, rows)) in parts.iter().enumerate() {
            rows.iter().enumerate().for_each(|(index, &row)| picks[row as usize] = (part, index));
        }
        let mut rest = Vec::new();
        for (row, pick) in (0..).zip(&mut picks).filter(|(_, (part, _))| *part == parts.len()) {
            pick.1 = rest.len();
            rest.push(row);
        }
        let origins: Vec<u32> = rest.iter().map(|&row| made_from[row as usize]).collect();
        let unassigned = match incoming {
            Some((_, values)) if !column.is_declared => take(values, &origins)?,
            Some((field, values)) => convert(&rest, Some(field), &take(values, &origins)?)?,
            None => convert(&rest, None, &nulls(rest.len()))?,
        };
        let parts: Vec<&dyn Array> = parts.iter().map(|(values, _)| &**values).chain([&*unassigned]).collect();
        interleave(&parts, &picks).map_err(arrow_failure)
    }
}

fn scale_of(column: &Column) -> Option<u8> {
    if let Type::Decimal { scale, .. } = column.reading.as_ref()?.kind { Some(scale) } else { None }
}

fn take(values: &ArrayRef, rows: &[u32]) -> Result<ArrayRef> {
    match values.as_string_opt() {
        _ if rows.len() == values.len() && (0..).zip(rows).fold(true, |same, (at, &row)| same & (at == row)) => {
            Ok(values.clone())
        }
        Some(strings) => Ok(Arc::new(texts::take(strings, rows))),
        None => arrow::compute::take(values, &UInt32Array::from(rows.to_vec()), None).map_err(arrow_failure),
    }
}
