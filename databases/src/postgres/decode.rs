//! Values in PostgreSQL's binary forms, gathered into arrays.

use std::sync::Arc;

use arrow::array::{ArrayData, BooleanArray, BooleanBufferBuilder, StringArray, make_array};
use arrow::buffer::{Buffer, MutableBuffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType;
use postgres_types::Type as Builtin;
use rowpump_connector::{arrow_failure, schema, special};
use rowpump_job::{Error, Result, Type};

use super::{EPOCH_DAYS, EPOCH_MICROS, numeric};
use crate::changes::next_value;
use crate::column::{Column, Kind};
use crate::session::{Fetched, Odd};

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Byte,
    Two,
    Four,
    Eight,
    Date,
    Timestamp,
    Numeric(u8),
    Uuid,
    Bytes,
    /// Its first byte is a version.
    Jsonb,
    Array,
}

pub struct Decoder {
    shape: Shape,
    kind: Kind,
    rows: usize,
    values: MutableBuffer,
    /// Where each value ends, for those that differ in size.
    ends: Vec<i32>,
    nulls: Vec<usize>,
    odd: Vec<Odd>,
    items: Option<Box<Decoder>>,
}

impl Decoder {
    pub fn of(column: &Column) -> Self {
        Self::new(column.kind, column.code)
    }

    pub fn text() -> Self {
        Self::new(Kind::Other, Builtin::TEXT.oid())
    }

    fn new(kind: Kind, oid: u32) -> Self {
        let shape = match kind {
            Kind::List(_) => Shape::Array,
            Kind::Plain(Type::Boolean) => Shape::Byte,
            Kind::Plain(Type::SmallInt) => Shape::Two,
            Kind::Plain(Type::Integer | Type::Real) => Shape::Four,
            Kind::Plain(Type::BigInt | Type::Double | Type::Time) => Shape::Eight,
            Kind::Plain(Type::Date) => Shape::Date,
            Kind::Plain(Type::Timestamp | Type::TimestampTz) => Shape::Timestamp,
            Kind::Plain(Type::Decimal { scale, .. }) => Shape::Numeric(scale),
            Kind::Plain(Type::Uuid) => Shape::Uuid,
            _ if oid == Builtin::JSONB.oid() => Shape::Jsonb,
            _ => Shape::Bytes,
        };
        let items = if let Kind::List(item) = kind { Some(Self::new(Kind::Plain(item), oid).into()) } else { None };
        Self {
            shape,
            kind,
            rows: 0,
            values: MutableBuffer::new(0),
            ends: vec![0],
            nulls: Vec::new(),
            odd: Vec::new(),
            items,
        }
    }

