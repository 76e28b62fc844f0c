//! The type in which two columns meet.

use arrow::array::{ArrayRef, new_null_array};
use arrow::datatypes::{DataType, Field, FieldRef};
use rowpump_connector::values::{Reading, convert};
use rowpump_connector::{Fault, schema};
use rowpump_job::{Error, Result, Type};

/// A field of the same kind as both, with room for the values of each. It has the name of the first.
pub fn common_type(one: &FieldRef, other: &FieldRef) -> Option<FieldRef> {
    let is_same = one.data_type() == other.data_type() && schema::type_of(one) == schema::type_of(other);
    if has_no_values(one) || has_no_values(other) || is_same {
        let typed = if has_no_values(one) { other } else { one };
        return Some(Field::clone(typed).with_name(one.name()).with_nullable(true).into());
    }
    let zone = |found: &DataType| match found {
        DataType::Timestamp(_, zone) => Some(zone.is_some()),
        DataType::Date32 | DataType::Date64 => Some(false),
        _ => None,
    };
    let kind = match (values_type(one), values_type(other)) {
        (one, other) if one.is_string() && other.is_string() => Type::Text,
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
    } else {
        let kind = schema::type_of(shared).ok_or_else(|| Error::internal("a shared type is not one of a job's"))?;
        convert(field, values, &Reading::new(field.name(), kind), &mut faults)?
    };
    Ok((converted, faults))
}

fn has_no_values(field: &Field) -> bool {
    schema::is_empty(field) || field.data_type().is_null()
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
