//! Takes what a log tells, makes rows of a change table of it, and says when there is enough for one commit.

use std::path::Path;
use std::time::{Instant, SystemTime};

use rowpump_connector::Round;
use rowpump_connector::changes::{BEFORE, DELETE, INSERT, TRUNCATE, UPDATE};
use rowpump_job::{CdcMode, Error, Result};

use super::spool::{Change, Spooler};
use super::{Followed, Lsn};

/// When another round will follow, one ends at the first commit after this many.
const BYTES_IN_A_ROUND: u64 = 256 << 20;

/// Equal values must have equal bytes.
#[derive(Clone, Copy, PartialEq)]
pub enum Value<'a> {
    Null,
    /// The log leaves it out. After an update, it is as it was.
    Lacking,
    Bytes(&'a [u8]),
}

/// A table is named by its place among `tables`, and a row has a value for each of its columns.
pub struct Capture<'a, 'b> {
    pub tables: &'a [Followed],
    pub from: Lsn,
    /// It reads at least this far, unless that is too much for a round.
    pub until: Lsn,
    pub reached: Lsn,
    /// When `until` was the log's end.
    pub(super) as_of: SystemTime,
    round: &'a mut Round<'b>,
    began: Instant,
    spooler: &'a mut Spooler,
    transaction: Lsn,
    sequence: u64,
}

impl<'a, 'b> Capture<'a, 'b> {
    pub(super) fn new(
        tables: &'a [Followed],
        (from, until): (Lsn, Lsn),
        round: &'a mut Round<'b>,
        spooler: &'a mut Spooler,
    ) -> Self {
        let (as_of, began) = (SystemTime::now(), Instant::now());
        Self { tables, from, until, reached: from, as_of, round, began, spooler, transaction: 0, sequence: 0 }
    }

    /// Between transactions: all below this place have been told. Returns whether more are wanted.
    pub fn reach(&mut self, place: Lsn) -> Result<bool> {
        self.go_on()?;
        self.reached = self.reached.max(place);
        let Some(patience) = self.round.patience else { return Ok(self.reached < self.until) };
        if self.reached < self.until {
            return Ok(self.spooler.bytes < BYTES_IN_A_ROUND);
        }
        if self.spooler.bytes == 0 {
            self.as_of = SystemTime::now();
        }
        Ok(self.spooler.bytes == 0 && self.began.elapsed() < patience)
    }

    /// Fails once nobody waits. A long transaction must call it now and again.
    pub fn go_on(&mut self) -> Result<()> {
        (self.round.go_on)()
    }

    /// A private folder, which may not exist yet.
    pub fn scratch(&self) -> &Path {
        self.round.scratch
    }

    /// Returns whether the transaction at this place is wanted. If so, it must be told whole.
    pub fn begin(&mut self, place: Lsn) -> Result<bool> {
        (self.transaction, self.sequence) = (place, 0);
        self.reach(place)
    }

    /// For a log that is read table by table: the next change is of this transaction, and has this rank in it.
    pub fn turn_to(&mut self, place: Lsn, rank: u64) {
        (self.transaction, self.sequence) = (place, rank);
    }

    pub fn insert(&mut self, table: usize, row: &[Value]) -> Result<()> {
        self.sequence += 1;
        self.put(table, INSERT, row, Some(&|_| true))
    }

    pub fn delete(&mut self, table: usize, row: &[Value]) -> Result<()> {
        self.sequence += 1;
        self.put(table, DELETE, row, Some(&|_| true))
    }

    /// Without the `old` row, the key has not changed.
    pub fn update(&mut self, table: usize, old: Option<&[Value]>, new: &[Value]) -> Result<()> {
        self.sequence += 1;
        let (followed, whole) = (&self.tables[table], old.filter(|old| !old.contains(&Value::Lacking)));
        let Some(old) = old else { return self.put_update(table, None, new) };
        let new: Vec<Value> =
            new.iter().zip(old).map(|(&new, &old)| if new == Value::Lacking { old } else { new }).collect();
        // With no key here, the one that `apply` goes by could be any of the columns.
        let may_have_moved = followed.table.key.is_empty() && followed.is_applied;
        if !may_have_moved && followed.table.key.iter().all(|&at| old[at] == new[at]) {
            return self.put_update(table, whole, &new);
        }
        // The two have one position, by which they are known to be one row that has moved.
        self.put(table, DELETE, old, Some(&|_| true))?;
        self.put(table, INSERT, &new, Some(&|_| true))
    }

    fn put_update(&mut self, table: usize, old: Option<&[Value]>, new: &[Value]) -> Result<()> {
        let Followed { mode, table: definition, .. } = &self.tables[table];
        match old {
            Some(old) => {
                let differs = |at: usize| old[at] != new[at];
                if *mode == CdcMode::AllWithOldValues {
                    self.put(table, BEFORE, old, Some(&differs))?;
                }
                self.put(table, UPDATE, new, Some(&differs))
            }
            None if mode.needs_old_values() && self.is_wanted(table) => Err(Error::data(format!(
                "the log has an update of `{}` without its old values, which `{}` needs. {}",
                definition.name,
                mode.name(),
                super::START_AFRESH
            ))),
            None => self.put(table, UPDATE, new, None),
        }
    }

    /// Tables that were emptied by one statement.
    pub fn truncate(&mut self, tables: &[usize]) -> Result<()> {
        self.sequence += 1;
        let nothing = |table: usize| vec![Value::Null; self.tables[table].table.columns.len()];
        let rows: Vec<_> = tables.iter().map(|&table| (table, nothing(table))).collect();
        rows.iter().try_for_each(|(table, row)| self.put(*table, TRUNCATE, row, None))
    }

    /// Whether a table has yet to have the current transaction. Tables need not be at one place.
    pub fn is_wanted(&self, table: usize) -> bool {
        self.tables[table].from().is_some_and(|from| from <= self.transaction)
    }

    fn put(&mut self, table: usize, operation: i32, row: &[Value], mask: Option<&dyn Fn(usize) -> bool>) -> Result<()> {
        let change = Change { lsn: self.transaction, sequence: self.sequence.into(), operation, mask, row };
        if self.is_wanted(table) { self.spooler.put(table, &change) } else { Ok(()) }
    }
}
