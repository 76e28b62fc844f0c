//! Files as sources and destinations: CSV and Parquet, on a disk or in S3, and the kept `flight:` outputs.

mod csv;
mod destination;
mod format;
mod kept;
mod parquet;
mod source;
mod store;
mod target;

use std::path::PathBuf;

use rowpump_connector::{Connector, Destination, Source};
use rowpump_job::{self as job, DestinationKind, Result};

pub use crate::csv::stream_encoder as csv_encoder;
pub use crate::kept::Kept;
use crate::store::Stores;

/// The connector for `file:`.
#[derive(Clone, Default)]
pub struct Files {
    stores: Stores,
    split_bytes: Option<u64>,
}

impl Files {
    /// Touches no local file outside these folders, wherever links lead.
    pub fn confined_to(folders: &[PathBuf]) -> Result<Self> {
        Ok(Self { stores: Stores::confined_to(folders)?, split_bytes: None })
    }

    /// Cuts sources into splits of this size, instead of one chosen from the data and the threads.
    pub fn with_split_bytes(self, split_bytes: Option<u64>) -> Self {
        Self { split_bytes, ..self }
    }
}

impl Connector for Files {
    fn source(&self, source: &job::Source) -> Option<Box<dyn Source>> {
        Some(Box::new(source::FileSource::new(source, self.stores.of(&source.file.path), self.split_bytes)))
    }

    fn destination(&self, destination: &DestinationKind) -> Option<Box<dyn Destination>> {
        let DestinationKind::File { file, append } = destination else { return None };
        let store = self.stores.of(&file.path);
        Some(Box::new(destination::FileDestination { file: file.clone(), append: *append, store }))
    }
}
