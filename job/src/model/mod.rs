//! A job that has passed every check that needs no data.

mod changes;
mod database;
mod file;
mod rowset;
mod script;
mod source;
mod step;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

pub use self::changes::*;
pub use self::database::*;
pub use self::file::*;
pub use self::rowset::*;
pub use self::script::*;
pub use self::source::*;
pub use self::step::*;
use crate::{JobText, Params, Place, Type};

#[derive(Debug, Clone, Default)]
pub struct Job {
    pub name: String,
    pub text: JobText,
    /// The job file's, where relative paths start.
    pub folder: PathBuf,
    pub params: Params,
    /// Its sources that name `tables`. Until those are listed, each has one set that stands for all of them.
    pub listings: Vec<Listing>,
    pub families: Vec<Family>,
    /// Indexes into `families`: the groups that commit together, in the order in which they run.
    pub epochs: Vec<Vec<usize>>,
    /// The destinations of all sets, exception files included.
    pub destinations: Vec<Destination>,
    /// The destination that takes the rejects of sets that have no `errors` of their own.
    pub errors: Option<usize>,
    pub max_errors: Option<ErrorLimit>,
}

impl Job {
    pub fn sets(&self) -> impl Iterator<Item = &Set> {
        self.families.iter().flat_map(|family| &family.sets)
    }

    /// The destination that takes a set's unread rejects.
    pub fn exception_file(&self, set: &Set) -> Option<usize> {
        set.errors.or(self.errors)
    }

    pub fn takes_rejects(&self, destination: usize) -> bool {
        self.sets().any(|set| self.exception_file(set) == Some(destination))
    }

    /// Whether one of the set's destinations has `queries` for its rows to choose from.
    pub fn has_queries(&self, set: &Set) -> bool {
        let mut databases = set.writes().filter_map(|(_, destination)| self.destinations[destination].database());
        databases.any(|database| matches!(database.effect, Effect::Queries(_)))
    }

    pub fn needs_listing(&self) -> bool {
        !self.listings.is_empty() && self.text.tables.is_empty()
    }

    /// The paths and tables that the job writes, each with whether others may add to it meanwhile.
    pub fn written_places(&self) -> Vec<(String, bool)> {
        let keepers: Vec<usize> = self.families.iter().flat_map(Family::incrementals).map(|own| own.keeper).collect();
        let places = self.destinations.iter().enumerate().filter_map(|(index, destination)| {
            let (place, adds) = match &destination.kind {
                DestinationKind::File { file, append, .. } => (file.tidied.display().to_string(), *append),
                DestinationKind::Database(database) => {
                    let (table, write) = database.table()?;
                    (format!("{table} in {}", database.connection.place()), write != WriteMode::Replace)
                }
                DestinationKind::Flight(name) if keepers.contains(&index) => (format!("{}/{name}", self.name), false),
                _ => return None,
            };
            Some((place, adds && !keepers.contains(&index)))
        });
        places.collect()
    }

    /// A place that both jobs write, such that they must not run at once.
    pub fn clash_with(&self, other: &Self) -> Option<String> {
        let theirs = other.written_places();
        let clashes = |(place, adds): &(String, bool)| {
            theirs.iter().any(|(found, also_adds)| found == place && !(*adds && *also_adds))
        };
        self.written_places().into_iter().find(clashes).map(|(place, _)| place)
    }
}

/// Sets that are pumped together: those that take the rowsets of the job's own `source`, or else one alone.
///
/// Finding a source's chapters can change its `sets`, but nothing else here.
#[derive(Debug, Clone, Default)]
pub struct Family {
    /// That of its set, or of its top rowset.
    pub name: String,
    /// Parents come before their children.
    pub sets: Vec<Set>,
    /// All that it sends rows to, its exception files and its exchange included, but none that discards.
    pub destinations: Vec<usize>,
    /// The destination for rows that wait for a later phase, if any may.
    pub exchange: Option<usize>,
}

