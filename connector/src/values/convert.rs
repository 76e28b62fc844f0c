//! A column of one type as another. Values go by way of their text, so that a file, a `convert` step
//! and a CAST all agree on what fits.

use std::borrow::Cow;

use arrow::array::{Array, ArrayRef, AsArray, StringArray, StringBuilder};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{DataType, Field};
use rowpump_job::{Result, Type};

use super::{Cells, Raw, Reading, Renderer, parse_column};
use crate::{Fault, FaultCode, arrow_failure, schema};

pub fn convert(field: &Field, array: &ArrayRef, to: &Reading, faults: &mut Vec<Fault>) -> Result<ArrayRef> {
    let to =
        &if field.data_type().is_temporal() { to.of_temporal(schema::inference(field).is_some()) } else { to.clone() };
    if let Some(converted) = without_text(field, array, to).filter(|_| !to.has_format()) {
        to.refuse_nulls(&converted, faults);
        return Ok(converted);
    }
    let is_text = match array.data_type() {
        DataType::Dictionary(_, values) => values.is_string(),
        other => other.is_string(),
    };
    if is_text {
        let texts = cast(array, &DataType::Utf8).map_err(arrow_failure)?;
        return Ok(parse_column(texts.as_string::<i32>(), to, faults));
    }
    let renderer = Renderer::new(field, array)?;
    let (mut texts, mut text) = (StringBuilder::new(), Vec::new());
    for row in 0..array.len() {
        text.clear();
        match (!renderer.is_null(row)).then(|| renderer.write(row, &mut text)) {
            Some(Ok(())) => texts.append_value(String::from_utf8_lossy(&text)),
            Some(Err(error)) => {
                faults.push(Fault {
                    row,
                    code: FaultCode::Conversion,
                    column: Some(to.name.clone()),
                    message: error.message,
                });
                texts.append_null();
            }
            None => texts.append_null(),
        }
    }
    Ok(parse_column(&texts.finish(), to, faults))
}

/// The conversions that Arrow makes exactly or not at all.
fn without_text(field: &Field, array: &ArrayRef, to: &Reading) -> Option<ArrayRef> {
    if schema::type_of(field) == Some(to.kind) {
        return Some(array.clone());
    }
    let target = to.field();
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    if let (DataType::Timestamp(_, from), DataType::Timestamp(_, zone)) = (array.data_type(), target.data_type()) {
        let converted =
            cast_with_options(array, target.data_type(), &strict).ok().filter(|_| from.is_some() == zone.is_some())?;
        return (cast(&converted, array.data_type()).ok()?.as_ref() == array.as_ref()).then_some(converted);
    }
    let is_exact = match (array.data_type(), to.kind) {
        (DataType::Null, _) | (DataType::Date32, Type::Timestamp) => true,
        (DataType::Boolean, _) => target.data_type().is_integer(),
        (DataType::Decimal128(_, from), Type::Decimal { scale, .. }) => i16::from(*from) <= i16::from(scale),
        (from, _) => from.is_integer() && target.data_type().is_numeric(),
    };
    is_exact.then(|| cast_with_options(array, target.data_type(), &strict).ok())?
}

impl Cells for StringArray {
    fn count(&self) -> usize {
        self.len()
    }

    fn for_each_raw(&self, mut visit: impl FnMut(usize, Option<Raw>)) {
        for (row, ends) in self.value_offsets().windows(2).enumerate() {
            visit(
                row,
                self.is_valid(row).then(|| Raw {
                    bytes: &self.value_data()[ends[0] as usize..],
                    length: (ends[1] - ends[0]) as usize,
                }),
            );
        }
    }

    fn text(&self, row: usize) -> Option<Cow<'_, str>> {
        self.is_valid(row).then(|| self.value(row).into())
    }

    fn strings(&self) -> StringArray {
        self.clone()
    }
}
