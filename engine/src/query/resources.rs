//! The threads, the memory and the disk that all of a process's queries share.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use tokio::runtime::{self, Handle, Runtime};

use super::memory::Budget;
use crate::Engine;

/// Evaluating a long expression recurses deeply.
const STACK_BYTES: usize = 32 << 20;
/// Each file that is being merged has a few batches in memory.
const MOST_FILES_MERGED: usize = 16;

pub struct Resources {
    /// Operators work for seconds without yielding, so they must not run where leases are kept and pings answered.
    pub operators: Runtime,
    /// The process's own runtime.
    pub messages: Handle,
    pub environment: Arc<RuntimeEnv>,
    pub budget: Arc<Budget>,
    _claim: File,
}

impl Resources {
    /// Made for the first query, so that a process that runs none pays nothing.
    pub fn of(engine: &Engine) -> Result<Arc<Self>> {
        static SHARED: Mutex<Option<Arc<Resources>>> = Mutex::new(None);
        let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
        match &*shared {
            Some(resources) => Ok(resources.clone()),
            None => Ok(shared.insert(Arc::new(Self::new(engine)?)).clone()),
        }
    }

    pub fn for_task(context: &TaskContext) -> Result<(Arc<Engine>, Arc<Self>)> {
        let engine = crate::unit_exec::engine_of(context)?;
        Self::of(&engine).map(|resources| (engine, resources))
    }

    fn new(engine: &Engine) -> Result<Self> {
        // Encoders may take half of the memory, and batches on their way need room too.
        let budget = Arc::new(Budget::new(engine.memory / 5 * 2));
        let (folder, claim) = claim_folder(&engine.scratch.join("queries"))?;
        let environment = RuntimeEnvBuilder::new()
            .with_memory_pool(budget.clone())
            .with_temp_file_path(folder)
            .with_max_temp_directory_size(u64::MAX)
            .with_max_spill_merge_fan_in(MOST_FILES_MERGED)
            .build_arc()?;
        let operators = runtime::Builder::new_multi_thread()
            .worker_threads(engine.threads)
            .thread_name("query")
            .thread_stack_size(STACK_BYTES)
            .enable_all()
            .build()?;
        Ok(Self { operators, messages: Handle::current(), environment, budget, _claim: claim })
    }
}

/// A new folder for spilled rows, and a lock that shows it to be in use. Those of ended processes are removed.
fn claim_folder(parent: &Path) -> io::Result<(PathBuf, File)> {
    fs::create_dir_all(parent)?;
    // Nobody must find the new folder before it is locked.
    let turn = File::open(parent)?;
    turn.lock()?;
    for other in fs::read_dir(parent)?.flatten() {
        if File::open(other.path()).is_ok_and(|folder| folder.try_lock().is_ok()) {
            fs::remove_dir_all(other.path())?;
        }
    }
    let folder = parent.join(uuid::Uuid::new_v4().to_string());
    fs::create_dir(&folder)?;
    let claim = File::open(&folder)?;
    claim.lock()?;
    Ok((folder, claim))
}
