//! What all readers of a JSON source agree on: the shape of its rows, and where its declared columns are.

use std::sync::Arc;

use arrow::datatypes::{Fields, Schema, SchemaRef};
use rowpump_job::{self as job, Error, Result};
use serde::{Deserialize, Serialize};

use super::blocks::{Blocks, Row};
use super::declared::Declarations;
use super::shape::{Member, Members, Place, Shape};
use crate::format::text::MOST_COLUMNS;

/// The one column of a source whose rows are not objects.
const ONLY_COLUMN: &str = "value";
/// Columns at all depths. An object that will turn out to be a map can bring many before it does.
const MOST_FIELDS: usize = 200_000;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    pub has_objects: bool,
    pub columns: Members,
    pub declared: Declarations,
}

impl Layout {
    /// From a file's first rows, with nothing yet inferred. `None` if it has no rows.
    pub fn of(source: &job::FileSource, blocks: &mut Blocks, file: usize) -> Result<Option<Self>> {
        let mut rows = Vec::new();
        while rows.is_empty() {
            if !blocks.advance()? {
                return Ok(None);
            }
            rows.extend(blocks.rows.iter().filter(|row| !blocks.is_blank(row)));
        }
        let has_objects = rows.iter().any(|row| blocks.cursor(row).peek() == b'{')
            || rows.iter().all(|row| blocks.cursor(row).check(false).is_err());
        let mut layout = Self { has_objects, ..Self::default() };
        if !source.columns.is_empty() {
            let mut sample = layout.clone();
            sample.absorb(blocks, &rows, file)?;
            layout.declared = Declarations::find(&source.columns, &mut sample.columns, &blocks.name)?;
        }
        layout.absorb(blocks, &[], file)?;
        Ok(Some(layout))
    }

    /// Widens to take those of the rows that are well-formed.
    pub fn absorb(&mut self, blocks: &Blocks, rows: &[Row], file: usize) -> Result<()> {
        let block = Place(file, blocks.offset());
        let rows = rows.iter().filter(|row| blocks.cursor(row).check(self.has_objects).is_ok());
        let mut cursors = rows.map(|row| blocks.cursor(row));
        let absorbed = if self.has_objects {
            cursors.try_for_each(|mut cursor| self.columns.absorb(&mut cursor, block, 0))
        } else {
            let nothing = Member { first_seen: Place::default(), shape: Shape::Nothing };
            let only = self.columns.0.entry(ONLY_COLUMN.into()).or_insert(nothing);
            cursors.try_for_each(|mut cursor| only.shape.absorb(&mut cursor, block, 0))
        };
        absorbed.map_err(Error::internal)?;
        self.settle().map_err(|error| error.within(&blocks.name))
    }

    /// Once its columns have changed.
    pub fn settle(&mut self) -> Result<()> {
        self.declared.apply(&mut self.columns);
        self.check_size()
    }

    pub fn join(mut self, other: Self) -> Result<Self> {
        self.columns.join(other.columns);
        self.check_size().map(|()| self)
    }

    fn check_size(&self) -> Result<()> {
        let cause = if self.columns.0.len() > MOST_COLUMNS {
            format!("the rows have more than the {MOST_COLUMNS} different keys allowed")
        } else if self.columns.count(|_| true) > MOST_FIELDS {
            format!("the rows have more than the {MOST_FIELDS} nested fields allowed; declare some objects as `json`")
        } else {
            return Ok(());
        };
        Err(Error::data(cause))
    }

    pub fn schema(&self, source: &job::FileSource) -> SchemaRef {
        let fields = self.columns.in_order().map(|(name, shape)| {
            let refuses_nulls = matches!(shape, Shape::Declared(index) if !source.columns[*index].nullable);
            shape.field(name, &source.columns).with_nullable(!refuses_nulls)
        });
        Arc::new(Schema::new(fields.collect::<Fields>()))
    }
}
