//! Values on their way through the spool: bytes as they are, and the rest as their exact text.

use rowpump_job::{Error, Result, Type};
use tiberius::ColumnData;
use tiberius::numeric::Numeric;

use crate::changes::next_value;
use crate::column::{Column, Kind};
use crate::session::{Fetched, Form};
use crate::sqlserver::decode;
use crate::sqlserver::ticks::Moment;

const ALL_DIGITS: u8 = 7;

pub fn keep(column: &Column, value: ColumnData) -> Option<Vec<u8>> {
    match value {
        ColumnData::Binary(bytes) if column.kind == Kind::Plain(Type::Binary) => bytes.map(Vec::from),
        ColumnData::String(text) => text.map(|text| text.into_owned().into()),
        other => decode::text(&other).map(|text| text.into_owned().into()),
    }
}

/// Takes the first value off each row.
pub fn take_column(column: &Column, form: Form, rows: &mut [&[u8]]) -> Result<Fetched> {
    let kind = if let Kind::Plain(kind) = column.kind { kind } else { Type::Text };
    let take = |rest: &mut &[u8]| next_value(rest)?.map_or(Some(ColumnData::String(None)), |own| restore(kind, own));
    let values: Option<Vec<_>> = rows.iter_mut().map(take).collect();
    let values =
        values.ok_or_else(|| Error::data(format!("`{}` has another type in its change table", column.name)))?;
    Ok(decode::array(&values, column, form))
}

fn restore(kind: Type, bytes: &[u8]) -> Option<ColumnData<'static>> {
    if kind == Type::Binary {
        return Some(ColumnData::Binary(Some(bytes.to_vec().into())));
    }
    let text = std::str::from_utf8(bytes).ok()?;
    Some(match kind {
        Type::Boolean => ColumnData::Bit(Some(text == "1")),
        Type::SmallInt => ColumnData::I16(Some(text.parse().ok()?)),
        Type::Integer => ColumnData::I32(Some(text.parse().ok()?)),
        Type::BigInt => ColumnData::I64(Some(text.parse().ok()?)),
        Type::Real => ColumnData::F32(Some(text.parse().ok()?)),
        Type::Double => ColumnData::F64(Some(text.parse().ok()?)),
        Type::Decimal { .. } => {
            let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
            let scale = u8::try_from(fraction.len()).ok().filter(|&scale| scale <= Type::MOST_DIGITS)?;
            ColumnData::Numeric(Some(Numeric::new_with_scale([whole, fraction].concat().parse().ok()?, scale)))
        }
        Type::Uuid => ColumnData::Guid(Some(text.parse().ok()?)),
        Type::Date => ColumnData::Date(Some(Moment::parse(&format!("{text}T00:00:00"))?.date().ok()?)),
        Type::Time => ColumnData::Time(Some(Moment::parse(text)?.time(ALL_DIGITS).ok()?)),
        Type::Timestamp => ColumnData::DateTime2(Some(Moment::parse(text)?.datetime2(ALL_DIGITS).ok()?)),
        Type::TimestampTz => ColumnData::DateTimeOffset(Some(Moment::parse(text)?.datetimeoffset().ok()?)),
        _ => ColumnData::String(Some(text.to_owned().into())),
    })
}
