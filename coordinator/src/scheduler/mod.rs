//! All jobs and all workers. It does no I/O and never looks at a clock.

mod drain;
mod gauges;
mod placement;

use std::collections::{BTreeMap, BTreeSet};

use rowpump_job::{Error, Result};
use rowpump_proto::{JobSpec, JobStatus, Unit, Update, WorkerInfo};

use crate::roster::Roster;
use crate::run::{Attempt, Run, Task};
use crate::store::{Log, Write};
use crate::{Micros, SECOND};

const MOST_UNFINISHED_JOBS: usize = 10_000;
/// How often jobs that have ended are looked at, to expire them.
const SWEEP_EVERY: Micros = SECOND;
const FIRST_SHUNNING: Micros = SECOND / 4;
const LONGEST_SHUNNING: Micros = 4 * SECOND;

#[derive(Debug, Clone, Copy, Default)]
pub struct Settings {
    /// Differs for each scheduler that ever reads the same logs. It keeps the names of attempts apart.
    pub term: i64,
    /// How long an ended job and its outputs are kept.
    pub retention: Micros,
    /// On a cluster, workers can differ and failed jobs can be resumed.
    pub is_cluster: bool,
}

/// What to do about the events since the last turn. The writes must be stored before the rest is done,
/// and before anybody is answered: that is what keeps a deposed leader from acting.
#[derive(Default)]
pub struct Turn {
    pub writes: Vec<Write>,
    /// The names of attempts to drop.
    pub stops: Vec<String>,
    pub starts: Vec<Dispatch>,
}

pub struct Dispatch {
    pub worker: WorkerInfo,
    pub unit: Unit,
}

#[derive(Default)]
pub struct Scheduler {
    settings: Settings,
    runs: BTreeMap<String, Run>,
    /// The jobs that may have something to do.
    awake: BTreeSet<String>,
    roster: Roster,
    /// By name: each running attempt's job and task.
    attempts: BTreeMap<String, (String, Task)>,
    attempts_made: u64,
    /// By incarnation: when a worker was last told to go.
    dismissed: BTreeMap<String, Micros>,
    last_queued: Micros,
    last_sweep: Micros,
    turn: Turn,
}

impl Scheduler {
    /// Takes up the jobs in `logs` where they were.
    pub fn new(settings: Settings, logs: Vec<Log>, workers: Vec<WorkerInfo>, now: Micros) -> Self {
        let runs: BTreeMap<String, Run> = logs
            .into_iter()
            .filter_map(|log| Run::replay(log, settings))
            .map(|run| (run.spec.id.clone(), run))
            .collect();
        let last_queued = runs.values().map(|run| run.queued).max().unwrap_or(0);
        let mut scheduler = Self { settings, runs, last_queued, ..Self::default() };
        scheduler.set_workers(workers, now);
        scheduler
    }

