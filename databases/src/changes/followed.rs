//! A table whose log is read, and the changes to its definition that can be followed.

use rowpump_job::{Cdc, CdcMode, DatabaseSource, Error, Place, Relation, Result, find_column};

use super::position::Position;
use super::{Lsn, START_AFRESH, gap, log_of};
use crate::column::{Column, Table};
use crate::session::Session;
use crate::tables;

#[derive(Clone)]
pub struct Followed {
    /// Its key is the job's `keys`, if there are any.
    pub table: Table,
    pub mode: CdcMode,
    /// For each column, what must stay as it is: its type, and whatever else [`examine`](super::Log::examine) adds.
    pub definitions: Vec<String>,
    /// What tells it from another table of its name, and what changes when all its rows are written anew, if the
    /// database has such things.
    pub identity: String,
    pub storage: String,
    /// Whether its changes go to `apply`.
    pub(super) is_applied: bool,
    /// For `explain`.
    pub notes: Vec<String>,
    pub(super) position: Option<Position>,
    /// The name of its dialect.
    pub(super) database: &'static str,
    /// Tells its source from the job's others.
    pub(super) source: (Place, String),
}

impl Followed {
    pub(super) fn find(
        session: &mut dyn Session,
        source: &DatabaseSource,
        cdc: &Cdc,
        position: Option<Position>,
    ) -> Result<Self> {
        let Relation::Table(name) = &source.relation else { return Err(Error::internal("a query has no log")) };
        let mut table = tables::require(session, name)?;
        if !cdc.keys.is_empty() {
            let names: Vec<&str> = table.columns.iter().map(|column| column.name.as_str()).collect();
            let keys = cdc.keys.iter().map(|key| find_column(&key.text, &names).map_err(|cause| key.at.problem(cause)));
            table.key = keys.collect::<Result<_, _>>()?;
        }
        let definitions = table.columns.iter().map(|column| column.declared.clone()).collect();
        let (database, source) = (session.dialect().name, (source.at, source.to_string()));
        let mut followed = Self {
            table,
            mode: cdc.mode,
            definitions,
            identity: String::new(),
            storage: String::new(),
            is_applied: cdc.is_applied,
            notes: Vec::new(),
            position,
            database,
            source,
        };
        log_of(session)?.examine(&mut followed)?;
        followed.check_unchanged().map(|()| followed)
    }

    /// Where its changes are wanted from. Unset if it has yet to be copied.
    pub fn from(&self) -> Option<Lsn> {
        self.position.as_ref()?.lsn
    }

    /// Whether the table has gained this column since its position.
    pub fn is_added(&self, column: &Column) -> bool {
        let mut known = self.position.iter().filter(|position| position.lsn.is_some());
        known.any(|position| position.columns.iter().all(|(name, _)| *name != column.name))
    }

    /// Whether its rows have been written anew since its position, as they are when a new column's default is not
    /// the same for all.
    pub(super) fn is_rewritten(&self) -> bool {
        self.position.as_ref().is_some_and(|position| position.storage != self.storage)
    }

    /// Leaves out the columns that the log never has.
    pub fn retain(&mut self, is_logged: impl Fn(&Column) -> bool) -> Result<()> {
        for at in (0..self.table.columns.len()).rev() {
            if is_logged(&self.table.columns[at]) {
                continue;
            }
            let (name, _) = (self.table.columns.remove(at).name, self.definitions.remove(at));
            if self.table.key.contains(&at) {
                return Err(Error::invalid(format!(
                    "`{name}` is in the key of `{}`, but not in its log",
                    self.table.name
                )));
            }
            self.notes.push(format!("`{name}` is left out, since the log does not have it"));
            self.table.indexed.retain(|&own| own != at);
            let places = self.table.key.iter_mut().chain(&mut self.table.indexed);
            places.for_each(|own| *own -= usize::from(*own > at));
        }
        Ok(())
    }

    /// Where each column is that the log has at some point. Only those that were added after it may be missing.
    pub fn places(&self, logged: &[&str]) -> Result<Vec<usize>> {
        let columns = &self.table.columns;
        if let Some(lost) = columns.iter().find(|own| !logged.contains(&&*own.name) && !self.is_added(own)) {
            return Err(self.altered(&lost.name, "has been dropped or renamed"));
        }
        let place = |name: &&str| columns.iter().position(|column| column.name == *name);
        logged.iter().map(|name| place(name).ok_or_else(|| self.altered(name, "has come and gone"))).collect()
    }

    /// The error for a change to a column that cannot be followed.
    pub fn altered(&self, column: &str, how: &str) -> Error {
        let advice = "Nothing after the job's position has been written. Make the destinations fit; then";
        Error::data(format!("the column `{column}` of `{}` {how}. {advice} {START_AFRESH}", self.table.name))
    }

    fn check_unchanged(&self) -> Result<()> {
        let Some(stored) = self.position.as_ref().filter(|position| position.lsn.is_some()) else { return Ok(()) };
        if stored.identity != self.identity {
            return Err(gap(format!("`{}` has been made anew, or has taken another table's name", self.table.name)));
        }
        let now = self.position_at(Position::default());
        for (name, before) in &stored.columns {
            match now.columns.iter().find(|(own, _)| own == name) {
                None => return Err(self.altered(name, "has been dropped or renamed")),
                Some((_, after)) if after != before => {
                    return Err(self.altered(name, &format!("has changed from {before} to {after}")));
                }
                Some(_) => {}
            }
        }
        // Some logs tell columns apart only by their order.
        let kept = now.columns.iter().filter(|own| stored.columns.contains(own));
        if let Some(((name, _), _)) = kept.zip(&stored.columns).find(|(now, before)| now != before) {
            return Err(self.altered(name, "has moved"));
        }
        let is_in_one = |name: &&String| stored.keys.contains(name) != now.keys.contains(name);
        let moved = stored.keys.iter().chain(&now.keys).find(is_in_one);
        moved.map_or(Ok(()), |name| Err(self.altered(name, "has joined or left the key")))
    }

    /// A position in the log, with what the table is like now.
    pub(super) fn position_at(&self, in_log: Position) -> Position {
        let names = self.table.columns.iter().map(|column| column.name.clone());
        Position {
            columns: names.zip(self.definitions.iter().cloned()).collect(),
            keys: self.table.key.iter().map(|&at| self.table.columns[at].name.clone()).collect(),
            identity: self.identity.clone(),
            storage: self.storage.clone(),
            ..in_log
        }
    }
}
