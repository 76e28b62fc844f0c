//! What follows from an attempt's end: a fact, another try, or the job's failure.

use std::collections::BTreeSet;

use rowpump_job::{Error, ErrorKind, Result};
use rowpump_proto::commit::Step;
use rowpump_proto::fact::{self, Fact as Kind};
use rowpump_proto::{Receipt, failure};

use super::splits::receipt as receipt_of;
use super::{Attempt, Doubt, Holding, Phase, Run, Task};
use crate::{Micros, SECOND};

/// With the waits between them, these outlast about a minute of trouble.
const MOST_TRIES: u32 = 16;
/// For clearing up, and for the rejects of a job that has failed anyway.
const MOST_TRIES_WHEN_OPTIONAL: u32 = 5;
/// For a first look at a database in one process, where a wrong address is likelier than a restart.
const MOST_TRIES_TO_CONNECT: u32 = 4;
const MOST_REJECT_SAMPLES: usize = 20;
const MOST_WORKERS_LOST: usize = 3;
const FIRST_WAIT: Micros = SECOND / 20;
const LONGEST_WAIT: Micros = 5 * SECOND;
/// How long a job waits for a worker that it may never get.
const PATIENCE: Micros = 10 * SECOND;

#[derive(Default)]
pub struct Retry {
    pub tries: u32,
    pub not_before: Micros,
    /// Where it failed last, and why.
    pub worker: String,
    pub cause: String,
    /// The incarnations that were lost while they ran it.
    pub lost: BTreeSet<String>,
}

impl Retry {
    pub fn note(&mut self, tries: u32, cause: String, now: Micros) {
        self.not_before = now + (FIRST_WAIT << (tries - 1).min(16)).min(LONGEST_WAIT);
        (self.tries, self.cause) = (tries, cause);
    }
}

impl Attempt {
    /// Fills in where the pieces of its receipt are.
    pub fn sign(&self, receipt: &mut Receipt) {
        for piece in &mut receipt.pieces {
            let holder = self.receivers.get(&(piece.destination as usize)).unwrap_or(&self.worker);
            (piece.worker, piece.incarnation) = (holder.name.clone(), holder.incarnation.clone());
        }
    }
}

impl Run {
    pub fn hear_held(&mut self, task: &Task) {
        self.retries.remove(task);
        self.as_of = self.held(Holding::Snapshots).map_or(self.as_of, |(held, _)| held.as_of_micros);
    }

    /// An `Err` means that the worker, or the link to it, was lost.
    pub fn finish(&mut self, task: Task, outcome: Result<Receipt>, now: Micros) -> Option<Attempt> {
        let attempt = self.running.remove(&task)?;
        let mut outcome = outcome;
        if let (&Task::Load { database }, Ok(receipt)) = (&task, &mut outcome) {
            self.hear_loads(database, &attempt, std::mem::take(&mut receipt.loads));
        }
        match outcome {
            Err(error) => {
                if attempt.has_begun && !task.holds() {
                    self.retries.entry(task.clone()).or_default().lost.insert(attempt.worker.incarnation.clone());
                }
                self.stumble(task, &attempt, error.within(format!("worker `{}`", attempt.worker.name)), now);
            }
            Ok(Receipt { failure: Some(failure), .. }) if !(task.reads() && failure.kind() == failure::Kind::Data) => {
                let mut error = Error::from(failure);
                if error.kind == ErrorKind::Environment && self.settings.is_cluster {
                    error.message += &format!(" (on worker `{}`)", attempt.worker.name);
                }
                self.stumble(task, &attempt, error, now);
            }
            Ok(receipt) => {
                self.retries.remove(&task);
                self.hear(task, &attempt, receipt, now);
            }
        }
        Some(attempt)
    }

