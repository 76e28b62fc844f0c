//! Files as sources and destinations: CSV, JSON, Parquet and Arrow, on a disk or in S3, and the kept `flight:` outputs.

mod arrow_ipc;
mod csv;
mod destination;
mod format;
mod json;
mod kept;
mod parquet;
mod per_row;
mod source;
mod store;
mod target;

use std::io::Read;
use std::path::{Path, PathBuf};

use rowpump_connector::{Connector, Destination, Source};
use rowpump_job::{self as job, DestinationKind, Error, Result};

pub use crate::csv::stream_encoder as csv_encoder;
pub use crate::kept::Kept;
use crate::store::{BlobReader, Stores};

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
            let (blob, mut bytes) = (store.open(&entry)?, vec![0; entry.size as usize]);
            BlobReader { blob: blob.clone(), offset: 0 }.read_exact(&mut bytes)?;
            blob.verify().map(|()| bytes)
        };
        Some(store.entry(path).and_then(|entry| entry.map(read).transpose()))
    }
}
