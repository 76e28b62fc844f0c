//! A job's report.

use std::collections::BTreeMap;

use rowpump_job::{Error, Set, Step};
use rowpump_proto::fact::Accepted;
use rowpump_proto::read::Purpose;
use rowpump_proto::{Counts, JobStatus, SetStatus, State, Tally, WorkerTally, first_warnings};

use super::splits::receipt;
use super::{Phase, Run, Task};
use crate::Micros;

impl Run {
    /// All that a list of jobs shows.
    pub fn summary(&self, now: Micros) -> JobStatus {
        let state = match (&self.ended, self.phase) {
            (Some(status), _) => status.state(),
            (_, Phase::Pumping)
                if self.spec.round == 0 && self.running.is_empty() && self.families.iter().all(Option::is_none) =>
            {
                State::Queued
            }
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
            current_as_of_micros: self.job.follows().then(|| self.earlier.current_as_of_micros.unwrap_or(0)),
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
        let sizes = |family: usize| {
            self.families[family].iter().flat_map(|splits| &splits.description.splits).map(|split| split.size)
        };
        let accepted_size = self.epoch_families().flat_map(|(_, splits)| {
            splits.accepted().map(|accepted| splits.description.splits[accepted.split as usize].size)
        });
        self.with_earlier_rounds(JobStatus {
            sets: (0..self.families.len()).flat_map(|family| self.set_statuses(family)).collect(),
            workers: self.worker_tallies(),
            warnings: self.warnings(),
            size: self.families_of_epoch().iter().flat_map(|&family| sizes(family)).sum(),
            size_done: accepted_size.chain(self.running.values().map(|attempt| attempt.size_done)).sum(),
            landed: self
                .landed
                .iter()
                .map(|&destination| self.job.destinations[destination].kind.to_string())
                .collect(),
            ..self.with_outputs(now)
        })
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

    /// A family's receipts, what its failing unit had done, and what databases have refused.
    pub(super) fn results(&self, family: usize) -> impl Iterator<Item = &Accepted> {
        let partial = self.failed.iter().flat_map(|failed| &failed.partial);
        let accepted = self.families[family].iter().flat_map(|splits| splits.accepted());
        accepted.chain(partial.chain(self.loads()).filter(move |partial| partial.family as usize == family))
    }

    /// For each of the family's sets.
    pub(super) fn counts(&self, family: usize) -> Vec<Counts> {
        let nothing = |set: &Set| Counts { outputs: vec![0; set.outputs.len()], ..Counts::default() };
        let mut totals: Vec<Counts> = self.job.families[family].sets.iter().map(nothing).collect();
        for result in self.results(family) {
            for (total, counts) in totals.iter_mut().zip(&receipt(result).counts) {
                total.read += counts.read;
                total.errors += counts.errors;
                total.dropped += counts.dropped;
                total.ignored += counts.ignored;
                total.outputs.iter_mut().zip(&counts.outputs).for_each(|(total, rows)| *total += rows);
            }
        }
        totals
    }

    /// Less those that their database has refused.
    pub(super) fn staged_rows(&self, family: usize, destination: usize) -> u64 {
        let pieces = self.results(family).flat_map(|result| &receipt(result).pieces);
        let refused = self.results(family).filter_map(|result| receipt(result).refused.get(&(destination as u32)));
        let staged: u64 =
            pieces.filter(|piece| piece.destination as usize == destination).map(|piece| piece.rows).sum();
        staged - refused.sum::<u64>()
    }

    fn set_statuses(&self, family: usize) -> Vec<SetStatus> {
        let is_undone =
            self.failed.is_some() && self.job.epochs.iter().skip(self.epoch).any(|later| later.contains(&family));
        let sets = self.job.families[family].sets.iter().zip(self.counts(family));
        let mut statuses: Vec<_> = sets.map(|(set, counts)| self.set_status(set, &counts, is_undone)).collect();
        // A running unit does not say which set its rows are for.
        let pumping = (self.running.iter())
            .filter(|(task, _)| matches!(task, Task::Read { family: of, purpose: Purpose::Pump, .. } if *of == family));
        statuses[0].read += pumping.map(|(_, attempt)| attempt.rows_read).sum::<u64>();
        statuses
    }

    fn set_status(&self, set: &Set, counts: &Counts, is_undone: bool) -> SetStatus {
        let tally = |name: &str, destination: usize, from: &str, rows: u64| {
            let rows = if is_undone && !self.landed.contains(&destination) { 0 } else { rows };
            let place = self.job.destinations[destination].kind.to_string();
            Tally { name: name.into(), rows, from: from.into(), place }
        };
        let writes = set.writes().map(|(step, destination)| {
            tally(&step.component.name, destination, &set.outputs[step.inputs[0]].name, written(step, counts))
        });
        let outputs = set.outputs.iter().zip(&counts.outputs).filter(|(output, _)| output.reported);
        let exceptions =
            |file: usize| tally(&self.job.destinations[file].name, file, "errors", unread_rejects(set, counts));
        SetStatus {
            name: set.name.clone(),
            read: counts.read,
            errors: counts.errors,
            dropped: counts.dropped,
            ignored: counts.ignored,
            outputs: outputs
                .map(|(output, &rows)| Tally { name: output.name.clone(), rows, ..Tally::default() })
                .collect(),
            written: writes.collect(),
            flows: counts.outputs.clone(),
            exceptions: self.job.exception_file(set).map(exceptions),
        }
    }

    fn warnings(&self) -> Vec<String> {
        let of_families = self.families.iter().flatten().flat_map(|splits| {
            let of_rows = splits.accepted().flat_map(|accepted| &receipt(accepted).warnings);
            splits.description.warnings.iter().chain(of_rows)
        });
        first_warnings(of_families.cloned())
    }

    fn worker_tallies(&self) -> Vec<WorkerTally> {
        let mut tallies: BTreeMap<&str, (u64, u64)> = BTreeMap::new();
        for result in (0..self.families.len()).flat_map(|family| self.results(family)) {
            tallies.entry(&result.worker).or_default().0 +=
                receipt(result).counts.iter().map(|counts| counts.read).sum::<u64>();
            let pieces = receipt(result).pieces.iter().filter(|piece| !self.is_exchange(piece.destination as usize));
            pieces.for_each(|piece| tallies.entry(&piece.worker).or_default().1 += piece.rows);
        }
        tallies.into_iter().map(|(name, (read, written))| WorkerTally { name: name.into(), read, written }).collect()
    }
}

/// The rows that a step that writes did not refuse.
pub fn written(step: &Step, counts: &Counts) -> u64 {
    counts.outputs[step.inputs[0]] - counts.outputs[step.component.error_output]
}

/// The rejects that are bound for the exception file.
pub fn unread_rejects(set: &Set, counts: &Counts) -> u64 {
    let error_outputs = set.components().map(|component| component.error_output);
    error_outputs.filter(|&output| set.outputs[output].readers.is_empty()).map(|output| counts.outputs[output]).sum()
}
