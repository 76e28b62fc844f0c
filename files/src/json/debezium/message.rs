//! One of Debezium's messages, taken apart.

use std::borrow::Cow;
use std::ops::Range;
use std::rc::Rc;

use rowpump_connector::excerpt;

use super::position::Marks;
use super::stated::{Statement, Statements};
use super::value::{Value, members};
use crate::json::cursor::{Cursor, Flaw};

const NO_EVENT: &str = "this is not a Debezium event, which has an `op`, and its row in `before` or `after`";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Op {
    /// A row of a snapshot.
    Read,
    Create,
    Update,
    Delete,
    Truncate,
}

/// A row's keys and values. Empty if the event does not have that row.
pub type Image<'a> = Vec<(Cow<'a, str>, Value<'a>)>;

#[derive(Default)]
pub struct Message<'a> {
    pub schema: Option<Rc<Statement>>,
    pub before: Image<'a>,
    pub after: Image<'a>,
    /// Its database, schema and name.
    pub table: [Option<Value<'a>>; 3],
    pub marks: Marks<'a>,
    op: Option<Value<'a>>,
    /// Signs of the messages that are not changes.
    has_time: bool,
    has_ddl: bool,
    bounds_transaction: bool,
    /// Whether it has any key that a heartbeat lacks.
    has_more: bool,
}

impl<'a> Message<'a> {
    /// Becomes the message in `range`. `None` if that is one of those that change no row.
    pub fn read(
        &mut self,
        block: &'a [u8],
        range: Range<usize>,
        schemas: &mut Statements,
    ) -> Result<Option<Op>, String> {
        let (mut before, mut after) = (std::mem::take(&mut self.before), std::mem::take(&mut self.after));
        before.clear();
        after.clear();
        *self = Self { before, after, ..Self::default() };
        let mut cursor = Cursor::new(block, range.clone());
        match self.take_envelope(&mut cursor, schemas).and_then(|is_there| cursor.finish().map(|()| is_there)) {
            Ok(true) => self.op(),
            Ok(false) => Ok(None),
            Err(_) => Err(Cursor::new(block, range).check(true).err().unwrap_or(NO_EVENT.into())),
        }
    }

    /// `false` for a tombstone.
    fn take_envelope(&mut self, cursor: &mut Cursor<'a>, schemas: &mut Statements) -> Result<bool, Flaw> {
        let mut has_payload = None;
        let is_there = members(cursor, |key, cursor| match &*key {
            "schema" => schemas.take(cursor).map(|schema| self.schema = schema),
            "payload" => once(&mut has_payload, members(cursor, |key, cursor| self.take(&key, cursor))?),
            _ => self.take(&key, cursor),
        })?;
        Ok(is_there && (has_payload != Some(false) || self.has_more))
    }

    fn take(&mut self, key: &str, cursor: &mut Cursor<'a>) -> Result<(), Flaw> {
        if matches!(key, "ts_ms" | "ts_us" | "ts_ns") {
            self.has_time = true;
            return cursor.value().map(drop);
        }
        self.has_more = true;
        match key {
            "before" => return take_image(&mut self.before, cursor),
            "after" => return take_image(&mut self.after, cursor),
            "source" => return members(cursor, |key, cursor| self.take_of_source(&key, cursor)).map(drop),
            _ => {}
        }
        let value = Value::take(cursor)?;
        match key {
            "op" => once(&mut self.op, value)?,
            "transaction" => self.marks.total_order = value.parts(["total_order"]).map(|[order]| order),
            "status" => self.bounds_transaction = matches!(value.inside(), b"BEGIN" | b"END"),
            "ddl" | "tableChanges" => self.has_ddl = true,
            _ => {}
        }
        Ok(())
    }

    fn take_of_source(&mut self, key: &str, cursor: &mut Cursor<'a>) -> Result<(), Flaw> {
        let value = Value::take(cursor)?;
        let slot = match key {
            "db" => Some(&mut self.table[0]),
            "schema" => Some(&mut self.table[1]),
            "table" => Some(&mut self.table[2]),
            _ => self.marks.slot(key),
        };
        slot.filter(|_| !value.is_null()).map_or(Ok(()), |slot| once(slot, value))
    }

    fn op(&self) -> Result<Option<Op>, String> {
        let Some(op) = self.op else {
            let is_notice = self.has_ddl || self.bounds_transaction || (self.has_time && !self.has_more);
            let has_row = !self.before.is_empty() || !self.after.is_empty();
            return if is_notice && !has_row { Ok(None) } else { Err(NO_EVENT.into()) };
        };
        let op = match op.inside() {
            b"r" => Op::Read,
            b"c" => Op::Create,
            b"u" => Op::Update,
            b"d" => Op::Delete,
            b"t" => Op::Truncate,
            b"m" => return Ok(None),
            other => {
                let other = excerpt(&String::from_utf8_lossy(other));
                return Err(format!("{other} is not a Debezium event's `op`, which is r, c, u, d, t or m"));
            }
        };
        match op {
            Op::Delete if self.before.is_empty() => Err("this delete has no `before` to say which row it means".into()),
            Op::Read | Op::Create | Op::Update if self.after.is_empty() => {
                Err("this event has no `after` to give its row".into())
            }
            _ => Ok(Some(op)),
        }
    }
}

fn take_image<'a>(image: &mut Image<'a>, cursor: &mut Cursor<'a>) -> Result<(), Flaw> {
    if !image.is_empty() {
        return Err(Flaw::RepeatedKey);
    }
    members(cursor, |key, cursor| Value::take(cursor).map(|value| image.push((key, value)))).map(drop)
}

fn once<T>(slot: &mut Option<T>, value: T) -> Result<(), Flaw> {
    slot.replace(value).map_or(Ok(()), |_| Err(Flaw::RepeatedKey))
}