    fn hear(&mut self, task: Task, attempt: &Attempt, mut receipt: Receipt, now: Micros) {
        attempt.sign(&mut receipt);
        match task {
            Task::ListTables => self.record(Kind::Listed(fact::Listed { listings: receipt.listings })),
            Task::Hold(holding) => self.set_back(holding, Error::passing("it was let go"), now),
            Task::Load { .. } => {}
            Task::Conclude { database, tidies: false } => self.hear_conclusion(database, receipt, now),
            Task::Check => self.is_checked = true,
            Task::Describe { family } => {
                self.record(Kind::Described(fact::Described {
                    family: family as u32,
                    description: receipt.description,
                }));
                if self.settings.is_cluster {
                    self.doubts.insert(family, Doubt::SeenOnlyBy(attempt.worker.name.clone()));
                }
            }
            Task::Compare { family } => {
                self.compare(family, &attempt.worker.name, &receipt.description.unwrap_or_default().version)
            }
            Task::Widen { family } => {
                self.record(Kind::Widened(fact::Described { family: family as u32, description: receipt.description }))
            }
            Task::Read { family, split, purpose } => {
                let result = fact::Accepted {
                    family: family as u32,
                    split: split as u32,
                    worker: attempt.worker.name.clone(),
                    start: attempt.start,
                    receipt: Some(receipt),
                };
                for mut accepted in
                    self.families[family].as_mut().map(|splits| splits.hear(purpose, result)).unwrap_or_default()
                {
                    self.take_example(&mut accepted);
                    self.record(Kind::Accepted(accepted));
                }
            }
            Task::Commit { destination, step: Step::Open, .. } => {
                self.to_reopen.remove(&destination);
                self.openers.insert(destination, attempt.worker.name.clone());
                self.record(Kind::Opened(fact::Opened {
                    destination: destination as u32,
                    is_private: receipt.is_private,
                    replaces: receipt.replaces.clone(),
                    storage: receipt.storage,
                }));
                let is_twin = |other: &usize| {
                    *other != destination
                        && !receipt.replaces.is_empty()
                        && self.replaces.get(other) == Some(&receipt.replaces)
                };
                if let Some(twin) = self.opened.keys().copied().find(is_twin).filter(|_| self.failed.is_none()) {
                    let (first, second) =
                        (&self.job.destinations[twin.min(destination)], &self.job.destinations[twin.max(destination)]);
                    let message = format!(
                        "by way of a link, {} is also written by the destination on line {}",
                        receipt.replaces, first.at.line
                    );
                    self.fail(second.at.problem(message).into(), None);
                }
            }
            Task::Commit { .. } | Task::Conclude { .. } | Task::Acknowledge => {
                self.done.insert(task, Some(receipt.prepared));
            }
            Task::Move { part, .. } => {
                self.record(Kind::Moved(fact::Moved { from_name: part, part: receipt.pieces.pop() }))
            }
        }
    }

    pub(super) fn take_example(&mut self, accepted: &mut fact::Accepted) {
        let example = accepted.receipt.as_mut().map(|receipt| std::mem::take(&mut receipt.first_reject));
        let has_room = self.reject_samples.len() < MOST_REJECT_SAMPLES;
        self.reject_samples.extend(example.filter(|example| has_room && !example.is_empty()));
    }

    pub(super) fn most_tries(&self, task: &Task) -> u32 {
        let connects = match *task {
            Task::ListTables | Task::Hold(_) => true,
            Task::Describe { family } => self.job.families[family].incrementals().next().is_some(),
            Task::Commit { destination, step: Step::Open, .. } => self.database_of(destination).is_some(),
            _ => false,
        };
        match () {
            _ if self.is_optional(task) => MOST_TRIES_WHEN_OPTIONAL,
            // A job that follows a log outlasts whatever may pass.
            _ if self.spec.round > 0 => u32::MAX,
            _ if connects
                && !self.settings.is_cluster
                && self.opened.keys().all(|&index| self.database_of(index).is_none())
                && self.staged().next().is_none() =>
            {
                MOST_TRIES_TO_CONNECT
            }
            _ => MOST_TRIES,
        }
    }

