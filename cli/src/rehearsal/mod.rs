//! A run that changes nothing: the same engine, with connectors whose destinations lead to a temporary folder.

mod files;
mod first_rows;
mod refusals;
mod tables;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arrow::datatypes::{Schema, SchemaRef};
use bytesize::ByteSize;
use rowpump_connector::{Reach, Registry, schema};
use rowpump_coordinator::{Micros, now_micros};
use rowpump_engine::Survey;
use rowpump_files::{Files, Kept};
use rowpump_job::{DestinationKind, Error, Family, Job, Result, Source};
use rowpump_proto::{JobSpec, JobStatus};
use tempfile::TempDir;
use tokio_util::sync::CancellationToken;

use self::refusals::Refusals;
use self::tables::Ledger;
use crate::arguments::Resources;
use crate::commands::local::embed;
use crate::rows::{Rows, UNCUT};
use crate::setup::{blocking, interruptible, without_passwords};

/// Longer than any rehearsal. Its outputs go with its folder.
const RETENTION: Micros = Micros::MAX / 2;

pub struct Rehearsal {
    /// Those of the run, with the rehearsal's folder left out of its messages.
    pub status: JobStatus,
    /// Reads what is really there.
    pub registry: Registry,
    stand_in: StandIn,
    shelf: Kept,
    surveys: Vec<Option<Survey>>,
    interrupt: CancellationToken,
}

/// The connector for all of a job's sources and destinations.
#[derive(Clone)]
struct StandIn {
    job: Arc<Job>,
    real: Registry,
    folder: PathBuf,
    /// Set to read only so many rows of each source, and what earlier sets wrote here instead of what is there.
    most_rows: Option<u64>,
    /// The numbers of the sources that have reached that limit.
    cut_short: Arc<Mutex<BTreeSet<usize>>>,
    ledger: Arc<Mutex<Ledger>>,
    refusals: Arc<Mutex<Refusals>>,
}

/// Runs the job, on `most_rows` of each source or on all, and lets `look` see what it would have written.
pub async fn rehearse<T: Send + 'static>(
    spec: JobSpec,
    resources: &Resources,
    most_rows: Option<u64>,
    look: impl FnOnce(&Rehearsal) -> Result<T> + Send + 'static,
) -> Result<T> {
    let (mut spec, passwords) = without_passwords(spec);
    let job = spec.parse()?;
    let temporary = TempDir::with_prefix("rowpump-")
        .map_err(|error| Error::environment(format!("{error}; choose another temporary folder with TMPDIR")))?;
    let folder = temporary.path().canonicalize()?;
    let shelf = Kept::new(&folder.join("outputs"), Reach::Shared);
    let engine_of = |resources: &Resources| {
        resources.engine_with(passwords.clone(), Files::default(), shelf.clone(), folder.join("scratch"))
    };
    let uncut = Resources { split_size: Some(ByteSize(UNCUT)), ..resources.clone() };
    let (registry, mut engine) =
        (engine_of(&uncut).registry, engine_of(if most_rows.is_some() { &uncut } else { resources }));
    let own_folder = folder.clone();
    interruptible(async |interrupt| {
        let (engine, registry, stand_in, surveys) = blocking(move || {
            let job = Arc::new(if job.needs_listing() { engine.list_tables(&job)? } else { job });
            let (real, (cut_short, ledger)) = (engine.registry.clone(), Default::default());
            let refusals = if most_rows.is_some() { Refusals::default() } else { Refusals::recorded(&job, &registry)? };
            let refusals = Arc::new(refusals.into());
            let stand_in =
                StandIn { job, real: real.clone(), folder: own_folder, most_rows, cut_short, ledger, refusals };
            engine.registry = Registry::new(real.outputs, real.exchanges).with_databases(stand_in.clone());
            // The run reports whatever is wrong, as any run would.
            let surveys = engine.inspect(&stand_in.job, now_micros(), |_| true).surveys;
            Ok((engine, registry, stand_in, surveys))
        })
        .await?;
        spec.listings = stand_in.job.text.tables.iter().cloned().map(Into::into).collect();
        let mut status = embed(spec, engine.into(), folder.join("log"), RETENTION, interrupt.clone()).await?;
        if interrupt.is_cancelled() {
            return Err(Error::cancelled());
        }
        let mirror = stand_in.mirror().display().to_string();
        status.failure.iter_mut().for_each(|failure| failure.message = failure.message.replace(&mirror, ""));
        let rehearsal = Rehearsal { status, registry, stand_in, shelf: shelf.clone(), surveys, interrupt };
        blocking(move || look(&rehearsal)).await
    })
    .await
}

impl Rehearsal {
    /// With a set for each of its `tables`.
    pub fn job(&self) -> &Job {
        &self.stand_in.job
    }

    /// Each with its index, and with the sets of its chapters if its sources were there to show those.
    pub fn families(&self) -> impl Iterator<Item = (usize, &Family)> {
        let jobs = self.surveys.iter().map(|survey| survey.as_ref().map_or(self.job(), |survey| &survey.job));
        jobs.enumerate().map(|(index, job)| (index, &job.families[index]))
    }

    /// The indexes of the destinations that the job's author wrote.
    pub fn destinations(&self) -> impl Iterator<Item = usize> {
        let all = self.job().destinations.iter().enumerate();
        all.filter(|(_, destination)| !matches!(destination.kind, DestinationKind::Exchange)).map(|(index, _)| index)
    }

    /// A destination's columns, with the types that the job gives them. None if that is not known.
    pub fn columns(&self, destination: usize) -> Result<SchemaRef> {
        let mut surveys = self.surveys.iter().flatten();
        let encoded = surveys.find_map(|survey| survey.description.schemas.get(&(destination as u32)));
        encoded.map_or_else(|| Ok(Schema::empty().into()), |encoded| schema::decode(encoded))
    }

    pub fn was_cut_short(&self, source: &Source) -> bool {
        lock(&self.stand_in.cut_short).contains(&source.number)
    }

    /// How many rows a table was not given, since its database refused them in the real run.
    pub fn refused(&self, destination: usize) -> u64 {
        lock(&self.stand_in.refusals).withheld_from(destination)
    }

    /// At least the first `rows` that a destination was given. `None` if it keeps none.
    pub fn written(&self, destination: usize, rows: u64) -> Result<Option<Rows>> {
        let kind = &self.job().destinations[destination].kind;
        if let DestinationKind::File { file, .. } = self.stand_in.diverted(kind) {
            return Rows::of_file(&self.registry, file, rows).map(Some);
        }
        if matches!(kind, DestinationKind::Database(_)) {
            let streams = lock(&self.stand_in.ledger).committed(destination);
            return Rows::of_streams(streams, self.columns(destination)?).map(Some);
        }
        let kept = self.status.kept.iter().find(|kept| kept.destination as usize == destination);
        kept.map(|kept| Rows::of_output(self.shelf.clone(), &self.status.id, kept)).transpose()
    }

    /// Fails once the user has asked to stop.
    pub fn go_on(&self) -> Result<()> {
        if self.interrupt.is_cancelled() { Err(Error::cancelled()) } else { Ok(()) }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
