//! The narrowest tree of types that holds the values seen, with nothing lost.
//!
//! A shape only ever widens, to the least one that takes the value at hand, and each key remembers where it
//! was first seen. So neither types nor their order depend on how the source was split.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use arrow::datatypes::{DataType, Field};
use rowpump_connector::schema;
use rowpump_connector::values::Inferred;
use rowpump_job::{Column, Type};
use serde::{Deserialize, Serialize};

use super::cursor::{Cursor, Flaw, Kind};

/// A nested object with more keys than this is taken for a map, and kept as JSON.
const MOST_KEYS: usize = 1000;
/// What is nested deeper than this is kept as JSON.
const DEEPEST_TYPE: usize = 32;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub enum Shape {
    /// Only NULLs so far.
    #[default]
    Nothing,
    Boolean,
    Number(Inferred),
    String(Inferred),
    Array(Box<Shape>),
    Object(Members),
    /// No other type holds them all.
    Json,
    /// An index into the source's `columns`.
    Declared(usize),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Members(pub BTreeMap<String, Member>);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub first_seen: Place,
    pub shape: Shape,
}

/// A file's number, and an offset in it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place(pub usize, pub u64);

impl Place {
    /// The file of a key that is declared, and has not been seen.
    pub const NO_FILE: usize = usize::MAX;
}

impl Shape {
    /// Widens to take the next value of a well-formed row, whose block begins at `block`.
    pub fn absorb(&mut self, cursor: &mut Cursor, block: Place, depth: usize) -> Result<(), Flaw> {
        match (cursor.peek(), &*self) {
            (b'[', Self::Nothing) if depth < DEEPEST_TYPE => *self = Self::Array(Box::default()),
            (b'{', Self::Nothing) if depth < DEEPEST_TYPE => *self = Self::Object(Members::default()),
            _ => {}
        }
        match (cursor.peek(), &mut *self) {
            (b'[', Self::Array(item)) => {
                let mut has_more = cursor.enter(b']');
                while has_more {
                    item.absorb(cursor, block, depth + 1)?;
                    has_more = cursor.has_more(b']')?;
                }
            }
            (b'{', Self::Object(members)) => {
                members.absorb(cursor, block, depth + 1)?;
                self.give_up_on_maps();
            }
            _ => {
                let token = cursor.value()?;
                self.absorb_whole(token.kind, token.text(cursor.block).as_deref());
            }
        }
        Ok(())
    }

    /// A string that is not Unicode has no `text`, and is an error whatever its type.
    fn absorb_whole(&mut self, kind: Kind, text: Option<&str>) {
        let so_far =
            if let Self::Number(inferred) | Self::String(inferred) = self { *inferred } else { Inferred::Nothing };
        self.join(match kind {
            Kind::Null => Self::Nothing,
            Kind::Boolean => Self::Boolean,
            Kind::Number => match so_far.widened_by_number(text.unwrap_or_default()) {
                Inferred::Known(Type::Text) => Self::Json,
                inferred => Self::Number(inferred),
            },
            Kind::String | Kind::EscapedString => {
                Self::String(text.map_or(so_far, |text| so_far.widened_by_string(text)))
            }
            Kind::Nested => Self::Json,
        });
    }

    /// Becomes the least shape above both.
    fn join(&mut self, other: Self) {
        match (&mut *self, other) {
            (Self::Declared(_), _) | (_, Self::Nothing) | (Self::Boolean, Self::Boolean) => {}
            (Self::Nothing, other) => *self = other,
            (Self::Number(own), Self::Number(other)) | (Self::String(own), Self::String(other)) => {
                *own = own.join(other)
            }
            (Self::Array(own), Self::Array(other)) => own.join(*other),
            (Self::Object(own), Self::Object(other)) => {
                own.join(other);
                self.give_up_on_maps();
            }
            _ => *self = Self::Json,
        }
    }

    fn give_up_on_maps(&mut self) {
        if matches!(self, Self::Object(members) if members.0.len() > MOST_KEYS) {
            *self = Self::Json;
        }
    }

    /// Whether it is a column of which only NULLs or empty objects have been seen.
    pub fn is_open(&self) -> bool {
        matches!(self, Self::Nothing | Self::Object(_))
    }

    /// What is inside any arrays.
    pub fn innermost(&mut self) -> &mut Self {
        match self {
            Self::Array(item) => item.innermost(),
            other => other,
        }
    }

    /// How many of the columns that it ends in are `chosen`.
    fn count(&self, chosen: fn(&Self) -> bool) -> usize {
        match self {
            Self::Array(item) => item.count(chosen),
            Self::Object(members) if !members.0.is_empty() => members.count(chosen),
            leaf => chosen(leaf).into(),
        }
    }

    /// It takes NULL even if it is declared not to, since a batch holds its bad rows too.
    pub fn field(&self, name: &str, declared: &[Column]) -> Field {
        let inferred = |kind| schema::from_json(schema::inferred_field(name, kind, ""));
        match self {
            Self::Nothing => inferred(None),
            Self::Boolean => inferred(Some(Type::Boolean)),
            Self::Number(values) | Self::String(values) => inferred(values.kind()),
            Self::Json => inferred(Some(Type::Json)),
            Self::Declared(index) => schema::field(name, declared[*index].kind),
            Self::Array(item) => Field::new_list(name, item.field("item", declared), true),
            // Parquet has no struct without fields.
            Self::Object(members) if members.0.is_empty() => schema::from_json(schema::field(name, Type::Json)),
            Self::Object(members) => {
                let fields = members.in_order().map(|(name, shape)| shape.field(name, declared));
                Field::new(name, DataType::Struct(fields.collect()), true)
            }
        }
    }
}

impl Members {
    /// Widens to take the object that comes next.
    pub fn absorb(&mut self, cursor: &mut Cursor, block: Place, depth: usize) -> Result<(), Flaw> {
        cursor.peek();
        let mut has_more = cursor.enter(b'}');
        while has_more {
            let (first_seen, key) = (Place(block.0, block.1 + cursor.at as u64), cursor.key()?);
            let member = match self.0.get_mut(&*key) {
                Some(known) => known,
                None => self.0.entry(key.into()).or_insert(Member { first_seen, shape: Shape::Nothing }),
            };
            member.shape.absorb(cursor, block, depth)?;
            has_more = cursor.has_more(b'}')?;
        }
        Ok(())
    }

    pub fn join(&mut self, other: Self) {
        for (name, member) in other.0 {
            match self.0.entry(name) {
                Entry::Vacant(new) => drop(new.insert(member)),
                Entry::Occupied(own) => {
                    let own = own.into_mut();
                    own.first_seen = own.first_seen.min(member.first_seen);
                    own.shape.join(member.shape);
                }
            }
        }
    }

    pub fn count(&self, chosen: fn(&Shape) -> bool) -> usize {
        self.0.values().map(|member| member.shape.count(chosen)).sum()
    }

    pub fn in_order(&self) -> impl Iterator<Item = (&str, &Shape)> {
        let mut members: Vec<_> = self.0.iter().collect();
        members.sort_by_key(|(_, member)| member.first_seen);
        members.into_iter().map(|(name, member)| (name.as_str(), &member.shape))
    }
}
