//! Which of a table's columns a change has values for.

use hashbrown::HashMap;
use rowpump_connector::changes::{DELETE, lack_of, mask_has};
use rowpump_connector::schema;
use rowpump_job::{Error, Result};

use super::Feed;
use super::stream::Row;
use crate::load::target::Target;
use crate::session::{Merge, Session};
use crate::tables::OWN_PREFIX;

pub struct Shape {
    pub target: Target,
    /// The positions of its columns among the incoming ones.
    pub positions: Vec<usize>,
    /// The first column that the log has left out.
    pub lacking: Option<String>,
    /// Quoted, as is the next.
    table: String,
    temporary: Option<String>,
}

impl Shape {
    fn new(feed: &Feed, columns: &[usize], lacking: Option<String>) -> Self {
        let positions = columns.iter().map(|&column| feed.target.source_of(column)).collect();
        Self { target: feed.target.narrowed(columns), positions, lacking, table: feed.table.clone(), temporary: None }
    }

    pub fn merge(&self) -> Merge<'_> {
        let temporary = self.temporary.as_deref().unwrap_or_default();
        Merge { table: &self.table, temporary, columns: &self.target.columns, keys: self.target.keys() }
    }
}

/// Each is known by a number. The first two for each feed are its key and its whole row.
pub struct Shapes {
    pub all: Vec<Shape>,
    /// By feed and mask.
    partial: HashMap<(usize, Vec<u8>), usize>,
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
        let mask = (feed.number, lacks.to_vec());
        let shape = match self.partial.get(&mask) {
            Some(&known) => known,
            None => {
                self.all.push(Self::without(feed, row, lacks)?);
                *self.partial.entry(mask).or_insert(self.all.len() - 1)
            }
        };
        Ok(if is_delete { Self::of_key(feed) } else { shape })
    }

    fn without(feed: &Feed, row: &Row, lacks: &[u8]) -> Result<Shape> {
        let is_lacking = |&column: &usize| {
            let notes = row.batch.rows.schema_ref().field(feed.target.source_of(column)).metadata();
            notes.get(schema::CAPTURED).and_then(|place| place.parse().ok()).is_some_and(|place| mask_has(lacks, place))
        };
        let name = |&column: &usize| feed.target.columns[column].name.clone();
        if let Some(key) = feed.target.keys().iter().find(|key| is_lacking(key)) {
            return Err(Error::data(lack_of(&name(key), "that is a key of the destination")).within(&feed.context));
        }
        let (lacking, columns): (Vec<usize>, Vec<usize>) = (0..feed.target.columns.len()).partition(is_lacking);
        Ok(Shape::new(feed, &columns, lacking.first().map(name)))
    }

    /// Whether a row of the one leaves nothing of an earlier row of the other.
    pub fn covers(&self, later: usize, earlier: usize) -> bool {
        let [later_columns, earlier_columns] = [later, earlier].map(|shape| &self.all[shape].target.columns);
        later == earlier || earlier_columns.iter().all(|column| later_columns.iter().any(|own| own.name == column.name))
    }

    pub fn make_temporary(&mut self, session: &mut dyn Session, shape: usize) -> Result<()> {
        let Shape { temporary: none @ None, table, target, .. } = &mut self.all[shape] else { return Ok(()) };
        let name = format!("{OWN_PREFIX}{}", uuid::Uuid::new_v4().simple());
        *none = Some(session.create_temporary(&name, table, &target.columns)?);
        Ok(())
    }

    /// Going back to a savepoint takes those that were made after it along, in most databases.
    pub fn forget_temporaries(&mut self) {
        self.all.iter_mut().for_each(|shape| shape.temporary = None);
    }
}
