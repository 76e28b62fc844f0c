//! A family of sets, compiled for its sources' columns.

mod changes;
mod inlets;
mod set;
mod shape;
mod uses;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use rowpump_connector::Destination;
use rowpump_job::{Family, Job, Problem, Result, StepKind};

pub use self::inlets::{Inlet, Way, channel};
pub use self::set::{Action, Inherited, SetPlan, Write};
pub use self::shape::{Shape, chapters};
use self::uses::Uses;
use crate::Engine;
use crate::changes::Changes;
use crate::expression::Compiler;
use crate::pump::rejects;

pub struct Plan<'a> {
    pub job: &'a Job,
    pub family: &'a Family,
    pub sets: Vec<SetPlan<'a>>,
    /// By destination. Those that discard are not here, nor is the exchange.
    pub sinks: BTreeMap<usize, Sink>,
    /// In source order, within each phase.
    pub inlets: Vec<Inlet>,
    /// For each source.
    pub uses: Vec<Uses>,
    /// By source.
    pub changes: BTreeMap<usize, Changes>,
}

pub struct Sink {
    pub destination: Box<dyn Destination>,
    pub schema: SchemaRef,
}

impl<'a> Plan<'a> {
    /// `sources` are the columns of each of the family's.
    pub fn compile(
        engine: &Engine,
        job: &'a Job,
        family: &'a Family,
        now: i64,
        sources: &[SchemaRef],
        takes_shortcuts: bool,
    ) -> Result<Self> {
        let compiler = Compiler::new(job, &engine.registry, now);
        let numbers: Vec<usize> = family.sources().iter().map(|(_, source)| source.number).collect();
        let mut changes = changes::of(family, sources)?;
        let entering = |at: usize| changes.get(&at).map(|own| &own.output).or(sources.get(at));
        let (mut sets, mut problems) = (Vec::new(), Vec::new());
        for set in &family.sets {
            let own = set.sources.iter().filter_map(|source| entering(numbers.binary_search(&source.number).ok()?));
            let own: Vec<SchemaRef> = own.cloned().collect();
            let (plan, found) = SetPlan::compile(set, Shape::of(family, &own, &sets)?, own, &sets, &compiler);
            problems.extend(found);
            sets.push(plan);
        }
        if !problems.is_empty() {
            return Err(problems.into());
        }
        changes::fit_to_writes(job, &sets, &mut changes)?;
        shape::fit_together(family, &mut sets)?;
        let inlets = inlets::of(family, &mut sets, takes_shortcuts)?;
        let uses = vec![Uses::default(); sources.len()];
        let mut plan = Self { job, family, sets, sinks: BTreeMap::new(), inlets, uses, changes };
        plan.open_sinks(engine).map(|()| plan)
    }

    fn open_sinks(&mut self, engine: &Engine) -> Result<()> {
        let mut problems: Vec<Problem> = Vec::new();
        for &index in self.family.destinations.iter().filter(|&&index| Some(index) != self.family.exchange) {
            let mut writers = self.sets.iter().flat_map(|plan| plan.set.steps.iter().zip(&plan.actions));
            let written = writers.find_map(|found| match found {
                (step, Action::Write(write)) if matches!(step.kind, StepKind::Write(to) if to == index) => {
                    Some(write.schema.clone())
                }
                _ => None,
            });
            let (spec, schema) =
                (&self.job.destinations[index], written.unwrap_or_else(|| unwritten_schema(self.job, index)));
            let destination = engine.registry.destination(&spec.kind)?;
            problems
                .extend(destination.accepts(&schema).err().into_iter().flat_map(|error| error.into_problems(spec.at)));
            self.sinks.insert(index, Sink { destination, schema });
        }
        if problems.is_empty() { Ok(()) } else { Err(problems.into()) }
    }
}

/// The columns of a destination that no step writes: an exception file, or one whose rows have no columns.
pub fn unwritten_schema(job: &Job, destination: usize) -> SchemaRef {
    if job.takes_rejects(destination) { rejects::exception_schema() } else { Arc::new(Schema::empty()) }
}
