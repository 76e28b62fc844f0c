//! Messages in, changes out.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BinaryArray, new_null_array};
use arrow::datatypes::Schema;
use rowpump_connector::changes::{self, BEFORE, DELETE, INSERT, TRUNCATE, UPDATE};
use rowpump_connector::values::{Reading, convert};
use rowpump_connector::{Chunk, Fault, FaultCode, Scan, schema};
use rowpump_job::{Error, Result, Type};

use super::Settings;
use super::draft::{Draft, Drafted, Event};
use super::layout::Layout;
use super::message::{Message, Op};
use super::position::Position;
use super::stated::{Statement, Statements};
use super::table::{self, Row, Table};
use super::value::Value;
use crate::format::{pack, text};
use crate::json::cursor::{Cursor, Flaw};
use crate::json::leaf::Block;
use crate::json::reader::BATCH_CELLS;
use crate::json::shape::{Place, Shape};
use crate::json::tree::Tree;

pub struct Decoder {
    settings: Settings,
    pub layout: Layout,
    is_widened: bool,
    /// How many messages the latest batch took. After a failure, the last is the guilty one.
    pub taken: usize,
    plan: Plan,
    table: Table,
    schemas: Statements,
    /// The schema that the table's encodings are set for.
    schema: Option<Rc<Statement>>,
    draft: Draft,
}

/// How drafted rows get their types.
struct Plan {
    layout: Layout,
    tree: Tree,
    /// The columns that the tree reads as text, since their strings hold JSON.
    json: Vec<usize>,
}

impl Plan {
    fn new(layout: &Layout, settings: &Settings, scan: &Scan) -> Self {
        let (members, mut declared) = layout.typed(&settings.declared);
        let mut json = Vec::new();
        for (column, (_, shape)) in members.in_order().enumerate() {
            if let &Shape::Declared(index) = shape
                && declared[index].kind == Type::Json
            {
                declared[index].kind = Type::Text;
                json.push(column);
            }
        }
        let own = |all: &[bool]| all.iter().skip(Draft::LEADING).copied().collect();
        let scan = Scan { verbatim: own(&scan.verbatim), as_json: own(&scan.as_json), ..Scan::default() };
        Self { layout: layout.clone(), tree: Tree::new(&members, true, &declared, &scan), json }
    }
}

/// What is used again from one of a batch's events to the next.
#[derive(Default)]
struct Workings<'a> {
    message: Message<'a>,
    table: [Option<Value<'a>>; 3],
    before: Row<'a>,
    after: Row<'a>,
    changed: Vec<bool>,
}

impl Decoder {
    pub fn new(settings: &Settings, layout: Layout, scan: &Scan) -> Self {
        Self {
            plan: Plan::new(&layout, settings, scan),
            table: Table::new(&layout, settings),
            settings: settings.clone(),
            layout,
            is_widened: false,
            taken: 0,
            schemas: Statements::default(),
            schema: None,
            draft: Draft::default(),
        }
    }

    pub fn widening(&self) -> Option<Vec<u8>> {
        self.is_widened.then(|| pack(&self.layout).unwrap_or_default())
    }

    /// Which of the latest batch's messages a row is from.
    pub fn message_of(&self, row: usize) -> usize {
        self.draft.rows[row].event.number
    }

    /// Takes as many of the block's `messages` as make one batch.
    pub fn decode(
        &mut self,
        block: &[u8],
        is_transcoded: bool,
        messages: impl Iterator<Item = (Range<usize>, Place)> + Clone,
    ) -> Result<Chunk> {
        loop {
            let dropped = self.draft(block, messages.clone())?;
            if self.layout == self.plan.layout {
                match self.typed(is_transcoded) {
                    Some((columns, faults)) => return self.finish(columns, faults, dropped),
                    None => self.widen()?,
                }
            }
            self.layout.rows.settle()?;
            if self.layout == self.plan.layout {
                return Err(Error::data("the events up to here have too many values; declare their arrays as `json`"));
            }
            self.plan = Plan::new(&self.layout, &self.settings, &Scan::default());
            (self.table, self.schema) = (Table::new(&self.layout, &self.settings), None);
            self.is_widened = true;
        }
    }

