//! What a job wants done next, and the unit that does it.

use std::collections::{BTreeMap, BTreeSet};

use rowpump_job::DestinationKind;
use rowpump_proto::commit::Step;
use rowpump_proto::read::Purpose;
use rowpump_proto::unit::Work;
use rowpump_proto::{Commit, Describe, Move, Nothing, Piece, Read, Start, Unit, VERSION, WorkerInfo};

use super::splits::receipt;
use super::{Doubt, Phase, Run};
use crate::Micros;
use crate::roster::{Labels, Roster};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Task {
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
}

#[derive(Debug, Clone, Default)]
pub struct Attempt {
    pub name: String,
    pub worker: WorkerInfo,
    /// By destination: the workers that it sends pieces to.
    pub receivers: BTreeMap<usize, WorkerInfo>,
    pub reads: bool,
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
        if !self.is_checked && self.job.epochs.len() > 1 {
            return vec![Task::Check];
        }
        let beginning = self.beginning_tasks();
        if !beginning.is_empty() {
            return beginning;
        }
        let mut tasks: Vec<Task> = self
            .epoch_families()
            .filter(|(_, splits)| splits.is_ready_to_widen())
            .map(|(family, _)| Task::Widen { family })
            .collect();
        let mut of_families: Vec<_> = (self.epoch_families())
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
        let is_shelved = |destination: usize| {
            matches!(self.job.destinations[destination].kind, DestinationKind::Flight(_) | DestinationKind::Exchange)
        };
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
            ..Need::default()
        };
        match task {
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
            Task::Check => Work::Check(Nothing {}),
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
                Work::Read(Read {
                    family: family as u32,
                    purpose: purpose.into(),
                    layout: layout(family),
                    split: splits(family)
                        .map(|splits| splits.description.splits[split].bytes.clone())
                        .unwrap_or_default(),
                    start: attempt.start,
                    // Names sort in source order.
                    piece: format!("{family:04}-{split:08}-{}", attempt.name),
                    receivers: attempt
                        .receivers
                        .iter()
                        .map(|(&destination, worker)| (destination as u32, worker.url.clone()))
                        .collect(),
                    ..self.exchanged(family, split, roster)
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
        };
        self.running.insert(task, attempt);
        unit
    }

    /// The part of a read that says what earlier phases have left for it, and where.
    fn exchanged(&self, family: usize, split: usize, roster: &Roster) -> Read {
        let (Some(exchange), Some(splits)) = (self.job.families[family].exchange, &self.families[family]) else {
            return Read::default();
        };
        let pieces = splits.before_phase_of(split).flat_map(|accepted| &receipt(accepted).pieces);
        let inputs: Vec<Piece> = pieces.filter(|piece| piece.destination as usize == exchange).cloned().collect();
        let holders = roster.present().filter(|_| self.opened.get(&exchange) == Some(&true));
        let helpers = roster.present().filter(|worker| self.settings.is_cluster && !worker.is_leaving());
        Read {
            inputs,
            holders: holders.map(|worker| (worker.info.name.clone(), worker.info.url.clone())).collect(),
            workers: helpers.map(|worker| worker.info.url.clone()).collect(),
            ..Read::default()
        }
    }

    fn commit(&self, destination: usize, step: Step, holder: Option<&str>) -> Commit {
        let mut commit = Commit { destination: destination as u32, step: step.into(), ..Commit::default() };
        match step {
            Step::Open => {}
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
            Task::Check => "checking the job".into(),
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
