//! When a job moves from one phase to the next, and what it checks before it commits.

use std::collections::BTreeMap;

use rowpump_job::{Error, Result, Set};
use rowpump_proto::fact::{self, Fact as Kind};
use rowpump_proto::{Counts, Nothing, Piece};

use super::{Phase, Run, Task};
use crate::Micros;
use crate::roster::Roster;
use crate::store::Write;

impl Run {
    pub fn advance(&mut self, roster: &Roster, now: Micros) {
        loop {
            let before = (self.phase, self.next_fact);
            self.step(roster, now);
            if (self.phase, self.next_fact) == before {
                return;
            }
        }
    }

    /// Voids what is staged on workers that have gone or are going, while that can still be read again.
    pub fn audit(&mut self, roster: &Roster) {
        if matches!(self.phase, Phase::Pumping | Phase::Preparing)
            && self.failed.is_none()
            && self.opened.values().any(|&is_private| is_private)
        {
            let opened = self.opened.clone();
            let is_safe = |piece: &Piece| {
                roster
                    .named(&piece.worker)
                    .is_some_and(|holder| holder.info.incarnation == piece.incarnation && !holder.is_leaving())
            };
            self.void(|piece| opened.get(&(piece.destination as usize)) == Some(&true) && !is_safe(piece));
        }
    }

    fn step(&mut self, roster: &Roster, now: Micros) {
        match self.phase {
            Phase::Pumping => self.judge_pumping(roster),
            Phase::Ended
                if self.ended.as_ref().is_some_and(|status| now - status.until_micros >= self.settings.retention) =>
            {
                self.record(Kind::Expired(Nothing {}));
            }
            Phase::Ended | Phase::Gone => {}
            _ if self.running.keys().any(Task::opens)
                || !self.commit_tasks(roster).iter().all(|task| self.done.contains_key(task)) => {}
            Phase::Preparing => self.decide(),
            Phase::Publishing => match self.unpublishable.take() {
                Some(error) => self.abandon(error),
                None => self.record(Kind::Published(Nothing {})),
            },
            Phase::Closing if self.failed.is_none() && !self.is_last_epoch() => self.record(Kind::Closed(Nothing {})),
            Phase::Closing => self.record(Kind::Ended(self.final_status(now))),
            Phase::Expiring => {
                self.writes.push(Write::Forget { job: self.spec.id.clone(), facts: 0..u64::MAX });
                self.enter(Phase::Gone);
            }
        }
    }

    fn judge_pumping(&mut self, roster: &Roster) {
        if self.cancel_asked {
            return self.fail(Error::cancelled(), None);
        }
        let failure = self.epoch_sets().find_map(|(_, splits)| splits.failure()).cloned();
        if let Some(mut partial) = failure {
            let receipt = partial.receipt.get_or_insert_default();
            receipt.first_reject.clear();
            return self.fail(receipt.failure.take().unwrap_or_default().into(), Some(partial));
        }
        let is_finished =
            self.epoch_sets().all(|(_, splits)| splits.is_finished()) && self.beginning_tasks().is_empty();
        match self.check_rejects(is_finished).and_then(|()| if is_finished { self.check_balance() } else { Ok(()) }) {
            Err(error) => self.fail(error, None),
            Ok(()) if is_finished => {
                self.enter(Phase::Preparing);
                self.audit(roster);
            }
            Ok(()) => {}
        }
    }

    fn check_rejects(&self, is_finished: bool) -> Result<()> {
        let too_many = |cause: String| {
            Error::data(if self.first_reject.is_empty() {
                cause
            } else {
                format!("{cause}; one is {}", self.first_reject)
            })
        };
        // Under types that are still too narrow, rejects may not be real.
        let counted = |splits: &super::Splits| if splits.widenings.is_empty() { splits.errors } else { 0 };
        let read = |set: usize| is_finished.then(|| self.counts(set).read);
        for (index, splits) in self.epoch_sets() {
            let set = &self.job.sets[index];
            let in_set = |cause| too_many(cause).within(format!("set `{}`", set.name));
            set.max_errors.map_or(Ok(()), |limit| limit.check(counted(splits), read(index))).map_err(in_set)?;
            if is_finished
                && set.max_errors.or(self.job.max_errors).is_none()
                && splits.errors > 0
                && delivered(set, &self.counts(index)) == 0
            {
                return Err(in_set(format!(
                    "{} rows were rejected and none delivered (to allow that, set `max_errors`)",
                    splits.errors
                )));
            }
        }
        let (errors, all_read) = (self.sets.iter().flatten().map(counted).sum(), (0..self.sets.len()).map(read).sum());
        self.job.max_errors.map_or(Ok(()), |limit| limit.check(errors, all_read)).map_err(too_many)
    }

    /// The workers balance each step. This balances what the steps sent with what was staged.
    fn check_balance(&self) -> Result<()> {
        for (index, _) in self.epoch_sets() {
            let (set, counts) = (&self.job.sets[index], self.counts(index));
            let sent = set.writes().map(|(step, destination)| {
                (destination, counts.outputs[step.input] - counts.outputs[step.component.error_output])
            });
            let sent: BTreeMap<usize, u64> = sent
                .chain(self.job.exception_file(set).map(|file| (file, super::status::unread_rejects(set, &counts))))
                .collect();
            for destination in self.job.destinations_of(set) {
                let (sent, staged) = (sent[&destination], self.staged_rows(index, destination));
                if sent != staged {
                    return Err(Error::internal(format!(
                        "{sent} rows were sent to `{}` but {staged} were staged",
                        self.job.destinations[destination].name
                    )));
                }
            }
        }
        Ok(())
    }

    fn decide(&mut self) {
        let mut prepared: BTreeMap<u32, Vec<u8>> =
            self.committing().into_iter().map(|destination| (destination as u32, Vec::new())).collect();
        for (task, result) in std::mem::take(&mut self.done) {
            match (task, result) {
                (Task::Commit { destination, .. }, None) => drop(prepared.remove(&(destination as u32))),
                (Task::Commit { destination, .. }, Some(bytes)) => {
                    prepared.entry(destination as u32).and_modify(|known| *known = bytes);
                }
                _ => {}
            }
        }
        self.record(Kind::Decided(fact::Decided { prepared }));
    }

    fn abandon(&mut self, error: Error) {
        let published = self.done.iter().filter_map(|(task, result)| match task {
            Task::Commit { destination, .. } if result.is_some() => {
                Some(self.job.destinations[*destination].kind.to_string())
            }
            _ => None,
        });
        let published =
            published.reduce(|list, next| format!("{list}, {next}")).unwrap_or_else(|| "nothing else".into());
        let error = Error::data(format!("the commit cannot be finished: {error}. It has published {published}"));
        let failure = self.failed.take().and_then(|failed| failed.failure).or(Some(error.into()));
        self.record(Kind::Failed(fact::Failed {
            failure,
            partial: None,
            keeps_staging: false,
            skips_rejects: true,
            abandons_commit: true,
        }));
    }
}

/// The rows that reached a destination without ever having been an error.
fn delivered(set: &Set, counts: &Counts) -> u64 {
    let good_writes = set.writes().filter(|(step, _)| !set.outputs[step.input].carries_rejects);
    good_writes.map(|(step, _)| counts.outputs[step.input] - counts.outputs[step.component.error_output]).sum()
}