    /// Takes the next value of each of some rows. `None` if one is damaged.
    pub fn take(&mut self, rows: &mut [&[u8]]) -> Option<()> {
        // Through this, the loop is compiled for each shape.
        macro_rules! each {
            ($($shape:pat => $known:expr),*) => {
                match self.shape {
                    $($shape => rows.iter_mut().try_for_each(#[inline(always)] |rest| self.push($known, next_value(rest)?)),)*
                }
            };
        }
        each!(Shape::Four => Shape::Four, Shape::Eight => Shape::Eight, Shape::Date => Shape::Date, Shape::Bytes => Shape::Bytes,
              Shape::Numeric(scale) => Shape::Numeric(scale), other => other)
    }

    /// Takes one value.
    pub fn put(&mut self, value: Option<&[u8]>) -> Option<()> {
        self.push(self.shape, value)
    }

    #[inline(always)]
    fn push(&mut self, shape: Shape, value: Option<&[u8]>) -> Option<()> {
        let Some(bytes) = value else { return self.push_null() };
        match shape {
            Shape::Byte => self.values.push(*bytes.first()?),
            Shape::Two => self.values.push(i16::from_be_bytes(bytes.try_into().ok()?)),
            Shape::Four => self.values.push(i32::from_be_bytes(bytes.try_into().ok()?)),
            Shape::Eight => self.values.push(i64::from_be_bytes(bytes.try_into().ok()?)),
            Shape::Date => match i32::from_be_bytes(bytes.try_into().ok()?) {
                infinite @ (i32::MIN | i32::MAX) => self.values.push(infinite),
                days => self.values.push(days.checked_add(EPOCH_DAYS)?),
            },
            Shape::Timestamp => match i64::from_be_bytes(bytes.try_into().ok()?) {
                infinite @ (i64::MIN | i64::MAX) => self.values.push(infinite),
                micros if micros < i64::MAX - EPOCH_MICROS => self.values.push(micros + EPOCH_MICROS),
                _ => return self.push_odd("a timestamp", "is after the year 294,000"),
            },
            Shape::Numeric(scale) => match numeric::decode(bytes, scale) {
                Some(value) => self.values.push(value),
                None => return self.push_odd("a number", "has more digits than its column declares"),
            },
            Shape::Uuid => self.values.extend_from_slice(bytes.first_chunk::<16>()?),
            Shape::Bytes | Shape::Jsonb => {
                self.values.extend_from_slice(bytes.get(usize::from(shape == Shape::Jsonb)..)?);
                self.ends.push(self.values.len().try_into().ok()?);
            }
            Shape::Array => return self.push_array(bytes),
        }
        self.rows += 1;
        Some(())
    }

    #[inline(never)]
    fn push_null(&mut self) -> Option<()> {
        self.nulls.push(self.rows);
        self.rows += 1;
        match self.shape {
            Shape::Bytes | Shape::Jsonb | Shape::Array => self.ends.extend_from_within(self.ends.len() - 1..),
            Shape::Byte => self.values.extend_zeros(1),
            Shape::Two => self.values.extend_zeros(2),
            Shape::Four | Shape::Date => self.values.extend_zeros(4),
            Shape::Eight | Shape::Timestamp => self.values.extend_zeros(8),
            Shape::Numeric(_) | Shape::Uuid => self.values.extend_zeros(16),
        }
        Some(())
    }

    #[cold]
    fn push_odd(&mut self, text: &str, cause: &'static str) -> Option<()> {
        self.odd.push(Odd { row: self.rows, text: text.into(), cause: Some(cause) });
        self.push_null()
    }

    /// It begins with its dimensions, a flag and its items' type, and then each dimension's size and first index.
    #[inline(never)]
    fn push_array(&mut self, bytes: &[u8]) -> Option<()> {
        let number = |index: usize| bytes.as_chunks().0.get(index).copied().map(i32::from_be_bytes);
        let (count, mut rest) = match (number(0)?, number(3), number(4)) {
            (0, ..) => (0, bytes),
            (1, Some(count), Some(1)) => (count, &bytes[20..]),
            _ => {
                return self.push_odd("an array", "has several dimensions, or does not begin at 1; declare it as text");
            }
        };
        let items = self.items.as_mut()?;
        (0..count).try_for_each(|_| items.take(std::slice::from_mut(&mut rest)))?;
        self.ends.push(items.rows.try_into().ok()?);
        self.rows += 1;
        Some(())
    }

    /// And starts afresh.
    pub fn finish(&mut self) -> Result<Fetched> {
        let (rows, room) = (std::mem::take(&mut self.rows), self.values.len() + self.values.len() / 2);
        let values = Buffer::from(std::mem::replace(&mut self.values, MutableBuffer::new(room)));
        let ends = std::mem::replace(&mut self.ends, Vec::with_capacity(rows + rows / 2));
        self.ends.push(0);
        let (mut odd, mut children) = (std::mem::take(&mut self.odd), Vec::new());
        if let Some(items) = self.items.as_mut().map(|items| items.finish()).transpose()? {
            let mut noted = self.kind.field("");
            noted.metadata_mut().insert(schema::DATABASE.into(), String::new());
            let specials = special::find(&noted, &items.values).into_iter().map(|(item, word)| (item, word.into()));
            for (item, text) in specials.chain(items.odd.into_iter().map(|odd| (odd.row, odd.text))) {
                let row = ends.partition_point(|&end| end as usize <= item) - 1;
                odd.push(Odd {
                    row,
                    text,
                    cause: Some("is in the array, and does not fit a list; declare it as text"),
                });
            }
            odd.sort_by_key(|odd| odd.row);
            odd.dedup_by_key(|odd| odd.row);
            children.push(items.values.to_data());
        }
        let nulls = (!self.nulls.is_empty() || !odd.is_empty()).then(|| {
            let mut valid = BooleanBufferBuilder::new(rows);
            valid.append_n(rows, true);
            self.nulls.drain(..).chain(odd.iter().map(|odd| odd.row)).for_each(|row| valid.set_bit(row, false));
            NullBuffer::new(valid.finish())
        });
        let data_type = self.kind.field("").data_type().clone();
        let buffers = match data_type {
            DataType::Boolean => {
                return Ok(Fetched {
                    values: Arc::new(BooleanArray::new(values.iter().map(|&byte| byte != 0).collect(), nulls)),
                    odd,
                });
            }
            DataType::Utf8 => {
                let texts = StringArray::try_new(OffsetBuffer::new(ends.into()), values, nulls);
                return Ok(Fetched { values: Arc::new(texts.map_err(Error::data)?), odd });
            }
            DataType::Binary => vec![ends.into(), values],
            DataType::List(_) => vec![ends.into()],
            _ => vec![values],
        };
        let data = ArrayData::builder(data_type).len(rows).buffers(buffers).child_data(children).nulls(nulls).build();
        Ok(Fetched { values: make_array(data.map_err(arrow_failure)?), odd })
    }
}
