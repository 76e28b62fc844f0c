//! A source's `cdc`, and where its changes may go.

use super::fields::{Fields, Reader};
use crate::yaml::Yaml;
use crate::{
    Cdc, CdcFormat, CdcMode, DatabaseDestination, DatabaseSource, DestinationKind, Format, Job, Relation, Set, Source,
    SourceKind, Step, StepKind, WriteMode,
};

impl Reader {
    pub fn cdc(&mut self, yaml: &Yaml, source: Option<&SourceKind>) -> Option<Cdc> {
        let mut fields = self.fields(yaml, "`cdc`")?;
        let modes = CdcMode::ALL.map(|mode| (mode.name(), mode));
        let formats = [("sqlserver", CdcFormat::SqlServer), ("debezium", CdcFormat::Debezium)];
        let cdc = Cdc {
            at: yaml.at,
            mode: self.optional(&mut fields, "mode", |reader, yaml| reader.choice(yaml, &modes)).unwrap_or_default(),
            keys: self.optional(&mut fields, "keys", Self::column_names).unwrap_or_default(),
            format: self
                .optional(&mut fields, "format", |reader, yaml| reader.choice(yaml, &formats))
                .unwrap_or_default(),
            initial_load: self.optional(&mut fields, "initial_load", Self::boolean).unwrap_or(true),
            follow: self.optional(&mut fields, "follow", Self::boolean).unwrap_or(false),
            is_applied: false,
        };
        let (misplaced, cause): (&[&str], _) = match source {
            Some(SourceKind::Database(DatabaseSource { relation: Relation::Table(_), .. })) => {
                (&["format"], "this reads the table's log; changes that a table holds as its rows need a `query`")
            }
            Some(_) => (&["initial_load", "follow"], "this is for a database's log, which takes `table` or `tables`"),
            None => (&[], ""),
        };
        misplaced.iter().filter_map(|key| fields.peek(key)).for_each(|key| self.note(key.at, cause));
        self.finish(fields);
        Some(cdc)
    }

    /// Has a source's files read as Debezium's events, if its `cdc` says that they are.
    pub fn take_events(&mut self, fields: &Fields, source: &mut Source) {
        let Some(cdc) = source.cdc.as_ref().filter(|cdc| cdc.format == CdcFormat::Debezium) else { return };
        let SourceKind::Files(files) = &mut source.kind else { return };
        // `.txt` and `.log` are as likely as `.json`.
        let is_json = |format: Format| match fields.peek("format") {
            Some(_) => matches!(format, Format::JsonLines | Format::Json),
            None => format.is_text(),
        };
        if !files.file.format.is_none_or(is_json) {
            self.note(files.file.at, "Debezium's events are read from JSON, and this is in another format");
        }
        if let Some(name) = &files.file_column {
            self.note(name.at, "Debezium's events have only their table's columns, and take no `file_column`");
        }
        (files.file.format, files.cdc) = (Some(Format::Debezium), Some(cdc.clone().into()));
    }

    pub fn check_changes(&mut self, job: &Job) {
        for family in &job.families {
            for (source, cdc) in family.sources().into_iter().filter_map(|(_, own)| Some((own, own.cdc.as_ref()?))) {
                if source.is_reference || family.is_tree() {
                    self.note(
                        cdc.at,
                        "changes need a set with its own `source`; they cannot be a rowset or a lookup's",
                    );
                } else if source.incremental.is_none() && *source.rows() != Source::ALL_ROWS {
                    self.note(cdc.at, "`first_row` and `last_row` would cut through transactions; add a `filter`");
                }
            }
        }
        for set in job.sets() {
            set.writes().for_each(|(step, destination)| self.check_write_of_changes(job, set, step, destination));
            self.check_overtaking(job, set);
        }
        self.check_logs(job);
        if job.follows() {
            self.check_following(job);
        }
    }

