//! PostgreSQL, MySQL and MariaDB, SQLite and SQL Server as sources and destinations.
//!
//! All that they have in common is written once, against a [`Session`](session::Session). A new kind of database
//! is a module that implements that, and a line in [`Endpoint::connect`].

mod blocking;
mod changes;
mod column;
mod dialect;
mod endpoint;
mod idle;
mod load;
mod mysql;
mod postgres;
mod secrets;
mod session;
mod snapshot;
mod source;
mod spelling;
mod sqlite;
mod sqlserver;
mod tables;
mod user_sql;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use arrow::datatypes::SchemaRef;
use rowpump_connector::{self as connector, Bookmark, Connector, Outset, Storage, TransactionPlan};
use rowpump_job::{self as job, Connection, DatabaseDestination, DatabaseSource, Listing, Result, TableName};

use crate::endpoint::Endpoint;
pub use crate::secrets::Secrets;

/// Says where a path leads, or fails if a job may not touch that file.
pub type Admit = Arc<dyn Fn(&Path) -> Result<PathBuf> + Send + Sync>;

/// The connector for `connection:`.
#[derive(Clone)]
pub struct Databases {
    secrets: Arc<Secrets>,
    admit: Admit,
    split_bytes: Option<u64>,
    snapshots: Arc<Held<snapshot::Pool>>,
    idle: Arc<idle::Idle>,
    spools: Arc<Held<changes::Spool>>,
    transactions: Arc<Held<load::Transaction>>,
}

impl Databases {
    /// Without `split_bytes`, the size of splits is chosen from the tables and the threads.
    pub fn new(secrets: Secrets, admit: Admit, split_bytes: Option<u64>) -> Self {
        // The clients bring two providers between them, and rustls will not choose.
        rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
        let (snapshots, idle, spools, transactions) = Default::default();
        Self { secrets: secrets.into(), admit, split_bytes, snapshots, idle, spools, transactions }
    }

    fn endpoint(&self, connection: &Connection) -> Result<Endpoint> {
        Endpoint::of(connection, &self.secrets, &self.admit)
    }
}

impl Connector for Databases {
    fn source(&self, source: &job::Source, outset: &Outset) -> Option<Box<dyn connector::Source>> {
        let table =
            source::Source { databases: self.clone(), spec: source.database()?.clone(), outset: outset.clone() };
        Some(match source.log() {
            Some((_, cdc)) => Box::new(changes::Source { table, cdc: cdc.clone() }),
            None => Box::new(table),
        })
    }
}

impl connector::Databases for Databases {
    fn list(&self, listing: &Listing) -> Result<Vec<TableName>> {
        tables::matching(self.endpoint(&listing.connection)?.connect()?.as_mut(), listing)
    }

    fn snapshot(&self, job: &str, sources: &[&DatabaseSource], readers: usize) -> Result<Box<dyn connector::Snapshot>> {
        snapshot::take(self, job, sources, readers)
    }

    fn logs(&self) -> Option<&dyn connector::Logs> {
        Some(self)
    }

    fn examine(&self, destination: &DatabaseDestination, schema: &SchemaRef) -> Result<Storage> {
        self.look(&destination.connection, |session| load::examine(session, destination, schema))
    }

    fn fitting(&self, destination: &DatabaseDestination, schema: &SchemaRef) -> Result<Option<connector::Fitting>> {
        load::fitting(&self.endpoint(&destination.connection)?, destination, schema)
    }

    fn bookmark(&self, keeper: &DatabaseDestination, key: &str) -> Result<Option<Bookmark>> {
        self.look(&keeper.connection, |session| {
            session.map_or(Ok(None), |own| load::ledger::bookmark(own, keeper, key))
        })
    }

    fn begin(&self, plan: TransactionPlan) -> Result<Arc<dyn connector::Transaction>> {
        let name = plan.name.clone();
        Ok(self.transactions.keep(name, load::Transaction::begin(self, plan)?))
    }

    fn transaction(&self, name: &str) -> Option<Arc<dyn connector::Transaction>> {
        Some(self.transactions.find(name)?)
    }

    fn has_committed(&self, first: &DatabaseDestination, job: &str, name: &str) -> Result<bool> {
        let session = load::take_over(&self.endpoint(&first.connection)?, job)?;
        session.map_or(Ok(false), |mut session| load::ledger::has_marker(session.as_mut(), first, name))
    }

    fn tidy(&self, first: &DatabaseDestination, job: &str, transactions: &[String]) -> Result<()> {
        let Some(mut session) = load::take_over(&self.endpoint(&first.connection)?, job)? else { return Ok(()) };
        session.shadows().map_or(Ok(()), |shadows| shadows.drop_all(&load::shadow_prefix(job)))?;
        load::ledger::forget_markers(session.as_mut(), first, transactions)
    }
}

/// What units on this worker hold, by name, so that its other units can use it for as long as they do.
struct Held<T>(Mutex<HashMap<String, Weak<T>>>);

impl<T> Default for Held<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Held<T> {
    fn keep(&self, name: String, held: T) -> Arc<T> {
        let (mut all, held) = (lock(&self.0), Arc::new(held));
        all.retain(|_, other| other.strong_count() > 0);
        all.insert(name, Arc::downgrade(&held));
        held
    }

    fn find(&self, name: &str) -> Option<Arc<T>> {
        lock(&self.0).get(name)?.upgrade()
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
