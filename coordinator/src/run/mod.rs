//! One job's way from submission to expiry. Its lasting state changes only by facts, so that whoever reads
//! its log carries on from the same place.

mod advance;
mod comparison;
mod graph;
mod outcome;
mod rounds;
mod snapshots;
mod splits;
mod status;
mod tasks;
mod transactions;

use std::collections::{BTreeMap, BTreeSet};

use rowpump_job::{DestinationKind, Error, ErrorKind, Job, Result};
use rowpump_proto::fact::{self, Fact as Kind};
use rowpump_proto::{Description, Fact, JobSpec, JobStatus, KeptOutput, Nothing, Piece, State, Storage, failure};

use self::comparison::Doubt;
use self::outcome::Retry;
use self::splits::{Splits, receipt};
pub use self::tasks::{Attempt, Holding, Need, Task};
use self::transactions::{Loading, is_bookmark};
use crate::store::{Log, Write};
use crate::{Micros, Settings};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    /// Describing sources, opening destinations and reading splits.
    #[default]
    Pumping,
    Preparing,
    Publishing,
    Closing,
    Ended,
    Expiring,
    Gone,
}

#[derive(Default)]
pub struct Run {
    pub spec: JobSpec,
    pub job: Job,
    settings: Settings,
    /// When it last joined the queue.
    pub queued: Micros,
    epoch: usize,
    phase: Phase,
    /// For each family of sets, once it is described.
    families: Vec<Option<Splits>>,
    /// The destinations that have staging, each with whether that is private to each worker.
    opened: BTreeMap<usize, bool>,
    /// By destination: the place that it replaces, with links followed, or nothing.
    replaces: BTreeMap<usize, String>,
    /// By destination, for those in databases.
    storage: BTreeMap<usize, Storage>,
    decision: BTreeMap<u32, Vec<u8>>,
    /// By database: the decision's that are still to commit, and the epoch's that have.
    transactions: BTreeMap<u32, fact::Transaction>,
    committed: BTreeMap<u32, fact::Transaction>,
    /// What databases refused in earlier epochs.
    earlier_loads: Vec<fact::Accepted>,
    /// What a job that follows a log did before this round.
    earlier: JobStatus,
    failed: Option<fact::Failed>,
    cancel_asked: bool,
    landed: BTreeSet<usize>,
    kept: Vec<KeptOutput>,
    ended: Option<JobStatus>,
    next_fact: u64,
    /// The last fact that says what the job is.
    last_defining_fact: u64,
    /// The facts that the job's final status has made needless.
    superseded: Option<std::ops::Range<u64>>,

    // The rest is not stored: a new leader finds it out again.
    writes: Vec<Write>,
    is_checked: bool,
    /// When the logs that this round has read had no more, or 0.
    as_of: Micros,
    /// Whether work has been undone, so that pieces that were no longer needed may be again.
    is_audit_due: bool,
    /// The families whose sources are to be compared with their descriptions, and why.
    doubts: BTreeMap<usize, Doubt>,
    /// The destinations to open again after a resumption.
    to_reopen: BTreeSet<usize>,
    openers: BTreeMap<usize, String>,
    /// The commit tasks of this phase that are over, with their result unless they were given up.
    done: BTreeMap<Task, Option<Vec<u8>>>,
    unpublishable: Option<Error>,
    restaged: BTreeSet<usize>,
    /// By database.
    loading: BTreeMap<usize, Loading>,
    /// By destination and name: the pieces that a load has removed, and those that are needed again all the same.
    consumed: BTreeSet<(u32, String)>,
    lost: BTreeSet<(u32, String)>,
    /// How often the epoch has lost a snapshot or a transaction.
    setbacks: u32,
    /// The databases that will not get the rejects of a job that has failed.
    given_up: BTreeSet<usize>,
    pub running: BTreeMap<Task, Attempt>,
    /// How many attempts the scheduler had made when it last gave this job a thread.
    pub last_served: u64,
    stopped: Vec<Attempt>,
    retries: BTreeMap<Task, Retry>,
    /// Since when a task has had no worker to run on.
    stalled_since: Option<Micros>,
    pub waiting: String,
    /// The first few, for those who watch. They hold values, so they are never stored.
    reject_samples: Vec<String>,
}

