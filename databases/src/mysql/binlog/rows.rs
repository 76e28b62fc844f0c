//! Cuts the rows of an event into values, which stay as the log has them.

use std::borrow::Cow;
use std::io::Read;

use mysql_async::binlog::events::TableMapEvent;
use mysql_async::consts::ColumnType;
use mysql_common::binlog::decimal::decimal_bin_size;
use mysql_common::io::ParseBuf;
use rowpump_job::Result;

use super::damaged;
use crate::changes::{Capture, Value};
use crate::column::Column;
use crate::mysql::types::Declared;

/// The protocol's limit for an event.
const MOST_INFLATED_BYTES: u64 = 1 << 30;

#[derive(Clone, Copy, PartialEq)]
pub enum Operation {
    Insert,
    Update,
    Delete,
}

/// The body of an event that changes rows.
pub struct Rows<'a> {
    pub table_id: u64,
    /// Whether each image has all the columns.
    pub is_full: bool,
    pub images: &'a [u8],
}

impl<'a> Rows<'a> {
    pub fn parse(body: &'a [u8], operation: Operation, has_extras: bool) -> Option<Self> {
        let mut rest = ParseBuf(body);
        let (table_id, _flags) = (rest.checked_eat_u48_le()?, rest.checked_eat_u16_le()?);
        if has_extras {
            let bytes = usize::from(rest.checked_eat_u16_le()?);
            rest.checked_eat(bytes.checked_sub(size_of::<u16>())?)?;
        }
        let (columns, mut is_full) = (usize::try_from(rest.checked_eat_lenenc_int()?).ok()?, true);
        for _ in 0..if operation == Operation::Update { 2 } else { 1 } {
            let present = rest.checked_eat(columns.div_ceil(8))?;
            is_full &= (0..columns).all(|at| is_set(present, at));
        }
        Some(Self { table_id, is_full, images: rest.0 })
    }
}

fn is_set(bits: &[u8], at: usize) -> bool {
    bits[at / 8] >> (at % 8) & 1 == 1
}

/// What MariaDB has compressed comes after its length, and that after a byte that says how long the length is.
pub fn inflate(bytes: &[u8], is_compressed: bool) -> Result<Cow<'_, [u8]>> {
    if !is_compressed {
        return Ok(bytes.into());
    }
    let deflated =
        bytes.first().and_then(|first| bytes.get(1 + usize::from(first & 7)..)).ok_or(()).map_err(damaged)?;
    let mut inflated = Vec::new();
    flate2::read::ZlibDecoder::new(deflated).take(MOST_INFLATED_BYTES).read_to_end(&mut inflated).map_err(damaged)?;
    Ok(inflated.into())
}

#[derive(Clone, Copy)]
enum Size {
    Fixed(usize),
    /// The value comes after its length, which has this many bytes.
    Prefixed(usize),
}

/// How a followed table's rows are laid out at some point of the log.
pub struct Layout {
    table: usize,
    /// For each of the log's columns: where it is among the table's, unless it is hidden.
    columns: Vec<(Option<usize>, Size)>,
}

impl Layout {
    /// `None` unless the log's columns are those at `places`, and after them at most `hidden` hashes.
    pub fn new(map: &TableMapEvent, table: usize, all: &[Column], places: &[usize], hidden: usize) -> Option<Self> {
        let count = usize::try_from(map.columns_count()).ok().filter(|&count| count >= places.len())?;
        let column = |at: usize| {
            let (kind, place) = (map.get_column_type(at).ok()??, places.get(at).copied());
            let fits = match place {
                Some(place) => is_logged_as(&all[place], kind),
                None => at - places.len() < hidden && kind == ColumnType::MYSQL_TYPE_LONGLONG,
            };
            Some((place, size(kind, map.get_column_metadata(at)?).filter(|_| fits)?))
        };
        Some(Self { table, columns: (0..count).map(column).collect::<Option<_>>()? })
    }

    /// Leaves alone the columns that were added later.
    fn take_row<'a>(&self, rest: &mut &'a [u8], row: &mut [Value<'a>]) -> Option<()> {
        let nulls = rest.split_off(..self.columns.len().div_ceil(8))?;
        for (at, &(place, size)) in self.columns.iter().enumerate() {
            let bytes = match size {
                _ if is_set(nulls, at) => None,
                Size::Fixed(bytes) => Some(bytes),
                Size::Prefixed(bytes) => Some(super::values::little_endian(rest.split_off(..bytes)?) as usize),
            };
            let value = if let Some(bytes) = bytes { Value::Bytes(rest.split_off(..bytes)?) } else { Value::Null };
            if let Some(place) = place {
                row[place] = value;
            }
        }
        Some(())
    }

