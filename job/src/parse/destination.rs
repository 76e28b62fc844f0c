//! A set's `destinations`, and the `errors` of a set or a job.

use std::collections::BTreeMap;

use super::all;
use super::fields::{Fields, Reader};
use super::file::Direction;
use super::source::text_operands;
use super::wiring::StepDraft;
use crate::yaml::Yaml;
use crate::{Destination, DestinationKind, FilePerRow, Job, SourceKind, StepKind, WriteMode};

impl Reader {
    pub const DESTINATION_KINDS: [&str; 4] = ["file", "connection", "flight", "discard"];

    pub fn write_step(&mut self, yaml: &Yaml) -> Option<StepDraft> {
        let mut fields = self.fields(yaml, "a destination")?;
        let step = self.write_keys(&mut fields);
        self.finish(fields);
        step
    }

    pub fn write_keys(&mut self, fields: &mut Fields) -> Option<StepDraft> {
        let index = self.destination(fields);
        let default_name = index.map(|index| self.destinations[index].name.clone()).unwrap_or_default();
        let draft = self.reading_draft(fields, &default_name);
        Some(StepDraft { draft, kind: StepKind::Write(index?), reference: None })
    }

    pub fn exception_file(&mut self, yaml: &Yaml) -> Option<usize> {
        let mut fields = self.fields(yaml, "`errors`")?;
        let index = self.destination(&mut fields);
        let name = self.optional(&mut fields, "name", Self::text);
        self.finish(fields);
        if let Some(name) = name {
            self.destinations[index?].name = name;
        }
        index
    }

    /// Adds a destination to the job's, under its default name.
    fn destination(&mut self, fields: &mut Fields) -> Option<usize> {
        let workers = self.optional(fields, "workers", Self::labels).unwrap_or_default();
        let is_inherited = !fields.has_any(&Self::DESTINATION_KINDS) && fields.has_any(&Self::DATABASE_KEYS);
        let chosen = if is_inherited { None } else { self.one_of(fields, &Self::DESTINATION_KINDS) };
        let (name, kind) = match chosen {
            _ if is_inherited || matches!(chosen, Some(("connection", _))) => {
                self.with_default_write.extend(fields.peek("write").is_none().then_some(self.destinations.len()));
                let database = self.database_destination(fields)?;
                let name = database.table().map_or(&database.connection.name, |(table, _)| &table.name);
                (name.replace('.', "_"), DestinationKind::Database(database))
            }
            Some(("flight", yaml)) => {
                let name = self.name(yaml)?.text;
                if name.contains('/') {
                    return self.refuse(yaml.at, "the name of a Flight output cannot hold `/`");
                }
                (name.clone(), DestinationKind::Flight(name))
            }
            Some(("discard", yaml)) => {
                self.choice(yaml, &[("true", ())])?;
                ("discard".into(), DestinationKind::Discard)
            }
            path => {
                let write = fields.take("write");
                let file = self.file(fields, path.map(|(_, path)| path), Direction::Write)?;
                let append = write
                    .and_then(|write| self.choice(write, &[("replace", false), ("append", true)]))
                    .unwrap_or(false);
                if append && !file.is_folder {
                    self.note(file.at, "only a folder takes `write: append`; end its path with `/`");
                }
                let per_row = self.optional(fields, "file_per_row", Self::file_per_row);
                if per_row.is_some() && (!file.is_folder || write.is_some()) {
                    self.note(file.at, "`file_per_row` needs a folder, whose path ends with `/`, and takes no `write`");
                }
                if per_row.is_some() && (file.compression.is_some() || !file.partition_by.is_empty()) {
                    self.note(file.at, "`file_per_row` takes no `compression` or `partition_by`");
                }
                self.with_default_write.extend((file.is_folder && write.is_none()).then_some(self.destinations.len()));
                (file.stem(), DestinationKind::File { file, append, per_row })
            }
        };
        self.destinations.push(Destination { name, at: fields.at, kind, workers });
        Some(self.destinations.len() - 1)
    }

    fn file_per_row(&mut self, yaml: &Yaml) -> Option<FilePerRow> {
        let mut fields = self.fields(yaml, "`file_per_row`")?;
        let name = self.required(&mut fields, "name", Self::name);
        let content = self.required(&mut fields, "content", Self::name);
        self.finish(fields);
        Some(FilePerRow { name: name?, content: content? })
    }

