//! The unit that reads a split.
//!
//! A reader that had to guess where its split begins may be seeing nonsense. So it can only succeed: at a
//! bad row, a misfit or a failure it gives up, and the split is read again from a known start.

use rowpump_connector::{Position, Reader, Scan};
use rowpump_job::{self as job, ErrorKind, Job, Result, crash_point};
use rowpump_proto::read::Purpose;
use rowpump_proto::{self as proto, Delivery, JobSpec, Read, Receipt};

use super::{Watcher, numbered};
use crate::Engine;
use crate::plan::Plan;
use crate::pump::{Pump, Stop};

impl Engine {
    pub(super) fn read(&self, job: &Job, spec: &JobSpec, read: &Read, watcher: &mut Watcher) -> Result<Receipt> {
        let set = numbered(&job.sets, read.set)?;
        match self.read_split(job, set, spec, read, watcher) {
            Err(error) if read.start.is_none() && error.kind == ErrorKind::Data => {
                Ok(Receipt { needs_start: true, ..Receipt::default() })
            }
            other => other.map_err(|error| error.within(format!("set `{}`", set.name))),
        }
    }

    fn read_split(
        &self,
        job: &Job,
        set: &job::Set,
        spec: &JobSpec,
        read: &Read,
        watcher: &mut Watcher,
    ) -> Result<Receipt> {
        let source = self.registry.source(&set.source)?;
        let plan = Plan::for_pumping(self, job, set, spec.submitted_micros, source.schema(&read.layout)?)?;
        let (wanted, rows_before) = (&set.source.rows, read.start.map_or(0, |start| start.rows_before));
        let rows = match read.purpose() {
            Purpose::Locate => Scan::NO_ROWS,
            _ => wanted.start.saturating_sub(rows_before)..wanted.end.saturating_sub(rows_before),
        };
        let start = read.start.map(|start| Position { offset: start.offset, lines_before: start.lines_before });
        let mut reader = source.read(Scan {
            layout: &read.layout,
            split: &read.split,
            start,
            rows,
            verbatim: plan.verbatim.clone(),
        })?;
        if read.purpose() != Purpose::Pump {
            return skim(reader.as_mut(), watcher);
        }

        let stage = |destination: usize| match read.receivers.get(&(destination as u32)) {
            Some(url) => {
                let delivery = Delivery {
                    job: Some(spec.clone()),
                    destination: destination as u32,
                    piece: read.piece.clone(),
                    is_final: false,
                };
                self.courier()?.stage_at(url, delivery)
            }
            None => {
                plan.sinks[&destination].destination.target()?.stage(&spec.staging(destination as u32), &read.piece)
            }
        };
        let mut pump = Pump::new(&plan, self.unit_memory, read.start.is_none(), &stage);
        let mut failure = None;
        while failure.is_none()
            && let Some(chunk) = reader.next()?
        {
            if reader.widening().is_some() {
                return if read.start.is_some() {
                    skim(reader.as_mut(), watcher)
                } else {
                    Ok(Receipt { needs_start: true, ..Receipt::default() })
                };
            }
            match pump.push(chunk, reader.as_ref()) {
                Ok(()) => watcher.report(reader.progress(), pump.counts.read)?,
                Err(Stop::NeedsStart) => return Ok(Receipt { needs_start: true, ..Receipt::default() }),
                Err(Stop::BadRows(error)) => failure = Some(error.within(format!("set `{}`", set.name)).into()),
                Err(Stop::Broken(error)) => return Err(error),
            }
            crash_point("while-staging");
        }
        let receipt = pump.finish(&read.piece, failure)?;
        crash_point("after-stage");
        Ok(Receipt { extent: Some(extent(reader.as_ref())), ..receipt })
    }
}

/// Reads to the end for the extent and the widening alone.
fn skim(reader: &mut dyn Reader, watcher: &mut Watcher) -> Result<Receipt> {
    while reader.next()?.is_some() {
        watcher.report(0, 0)?;
    }
    Ok(Receipt { extent: Some(extent(reader)), widening: reader.widening().unwrap_or_default(), ..Receipt::default() })
}

fn extent(reader: &dyn Reader) -> proto::Extent {
    let extent = reader.extent();
    proto::Extent { began: extent.began, ended: extent.ended, lines: extent.lines, rows: extent.rows }
}
