//! An epoch's transactions, one for each database that it writes.
//!
//! A unit holds each open, and others on its worker load staged pieces into it. None of that is stored before the
//! decision: whatever goes wrong, all are rolled back and loaded again.

use std::collections::{BTreeMap, BTreeSet};

use rowpump_job::{Error, ErrorKind};
use rowpump_proto::fact::{self, Accepted, Fact as Kind};
use rowpump_proto::{Begin, Conclude, Load, Piece, Read, Receipt, Start};

use super::splits::receipt;
use super::{Attempt, Holding, Phase, Run, Task};
use crate::Micros;
use crate::roster::{Labels, Roster};

/// In one process, reading pauses while this many pieces wait for a transaction that takes them as they come.
const MOST_PIECES_WAITING: usize = 4;

/// What has been sent to a transaction.
#[derive(Default)]
pub struct Loading {
    pieces: BTreeSet<(u32, String)>,
    /// While pumping: the first split whose piece has not been.
    streamed: usize,
    is_finished: bool,
    /// What it has refused.
    pub loads: Vec<Accepted>,
}

impl Loading {
    pub fn has(&self, piece: &Piece) -> bool {
        self.pieces.contains(&(piece.destination, piece.name.clone()))
    }
}

/// The one destination whose pieces can be loaded while others are still being read.
#[derive(Clone, Copy)]
struct Stream {
    database: usize,
    destination: usize,
    family: usize,
}

pub fn is_bookmark(piece: &Piece) -> bool {
    piece.name.ends_with(rowpump_job::Incremental::PIECE_ENDING)
}

impl Run {
    pub(super) fn database_of(&self, destination: usize) -> Option<usize> {
        self.job.destinations[destination].database().map(|database| database.connection.number)
    }

    pub(super) fn by_database(&self, destinations: BTreeSet<usize>) -> BTreeMap<usize, Vec<usize>> {
        let mut databases: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
        for destination in destinations {
            self.database_of(destination)
                .into_iter()
                .for_each(|database| databases.entry(database).or_default().push(destination));
        }
        databases
    }

    /// Those that the next decision needs a transaction in, each with its destinations.
    fn databases(&self) -> BTreeMap<usize, Vec<usize>> {
        let mut databases = self.by_database(self.committing());
        databases.retain(|&database, _| !self.committed.contains_key(&(database as u32)));
        databases
    }

    pub(super) fn database_labels(&self, database: usize) -> Option<&Labels> {
        let own = (0..self.job.destinations.len()).filter(|&index| self.database_of(index) == Some(database));
        own.map(|index| &self.job.destinations[index].workers).find(|labels| !labels.is_empty())
    }

    /// Several tables wait for each other's keys, and a load would wait for the locks of its own source.
    fn stream(&self) -> Option<Stream> {
        let (database, destinations) = Some(self.databases()).filter(|all| all.len() == 1)?.pop_first()?;
        let mut own = destinations.into_iter().filter(|&destination| !self.job.takes_rejects(destination));
        let destination = own.next().filter(|_| own.next().is_none())?;
        let written = &self.job.destinations[destination].database()?.connection;
        let families = || self.families_of_epoch().iter().map(|&family| (family, &self.job.families[family]));
        let mut sources = families().flat_map(|(_, family)| &family.sets).flat_map(|set| &set.sources);
        let is_read = sources.any(|source| source.database().is_some_and(|own| own.connection.may_be_same_as(written)));
        let (family, _) = families().find(|(_, family)| !is_read && family.destinations.contains(&destination))?;
        Some(Stream { database, destination, family })
    }

    /// The pieces that can be loaded now, each with its family.
    fn unloaded(&self, database: usize, bookmarks: bool) -> Vec<(usize, &Piece)> {
        let loading = self.loading.get(&database);
        let (receipts, destinations): (Vec<&Accepted>, _) = if self.phase == Phase::Pumping {
            let can_stream = self.held(Holding::Transaction(database)).is_some_and(|(held, _)| held.can_stream);
            let Some(stream) = self.stream().filter(|_| can_stream) else { return Vec::new() };
            let splits = self.families[stream.family].iter().filter(|splits| splits.widenings.is_empty());
            let first = loading.map_or(0, |loading| loading.streamed);
            (splits.flat_map(|splits| splits.finished_from(first)).collect(), vec![stream.destination])
        } else {
            (self.staged().collect(), self.databases().remove(&database).unwrap_or_default())
        };
        let pieces =
            receipts.into_iter().flat_map(|own| receipt(own).pieces.iter().map(|piece| (own.family as usize, piece)));
        let is_due = |(_, piece): &(usize, &Piece)| {
            destinations.binary_search(&(piece.destination as usize)).is_ok()
                && is_bookmark(piece) == bookmarks
                && !loading.is_some_and(|loading| loading.has(piece))
        };
        pieces.filter(is_due).collect()
    }