    /// Returns how many of the messages are dropped.
    fn draft(&mut self, block: &[u8], messages: impl Iterator<Item = (Range<usize>, Place)>) -> Result<u64> {
        let (mut workings, mut dropped) = (Workings::default(), 0);
        self.draft.clear();
        self.taken = 0;
        for (range, place) in messages {
            self.taken += 1;
            match workings.message.read(block, range, &mut self.schemas) {
                Ok(Some(op)) => self.add(op, place, &mut workings)?,
                Ok(None) => dropped += 1,
                Err(cause) => self.refuse(place, cause),
            }
            if self.draft.rows.len() * self.table.columns.len() >= BATCH_CELLS {
                break;
            }
        }
        for column in self.table.columns.iter().filter(|column| column.clues != Default::default()) {
            self.layout.clues.insert(column.name.clone(), column.clues);
        }
        Ok(dropped)
    }

    fn refuse(&mut self, place: Place, cause: String) {
        self.draft.add_bad(self.taken - 1, place, cause, &mut self.table);
    }

    fn add(&mut self, op: Op, place: Place, workings: &mut Workings) -> Result<()> {
        let Workings { message, table, before, after, changed } = workings;
        if message.table != *table && message.table[2].is_some() {
            let parts = message.table.iter().flatten().filter_map(|part| part.text()).filter(|part| !part.is_empty());
            self.layout.note_table(parts.collect::<Vec<_>>().join("."))?;
            *table = message.table;
        }
        if let Some(Err(cause)) = message.schema.as_deref() {
            self.refuse(place, cause.clone());
            return Ok(());
        }
        self.go_by(&message.schema, place)?;
        if !self.table.arrange(&message.after, place, &mut self.layout, after)?
            || !self.table.arrange(&message.before, place, &mut self.layout, before)?
        {
            self.refuse(place, Flaw::RepeatedKey.to_string());
            return Ok(());
        }
        after.resize(before.len(), None);

        let event = Event { number: self.taken - 1, place, position: self.position(op, message)? };
        let is_whole = op == Op::Update && compare(before, after, changed);
        let is_moved = op == Op::Update && self.table.keys.iter().any(|&key| is_moved(before[key], after[key]));
        let (mode, changed) = (self.settings.cdc.mode, is_whole.then_some(&changed[..]));
        let rows: &[(i32, &[Option<Value>])] = match op {
            Op::Read | Op::Create => &[(INSERT, after)],
            Op::Delete => &[(DELETE, before)],
            Op::Truncate => &[(TRUNCATE, &[])],
            Op::Update if is_moved => &[(DELETE, before), (INSERT, after)],
            Op::Update if mode.needs_old_values() && !is_whole => {
                let ways = "REPLICA IDENTITY FULL in PostgreSQL, `binlog_row_image=FULL` in MySQL";
                return Err(Error::data(format!(
                    "`mode: {}` needs the whole row in an update's `before`, which takes {ways}, and supplemental \
                     logging of all columns in Oracle",
                    mode.name()
                )));
            }
            Op::Update if mode.needs_old_values() && !mode.is_net() => &[(BEFORE, before), (UPDATE, after)],
            Op::Update => &[(UPDATE, after)],
        };
        for &(operation, values) in rows {
            self.draft.add(event, operation, values, changed, &mut self.table, &self.settings.declared);
        }
        Ok(())
    }

    fn position(&mut self, op: Op, message: &Message) -> Result<Position> {
        match message.marks.position(op == Op::Read, &mut self.layout.first_snapshot) {
            Some((log, position)) => self.layout.note_log(log).map(|()| position),
            // Before all changes is a safe place for a snapshot, whatever the log.
            None if op == Op::Read => Ok(Position::default()),
            None => self.layout.note_log(message.marks.log_without_position()).map(|()| Position::default()),
        }
    }

    /// Sets the columns' encodings for an event's schema.
    fn go_by(&mut self, schema: &Option<Rc<Statement>>, place: Place) -> Result<()> {
        if schema.as_ref().map(Rc::as_ptr) == self.schema.as_ref().map(Rc::as_ptr) {
            return Ok(());
        }
        self.table.columns.iter_mut().for_each(|column| column.encoding = table::unstated(&column.name, &self.layout));
        for (expected, (name, stated)) in schema.as_deref().into_iter().flatten().flatten().enumerate() {
            let column = self.table.find(name, expected, place, &mut self.layout)?;
            self.table.columns[column].encoding = stated.encoding.clone();
            self.layout.note_stated(name, stated);
        }
        self.schema = schema.clone();
        Ok(())
    }