    fn check_write_of_changes(&mut self, job: &Job, set: &Set, step: &Step, index: usize) {
        let (destination, input) = (&job.destinations[index], step.inputs[0]);
        let is_after = |is: fn(&StepKind) -> bool| set.steps_before(input).any(|step| is(&step.kind));
        let are_changes = || set.sources_of(input).map(|source| source.cdc.is_some());
        let has_query = is_after(|kind| matches!(kind, StepKind::Sql(_)));
        let cause = match destination.database().and_then(DatabaseDestination::table) {
            Some((_, WriteMode::Apply)) if has_query => "`sql` makes new rows, which have no order to be applied in",
            Some((_, WriteMode::Apply)) if are_changes().count() > 1 && are_changes().any(|is| is) => {
                "each source's changes have an order of their own; read them as one, by a glob, or give each a set"
            }
            Some((_, WriteMode::Apply))
                if !is_after(|kind| matches!(kind, StepKind::CdcSplit))
                    && (are_changes().next().is_none() || !are_changes().all(|is| is)) =>
            {
                "`write: apply` takes changes: give the source `cdc`, or put a `cdc_split` before this"
            }
            Some(_)
                if self.with_default_write.contains(&index)
                    && are_changes().any(|is| is)
                    && !has_query
                    && !set.outputs[input].carries_rejects =>
            {
                "these rows are changes; say `write: apply` to make them, or `write: append` to keep a log of them"
            }
            _ => return,
        };
        self.note(destination.at, cause);
    }

    /// A database takes one destination's rows after another's, so a key's delete could come after its next insert.
    fn check_overtaking(&mut self, job: &Job, set: &Set) {
        let is_unnetted = |source: &Source| source.cdc.as_ref().is_some_and(|cdc| !cdc.mode.is_net());
        let writes = set.writes().filter_map(|(step, index)| {
            let input = step.inputs[0];
            let is_at_risk = set.sources_of(input).any(is_unnetted) && !set.outputs[input].carries_rejects;
            job.destinations[index].database().filter(|_| is_at_risk).map(|database| (input, database))
        });
        let writes: Vec<(usize, &DatabaseDestination)> = writes.collect();
        for (place, &(input, own)) in writes.iter().enumerate() {
            let may_overtake = |&&(other_input, other): &&(usize, &DatabaseDestination)| {
                let is_one_table = match own.table().zip(other.table()) {
                    Some((_, (_, WriteMode::Append))) if own.table() == other.table() => false,
                    Some(((table, _), (theirs, _))) => table == theirs && !(own.applies() && other.applies()),
                    // Queries may write any table.
                    None => true,
                };
                input != other_input && own.connection.number == other.connection.number && is_one_table
            };
            if let Some((_, other)) = writes[..place].iter().find(may_overtake) {
                let cause = format!("these changes could overtake those of the destination on line {}", other.at.line);
                let advice = "give the source `cdc: {mode: net}`, give each `write: apply`, or use one with `queries`";
                self.note(own.at, format!("{cause}; {advice}"));
            }
        }
    }

    /// One reader takes all of a job's tables from a database's log.
    fn check_logs(&mut self, job: &Job) {
        let mut seen = Vec::new();
        for (epoch, families) in job.epochs.iter().enumerate() {
            let sources = families.iter().flat_map(|&family| job.families[family].sources());
            for (database, cdc) in sources.filter_map(|(_, source)| source.log()) {
                if seen.iter().any(|&(number, of)| number == database.connection.number && of != epoch) {
                    self.note(cdc.at, "the sets that read one database's log commit together, so none takes `after`");
                }
                seen.push((database.connection.number, epoch));
            }
        }
    }

    /// Such a job runs again and again.
    fn check_following(&mut self, job: &Job) {
        for source in job.sources().filter(|source| !source.is_reference) {
            if !source.cdc.as_ref().is_some_and(|cdc| cdc.follow) {
                self.note(source.at(), "another source has `follow: true`, so this needs it too, or a job of its own");
            }
        }
        for destination in &job.destinations {
            let is_replaced = match &destination.kind {
                DestinationKind::File { append, per_row, .. } => !append && per_row.is_none(),
                DestinationKind::Database(own) => own.table().is_some_and(|(_, write)| write == WriteMode::Replace),
                DestinationKind::Flight(_) => true,
                DestinationKind::Exchange | DestinationKind::Discard => false,
            };
            if is_replaced {
                self.note(destination.at, "with `follow`, each commit would replace this; add to a folder or a table");
            }
        }
    }
}