    /// While pumping. Also returns the family that should not be read on for now.
    pub(super) fn streaming_tasks(&self) -> (Vec<Task>, Option<usize>) {
        let Some(Stream { database, family, .. }) = self.stream() else { return (Vec::new(), None) };
        let waiting = self.unloaded(database, false).len();
        let tasks =
            [Some(Task::Hold(Holding::Transaction(database))), (waiting > 0).then_some(Task::Load { database })];
        (
            tasks.into_iter().flatten().collect(),
            (!self.settings.is_cluster && waiting >= MOST_PIECES_WAITING).then_some(family),
        )
    }

    /// While preparing; none once all are loaded. One database's refusals may be another's rows, so none is
    /// finished while any has more to take.
    pub(super) fn loading_tasks(&self) -> Vec<Task> {
        let databases: Vec<usize> = self.databases().into_keys().collect();
        let is_loading = |database: usize| self.running.contains_key(&Task::Load { database });
        let next = |&database: &usize| match self.held(Holding::Transaction(database)) {
            None => Some(Task::Hold(Holding::Transaction(database))),
            Some(_) => {
                (is_loading(database) || !self.unloaded(database, false).is_empty()).then_some(Task::Load { database })
            }
        };
        let tasks: Vec<Task> = databases.iter().filter_map(next).collect();
        let is_open = |database: &usize| !self.loading.get(database).is_some_and(|loading| loading.is_finished);
        if tasks.is_empty() {
            databases.into_iter().filter(is_open).map(|database| Task::Load { database }).collect()
        } else {
            tasks
        }
    }

    pub(super) fn begin_order(&self, database: usize) -> Begin {
        let destinations = self.databases().remove(&database).unwrap_or_default();
        let splits = self.epoch_families().flat_map(|(_, splits)| &splits.description.splits);
        Begin {
            schemas: destinations
                .into_iter()
                .map(|destination| (destination as u32, self.schema(destination)))
                .collect(),
            size: splits.map(|split| split.size).sum(),
            is_retry: self.setbacks > 0,
        }
    }

    /// Notes the pieces as loaded, since a load that fails takes its transaction with it.
    pub(super) fn load_order(&mut self, database: usize, attempt: &Attempt, roster: &Roster) -> Load {
        let (is_streaming, rows) = (self.phase == Phase::Pumping, self.unloaded(database, false));
        let finishes = rows.is_empty() && !is_streaming;
        let mut by_family: BTreeMap<usize, Vec<Piece>> = BTreeMap::new();
        for (family, piece) in if finishes { self.unloaded(database, true) } else { rows } {
            by_family.entry(family).or_default().push(piece.clone());
        }
        let streamed =
            by_family.keys().flat_map(|&family| &self.families[family]).map(|splits| splits.first_unfinished).next();
        let loading = self.loading.entry(database).or_default();
        let piece = format!("load-{:08}-{}", loading.pieces.len(), attempt.name);
        let names = by_family.values().flatten().map(|piece| (piece.destination, piece.name.clone()));
        loading.pieces.extend(names.clone());
        (loading.streamed, loading.is_finished) =
            (streamed.filter(|_| is_streaming).unwrap_or(loading.streamed), finishes);
        let consumes = is_streaming && !self.settings.is_cluster;
        self.consumed.extend(names.filter(|_| consumes));
        let read = |(family, inputs): (usize, Vec<Piece>)| Read {
            inputs,
            holders: Self::holders(roster),
            start: Some(Start::default()),
            ..self.read_order(family, &piece, attempt)
        };
        let hold = self.running.get(&Task::Hold(Holding::Transaction(database)));
        Load {
            transaction: hold.map(|hold| hold.name.clone()).unwrap_or_default(),
            destinations: self.databases().remove(&database).into_iter().flatten().map(|index| index as u32).collect(),
            reads: by_family.into_iter().map(read).collect(),
            finishes,
            consumes,
        }
    }

