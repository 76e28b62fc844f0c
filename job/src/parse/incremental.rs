//! Sources that read only what is new, and the destinations that keep their positions.

use super::fields::Reader;
use crate::yaml::Yaml;
use crate::{
    Cursor, DatabaseSource, DestinationKind, Job, Overlap, Relation, Source, SourceKind, Step, StepKind, WriteMode,
};

impl Reader {
    pub fn cursor(&mut self, yaml: &Yaml) -> Option<Cursor> {
        let mut fields = self.fields(yaml, "a table's `incremental`")?;
        let column = self.required(&mut fields, "column", Self::name);
        let overlap = self.optional(&mut fields, "overlap", Self::overlap);
        self.finish(fields);
        Some(Cursor { column: column?, overlap, rereads_changes: false })
    }

    fn overlap(&mut self, yaml: &Yaml) -> Option<Overlap> {
        let text = self.text(yaml)?;
        let overlap =
            text.parse().map(Overlap::Count).ok().or(humantime::parse_duration(&text).ok().map(Overlap::Time));
        overlap
            .or_else(|| self.refuse(yaml.at, format!("`{text}` is neither a time, such as `10m`, nor a whole number")))
    }

    /// Each run of such a source has only some of the rows, so nothing that it writes may be replaced.
    pub fn place_positions(&mut self, job: &mut Job) {
        let run_id = &job.params.get("run_id").unwrap_or_default().to_owned();
        for family in 0..job.families.len() {
            if job.families[family].incrementals().next().is_none() {
                continue;
            }
            let mut written = job.families[family].destinations.clone();
            for &index in &written {
                let takes_rejects = job.takes_rejects(index);
                let destination = &mut job.destinations[index];
                let replaces = match &mut destination.kind {
                    DestinationKind::File { file, append, per_row: None } => {
                        *append |= self.with_default_write.contains(&index);
                        !*append && !file.path.to_string_lossy().contains(run_id)
                    }
                    DestinationKind::Database(database) => {
                        database.table().is_some_and(|(_, write)| write == WriteMode::Replace)
                    }
                    _ => false,
                };
                if replaces && !takes_rejects {
                    let advice = "append to a folder or a table, or upsert";
                    self.note(destination.at, format!("each run would replace this with only the new rows; {advice}"));
                }
            }
            written.retain(|&index| !job.takes_rejects(index));
            // The next run would not find a position in a folder that is named for this one, and would leave its slot.
            let has_log = job.families[family].sources().iter().any(|(_, source)| source.log().is_some());
            let is_lasting = |&&index: &&usize| {
                !has_log || run_id.is_empty() || !job.destinations[index].kind.to_string().contains(run_id)
            };
            let keepers = written
                .iter()
                .filter(is_lasting)
                .filter_map(|&index| Some((keeper_name(&job.destinations[index].kind)?, index)));
            let keeper = keepers.min_by_key(|&(_, index)| match job.destinations[index].kind {
                DestinationKind::Database(_) => 0,
                DestinationKind::File { .. } => 1,
                _ => 2,
            });
            let write = |&index: &usize| Some(job.destinations[index].database()?.table()?.1);
            let only_upserts = written.iter().all(|index| write(index) == Some(WriteMode::Upsert));
            for set in &mut job.families[family].sets {
                let may_stop = |step: &Step| matches!(&step.kind, StepKind::Script(script) if script.code.sql.contains("NO_MORE_ROWS"));
                let may_stop = set.steps.iter().any(may_stop);
                for source in &mut set.sources {
                    if let SourceKind::Database(DatabaseSource { cursor: Some(cursor), .. }) = &mut source.kind {
                        cursor.rereads_changes = only_upserts;
                    }
                    let (name, is_limited) = (source_name(source), *source.rows() != Source::ALL_ROWS);
                    let Some(incremental) = &mut source.incremental else { continue };
                    match &keeper {
                        _ if source.is_reference => self.note(incremental.at, "a lookup needs all of its source"),
                        _ if may_stop => {
                            self.note(incremental.at, "the position would pass the rows after NO_MORE_ROWS")
                        }
                        _ if is_limited => self.note(incremental.at, "this takes no `first_row` or `last_row`"),
                        None => self.note(
                            incremental.at,
                            "this needs a table, a folder or a Flight output, to keep its position in",
                        ),
                        Some((kept_in, index)) => {
                            incremental.keeper = *index;
                            incremental.key = format!("job {}, set {}, from {name} to {kept_in}", job.name, set.name);
                        }
                    }
                }
            }
        }
    }
}

/// A keeper holds the position itself, so its name need not say where it is.
fn keeper_name(destination: &DestinationKind) -> Option<String> {
    match destination {
        DestinationKind::File { append: true, per_row: None, .. } => Some("this folder".into()),
        DestinationKind::Flight(name) => Some(format!("the output {name}")),
        DestinationKind::Database(database) => {
            Some(database.table().map_or("queries".into(), |(table, _)| table.name.to_lowercase()))
        }
        _ => None,
    }
}

fn source_name(source: &Source) -> String {
    match &source.kind {
        SourceKind::Files(files) => files.file.tidied.display().to_string(),
        SourceKind::Database(database) => match &database.relation {
            Relation::Table(table) if source.cdc.is_some() => {
                format!("the log of {table} in {}", database.connection.place())
            }
            Relation::Table(table) => format!("{table} in {}", database.connection.place()),
            Relation::Query(_) => format!("the query of {} in {}", source.component.name, database.connection.place()),
        },
    }
}
