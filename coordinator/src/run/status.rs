//! A job's report.

use std::collections::BTreeMap;

use rowpump_job::{Error, Set};
use rowpump_proto::fact::Accepted;
use rowpump_proto::read::Purpose;
use rowpump_proto::{Counts, JobStatus, SetStatus, State, Tally, WorkerTally};

use super::splits::receipt;
use super::{Phase, Run, Task};
use crate::Micros;

impl Run {
    /// All that a list of jobs shows.
    pub fn summary(&self, now: Micros) -> JobStatus {
        let state = match (&self.ended, self.phase) {
            (Some(status), _) => status.state(),
            (_, Phase::Pumping) if self.running.is_empty() && self.sets.iter().all(Option::is_none) => State::Queued,
            (_, Phase::Pumping) => State::Running,
            _ if self.failed.is_some() => State::Running,
            _ => State::Committing,
        };
        let retrying =
            self.retries.iter().max_by_key(|(_, retry)| retry.tries).filter(|(task, _)| !self.done.contains_key(task));
        let retrying =
            retrying.map(|(task, retry)| format!("{}: trying again after: {}", self.label(task), retry.cause));
        JobStatus {
            id: self.spec.id.clone(),
            name: self.ended.as_ref().map_or(&self.job.name, |status| &status.name).clone(),
            state: state.into(),
            submitted_micros: self.spec.submitted_micros,
            until_micros: self.ended.as_ref().map_or(now, |status| status.until_micros),
            failure: self.ended.as_ref().and_then(|status| status.failure.clone()),
            waiting: Some(self.waiting.clone())
                .filter(|reason| !reason.is_empty())
                .or(retrying)
                .filter(|_| !self.has_ended())
                .unwrap_or_default(),
            ..JobStatus::default()
        }
    }

    pub fn with_outputs(&self, now: Micros) -> JobStatus {
        JobStatus { kept: self.kept.clone(), ..self.summary(now) }
    }

    pub fn status(&self, now: Micros) -> JobStatus {
        if let Some(status) = &self.ended {
            return JobStatus { kept: self.kept.clone(), ..status.clone() };
        }
        let sizes =
            |set: usize| self.sets[set].iter().flat_map(|splits| &splits.description.splits).map(|split| split.size);
        let accepted_size = self.epoch_sets().flat_map(|(_, splits)| {
            splits.accepted().map(|accepted| splits.description.splits[accepted.split as usize].size)
        });
        JobStatus {
            sets: (0..self.sets.len()).map(|set| self.set_status(set)).collect(),
            workers: self.worker_tallies(),
            size: self.sets_of_epoch().iter().flat_map(|&set| sizes(set)).sum(),
            size_done: accepted_size.chain(self.running.values().map(|attempt| attempt.size_done)).sum(),
            landed: self
                .landed
                .iter()
                .map(|&destination| self.job.destinations[destination].kind.to_string())
                .collect(),
            ..self.with_outputs(now)
        }
    }

    pub(super) fn final_status(&self, now: Micros) -> JobStatus {
        let failure = self.failed.as_ref().and_then(|failed| failed.failure.clone());
        let state = match &failure {
            None => State::Succeeded,
            Some(_) if self.is_cancelled() => State::Cancelled,
            Some(_) => State::Failed,
        };
        let is_abandoned = self.failed.as_ref().is_some_and(|failed| failed.abandons_commit);
        let resumable =
            !is_abandoned && failure.clone().is_some_and(|failure| self.could_resume_after(Error::from(failure).kind));
        JobStatus {
            state: state.into(),
            failure,
            resumable,
            restarts: self.spec.restarts,
            waiting: String::new(),
            ..self.status(now)
        }
    }

    /// A set's receipts, and what its failing unit had done.
    fn results(&self, set: usize) -> impl Iterator<Item = &Accepted> {
        let partial =
            self.failed.iter().flat_map(|failed| &failed.partial).filter(move |partial| partial.set as usize == set);
        self.sets[set].iter().flat_map(|splits| splits.accepted()).chain(partial)
    }

    pub(super) fn counts(&self, set: usize) -> Counts {
        let mut total = Counts { outputs: vec![0; self.job.sets[set].outputs.len()], ..Counts::default() };
        for counts in self.results(set).flat_map(|result| &receipt(result).counts) {
            total.read += counts.read;
            total.errors += counts.errors;
            total.dropped += counts.dropped;
            total.ignored += counts.ignored;
            total.outputs.iter_mut().zip(&counts.outputs).for_each(|(total, rows)| *total += rows);
        }
        total
    }

    pub(super) fn staged_rows(&self, set: usize, destination: usize) -> u64 {
        let pieces = self.results(set).flat_map(|result| &receipt(result).pieces);
        pieces.filter(|piece| piece.destination as usize == destination).map(|piece| piece.rows).sum()
    }

    fn set_status(&self, index: usize) -> SetStatus {
        let (set, counts) = (&self.job.sets[index], self.counts(index));
        let is_undone =
            self.failed.is_some() && self.job.epochs.iter().skip(self.epoch).any(|sets| sets.contains(&index));
        let written = |destination: usize, from: &str, rows: u64| {
            let spec = &self.job.destinations[destination];
            let rows = if is_undone && !self.landed.contains(&destination) { 0 } else { rows };
            Tally { name: spec.name.clone(), rows, from: from.into(), place: spec.kind.to_string() }
        };
        let writes = set.writes().map(|(step, destination)| {
            written(
                destination,
                &set.outputs[step.input].name,
                counts.outputs[step.input] - counts.outputs[step.component.error_output],
            )
        });
        let outputs = set.outputs.iter().zip(&counts.outputs).filter(|(output, _)| output.reported);
        let pumping = self
            .running
            .iter()
            .filter(|(task, _)| matches!(task, Task::Read { set, purpose: Purpose::Pump, .. } if *set == index));
        SetStatus {
            name: set.name.clone(),
            read: counts.read + pumping.map(|(_, attempt)| attempt.rows_read).sum::<u64>(),
            errors: counts.errors,
            dropped: counts.dropped,
            ignored: counts.ignored,
            outputs: outputs
                .map(|(output, &rows)| Tally { name: output.name.clone(), rows, ..Tally::default() })
                .collect(),
            written: writes.collect(),
            exceptions: self.job.exception_file(set).map(|file| written(file, "errors", unread_rejects(set, &counts))),
        }
    }

    fn worker_tallies(&self) -> Vec<WorkerTally> {
        let mut tallies: BTreeMap<&str, (u64, u64)> = BTreeMap::new();
        for result in (0..self.sets.len()).flat_map(|set| self.results(set)) {
            tallies.entry(&result.worker).or_default().0 +=
                receipt(result).counts.as_ref().map_or(0, |counts| counts.read);
            receipt(result).pieces.iter().for_each(|piece| tallies.entry(&piece.worker).or_default().1 += piece.rows);
        }
        tallies.into_iter().map(|(name, (read, written))| WorkerTally { name: name.into(), read, written }).collect()
    }
}

/// The rejects that are bound for the exception file.
pub fn unread_rejects(set: &Set, counts: &Counts) -> u64 {
    let components = std::iter::once(&set.source.component).chain(set.steps.iter().map(|step| &step.component));
    let unread =
        components.map(|component| component.error_output).filter(|&output| set.outputs[output].readers.is_empty());
    unread.map(|output| counts.outputs[output]).sum()
}