    fn finish(&mut self, mut columns: Vec<ArrayRef>, mut faults: Vec<Fault>, dropped: u64) -> Result<Chunk> {
        let mut fields: Vec<_> = self.plan.tree.fields().iter().map(|field| field.as_ref().clone()).collect();
        for &column in &self.plan.json {
            let json = Reading::new(fields[column].name(), Type::Json);
            columns[column] = convert(&fields[column], &columns[column], &json, &mut faults)?;
            fields[column] = json.field();
        }
        for key in self.layout.unseen_keys(&self.settings) {
            columns.push(new_null_array(key.data_type(), self.draft.rows.len()));
            fields.push(key);
        }
        let (leading, lacks) = self.draft.controls(self.layout.log());
        faults.retain(|fault| !self.is_excused(fault, &lacks));
        self.draft.share_faults(&mut faults);
        let columns = leading.into_iter().chain(columns).chain([Arc::new(lacks) as ArrayRef]).collect();
        let schema = Arc::new(Schema::new(changes::layout(fields.into_iter())));
        Ok(Chunk { rows: schema::batch(&schema, columns, self.draft.rows.len())?, faults, dropped })
    }

    /// `None` if a value does not fit the layout.
    fn typed(&mut self, is_transcoded: bool) -> Option<(Vec<ArrayRef>, Vec<Fault>)> {
        let (Draft { text: bytes, rows, faults, .. }, tree) = (&self.draft, &mut self.plan.tree);
        tree.clear();
        rows.iter().try_for_each(|row| tree.add(Cursor::new(bytes, row.text.clone())).then_some(()))?;
        let block = Block { bytes, is_text: text::valid(bytes, is_transcoded).is_some(), is_transcoded };
        let mut faults = faults.clone();
        Some((tree.finish(&block, &mut faults)?, faults))
    }

    fn widen(&mut self) -> Result<()> {
        for Drafted { event, text, .. } in &self.draft.rows {
            let mut row = Cursor::new(&self.draft.text[text.clone()], 0..text.len());
            self.layout.rows.columns.absorb(&mut row, event.place, 0).map_err(Error::internal)?;
        }
        Ok(())
    }

    /// `nullable: false` is not about the values that a change leaves out.
    fn is_excused(&self, fault: &Fault, lacks: &BinaryArray) -> bool {
        let column = || self.table.columns.iter().position(|column| Some(&column.name) == fault.column.as_ref());
        let is_lacking =
            || lacks.is_valid(fault.row) && column().is_some_and(|at| changes::mask_has(lacks.value(fault.row), at));
        fault.code == FaultCode::Null
            && (matches!(self.draft.rows[fault.row].operation, DELETE | TRUNCATE) || is_lacking())
    }
}

/// Takes what `after` lacks from `before`, and notes which columns differ. `false` if `before` is not the whole row.
fn compare<'a>(before: &[Option<Value<'a>>], after: &mut [Option<Value<'a>>], changed: &mut Vec<bool>) -> bool {
    let mut is_whole = true;
    changed.clear();
    for (&old, new) in before.iter().zip(after) {
        is_whole &= old.is_some() || new.is_none();
        if new.is_some_and(Value::is_unavailable) {
            // Only long values are left out, so these stand for a column that `before` does not have either.
            let old = old.filter(|old| !old.is_null() && !old.inside().is_empty());
            is_whole &= old.is_some();
            *new = old.or(*new);
        }
        changed.push(old.unwrap_or(Value::NULL) != new.unwrap_or(Value::NULL));
    }
    is_whole
}

/// A `before` has NULL for what is not in the table's replica identity.
fn is_moved(old: Option<Value>, new: Option<Value>) -> bool {
    let is_known = |value: &Value| !value.is_null() && !value.is_unavailable();
    old.filter(is_known).zip(new.filter(|new| !new.is_unavailable())).is_some_and(|(old, new)| old != new)
}