impl Family {
    /// In the order of the job file, each with the index of its set.
    pub fn sources(&self) -> Vec<(usize, &Source)> {
        let sets = self.sets.iter().enumerate();
        let mut sources: Vec<_> =
            sets.flat_map(|(index, set)| set.sources.iter().map(move |source| (index, source))).collect();
        sources.sort_by_key(|(_, source)| source.number);
        sources
    }

    pub fn reads_database(&self) -> bool {
        self.sets.iter().flat_map(|set| &set.sources).any(|source| source.database().is_some())
    }

    pub fn incrementals(&self) -> impl Iterator<Item = &Incremental> {
        self.sets.iter().flat_map(|set| &set.sources).flat_map(|source| &source.incremental)
    }

    pub fn is_tree(&self) -> bool {
        self.sets.iter().any(|set| set.rowset.is_some())
    }

    /// The sets of a set's child rowsets.
    pub fn children(&self, set: usize) -> impl Iterator<Item = (usize, &Rowset)> {
        let rowsets = self.sets.iter().enumerate().filter_map(|(index, set)| Some((index, set.rowset.as_ref()?)));
        rowsets.filter(move |(_, rowset)| rowset.parent == Some(set))
    }
}

/// A TransformationSet: steps, with sources before them and destinations after them.
#[derive(Debug, Clone, Default)]
pub struct Set {
    pub name: String,
    /// Its own or its rowset's, and then those of its lookups. A chapter of a nested file has none.
    pub sources: Vec<Source>,
    /// Set if it takes a rowset of the job's own `source`.
    pub rowset: Option<Rowset>,
    /// Each step stands after those that it reads. Writing to a destination is a step too.
    pub steps: Vec<Step>,
    pub outputs: Vec<Output>,
    pub errors: Option<usize>,
    pub max_errors: Option<ErrorLimit>,
}

impl Set {
    /// The steps that write, each with the index of its destination.
    pub fn writes(&self) -> impl Iterator<Item = (&Step, usize)> {
        self.steps.iter().filter_map(|step| match step.kind {
            StepKind::Write(destination) | StepKind::Nest(destination) => Some((step, destination)),
            _ => None,
        })
    }

    /// All that can reject a row.
    pub fn components(&self) -> impl Iterator<Item = &Component> {
        self.sources.iter().map(|source| &source.component).chain(self.steps.iter().map(|step| &step.component))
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
#[derive(Debug, Clone, Default)]
pub struct Component {
    pub name: String,
    pub at: Place,
    /// Indexes into [`Set::outputs`].
    pub outputs: Range<usize>,
    pub error_output: usize,
    pub on_error: Disposition,
    pub on_truncation: Disposition,
}

impl Component {
    /// Whether this is one of its outputs, or its error output.
    pub fn has(&self, output: usize) -> bool {
        (self.outputs.start..=self.error_output).contains(&output)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Disposition {
    #[default]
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
pub struct Destination {
    pub name: String,
    pub at: Place,
    pub kind: DestinationKind,
    /// The labels that a worker needs to write it.
    pub workers: BTreeMap<String, String>,
}

impl Destination {
    pub fn database(&self) -> Option<&DatabaseDestination> {
        if let DestinationKind::Database(database) = &self.kind { Some(database) } else { None }
    }

    /// Whether it has `write: apply`.
    pub fn applies(&self) -> bool {
        self.database().is_some_and(DatabaseDestination::applies)
    }
}

#[derive(Debug, Clone)]
#[allow(clippy::large_enum_variant, reason = "a job has few, and they are never moved about")]
pub enum DestinationKind {
    File {
        file: File,
        append: bool,
        per_row: Option<FilePerRow>,
    },
    Database(DatabaseDestination),
    Flight(String),
    /// Holds rows from one phase to a later one, and is never published.
    Exchange,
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
            Self::Database(database) => database.fmt(formatter),
            Self::Flight(name) => write!(formatter, "flight: {name}"),
            Self::Exchange => formatter.write_str("rows between phases"),
            Self::Discard => formatter.write_str("discarded"),
        }
    }
}