    pub fn submit(&mut self, spec: JobSpec, now: Micros) -> Result<JobStatus> {
        let id = spec.id.clone();
        if !(1..=64).contains(&id.len()) || !id.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') {
            return Err(Error::invalid("a job's id is up to 64 letters, digits and dashes"));
        }
        match self.runs.get(&id) {
            Some(known)
                if (&known.spec.path, &known.spec.text, &known.spec.params)
                    == (&spec.path, &spec.text, &spec.params) => {}
            Some(_) => return Err(Error::invalid(format!("another job has the id {id}"))),
            None if self.awake.len() >= MOST_UNFINISHED_JOBS
                && self.runs.values().filter(|run| !run.has_ended()).count() >= MOST_UNFINISHED_JOBS =>
            {
                return Err(Error::environment(format!("the queue is full, with {MOST_UNFINISHED_JOBS} jobs")));
            }
            None => {
                let run = Run::submit(
                    JobSpec {
                        submitted_micros: self.queue_time(now),
                        restarts: 0,
                        round: 0,
                        round_micros: 0,
                        listings: Vec::new(),
                        ..spec
                    },
                    self.settings,
                )?;
                self.runs.insert(id.clone(), run);
                self.awake.insert(id.clone());
            }
        }
        self.status(&id, now)
    }

    /// Later than any before it, whatever the clocks of earlier leaders said.
    fn queue_time(&mut self, now: Micros) -> Micros {
        self.last_queued = now.max(self.last_queued + 1);
        self.last_queued
    }

    pub fn status(&self, id: &str, now: Micros) -> Result<JobStatus> {
        Ok(self.runs[&self.find(id)?].status(now))
    }

    /// An id, or else the name of a job, which means its latest run.
    fn find(&self, id: &str) -> Result<String> {
        let by_id = self.runs.get(id).filter(|run| !run.has_expired());
        let found = by_id.or_else(|| self.latest_first().into_iter().find(|run| run.job.name == id));
        found
            .map(|run| run.spec.id.clone())
            .ok_or_else(|| Error::environment(format!("there is no job `{id}`; `rowpump jobs` lists them")))
    }

    fn latest_first(&self) -> Vec<&Run> {
        let mut runs: Vec<&Run> = self.runs.values().filter(|run| !run.has_expired()).collect();
        runs.sort_by_key(|run| std::cmp::Reverse(run.spec.submitted_micros));
        runs
    }

    /// Latest first, and without their counts.
    pub fn jobs(&self, with_outputs: bool, now: Micros) -> Vec<JobStatus> {
        self.latest_first()
            .into_iter()
            .map(|run| if with_outputs { run.with_outputs(now) } else { run.summary(now) })
            .collect()
    }

    pub fn cancel(&mut self, id: &str, now: Micros) -> Result<JobStatus> {
        self.change(id, now, |run| {
            run.cancel();
            Ok(())
        })
    }

    pub fn resume(&mut self, id: &str, now: Micros) -> Result<JobStatus> {
        let queued = self.queue_time(now);
        self.change(id, now, |run| run.resume(queued))
    }

    fn change(&mut self, id: &str, now: Micros, change: impl FnOnce(&mut Run) -> Result<()>) -> Result<JobStatus> {
        let id = self.find(id)?;
        self.runs.get_mut(&id).map_or(Ok(()), change)?;
        self.awake.insert(id.clone());
        self.status(&id, now)
    }

    /// Whether anything is left of a job, even if only to clear up.
    pub fn knows(&self, id: &str) -> bool {
        self.runs.contains_key(id)
    }

    /// Why a job's decision cannot be carried out at present.
    pub fn stuck_publishing(&self, id: &str) -> Option<String> {
        self.runs.get(id)?.stuck_publishing().map(String::from)
    }

    pub fn workers(&self) -> Vec<WorkerInfo> {
        self.roster
            .all()
            .map(|worker| WorkerInfo { running: worker.reads + worker.holds + worker.chores, ..worker.info.clone() })
            .collect()
    }

    pub fn set_workers(&mut self, workers: Vec<WorkerInfo>, now: Micros) {
        self.roster.replace(workers);
        let running = self.runs.values().flat_map(|run| run.running.values());
        let orphans = running.filter(|attempt| {
            !self.roster.is_present(&attempt.worker)
                || !attempt.receivers.values().all(|worker| self.roster.is_present(worker))
        });
        for (name, is_own_loss) in
            orphans.map(|attempt| (attempt.name.clone(), !self.roster.is_present(&attempt.worker))).collect::<Vec<_>>()
        {
            let receiver_left = rowpump_proto::Receipt {
                failure: Some(Error::passing("the worker that it was sending to has left").into()),
                ..Default::default()
            };
            let outcome = if is_own_loss {
                Err(Error::passing("it has left the cluster"))
            } else {
                Ok(Update { receipt: Some(receiver_left), ..Update::default() })
            };
            self.update(&name, outcome, now);
            self.turn.stops.push(name);
        }
        self.dismissed.retain(|incarnation, _| self.roster.all().any(|worker| worker.info.incarnation == *incarnation));
        self.audit_all();
    }

    fn audit_all(&mut self) {
        self.runs.values_mut().for_each(|run| run.audit(&self.roster));
        self.awake.extend(self.runs.keys().cloned());
    }

    /// News of an attempt. An `Err` means that its worker or the link was lost. News of an attempt that is
    /// not running is late or repeated, and is dropped.
    pub fn update(&mut self, name: &str, update: Result<Update>, now: Micros) {
        let Some((run, task)) =
            self.attempts.get(name).and_then(|(job, task)| Some((self.runs.get_mut(job)?, task.clone())))
        else {
            return;
        };
        let Some(attempt) = run.running.get_mut(&task).filter(|attempt| attempt.name == name) else { return };
        let outcome = match update {
            Ok(Update { receipt: None, size_done, rows_read, held }) => {
                (attempt.has_begun, attempt.size_done, attempt.rows_read) = (true, size_done, rows_read);
                if attempt.held.is_none() && held.is_some() {
                    attempt.held = held;
                    run.hear_held(&task);
                }
                return;
            }
            other => other.map(|update| update.receipt.unwrap_or_default()),
        };
        if let Some(worker) = self.roster.get_mut(&attempt.worker) {
            worker.failures = if outcome.is_ok() { 0 } else { worker.failures + 1 };
            worker.shunned_until = if outcome.is_ok() {
                0
            } else {
                now + (FIRST_SHUNNING << worker.failures.min(16)).min(LONGEST_SHUNNING)
            };
        }
        if let Some(attempt) = run.finish(task, outcome, now) {
            if attempt
                .receivers
                .values()
                .chain([&attempt.worker])
                .any(|worker| self.roster.named(&worker.name).is_none_or(|now| now.is_leaving()))
            {
                run.audit(&self.roster);
            }
            self.release(&attempt);
        }
    }

    fn release(&mut self, attempt: &Attempt) {
        self.attempts.remove(&attempt.name);
        if let Some(worker) = self.roster.get_mut(&attempt.worker) {
            *worker.count_of(attempt) -= 1;
            worker.suspects -= u32::from(attempt.is_suspect);
        }
    }

    pub fn turn(&mut self, now: Micros) -> Turn {
        if (now - self.last_sweep).abs() >= SWEEP_EVERY {
            self.last_sweep = now;
            self.runs.values_mut().for_each(Run::compact);
            self.awake.extend(self.runs.keys().cloned());
        }
        self.settle(now);
        let busy = self.place_all(now);
        self.settle(now);
        self.awake.retain(|id| {
            self.runs.get(id).is_some_and(|run| !run.has_ended() || !run.running.is_empty() || busy.contains(id))
        });
        self.dismiss_drained(now);
        std::mem::take(&mut self.turn)
    }

    fn settle(&mut self, now: Micros) {
        let (mut stopped, mut gone) = (Vec::new(), Vec::new());
        for id in &self.awake {
            let Some(run) = self.runs.get_mut(id) else { continue };
            run.advance(&self.roster, now);
            self.turn.writes.extend(run.take_writes());
            stopped.extend(run.take_stopped());
            gone.extend(run.is_gone().then(|| id.clone()));
        }
        for attempt in stopped {
            self.release(&attempt);
            self.turn.starts.retain(|start| start.unit.attempt != attempt.name);
            self.turn.stops.push(attempt.name);
        }
        gone.iter().for_each(|id| drop(self.runs.remove(id)));
    }

    fn attempt_name(&mut self) -> String {
        self.attempts_made += 1;
        format!("{:x}-{}", self.settings.term, self.attempts_made)
    }
}
