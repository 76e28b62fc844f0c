//! What a worker does for each kind of unit.

mod apply;
mod commit;
mod describe;
mod hold;
mod line;
mod load;
mod logs;
mod plant;
mod read;
mod sources;

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use rowpump_job::{Error, Job, Result};
use rowpump_proto::unit::Work;
use rowpump_proto::{self as proto, Held, JobSpec, Receipt, Unit, Update, VERSION};

pub use self::commit::piece;
pub use self::describe::Survey;
pub use self::line::Line;
use crate::Engine;

const REPORT_EVERY: Duration = Duration::from_millis(200);

/// Whoever waits for a unit.
pub struct Watcher<'a> {
    /// Takes an update if one is due, and says whether anybody still waits.
    listen: Box<dyn FnMut(Option<Update>) -> bool + 'a>,
    last_report: Instant,
    held: Option<Held>,
}

impl<'a> Watcher<'a> {
    pub fn new(mut listen: impl FnMut(Option<Update>) -> bool + 'a) -> Self {
        listen(Some(Update::default()));
        Self { listen: Box::new(listen), last_report: Instant::now(), held: None }
    }

    /// Says what the unit holds, now and with each report, since any one may be dropped.
    fn hold(&mut self, held: Held) {
        self.held = Some(held);
        (self.listen)(Some(Update { held: self.held.clone(), ..Update::default() }));
    }

    /// Fails if the unit is no longer wanted.
    fn report(&mut self, size_done: u64, rows_read: u64) -> Result<()> {
        let is_due = self.last_report.elapsed() >= REPORT_EVERY;
        if is_due {
            self.last_report = Instant::now();
        }
        if (self.listen)(is_due.then(|| Update { size_done, rows_read, receipt: None, held: self.held.clone() })) {
            Ok(())
        } else {
            Err(Error::cancelled())
        }
    }
}

/// Each unit carries its job's text, and a long one takes longer to parse than a small unit does to run.
#[derive(Default)]
pub struct LatestJob(Mutex<Option<(JobSpec, Arc<Job>)>>);

impl LatestJob {
    fn of(&self, spec: &JobSpec) -> Result<Arc<Job>> {
        let latest = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, job)) = latest().as_ref().filter(|(known, _)| known == spec) {
            return Ok(job.clone());
        }
        let job = Arc::new(spec.parse()?);
        *latest() = Some((spec.clone(), job.clone()));
        Ok(job)
    }
}

impl Engine {
    pub(crate) fn perform(self: &Arc<Self>, unit: &Unit, watcher: &mut Watcher) -> Result<Receipt> {
        if unit.version != VERSION {
            return Err(Error::environment(format!(
                "the coordinator is rowpump {}, and this worker is {VERSION}",
                unit.version
            )));
        }
        let work = unit.work.as_ref().ok_or_else(|| Error::internal("a unit has no work"))?;
        if let Work::Dismiss(_) = work {
            self.dismissed.cancel();
            return Ok(Receipt::default());
        }
        let spec = spec_of(unit)?;
        let job = self.latest_job.of(spec)?;
        let family = match work {
            Work::Describe(describe) => job.families.get(describe.family as usize),
            Work::Read(read) => job.families.get(read.family as usize),
            _ => None,
        };
        let set = family.map(|family| family.name.as_str());
        let _span = tracing::info_span!("unit", job = spec.id, set, unit = unit.attempt).entered();
        match work {
            Work::Check(_) => self.check_later_epochs(&job, spec.now()).map(|()| Receipt::default()),
            Work::Describe(describe) => {
                let description = self.survey(&job, spec.now(), describe, &unit.snapshots)?.description;
                Ok(Receipt { description: Some(description), ..Receipt::default() })
            }
            Work::CompareFamily(family) => {
                let version = self.version(&job, numbered(&job.families, *family)?)?;
                Ok(Receipt {
                    description: Some(proto::Description { version, ..Default::default() }),
                    ..Receipt::default()
                })
            }
            Work::Read(read) => self.read(&job, unit, read, watcher),
            Work::Commit(commit) => self.commit(&job, spec, commit),
            Work::Move(order) => self.move_part(spec, &unit.attempt, order),
            Work::ListTables(_) => {
                let listings = self.list_tables(&job)?.text.tables.into_iter().map(Into::into).collect();
                Ok(Receipt { listings, ..Receipt::default() })
            }
            Work::TakeSnapshots(order) => self.hold_snapshots(&job, spec, order, watcher),
            Work::Begin(begin) => self.hold_transaction(&job, spec, &unit.attempt, begin, watcher),
            Work::Load(load) => self.load(&job, unit, load, watcher),
            Work::Conclude(order) => self.conclude(&job, spec, order),
            Work::Acknowledge(order) => self.acknowledge(&job, order).map(|()| Receipt::default()),
            Work::Dismiss(_) => Ok(Receipt::default()),
        }
    }
}

fn spec_of(unit: &Unit) -> Result<&JobSpec> {
    unit.job.as_ref().ok_or_else(|| Error::internal("a unit has no job"))
}

fn numbered<T>(items: &[T], number: u32) -> Result<&T> {
    items.get(number as usize).ok_or_else(|| Error::internal("a unit names a part that its job does not have"))
}
