//! Takes rows apart by their known shape: each value's place is noted in its column, and keys are only
//! compared with the ones expected. A row that is malformed or does not fit is refused without a reason.
//!
//! Each node is told which of its slots a value is for, and fills those that were skipped with NULL. So a
//! missing key costs nothing, and a repeated one finds its slot taken.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, StringArray, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use rowpump_connector::{Fault, Scan, schema};
use rowpump_job::{Column, Type};

use super::cursor::Cursor;
use super::leaf::{Block, Leaf};
use super::shape::{Members, Shape};

enum Node {
    Leaf(Leaf),
    Array(Box<Array>),
    Object(Object),
}

impl Node {
    fn new(shape: &Shape, field: &Field, path: &str, declared: &[Column]) -> Self {
        match (shape, field.data_type()) {
            (Shape::Array(shape), DataType::List(field)) => {
                let item = Self::new(shape, field, path, declared);
                Self::Array(Box::new(Array { field: field.clone(), item, valid: Vec::new(), offsets: vec![0] }))
            }
            (Shape::Object(members), data_type) => {
                let fields = if let DataType::Struct(fields) = data_type { fields.clone() } else { Fields::empty() };
                Self::Object(Object::new(members, fields, &format!("{path}."), declared))
            }
            _ => Self::Leaf(Leaf::new(shape, field, path, declared)),
        }
    }

    /// `cells` counts the values and NULLs that the columns will hold.
    #[inline(always)]
    fn take(&mut self, cursor: &mut Cursor, slot: usize, cells: &mut usize) -> Option<()> {
        match self {
            Self::Leaf(leaf) => leaf.take(cursor, slot),
            Self::Array(array) => array.take(cursor, slot, cells),
            Self::Object(object) => object.take(cursor, slot, cells),
        }
    }

    /// The columns that have a slot whenever it does.
    fn width(&self) -> usize {
        if let Self::Object(object) = self { object.width } else { 1 }
    }

    fn truncate(&mut self, slots: usize) {
        match self {
            Self::Leaf(leaf) => leaf.truncate(slots),
            Self::Array(array) => {
                array.valid.truncate(slots);
                array.offsets.truncate(slots + 1);
                array.item.truncate(array.items());
            }
            Self::Object(object) => object.truncate(slots),
        }
    }

    /// `None` if a value does not fit its inferred type.
    fn finish(&mut self, block: &Block, slots: usize, faults: &mut Vec<Fault>) -> Option<ArrayRef> {
        match self {
            Self::Leaf(leaf) => leaf.finish(block, slots, faults),
            Self::Array(array) => array.finish(block, slots, faults),
            Self::Object(object) if object.members.is_empty() => {
                object.valid.resize(slots, false);
                Some(Arc::new(object.valid.iter().map(|valid| valid.then_some("{}")).collect::<StringArray>()))
            }
            Self::Object(object) => {
                let columns = object.finish(block, slots, faults)?;
                Some(Arc::new(StructArray::new(object.fields.clone(), columns, nulls(&object.valid))))
            }
        }
    }
}

/// Makes `slot` the next one. `None` if it is taken.
#[inline(always)]
pub fn skip_to<T: Copy>(slots: &mut Vec<T>, slot: usize, null: T) -> Option<()> {
    if slots.len() != slot {
        (slots.len() < slot).then(|| slots.resize(slot, null))?;
    }
    Some(())
}

/// Takes an `opening` bracket's place, or `null`. Returns which.
#[inline(always)]
fn is_present(cursor: &mut Cursor, opening: u8) -> Option<bool> {
    if cursor.peek() == opening { Some(true) } else { cursor.word("null").then_some(false) }
}

fn nulls(valid: &[bool]) -> Option<NullBuffer> {
    valid.contains(&false).then(|| valid.into())
}

struct Array {
    field: FieldRef,
    item: Node,
    valid: Vec<bool>,
    offsets: Vec<i32>,
}

impl Array {
    fn items(&self) -> usize {
        self.offsets.last().map_or(0, |&end| end as usize)
    }

    #[inline(never)]
    fn take(&mut self, cursor: &mut Cursor, slot: usize, cells: &mut usize) -> Option<()> {
        let (mut items, width) = (self.items(), self.item.width());
        skip_to(&mut self.valid, slot, false)?;
        skip_to(&mut self.offsets, slot + 1, items as i32)?;
        let is_present = is_present(cursor, b'[')?;
        let mut has_more = is_present && cursor.enter(b']');
        while has_more {
            self.item.take(cursor, items, cells)?;
            items += 1;
            *cells += width;
            has_more = cursor.has_more(b']').ok().filter(|_| *cells <= Tree::MOST_CELLS)?;
        }
        self.valid.push(is_present);
        self.offsets.push(items as i32);
        Some(())
    }

    fn finish(&mut self, block: &Block, slots: usize, faults: &mut Vec<Fault>) -> Option<ArrayRef> {
        let (items, earlier) = (self.items(), faults.len());
        self.valid.resize(slots, false);
        self.offsets.resize(slots + 1, items as i32);
        let items = self.item.finish(block, items, faults)?;
        for fault in &mut faults[earlier..] {
            fault.row = self.offsets.partition_point(|&start| start as usize <= fault.row) - 1;
        }
        let offsets = OffsetBuffer::new(self.offsets.clone().into());
        Some(Arc::new(ListArray::new(self.field.clone(), offsets, items, nulls(&self.valid))))
    }
}

struct Object {
    fields: Fields,
    members: Vec<Member>,
    by_name: HashMap<String, usize>,
    /// The member that came first the last time.
    first: usize,
    valid: Vec<bool>,
    width: usize,
}

struct Member {
    key: Key,
    /// The member that followed it the last time.
    next: usize,
    node: Node,
}

