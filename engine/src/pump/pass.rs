//! One batch's way through one set's steps.

use std::collections::BTreeMap;

use arrow::array::{ArrayRef, BooleanBufferBuilder, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::Schema;
use rowpump_connector::{Fault, arrow_failure, schema};
use rowpump_job::{Component, Disposition, Error, Result};
use rowpump_proto::Counts;

use super::flow::Flow;
use super::level::Level;
use super::rejects::Rejects;
use super::tree::Written;
use super::{Pump, Stop};
use crate::plan::{Action, Inherited, SetPlan, channel};
use crate::steps::{Reshaping, Route, Verdict, disposition};

/// For each unit. A script may return `INFO` for every row.
const MOST_LINES_LOGGED: usize = 100;

pub struct Pass<'a, 'b> {
    pub pump: &'b mut Pump<'a>,
    pub set: usize,
    pub plan: &'a SetPlan<'a>,
    pub level: &'b Level<'b>,
    /// What the parents' set has written to the job's own `destination`.
    pub parents: Option<&'b Written>,
    /// The origins of the rows that destinations have taken.
    pub copied: Vec<arrow::array::UInt32Array>,
    /// The rows that the job's own `destination` has taken.
    pub placed: Vec<Flow>,
    /// By step and input: the rows that wait at a union for those of its other inputs.
    waiting: BTreeMap<(usize, usize), Vec<Flow>>,
}

impl<'a, 'b> Pass<'a, 'b> {
    pub fn new(pump: &'b mut Pump<'a>, set: usize, level: &'b Level<'b>) -> Self {
        let plan = &pump.plan.sets[set];
        Self { pump, set, plan, level, parents: None, copied: Vec::new(), placed: Vec::new(), waiting: BTreeMap::new() }
    }

    pub fn counts(&mut self) -> &mut Counts {
        &mut self.pump.counts[self.set]
    }

    pub fn send(&mut self, output: usize, flow: Flow) -> Result<(), Stop> {
        let plan = self.plan;
        self.counts().outputs[output] += flow.count() as u64;
        for &index in plan.set.outputs[output].readers.iter().filter(|_| flow.count() > 0) {
            let (step, component) = (&plan.set.steps[index], &plan.set.steps[index].component);
            let input = step.inputs.iter().position(|&input| input == output).unwrap_or_default();
            let in_step = |error: Error| error.within(format!("step `{}`", component.name));
            self.check_lacks(index, input, &flow)?;
            match &plan.actions[index] {
                Action::Row { step: row_step, inherited, growth } => {
                    for part in flow.parts(
                        inherited.iter().map(|column| self.level.widest(column)).fold(*growth, usize::saturating_add),
                    ) {
                        let mut verdict = row_step.apply(&self.with_inherited(inherited, &part)?)?;
                        verdict.columns.drain(..inherited.len());
                        self.carry_out(component, &part, verdict)?;
                    }
                }
                Action::Lookup(lookup) if input == 0 => {
                    let table = match self.pump.tables.get(&(self.set, index)) {
                        Some(table) => table.clone(),
                        None => lookup.table(self.pump.inputs, &channel(self.set, index, 1)).map_err(in_step)?,
                    };
                    for part in flow.parts(table.widest) {
                        self.carry_out(component, &part, lookup.apply(&table, &part.rows)?)?;
                    }
                    self.pump.tables.insert((self.set, index), table);
                }
                Action::Lookup(lookup) => self.keep(index, input, &lookup.keep(&flow.rows)?)?,
                Action::Query(query) => {
                    self.keep(index, input, &flow.rows.project(&query.columns_read(input)).map_err(arrow_failure)?)?
                }
                Action::Union(union) => {
                    let rows = union.fit(input, &flow.rows).map_err(in_step)?;
                    self.waiting.entry((index, input)).or_default().push(Flow { rows, ..flow.clone() });
                }
                Action::Write(write) => self.write(index, write, &flow)?,
            }
        }
        Ok(())
    }

    /// Lets the unions go on, each once all the steps before it are done.
    pub fn finish(&mut self) -> Result<(), Stop> {
        while let Some(step) = self.waiting.first_key_value().map(|(&(step, _), _)| step) {
            let flows: Vec<Flow> =
                self.waiting.extract_if(.., |&(of, _), _| of == step).flat_map(|(_, flows)| flows).collect();
            let output = self.plan.set.steps[step].component.outputs.start;
            self.send(output, Flow::merge(&self.plan.schemas[output], &flows)?)?;
        }
        Ok(())
    }

    /// Leaves rows for a later phase.
    fn keep(&mut self, step: usize, input: usize, rows: &RecordBatch) -> Result<()> {
        self.pump.writers.scatter()?.put_all(&channel(self.set, step, input), rows)
    }

    fn with_inherited(&self, inherited: &[Inherited], flow: &Flow) -> Result<RecordBatch> {
        if inherited.is_empty() {
            return Ok(flow.rows.clone());
        }
        let fields = inherited.iter().map(|inherited| &inherited.field).chain(flow.rows.schema_ref().fields());
        let schema = schema::nullable(&Schema::new(fields.cloned().collect::<Vec<_>>()));
        let columns = inherited.iter().map(|inherited| self.level.inherit(inherited, &flow.origins));
        let columns = columns.chain(flow.rows.columns().iter().cloned().map(Ok)).collect::<Result<_>>()?;
        schema::batch(&schema, columns, flow.count())
    }

    /// Sends each row where the verdict says.
    fn carry_out(&mut self, component: &Component, flow: &Flow, verdict: Verdict) -> Result<(), Stop> {
        let good = self.screen(component, false, flow, verdict.faults)?;
        if let Some(reshaping) = verdict.reshaping {
            let made = flow.standing_for(&reshaping.made_from, flow.rows.clone()).choosing(verdict.choices);
            return self.reshape(component, flow, made, &verdict.columns, reshaping, good);
        }
        let flow = &flow.choosing(verdict.choices);
        let among_good = |rows: Option<BooleanBuffer>| match (rows, &good) {
            (Some(rows), Some(good)) => Some(&rows & good),
            (rows, good) => rows.or_else(|| good.clone()),
        };
        let count = |rows: &Option<BooleanBuffer>| rows.as_ref().map_or(flow.count(), BooleanBuffer::count_set_bits);
        let dropped = verdict.dropped.map_or(0, |dropped| count(&among_good(Some(dropped))));
        self.counts().dropped += dropped as u64;
        let mut sent = BTreeMap::new();
        for (output, Route { rows, group }) in component.outputs.clone().zip(verdict.routes) {
            let chosen = flow.choose(&verdict.columns, &self.plan.schemas[output], among_good(rows).as_ref())?;
            *sent.entry((group, if group == 0 { output } else { 0 })).or_insert(0) += chosen.count();
            self.send(output, chosen)?;
        }
        if sent.values().any(|sent| sent + dropped != count(&good)) {
            return Err(Error::internal(format!("the rows of `{}` do not balance", component.name)).into());
        }
        Ok(())
    }

    fn reshape(
        &mut self,
        component: &Component,
        flow: &Flow,
        made: Flow,
        columns: &[ArrayRef],
        Reshaping { made_from, unlogged, noted, abort }: Reshaping,
        good: Option<BooleanBuffer>,
    ) -> Result<(), Stop> {
        let to_log = &noted[..noted.len().min(MOST_LINES_LOGGED - self.pump.lines_logged)];
        if self.pump.is_guessing() && (abort.is_some() || !unlogged.is_empty() || !to_log.is_empty()) {
            return Err(Stop::NeedsStart);
        }
        let rejects = Rejects { component, is_source: false, flow, faults: &[], level: self.level };
        to_log.iter().for_each(|&row| tracing::warn!("{}: the script returned INFO", rejects.place(row)));
        self.pump.lines_logged += to_log.len();
        if let Some(fault) = abort {
            return Err(self.bad_rows(rejects.describe(&fault)));
        }
        if let Some(&row) = unlogged.first().filter(|_| self.pump.first_reject.is_empty()) {
            self.pump.first_reject = format!("{}: the script returned ERROR_SKIP_ROW", rejects.place(row));
        }
        let is_good = |row: u32| good.as_ref().is_none_or(|good| good.value(row as usize));
        let kept = BooleanBuffer::collect_bool(made_from.len(), |made| is_good(made_from[made]));
        let fruitful = made_from.chunk_by(u32::eq).filter(|made| is_good(made[0]));
        let fruitful: Vec<u32> = fruitful.map(|made| made[0]).collect();
        let barren =
            unlogged.iter().filter(|&&row| is_good(row as u32) && fruitful.binary_search(&(row as u32)).is_err());
        let passed = good.as_ref().map_or(flow.count(), BooleanBuffer::count_set_bits);
        self.counts().dropped += (passed - fruitful.len() - barren.count()) as u64;
        self.counts().errors += unlogged.len() as u64;
        let output = component.outputs.start;
        self.send(output, made.choose(columns, &self.plan.schemas[output], Some(&kept))?)
    }

    pub fn bad_rows(&self, cause: String) -> Stop {
        Stop::BadRows(Error::data(cause).within(format!("set `{}`", self.plan.set.name)))
    }

    /// Deals with bad rows by their first fault that is not ignored. Returns the others, unless that is all.
    pub fn screen(
        &mut self,
        component: &Component,
        is_source: bool,
        flow: &Flow,
        mut faults: Vec<Fault>,
    ) -> Result<Option<BooleanBuffer>, Stop> {
        faults.sort_by_key(|fault| fault.row);
        let mut redirected = Vec::new();
        let mut fatal = None;
        for of_one_row in faults.chunk_by(|left, right| left.row == right.row) {
            match of_one_row.iter().find(|fault| disposition(component, fault.code) != Disposition::Ignore) {
                None => self.counts().ignored += 1,
                Some(_) if self.pump.is_guessing() => return Err(Stop::NeedsStart),
                Some(fault) if disposition(component, fault.code) == Disposition::Redirect => redirected.push(fault),
                Some(fault) => {
                    fatal = Some(fault);
                    break;
                }
            }
        }
        let rejects = Rejects { component, is_source, flow, faults: &redirected, level: self.level };
        if let Some(first) = redirected.first() {
            if self.pump.first_reject.is_empty() {
                self.pump.first_reject = rejects.describe(first);
            }
            self.counts().errors += redirected.len() as u64;
            if self.plan.set.outputs[component.error_output].readers.is_empty() {
                self.counts().outputs[component.error_output] += redirected.len() as u64;
                self.pump.exceptions.push(rejects.exceptions(self.set, &self.plan.set.name)?);
            } else {
                self.send(component.error_output, rejects.flow(&self.plan.schemas[component.error_output])?)?;
            }
        }
        if let Some(fault) = fatal {
            return Err(self.bad_rows(rejects.describe(fault)));
        }
        Ok((!redirected.is_empty()).then(|| {
            let mut good = BooleanBufferBuilder::new(flow.count());
            good.append_n(flow.count(), true);
            redirected.iter().for_each(|fault| good.set_bit(fault.row, false));
            good.finish()
        }))
    }
}
