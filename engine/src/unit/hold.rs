//! The units that hold snapshots or a transaction open. They run until they are stopped, so whatever ends a
//! unit also lets go of those: a lost worker, a new leader, a failure or a cancellation.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, UNIX_EPOCH};

use rowpump_connector::{Intake, Snapshot, TransactionPlan, schema};
use rowpump_job::{DatabaseSource, Error, Family, Job, Result, Source};
use rowpump_proto::{Begin, Held, JobSpec, Receipt, Snapshots};

use super::{Watcher, numbered};
use crate::Engine;

const LOOK_UP_EVERY: Duration = Duration::from_millis(5);
const CHECK_EVERY: Duration = Duration::from_secs(1);
/// With less, more sessions cost more than they gain.
const BYTES_FOR_A_SESSION: u64 = 8 << 20;

impl Engine {
    pub(super) fn hold_snapshots(
        &self,
        job: &Job,
        spec: &JobSpec,
        order: &Snapshots,
        watcher: &mut Watcher,
    ) -> Result<Receipt> {
        let (databases, mut by_number) = (self.registry.databases()?, sources_of(job, order)?);
        let (mut held, mut snapshots) = (Held::default(), Vec::new());
        let mut keep = |number: u32, snapshot: Box<dyn Snapshot>| {
            held.snapshots.insert(number, snapshot.name());
            held.private.extend(snapshot.is_private().then_some(number));
            snapshots.push(snapshot);
        };
        // Logs come first, since they may wait, and lookups should be no older than the changes.
        let logged: Vec<_> =
            by_number.extract_if(.., |_, own| databases.logs().is_some() && own[0].log().is_some()).collect();
        let mut as_of = Vec::new();
        for (number, sources) in &logged {
            let snapshot = self.read_log(job, spec, sources, logged.len(), watcher)?;
            as_of.push(snapshot.as_of().and_then(|time| time.duration_since(UNIX_EPOCH).ok()));
            keep(*number, snapshot);
        }
        for (number, sources) in by_number {
            let sources: Vec<&DatabaseSource> = sources.into_iter().filter_map(Source::database).collect();
            keep(number, databases.snapshot(&spec.id, &sources, self.threads)?);
        }
        held.as_of_micros = as_of.into_iter().min().flatten().map_or(0, |since| since.as_micros() as i64);
        hold(held, watcher, || snapshots.iter_mut().try_for_each(|snapshot| snapshot.check()))
    }

    pub(super) fn hold_transaction(
        &self,
        job: &Job,
        spec: &JobSpec,
        name: &str,
        begin: &Begin,
        watcher: &mut Watcher,
    ) -> Result<Receipt> {
        let intakes = begin.schemas.iter().map(|(&index, columns)| {
            let destination = numbered(&job.destinations, index)?;
            let database = destination.database().ok_or_else(|| Error::internal("this is in no database"))?;
            Ok(Intake {
                name: destination.name.clone(),
                destination: database.clone(),
                schema: schema::decode(columns)?,
                is_keeper: job.families.iter().flat_map(Family::incrementals).any(|own| own.keeper == index as usize),
            })
        });
        // What went wrong the first time may have come of loading side by side.
        let sessions =
            if begin.is_retry { 1 } else { ((begin.size / BYTES_FOR_A_SESSION) as usize).clamp(1, self.threads) };
        let plan = TransactionPlan {
            job: spec.id.clone(),
            name: spec.transaction(name),
            destinations: intakes.collect::<Result<_>>()?,
            sessions,
        };
        let transaction = self.registry.databases()?.begin(plan)?;
        hold(Held { can_stream: transaction.can_stream(), ..Held::default() }, watcher, || Ok(()))
    }
}

/// Those in databases, by the number of their snapshot.
pub fn sources_of<'a>(job: &'a Job, order: &Snapshots) -> Result<BTreeMap<u32, Vec<&'a Source>>> {
    let mut by_number: BTreeMap<u32, Vec<&Source>> = BTreeMap::new();
    for &family in &order.families {
        for (_, source) in numbered(&job.families, family)?.sources() {
            source.snapshot_number().into_iter().for_each(|number| by_number.entry(number).or_default().push(source));
        }
    }
    Ok(by_number)
}

fn hold(held: Held, watcher: &mut Watcher, mut check: impl FnMut() -> Result<()>) -> Result<Receipt> {
    watcher.hold(held);
    let mut last_check = Instant::now();
    loop {
        watcher.report(0, 0)?;
        std::thread::sleep(LOOK_UP_EVERY);
        if last_check.elapsed() >= CHECK_EVERY {
            check()?;
            last_check = Instant::now();
        }
    }
}