/// A key and its colon as they are usually written.
struct Key {
    text: Vec<u8>,
    /// The first 16 bytes of the text, and ones for as many as there are.
    head: u128,
    mask: u128,
}

impl Key {
    fn new(name: &str) -> Self {
        let text = format!("{}:", serde_json::Value::from(name)).into_bytes();
        let head = text.iter().take(16).rev().fold(0, |head, &byte| head << 8 | u128::from(byte));
        Self { head, mask: u128::MAX >> (128 - 8 * text.len().min(16)), text }
    }

    /// It may miss the key in the last bytes of a block.
    #[inline(always)]
    fn begins(&self, bytes: &[u8]) -> bool {
        bytes.first_chunk().is_some_and(|head| u128::from_le_bytes(*head) & self.mask == self.head)
            && (self.text.len() <= 16 || bytes.starts_with(&self.text))
    }
}

impl Object {
    fn new(members: &Members, fields: Fields, path: &str, declared: &[Column]) -> Self {
        let members = members.in_order().zip(&fields).enumerate().map(|(index, ((name, shape), field))| Member {
            key: Key::new(name),
            next: index + 1,
            node: Node::new(shape, field, &format!("{path}{name}"), declared),
        });
        let members: Vec<_> = members.collect();
        Self {
            by_name: fields.iter().map(|field| field.name().clone()).zip(0..).collect(),
            width: 1 + members.iter().map(|member| member.node.width()).sum::<usize>(),
            fields,
            members,
            first: 0,
            valid: Vec::new(),
        }
    }

    #[inline(never)]
    fn take(&mut self, cursor: &mut Cursor, slot: usize, cells: &mut usize) -> Option<()> {
        skip_to(&mut self.valid, slot, false)?;
        let is_present = is_present(cursor, b'{')?;
        self.valid.push(is_present);
        let (mut previous, mut index) = (None, self.first);
        let mut has_more = is_present && cursor.enter(b'}');
        while has_more {
            cursor.peek();
            match self.members.get(index).filter(|member| member.key.begins(cursor.rest())) {
                Some(expected) => cursor.at += expected.key.text.len(),
                None => index = self.look_up(cursor, previous)?,
            }
            let member = &mut self.members[index];
            member.node.take(cursor, slot, cells)?;
            (previous, index) = (Some(index), member.next);
            has_more = cursor.has_more(b'}').ok()?;
        }
        Some(())
    }

    /// Takes a key that was not expected, and expects it there from now on.
    #[inline(never)]
    fn look_up(&mut self, cursor: &mut Cursor, previous: Option<usize>) -> Option<usize> {
        let index = *self.by_name.get(&*cursor.key().ok()?)?;
        *previous.map_or(&mut self.first, |previous| &mut self.members[previous].next) = index;
        Some(index)
    }

    fn truncate(&mut self, slots: usize) {
        self.valid.truncate(slots);
        self.members.iter_mut().for_each(|member| member.node.truncate(slots));
    }

    fn finish(&mut self, block: &Block, slots: usize, faults: &mut Vec<Fault>) -> Option<Vec<ArrayRef>> {
        self.valid.resize(slots, false);
        let mut found = Vec::new();
        let columns = self.members.iter_mut().map(|member| member.node.finish(block, slots, &mut found)).collect();
        // An object that is not there lacks nothing.
        faults.extend(found.into_iter().filter(|fault| self.valid[fault.row]));
        columns
    }
}

/// The columns of one batch, while its rows are being taken apart.
pub struct Tree {
    root: Object,
    has_objects: bool,
    rows: usize,
    pub cells: usize,
}

impl Tree {
    /// In one batch. Arrays of objects that each have few of very many keys need far more room than their text.
    pub const MOST_CELLS: usize = 64 << 20;

    /// Hands columns over as text or as `json` where the scan asks for that.
    pub fn new(columns: &Members, has_objects: bool, declared: &[Column], scan: &Scan) -> Self {
        let (mut fields, mut taken) = (Vec::new(), columns.clone());
        for (index, (name, shape)) in columns.in_order().enumerate() {
            fields.push(match (scan.as_json.get(index), scan.verbatim.get(index)) {
                (Some(true), _) => {
                    taken.0.entry(name.into()).and_modify(|member| member.shape = Shape::Json);
                    schema::field(name, Type::Json)
                }
                (_, Some(true)) => schema::field(name, Type::Text),
                _ => shape.field(name, declared),
            });
        }
        Self { root: Object::new(&taken, fields.into(), "", declared), has_objects, rows: 0, cells: 0 }
    }

    pub fn fields(&self) -> Fields {
        self.root.fields.clone()
    }

    pub fn clear(&mut self) {
        self.root.truncate(0);
        (self.rows, self.cells) = (0, 0);
    }

    /// Adds a row. If that is refused, the row is NULL throughout.
    #[inline]
    pub fn add(&mut self, mut cursor: Cursor) -> bool {
        let (slot, cells) = (self.rows, &mut self.cells);
        self.rows += 1;
        *cells += self.root.width;
        let taken = if self.has_objects {
            cursor.peek() == b'{' && self.root.take(&mut cursor, slot, cells).is_some()
        } else {
            self.root.valid.resize(slot, false);
            self.root.valid.push(true);
            self.root.members.first_mut().and_then(|only| only.node.take(&mut cursor, slot, cells)).is_some()
        };
        let is_added = taken && cursor.finish().is_ok();
        if !is_added {
            self.root.truncate(slot);
        }
        is_added
    }

    /// `None` if a value does not fit its inferred type.
    pub fn finish(&mut self, block: &Block, faults: &mut Vec<Fault>) -> Option<Vec<ArrayRef>> {
        self.root.finish(block, self.rows, faults)
    }
}
