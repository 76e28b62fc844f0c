//! Takes each batch through all of a family's steps while it is in cache, so that a source is read once
//! however many outputs and rowsets there are.

mod changes;
mod flow;
pub mod lacks;
mod level;
pub mod loads;
mod pass;
pub mod rejects;
mod tree;
mod write;
mod writers;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;
use rowpump_connector::{Chunk, Reader, schema};
use rowpump_job::{Error, Result};
use rowpump_proto::{Counts, Failure, Receipt};

use self::flow::Flow;
use self::level::Level;
pub use self::level::Places;
use self::pass::Pass;
use self::rejects::Exceptions;
use self::tree::Standing;
use self::writers::{OpenStage, Writers};
use crate::exchange::{Inputs, Table};
use crate::join::{Carried, Lane};
use crate::plan::Plan;

/// Why the pump goes no further.
pub enum Stop {
    /// There is a bad row, and its line is not known.
    NeedsStart,
    /// A bad row fails the job. The rejects before it are still wanted.
    BadRows(Error),
    Broken(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Broken(error)
    }
}

pub struct Pump<'a> {
    plan: &'a Plan<'a>,
    inputs: &'a Inputs<'a>,
    writers: Writers<'a>,
    /// By set.
    counts: Vec<Counts>,
    first_reject: String,
    /// The current batch's rejects that are bound for `errors:`.
    exceptions: Vec<Exceptions>,
    /// By set and step.
    tables: HashMap<(usize, usize), Arc<Table>>,
    rows_carried: u64,
    batches: u32,
    lines_logged: usize,
}

impl<'a> Pump<'a> {
    pub fn new(plan: &'a Plan, inputs: &'a Inputs, stage: OpenStage<'a>) -> Self {
        let counts =
            plan.sets.iter().map(|plan| Counts { outputs: vec![0; plan.set.outputs.len()], ..Counts::default() });
        Self {
            plan,
            inputs,
            writers: Writers::new(plan, inputs.engine.unit_memory(), stage),
            counts: counts.collect(),
            first_reject: String::new(),
            exceptions: Vec::new(),
            tables: HashMap::new(),
            rows_carried: 0,
            batches: 0,
            lines_logged: 0,
        }
    }

    fn is_guessing(&self) -> bool {
        self.inputs.read.start.is_none()
    }

    pub fn rows_read(&self) -> u64 {
        self.counts.iter().map(|counts| counts.read).sum()
    }

    /// Rows from one of the family's sources. With a lane, the good ones go there instead of into their set.
    pub fn push_chunk(
        &mut self,
        source: usize,
        lane: Option<&Lane>,
        chunk: Chunk,
        reader: &dyn Reader,
    ) -> Result<(), Stop> {
        let (set, source) = self.plan.family.sources()[source];
        let (plan, Chunk { rows, faults, dropped }) = (&self.plan.sets[set], chunk);
        let (level, all) = (Level::top(rows.columns().to_vec(), Places::Reader(reader)), Flow::new(rows));
        self.one_batch(|pump| {
            let mut pass = Pass::new(pump, set, &level);
            let good = pass.screen(&source.component, true, &all, faults)?;
            let good_count = good.as_ref().map_or(all.count(), BooleanBuffer::count_set_bits);
            if !source.is_reference {
                // A rowset's good rows are counted as they enter their set.
                let uncounted = if plan.set.rowset.is_some() { all.count() - good_count } else { all.count() };
                pass.counts().read += uncounted as u64 + dropped;
                pass.counts().dropped += dropped;
            }
            match lane {
                Some(lane) => {
                    let usual_file = &plan.shape.usual_file;
                    let own = all.choose(&level.columns, all.rows.schema_ref(), good.as_ref())?;
                    let origins = own.origins.values().iter().map(|&row| reader.origin(row as usize));
                    let carried = Carried::columns(pass.pump.rows_carried, origins, usual_file);
                    pass.pump.rows_carried += good_count as u64;
                    let columns = [own.rows.columns(), &carried].concat();
                    pass.pump.put(lane, &schema::batch(&lane.schema, columns, good_count)?)?;
                    pass.finish().map(drop)
                }
                None if plan.set.rowset.is_some() && !source.is_reference => {
                    let reachable = good.unwrap_or_else(|| BooleanBuffer::new_set(all.count()));
                    pass.descend(Standing::of_top(reachable)).map(drop)
                }
                None => {
                    let output = source.component.outputs.start;
                    pass.send(output, all.choose(&level.columns, &plan.schemas[output], good.as_ref())?)?;
                    pass.finish().map(drop)
                }
            }
        })
    }

