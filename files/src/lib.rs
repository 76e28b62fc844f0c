//! Files as sources and destinations: CSV, fixed-width text, workbooks, JSON, Parquet and Arrow, on a disk or in
//! S3, and the kept `flight:` outputs.

mod arrow_ipc;
mod bookmark;
mod compression;
mod csv;
mod destination;
mod fixed;
mod format;
mod json;
mod kept;
mod parquet;
mod partition;
mod per_row;
mod ribbon;
mod source;
mod store;
mod target;
mod xlsx;

use std::path::{Path, PathBuf};

use rowpump_connector::{Connector, Destination, Outset, Source};
use rowpump_job::{self as job, DestinationKind, Error, Result};

pub use crate::csv::stream_encoder as csv_encoder;
pub use crate::json::EventQueries;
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

    /// The path with its links followed. Fails if it is outside those folders.
    pub fn admit(&self, path: &Path) -> Result<PathBuf> {
        self.stores.of(path).resolve(path)
    }

    /// Cuts sources into splits of this size, instead of one chosen from the data and the threads.
    pub fn with_split_bytes(self, split_bytes: Option<u64>) -> Self {
        Self { split_bytes, ..self }
    }
}

impl Connector for Files {
    fn source(&self, source: &job::Source, outset: &Outset) -> Option<Box<dyn Source>> {
        let files = source.files()?;
        Some(Box::new(source::FileSource::new(files, self.stores.of(&files.file.path), self.split_bytes, outset)))
    }

    fn destination(&self, destination: &DestinationKind) -> Option<Box<dyn Destination>> {
        let DestinationKind::File { file, append, per_row } = destination else { return None };
        let store = self.stores.of(&file.path);
        Some(match per_row {
            Some(columns) => per_row::destination(file, columns, store),
            None => Box::new(destination::FileDestination { file: file.clone(), append: *append, store }),
        })
    }

    fn content(&self, path: &Path, most: u64) -> Option<Result<Option<Vec<u8>>>> {
        let store = self.stores.of(path);
        let read = |entry: store::Entry| {
            if entry.size > most {
                return Err(Error::data(format!(
                    "{} has {} bytes, and {most} are allowed",
                    path.display(),
                    entry.size
                )));
            }
            store::read_all(store.as_ref(), &entry)
        };
        Some(store.entry(path).and_then(|entry| entry.map(read).transpose()))
    }
}
