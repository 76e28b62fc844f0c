//! The unit that reads a split.
//!
//! A reader that had to guess where its split begins may be seeing nonsense. So it can only succeed: at a
//! bad row, a misfit or a failure it gives up, and the split is read again from a known start.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use prost::Message;
use rowpump_connector::{Chunk, Position, Reader, Scan, Source};
use rowpump_job::{Error, ErrorKind, Job, Result, crash_point};
use rowpump_proto::description::Split;
use rowpump_proto::itinerary::Leg;
use rowpump_proto::read::Purpose;
use rowpump_proto::widening::OfSource;
use rowpump_proto::{Extent, Itinerary, Layout, Read, Receipt, Start, Unit, Widening, decode, first_warnings};

use super::plant::Plant;
use super::{Watcher, numbered};
use crate::Engine;
use crate::changes::{self, Passage, Stage};
use crate::exchange::Inputs;
use crate::join::Joined;
use crate::plan::{Action, Plan, Way, channel};
use crate::pump::{Pump, Stop};

/// How long a unit waits for a query's next rows before it looks whether it is still wanted.
const LOOK_UP_EVERY: Duration = Duration::from_millis(100);

impl Engine {
    pub(super) fn read(
        self: &Arc<Self>,
        job: &Job,
        unit: &Unit,
        read: &Read,
        watcher: &mut Watcher,
    ) -> Result<Receipt> {
        let name = &numbered(&job.families, read.family)?.name;
        let Itinerary { legs, advancing_source, advance } = decode(&read.split)?;
        let outcome = self.with_plant(job, unit, read, |plant| match advancing_source {
            Some(source) => plant.stage_bookmark(source, &advance),
            None => travel(&plant, &legs, watcher),
        });
        match outcome {
            Err(error) if read.start.is_none() && error.kind == ErrorKind::Data => {
                Ok(Receipt { needs_start: true, ..Receipt::default() })
            }
            other => other.map_err(|error| error.within(format!("set `{name}`"))),
        }
    }
}

fn travel(plant: &Plant, legs: &[Leg], watcher: &mut Watcher) -> Result<Receipt> {
    let Plant { plan, inputs, sources, layout, .. } = plant;
    let stage = |destination| plant.stage(destination, &inputs.read.piece);
    let (pump, widening, extent) = (Pump::new(plan, inputs, &stage), Widening::default(), Extent::default());
    let mut journey =
        Journey { pump, plan, inputs, sources, layout, watcher, widening, extent, size_done: 0, warnings: Vec::new() };
    let failure = match journey.travel(legs) {
        Ok(()) => None,
        Err(Stop::NeedsStart) => return Ok(Receipt { needs_start: true, ..Receipt::default() }),
        Err(Stop::BadRows(error)) => Some(error.into()),
        Err(Stop::Broken(error)) => return Err(error),
    };
    let extent = Some(journey.extent);
    if !journey.is_pumping() {
        return Ok(Receipt { extent, widening: journey.widening.encode_to_vec(), ..Receipt::default() });
    }
    let receipt = journey.pump.finish(&inputs.read.piece, failure)?;
    crash_point("after-stage");
    Ok(Receipt { extent, warnings: first_warnings(journey.warnings), ..receipt })
}

/// A unit on its way through its itinerary.
struct Journey<'a, 'b> {
    plan: &'a Plan<'a>,
    inputs: &'a Inputs<'a>,
    sources: &'a [Box<dyn Source>],
    layout: &'a Layout,
    pump: Pump<'a>,
    watcher: &'a mut Watcher<'b>,
    widening: Widening,
    /// Of the latest leg.
    extent: Extent,
    /// Of the legs before it.
    size_done: u64,
    warnings: Vec<String>,
}

impl Journey<'_, '_> {
    /// Otherwise it reads on only for the extent and the widening.
    fn is_pumping(&self) -> bool {
        self.inputs.read.purpose() == Purpose::Pump && self.widening == Widening::default()
    }

