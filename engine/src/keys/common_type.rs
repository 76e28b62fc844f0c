//! The type in which two columns meet.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, new_null_array};
use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use rowpump_connector::values::{Reading, convert};
use rowpump_connector::{Fault, FaultCode, arrow_failure, schema};
use rowpump_job::{Result, Type};

/// A field of the same kind as both, with room for the values of each. It has the name of the first.
pub fn common_type(one: &FieldRef, other: &FieldRef) -> Option<FieldRef> {
    let is_same = one.data_type() == other.data_type() && schema::type_of(one) == schema::type_of(other);
    if is_same || fits_any(one, other) || fits_any(other, one) {
        let typed = if fits_any(one, other) { other } else { one };
        return Some(Field::clone(typed).with_name(one.name()).with_nullable(true).into());
    }
    let zone = |found: &DataType| match found {
        DataType::Timestamp(_, zone) => Some(zone.is_some()),
        DataType::Date32 | DataType::Date64 => Some(false),
        _ => None,
    };
    let in_nanoseconds = [one, other]
        .into_iter()
        .find(|field| matches!(field.data_type(), DataType::Timestamp(TimeUnit::Nanosecond, _)));
    if let Some(finest) = in_nanoseconds.filter(|_| zone(one.data_type()) == zone(other.data_type())) {
        return Some(Field::new(one.name(), finest.data_type().clone(), true).into());
    }
    // Beside text, a value that has only one spelling is that spelling. Any other would be changed.
    let is_spelled = |field: &Field| match values_type(field) {
        DataType::Decimal128(_, 0) | DataType::Date32 => true,
        found => found.is_string() || found.is_integer() || schema::type_of(field) == Some(Type::Uuid),
    };
    let are_spelled = is_spelled(one) && is_spelled(other);
    let kind = match (values_type(one), values_type(other)) {
        (one, other) if are_spelled && (one.is_string() || other.is_string()) => Type::Text,
        (one, other) if one.is_binary() && other.is_binary() => Type::Binary,
        (one, other) if one.is_floating() && other.is_floating() => Type::Double,
        (one, other) if [one, other].iter().all(|found| found.is_integer() && **found != DataType::UInt64) => {
            Type::BigInt
        }
        (one, other) if let Some(((whole, scale), (other_whole, other_scale))) = digits(one).zip(digits(other)) => {
            let scale = scale.max(other_scale);
            Type::Decimal { precision: (whole.max(other_whole) + scale).min(Type::MOST_DIGITS), scale }
        }
        (one, other) => match zone(one).zip(zone(other))? {
            (true, true) => Type::TimestampTz,
            (false, false) => Type::Timestamp,
            _ => return None,
        },
    };
    Some(schema::field(one.name(), kind).into())
}

/// A column as a type that it shares with another, with a fault for each value that does not fit after all.
pub fn as_type(field: &Field, values: &ArrayRef, shared: &Field) -> Result<(ArrayRef, Vec<Fault>)> {
    let mut faults = Vec::new();
    let converted = if values.data_type() == shared.data_type() {
        values.clone()
    } else if has_no_values(field) {
        new_null_array(shared.data_type(), values.len())
    } else if let Some(kind) = schema::type_of(shared) {
        convert(field, values, &Reading::new(field.name(), kind), &mut faults)?
    } else if let (Some(lists), DataType::List(item)) = (values.as_list_opt::<i32>(), shared.data_type()) {
        let items = new_null_array(item.data_type(), lists.values().len());
        Arc::new(
            ListArray::try_new(item.clone(), lists.offsets().clone(), items, lists.nulls().cloned())
                .map_err(arrow_failure)?,
        )
    } else {
        let moments = arrow::compute::cast(values, shared.data_type()).map_err(arrow_failure)?;
        let message = "nanoseconds reach only from 1677 to 2262";
        let lost = (0..values.len()).filter(|&row| values.is_valid(row) && moments.is_null(row));
        faults.extend(lost.map(|row| Fault {
            row,
            code: FaultCode::Conversion,
            column: None,
            message: message.into(),
        }));
        moments
    };
    Ok((converted, faults))
}

pub fn has_no_values(field: &Field) -> bool {
    schema::is_empty(field) || field.data_type().is_null()
}

/// Whether a field has no values, or only lists of none, that the other's type could not hold.
fn fits_any(field: &Field, other: &Field) -> bool {
    match (field.data_type(), other.data_type()) {
        (DataType::List(item), DataType::List(_)) => has_no_values(item),
        _ => has_no_values(field),
    }
}

fn values_type(field: &Field) -> &DataType {
    match field.data_type() {
        DataType::Dictionary(_, values) => values,
        plain => plain,
    }
}

/// How many digits an exact number has before its point, and after it.
fn digits(found: &DataType) -> Option<(u8, u8)> {
    use DataType::{Decimal32, Decimal64, Decimal128, UInt64};
    match *found {
        Decimal32(precision, scale @ 0..) | Decimal64(precision, scale @ 0..) | Decimal128(precision, scale @ 0..) => {
            Some((precision.saturating_sub(scale as u8), scale as u8))
        }
        UInt64 => Some((20, 0)),
        _ => found.is_integer().then_some((19, 0)),
    }
}
