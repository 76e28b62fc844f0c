//! The logs that a job reads, with the positions that its destinations keep.

use std::time::{Duration, Instant};

use rowpump_connector::{Round, Snapshot};
use rowpump_job::{DestinationKind, Job, Result, Source};
use rowpump_proto::{JobSpec, Snapshots};

use super::Watcher;
use super::hold::sources_of;
use crate::Engine;

/// A round ends after this even if nothing has changed, so that the position keeps up with the log.
const PATIENCE: Duration = Duration::from_secs(5);
/// While one log is waited for, another's changes wait too.
const PATIENCE_BESIDE_OTHERS: Duration = Duration::from_millis(200);
/// Each round adds a part to a folder, and readers do not like too many.
const PAUSE_BETWEEN_PARTS: Duration = Duration::from_secs(3);
const LOOK_UP_EVERY: Duration = Duration::from_millis(20);

impl Engine {
    /// `logs` is how many the job reads.
    pub(super) fn read_log(
        &self,
        job: &Job,
        spec: &JobSpec,
        sources: &[&Source],
        logs: usize,
        watcher: &mut Watcher,
    ) -> Result<Box<dyn Snapshot>> {
        let mut files = (0..job.destinations.len())
            .filter(|&own| matches!(job.destinations[own].kind, DestinationKind::File { .. }));
        let (pauses, began) = (spec.round > 0 && files.any(|own| !job.takes_rejects(own)), Instant::now());
        while pauses && began.elapsed() < PAUSE_BETWEEN_PARTS / logs as u32 {
            watcher.report(0, 0)?;
            std::thread::sleep(LOOK_UP_EVERY);
        }
        let round = Round {
            job: &spec.id,
            readers: self.threads,
            scratch: &self.scratch,
            patience: job.follows().then_some(if logs > 1 { PATIENCE_BESIDE_OTHERS } else { PATIENCE }),
            go_on: &mut || watcher.report(0, 0),
        };
        self.registry.logs()?.read(&self.registry.log_plan(job, sources)?, round)
    }

    pub(super) fn acknowledge(&self, job: &Job, order: &Snapshots) -> Result<()> {
        let Some(logs) = self.registry.databases()?.logs() else { return Ok(()) };
        let mut logged = sources_of(job, order)?.into_values().filter(|sources| sources[0].log().is_some());
        logged.try_for_each(|sources| logs.acknowledge(&self.registry.log_plan(job, &sources)?))
    }
}
