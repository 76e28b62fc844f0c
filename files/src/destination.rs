//! A `file:` destination: one file, or a folder of parts.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use rowpump_connector::{Bookmark, Destination, Encoder, Fault, Stage, Target};
use rowpump_job::{self as job, Result};

use crate::bookmark::Bookmarks;
use crate::compression;
use crate::format::{self, Format};
use crate::partition::{Keys, PartitionEncoder};
use crate::store::Store;
use crate::target::FileTarget;

pub struct FileDestination {
    pub file: job::File,
    pub append: bool,
    pub store: Arc<dyn Store>,
}

impl FileDestination {
    fn format(&self) -> &'static dyn Format {
        format::of(self.file.format.unwrap_or(job::Format::Parquet))
    }

    fn keys(&self, schema: &SchemaRef) -> Result<Keys> {
        Keys::find(&self.file.partition_by, schema)
    }
}

impl Destination for FileDestination {
    fn accepts(&self, schema: &SchemaRef) -> Result<()> {
        self.format().accepts(&self.file, &self.keys(schema)?.stored)
    }

    fn writes_text(&self) -> bool {
        self.format().writes_text(&self.file)
    }

    fn wants_small_pieces(&self) -> bool {
        !self.file.is_folder && self.file.format.is_some_and(|format| format.is_text())
    }

    fn refusals(&self, rows: &RecordBatch) -> Result<Vec<Fault>> {
        if self.file.partition_by.is_empty() {
            return self.format().refusals(&self.file, rows);
        }
        let keys = self.keys(rows.schema_ref())?;
        Ok([keys.refusals(rows)?, self.format().refusals(&self.file, &keys.without(rows)?)?].concat())
    }

    fn encoder(&self, schema: &SchemaRef, memory: usize, stage: Box<dyn Stage>) -> Result<Box<dyn Encoder>> {
        let (file, format, keys) = (self.file.clone(), self.format(), self.keys(schema)?);
        let stored = keys.stored.clone();
        let part = move |stage| format.encoder(&file, &stored, memory, compression::stage(file.compression, stage)?);
        match self.file.partition_by.is_empty() {
            true => part(stage),
            false => Ok(Box::new(PartitionEncoder::new(keys, Box::new(part), memory, stage))),
        }
    }

    fn target(&self) -> Result<Box<dyn Target>> {
        // Through a link, it is the file behind it that is replaced.
        let file = job::File { path: self.store.resolve(&self.file.path)?, ..self.file.clone() };
        Ok(Box::new(FileTarget { file, append: self.append, format: self.format(), store: self.store.clone() }))
    }

    fn bookmark(&self, key: &str) -> Result<Option<Bookmark>> {
        Bookmarks { store: self.store.as_ref(), folder: &self.file.path }.get(key)
    }

    fn store_bookmark(&self, bookmark: &Bookmark) -> Result<()> {
        Bookmarks { store: self.store.as_ref(), folder: &self.file.path }.replace(bookmark)
    }
}
