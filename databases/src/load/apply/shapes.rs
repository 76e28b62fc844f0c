//! Which of a table's columns a change has values for.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use hashbrown::HashMap;
use rowpump_connector::changes::{DELETE, lack_of, mask_has};
use rowpump_connector::schema;
use rowpump_job::{Error, Result};

use super::Feed;
use super::stream::Row;
use crate::load::target::Target;
use crate::lock;
use crate::session::Session;
use crate::tables::OWN_PREFIX;

pub struct Shape {
    pub target: Target,
    /// The positions of its columns among the incoming ones.
    pub positions: Vec<usize>,
    /// The first column that the log has left out.
    pub lacking: Option<String>,
    /// Quoted, as is the next.
    pub table: String,
    temporary: Mutex<Option<String>>,
    /// For the messages of errors.
    pub context: String,
    is_guarded: bool,
    /// Set once an insert has been refused, since its row may have been there.
    pub has_clashed: AtomicBool,
}

impl Shape {
    fn new(feed: &Feed, columns: &[usize], lacking: Option<String>) -> Arc<Self> {
        Arc::new(Self {
            target: feed.target.narrowed(columns),
            positions: columns.iter().map(|&column| feed.target.source_of(column)).collect(),
            is_guarded: feed.is_guarded && lacking.is_none(),
            lacking,
            table: feed.table.clone(),
            temporary: Mutex::default(),
            context: feed.context.clone(),
            has_clashed: false.into(),
        })
    }

    /// Whether an insert can be taken at its word.
    pub fn trusts_inserts(&self) -> bool {
        self.is_guarded && !self.has_clashed.load(Ordering::Relaxed)
    }

    /// Makes it, the first time.
    pub fn temporary(&self, session: &mut dyn Session) -> Result<String> {
        let mut temporary = lock(&self.temporary);
        if temporary.is_none() {
            let name = format!("{OWN_PREFIX}{}", uuid::Uuid::new_v4().simple());
            *temporary = Some(session.create_temporary(&name, &self.table, &self.target.columns)?);
        }
        Ok(temporary.clone().unwrap_or_default())
    }
}

/// Each is known by a number. The first two for each feed are its key and its whole row.
pub struct Shapes {
    pub all: Vec<Arc<Shape>>,
    /// By feed, whether it is a delete, and mask.
    partial: HashMap<(usize, bool, Vec<u8>), usize>,
}

impl Shapes {
    pub fn new(feeds: &[Feed]) -> Self {
        let of_feed = |feed: &Feed| {
            let whole: Vec<usize> = (0..feed.target.columns.len()).collect();
            [Shape::new(feed, feed.target.keys(), None), Shape::new(feed, &whole, None)]
        };
        Self { all: feeds.iter().flat_map(of_feed).collect(), partial: HashMap::new() }
    }

    pub fn of_key(feed: &Feed) -> usize {
        2 * feed.number
    }

    pub fn of(&mut self, row: &Row) -> Result<usize> {
        let (feed, lacks) = (row.feed(), row.lacks());
        let is_delete = row.operation() == DELETE;
        if lacks.is_empty() {
            return Ok(Self::of_key(feed) + usize::from(!is_delete));
        }
        let mask = (feed.number, is_delete, lacks.to_vec());
        let shape = match self.partial.get(&mask) {
            Some(&known) => known,
            None => {
                self.all.push(Self::without(feed, row, lacks)?);
                *self.partial.entry(mask).or_insert(self.all.len() - 1)
            }
        };
        Ok(if is_delete { Self::of_key(feed) } else { shape })
    }

    fn without(feed: &Feed, row: &Row, lacks: &[u8]) -> Result<Arc<Shape>> {
        let notes = |column: usize| row.batch.rows.schema_ref().field(feed.target.source_of(column)).metadata();
        let is_lacking = |&column: &usize| {
            notes(column)
                .get(schema::CAPTURED)
                .and_then(|place| place.parse().ok())
                .is_some_and(|place| mask_has(lacks, place))
        };
        let name = |&column: &usize| feed.target.columns[column].name.clone();
        let is_unsound = |&key: &usize| {
            let ingredients = notes(key).get(schema::INGREDIENTS).into_iter().flat_map(|places| places.split(' '));
            row.operation() == DELETE && ingredients.flat_map(str::parse).any(|place| mask_has(lacks, place))
        };
        if let Some(key) = feed.target.keys().iter().find(|key| is_lacking(key) || is_unsound(key)) {
            return Err(Error::data(lack_of(&name(key), "that is a key of the destination, or what one is made of"))
                .within(&feed.context));
        }
        let (lacking, columns): (Vec<usize>, Vec<usize>) = (0..feed.target.columns.len()).partition(is_lacking);
        Ok(Shape::new(feed, &columns, lacking.first().map(name)))
    }

    /// Whether a row of the one leaves nothing of an earlier row of the other.
    pub fn covers(&self, later: usize, earlier: usize) -> bool {
        let [later_columns, earlier_columns] = [later, earlier].map(|shape| &self.all[shape].target.columns);
        later == earlier || earlier_columns.iter().all(|column| later_columns.iter().any(|own| own.name == column.name))
    }

    /// Going back to a savepoint takes those that were made after it along, in most databases.
    pub fn forget_temporaries(&self) {
        self.all.iter().for_each(|shape| *lock(&shape.temporary) = None);
    }

    pub fn trusting_inserts(&self) -> usize {
        self.all.iter().filter(|shape| shape.trusts_inserts()).count()
    }
}
