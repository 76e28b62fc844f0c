//! What a worker does for each kind of unit.

mod commit;
mod describe;
mod read;

use std::sync::Arc;
use std::time::{Duration, Instant};

use rowpump_job::{Error, Result};
use rowpump_proto::unit::Work;
use rowpump_proto::{self as proto, Receipt, Unit, Update, VERSION};

pub use self::commit::piece;
pub use self::describe::Survey;
use crate::Engine;

const REPORT_EVERY: Duration = Duration::from_millis(200);

/// Whoever waits for a unit.
pub struct Watcher<'a> {
    /// Takes an update if one is due, and says whether anybody still waits.
    listen: Box<dyn FnMut(Option<Update>) -> bool + 'a>,
    last_report: Instant,
}

impl<'a> Watcher<'a> {
    pub fn new(mut listen: impl FnMut(Option<Update>) -> bool + 'a) -> Self {
        listen(Some(Update::default()));
        Self { listen: Box::new(listen), last_report: Instant::now() }
    }

    /// Fails if the unit is no longer wanted.
    fn report(&mut self, size_done: u64, rows_read: u64) -> Result<()> {
        let is_due = self.last_report.elapsed() >= REPORT_EVERY;
        if is_due {
            self.last_report = Instant::now();
        }
        if (self.listen)(is_due.then_some(Update { size_done, rows_read, receipt: None })) {
            Ok(())
        } else {
            Err(Error::cancelled())
        }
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
        let (spec, work) = match (&unit.job, &unit.work) {
            (_, Some(Work::Dismiss(_))) => {
                self.dismissed.cancel();
                return Ok(Receipt::default());
            }
            (Some(spec), Some(work)) => (spec, work),
            _ => return Err(Error::internal("a unit has no work")),
        };
        let job = spec.parse()?;
        match work {
            Work::Check(_) => self.check_later_epochs(&job, spec.submitted_micros).map(|()| Receipt::default()),
            Work::Describe(describe) => {
                let description = self.survey(&job, spec.submitted_micros, describe)?.description;
                Ok(Receipt { description: Some(description), ..Receipt::default() })
            }
            Work::CompareFamily(family) => {
                let version = self.version(numbered(&job.families, *family)?)?;
                Ok(Receipt {
                    description: Some(proto::Description { version, ..Default::default() }),
                    ..Receipt::default()
                })
            }
            Work::Read(read) => self.read(&job, spec, read, watcher),
            Work::Commit(commit) => self.commit(&job, spec, commit),
            Work::Move(order) => self.move_part(spec, &unit.attempt, order),
            Work::Dismiss(_) => Ok(Receipt::default()),
        }
    }
}

fn numbered<T>(items: &[T], number: u32) -> Result<&T> {
    items.get(number as usize).ok_or_else(|| Error::internal("a unit names a part that its job does not have"))
}
