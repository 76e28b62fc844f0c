//! What can be said of a destination by computing its rows again, and what cannot.

use rowpump_job::{
    DatabaseDestination, Destination, DestinationKind, Disposition, Expression, Family, Job, Relation, Set, Source,
    SourceKind, StepKind, WriteMode,
};

use crate::rehearsal::Rehearsal;

/// What gives each run another value: functions, and then words that need no brackets.
const CHANGING_CALLS: [&str; 10] =
    ["now", "today", "random", "rand", "uuid", "newid", "getdate", "sysdatetime", "gen_random_uuid", "clock_timestamp"];
const CHANGING_WORDS: [&str; 5] = ["current_date", "current_time", "current_timestamp", "localtimestamp", "run_id"];

pub struct Terms<'a> {
    job: &'a Job,
    index: usize,
    destination: &'a Destination,
    /// Those that write it, each with its index.
    families: Vec<(usize, &'a Family)>,
}

impl<'a> Terms<'a> {
    pub fn of(rehearsal: &'a Rehearsal, index: usize) -> Self {
        let families = rehearsal.families().filter(|(_, family)| family.destinations.contains(&index)).collect();
        Self { job: rehearsal.job(), index, destination: &rehearsal.job().destinations[index], families }
    }

    /// Why it cannot be judged.
    pub fn obstacle(&self) -> Option<String> {
        let is_replaced_later = |(other, own): (usize, &DatabaseDestination)| {
            own.table().is_some_and(|(_, write)| match write {
                WriteMode::Append => false,
                WriteMode::Replace => self.epoch_of(other) > self.epoch_of(self.index),
                WriteMode::Upsert | WriteMode::Apply => self.epoch_of(other) >= self.epoch_of(self.index),
            })
        };
        let own = match &self.destination.kind {
            DestinationKind::Discard => Some("its rows are discarded"),
            DestinationKind::File { per_row: Some(_), .. } => Some("a file for each row cannot be read back as rows"),
            DestinationKind::Database(database) if database.applies() => {
                Some("it has what its changes did, and not them")
            }
            DestinationKind::Database(database) if database.table().is_none() => {
                Some("what its queries do to the database is not known")
            }
            kind if kind.to_string().contains(&self.job.text.run_id) => Some("each run writes it under another name"),
            _ => self.sharers().any(is_replaced_later).then_some("another of the job's destinations changes its rows"),
        };
        own.map(String::from)
            .or_else(|| self.families.iter().find_map(|&(index, family)| self.unrepeatable(index, family)))
    }

    /// Whether it may rightly hold rows that were not computed again.
    pub fn is_shared(&self) -> bool {
        let adds = match &self.destination.kind {
            DestinationKind::File { append, .. } => *append,
            DestinationKind::Database(own) => own.table().is_some_and(|(_, write)| write != WriteMode::Replace),
            _ => false,
        };
        adds || self.sharers().next().is_some() || self.takes_refusals()
    }

    /// What may explain a difference.
    pub fn excuses(&self) -> Vec<String> {
        let goes_on = self
            .sets()
            .flat_map(Set::writes)
            .any(|(step, written)| written == self.index && step.component.on_error != Disposition::Fail);
        let Some(database) = self.destination.database() else { return Vec::new() };
        let excuses = [
            (
                goes_on,
                "a row that the database refused counts as missing, unless it is in `errors` that each run replaces",
            ),
            (!database.after_sql.is_empty(), "`after_sql` was not run, and may have changed the rows"),
        ];
        excuses.into_iter().filter(|(applies, _)| *applies).map(|(_, excuse)| excuse.into()).collect()
    }

    /// Whether it gets rows that a database refuses, which only a load can find.
    pub fn takes_refusals(&self) -> bool {
        self.sets().any(|set| {
            let loads = set.writes().filter(|&(_, written)| self.job.destinations[written].database().is_some());
            let refused: Vec<usize> = loads.map(|(step, _)| step.component.error_output).collect();
            let is_unread = refused.iter().any(|&output| set.outputs[output].readers.is_empty());
            let feeds = self.feeds(set);
            (is_unread && self.job.exception_file(set) == Some(self.index))
                || refused.iter().any(|&output| feeds[output])
        })
    }

