//! The snapshots from which an epoch reads its databases. One unit holds them all, and nothing of that is
//! stored: rows read under a snapshot that is gone cannot be put together with any others.

use rowpump_job::Source;
use rowpump_proto::fact::Fact as Kind;
use rowpump_proto::{Held, Snapshots};

use super::{Holding, Run, Task};
use crate::roster::Roster;

const HOLD: Task = Task::Hold(Holding::Snapshots);

impl Run {
    /// What a unit holds, and on which worker, once it has said so.
    pub(super) fn held(&self, holding: Holding) -> Option<(&Held, &str)> {
        let attempt = self.running.get(&Task::Hold(holding))?;
        Some((attempt.held.as_ref()?, &attempt.worker.name))
    }

    pub(super) fn snapshot_families(&self) -> impl Iterator<Item = usize> {
        self.families_of_epoch().iter().copied().filter(|&family| self.job.families[family].reads_database())
    }

    pub(super) fn lacks_snapshots(&self) -> bool {
        let is_unread = |family: usize| self.families[family].as_ref().is_none_or(|splits| !splits.is_finished());
        self.held(Holding::Snapshots).is_none() && self.snapshot_families().any(is_unread)
    }

    /// The one worker that can read a family's sources, if others cannot.
    pub(super) fn snapshot_holder(&self, family: usize) -> Option<&str> {
        let (held, worker) = self.held(Holding::Snapshots)?;
        let sources = self.job.families[family].sets.iter().flat_map(|set| &set.sources);
        sources.filter_map(Source::snapshot_number).any(|number| held.private.contains(&number)).then_some(worker)
    }

    /// The destinations that keep the positions of the epoch's logs.
    pub(super) fn log_keepers(&self) -> impl Iterator<Item = usize> {
        let sources = self.snapshot_families().flat_map(|family| self.job.families[family].sources());
        sources.filter_map(|(_, source)| Some(source.log().and(source.incremental.as_ref())?.keeper))
    }

    pub(super) fn snapshots_order(&self) -> Snapshots {
        Snapshots { families: self.snapshot_families().map(|family| family as u32).collect() }
    }

    /// What is read on a worker that is leaving would only have to be read again.
    pub(super) fn audit_snapshots(&mut self, roster: &Roster) {
        let is_leaving = |worker: &str| roster.named(worker).is_none_or(|worker| worker.is_leaving());
        if self.held(Holding::Snapshots).is_some_and(|(held, worker)| !held.private.is_empty() && is_leaving(worker)) {
            self.stop(|task| *task == HOLD);
        }
    }

    /// Starts the reading of databases afresh if there is more to do, and nothing to do it from.
    pub(super) fn outdate(&mut self) {
        if !self.lacks_snapshots() {
            return;
        }
        let families: Vec<usize> = self.snapshot_families().collect();
        self.stop(|task| task.family().is_some_and(|family| families.contains(&family)));
        for family in families.into_iter().filter(|&family| self.families[family].is_some()).collect::<Vec<_>>() {
            if !self.committed.is_empty() && self.job.families[family].incrementals().next().is_some() {
                let cause = "a transaction was lost after another had committed, and so were the rows that it lacks";
                return self.fail(rowpump_job::Error::data(cause), None);
            }
            self.record(Kind::OutdatedFamily(family as u32));
        }
    }
}