    /// Rows that are on their way through a join. They carry their line numbers, which a guess would spoil.
    pub fn put(&mut self, lane: &Lane, rows: &RecordBatch) -> Result<(), Stop> {
        if self.is_guessing() {
            return Err(Stop::NeedsStart);
        }
        let orphans = lane.put(rows, self.inputs, self.writers.scatter()?)?;
        orphans.map_or(Ok(()), |(set, orphans)| self.push_joined(set, orphans, true))
    }

    /// Rows that have come through their joins. Orphans are only counted.
    pub fn push_joined(&mut self, set: usize, rows: RecordBatch, are_orphans: bool) -> Result<(), Stop> {
        let level = Level::top(rows.columns().to_vec(), Places::Rowset(&self.plan.sets[set].shape));
        let mut standing = Standing::of_top(BooleanBuffer::new_set(rows.num_rows()));
        if are_orphans {
            standing.has_copied_parent = BooleanBuffer::new_unset(rows.num_rows());
        }
        self.one_batch(|pump| Pass::new(pump, set, &level).descend(standing).map(drop))
    }

    /// Rows of a query's result.
    pub fn push_result(&mut self, set: usize, step: usize, rows: RecordBatch) -> Result<(), Stop> {
        let component = &self.plan.sets[set].set.steps[step].component;
        let (name, output) = (format!("the result of `{}`", component.name), component.outputs.start);
        let level = Level::top(Vec::new(), Places::Made(&name, self.counts[set].outputs[output]));
        let rows = schema::batch(&self.plan.sets[set].schemas[output], rows.columns().to_vec(), rows.num_rows())?;
        self.one_batch(|pump| {
            let mut pass = Pass::new(pump, set, &level);
            pass.send(output, Flow::new(rows))?;
            pass.finish().map(drop)
        })
    }

    /// Does a batch's work, and then writes and counts its rejects.
    fn one_batch(&mut self, work: impl FnOnce(&mut Self) -> Result<(), Stop>) -> Result<(), Stop> {
        self.batches += 1;
        let (job, sets, outcome) = (self.plan.job, &self.plan.family.sets, work(self));
        let mut exceptions = std::mem::take(&mut self.exceptions);
        while let Some(file) = exceptions.first().map(|first| job.exception_file(&sets[first.set])) {
            let of_file =
                exceptions.extract_if(.., |exception| job.exception_file(&sets[exception.set]) == file).collect();
            let is_table = file.is_some_and(|file| job.destinations[file].database().is_some());
            let rows = rejects::exception_rows(of_file, is_table)?;
            file.map_or(Ok(()), |file| self.writers.write(file, &rows))?;
        }
        outcome?;
        let too_many = |cause| Error::data(format!("{cause}; one is {}", self.first_reject));
        for (set, counts) in sets.iter().zip(&self.counts) {
            let mut limits = set.max_errors.into_iter().chain(job.max_errors);
            let checked = limits.try_for_each(|limit| limit.check(counts.errors, None));
            checked.map_err(|cause| Stop::BadRows(too_many(cause).within(format!("set `{}`", set.name))))?;
        }
        Ok(())
    }

    /// After a failure, only the pieces of exception files are finished.
    pub fn finish(self, piece: &str, failure: Option<Failure>) -> Result<Receipt> {
        let pieces =
            self.writers.finish(piece, |destination| failure.is_none() || self.plan.job.takes_rejects(destination))?;
        Ok(Receipt { failure, counts: self.counts, pieces, first_reject: self.first_reject, ..Receipt::default() })
    }
}
