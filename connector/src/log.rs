//! A database's log of changes. One reader takes all of a job's tables from it.

use std::path::Path;
use std::time::Duration;

use rowpump_job::{Cdc, DatabaseDestination, DatabaseSource, Result};

use crate::{Bookmark, Snapshot};

pub trait Logs: Send + Sync {
    /// Reads whole transactions from the tables' positions on, and holds them for the sources. A table that has no
    /// position is held as it is at the end of those.
    fn read(&self, plan: &LogPlan, round: Round) -> Result<Box<dyn Snapshot>>;

    /// Lets the database forget what lies before the positions. Reading does so too.
    fn acknowledge(&self, plan: &LogPlan) -> Result<()>;

    /// For each table. Changes nothing.
    fn status(&self, plan: &LogPlan) -> Result<Vec<LogStatus>>;

    /// The position from which a table is emptied and copied again.
    fn fresh_start(&self, plan: &LogPlan) -> Result<String>;

    /// Removes all that the database keeps for the job. Returns the position that stands for none.
    fn detach(&self, plan: &LogPlan) -> Result<String>;

    /// Moves a position that a table keeps, with no rows.
    fn store(&self, keeper: &DatabaseDestination, bookmark: &Bookmark) -> Result<()>;
}

pub struct LogPlan<'a> {
    /// Is the same for each run of the job, and for no other job.
    pub owner: String,
    /// All in one database.
    pub tables: Vec<Logged<'a>>,
}

pub struct Logged<'a> {
    pub source: &'a DatabaseSource,
    pub cdc: &'a Cdc,
    pub position: Option<String>,
}

/// How much of a log to read for one commit.
pub struct Round<'a> {
    /// The id of the run.
    pub job: &'a str,
    /// How many may copy tables at once.
    pub readers: usize,
    /// A private folder, which may not exist yet.
    pub scratch: &'a Path,
    /// Set if another round will follow: how long to wait for a first change. Otherwise it reads to the log's end.
    pub patience: Option<Duration>,
    /// Fails once nobody waits for the round.
    pub go_on: &'a mut dyn FnMut() -> Result<()>,
}

#[derive(Default)]
pub struct LogStatus {
    /// The name under which the database knows the job.
    pub reader: String,
    /// As the database spells it. Unset if the next run starts afresh.
    pub position: Option<String>,
    /// How much log there is after that, of all tables, if the database can say.
    pub bytes_behind: Option<u64>,
    /// Why the next run would fail.
    pub problem: Option<String>,
}
