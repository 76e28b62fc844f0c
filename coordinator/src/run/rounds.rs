//! A job that follows a log begins again each time that it has committed, with nothing left over but its totals.

use rowpump_proto::fact::{self, Fact as Kind};
use rowpump_proto::{JobSpec, JobStatus, SetStatus, Tally};

use super::Run;
use crate::Micros;

const MOST_WORKERS_TALLIED: usize = 256;

impl Run {
    pub(super) fn repeat(&mut self, now: Micros) {
        let status = JobStatus { restarts: self.spec.restarts, ..self.status(now) };
        let totals = JobStatus { current_as_of_micros: status.current_as_of_micros.max(Some(self.as_of)), ..status };
        let (round, cancel_asked) = (self.spec.round + 1, self.cancel_asked);
        self.record(Kind::Repeated(fact::Repeated { round, totals: Some(totals), cancel_asked }));
    }

    pub(super) fn begin_round(&mut self, fact::Repeated { round, totals, cancel_asked }: fact::Repeated) {
        self.stop(|_| true);
        let (before, totals) = (std::mem::take(self), totals.unwrap_or_default());
        let (round_micros, restarts) = (totals.until_micros, totals.restarts);
        // The fact of the round before goes too.
        let first = before
            .superseded
            .map_or(before.last_defining_fact + u64::from(before.spec.round == 0), |facts| facts.start);
        *self = Self {
            queued: before.queued,
            next_fact: before.next_fact,
            last_defining_fact: before.next_fact - 1,
            superseded: Some(first..before.next_fact - 1),
            writes: before.writes,
            stopped: before.stopped,
            last_served: before.last_served,
            reject_samples: before.reject_samples,
            is_checked: true,
            cancel_asked,
            earlier: totals,
            ..Self::of(before.job, &JobSpec { round, round_micros, restarts, ..before.spec }, before.settings)
        };
    }

    /// What a set did in earlier rounds.
    pub(super) fn earlier_rounds(&self, set: &str) -> Option<&SetStatus> {
        self.earlier.sets.iter().find(|own| own.name == set)
    }

    pub(super) fn with_earlier_rounds(&self, mut status: JobStatus) -> JobStatus {
        status.sets.iter_mut().zip(&self.earlier.sets).for_each(|(set, earlier)| add(set, earlier));
        for earlier in &self.earlier.workers {
            match status.workers.iter_mut().find(|worker| worker.name == earlier.name) {
                Some(worker) => {
                    (worker.read, worker.written) = (worker.read + earlier.read, worker.written + earlier.written)
                }
                None => status.workers.push(earlier.clone()),
            }
        }
        // Workers come and go, and this is stored with each round.
        status.workers.truncate(if self.spec.round > 0 { MOST_WORKERS_TALLIED } else { usize::MAX });
        if !self.earlier.landed.is_empty() {
            status.landed.clone_from(&self.earlier.landed);
        }
        status
    }
}

fn add(set: &mut SetStatus, earlier: &SetStatus) {
    fn tallies(set: &mut SetStatus) -> impl Iterator<Item = &mut Tally> {
        set.outputs.iter_mut().chain(&mut set.written).chain(&mut set.exceptions)
    }
    set.read += earlier.read;
    set.errors += earlier.errors;
    set.dropped += earlier.dropped;
    set.ignored += earlier.ignored;
    set.flows.iter_mut().zip(&earlier.flows).for_each(|(rows, before)| *rows += before);
    tallies(set).zip(tallies(&mut earlier.clone())).for_each(|(tally, before)| tally.rows += before.rows);
}
