//! Takes each batch through a set's whole tree of steps while it is in cache, so that the source is read
//! once however many outputs there are.

pub mod rejects;
mod writers;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanBufferBuilder, RecordBatch, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::take;
use arrow::datatypes::SchemaRef;
use rowpump_connector::values::texts;
use rowpump_connector::{Chunk, Fault, Reader, arrow_failure, schema};
use rowpump_job::{Component, Disposition, Error, Result, StepKind};
use rowpump_proto::{Counts, Failure, Receipt};

use self::rejects::{Exception, Rejects};
use self::writers::{OpenStage, Writers};
use crate::plan::Plan;
use crate::steps::{Reshaping, Route, Verdict, disposition};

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
    is_guessing: bool,
    writers: Writers<'a>,
    pub counts: Counts,
    first_reject: String,
    /// The current chunk's rejects that are bound for `errors:`.
    exceptions: Vec<Exception>,
}

/// Rows on their way.
struct Flow {
    rows: RecordBatch,
    /// For each, its index in the reader's chunk.
    origins: UInt32Array,
}

impl<'a> Pump<'a> {
    pub fn new(plan: &'a Plan, memory: usize, is_guessing: bool, stage: OpenStage<'a>) -> Self {
        let counts = Counts { outputs: vec![0; plan.set.outputs.len()], ..Counts::default() };
        Self {
            plan,
            is_guessing,
            writers: Writers::new(plan, memory, stage),
            counts,
            first_reject: String::new(),
            exceptions: Vec::new(),
        }
    }

    pub fn push(&mut self, chunk: Chunk, reader: &dyn Reader) -> Result<(), Stop> {
        let (job, set) = (self.plan.job, self.plan.set);
        let count = chunk.rows.num_rows();
        self.counts.read += count as u64 + chunk.dropped;
        self.counts.dropped += chunk.dropped;
        let verdict = Verdict::all(chunk.rows.columns().to_vec(), chunk.faults);
        let flow = Flow { rows: chunk.rows, origins: (0..count as u32).collect() };
        let outcome = self.carry_out(&set.source.component, &flow, verdict, reader).map(drop);
        if let Some(destination) = job.exception_file(set).filter(|_| !self.exceptions.is_empty()) {
            self.writers
                .write(destination, &rejects::exception_rows(&set.name, std::mem::take(&mut self.exceptions))?)?;
        }
        outcome?;
        let mut limits = set.max_errors.into_iter().chain(job.max_errors);
        let too_many = |cause| Stop::BadRows(Error::data(format!("{cause}; one is {}", self.first_reject)));
        limits.try_for_each(|limit| limit.check(self.counts.errors, None)).map_err(too_many)
    }

    /// After a failure, only the exception file's piece is finished.
    pub fn finish(self, piece: &str, failure: Option<Failure>) -> Result<Receipt> {
        let only = failure.is_some().then(|| self.plan.job.exception_file(self.plan.set));
        let pieces = self.writers.finish(piece, |destination| only.is_none_or(|only| only == Some(destination)))?;
        Ok(Receipt {
            failure,
            counts: Some(self.counts),
            pieces,
            first_reject: self.first_reject,
            ..Receipt::default()
        })
    }