    fn sets(&self) -> impl Iterator<Item = &'a Set> {
        self.families.iter().flat_map(|(_, family)| &family.sets)
    }

    /// The job's other destinations that write its table.
    fn sharers(&self) -> impl Iterator<Item = (usize, &'a DatabaseDestination)> {
        let table = |own: &'a DatabaseDestination| Some((own.connection.number, own.table()?.0));
        let own = self.destination.database().and_then(table);
        let all =
            self.job.destinations.iter().enumerate().filter_map(|(index, other)| Some((index, other.database()?)));
        all.filter(move |&(index, other)| index != self.index && own.is_some() && table(other) == own)
    }

    fn epoch_of(&self, destination: usize) -> Option<usize> {
        let writes = |&family: &usize| self.job.families[family].destinations.contains(&destination);
        self.job.epochs.iter().rposition(|families| families.iter().any(writes))
    }

    /// For each output of a set, whether its rows can come to the destination.
    fn feeds(&self, set: &Set) -> Vec<bool> {
        let mut feeds = vec![false; set.outputs.len()];
        for step in set.steps.iter().rev() {
            let writes = matches!(step.kind, StepKind::Write(to) | StepKind::Nest(to) if to == self.index);
            if writes || feeds[step.component.outputs.start..=step.component.error_output].contains(&true) {
                step.inputs.iter().for_each(|&input| feeds[input] = true);
            }
        }
        feeds
    }

    /// Why a family would not give it the rows that it gave when it ran.
    fn unrepeatable(&self, index: usize, family: &Family) -> Option<String> {
        let sources = || family.sets.iter().flat_map(|set| &set.sources);
        if let Some(source) = sources().find(|source| source.incremental.is_some()) {
            return Some(format!("{} is incremental, so what its last run read is not known", source.shown()));
        }
        if let Some(source) = sources().find(|source| self.is_overwritten(index, source)) {
            return Some(format!("the job changes its own source, {}", source.shown()));
        }
        let mut expressions: Vec<&Expression> = Vec::new();
        for database in sources().filter_map(Source::database) {
            expressions.extend(&database.condition);
            expressions.extend(if let Relation::Query(query) = &database.relation { Some(query) } else { None });
        }
        for set in &family.sets {
            // Any step may reject a row, and a parent's steps decide about its chapters.
            let (feeds, all_bear) = (self.feeds(set), family.is_tree() || self.job.takes_rejects(self.index));
            for step in &set.steps {
                if all_bear || feeds[step.component.outputs.start..=step.component.error_output].contains(&true) {
                    expressions.extend(step.kind.expressions());
                    expressions.extend(if let StepKind::Sql(query) = &step.kind { Some(query) } else { None });
                    expressions.extend(if let StepKind::Script(script) = &step.kind {
                        Some(&script.code)
                    } else {
                        None
                    });
                }
            }
        }
        expressions.into_iter().find_map(|expression| {
            Some(format!(
                "`{}`, on line {}, differs from run to run",
                changing_part(&expression.sql)?,
                expression.at.line
            ))
        })
    }

    /// Whether the job writes a source of the family after that has been read.
    fn is_overwritten(&self, family: usize, source: &Source) -> bool {
        let epoch = self.job.epochs.iter().position(|families| families.contains(&family));
        match &source.kind {
            SourceKind::Files(files) => files.job_outputs.iter().any(|output| files.file.tidied.starts_with(output)),
            SourceKind::Database(source) => self.job.destinations.iter().enumerate().any(|(index, written)| {
                let written = written.database().filter(|own| own.connection.number == source.connection.number);
                let table = written.and_then(DatabaseDestination::table).map(|(table, _)| table);
                matches!(&source.relation, Relation::Table(read) if Some(read) == table)
                    && self.epoch_of(index) >= epoch
            }),
        }
    }
}

fn changing_part(sql: &str) -> Option<String> {
    let sql = sql.to_lowercase();
    let is_letter = |letter: char| letter.is_alphanumeric() || letter == '_';
    // What stands before and after each use of a word.
    let uses = |word: &'static str| {
        let around = sql.match_indices(word).map(|(at, _)| (&sql[..at], &sql[at + word.len()..]));
        around
            .filter(|(before, after)| !before.ends_with(is_letter) && !after.starts_with(is_letter))
            .collect::<Vec<_>>()
    };
    let is_called = |name: &&&'static str| uses(name).iter().any(|(_, after)| after.trim_start().starts_with('('));
    // A column may be called `run_id` too.
    let is_used =
        |word: &&&'static str| uses(word).iter().any(|(before, _)| **word != "run_id" || before.ends_with("${"));
    let call = CHANGING_CALLS.iter().find(is_called).map(|name| format!("{name}()"));
    call.or_else(|| CHANGING_WORDS.iter().find(is_used).map(|word| word.to_string()))
}
