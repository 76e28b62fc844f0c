//! A job that has passed every check that needs no data.

mod file;
mod script;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

pub use self::file::*;
pub use self::script::*;
use crate::{Params, Place, Type};

/// The column that `cdc_split` routes by.
pub const OPERATION_COLUMN: &str = "__$operation";

#[derive(Debug, Clone, Default)]
pub struct Job {
    pub name: String,
    /// The job file's, where relative paths start.
    pub folder: PathBuf,
    pub params: Params,
    pub sets: Vec<Set>,
    /// Indexes into `sets`: the groups that commit together, in the order in which they run.
    pub epochs: Vec<Vec<usize>>,
    /// The destinations of all sets, exception files included.
    pub destinations: Vec<Destination>,
    /// The destination that takes the rejects of sets that have no `errors` of their own.
    pub errors: Option<usize>,
    pub max_errors: Option<ErrorLimit>,
}

impl Job {
    /// The destination that takes a set's unread rejects.
    pub fn exception_file(&self, set: &Set) -> Option<usize> {
        set.errors.or(self.errors)
    }

    /// The destinations that a set sends rows to, its exception file included.
    pub fn destinations_of<'a>(&'a self, set: &'a Set) -> impl Iterator<Item = usize> + 'a {
        let all = set.writes().map(|(_, destination)| destination).chain(self.exception_file(set));
        all.filter(|&destination| !matches!(self.destinations[destination].kind, DestinationKind::Discard))
    }

    /// The paths that the job writes, each with whether it only adds to what is there.
    pub fn written_paths(&self) -> impl Iterator<Item = (&Path, bool)> {
        self.destinations.iter().filter_map(|destination| match &destination.kind {
            DestinationKind::File { file, append, .. } => Some((file.tidied.as_path(), *append)),
            _ => None,
        })
    }

    /// A path that both jobs write, such that they must not run at once.
    pub fn clash_with(&self, other: &Self) -> Option<&Path> {
        let clashes = |(path, adds): &(&Path, bool)| {
            other.written_paths().any(|(found, also_adds)| found == *path && !(*adds && also_adds))
        };
        self.written_paths().find(clashes).map(|(path, _)| path)
    }
}

/// A TransformationSet: a tree of steps with a source at its root and destinations at its leaves.
#[derive(Debug, Clone)]
pub struct Set {
    pub name: String,
    pub source: Source,
    /// Each step stands after the one that it reads. Writing to a destination is a step too.
    pub steps: Vec<Step>,
    pub outputs: Vec<Output>,
    pub errors: Option<usize>,
    pub max_errors: Option<ErrorLimit>,
}

impl Set {
    /// The steps that write, each with the index of its destination.
    pub fn writes(&self) -> impl Iterator<Item = (&Step, usize)> {
        self.steps.iter().filter_map(|step| match step.kind {
            StepKind::Write(destination) => Some((step, destination)),
            _ => None,
        })
    }
}

#[derive(Debug, Clone)]
pub struct Output {
    /// `step` or `step.output`.
    pub name: String,
    /// The steps that read it.
    pub readers: Vec<usize>,
    /// Whether it is an error output, or lies downstream of one.
    pub carries_rejects: bool,
    /// Whether the job's author named it or writes it, and so wants its count.
    pub reported: bool,
}

/// What sources and steps have in common: a name, outputs, and a way with bad rows.
#[derive(Debug, Clone)]
pub struct Component {
    pub name: String,
    pub at: Place,
    /// Indexes into [`Set::outputs`].
    pub outputs: Range<usize>,
    pub error_output: usize,
    pub on_error: Disposition,
    pub on_truncation: Disposition,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Disposition {
    Fail,
    Redirect,
    Ignore,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ErrorLimit {
    Rows(u64),
    Percent(f64),
    Unlimited,
}

impl ErrorLimit {
    /// Fails if `errors` are too many. A percentage can be judged only once `all_read` is known.
    pub fn check(self, errors: u64, all_read: Option<u64>) -> Result<(), String> {
        match (self, all_read) {
            (Self::Rows(most), _) if errors > most => {
                Err(format!("more rows were rejected than `max_errors: {most}` allows"))
            }
            (Self::Percent(most), Some(read)) if errors as f64 * 100.0 > most * read as f64 => {
                Err(format!("{errors} of {read} rows were rejected, which is more than `max_errors: {most}%` allows"))
            }
            _ => Ok(()),
        }
    }
}

#[derive(Debug, Clone)]
pub struct Source {
    pub component: Component,
    pub file: File,
    pub columns: Vec<Column>,
    pub allow_empty: bool,
    pub file_column: Option<Name>,
    /// The rows to read, counted from 0.
    pub rows: Range<u64>,
    /// The paths that the job writes after it has begun to read this, tidied.
    pub job_outputs: Vec<PathBuf>,
}

impl Source {
    pub const ALL_ROWS: Range<u64> = 0..u64::MAX;
}

/// A name, and where the job file gives it.
#[derive(Debug, Clone)]
pub struct Name {
    pub text: String,
    pub at: Place,
}

#[derive(Debug, Clone)]
pub struct Column {
    pub name: Name,
    pub kind: Type,
    pub format: Option<String>,
    pub nullable: bool,
}

#[derive(Debug, Clone)]
pub struct Step {
    pub component: Component,
    /// An index into [`Set::outputs`].
    pub input: usize,
    pub kind: StepKind,
}

#[derive(Debug, Clone)]
pub enum StepKind {
    Derive(Vec<(Name, Expression)>),
    Convert(Vec<Column>),
    Select(Vec<Name>),
    Drop(Vec<Name>),
    Rename(Vec<(Name, Name)>),
    Filter(Expression),
    Split(Split),
    CdcSplit,
    Script(Script),
    /// An index into [`Job::destinations`].
    Write(usize),
}

impl StepKind {
    pub fn expressions(&self) -> Vec<&Expression> {
        match self {
            Self::Derive(columns) => columns.iter().map(|(_, expression)| expression).collect(),
            Self::Filter(condition) => vec![condition],
            Self::Split(split) => split.cases.iter().flat_map(|case| &case.when).collect(),
            _ => Vec::new(),
        }
    }
}

#[derive(Debug, Clone)]
pub struct Expression {
    pub sql: String,
    pub at: Place,
    /// Whether YAML took quotes off it, which its author may have meant for SQL.
    pub quoted: bool,
}

#[derive(Debug, Clone)]
pub struct Split {
    /// One for each of the step's outputs.
    pub cases: Vec<Case>,
    pub null_is_error: bool,
}

#[derive(Debug, Clone)]
pub struct Case {
    pub output: Name,
    pub group: u64,
    pub when: Option<Expression>,
}

#[derive(Debug, Clone)]
pub struct Destination {
    pub name: String,
    pub at: Place,
    pub kind: DestinationKind,
    /// The labels that a worker needs to write it.
    pub workers: BTreeMap<String, String>,
}

#[derive(Debug, Clone)]
pub enum DestinationKind {
    File { file: File, append: bool, per_row: Option<FilePerRow> },
    Flight(String),
    Discard,
}

/// The columns that give the name and the content of each row's own file.
#[derive(Debug, Clone)]
pub struct FilePerRow {
    pub name: Name,
    pub content: Name,
}

impl std::fmt::Display for DestinationKind {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::File { file, .. } => {
                write!(formatter, "{}{}", file.path.display(), if file.is_folder { "/" } else { "" })
            }
            Self::Flight(name) => write!(formatter, "flight: {name}"),
            Self::Discard => formatter.write_str("discarded"),
        }
    }
}
