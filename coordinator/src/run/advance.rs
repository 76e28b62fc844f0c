//! When a job moves from one phase to the next, and what it checks before it commits.

use std::collections::BTreeMap;

use rowpump_job::{Error, Result, Set, StepKind};
use rowpump_proto::fact::{self, Fact as Kind};
use rowpump_proto::{Counts, Nothing, Piece};

use super::splits::receipt;
use super::status::{unread_rejects, written};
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
        self.audit_snapshots(roster);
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
            let finished = self.epoch_families().filter(|(_, splits)| splits.is_finished());
            let exchanges = finished.flat_map(|(family, _)| self.job.families[family].exchange);
            let spent: Vec<usize> =
                exchanges.chain(opened.keys().copied().filter(|&index| self.has_committed(index))).collect();
            let is_lost = |run: &Self, piece: &Piece| {
                let destination = piece.destination as usize;
                let is_needed =
                    !spent.contains(&destination) && !run.loading.values().any(|loading| loading.has(piece));
                let is_consumed = run.lost.contains(&(piece.destination, piece.name.clone()));
                opened.get(&destination) == Some(&true) && (is_consumed || !is_safe(piece)) && is_needed
            };
            let mut rejects =
                self.loading.values().flat_map(|loading| &loading.loads).flat_map(|load| &receipt(load).pieces);
            if rejects.any(|piece| is_lost(self, piece)) {
                self.roll_back();
            }
            self.void(is_lost);
        }
    }

    fn step(&mut self, roster: &Roster, now: Micros) {
        if std::mem::take(&mut self.is_audit_due) {
            self.audit(roster);
        }
        match self.phase {
            Phase::Pumping => self.judge_pumping(roster),
            Phase::Ended
                if self.ended.as_ref().is_some_and(|status| now - status.until_micros >= self.settings.retention) =>
            {
                self.record(Kind::Expired(Nothing {}));
            }
            Phase::Ended | Phase::Gone => {}
            Phase::Preparing if let Err(error) = self.check_loads() => self.fail(error, None),
            Phase::Preparing if !self.loading_tasks().is_empty() => {}
            _ if self.running.keys().any(Task::opens)
                || !self.commit_tasks(roster).iter().all(|task| self.done.contains_key(task)) => {}
            Phase::Preparing => self.decide(),
            Phase::Publishing if !self.transactions.is_empty() => {}
            Phase::Publishing => match self.unpublishable.take() {
                Some(error) => self.abandon(error),
                None => self.record(Kind::Published(Nothing {})),
            },
            Phase::Closing if self.failed.is_none() && !self.is_last_epoch() => self.record(Kind::Closed(Nothing {})),
            Phase::Closing if self.failed.is_none() && self.job.follows() => self.repeat(now),
            Phase::Closing => self.record(Kind::Ended(self.final_status(now))),
            Phase::Expiring => {
                self.writes.push(Write::Forget { job: self.spec.id.clone(), facts: 0..u64::MAX });
                self.enter(Phase::Gone);
            }
        }
    }

    fn judge_pumping(&mut self, roster: &Roster) {
        if self.cancel_asked && self.committed.is_empty() {
            return self.fail(Error::cancelled(), None);
        }
        self.outdate();
        if self.failed.is_some() {
            return;
        }
        let failure = self.epoch_families().find_map(|(_, splits)| splits.failure()).cloned();
        if let Some(mut partial) = failure {
            let receipt = partial.receipt.get_or_insert_default();
            receipt.first_reject.clear();
            return self.fail(receipt.failure.take().unwrap_or_default().into(), Some(partial));
        }
        let is_finished =
            self.epoch_families().all(|(_, splits)| splits.is_finished()) && self.beginning_tasks().is_empty();
        match self.check_rejects(is_finished).and_then(|()| if is_finished { self.check_balance() } else { Ok(()) }) {
            Err(error) => self.fail(error, None),
            Ok(()) if is_finished => {
                self.enter(Phase::Preparing);
                self.audit(roster);
            }
            Ok(()) => {}
        }
    }

    /// What databases have refused counts against the same limits.
    fn check_loads(&self) -> Result<()> {
        if self.failed.is_some() || self.loading.values().all(|loading| loading.loads.is_empty()) {
            return Ok(());
        }
        self.check_rejects(self.loading_tasks().is_empty()).and_then(|()| self.check_balance())
    }

    fn check_rejects(&self, is_finished: bool) -> Result<()> {
        let too_many = |cause: String| match self.reject_samples.first() {
            Some(first) => Error::data(format!("{cause}; one is {first}")),
            None => Error::data(cause),
        };
        // Under types that are still too narrow, rejects may not be real.
        let counted = self.families.iter().enumerate().filter_map(|(family, splits)| {
            splits.as_ref().filter(|splits| splits.widenings.is_empty()).map(|splits| (family, splits))
        });
        let (mut errors, mut all_read) = (0, is_finished.then_some(0));
        for (family, splits) in counted {
            let totals = if is_finished { self.counts(family) } else { Vec::new() };
            for (index, set) in self.job.families[family].sets.iter().enumerate() {
                let loads = self.loads().filter(|load| load.family as usize == family);
                let refused: u64 = loads.filter_map(|load| Some(receipt(load).counts.get(index)?.errors)).sum();
                let (rejected_before, read_before) =
                    self.earlier_rounds(&set.name).map_or((0, 0), |own| (own.errors, own.read));
                let (rejected, counts) =
                    (splits.errors.get(index).unwrap_or(&0) + refused + rejected_before, totals.get(index));
                let in_set = |cause| too_many(cause).within(format!("set `{}`", set.name));
                let read = counts.map(|counts| counts.read + read_before);
                set.max_errors.map_or(Ok(()), |limit| limit.check(rejected, read)).map_err(in_set)?;
                if let Some(cause) = counts
                    .filter(|_| set.max_errors.or(self.job.max_errors).is_none() && read_before == 0)
                    .and_then(|counts| all_rejected(set, counts))
                {
                    return Err(in_set(format!("{cause} (to allow that, set `max_errors`)")));
                }
                errors += rejected;
                all_read = all_read.zip(read).map(|(before, read)| before + read);
            }
        }
        self.job.max_errors.map_or(Ok(()), |limit| limit.check(errors, all_read)).map_err(too_many)
    }

    /// The workers balance each step. This balances what the steps sent with what was staged.
    fn check_balance(&self) -> Result<()> {
        for (index, _) in self.epoch_families() {
            let family = &self.job.families[index];
            let mut sent: BTreeMap<usize, u64> = BTreeMap::new();
            for (set, counts) in family.sets.iter().zip(self.counts(index)) {
                let writes = set.writes().filter(|(step, _)| matches!(step.kind, StepKind::Write(_)));
                let writes = writes.map(|(step, destination)| (destination, written(step, &counts)));
                let rejects = self.job.exception_file(set).map(|file| (file, unread_rejects(set, &counts)));
                writes.chain(rejects).for_each(|(destination, rows)| *sent.entry(destination).or_default() += rows);
            }
            for &destination in family.destinations.iter().filter(|&&destination| !self.is_exchange(destination)) {
                let (sent, staged) =
                    (sent.get(&destination).copied().unwrap_or(0), self.staged_rows(index, destination));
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
        let transactions = self.take_transactions();
        self.record(Kind::Decided(fact::Decided { prepared, transactions }));
    }

    fn abandon(&mut self, error: Error) {
        let published = self.done.iter().filter_map(|(task, result)| match task {
            Task::Commit { destination, .. } if result.is_some() => {
                Some(self.job.destinations[*destination].kind.to_string())
            }
            _ => None,
        });
        let tables = self.landed.iter().filter(|&&index| self.has_committed(index));
        let published = tables.map(|&index| self.job.destinations[index].kind.to_string()).chain(published);
        let published =
            published.reduce(|list, next| format!("{list}, {next}")).unwrap_or_else(|| "nothing else".into());
        let error = Error::data(format!("the commit cannot be finished: {error}. It has published {published}"));
        let failure = self.failed.take().and_then(|failed| failed.failure).or(Some(error.into()));
        self.record(Kind::Failed(fact::Failed {
            failure,
            partial: None,
            loads: Vec::new(),
            keeps_staging: false,
            skips_rejects: true,
            abandons_commit: true,
        }));
    }
}

fn all_rejected(set: &Set, counts: &Counts) -> Option<String> {
    if counts.errors > 0 && delivered(set, counts) == 0 {
        return Some(format!("{} rows were rejected and none delivered", counts.errors));
    }
    // Of a rowset's rows, only those whose parents were copied are counted on its output.
    let sources = set.sources.iter().filter(|source| source.is_reference || set.rowset.is_none());
    let mut components = sources.map(|source| &source.component);
    let spoilt =
        components.find(|source| counts.outputs[source.outputs.start] == 0 && counts.outputs[source.error_output] > 0);
    spoilt.filter(|_| set.sources.len() > 1).map(|source| format!("every row of `{}` was rejected", source.name))
}

/// The rows that reached a destination without ever having been an error. A set that only passes its rows
/// through to their children delivers them all.
fn delivered(set: &Set, counts: &Counts) -> u64 {
    let good_writes = set.writes().filter(|(step, _)| !set.outputs[step.inputs[0]].carries_rejects);
    if set.steps.is_empty() { counts.outputs[0] } else { good_writes.map(|(step, _)| written(step, counts)).sum() }
}