impl Run {
    pub fn submit(spec: JobSpec, settings: Settings) -> Result<Self> {
        let mut run = Self::of(spec.parse()?, &spec, settings);
        run.record(Kind::Submitted(spec));
        Ok(run)
    }

    /// `None` if the log does not begin with a submission.
    pub fn replay(log: Log, settings: Settings) -> Option<Self> {
        let Some((_, Fact { fact: Some(Kind::Submitted(spec)) })) = log.first() else { return None };
        let parsed = spec.parse();
        let mut run = Self::of(parsed.clone().unwrap_or_default(), spec, settings);
        for (number, fact) in log {
            run.next_fact = number + 1;
            // The outputs of a job whose text is no longer valid must still be served.
            let applies =
                |fact: &Kind| parsed.is_ok() || matches!(fact, Kind::Ended(_) | Kind::Moved(_) | Kind::Expired(_));
            fact.fact.filter(applies).into_iter().for_each(|fact| run.apply(fact));
        }
        if let (Err(error), Phase::Pumping) = (parsed, run.phase) {
            run.fail(error, None);
        }
        Some(run)
    }

    fn of(mut job: Job, spec: &JobSpec, settings: Settings) -> Self {
        // In one process there is one worker, and it writes everything.
        if !settings.is_cluster {
            job.destinations.iter_mut().for_each(|destination| destination.workers.clear());
        }
        let families = job.families.iter().map(|_| None).collect();
        Self { spec: spec.clone(), queued: spec.submitted_micros, job, families, settings, ..Self::default() }
    }

    pub fn has_ended(&self) -> bool {
        self.ended.is_some()
    }

    pub fn has_expired(&self) -> bool {
        matches!(self.phase, Phase::Expiring | Phase::Gone)
    }

    pub fn is_gone(&self) -> bool {
        self.phase == Phase::Gone
    }

    /// Whether it has nothing left to do but to clear up, and so need not wait for its turn.
    pub fn is_winding_down(&self) -> bool {
        self.has_ended() || (self.failed.is_some() && self.phase == Phase::Closing)
    }

    pub fn take_writes(&mut self) -> Vec<Write> {
        std::mem::take(&mut self.writes)
    }

    /// The attempts whose results are no longer wanted.
    pub fn take_stopped(&mut self) -> Vec<Attempt> {
        std::mem::take(&mut self.stopped)
    }

    /// Drops the facts that nothing needs any more. It is kept apart from ending so as not to delay that.
    pub fn compact(&mut self) {
        self.writes.extend(self.superseded.take().map(|facts| Write::Forget { job: self.spec.id.clone(), facts }));
    }

    /// A decision is always carried out. Cancelling a job that could be resumed frees its staging.
    pub fn cancel(&mut self) {
        match self.phase {
            Phase::Pumping | Phase::Preparing if self.failed.is_none() && self.committed.is_empty() => {
                self.fail(Error::cancelled(), None)
            }
            Phase::Pumping | Phase::Preparing | Phase::Publishing | Phase::Closing
                if self.failed.is_none() && !self.cancel_asked =>
            {
                self.record(Kind::CancelAsked(Nothing {}))
            }
            Phase::Ended if self.keeps_staging() => self.fail(Error::cancelled(), None),
            _ => {}
        }
    }

    pub fn resume(&mut self, now: Micros) -> Result<()> {
        match &self.ended {
            // The request may be a repeat.
            None => {}
            Some(status) if status.resumable => self.record(Kind::ResumedMicros(now)),
            Some(status) if status.state() == State::Failed => {
                return Err(Error::environment(
                    "the job failed because of its rows or its own text, and would fail again; submit it anew",
                ));
            }
            Some(_) => return Err(Error::environment("only a job that has failed can be resumed")),
        }
        Ok(())
    }

