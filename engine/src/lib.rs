//! Does a job's units of work: describes sources, pumps rows through steps into staging, and takes
//! destinations through their commit.

mod distributed;
mod expression;
mod inspect;
mod plan;
mod pump;
mod query;
mod steps;
mod unit;
mod unit_exec;

use std::sync::Arc;

use rowpump_connector::{Registry, Stage};
use rowpump_job::Result;
use rowpump_proto::Delivery;
use tokio_util::sync::CancellationToken;

pub use self::distributed::{run_remotely, worker_routes};
pub use self::inspect::{Inspection, SetInspection};
pub use self::unit::piece;

pub struct Engine {
    pub registry: Registry,
    /// What one unit may hold in its encoders, in bytes.
    pub unit_memory: usize,
    /// Unset in a process that has no other workers.
    pub courier: Option<Arc<dyn Courier>>,
    /// Cancelled when the coordinator has taken all work off this worker and lets it go.
    pub dismissed: CancellationToken,
}

impl Engine {
    /// `memory` is for the whole process, of which the encoders get half.
    pub fn new(registry: Registry, threads: usize, memory: usize) -> Self {
        Self { registry, unit_memory: memory / 2 / threads.max(1), courier: None, dismissed: CancellationToken::new() }
    }
}

/// Carries pieces to other workers.
pub trait Courier: Send + Sync {
    /// A stage on the worker at `url`. Writing to it blocks while that worker is behind.
    fn stage_at(&self, url: &str, delivery: Delivery) -> Result<Box<dyn Stage>>;
}
