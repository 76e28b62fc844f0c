//! Where a set's rows come from.

use std::fmt::{self, Display};
use std::ops::Range;
use std::path::PathBuf;

use crate::{Cdc, Column, Component, DatabaseSource, File, Format, Name, Place};

#[derive(Debug, Clone)]
pub struct Source {
    /// Counts the job's sources as they are written.
    pub number: usize,
    /// Whether a lookup reads it, so that its rows are not the set's.
    pub is_reference: bool,
    pub component: Component,
    pub kind: SourceKind,
    /// Also set if it reads a log.
    pub incremental: Option<Incremental>,
    pub cdc: Option<Cdc>,
}

#[derive(Debug, Clone)]
pub enum SourceKind {
    Files(FileSource),
    Database(DatabaseSource),
}

#[derive(Debug, Clone)]
pub struct FileSource {
    pub file: File,
    pub columns: Vec<Column>,
    pub allow_empty: bool,
    /// Whether its `on_error` is `ignore`, so that a short row is worth filling up.
    pub ignores_errors: bool,
    pub file_column: Option<Name>,
    /// The rows to read, counted from 0.
    pub rows: Range<u64>,
    /// The paths that the job writes after it has begun to read this, tidied.
    pub job_outputs: Vec<PathBuf>,
    /// Its `cdc`, if the files hold Debezium's events.
    pub cdc: Option<Box<Cdc>>,
}

/// Where the position is kept of a source that reads only what is new.
#[derive(Debug, Clone, Default)]
pub struct Incremental {
    pub at: Place,
    /// Names the job, the set, the source and the keeper. Positions are stored under it, so it never changes.
    pub key: String,
    /// The destination that commits the position with its rows.
    pub keeper: usize,
}

impl Incremental {
    /// How the name ends of a staged piece that holds no rows, but the position to publish with them.
    pub const PIECE_ENDING: &str = "-bookmark";
}

impl Source {
    pub const ALL_ROWS: Range<u64> = 0..u64::MAX;

    pub fn files(&self) -> Option<&FileSource> {
        if let SourceKind::Files(files) = &self.kind { Some(files) } else { None }
    }

    pub fn database(&self) -> Option<&DatabaseSource> {
        if let SourceKind::Database(database) = &self.kind { Some(database) } else { None }
    }

    pub fn at(&self) -> Place {
        match &self.kind {
            SourceKind::Files(files) => files.file.at,
            SourceKind::Database(database) => database.at,
        }
    }

    /// The rows to read, counted from 0.
    pub fn rows(&self) -> &Range<u64> {
        match &self.kind {
            SourceKind::Files(files) => &files.rows,
            SourceKind::Database(database) => &database.rows,
        }
    }

    /// Whether it is known to have no chapters without opening it.
    pub fn is_flat(&self) -> bool {
        self.files().is_none_or(|files| files.file.format.is_some_and(Format::is_flat))
    }

    /// As messages and error rows name it.
    pub fn shown(&self) -> String {
        self.files().map_or_else(|| self.kind.to_string(), |files| files.file.shown(&files.file.path))
    }
}

impl Display for SourceKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Files(files) => files.file.path.display().fmt(formatter),
            Self::Database(database) => database.fmt(formatter),
        }
    }
}
