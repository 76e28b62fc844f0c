//! From text to a [`Job`], noting every mistake on the way instead of stopping at the first.

mod binding;
mod changes;
mod connection;
mod database;
mod destination;
mod epochs;
mod family;
mod fields;
mod file;
mod incremental;
mod passwords;
mod scan;
mod script;
mod set;
mod shape;
mod source;
mod step;
mod tables;
mod tree;
mod wiring;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use self::fields::Reader;
pub use self::passwords::take_passwords;
use crate::yaml::{self, Value, Yaml};
use crate::{Chapter, DestinationKind, ErrorLimit, Job, Params, Place, Problem, Result, TableName, suggestion};

/// A job file and everything else that its meaning depends on.
#[derive(Debug, Clone, Default)]
pub struct JobText {
    /// Relative paths start at this file's folder.
    pub path: PathBuf,
    pub text: String,
    pub params: BTreeMap<String, String>,
    pub run_id: String,
    /// The chapters of the files of the job's own `source`, in order. Until they are known, no set is matched
    /// with a rowset of a file that could have any.
    pub chapters: Option<Vec<Chapter>>,
    /// What each of the job's [`listings`](Job::listings) has matched. Empty until they have been listed.
    pub tables: Vec<Vec<TableName>>,
}

impl JobText {
    pub const MOST_BYTES: usize = 512 * 1024;

    pub fn new(path: impl Into<PathBuf>, text: impl Into<String>) -> Self {
        Self { path: path.into(), text: text.into(), ..Self::default() }
    }
}

impl Job {
    pub fn parse(text: &JobText) -> Result<Self> {
        match Self::parse_leniently(text) {
            (Some(job), problems) if problems.is_empty() => Ok(job),
            (_, problems) => Err(problems.into()),
        }
    }

    /// The job once its source's chapters are known.
    pub fn with_chapters(&self, chapters: Vec<Chapter>) -> Result<Self> {
        Self::parse(&JobText { chapters: Some(chapters), ..self.text.clone() })
    }

    /// The job once its `tables` have been listed.
    pub fn with_tables(&self, tables: Vec<Vec<TableName>>) -> Result<Self> {
        Self::parse(&JobText { tables, ..self.text.clone() })
    }

    /// Also returns a job whose mistakes leave enough of it to check further. Such a job must not run.
    pub fn parse_leniently(text: &JobText) -> (Option<Self>, Vec<Problem>) {
        if text.text.len() > JobText::MOST_BYTES {
            let message = format!("a job file may hold at most {} KiB", JobText::MOST_BYTES / 1024);
            return (None, vec![Place { line: 1, column: 1 }.problem(message)]);
        }
        if let Some(problem) = passwords::find(text) {
            return (None, vec![problem]);
        }
        match yaml::parse(&text.text) {
            Ok(yaml) => {
                let mut reader = Reader::new(text.path.parent().map(PathBuf::from).unwrap_or_default());
                (reader.job(&yaml, text), reader.problems)
            }
            Err(problem) => (None, vec![problem]),
        }
    }
}

impl Reader {
    fn job(&mut self, yaml: &Yaml, text: &JobText) -> Option<Job> {
        let mut fields = self.fields(yaml, "a job")?;
        self.read_params(fields.take("params"), text, yaml.at);
        self.read_connections(fields.take("connections"));
        self.listed.clone_from(&text.tables);
        let stem = text.path.file_stem().unwrap_or_default().to_string_lossy();
        let name = self.optional(&mut fields, "name", Self::text).unwrap_or_else(|| stem.into());
        let max_errors = self.optional(&mut fields, "max_errors", Self::error_limit);
        let errors = fields.take("errors");
        let families = self.families(&mut fields, &name, errors.is_some(), text.chapters.as_deref());
        let errors = errors.and_then(|errors| self.exception_file(errors));
        self.finish(fields);
        let (mut families, epochs) = families?;
        let destinations = std::mem::take(&mut self.destinations);
        for family in &mut families {
            family.destinations.extend(errors.filter(|_| family.sets.iter().any(|set| set.errors.is_none())));
            family.destinations.retain(|&index| !matches!(destinations[index].kind, DestinationKind::Discard));
        }
        let (text, folder, params) = (text.clone(), self.folder.clone(), self.params.clone());
        let listings = std::mem::take(&mut self.listings);
        let mut job = Job { name, text, folder, params, listings, families, epochs, destinations, errors, max_errors };
        self.place_positions(&mut job);
        self.check_changes(&job);
        self.check_choices(&job);
        self.check_refused_rows(&job);
        self.check_clashes(&job);
        self.relate_sources_and_outputs(&mut job);
        Some(job)
    }

    fn read_params(&mut self, declared: Option<&Yaml>, text: &JobText, top: Place) {
        let entries = declared.and_then(|declared| self.entries(declared, "`params`")).unwrap_or_default();
        let mut params = BTreeMap::new();
        for entry in entries {
            let value = match (text.params.get(&entry.key), &entry.value.value) {
                (Some(value), _) | (None, Value::Text { text: value, .. }) => value.clone(),
                (None, Value::Missing) => {
                    self.note(entry.at, format!("the parameter `{0}` has no value; pass `--param {0}=…`", entry.key));
                    String::new()
                }
                (None, _) => {
                    self.note(entry.at, format!("the parameter `{}` must be one value", entry.key));
                    String::new()
                }
            };
            params.insert(entry.key.clone(), value);
        }
        for given in text.params.keys().filter(|given| entries.iter().all(|entry| entry.key != **given)) {
            let hint = suggestion(given, entries.iter().map(|entry| &entry.key));
            let at = declared.map_or(top, |declared| declared.at);
            self.note(at, format!("`--param {given}` is not one of the job's `params`{hint}"));
        }
        params.entry("run_id".into()).or_insert_with(|| text.run_id.clone());
        self.params = Params(Arc::new(params));
    }

    fn error_limit(&mut self, yaml: &Yaml) -> Option<ErrorLimit> {
        let text = self.text(yaml)?;
        let limit = match text.strip_suffix('%') {
            Some(percent) => {
                percent.trim().parse().ok().filter(|percent| (0.0..=100.0).contains(percent)).map(ErrorLimit::Percent)
            }
            None if text == "unlimited" => Some(ErrorLimit::Unlimited),
            None => text.parse().ok().map(ErrorLimit::Rows),
        };
        limit.or_else(|| self.refuse(yaml.at, format!("`{text}` is not a number of rows, a percentage or `unlimited`")))
    }

    /// Two things of one name could not be told apart in a report or a `from`.
    fn check_unique<'a>(&mut self, what: &str, names: impl IntoIterator<Item = &'a crate::Name>) {
        let mut lines = BTreeMap::new();
        for name in names {
            if let Some(line) = lines.insert(&name.text, name.at.line) {
                self.note(name.at, format!("there is already {what} `{}`, on line {line}", name.text));
            }
        }
    }
}

/// Like collecting into an `Option`, but visits every item, so that each reports its own mistakes.
fn all<T>(items: impl Iterator<Item = Option<T>>) -> Option<Vec<T>> {
    items.collect::<Vec<_>>().into_iter().collect()
}
