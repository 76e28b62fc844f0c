//! The connectors that a worker has.

use std::io::Read;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use rowpump_job::{self as job, Error, Result};

use crate::{Destination, Piece, Source};

/// A family of sources and destinations. Each method returns `None` for what is another's.
pub trait Connector: Send + Sync {
    fn source(&self, _source: &job::Source) -> Option<Box<dyn Source>> {
        None
    }

    fn destination(&self, destination: &job::DestinationKind) -> Option<Box<dyn Destination>>;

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
}

#[derive(Clone)]
pub struct Registry {
    connectors: Vec<Arc<dyn Connector>>,
    pub outputs: Arc<dyn Shelf>,
    pub exchanges: Arc<dyn Shelf>,
}

impl Registry {
    pub fn new(outputs: Arc<dyn Shelf>, exchanges: Arc<dyn Shelf>) -> Self {
        Self { connectors: Vec::new(), outputs, exchanges }
    }

    pub fn with(mut self, connector: impl Connector + 'static) -> Self {
        self.connectors.push(Arc::new(connector));
        self
    }

    pub fn source(&self, source: &job::Source) -> Result<Box<dyn Source>> {
        let found = self.connectors.iter().find_map(|connector| connector.source(source));
        found.ok_or_else(|| Error::internal("no connector reads this source"))
    }

    pub fn content(&self, path: &Path, most: u64) -> Result<Option<Vec<u8>>> {
        let found = self.connectors.iter().find_map(|connector| connector.content(path, most));
        found.ok_or_else(|| Error::internal("no connector reads files"))?
    }

    pub fn destination(&self, destination: &job::DestinationKind) -> Result<Box<dyn Destination>> {
        let found = match destination {
            job::DestinationKind::Flight(_) => Some(self.outputs.destination()),
            job::DestinationKind::Exchange => Some(self.exchanges.destination()),
            _ => self.connectors.iter().find_map(|connector| connector.destination(destination)),
        };
        found.ok_or_else(|| Error::internal(format!("no connector writes {destination}")))
    }
}