    fn fail(&mut self, error: Error, partial: Option<fact::Accepted>) {
        let has_work_to_keep =
            self.epoch > 0 || self.epoch_families().any(|(_, splits)| splits.accepted().next().is_some());
        let keeps_staging = self.could_resume_after(error.kind) && has_work_to_keep;
        // Those were written when it failed before, and a later job's may have replaced them since.
        let skips_rejects = self.has_ended() || self.doubts.values().any(|doubt| *doubt == Doubt::Resumed);
        let loads = std::mem::take(&mut self.loading).into_values().flat_map(|loading| loading.loads).collect();
        self.record(Kind::Failed(fact::Failed {
            loads,
            failure: Some(error.into()),
            partial,
            keeps_staging,
            skips_rejects,
            abandons_commit: false,
        }));
    }

    fn could_resume_after(&self, kind: ErrorKind) -> bool {
        self.settings.is_cluster && matches!(kind, ErrorKind::Passing | ErrorKind::Environment)
    }

    fn keeps_staging(&self) -> bool {
        self.failed.as_ref().is_some_and(|failed| failed.keeps_staging)
    }

    fn is_cancelled(&self) -> bool {
        self.failed.iter().flat_map(|failed| &failed.failure).any(|failure| failure.kind() == failure::Kind::Cancelled)
    }

    fn record(&mut self, fact: Kind) {
        self.writes.push(Write::Append {
            job: self.spec.id.clone(),
            number: self.next_fact,
            fact: Box::new(Fact { fact: Some(fact.clone()) }),
        });
        self.next_fact += 1;
        self.apply(fact);
    }

    fn apply(&mut self, fact: Kind) {
        match fact {
            Kind::Submitted(_) => {}
            Kind::Listed(fact::Listed { listings }) => {
                (self.spec.listings, self.last_defining_fact) = (listings, self.next_fact - 1);
                // The worker that listed them has seen that the job is valid with them.
                let listed = Self::of(self.spec.parse().unwrap_or_default(), &self.spec, self.settings);
                (self.job, self.families) = (listed.job, listed.families);
            }
            Kind::OutdatedFamily(family) => {
                self.families[family as usize] = None;
                self.doubts.remove(&(family as usize));
                self.roll_back();
            }
            Kind::Described(fact::Described { family, description }) => {
                self.learn_chapters(description.as_ref());
                (self.families[family as usize], self.is_checked) =
                    (Some(Splits::new(description.unwrap_or_default())), true);
            }
            Kind::Widened(fact::Described { family, description }) => {
                self.stop(|task| matches!(task, Task::Read { family: reading, .. } if *reading == family as usize));
                self.roll_back();
                self.learn_chapters(description.as_ref());
                self.with_splits(family, |splits| splits.widen(description.unwrap_or_default()));
            }
            Kind::Opened(fact::Opened { destination, is_private, replaces, storage }) => {
                self.storage.extend(storage.map(|storage| (destination as usize, storage)));
                self.replaces.insert(destination as usize, replaces);
                self.opened.insert(destination as usize, is_private);
            }
            Kind::Accepted(accepted) => self.with_splits(accepted.family, |splits| splits.accept(accepted)),
            Kind::Voided(fact::Voided { family, split }) => {
                if self.has_loaded(family as usize, split as usize) {
                    self.roll_back();
                }
                let mut later = usize::MAX;
                self.with_splits(family, |splits| later = splits.void(split as usize));
                self.stop(|task| matches!(*task, Task::Read { family: of, split, .. } if of == family as usize && split >= later));
                self.is_audit_due = true;
                if self.phase == Phase::Preparing {
                    self.enter(Phase::Pumping);
                }
            }
            Kind::Decided(decided) => {
                (self.decision, self.transactions) = (decided.prepared, decided.transactions);
                self.enter(Phase::Publishing);
            }
            Kind::CommittedDatabase(database) => {
                let decided = self.decision.keys().map(|&destination| destination as usize).collect();
                self.landed.extend(self.by_database(decided).remove(&(database as usize)).unwrap_or_default());
                self.committed.extend(self.transactions.remove_entry(&database));
                self.stop(|task| *task == Task::Hold(Holding::Transaction(database as usize)));
                self.retries.clear();
            }
            Kind::RolledBack(_) => {
                self.transactions.clear();
                self.roll_back();
                self.enter(if self.failed.is_none() { Phase::Pumping } else { Phase::Preparing });
            }
            Kind::Published(_) => self.publish(),
            Kind::Closed(_) => {
                self.closing().iter().for_each(|destination| _ = self.opened.remove(destination));
                self.earlier_loads.extend(std::mem::take(&mut self.committed).into_values().flat_map(|own| own.loads));
                (self.epoch, self.setbacks, self.consumed) = (self.epoch + 1, 0, BTreeSet::new());
                self.enter(Phase::Pumping);
            }
            Kind::Failed(failed) => {
                self.roll_back();
                (self.failed, self.ended, self.setbacks) = (Some(failed), None, 0);
                self.enter(if self.committing().is_empty() { Phase::Closing } else { Phase::Preparing });
            }
            Kind::Repeated(repeated) => self.begin_round(repeated),
            Kind::CancelAsked(_) => self.cancel_asked = true,
            Kind::Ended(mut status) => {
                if !self.keeps_staging() {
                    self.opened.clear();
                }
                if !status.resumable {
                    self.superseded =
                        Some(self.last_defining_fact + 1..self.next_fact - 1).filter(|facts| !facts.is_empty());
                    self.families.iter_mut().for_each(|splits| *splits = None);
                }
                self.spec.restarts = status.restarts;
                (self.kept, self.ended) = (std::mem::take(&mut status.kept), Some(status));
                self.enter(Phase::Ended);
            }
            Kind::ResumedMicros(now) => self.start_again(now),
            Kind::Moved(fact::Moved { from_name, part }) => {
                let part = part.unwrap_or_default();
                let outputs = self.kept.iter_mut().filter(|kept| kept.destination == part.destination);
                outputs
                    .flat_map(|kept| &mut kept.parts)
                    .filter(|old| old.name == from_name)
                    .for_each(|old| old.clone_from(&part));
            }
            Kind::Expired(_) => self.enter(Phase::Expiring),
        }
    }

