//! Does a job's units of work: describes sources, pumps rows through steps into staging, and takes
//! destinations through their commit.

mod changes;
mod distributed;
mod exchange;
mod expression;
mod inspect;
mod join;
mod kept;
mod keys;
mod plan;
mod pump;
mod query;
mod rows;
mod steps;
mod unit;
mod unit_exec;

use std::path::PathBuf;
use std::sync::Arc;

use rowpump_connector::{Registry, Stage};
use rowpump_job::Result;
use rowpump_proto::{Delivery, Links};
use tokio_util::sync::CancellationToken;

pub use self::distributed::{run_remotely, worker_routes};
pub use self::exchange::Tables;
pub use self::inspect::Inspection;
pub use self::kept::{StoredPart, read_part};
pub use self::unit::{LatestJob, Line, Survey, piece};

pub struct Engine {
    pub registry: Registry,
    pub threads: usize,
    /// For the whole process, in bytes.
    pub memory: usize,
    /// A private folder for what does not fit in memory. It may not exist yet.
    pub scratch: PathBuf,
    /// These are unset in a process that has no other workers.
    pub courier: Option<Arc<dyn Courier>>,
    pub links: Option<Links>,
    pub url: String,
    pub tables: Tables,
    /// Cancelled when the coordinator has taken all work off this worker and lets it go.
    pub dismissed: CancellationToken,
    pub line: Line,
    pub latest_job: LatestJob,
}

impl Engine {
    pub fn new(registry: Registry, threads: usize, memory: usize, scratch: PathBuf) -> Self {
        let (courier, links, url, tables, dismissed, line, latest_job) = Default::default();
        Self {
            registry,
            threads: threads.max(1),
            memory,
            scratch,
            courier,
            links,
            url,
            tables,
            dismissed,
            line,
            latest_job,
        }
    }

    /// What one unit may hold in its encoders, or of the rows that it joins.
    fn unit_memory(&self) -> usize {
        self.memory / 2 / self.threads
    }
}

/// Carries pieces to other workers.
pub trait Courier: Send + Sync {
    /// A stage on the worker at `url`. Writing to it blocks while that worker is behind.
    fn stage_at(&self, url: &str, delivery: Delivery) -> Result<Box<dyn Stage>>;
}
