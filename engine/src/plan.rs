//! A set compiled for its source's columns.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use rowpump_connector::{Destination, schema};
use rowpump_job::{Job, Problem, Result, Set, StepKind, Type};

use crate::Engine;
use crate::expression::Compiler;
use crate::pump::rejects;
use crate::steps::{self, RowStep};

pub struct Plan<'a> {
    pub job: &'a Job,
    pub set: &'a Set,
    /// For each of the set's steps; `None` for one that writes.
    pub steps: Vec<Option<Box<dyn RowStep>>>,
    /// For each of the set's outputs.
    pub schemas: Vec<SchemaRef>,
    /// By destination. Those that discard are not here.
    pub sinks: BTreeMap<usize, Sink>,
    /// The source's columns that are read as text and not parsed.
    pub verbatim: Vec<bool>,
}

pub struct Sink {
    pub destination: Box<dyn Destination>,
    pub schema: SchemaRef,
}

impl<'a> Plan<'a> {
    /// A source that matched no file has only its declared columns. If the steps need others, the
    /// destinations get no columns, since they get no rows either.
    pub fn for_description(
        engine: &Engine,
        job: &'a Job,
        set: &'a Set,
        now: i64,
        source: SchemaRef,
        has_rows: bool,
    ) -> Result<Self> {
        match Self::compile(engine, job, set, now, source) {
            Err(_) if !has_rows && set.source.allow_empty => {
                let nothing = Arc::new(Schema::empty());
                let mut plan = Self {
                    job,
                    set,
                    steps: Vec::new(),
                    schemas: vec![nothing; set.outputs.len()],
                    sinks: BTreeMap::new(),
                    verbatim: Vec::new(),
                };
                plan.open_sinks(engine).map(|()| plan)
            }
            compiled => compiled,
        }
    }

    /// From text to text, a column that no step looks at is copied as it is written: `1.50` stays `1.50`
    /// beside `2.5`, and no time goes into parsing and printing it.
    pub fn for_pumping(engine: &Engine, job: &'a Job, set: &'a Set, now: i64, source: SchemaRef) -> Result<Self> {
        let plan = Self::compile(engine, job, set, now, source.clone())?;
        let writes_text = set
            .writes()
            .filter_map(|(_, destination)| plan.sinks.get(&destination))
            .all(|sink| sink.destination.writes_text());
        if !writes_text || set.source.file.csv.decimal != b'.' {
            return Ok(plan);
        }
        let looked_at: HashSet<String> = plan.steps.iter().flatten().flat_map(|step| step.columns_used()).collect();
        let verbatim: Vec<bool> = source
            .fields()
            .iter()
            .map(|field| schema::inference(field).is_some() && !looked_at.contains(field.name()))
            .collect();
        let fields = source.fields().iter().zip(&verbatim).map(|(field, &is_verbatim)| {
            if is_verbatim { schema::field(field.name(), Type::Text).into() } else { field.clone() }
        });
        Ok(Self {
            verbatim: verbatim.clone(),
            ..Self::compile(engine, job, set, now, Arc::new(Schema::new(fields.collect::<Vec<_>>())))?
        })
    }

    fn compile(engine: &Engine, job: &'a Job, set: &'a Set, now: i64, source: SchemaRef) -> Result<Self> {
        let compiler = Compiler::new(job, &engine.registry, now);
        let mut problems = Vec::new();
        // What follows a step that does not compile has no schema, and is passed over.
        let mut schemas = vec![None; set.outputs.len()];
        schemas[set.source.component.outputs.start] = Some(source);
        schemas[set.source.component.error_output] = Some(rejects::source_schema());
        let mut compiled = Vec::new();
        for step in &set.steps {
            let Some(input) = schemas[step.input].clone() else { continue };
            schemas[step.component.error_output] = Some(rejects::step_schema(&input));
            match steps::compile(step, &input, &compiler) {
                Ok(row_step) => {
                    schemas[step.component.outputs.clone()].fill(row_step.as_ref().map(|row_step| row_step.schema()));
                    compiled.push(row_step);
                }
                Err(found) => problems.extend(found),
            }
        }
        if !problems.is_empty() {
            return Err(problems.into());
        }
        let schemas = schemas.into_iter().flatten().collect();
        let mut plan = Self { job, set, steps: compiled, schemas, sinks: BTreeMap::new(), verbatim: Vec::new() };
        plan.open_sinks(engine).map(|()| plan)
    }

    fn open_sinks(&mut self, engine: &Engine) -> Result<()> {
        let mut problems: Vec<Problem> = Vec::new();
        for index in self.job.destinations_of(self.set) {
            let writer =
                self.set.steps.iter().find(|step| matches!(step.kind, StepKind::Write(written) if written == index));
            let schema =
                writer.map_or_else(rejects::exception_schema, |step| schema::for_writing(&self.schemas[step.input]));
            let spec = &self.job.destinations[index];
            let destination = engine.registry.destination(&spec.kind)?;
            problems
                .extend(destination.accepts(&schema).err().into_iter().flat_map(|error| error.into_problems(spec.at)));
            self.sinks.insert(index, Sink { destination, schema });
        }
        if problems.is_empty() { Ok(()) } else { Err(problems.into()) }
    }
}