    pub fn tell(&self, operation: Operation, mut images: &[u8], capture: &mut Capture) -> Result<()> {
        let mut row = vec![Value::Null; capture.tables[self.table].table.columns.len()];
        let mut new = row.clone();
        while !images.is_empty() {
            self.take_row(&mut images, &mut row).ok_or(()).map_err(damaged)?;
            match operation {
                Operation::Insert => capture.insert(self.table, &row)?,
                Operation::Delete => capture.delete(self.table, &row)?,
                Operation::Update => {
                    self.take_row(&mut images, &mut new).ok_or(()).map_err(damaged)?;
                    capture.update(self.table, Some(&row), &new)?;
                }
            }
        }
        capture.go_on()
    }
}

fn is_logged_as(column: &Column, kind: ColumnType) -> bool {
    use ColumnType::*;
    kind == match Declared::of(column).name {
        "tinyint" => MYSQL_TYPE_TINY,
        "smallint" => MYSQL_TYPE_SHORT,
        "mediumint" => MYSQL_TYPE_INT24,
        "int" => MYSQL_TYPE_LONG,
        "bigint" => MYSQL_TYPE_LONGLONG,
        "decimal" => MYSQL_TYPE_NEWDECIMAL,
        "float" => MYSQL_TYPE_FLOAT,
        "double" => MYSQL_TYPE_DOUBLE,
        "bit" => MYSQL_TYPE_BIT,
        "year" => MYSQL_TYPE_YEAR,
        "date" => MYSQL_TYPE_NEWDATE,
        "time" => MYSQL_TYPE_TIME2,
        "datetime" => MYSQL_TYPE_DATETIME2,
        "timestamp" => MYSQL_TYPE_TIMESTAMP2,
        "enum" => MYSQL_TYPE_ENUM,
        "set" => MYSQL_TYPE_SET,
        "json" => MYSQL_TYPE_JSON,
        "char" | "binary" | "uuid" | "inet4" | "inet6" => MYSQL_TYPE_STRING,
        "varchar" | "varbinary" => MYSQL_TYPE_VARCHAR,
        "vector" => return matches!(kind, MYSQL_TYPE_VECTOR | MYSQL_TYPE_VARCHAR),
        long if long.ends_with("text") || long.ends_with("blob") => MYSQL_TYPE_BLOB,
        _ => MYSQL_TYPE_GEOMETRY,
    }
}

fn size(kind: ColumnType, metadata: &[u8]) -> Option<Size> {
    use ColumnType::*;
    let [first, second] = [0, 1].map(|at| metadata.get(at).copied().map_or(0, usize::from));
    Some(match kind {
        MYSQL_TYPE_TINY | MYSQL_TYPE_YEAR => Size::Fixed(1),
        MYSQL_TYPE_SHORT => Size::Fixed(2),
        MYSQL_TYPE_INT24 | MYSQL_TYPE_NEWDATE => Size::Fixed(3),
        MYSQL_TYPE_LONG | MYSQL_TYPE_FLOAT => Size::Fixed(4),
        MYSQL_TYPE_LONGLONG | MYSQL_TYPE_DOUBLE => Size::Fixed(8),
        MYSQL_TYPE_TIME2 => Size::Fixed(3 + first.div_ceil(2)),
        MYSQL_TYPE_TIMESTAMP2 => Size::Fixed(4 + first.div_ceil(2)),
        MYSQL_TYPE_DATETIME2 => Size::Fixed(5 + first.div_ceil(2)),
        MYSQL_TYPE_NEWDECIMAL if second <= first => Size::Fixed(decimal_bin_size(first, second)),
        MYSQL_TYPE_BIT => Size::Fixed(second + usize::from(first > 0)),
        MYSQL_TYPE_ENUM | MYSQL_TYPE_SET => Size::Fixed(second),
        // The high bits of its greatest length are hidden, inverted, in the byte that has its type.
        MYSQL_TYPE_STRING => Size::Prefixed(1 + usize::from(first & 0x30 != 0x30)),
        MYSQL_TYPE_VARCHAR => Size::Prefixed(1 + usize::from(second > 0)),
        MYSQL_TYPE_BLOB | MYSQL_TYPE_GEOMETRY | MYSQL_TYPE_JSON | MYSQL_TYPE_VECTOR => Size::Prefixed(first),
        _ => return None,
    })
}
