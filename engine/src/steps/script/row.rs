//! `row`. A column is converted only when the script reads it, and built only if the script assigns it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use arrow::array::RecordBatch;
use rhai::{Array, Dynamic, Engine, ImmutableString};
use rowpump_connector::schema::type_name;
use rowpump_job::{Type, find_column};

use super::code::Member;
use super::data::{self, Outcome};
use super::incoming::Incoming;
use super::outgoing::Column;

/// What the script holds as `row`.
#[derive(Clone)]
pub struct Handle;

#[derive(Clone)]
pub struct Assigned {
    pub position: usize,
    pub value: Dynamic,
    pub bytes: usize,
}

pub struct Row {
    /// The input's, and then those that the script adds.
    columns: Rc<[Column]>,
    /// Names as the script has spelt them.
    positions: HashMap<ImmutableString, usize>,
    batch: RecordBatch,
    incoming: Vec<Option<Incoming>>,
    index: usize,
    assigned: Vec<Assigned>,
    /// For each column, its place in `assigned`.
    places: Vec<Option<usize>>,
}

impl Row {
    /// `named` are the code's members of `row`, with their columns.
    pub fn register(
        columns: Rc<[Column]>,
        empty: RecordBatch,
        named: &[(&Member, usize)],
        engine: &mut Engine,
    ) -> Rc<RefCell<Self>> {
        let names: Array = columns.iter().map(|column| column.field.name().as_str().into()).collect();
        let row = Rc::new(RefCell::new(Self {
            places: vec![None; columns.len()],
            columns,
            positions: HashMap::new(),
            batch: empty,
            incoming: Vec::new(),
            index: 0,
            assigned: Vec::new(),
        }));
        for &(member, position) in named {
            let (name, read, written) = (&member.name.text, row.clone(), row.clone());
            engine.register_get(name, move |_: &mut Handle| read.borrow_mut().get(position));
            engine.register_set(name, move |_: &mut Handle, value: Dynamic| written.borrow_mut().set(position, value));
        }
        let (read, written, searched) = (row.clone(), row.clone(), row.clone());
        engine
            .register_type_with_name::<Handle>("row")
            .register_indexer_get(move |_: &mut Handle, name: ImmutableString| {
                let mut row = read.borrow_mut();
                row.position(name).and_then(|position| row.get(position))
            })
            .register_indexer_set(move |_: &mut Handle, name: ImmutableString, value: Dynamic| {
                let mut row = written.borrow_mut();
                row.position(name).and_then(|position| row.set(position, value))
            })
            .register_fn("contains", move |_: &mut Handle, name: ImmutableString| {
                searched.borrow_mut().position(name).is_ok()
            })
            .register_fn("keys", move |_: &mut Handle| names.clone());
        let (copied, shown) = (row.clone(), row.clone());
        engine.register_fn("to_map", move |_: &mut Handle| copied.borrow_mut().copy());
        engine.register_fn("to_string", move |_: &mut Handle| data::to_json(shown.borrow_mut().copy()?));
        row
    }

    pub fn load(&mut self, batch: &RecordBatch) {
        self.batch = batch.clone();
        self.incoming = batch.columns().iter().map(|_| None).collect();
    }

    /// Goes to a row of the batch, in which only these columns have been assigned.
    pub fn start(&mut self, index: usize, assigned: impl Iterator<Item = Assigned>) {
        self.index = index;
        self.assigned.drain(..).for_each(|old| self.places[old.position] = None);
        assigned.for_each(|assigned| self.assign(assigned));
    }

    pub fn assigned(&self) -> &[Assigned] {
        &self.assigned
    }

    fn assign(&mut self, assigned: Assigned) {
        match self.places[assigned.position] {
            Some(place) => self.assigned[place] = assigned,
            None => {
                self.places[assigned.position] = Some(self.assigned.len());
                self.assigned.push(assigned);
            }
        }
    }

    fn position(&mut self, name: ImmutableString) -> Outcome<usize> {
        if let Some(&position) = self.positions.get(&name) {
            return Ok(position);
        }
        let position = find_column(&name, &self.columns.iter().map(|column| column.field.name()).collect::<Vec<_>>())?;
        // Spellings can come from the rows, and then there is no end to them.
        if self.positions.len() < 4 * self.columns.len() {
            self.positions.insert(name, position);
        }
        Ok(position)
    }

    pub fn get(&mut self, position: usize) -> Outcome<Dynamic> {
        match (self.places[position], self.incoming.get_mut(position)) {
            (Some(place), _) => Ok(self.assigned[place].value.clone()),
            (None, None) => Ok(Dynamic::UNIT),
            (None, Some(Some(values))) => values.value(self.index),
            (None, Some(unread)) => {
                let values = Incoming::new(self.batch.schema_ref().field(position), self.batch.column(position));
                unread.insert(values.map_err(|error| error.message)?).value(self.index)
            }
        }
    }

    fn copy(&mut self) -> Outcome<Dynamic> {
        let columns = self.columns.clone();
        let entries = columns.iter().enumerate().map(|(at, column)| Ok((column.field.name().into(), self.get(at)?)));
        entries.collect::<Outcome<rhai::Map>>().map(Dynamic::from)
    }

    pub fn set(&mut self, position: usize, mut value: Dynamic) -> Outcome<()> {
        let bytes = data::detach(&mut value)?;
        let is_nested = value.is_array() || value.is_map();
        let cause = match self.columns[position].reading.as_ref().map(|reading| reading.kind) {
            // Rhai stores a value again after a method that might have changed it.
            None if data::json(&value) == data::json(&self.get(position)?) => return Ok(()),
            None => "cannot be assigned; give it another type under the script's `columns`",
            Some(kind) if is_nested && !matches!(kind, Type::Json | Type::Text | Type::Varchar(_)) => {
                "cannot hold an array or a map"
            }
            Some(_) => {
                self.assign(Assigned { position, value, bytes });
                return Ok(());
            }
        };
        let field = &self.columns[position].field;
        Err(format!("`{}` is {}, which {cause}", field.name(), type_name(field)).into())
    }
}