    fn travel(&mut self, legs: &[Leg]) -> Result<(), Stop> {
        let (mut start, mut previous): (_, Option<&Split>) = (self.inputs.read.start, None);
        for leg in legs {
            let split = leg.split.as_ref().ok_or_else(|| Error::internal("a leg has no split"))?;
            if let Some(previous) = previous.replace(split) {
                start = start.map(|start| start.after(previous, self.extent, split));
            }
            let inlet = numbered(&self.plan.inlets, leg.inlet)?;
            let (inputs, size_done) = (self.inputs, self.size_done);
            match &inlet.way {
                Way::Source(source, lane) => {
                    let push = |pump: &mut Pump, chunk, reader: &dyn Reader| {
                        pump.push_chunk(*source, lane.as_ref(), chunk, reader)
                    };
                    self.read_source(*source, &self.plan.uses[*source].unused, (split, start), push)?
                }
                &Way::Changes(source, stage) if stage.reads_source() => {
                    self.read_changes(source, stage, leg.partition, (split, start))?
                }
                _ if !self.is_pumping() => {}
                Way::Changes(source, stage) => {
                    let (changes, pump) = (&self.plan.changes[source], &mut self.pump);
                    let splits = self.layout.split_counts[*source] as usize;
                    match stage {
                        Stage::Elect => {
                            self.widening.avoids_shortcuts = !changes::elect(changes, leg.partition, splits, pump)?
                        }
                        Stage::Net => changes::net_partition(changes, leg.partition, pump)?,
                        _ => changes::gather(changes, leg.partition, pump, || self.watcher.report(size_done, 0))?,
                    }
                }
                Way::Scout(shortcut) => self.widening.avoids_shortcuts = !shortcut.is_open(inputs)?,
                Way::Join(join) => join.run(inputs, leg.partition, |joined| {
                    match (joined, &join.result) {
                        (Joined::Parents(rows), Some(lane)) => self.pump.put(lane, &rows)?,
                        (Joined::Parents(rows), None) => self.pump.push_joined(inlet.set, rows, false)?,
                        (Joined::Orphans(rows), _) => self.pump.push_joined(join.set, rows, true)?,
                    }
                    self.report(size_done)
                })?,
                Way::Gather(lane) => lane.gather(inputs, leg.partition, |rows| {
                    self.pump.push_joined(inlet.set, rows, false)?;
                    self.report(size_done)
                })?,
                Way::Query(step) => self.run_query(inlet.set, *step)?,
            }
            self.size_done += split.size;
        }
        Ok(())
    }

    fn report(&mut self, size_done: u64) -> Result<(), Stop> {
        crash_point("while-staging");
        let size_done = if self.is_pumping() { size_done } else { 0 };
        Ok(self.watcher.report(size_done, self.pump.rows_read())?)
    }

    fn read_changes(
        &mut self,
        source: usize,
        stage: Stage,
        number: u32,
        place: (&Split, Option<Start>),
    ) -> Result<(), Stop> {
        let (plan, changes) = (self.plan, &self.plan.changes[&source]);
        let unused = if stage == Stage::Glance { &changes.unused_at_a_glance } else { &plan.uses[source].unused };
        let mut passage = Passage::new(changes, stage, number, self.inputs)?;
        self.read_source(source, unused, place, |pump, chunk, reader| passage.take(pump, chunk, reader))?;
        if self.is_pumping() { Ok(passage.finish(&mut self.pump)?) } else { Ok(()) }
    }

    fn read_source(
        &mut self,
        source: usize,
        unused: &[bool],
        (split, start): (&Split, Option<Start>),
        mut push: impl FnMut(&mut Pump, Chunk, &dyn Reader) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        let (wanted, rows_before) =
            (self.plan.family.sources()[source].1.rows(), start.map_or(0, |start| start.rows_before));
        let rows = match self.inputs.read.purpose() {
            Purpose::Locate => Scan::NO_ROWS,
            _ => wanted.start.saturating_sub(rows_before)..wanted.end.saturating_sub(rows_before),
        };
        let mut reader = self.sources[source].read(Scan {
            layout: &self.layout.sources[source],
            split: &split.bytes,
            start: start.map(|start| Position { offset: start.offset, lines_before: start.lines_before }),
            rows,
            verbatim: self.plan.uses[source].verbatim.clone(),
            as_json: self.plan.uses[source].as_json.clone(),
            unused: unused.to_vec(),
        })?;
        let mut is_pumping = self.is_pumping();
        while let Some(chunk) = reader.next()? {
            if is_pumping && reader.widening().is_some() {
                start.ok_or(Stop::NeedsStart)?;
                is_pumping = false;
            }
            if is_pumping {
                push(&mut self.pump, chunk, reader.as_ref())?;
            }
            self.report(self.size_done + reader.progress())?;
        }
        let extent = reader.extent();
        self.extent = Extent { began: extent.began, ended: extent.ended, lines: extent.lines, rows: extent.rows };
        self.warnings.extend(reader.warnings());
        self.widening.sources.extend(reader.widening().map(|bytes| OfSource { source: source as u32, bytes }));
        Ok(())
    }

    fn run_query(&mut self, set: usize, step: usize) -> Result<(), Stop> {
        let (plan, inputs) = (&self.plan.sets[set], self.inputs);
        let Action::Query(query) = &plan.actions[step] else { return Ok(()) };
        let in_step = |error: Error| error.within(format!("step `{}`", plan.set.steps[step].component.name));
        let parcels = (0..plan.set.steps[step].inputs.len()).map(|input| inputs.parcels(&channel(set, step, input), 0));
        let mut result =
            query.run(inputs.engine, parcels.collect::<Result<_>>()?, &inputs.read.workers).map_err(in_step)?;
        let runtime = tokio::runtime::Handle::try_current().map_err(Error::internal)?;
        loop {
            match runtime.block_on(async { tokio::time::timeout(LOOK_UP_EVERY, result.next()).await }) {
                Ok(Some(rows)) => self.pump.push_result(set, step, rows.map_err(in_step)?)?,
                Ok(None) => return Ok(()),
                Err(_still_waiting) => {}
            }
            self.report(self.size_done)?;
        }
    }
}