    /// The worker that found the chapters has seen that the job is valid with them.
    fn learn_chapters(&mut self, description: Option<&Description>) {
        let chapters = description.and_then(|description| description.chapters.clone());
        if let Some(Ok(job)) = chapters.map(|chapters| self.job.with_chapters(chapters.into())) {
            self.job.families = job.families;
            self.job.destinations.iter_mut().zip(job.destinations).for_each(|(known, bound)| known.name = bound.name);
        }
    }

    fn publish(&mut self) {
        for destination in self.decision.keys().map(|&destination| destination as usize).collect::<Vec<_>>() {
            self.landed.insert(destination);
            if let DestinationKind::Flight(name) = &self.job.destinations[destination].kind {
                let is_private = self.opened.get(&destination) == Some(&true);
                let kept = KeptOutput {
                    name: name.clone(),
                    destination: destination as u32,
                    schema: self.schema(destination),
                    is_private,
                    parts: self.pieces(destination).into_iter().filter(|piece| !is_bookmark(piece)).collect(),
                    staging: self.spec.staging(destination as u32),
                };
                self.kept.retain(|earlier| earlier.destination != kept.destination);
                self.kept.push(kept);
            }
        }
        self.enter(Phase::Closing);
    }

    fn start_again(&mut self, now: Micros) {
        self.spec.restarts += u32::from(!self.keeps_staging());
        (self.failed, self.ended, self.queued) = (None, None, now);
        // Only exception files were published by the failure, and they will be again.
        let again = self.epoch_destinations();
        let landed = std::mem::take(&mut self.landed).into_iter();
        self.landed =
            landed.filter(|&destination| !again.contains(&destination) || self.has_committed(destination)).collect();
        (self.setbacks, self.given_up) = Default::default();
        self.kept.retain(|kept| !again.contains(&(kept.destination as usize)));
        self.families.iter_mut().flatten().for_each(Splits::forget_unrecorded);
        self.doubts = self.epoch_families().map(|(family, _)| (family, Doubt::Resumed)).collect();
        (self.to_reopen, self.restaged) = (again, BTreeSet::new());
        self.enter(Phase::Pumping);
    }

    fn has_committed(&self, destination: usize) -> bool {
        self.database_of(destination).is_some_and(|database| self.committed.contains_key(&(database as u32)))
    }

