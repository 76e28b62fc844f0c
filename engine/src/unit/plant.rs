//! All that a unit needs to take rows through a family's sets.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, RecordBatch};
use rowpump_connector::{Bookmark, Source, Stage, Turn, arrow_failure};
use rowpump_job::{Error, Incremental, Job, Result};
use rowpump_proto::{Delivery, Extent, JobSpec, Layout, Piece, Read, Receipt, Unit, decode};

use super::{describe, numbered, sources, spec_of};
use crate::Engine;
use crate::exchange::{Inputs, LOADED, Scatter};
use crate::plan::Plan;

pub struct Plant<'a> {
    spec: &'a JobSpec,
    pub plan: &'a Plan<'a>,
    pub inputs: Inputs<'a>,
    pub sources: Vec<Box<dyn Source>>,
    pub layout: Layout,
}

impl Engine {
    pub(super) fn with_plant<T>(
        self: &Arc<Self>,
        job: &Job,
        unit: &Unit,
        read: &Read,
        work: impl FnOnce(Plant) -> Result<T>,
    ) -> Result<T> {
        let (spec, layout, family) =
            (spec_of(unit)?, decode::<Layout>(&read.layout)?, numbered(&job.families, read.family)?);
        let sources = self.open_sources(job, family, &unit.snapshots, &layout.bookmarks)?;
        let schemas = sources::schemas(family, &sources, &layout)?;
        let job = describe::bound(job, read.family, &schemas)?;
        let family = numbered(&job.families, read.family)?;
        let (now, takes_shortcuts) = (spec.now(), !layout.avoids_shortcuts);
        let plan = Plan::compile(self, &job, family, now, &schemas, takes_shortcuts)?;
        let plan = &plan.for_pumping(self, now, &schemas, takes_shortcuts, &read.storage)?;
        let staging = family.exchange.map(|exchange| spec.staging(exchange as u32)).unwrap_or_default();
        let inputs = Inputs { engine: self, staging, read, partitions: layout.partitions };
        work(Plant { spec, plan, inputs, sources, layout })
    }
}

impl Plant<'_> {
    /// Here, or on a worker that may write the destination.
    pub fn stage(&self, destination: usize, piece: &str) -> Result<Box<dyn Stage>> {
        let (engine, number) = (self.inputs.engine, destination as u32);
        match self.inputs.read.receivers.get(&number) {
            Some(url) => {
                let delivery = Delivery {
                    job: Some(self.spec.clone()),
                    destination: number,
                    piece: piece.into(),
                    is_final: false,
                };
                engine.courier()?.stage_at(url, delivery)
            }
            None => {
                let target = engine.registry.destination(&self.plan.job.destinations[destination].kind)?.target()?;
                let (staging, sinks) = (self.spec.staging(number), &self.plan.sinks);
                match sinks.get(&destination).zip(engine.line.is_first(self.inputs.read)) {
                    Some((sink, has_come)) => {
                        let turn = Turn { has_come, most_bytes_held: engine.memory / 4 / sinks.len() };
                        target.stage_in_turn(&staging, piece, &sink.schema, turn)
                    }
                    None => target.stage(&staging, piece),
                }
            }
        }
    }

    /// A position can be large and holds users' values, so it goes to its keeper as rows do.
    pub fn stage_bookmark(&self, source: u32, advance: &[u8]) -> Result<Receipt> {
        let incremental = numbered(&self.plan.family.sources(), source)?.1.incremental.clone();
        let incremental = incremental.ok_or_else(|| Error::internal("this source has no position"))?;
        let position = self.sources[source as usize].next_position(&self.layout.sources[source as usize], advance)?;
        let number = self.layout.bookmarks.get(&source).map_or(1, |number| number + 1);
        let bytes = Bookmark { key: incremental.key, number, position }.encode()?;
        let name = format!("{}{}", self.inputs.read.piece, Incremental::PIECE_ENDING);
        let mut stage = self.stage(incremental.keeper, &name)?;
        let piece = if self.plan.job.destinations[incremental.keeper].database().is_some() {
            let column: ArrayRef = Arc::new(BinaryArray::from_vec(vec![&bytes]));
            let mut scatter = Scatter::new(stage, 0);
            scatter.put_all(LOADED, &RecordBatch::try_from_iter([("bookmark", column)]).map_err(arrow_failure)?)?;
            scatter.finish()?
        } else {
            stage.write_all(&bytes)?;
            Piece { bytes: stage.finish()?, ..Piece::default() }
        };
        let pieces = vec![Piece { destination: incremental.keeper as u32, name, ..piece }];
        Ok(Receipt { extent: Some(Extent::default()), pieces, ..Receipt::default() })
    }
}