    fn send(&mut self, output: usize, flow: Flow, reader: &dyn Reader) -> Result<(), Stop> {
        let plan = self.plan;
        self.counts.outputs[output] += flow.rows.num_rows() as u64;
        for &index in plan.set.outputs[output].readers.iter().filter(|_| flow.rows.num_rows() > 0) {
            let step = &plan.set.steps[index];
            match (&plan.steps[index], &step.kind) {
                (Some(row_step), _) => {
                    self.carry_out(&step.component, &flow, row_step.apply(&flow.rows)?, reader)?;
                }
                (None, StepKind::Write(destination)) if let Some(sink) = plan.sinks.get(destination) => {
                    let faults = sink.destination.refusals(&flow.rows)?;
                    let accepted = self.carry_out(
                        &step.component,
                        &flow,
                        Verdict { routes: Vec::new(), ..Verdict::all(Vec::new(), faults) },
                        reader,
                    )?;
                    self.writers.write(
                        *destination,
                        &flow.choose(flow.rows.columns(), &sink.schema, accepted.as_ref())?.rows,
                    )?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Sends each row where the verdict says. Returns the rows that were not rejected, unless that is all.
    fn carry_out(
        &mut self,
        component: &Component,
        flow: &Flow,
        verdict: Verdict,
        reader: &dyn Reader,
    ) -> Result<Option<BooleanBuffer>, Stop> {
        let good = self.screen(component, flow, verdict.faults, reader)?;
        if let Some(reshaping) = verdict.reshaping {
            return self.reshape(component, flow, &verdict.columns, reshaping, good, reader).map(|()| None);
        }
        let among_good = |rows: Option<BooleanBuffer>| match (rows, &good) {
            (Some(rows), Some(good)) => Some(&rows & good),
            (rows, good) => rows.or_else(|| good.clone()),
        };
        let count =
            |rows: &Option<BooleanBuffer>| rows.as_ref().map_or(flow.rows.num_rows(), BooleanBuffer::count_set_bits);
        let dropped = verdict.dropped.map_or(0, |dropped| count(&among_good(Some(dropped))));
        self.counts.dropped += dropped as u64;
        let mut sent = BTreeMap::new();
        for (output, Route { rows, group }) in component.outputs.clone().zip(verdict.routes) {
            let chosen = flow.choose(&verdict.columns, &self.plan.schemas[output], among_good(rows).as_ref())?;
            *sent.entry((group, if group == 0 { output } else { 0 })).or_insert(0) += chosen.rows.num_rows();
            self.send(output, chosen, reader)?;
        }
        if sent.values().any(|sent| sent + dropped != count(&good)) {
            return Err(Error::internal(format!("the rows of `{}` do not balance", component.name)).into());
        }
        Ok(good)
    }

    fn reshape(
        &mut self,
        component: &Component,
        flow: &Flow,
        columns: &[ArrayRef],
        Reshaping { made_from, unlogged, noted, abort }: Reshaping,
        good: Option<BooleanBuffer>,
        reader: &dyn Reader,
    ) -> Result<(), Stop> {
        if self.is_guessing && (abort.is_some() || !unlogged.is_empty() || !noted.is_empty()) {
            return Err(Stop::NeedsStart);
        }
        let rejects = Rejects { component, is_source: false, flow, faults: &[], reader };
        if let Some(fault) = abort {
            return Err(Stop::BadRows(Error::data(rejects.describe(&fault))));
        }
        let is_good = |row: usize| good.as_ref().is_none_or(|good| good.value(row));
        let kept = BooleanBuffer::collect_bool(made_from.len(), |made| is_good(made_from[made] as usize));
        let fruitful = made_from.chunk_by(u32::eq).filter(|made| is_good(made[0] as usize)).count();
        let passed = good.as_ref().map_or(flow.rows.num_rows(), BooleanBuffer::count_set_bits);
        self.counts.errors += unlogged.len() as u64;
        self.counts.dropped += (passed - fruitful - unlogged.len()) as u64;
        let made = Flow { rows: flow.rows.clone(), origins: flow.take(&[], made_from)?.1 };
        let output = component.outputs.start;
        self.send(output, made.choose(columns, &self.plan.schemas[output], Some(&kept))?, reader)
    }

    /// Deals with bad rows by their first fault that is not ignored. Returns the others, unless that is all.
    fn screen(
        &mut self,
        component: &Component,
        flow: &Flow,
        mut faults: Vec<Fault>,
        reader: &dyn Reader,
    ) -> Result<Option<BooleanBuffer>, Stop> {
        faults.sort_by_key(|fault| fault.row);
        let mut redirected = Vec::new();
        let mut fatal = None;
        for of_one_row in faults.chunk_by(|left, right| left.row == right.row) {
            match of_one_row.iter().find(|fault| disposition(component, fault.code) != Disposition::Ignore) {
                None => self.counts.ignored += 1,
                Some(_) if self.is_guessing => return Err(Stop::NeedsStart),
                Some(fault) if disposition(component, fault.code) == Disposition::Redirect => redirected.push(fault),
                Some(fault) => {
                    fatal = Some(fault);
                    break;
                }
            }
        }
        let is_source = component.error_output == self.plan.set.source.component.error_output;
        let rejects = Rejects { component, is_source, flow, faults: &redirected, reader };
        if let Some(first) = redirected.first() {
            if self.counts.errors == 0 {
                self.first_reject = rejects.describe(first);
            }
            self.counts.errors += redirected.len() as u64;
            if self.plan.set.outputs[component.error_output].readers.is_empty() {
                self.counts.outputs[component.error_output] += redirected.len() as u64;
                self.exceptions.extend(rejects.exceptions()?);
            } else {
                self.send(component.error_output, rejects.flow(&self.plan.schemas[component.error_output])?, reader)?;
            }
        }
        if let Some(fault) = fatal {
            return Err(Stop::BadRows(Error::data(rejects.describe(fault))));
        }
        Ok((!redirected.is_empty()).then(|| {
            let mut good = BooleanBufferBuilder::new(flow.rows.num_rows());
            good.append_n(flow.rows.num_rows(), true);
            redirected.iter().for_each(|fault| good.set_bit(fault.row, false));
            good.finish()
        }))
    }
}

impl Flow {
    /// Some of the rows, with other columns.
    fn choose(&self, columns: &[ArrayRef], schema: &SchemaRef, rows: Option<&BooleanBuffer>) -> Result<Self> {
        match rows.map(|rows| (rows, rows.count_set_bits())).filter(|(rows, count)| *count < rows.len()) {
            None => Ok(Self {
                rows: schema::batch(schema, columns.to_vec(), self.origins.len())?,
                origins: self.origins.clone(),
            }),
            Some((rows, count)) => {
                let mut indices = Vec::with_capacity(count);
                indices.extend(rows.set_indices_u32());
                let (columns, origins) = self.take(columns, indices)?;
                Ok(Self { rows: schema::batch(schema, columns, count)?, origins })
            }
        }
    }

    fn take(&self, columns: &[ArrayRef], indices: Vec<u32>) -> Result<(Vec<ArrayRef>, UInt32Array)> {
        let origins = UInt32Array::from_iter_values(indices.iter().map(|&row| self.origins.value(row as usize)));
        let indices = UInt32Array::from(indices);
        let taken = columns.iter().map(|column| match column.as_string_opt() {
            Some(strings) => Ok(Arc::new(texts::take(strings, indices.values())) as ArrayRef),
            None => take(column, &indices, None).map_err(arrow_failure),
        });
        Ok((taken.collect::<Result<_>>()?, origins))
    }
}