    pub(super) fn conclude_order(&self, database: usize, tidies: bool) -> Conclude {
        let transaction = if tidies { &self.committed } else { &self.transactions }.get(&(database as u32));
        // The same one that the transaction began with, which decides where its marker is.
        let destinations = match transaction {
            Some(_) => self.decision.keys().map(|&destination| destination as usize).collect(),
            None => self.epoch_destinations(),
        };
        let first = self.by_database(destinations).remove(&database).and_then(|own| own.first().copied());
        let first = first.or((0..self.job.destinations.len()).find(|&index| self.database_of(index) == Some(database)));
        let transactions = transaction.iter().map(|transaction| transaction.name.clone()).collect();
        Conclude { destination: first.unwrap_or_default() as u32, transactions, tidies }
    }

    pub(super) fn hear_loads(&mut self, database: usize, attempt: &Attempt, loads: Vec<Accepted>) {
        for mut load in loads {
            attempt.sign(load.receipt.get_or_insert_default());
            load.worker.clone_from(&attempt.worker.name);
            self.take_example(&mut load);
            self.loading.entry(database).or_default().loads.push(load);
        }
    }

    pub(super) fn hear_conclusion(&mut self, database: usize, receipt: Receipt, now: Micros) {
        let Some(cause) = receipt.rollback else { return self.record(Kind::CommittedDatabase(database as u32)) };
        self.record(Kind::RolledBack(Default::default()));
        self.set_back(Holding::Transaction(database), cause.into(), now);
    }

    /// Something that was held is gone.
    pub(super) fn set_back(&mut self, holding: Holding, error: Error, now: Micros) {
        let task = Task::Hold(holding);
        self.setbacks += 1;
        let may_pass = error.kind == ErrorKind::Passing;
        let is_hopeless = !may_pass || self.setbacks >= self.most_tries(&task);
        match holding {
            // Its commit will find out.
            _ if self.phase == Phase::Publishing => return,
            _ if is_hopeless && self.failed.is_none() => {
                let given_up = format!("{}: gave up after {} tries", self.label(&task), self.setbacks);
                return self.fail(if may_pass { error.within(given_up) } else { error }, None);
            }
            Holding::Snapshots => {}
            Holding::Transaction(database) => {
                self.given_up.extend(is_hopeless.then_some(database));
                self.roll_back();
            }
        }
        self.retries.entry(task).or_default().note(self.setbacks, error.message, now);
    }

    /// With the loads goes whatever was prepared from their rejects.
    pub(super) fn roll_back(&mut self) {
        self.loading.clear();
        self.lost.append(&mut self.consumed);
        self.is_audit_due = true;
        let is_preparing = self.phase == Phase::Preparing;
        self.stop(|task| task.is_in_transaction() || (is_preparing && !task.opens()));
        self.done.retain(|_, _| !is_preparing);
    }

    /// Whether a transaction has taken rows that may rest on this split.
    pub(super) fn has_loaded(&self, family: usize, split: usize) -> bool {
        let streamed =
            |stream: Stream| stream.family == family && self.loading.values().any(|loading| split < loading.streamed);
        self.phase != Phase::Pumping || self.stream().is_some_and(streamed)
    }

    pub(super) fn take_transactions(&mut self) -> BTreeMap<u32, fact::Transaction> {
        let transaction = |(database, Loading { loads, .. })| {
            let name = self.running.get(&Task::Hold(Holding::Transaction(database)))?.name.clone();
            Some((database as u32, fact::Transaction { name, loads }))
        };
        std::mem::take(&mut self.loading).into_iter().filter_map(transaction).collect()
    }

    /// What databases have refused, so far as that still holds.
    pub(super) fn loads(&self) -> impl Iterator<Item = &Accepted> {
        let decided =
            self.committed.values().chain(self.transactions.values()).flat_map(|transaction| &transaction.loads);
        let open = self.loading.values().flat_map(|loading| &loading.loads);
        self.earlier_loads.iter().chain(decided).chain(open).chain(self.failed.iter().flat_map(|failed| &failed.loads))
    }
}
