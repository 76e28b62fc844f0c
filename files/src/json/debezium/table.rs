//! The table's columns, as one reader has come to know them.

use std::collections::HashMap;

use rowpump_connector::changes;
use rowpump_job::{Error, Result, find_column};

use super::Settings;
use super::encoding::{Clues, Encoding};
use super::layout::Layout;
use super::message::Image;
use super::value::Value;
use crate::format::text::MOST_COLUMNS;
use crate::json::shape::{Member, Place, Shape};

/// A row's value for each column, or `None` where it has no such key.
pub type Row<'a> = Vec<Option<Value<'a>>>;

pub struct Table {
    /// In the layout's order, and then those that it has gained.
    pub columns: Vec<Column>,
    /// Those of `cdc.keys`.
    pub keys: Vec<usize>,
    by_name: HashMap<String, usize>,
}

pub struct Column {
    pub name: String,
    /// Its name as JSON, with a colon.
    pub key: Vec<u8>,
    /// An index into the source's `columns`.
    pub declared: Option<usize>,
    /// That of the event at hand.
    pub encoding: Encoding,
    pub clues: Clues,
}

impl Table {
    pub fn new(layout: &Layout, settings: &Settings) -> Self {
        let mut table = Self { columns: Vec::new(), keys: Vec::new(), by_name: HashMap::new() };
        layout.rows.columns.in_order().for_each(|(name, shape)| table.push(name, shape, layout));
        let names: Vec<&String> = table.columns.iter().map(|column| &column.name).collect();
        table.keys = settings.cdc.keys.iter().filter_map(|key| find_column(&key.text, &names).ok()).collect();
        table
    }

    fn push(&mut self, name: &str, shape: &Shape, layout: &Layout) {
        self.by_name.insert(name.into(), self.columns.len());
        self.columns.push(Column {
            name: name.into(),
            key: format!("{}:", serde_json::Value::from(name)).into_bytes(),
            declared: if let Shape::Declared(index) = shape { Some(*index) } else { None },
            encoding: unstated(name, layout),
            clues: layout.clues.get(name).copied().unwrap_or_default(),
        });
    }

    /// The column that is `expected`th in the event at `place`, which is added if it is new.
    #[inline]
    pub fn find(&mut self, name: &str, expected: usize, place: Place, layout: &mut Layout) -> Result<usize> {
        if self.columns.get(expected).is_some_and(|column| column.name == name) {
            return Ok(expected);
        }
        if let Some(&known) = self.by_name.get(name) {
            return Ok(known);
        }
        if changes::is_control(name) {
            return Err(Error::data(format!("the table has a column `{name}`, and such names are for a change's own")));
        }
        let first_seen = Place(place.0, place.1 + expected as u64);
        layout.rows.columns.0.insert(name.into(), Member { first_seen, shape: Shape::Nothing });
        if self.columns.len() >= MOST_COLUMNS {
            layout.rows.settle()?;
        }
        self.push(name, &Shape::Nothing, layout);
        Ok(self.columns.len() - 1)
    }

    /// Puts an image's values in their columns' order. `false` if it repeats a key.
    pub fn arrange<'a>(
        &mut self,
        image: &Image<'a>,
        place: Place,
        layout: &mut Layout,
        row: &mut Row<'a>,
    ) -> Result<bool> {
        row.clear();
        row.resize(self.columns.len(), None);
        for (expected, (name, value)) in image.iter().enumerate() {
            let column = self.find(name, expected, place, layout)?;
            row.resize(self.columns.len(), None);
            if row[column].replace(*value).is_some() {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// An event without a schema is read as those with one are.
pub fn unstated(name: &str, layout: &Layout) -> Encoding {
    layout.stated.get(name).map_or(Encoding::Unstated, |stated| stated.encoding.clone())
}
