//! What a job wants done next, and the unit that does it.

use std::collections::{BTreeMap, BTreeSet};

use rowpump_job::DestinationKind;
use rowpump_proto::commit::Step;
use rowpump_proto::read::Purpose;
use rowpump_proto::unit::Work;
use rowpump_proto::{Commit, Describe, Held, Move, Nothing, Piece, Read, Start, Unit, VERSION, WorkerInfo};

use super::splits::receipt;
use super::{Doubt, Phase, Run};
use crate::Micros;
use crate::roster::{Labels, Roster};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Task {
    ListTables,
    /// Look for mistakes in the sets of later epochs.
    Check,
    Describe {
        family: usize,
    },
    Compare {
        family: usize,
    },
    Widen {
        family: usize,
    },
    Read {
        family: usize,
        split: usize,
        purpose: Purpose,
    },
    /// `holder` is the one worker that can do it, for pieces that are private.
    Commit {
        destination: usize,
        step: Step,
        holder: Option<String>,
    },
    Move {
        destination: usize,
        part: String,
        holder: String,
    },
    /// It runs until it is stopped.
    Hold(Holding),
    Load {
        database: usize,
    },
    /// Commit a transaction or find out its fate; or else tidy up after it.
    Conclude {
        database: usize,
        tidies: bool,
    },
    Acknowledge,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Holding {
    Snapshots,
    /// In this database.
    Transaction(usize),
}

impl Task {
    fn moving(part: &Piece) -> Self {
        Self::Move { destination: part.destination as usize, part: part.name.clone(), holder: part.worker.clone() }
    }

    pub fn opens(&self) -> bool {
        matches!(self, Self::Commit { step: Step::Open, .. })
    }

    pub fn reads(&self) -> bool {
        matches!(self, Self::Read { .. })
    }

    /// Whether it keeps or uses a session that others may be waiting for, and so must not wait for them.
    pub fn holds(&self) -> bool {
        matches!(self, Self::Hold(_) | Self::Load { .. } | Self::Conclude { .. })
    }

    pub fn is_in_transaction(&self) -> bool {
        matches!(self, Self::Hold(Holding::Transaction(_)) | Self::Load { .. })
    }

    /// The one whose sources it looks at.
    pub fn family(&self) -> Option<usize> {
        match *self {
            Self::Describe { family }
            | Self::Compare { family }
            | Self::Widen { family }
            | Self::Read { family, .. } => Some(family),
            _ => None,
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Attempt {
    pub name: String,
    pub worker: WorkerInfo,
    /// By destination: the workers that it sends pieces to.
    pub receivers: BTreeMap<usize, WorkerInfo>,
    pub reads: bool,
    pub holds: bool,
    /// Set once it has what it is to hold.
    pub held: Option<Held>,
    pub is_suspect: bool,
    pub start: Option<Start>,
    /// Whether the worker has said that it began.
    pub has_begun: bool,
    pub size_done: u64,
    pub rows_read: u64,
}

/// Where a task can run.
#[derive(Default)]
pub struct Need<'a> {
    pub labels: Option<&'a Labels>,
    pub holder: Option<&'a str>,
    /// The destinations that it stages for, each with its labels.
    pub writes: Vec<(usize, &'a Labels)>,
    /// Whether the pieces must go to another worker than the one that runs it.
    pub hands_over: bool,
    pub rather_not: Option<&'a str>,
    /// Whether it would be the job's first to hold anything. Only that one waits for room.
    pub is_first_hold: bool,
    /// Whether it has lost a worker. Two such tasks never share one, so that the guilty one stands out.
    pub is_suspect: bool,
}

impl Run {
    /// The tasks that could start now, with at most `most_reads` that read.
    pub fn wanted(&self, roster: &Roster, most_reads: usize, now: Micros) -> Vec<Task> {
        let is_free = |task: &Task| {
            !self.running.contains_key(task) && self.retries.get(task).is_none_or(|retry| retry.not_before <= now)
        };
        let mut tasks = match self.phase {
            Phase::Pumping => self.pumping_tasks(most_reads, is_free),
            _ if self.running.keys().any(Task::opens) => Vec::new(),
            _ => self.commit_tasks(roster),
        };
        tasks.extend(self.moves(roster));
        tasks.retain(|task| is_free(task) && !self.done.contains_key(task));
        tasks
    }

    fn pumping_tasks(&self, most_reads: usize, is_free: impl Fn(&Task) -> bool) -> Vec<Task> {
        if self.job.needs_listing() {
            return vec![Task::ListTables];
        }
        if !self.is_checked && self.job.epochs.len() > 1 {
            return vec![Task::Check];
        }
        let beginning = self.beginning_tasks();
        if !beginning.is_empty() {
            return beginning;
        }
        let (mut tasks, paused) = self.streaming_tasks();
        let widened = self.epoch_families().filter(|(_, splits)| splits.is_ready_to_widen());
        tasks.extend(widened.map(|(family, _)| Task::Widen { family }));
        let mut of_families: Vec<_> = (self.epoch_families().filter(|&(family, _)| Some(family) != paused))
            .map(|(family, splits)| {
                let is_being_pumped =
                    move |split| self.running.contains_key(&Task::Read { family, split, purpose: Purpose::Pump });
                let work =
                    splits.work().filter(move |&(split, purpose)| purpose != Purpose::Probe || !is_being_pumped(split));
                work.map(move |(split, purpose)| Task::Read { family, split, purpose }).filter(&is_free).fuse()
            })
            .collect();
        // The families take turns.
        let rounds = std::iter::repeat_with(|| of_families.iter_mut().filter_map(Iterator::next).collect::<Vec<_>>());
        tasks.extend(rounds.take_while(|round| !round.is_empty()).flatten().take(most_reads));
        tasks
    }

    /// What must be done before any split is read.
    pub(super) fn beginning_tasks(&self) -> Vec<Task> {
        if self.lacks_snapshots() {
            return vec![Task::Hold(Holding::Snapshots)];
        }
        let describing: Vec<Task> = self
            .families_of_epoch()
            .iter()
            .filter(|&&family| self.families[family].is_none())
            .map(|&family| Task::Describe { family })
            .collect();
        if !describing.is_empty() {
            return describing;
        }
        let unopened = self
            .epoch_destinations()
            .into_iter()
            .filter(|destination| !self.opened.contains_key(destination) || self.to_reopen.contains(destination));
        unopened
            .map(|destination| Task::Commit { destination, step: Step::Open, holder: None })
            .chain(self.doubts.keys().map(|&family| Task::Compare { family }))
            .collect()
    }

    /// All of the phase's tasks, done or not.
    pub(super) fn commit_tasks(&self, roster: &Roster) -> Vec<Task> {
        let in_databases = match self.phase {
            Phase::Preparing => self.loading_tasks(),
            Phase::Publishing => Vec::from_iter(
                self.transactions
                    .keys()
                    .next()
                    .map(|&first| Task::Conclude { database: first as usize, tidies: false }),
            ),
            Phase::Closing => {
                let written =
                    if self.failed.is_none() { self.closing() } else { self.opened.keys().copied().collect() };
                let tidying =
                    self.by_database(written).into_keys().map(|database| Task::Conclude { database, tidies: true });
                // The next round would do it anyway.
                let is_last_read = self.failed.is_none() && !self.job.follows() && self.log_keepers().next().is_some();
                return tidying
                    .chain(is_last_read.then_some(Task::Acknowledge))
                    .chain(self.staging_tasks(roster))
                    .collect();
            }
            _ => Vec::new(),
        };
        if in_databases.is_empty() { self.staging_tasks(roster) } else { in_databases }
    }

    fn staging_tasks(&self, roster: &Roster) -> Vec<Task> {
        let is_shelved =
            |destination: usize| !matches!(self.job.destinations[destination].kind, DestinationKind::File { .. });
        let (step, destinations): (Step, BTreeSet<usize>) = match self.phase {
            Phase::Preparing => (Step::Prepare, self.committing()),
            Phase::Publishing => {
                (Step::Publish, self.decision.keys().map(|&destination| destination as usize).collect())
            }
            Phase::Closing if self.failed.is_none() => (Step::Close, self.closing()),
            // A destination may have been opened without the answer having come.
            Phase::Closing
                if !self.keeps_staging() && self.epoch_families().count() == self.families_of_epoch().len() =>
            {
                (Step::Close, self.epoch_destinations())
            }
            Phase::Closing if !self.keeps_staging() => (Step::Close, self.opened.keys().copied().collect()),
            // Late messages, or a closing that was given up, can have left something anywhere.
            Phase::Expiring => {
                (Step::Close, self.job.families.iter().flat_map(|family| family.destinations.clone()).collect())
            }
            _ => return Vec::new(),
        };
        let holders = |destination: usize| -> BTreeSet<Option<String>> {
            let is_private = self.opened.get(&destination) == Some(&true);
            let is_unknown = self.phase == Phase::Expiring && is_shelved(destination);
            let everywhere = || {
                roster
                    .present()
                    .filter(|worker| worker.has(&self.job.destinations[destination].workers))
                    .map(|worker| Some(worker.info.name.clone()))
            };
            match step {
                Step::Prepare if self.database_of(destination).is_some() => BTreeSet::new(),
                Step::Prepare if is_private => {
                    self.pieces(destination).into_iter().map(|piece| Some(piece.worker)).collect()
                }
                Step::Publish if is_private => BTreeSet::new(),
                Step::Close if is_private => everywhere().collect(),
                Step::Close if is_unknown => everywhere().chain([None]).collect(),
                // The job may have failed because only the worker that made the staging can see it.
                Step::Close if self.failed.is_some() => {
                    [None, self.openers.get(&destination).filter(|opener| roster.named(opener).is_some()).cloned()]
                        .into()
                }
                _ => [None].into(),
            }
        };
        destinations
            .into_iter()
            .flat_map(|destination| {
                holders(destination).into_iter().map(move |holder| Task::Commit { destination, step, holder })
            })
            .collect()
    }

    /// The kept parts on workers that are leaving, if there is anywhere for them to go.
    fn moves<'a>(&'a self, roster: &'a Roster) -> impl Iterator<Item = Task> {
        let movable = self.private_parts().filter(|(part, labels)| {
            roster.named(&part.worker).is_some_and(|holder| holder.is_leaving())
                && roster.staying(labels).next().is_some()
        });
        movable.map(|(part, _)| Task::moving(part))
    }

    /// Each with the labels of the workers that may keep it.
    pub fn private_parts(&self) -> impl Iterator<Item = (&Piece, &Labels)> {
        let outputs = self.kept.iter().filter(|kept| kept.is_private && !self.has_expired());
        outputs
            .flat_map(|kept| &kept.parts)
            .filter_map(|part| Some((part, &self.job.destinations.get(part.destination as usize)?.workers)))
    }

    /// Whether the job has something on a leaving worker that is still to be handed over.
    pub fn holds(&self, worker: &WorkerInfo, roster: &Roster) -> bool {
        let is_waiting = |(part, labels): (&Piece, &Labels)| {
            // One that is stopping goes whether or not anybody can take its parts.
            part.worker == worker.name
                && !self.done.contains_key(&Task::moving(part))
                && (!worker.stopping || roster.staying(labels).next().is_some())
        };
        let is_moving = self.private_parts().any(is_waiting);
        let is_staged_there = |(&destination, &is_private): (&usize, &bool)| {
            is_private && self.pieces(destination).iter().any(|piece| piece.worker == worker.name)
        };
        is_moving || (!self.has_ended() && self.opened.iter().any(is_staged_there))
    }

    pub fn need<'a>(&'a self, task: &'a Task) -> Need<'a> {
        let labelled = |destination: usize| (destination, &self.job.destinations[destination].workers);
        let retry = self.retries.get(task);
        let mut need = Need {
            rather_not: retry.map(|retry| retry.worker.as_str()),
            is_suspect: retry.is_some_and(|retry| !retry.lost.is_empty()),
            is_first_hold: matches!(task, Task::Hold(_)) && !self.running.keys().any(Task::holds),
            ..Need::default()
        };
        if let Some(family) = task.family().filter(|_| !matches!(task, Task::Compare { .. })) {
            need.holder = self.snapshot_holder(family);
            need.labels = self.job.families[family].incrementals().next().map(|own| labelled(own.keeper).1);
        }
        match task {
            &Task::Hold(Holding::Transaction(database)) | &Task::Conclude { database, tidies: true } => {
                need.labels = self.database_labels(database)
            }
            &Task::Load { database } | &Task::Conclude { database, .. } => {
                need.labels = self.database_labels(database);
                need.holder = self.held(Holding::Transaction(database)).map(|(_, worker)| worker);
                let staged_for = matches!(task, Task::Load { .. }).then(|| self.epoch_destinations());
                need.writes = staged_for.into_iter().flatten().map(labelled).collect();
            }
            Task::Hold(Holding::Snapshots) | Task::Acknowledge => {
                need.labels = self.log_keepers().map(|keeper| labelled(keeper).1).find(|labels| !labels.is_empty())
            }
            Task::Compare { family } => need.rather_not = self.doubts.get(family).and_then(Doubt::rather_not),
            Task::Read { family, purpose: Purpose::Pump, .. } => {
                need.writes = self.job.families[*family].destinations.iter().copied().map(labelled).collect()
            }
            Task::Commit { destination, step, holder } => {
                (need.labels, need.holder) = (Some(labelled(*destination).1), holder.as_deref());
                // A second worker finding the staging shows that the workers share the folder.
                if *step == Step::Prepare && retry.is_none() {
                    need.rather_not = self.openers.get(destination).map(String::as_str);
                }
            }
            Task::Move { destination, holder, .. } => {
                (need.holder, need.writes, need.hands_over) =
                    (Some(holder.as_str()), vec![labelled(*destination)], true)
            }
            _ => {}
        }
        need
    }

    /// Starts an attempt.
    pub fn begin(&mut self, task: Task, mut attempt: Attempt, roster: &Roster) -> Unit {
        let threads = roster.staying(&Labels::new()).map(|worker| worker.info.threads).sum();
        let splits = |family: usize| self.families[family].as_ref();
        let layout = |family: usize| splits(family).map(|splits| splits.description.layout.clone()).unwrap_or_default();
        let work = match task {
            Task::ListTables => Work::ListTables(Nothing {}),
            Task::Check => Work::Check(Nothing {}),
            Task::Hold(Holding::Snapshots) => Work::TakeSnapshots(self.snapshots_order()),
            Task::Acknowledge => Work::Acknowledge(self.snapshots_order()),
            Task::Hold(Holding::Transaction(database)) => Work::Begin(self.begin_order(database)),
            Task::Load { database } => Work::Load(self.load_order(database, &attempt, roster)),
            Task::Conclude { database, tidies } => Work::Conclude(self.conclude_order(database, tidies)),
            Task::Compare { family } => Work::CompareFamily(family as u32),
            Task::Describe { family } => {
                Work::Describe(Describe { family: family as u32, threads, ..Describe::default() })
            }
            Task::Widen { family } => {
                let widenings = splits(family).map(|splits| splits.widenings.clone()).unwrap_or_default();
                Work::Describe(Describe { family: family as u32, threads, layout: layout(family), widenings })
            }
            Task::Read { family, split, purpose } => {
                attempt.start = splits(family).and_then(|splits| splits.start(split));
                let bytes = splits(family).map(|splits| splits.description.splits[split].bytes.clone());
                let (inputs, holders, workers) = self.exchanged(family, split, roster);
                Work::Read(Read {
                    purpose: purpose.into(),
                    split: bytes.unwrap_or_default(),
                    start: attempt.start,
                    number: split as u32,
                    inputs,
                    holders,
                    workers,
                    ..self.read_order(family, &format!("{split:08}-{}", attempt.name), &attempt)
                })
            }
            Task::Commit { destination, step, ref holder } => {
                Work::Commit(self.commit(destination, step, holder.as_deref()))
            }
            Task::Move { destination, ref part, .. } => Work::Move(Move {
                part: self
                    .private_parts()
                    .map(|(kept, _)| kept)
                    .find(|kept| kept.destination as usize == destination && kept.name == *part)
                    .cloned(),
                receiver: attempt.receivers.get(&destination).map(|worker| worker.url.clone()).unwrap_or_default(),
            }),
        };
        let unit = Unit {
            job: Some(self.spec.clone()),
            attempt: attempt.name.clone(),
            version: VERSION.into(),
            work: Some(work),
            snapshots: self.held(Holding::Snapshots).map(|(held, _)| held.snapshots.clone()).unwrap_or_default(),
        };
        self.running.insert(task, attempt);
        unit
    }

    /// What any unit needs that takes rows through a family's sets. Names of pieces sort in source order.
    pub(super) fn read_order(&self, family: usize, piece: &str, attempt: &Attempt) -> Read {
        let stored =
            self.job.families[family].destinations.iter().filter_map(|index| self.storage.get_key_value(index));
        Read {
            family: family as u32,
            layout: self.families[family].as_ref().map(|splits| splits.description.layout.clone()).unwrap_or_default(),
            piece: format!("{family:04}-{piece}"),
            receivers: attempt.receivers.iter().map(|(&index, worker)| (index as u32, worker.url.clone())).collect(),
            storage: stored.map(|(&index, storage)| (index as u32, storage.clone())).collect(),
            ..Read::default()
        }
    }

    pub(super) fn holders(roster: &Roster) -> BTreeMap<String, String> {
        roster.present().map(|worker| (worker.info.name.clone(), worker.info.url.clone())).collect()
    }

    /// What earlier phases have left for a read, who holds that, and who may help with a query.
    fn exchanged(
        &self,
        family: usize,
        split: usize,
        roster: &Roster,
    ) -> (Vec<Piece>, BTreeMap<String, String>, Vec<String>) {
        let (Some(exchange), Some(splits)) = (self.job.families[family].exchange, &self.families[family]) else {
            return Default::default();
        };
        let pieces = splits.before_phase_of(split).flat_map(|accepted| &receipt(accepted).pieces);
        let inputs = pieces.filter(|piece| piece.destination as usize == exchange).cloned().collect();
        let holders = if self.opened.get(&exchange) == Some(&true) { Self::holders(roster) } else { BTreeMap::new() };
        let helpers = roster.present().filter(|worker| self.settings.is_cluster && !worker.is_leaving());
        (inputs, holders, helpers.map(|worker| worker.info.url.clone()).collect())
    }

    fn commit(&self, destination: usize, step: Step, holder: Option<&str>) -> Commit {
        let mut commit = Commit { destination: destination as u32, step: step.into(), ..Commit::default() };
        match step {
            Step::Open => commit.schema = self.schema(destination),
            Step::Prepare => {
                (commit.schema, commit.pieces) = (self.schema(destination), self.pieces(destination));
                commit.pieces.retain(|piece| holder.is_none_or(|holder| piece.worker == holder));
            }
            Step::Publish => commit.prepared = self.decision.get(&commit.destination).cloned().unwrap_or_default(),
            Step::Close if self.has_expired() => {}
            Step::Close => {
                commit.pieces = self
                    .kept
                    .iter()
                    .filter(|kept| kept.destination == commit.destination)
                    .flat_map(|kept| kept.parts.clone())
                    .collect()
            }
        }
        commit
    }

    /// A task as a message names it.
    pub(super) fn label(&self, task: &Task) -> String {
        let name = |family: usize| &self.job.families[family].name;
        match *task {
            Task::ListTables => "listing the tables".into(),
            Task::Check => "checking the job".into(),
            Task::Acknowledge => "acknowledging the log".into(),
            Task::Hold(Holding::Snapshots) if self.log_keepers().next().is_some() => "reading the log".into(),
            Task::Hold(Holding::Snapshots) => "taking a snapshot of the sources".into(),
            Task::Hold(Holding::Transaction(database)) | Task::Load { database } | Task::Conclude { database, .. } => {
                let mut databases = self.job.destinations.iter().filter_map(|destination| destination.database());
                let own = databases.find(|own| own.connection.number == database);
                format!("writing to `{}`", own.map_or("", |own| &own.connection.name))
            }
            Task::Describe { family } | Task::Compare { family } | Task::Widen { family } => {
                format!("set `{}`, describing its source", name(family))
            }
            Task::Read { family, split, .. } => {
                let label =
                    self.families[family].as_ref().map(|splits| splits.description.splits[split].label.as_str());
                format!("set `{}`, reading {}", name(family), label.unwrap_or_default())
            }
            Task::Commit { destination, step, .. } => format!(
                "destination `{}`, at `{}`",
                self.job.destinations[destination].name,
                step.as_str_name().to_lowercase()
            ),
            Task::Move { destination, .. } => format!("moving a part of `{}`", self.job.destinations[destination].name),
        }
    }
}
