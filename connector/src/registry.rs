//! The connectors that a worker has.

use std::io::Read;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use rowpump_job::{self as job, Error, Result};

use crate::{Bookmark, Databases, Destination, LogPlan, Logged, Logs, Outset, Piece, Source};

/// A family of sources and destinations. Each method returns `None` for what is another's.
pub trait Connector: Send + Sync {
    fn source(&self, _source: &job::Source, _outset: &Outset) -> Option<Box<dyn Source>> {
        None
    }

    fn destination(&self, _destination: &job::DestinationKind) -> Option<Box<dyn Destination>> {
        None
    }

    /// All of a file, or `Ok(None)` if there is no such file. Fails if it has more than `most` bytes.
    fn content(&self, _path: &Path, _most: u64) -> Option<Result<Option<Vec<u8>>>> {
        None
    }
}

/// Keeps `flight:` outputs or exchanges, and can hand their pieces back.
pub trait Shelf: Send + Sync {
    fn destination(&self) -> Box<dyn Destination>;

    /// Some of a piece's bytes. Fails unless all of the piece is there.
    fn fetch(&self, staging: &str, part: &Piece, range: Range<u64>) -> Result<Box<dyn Read + Send>>;

    fn discard(&self, staging: &str, piece: &str) -> Result<()>;
}

#[derive(Clone)]
pub struct Registry {
    connectors: Vec<Arc<dyn Connector>>,
    pub outputs: Arc<dyn Shelf>,
    pub exchanges: Arc<dyn Shelf>,
    databases: Option<Arc<dyn Databases>>,
}

impl Registry {
    pub fn new(outputs: Arc<dyn Shelf>, exchanges: Arc<dyn Shelf>) -> Self {
        Self { connectors: Vec::new(), outputs, exchanges, databases: None }
    }

    pub fn with(mut self, connector: impl Connector + 'static) -> Self {
        self.connectors.push(Arc::new(connector));
        self
    }

    pub fn with_databases(mut self, databases: impl Connector + Databases + 'static) -> Self {
        let databases = Arc::new(databases);
        self.connectors.push(databases.clone());
        Self { databases: Some(databases), ..self }
    }

    pub fn databases(&self) -> Result<&dyn Databases> {
        self.databases.as_deref().ok_or_else(|| Error::internal("no connector opens databases"))
    }

    pub fn bookmark(&self, keeper: &job::DestinationKind, key: &str) -> Result<Option<Bookmark>> {
        match keeper {
            job::DestinationKind::Database(database) => self.databases()?.bookmark(database, key),
            _ => self.destination(keeper)?.bookmark(key),
        }
    }

    pub fn logs(&self) -> Result<&dyn Logs> {
        self.databases()?.logs().ok_or_else(|| Error::internal("no connector reads logs"))
    }

    /// For a job's sources that read one log, with the positions that their keepers have now.
    pub fn log_plan<'a>(&self, job: &job::Job, sources: &[&'a job::Source]) -> Result<LogPlan<'a>> {
        let mut plan = LogPlan { owner: String::new(), tables: Vec::new() };
        for ((source, cdc), own) in sources.iter().filter_map(|source| source.log().zip(source.incremental.as_ref())) {
            let keeper = &job.destinations[own.keeper].kind;
            let place = match keeper {
                job::DestinationKind::Database(database) => format!("{database} in {}", database.connection.place()),
                other => other.to_string(),
            };
            plan.owner = if plan.tables.is_empty() { format!("{}, at {place}", own.key) } else { plan.owner };
            let position = self.bookmark(keeper, &own.key)?.map(|found| found.position).filter(|own| !own.is_empty());
            plan.tables.push(Logged { source, cdc, position });
        }
        Ok(plan)
    }

    /// Moves a position without any rows.
    pub fn store_bookmark(&self, keeper: &job::DestinationKind, bookmark: &Bookmark) -> Result<()> {
        match keeper {
            job::DestinationKind::Database(database) => self.logs()?.store(database, bookmark),
            _ => self.destination(keeper)?.store_bookmark(bookmark),
        }
    }

    pub fn source(&self, source: &job::Source, outset: &Outset) -> Result<Box<dyn Source>> {
        let found = self.connectors.iter().find_map(|connector| connector.source(source, outset));
        found.ok_or_else(|| Error::internal("no connector reads this source"))
    }

    pub fn content(&self, path: &Path, most: u64) -> Result<Option<Vec<u8>>> {
        let found = self.connectors.iter().find_map(|connector| connector.content(path, most));
        found.ok_or_else(|| Error::internal("no connector reads files"))?
    }

    pub fn destination(&self, destination: &job::DestinationKind) -> Result<Box<dyn Destination>> {
        let found = match destination {
            job::DestinationKind::Flight(_) => Some(self.outputs.destination()),
            job::DestinationKind::Exchange | job::DestinationKind::Database(_) => Some(self.exchanges.destination()),
            _ => self.connectors.iter().find_map(|connector| connector.destination(destination)),
        };
        found.ok_or_else(|| Error::internal(format!("no connector writes {destination}")))
    }
}
