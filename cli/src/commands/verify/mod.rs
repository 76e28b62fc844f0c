//! `verify`: whether the destinations hold what the job writes.

mod terms;
mod verdict;

use std::sync::Arc;

use arrow::datatypes::Schema;
use clap::Args;
use indicatif::HumanCount;
use rowpump_connector::schema;
use rowpump_job::{DestinationKind, Effect, Error, ErrorKind, Result, WriteMode};

use self::terms::Terms;
use self::verdict::{Outcome, Verdict};
use crate::arguments::{DataDir, JobFile, Resources};
use crate::comparison::{Company, Comparison, Findings};
use crate::console::{Console, Exit};
use crate::rehearsal::{Rehearsal, rehearse};
use crate::rows::Rows;

const DEFAULT_MEMORY: u64 = 256 << 20;

#[derive(Args)]
pub struct Verify {
    #[command(flatten)]
    job: JobFile,
    /// How many rows to show of those that a destination lacks, and of those that it should not have
    #[arg(long, env = "ROWPUMP_ROWS", default_value = "5", value_name = "N")]
    rows: usize,
    #[command(flatten)]
    resources: Resources,
    #[command(flatten)]
    data_dir: DataDir,
}

pub async fn verify(arguments: Verify, console: &mut Console) -> Result<Exit> {
    let (spec, arguments) = (arguments.job.load(console)?, Arc::new(arguments));
    let own = arguments.clone();
    let look = move |rehearsal: &Rehearsal| {
        if let Some(failure) = &rehearsal.status.failure {
            return Err(Error::from(failure.clone()));
        }
        let verdicts = rehearsal.destinations().map(|index| own.judge(rehearsal, index));
        Ok((rehearsal.status.clone(), verdicts.collect::<Result<Vec<_>>>()?))
    };
    let (status, verdicts) = rehearse(spec, &arguments.resources, None, look).await?;
    console.warn(&status.warnings);
    Ok(verdict::show(console, &status.name, &verdicts))
}

impl Verify {
    fn judge(&self, rehearsal: &Rehearsal, index: usize) -> Result<Verdict> {
        let (destination, terms) = (&rehearsal.job().destinations[index], Terms::of(rehearsal, index));
        let (name, place) = (destination.name.clone(), destination.kind.to_string());
        let mut verdict = Verdict { name, place, outcome: Outcome::NotCompared, notes: Vec::new() };
        if let Some(obstacle) = terms.obstacle() {
            verdict.notes.push(obstacle);
            return Ok(verdict);
        }
        let written = rehearsal.written(index, u64::MAX)?.ok_or_else(|| Error::internal("no rows were kept"))?;
        let compared = self.held(rehearsal, &destination.kind, &written).and_then(|held| {
            held.map(|held| self.compare(rehearsal, index, &terms, &written, &held, &mut verdict.notes)).transpose()
        });
        match compared {
            Ok(Some(findings)) => verdict.outcome = Outcome::Compared(Box::new(findings)),
            Ok(None) => verdict.notes.push("no local run has kept it, and a cluster's outputs are not read".into()),
            Err(error) if matches!(error.kind, ErrorKind::Cancelled | ErrorKind::Passing | ErrorKind::Internal) => {
                return Err(error);
            }
            Err(error) => {
                verdict.outcome = Outcome::Unreadable;
                verdict.notes = vec![super::copy::without_places(error).message];
            }
        }
        Ok(verdict)
    }

    /// `None` for a Flight output that is not here.
    fn held(&self, rehearsal: &Rehearsal, destination: &DestinationKind, written: &Rows) -> Result<Option<Rows>> {
        let registry = &rehearsal.registry;
        match destination {
            DestinationKind::File { file, .. } => {
                if !file.is_folder && matches!(registry.content(&file.path, 0), Ok(None)) {
                    return Err(Error::data("there is no such file"));
                }
                let held = Rows::of_file(registry, file.clone(), u64::MAX)?;
                let own = schema::names(&written.schema);
                match schema::names(&held.schema).into_iter().find(|name| !own.is_empty() && !own.contains(name)) {
                    Some(other) => Err(Error::data(format!("it has a column `{other}`, which the job does not write"))),
                    None => Ok(Some(held)),
                }
            }
            DestinationKind::Database(database) => {
                let table =
                    database.table().map(|(table, _)| Rows::of_table(registry, database, table, &written.schema));
                table.transpose()
            }
            DestinationKind::Flight(name) => {
                let (folder, shelf) = self.data_dir.local()?;
                let history = rowpump_coordinator::local_history(&folder)?;
                let found = rowpump_proto::find_output(history.iter(), &rehearsal.job().name, name).ok();
                found.map(|(run, output)| Rows::of_output(shelf, &run.id, output)).transpose()
            }
            DestinationKind::Exchange | DestinationKind::Discard => Ok(None),
        }
    }

    /// Notes what was compared, if that is not all of the destination.
    fn compare(
        &self,
        rehearsal: &Rehearsal,
        index: usize,
        terms: &Terms,
        written: &Rows,
        held: &Rows,
        notes: &mut Vec<String>,
    ) -> Result<Findings> {
        let planned = rehearsal.columns(index)?;
        let company = match rehearsal.job().destinations[index].database().map(|database| &database.effect) {
            Some(Effect::Table { write: WriteMode::Upsert, keys, .. }) if !keys.is_empty() => {
                Company::OtherKeys(keys.iter().map(|key| key.text.clone()).collect())
            }
            Some(Effect::Table { write: WriteMode::Upsert, .. }) => {
                Company::OtherKeys(upsert_key(&planned, &held.schema).into_iter().map(String::from).collect())
            }
            _ if terms.is_shared() => Company::Anything,
            _ => Company::Nothing,
        };
        let findings = Comparison {
            written,
            held,
            planned: &planned,
            company: &company,
            samples: self.rows,
            memory: self.resources.memory.map_or(DEFAULT_MEMORY, |size| size.as_u64()) / 2,
            go_on: &|| rehearsal.go_on(),
        }
        .make()?;
        notes.extend(match &company {
            Company::Nothing => None,
            Company::OtherKeys(keys) => Some(format!(
                "it is upserted, so the job's last row for each `{}` was compared, and rows with other keys were not",
                keys.join("`, `")
            )),
            Company::Anything if terms.takes_refusals() => {
                Some("it also gets what a database refuses, so the job's rows were looked for among others".into())
            }
            Company::Anything => Some("it is added to, so the job's rows were looked for among others".into()),
        });
        if let refused @ 1.. = rehearsal.refused(index) {
            notes.push(format!(
                "{} not expected, since the rejects show that the database refused them",
                HumanCount(refused)
            ));
        }
        if findings.missing.rows + findings.extra.rows > 0 {
            notes.extend(terms.excuses());
        }
        Ok(findings)
    }
}

/// The table's primary key if the rows have all of it, or else that of the table which they came from.
fn upsert_key<'a>(written: &'a Schema, held: &'a Schema) -> Vec<&'a str> {
    let key_of = |columns: &'a Schema| -> Vec<&str> {
        schema::key(columns).into_iter().map(|position| columns.field(position).name().as_str()).collect()
    };
    let (own, names) = (key_of(held), schema::names(written));
    let is_whole = !own.is_empty() && own.iter().all(|key| rowpump_job::find_column(key, &names).is_ok());
    if is_whole { own } else { key_of(written) }
}