    fn stumble(&mut self, task: Task, attempt: &Attempt, error: Error, now: Micros) {
        let label = self.label(&task);
        let set = task.family().map(|family| self.job.families[family].name.as_str());
        let tries = self.retries.get(&task).map_or(1, |retry| retry.tries + 1);
        tracing::info!(job = self.spec.id, set, unit = attempt.name, tries, "{label}: {error}");
        match task {
            Task::Hold(holding) => return self.set_back(holding, error, now),
            Task::Load { database } => return self.set_back(Holding::Transaction(database), error, now),
            _ => {}
        }
        let most_tries = self.most_tries(&task);
        let retry = self.retries.entry(task.clone()).or_default();
        retry.note(tries, error.message.clone(), now);
        retry.worker.clone_from(&attempt.worker.name);
        let (lost, may_pass) = (retry.lost.len(), error.kind == ErrorKind::Passing);
        match task {
            // What has been decided is tried until it is done, unless it never can be.
            Task::Conclude { tidies: false, .. } => {}
            Task::Commit { step: Step::Publish, .. } | Task::Move { .. } if error.kind != ErrorKind::Data => {}
            Task::Commit { step: Step::Publish, .. } => {
                self.unpublishable = Some(error);
                self.done.insert(task, None);
            }
            _ if self.is_optional(&task) => {
                if !may_pass || tries >= most_tries {
                    self.done.insert(task, None);
                }
            }
            Task::Commit { destination, step: Step::Prepare, .. }
                if error.kind == ErrorKind::Data && self.restaged.insert(destination) =>
            {
                self.void(|_, piece| piece.destination as usize == destination);
            }
            _ if lost >= MOST_WORKERS_LOST => {
                let message = format!(
                    "{label}: {lost} workers were lost while doing this, so it is not given to another (the \
                     last: {error})"
                );
                self.fail(Error::environment(message), None);
            }
            _ if may_pass && tries < most_tries => {}
            _ if may_pass => self.fail(error.within(format!("{label}: gave up after {tries} tries")), None),
            _ => self.fail(error, None),
        }
    }

    fn is_optional(&self, task: &Task) -> bool {
        self.failed.is_some()
            || matches!(
                task,
                Task::Commit { step: Step::Close, .. }
                    | Task::Move { .. }
                    | Task::Conclude { tidies: true, .. }
                    | Task::Acknowledge
            )
    }

    /// No worker can run the task. Workers come and go, so the job waits, unless there is reason to think
    /// that the right one will never come.
    pub fn stall(&mut self, task: Task, reason: String, has_workers: bool, now: Micros) {
        let is_overdue = now - *self.stalled_since.get_or_insert(now) >= PATIENCE;
        self.waiting = format!("{}: {reason}", self.label(&task));
        match task {
            Task::Commit { step: Step::Publish, .. } | Task::Move { .. } => {}
            _ if self.phase == Phase::Expiring && !has_workers => {}
            Task::Conclude { tidies: true, .. } | Task::Acknowledge if is_overdue => _ = self.done.insert(task, None),
            Task::Hold(Holding::Transaction(database)) if is_overdue && self.failed.is_some() => {
                _ = self.given_up.insert(database)
            }
            Task::Commit { destination, .. }
                if self.is_optional(&task) && (is_overdue || !self.opened.contains_key(&destination)) =>
            {
                self.done.insert(task, None);
            }
            Task::Commit { step: Step::Open, .. } | Task::Commit { holder: Some(_), .. }
                if is_overdue && has_workers =>
            {
                self.fail(Error::environment(self.waiting.clone()), None);
            }
            _ => {}
        }
    }

    pub fn clear_stall(&mut self) {
        self.stalled_since = None;
        self.waiting.clear();
    }

    /// Why a decision has not been carried out after several tries.
    pub fn stuck_publishing(&self) -> Option<&str> {
        let stuck = self
            .retries
            .values()
            .find(|retry| retry.tries >= MOST_TRIES_WHEN_OPTIONAL && self.phase == Phase::Publishing);
        stuck.map(|retry| retry.cause.as_str())
    }

    /// Voids the epoch's receipts that have such a piece, so that their splits are read again.
    pub(super) fn void(&mut self, is_lost: impl Fn(&Self, &rowpump_proto::Piece) -> bool) {
        let accepted = self.epoch_families().flat_map(|(_, splits)| splits.accepted());
        let lost = accepted.filter(|accepted| receipt_of(accepted).pieces.iter().any(|piece| is_lost(self, piece)));
        for voided in
            lost.map(|accepted| fact::Voided { family: accepted.family, split: accepted.split }).collect::<Vec<_>>()
        {
            self.record(Kind::Voided(voided));
        }
    }
}
