//! A batch's column as a script reads it.

use std::collections::HashMap;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Decimal128Array, Float64Array, Int64Array, StringArray,
};
use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field};
use rhai::Dynamic;
use rowpump_connector::values::{Reading, convert};
use rowpump_connector::{arrow_failure, schema};
use rowpump_job::{Result, Type};

use super::data::Outcome;
use super::decimal::Decimal;

pub struct Incoming {
    values: Values,
    nulls: Option<NullBuffer>,
    /// The rows whose values a script cannot hold, with the cause.
    unreadable: HashMap<usize, String>,
}

enum Values {
    Booleans(BooleanArray),
    Integers(Int64Array),
    Doubles(Float64Array),
    Decimals(Decimal128Array),
    Texts(StringArray),
    Bytes(BinaryArray),
    Lists { offsets: Vec<usize>, items: Box<Incoming> },
    Structs(Vec<(String, Incoming)>),
}

/// The job's type that is nearest to a field's, unless that is nested or has nothing near it.
pub fn nearest_type(field: &Field) -> Option<Type> {
    use DataType::*;
    Some(match field.data_type() {
        _ if let Some(exact) = schema::type_of(field) => exact,
        Dictionary(_, values) => return nearest_type(&Field::new("", DataType::clone(values), true)),
        UInt8 | UInt16 | UInt32 => Type::BigInt,
        UInt64 => Type::Decimal { precision: 20, scale: 0 },
        Float16 => Type::Real,
        Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) | Decimal256(_, scale) => {
            Type::Decimal { precision: Type::MOST_DIGITS, scale: (*scale.max(&0) as u8).min(Type::MOST_DIGITS) }
        }
        LargeUtf8 | Utf8View => Type::Text,
        LargeBinary | BinaryView | FixedSizeBinary(_) => Type::Binary,
        Date64 => Type::Date,
        Time32(_) | Time64(_) => Type::Time,
        Timestamp(_, None) => Type::Timestamp,
        Timestamp(_, Some(_)) => Type::TimestampTz,
        _ => return None,
    })
}

impl Incoming {
    pub fn new(field: &Field, array: &ArrayRef) -> Result<Self> {
        let mut faults = Vec::new();
        let mut read = |kind| convert(field, array, &Reading::new(field.name(), kind), &mut faults);
        let lists = |offsets, item: &Field, items: &ArrayRef| {
            Self::new(item, items).map(|items| Values::Lists { offsets, items: Box::new(items) })
        };
        let values = match (array.data_type(), nearest_type(field)) {
            (DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _), _) => {
                let large = cast(array, &DataType::LargeList(item.clone())).map_err(arrow_failure)?;
                let large = large.as_list::<i64>();
                lists(large.offsets().iter().map(|&offset| offset as usize).collect(), item, large.values())?
            }
            (DataType::Map(entry, _), _) => {
                let (offsets, entries) = (array.as_map().offsets(), array.as_map().entries());
                lists(
                    offsets.iter().map(|&offset| offset as usize).collect(),
                    entry,
                    &Array::slice(entries, 0, entries.len()),
                )?
            }
            (DataType::Struct(fields), _) => {
                let members = fields.iter().zip(array.as_struct().columns());
                let members = members.map(|(field, array)| Ok((field.name().clone(), Self::new(field, array)?)));
                Values::Structs(members.collect::<Result<_>>()?)
            }
            (_, Some(Type::Boolean)) => Values::Booleans(read(Type::Boolean)?.as_boolean().clone()),
            (_, Some(Type::TinyInt | Type::SmallInt | Type::Integer | Type::BigInt)) => {
                Values::Integers(read(Type::BigInt)?.as_primitive().clone())
            }
            (_, Some(Type::Real | Type::Double)) => Values::Doubles(read(Type::Double)?.as_primitive().clone()),
            (_, Some(kind @ Type::Decimal { .. })) => Values::Decimals(read(kind)?.as_primitive().clone()),
            (_, Some(Type::Binary)) => Values::Bytes(read(Type::Binary)?.as_binary().clone()),
            _ => Values::Texts(read(Type::Text)?.as_string().clone()),
        };
        let unreadable = faults.into_iter().map(|fault| (fault.row, fault.message)).collect();
        Ok(Self { values, nulls: array.logical_nulls(), unreadable })
    }

    pub fn value(&self, row: usize) -> Outcome<Dynamic> {
        if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            return Ok(Dynamic::UNIT);
        }
        if let Some(cause) = self.unreadable.get(&row) {
            return Err(cause.into());
        }
        Ok(match &self.values {
            Values::Booleans(values) => values.value(row).into(),
            Values::Integers(values) => values.value(row).into(),
            Values::Doubles(values) => values.value(row).into(),
            Values::Decimals(values) => {
                Dynamic::from(Decimal { units: values.value(row), scale: values.scale() as u8 })
            }
            Values::Texts(values) => values.value(row).into(),
            Values::Bytes(values) => Dynamic::from_blob(values.value(row).into()),
            Values::Lists { offsets, items } => {
                (offsets[row]..offsets[row + 1]).map(|item| items.value(item)).collect::<Outcome<rhai::Array>>()?.into()
            }
            Values::Structs(members) => {
                let members = members.iter().map(|(name, values)| Ok((name.as_str().into(), values.value(row)?)));
                members.collect::<Outcome<rhai::Map>>()?.into()
            }
        })
    }
}
