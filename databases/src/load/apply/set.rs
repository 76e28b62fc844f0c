//! A run of changes, collapsed by key into a few statements.

use std::collections::BTreeMap;

use hashbrown::HashMap;
use rowpump_connector::changes::{DELETE, INSERT};
use rowpump_job::{Error, Result};

use super::shapes::Shapes;
use super::stream::{Change, Key, Row};

/// In the order in which they are taken. Tables go by rank, which puts parents first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    /// From a table that has no children. It frees unique values for the rows that follow.
    DeleteEarly { shape: usize },
    /// A later wave has rows that leave some of an earlier one's values standing.
    Write { rank: usize, wave: usize, shape: usize },
    /// From a table that has children, which may first have to be given other parents.
    DeleteLate { rank: std::cmp::Reverse<usize>, shape: usize },
}

impl Step {
    pub fn shape(self) -> usize {
        let (Self::DeleteEarly { shape } | Self::Write { shape, .. } | Self::DeleteLate { shape, .. }) = self;
        shape
    }
}

#[derive(Default)]
pub struct Set<'a, 'b> {
    /// How many changes it stands for.
    pub count: usize,
    /// These come first, one by one. No earlier change of the set is to their keys.
    pub moves: Vec<&'a Change<'b>>,
    pub steps: BTreeMap<Step, Vec<&'a Row<'b>>>,
    /// By the shape of its key: one row for each key that the database may think equal to another.
    pub inexact: BTreeMap<usize, Vec<&'a Row<'b>>>,
}

struct Entry<'a, 'b> {
    row: &'a Row<'b>,
    /// Unset once a later one has made it needless.
    step: Option<Step>,
    /// The one before it that has its key, and is still needed.
    earlier: Option<usize>,
}

impl<'a, 'b> Set<'a, 'b> {
    /// Takes as many of the changes as can go together. That is at least one, unless the first is a truncate.
    pub fn of(changes: impl Iterator<Item = &'a Change<'b>>, shapes: &mut Shapes) -> Result<Self> {
        let (mut set, mut entries) = (Self::default(), Vec::<Entry>::new());
        // With no entry for a key that a row has moved from.
        let mut latest: HashMap<Key, Option<usize>> = HashMap::new();
        for change @ Change { row, moved_from } in changes.take_while(|change| !change.is_truncate()) {
            let (feed, shape) = (row.feed(), shapes.of(row)?);
            let Some(key) = row.key() else {
                if row.operation() != INSERT {
                    let cause = "an update or a delete needs `keys`, unless the rows have the table's primary key";
                    return Err(Error::data(cause).within(&feed.context));
                }
                entries.push(Entry { row, step: Some(Step::Write { rank: feed.rank, wave: 0, shape }), earlier: None });
                set.count += 1;
                continue;
            };
            if let Some(from) = moved_from.as_ref().and_then(Row::key) {
                // A cascade would take children away from under the changes that came before it.
                let may_cascade = feed.has_children && set.count > set.moves.len();
                if may_cascade || latest.contains_key(&from) || latest.contains_key(&key) {
                    break;
                }
                latest.insert(from, None);
                set.moves.push(change);
            }
            let (slot, is_delete) = (latest.entry(key).or_default(), row.operation() == DELETE);
            let (mut earlier, is_whole) = (*slot, shapes.all[shape].lacking.is_none());
            let wave = loop {
                match earlier.and_then(|at| Some((at, entries[at].step?))) {
                    None => break Some(0),
                    Some((_, Step::Write { wave, shape: own, .. })) if !is_delete && !shapes.covers(shape, own) => {
                        break Some(wave + 1);
                    }
                    // It would keep values of the row that has been deleted.
                    Some((_, Step::DeleteEarly { .. } | Step::DeleteLate { .. })) if !is_whole => break None,
                    Some((at, _)) => (entries[at].step, earlier) = (None, entries[at].earlier),
                }
            };
            let Some(wave) = wave else { break };
            let step = match (is_delete, feed.has_children) {
                (false, _) => Step::Write { rank: feed.rank, wave, shape },
                (true, false) => Step::DeleteEarly { shape },
                (true, true) => Step::DeleteLate { rank: std::cmp::Reverse(feed.rank), shape },
            };
            *slot = Some(entries.len());
            entries.push(Entry { row, step: Some(step), earlier });
            set.count += 1;
        }
        for Entry { row, step, earlier } in entries {
            let Some(step) = step else { continue };
            set.steps.entry(step).or_default().push(row);
            if earlier.is_none() && !row.feed().has_exact_key && set.count > 1 {
                set.inexact.entry(Shapes::of_key(row.feed())).or_default().push(row);
            }
        }
        // In the order of an index, a large set takes the database half the time. A parent must stay before its child.
        let tables = set.steps.values_mut().filter(|rows| rows[0].key().is_some() && !rows[0].feed().refers_to_itself);
        tables.for_each(|rows| rows.sort_by_cached_key(|row| start_of_key(row)));
        Ok(set)
    }

    /// Has the rows that it writes deleted first, so that they can trade unique values. `None` if that would lose
    /// anything.
    pub fn renewing(mut self, shapes: &Shapes) -> Option<Self> {
        for (step, rows) in self.steps.clone().into_iter().filter(|(step, _)| matches!(step, Step::Write { .. })) {
            let (feed, shape) = (rows[0].feed(), &shapes.all[step.shape()]);
            if feed.has_children || !feed.target.is_whole || shape.lacking.is_some() || shape.target.keys().is_empty() {
                return None;
            }
            self.steps.entry(Step::DeleteEarly { shape: Shapes::of_key(feed) }).or_default().extend(rows);
        }
        Some(self)
    }
}

fn start_of_key(row: &Row) -> u128 {
    let mut start = [0; size_of::<u128>()];
    start.iter_mut().zip(row.key().map_or(&[][..], |(_, key)| key)).for_each(|(own, byte)| *own = *byte);
    u128::from_be_bytes(start)
}
