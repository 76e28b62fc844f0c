//! A set's `destinations`, and the `errors` of a set or a job.

use std::collections::BTreeMap;

use super::all;
use super::fields::{Fields, Reader};
use super::file::Direction;
use super::wiring::Draft;
use crate::yaml::Yaml;
use crate::{Destination, DestinationKind, FilePerRow, Job, StepKind};

impl Reader {
    pub fn write_step(&mut self, yaml: &Yaml) -> Option<(Draft, StepKind)> {
        let mut fields = self.fields(yaml, "a destination")?;
        let index = self.destination(&mut fields);
        let default_name = index.map(|index| self.destinations[index].name.clone()).unwrap_or_default();
        let draft = self.reading_draft(&mut fields, &default_name);
        self.finish(fields);
        Some((draft, StepKind::Write(index?)))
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
        let (name, kind) = match self.one_of(fields, &["file", "flight", "discard"]) {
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
                let stem = file.path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
                (stem, DestinationKind::File { file, append, per_row })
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

    /// Tells each source what the job writes. Rejects are written even by a job that fails, so they must not
    /// replace a source.
    pub fn relate_sources_and_outputs(&mut self, job: &mut Job) {
        for (epoch, sets) in job.epochs.clone().iter().enumerate() {
            let later = job.epochs[epoch..].iter().flatten().flat_map(|&set| job.destinations_of(&job.sets[set]));
            let files = |destination: usize| match &job.destinations[destination].kind {
                DestinationKind::File { file, .. } => Some(file.clone()),
                _ => None,
            };
            let outputs: Vec<_> = later.filter_map(files).map(|file| file.tidied).collect();
            let exception_files: Vec<_> =
                sets.iter().filter_map(|&set| files(job.exception_file(&job.sets[set])?)).collect();
            for source in sets.iter().map(|&set| &job.sets[set].source) {
                if let Some(file) = exception_files.iter().find(|file| source.file.tidied.starts_with(&file.tidied)) {
                    self.note(
                        file.at,
                        "`errors` would replace the source with its own rejects, even if the job failed",
                    );
                }
            }
            sets.iter().for_each(|&set| job.sets[set].source.job_outputs.clone_from(&outputs));
        }
    }

    /// Refuses two destinations of which one would overwrite the other.
    pub fn check_clashes(&mut self, job: &Job) {
        let mut epochs = vec![None; job.destinations.len()];
        for (epoch, sets) in job.epochs.iter().enumerate() {
            for (_, destination) in sets.iter().flat_map(|&set| job.sets[set].writes()) {
                epochs[destination] = Some(epoch);
            }
        }
        for (index, destination) in job.destinations.iter().enumerate() {
            let clashes = |(other, earlier): &(usize, &Destination)| match (&earlier.kind, &destination.kind) {
                (DestinationKind::Flight(first), DestinationKind::Flight(second)) => first == second,
                (
                    DestinationKind::File { file: first, append: adds, .. },
                    DestinationKind::File { file: second, append, .. },
                ) => {
                    let one_follows = epochs[index].zip(epochs[*other]).is_some_and(|(this, that)| this != that);
                    let nested = |outer: &crate::File, inner: &crate::File| {
                        !outer.is_folder && inner.tidied.starts_with(&outer.tidied)
                    };
                    let overlap = first.tidied == second.tidied || nested(first, second) || nested(second, first);
                    overlap && !(*adds && *append) && !one_follows
                }
                _ => false,
            };
            if let Some((_, earlier)) = job.destinations[..index].iter().enumerate().find(clashes) {
                let message =
                    format!("`{}` is also written by the destination on line {}", destination.kind, earlier.at.line);
                self.note(destination.at, message);
            }
        }
    }
}