    fn labels(&mut self, yaml: &Yaml) -> Option<BTreeMap<String, String>> {
        let entries = self.entries(yaml, "`workers`")?;
        all(entries.iter().map(|entry| Some((entry.key.clone(), self.text(&entry.value)?)))).map(BTreeMap::from_iter)
    }

    /// Tells each source what the job writes, and what it takes as text. Rejects are written even by a job that
    /// fails, so they must not replace a source.
    pub fn relate_sources_and_outputs(&mut self, job: &mut Job) {
        let file = |destination: usize| match &job.destinations[destination].kind {
            DestinationKind::File { file, .. } => Some(file),
            _ => None,
        };
        for (epoch, families) in job.epochs.iter().enumerate() {
            let later = job.epochs[epoch..].iter().flatten().flat_map(|&family| &job.families[family].destinations);
            let outputs: Vec<_> = later.filter_map(|&later| file(later)).map(|file| file.tidied.clone()).collect();
            let sets = families.iter().flat_map(|&family| &job.families[family].sets);
            let exception_files: Vec<_> = sets.filter_map(|set| file(set.errors.or(job.errors)?)).collect();
            for &family in families {
                let operands = text_operands::of(job.families[family].sets.iter().flat_map(|set| &set.steps));
                for source in job.families[family].sets.iter_mut().flat_map(|set| &mut set.sources) {
                    let SourceKind::Files(source) = &mut source.kind else { continue };
                    if let Some(file) = exception_files.iter().find(|file| source.file.tidied.starts_with(&file.tidied))
                    {
                        self.note(
                            file.at,
                            "`errors` would replace the source with its own rejects, even if the job failed",
                        );
                    }
                    source.job_outputs.clone_from(&outputs);
                    source.file.text_operands.clone_from(&operands);
                }
            }
        }
    }

    /// Refuses two destinations of which one would overwrite the other.
    pub fn check_clashes(&mut self, job: &Job) {
        let mut epochs = vec![None; job.destinations.len()];
        for (epoch, families) in job.epochs.iter().enumerate() {
            for &destination in families.iter().flat_map(|&family| &job.families[family].destinations) {
                epochs[destination] = (!job.takes_rejects(destination)).then_some(epoch);
            }
        }
        for (index, destination) in job.destinations.iter().enumerate() {
            let one_follows = |other: usize| epochs[index].zip(epochs[other]).is_some_and(|(this, that)| this != that);
            let clashes = |(other, earlier): &(usize, &Destination)| match (&earlier.kind, &destination.kind) {
                (DestinationKind::Flight(first), DestinationKind::Flight(second)) => first == second,
                (
                    DestinationKind::File { file: first, append: adds, per_row: first_rows },
                    DestinationKind::File { file: second, append, per_row },
                ) => {
                    let nested = |outer: &crate::File, has_any_name: bool, inner: &crate::File| {
                        (!outer.is_folder || has_any_name) && inner.tidied.starts_with(&outer.tidied)
                    };
                    let overlap = first.tidied == second.tidied
                        || nested(first, first_rows.is_some(), second)
                        || nested(second, per_row.is_some(), first);
                    overlap && !(*adds && *append) && !one_follows(*other)
                }
                (DestinationKind::Database(first), DestinationKind::Database(second)) => {
                    let Some(((table, write), (own, own_write))) = first.table().zip(second.table()) else {
                        return false;
                    };
                    let only_one_replaces = (write == WriteMode::Replace) != (own_write == WriteMode::Replace);
                    first.connection.number == second.connection.number
                        && table == own
                        && only_one_replaces
                        && !one_follows(*other)
                }
                _ => false,
            };
            let number = |destination: &Destination| destination.database().map(|own| own.connection.number);
            let is_elsewhere = |earlier: &&Destination| {
                number(earlier) == number(destination)
                    && !earlier.workers.is_empty()
                    && earlier.workers != destination.workers
            };
            let mut labelled = job.destinations[..index]
                .iter()
                .filter(|_| !destination.workers.is_empty() && number(destination).is_some());
            if let Some(Destination { at, .. }) = labelled.find(is_elsewhere) {
                let cause = "one worker writes all of a database's tables";
                self.note(destination.at, format!("{cause}, so give this the same `workers` as on line {}", at.line));
            }
            if let Some((_, earlier)) = job.destinations[..index].iter().enumerate().find(clashes) {
                let message =
                    format!("`{}` is also written by the destination on line {}", destination.kind, earlier.at.line);
                self.note(destination.at, message);
            }
        }
    }
}