    /// An attempt to open a destination is left to finish, or its staging could appear after the clearing up.
    fn enter(&mut self, phase: Phase) {
        let is_committing = matches!(phase, Phase::Preparing | Phase::Publishing);
        self.stop(|task| !(task.opens() || (is_committing && task.is_in_transaction())));
        self.done.clear();
        self.retries.clear();
        (self.phase, self.stalled_since) = (phase, None);
    }

    fn stop(&mut self, is_unwanted: impl Fn(&Task) -> bool) {
        self.stopped.extend(self.running.extract_if(.., |task, _| is_unwanted(task)).map(|(_, attempt)| attempt));
    }

    fn with_splits(&mut self, family: u32, change: impl FnOnce(&mut Splits)) {
        self.families.get_mut(family as usize).into_iter().flatten().next().map(change);
    }

    fn families_of_epoch(&self) -> &[usize] {
        self.job.epochs.get(self.epoch).map_or(&[], Vec::as_slice)
    }

    /// Those that have been described.
    fn epoch_families(&self) -> impl Iterator<Item = (usize, &Splits)> {
        self.families_of_epoch().iter().filter_map(|&family| Some((family, self.families[family].as_ref()?)))
    }

    fn is_last_epoch(&self) -> bool {
        self.epoch + 1 >= self.job.epochs.len()
    }

    /// The job's own exception file is among those of every epoch, since it takes rejects from all of them.
    fn epoch_destinations(&self) -> BTreeSet<usize> {
        let of_families =
            self.families_of_epoch().iter().flat_map(|&family| self.job.families[family].destinations.clone());
        of_families.chain(self.job.errors.filter(|errors| self.opened.contains_key(errors))).collect()
    }

    /// The destinations that the next decision publishes. After a failure, those are the exception files
    /// that have rejects.
    fn committing(&self) -> BTreeSet<usize> {
        let mut destinations = self.epoch_destinations();
        destinations.retain(|&destination| match &self.failed {
            Some(failed) => {
                // A resumed job replaces a file of rejects, but would add them to a table again.
                let may_resume =
                    failed.failure.clone().is_some_and(|failure| self.could_resume_after(Error::from(failure).kind));
                let is_spared = self
                    .database_of(destination)
                    .is_some_and(|database| may_resume || self.given_up.contains(&database));
                self.job.takes_rejects(destination)
                    && !failed.skips_rejects
                    && !is_spared
                    && !self.pieces(destination).is_empty()
            }
            None if self.is_exchange(destination) => false,
            None => self.job.errors != Some(destination) || self.is_last_epoch(),
        });
        destinations
    }

    fn is_exchange(&self, destination: usize) -> bool {
        matches!(self.job.destinations[destination].kind, DestinationKind::Exchange)
    }

    /// The destinations whose staging is done with once the epoch is published.
    fn closing(&self) -> BTreeSet<usize> {
        let exchanges = self.families_of_epoch().iter().flat_map(|&family| self.job.families[family].exchange);
        self.decision.keys().map(|&destination| destination as usize).chain(exchanges).collect()
    }

    /// The receipts whose pieces count. Of a cancelled job, only those of the epochs that have landed.
    fn staged(&self) -> impl Iterator<Item = &fact::Accepted> {
        let families = self.job.epochs.iter().take(self.epoch + usize::from(!self.is_cancelled())).flatten();
        families.flat_map(|&family| self.results(family))
    }

    /// In source order.
    fn pieces(&self, destination: usize) -> Vec<Piece> {
        let mut pieces: Vec<Piece> = self
            .staged()
            .map(receipt)
            .flat_map(|receipt| &receipt.pieces)
            .filter(|piece| piece.destination as usize == destination)
            .cloned()
            .collect();
        pieces.sort_by(|left, right| left.name.cmp(&right.name));
        pieces
    }

    fn schema(&self, destination: usize) -> Vec<u8> {
        let mut known =
            self.families.iter().flatten().filter_map(|splits| splits.description.schemas.get(&(destination as u32)));
        known.next().cloned().unwrap_or_default()
    }
}
