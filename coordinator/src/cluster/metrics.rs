//! What Prometheus is told. Counters follow what the leader stores and sends, and gauges are read off its scheduler
//! at each scrape, so that the scheduler itself keeps no metrics.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use rowpump_job::Result;
use rowpump_proto::fact::{Described, Fact as Kind};
use rowpump_proto::{Fact, JobStatus, State, Update, WorkerInfo, failure};

use super::{Front, Role, state_name};
use crate::store::Store;
use crate::{Log, Micros, Runner, SECOND, Scheduler, Write};

/// A leader that has lost etcd does not answer, and that is when its metrics are wanted most.
const SCRAPE_PATIENCE: Duration = Duration::from_secs(2);
const ENDS: [State; 3] = [State::Succeeded, State::Failed, State::Cancelled];

type Label = [(&'static str, String); 1];

#[derive(Clone, Default)]
pub struct Counters {
    read_rows: Counter,
    read_bytes: Counter,
    rejected_rows: Counter,
    staged_bytes: Counter,
    written_rows: Counter,
    retries: Counter,
    ended_jobs: Family<Label, Counter>,
}

impl Counters {
    /// Counts the attempts that are lost, or fail in a way that may pass.
    pub fn runner(&self, runner: Runner) -> Runner {
        let retries = self.retries.clone();
        Arc::new(move |worker, unit| {
            let retries = retries.clone();
            let mut is_over = false;
            let count = move |update: &Result<Update>| {
                let receipt = update.as_ref().map(|update| update.receipt.as_ref());
                let may_pass = |receipt: &rowpump_proto::Receipt| {
                    receipt.failure.as_ref().is_some_and(|failure| failure.kind() == failure::Kind::Passing)
                };
                if !is_over && receipt.map_or(true, |receipt| receipt.is_some_and(may_pass)) {
                    retries.inc();
                }
                is_over |= !matches!(receipt, Ok(None));
            };
            runner(worker, unit).inspect(count).boxed()
        })
    }

    /// Counts the facts that are stored after those in `logs`.
    pub fn store<S: Store>(&self, store: S, logs: &[Log]) -> Counted<S> {
        let mut counted = Counted { store, counters: self.clone(), split_sizes: HashMap::new() };
        for log in logs {
            if let Some((_, Fact { fact: Some(Kind::Submitted(spec)) })) = log.first() {
                log.iter().flat_map(|(_, fact)| &fact.fact).for_each(|fact| counted.note_sizes(&spec.id, fact));
            }
        }
        counted
    }

    fn register(self, registry: &mut Registry) {
        // A rate needs to see a counter before it first rises.
        ENDS.iter().for_each(|&state| drop(self.ended_jobs.get_or_create(&[("state", state_name(state))])));
        registry.register("read_rows", "Rows read, as each split is accepted", self.read_rows);
        registry.register("read_bytes", "The sizes of those splits", self.read_bytes);
        registry.register("rejected_rows", "Rows that were errors", self.rejected_rows);
        registry.register("staged_bytes", "Bytes staged for destinations and for later phases", self.staged_bytes);
        registry.register("written_rows", "Rows committed to destinations, as each job ends", self.written_rows);
        registry.register("retries", "Attempts at units that were lost or failed for a passing reason", self.retries);
        registry.register("ended_jobs", "Jobs that have ended", self.ended_jobs);
    }
}

pub struct Counted<S> {
    store: S,
    counters: Counters,
    /// By job and family.
    split_sizes: HashMap<String, BTreeMap<u32, Vec<u64>>>,
}

impl<S> Counted<S> {
    fn note_sizes(&mut self, job: &str, fact: &Kind) {
        if let Kind::Described(described) | Kind::Widened(described) = fact
            && let Described { family, description: Some(description) } = described
            && !description.splits.is_empty()
        {
            let sizes = description.splits.iter().map(|split| split.size).collect();
            self.split_sizes.entry(job.into()).or_default().insert(*family, sizes);
        }
    }

    fn count(&self, job: &str, fact: &Kind) {
        let counters = &self.counters;
        match fact {
            Kind::Accepted(accepted) if let Some(receipt) = &accepted.receipt => {
                let sizes = self.split_sizes.get(job).and_then(|families| families.get(&accepted.family));
                counters
                    .read_bytes
                    .inc_by(sizes.and_then(|sizes| sizes.get(accepted.split as usize)).map_or(0, |size| *size));
                counters.read_rows.inc_by(receipt.counts.iter().map(|counts| counts.read).sum());
                counters.rejected_rows.inc_by(receipt.counts.iter().map(|counts| counts.errors).sum());
                counters.staged_bytes.inc_by(receipt.pieces.iter().map(|piece| piece.bytes).sum());
            }
            Kind::Decided(decided) => {
                let loads = decided.transactions.values().flat_map(|transaction| &transaction.loads);
                let refused = loads.flat_map(|load| &load.receipt).flat_map(|receipt| &receipt.counts);
                counters.rejected_rows.inc_by(refused.map(|counts| counts.errors).sum());
            }
            Kind::Ended(status) => {
                counters
                    .written_rows
                    .inc_by(status.sets.iter().flat_map(|set| &set.written).map(|tally| tally.rows).sum());
                counters.ended_jobs.get_or_create(&[("state", state_name(status.state()))]).inc();
            }
            _ => {}
        }
    }
}

impl<S: Store> Store for Counted<S> {
    async fn write(&mut self, writes: &[Write]) -> Result<()> {
        self.store.write(writes).await?;
        for write in writes {
            match write {
                Write::Append { job, fact, .. } if let Some(fact) = &fact.fact => {
                    self.note_sizes(job, fact);
                    self.count(job, fact);
                }
                Write::Append { .. } => {}
                Write::Forget { job, .. } => drop(self.split_sizes.remove(job)),
            }
        }
        Ok(())
    }
}

impl Front {
    /// Only the leader gives gauges, so that a sum over all coordinators is the cluster's.
    pub(super) async fn metrics(self, mut registry: Registry) -> Registry {
        self.counters.register(&mut registry);
        let role = self.role.borrow().clone();
        let gauges = match role {
            Some(Role::Leading(handle)) => {
                let read = handle.call(|scheduler, now| Ok(gauges(scheduler, now)));
                tokio::time::timeout(SCRAPE_PATIENCE, read).await.ok().and_then(Result::ok)
            }
            _ => None,
        };
        registry.register(
            "leader",
            "1 if this coordinator leads, and answers",
            ConstGauge::new(i64::from(gauges.is_some())),
        );
        gauges.into_iter().for_each(|register| register(&mut registry));
        registry
    }
}

fn labelled(label: &'static str, values: impl IntoIterator<Item = (String, i64)>) -> Family<Label, Gauge> {
    let family = Family::<Label, Gauge>::default();
    values.into_iter().for_each(|(name, value)| _ = family.get_or_create(&[(label, name)]).inc_by(value));
    family
}

/// Reads the scheduler, and leaves the rest of the work for another task.
fn gauges(scheduler: &Scheduler, now: Micros) -> impl FnOnce(&mut Registry) + use<> {
    let (backlog, jobs, workers) = (scheduler.backlog(now), scheduler.jobs(false, now), scheduler.workers());
    move |registry| {
        registry.register("waiting_units", "Units that wait for a thread", ConstGauge::new(backlog.waiting));
        registry.register("running_units", "Units that workers are doing", ConstGauge::new(backlog.running));
        worker_gauges(&workers, registry);
        job_gauges(&jobs, registry);
        lag_gauge(&jobs, now, registry);
    }
}

fn worker_gauges(workers: &[WorkerInfo], registry: &mut Registry) {
    let states = workers.iter().map(|worker| (worker.state().into(), 1)).chain([("ready".into(), 0)]);
    registry.register("workers", "Registered workers", labelled("state", states));
    let threads: u32 = workers.iter().filter(|worker| worker.takes_work()).map(|worker| worker.threads).sum();
    registry.register("threads", "The threads of the workers that are ready", ConstGauge::new(threads));
}

/// One that has yet to catch up is as far behind as it is old.
fn lag_gauge(jobs: &[JobStatus], now: Micros, registry: &mut Registry) {
    let (running, mut seen) = (jobs.iter().rev().filter(|job| !job.state().has_ended()), HashSet::new());
    let lag = |job: &JobStatus| {
        Some((job.name.clone(), (now - job.current_as_of_micros?.max(job.submitted_micros)) / SECOND))
    };
    let lags = running.filter(|job| seen.insert(&job.name)).filter_map(lag);
    registry.register(
        "change_lag_seconds",
        "How far a job that follows a log may be behind it",
        labelled("name", lags),
    );
}

/// `jobs` come latest first.
fn job_gauges(jobs: &[JobStatus], registry: &mut Registry) {
    let count = |state| (state_name(state), jobs.iter().filter(|job| job.state() == state).count() as i64);
    let unfinished = [State::Queued, State::Running, State::Committing].map(count);
    registry.register("jobs", "Jobs that have not ended", labelled("state", unfinished));
    let held = jobs.iter().filter(|job| !job.waiting.is_empty()).count();
    registry.register("held_jobs", "Jobs that wait for a worker, a retry or another job", ConstGauge::new(held));

    let latest = |states: &[State], value: fn(&JobStatus) -> i64| {
        let mut seen = HashSet::new();
        let latest = jobs.iter().filter(|job| states.contains(&job.state()) && seen.insert(&job.name));
        labelled("name", latest.map(|job| (job.name.clone(), value(job))))
    };
    let failed = latest(&[State::Succeeded, State::Failed], |job| (job.state() == State::Failed).into());
    registry.register("job_failed", "1 if a job has failed since it last succeeded", failed);
    let succeeded = latest(&[State::Succeeded], |job| job.until_micros / SECOND);
    registry.register("job_last_success_timestamp_seconds", "When a job last succeeded", succeeded);
}
