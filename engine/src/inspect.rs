//! Looks a job over without running it, for `check` and `explain`.

use std::path::Path;

use arrow::datatypes::SchemaRef;
use rowpump_connector::Description;
use rowpump_job::{DestinationKind, Job, Problem, Result, Set};

use crate::Engine;
use crate::expression::Compiler;
use crate::plan::Plan;

pub struct Inspection {
    /// `None` for a set whose source was not opened, or that has problems.
    pub sets: Vec<Option<SetInspection>>,
    pub problems: Vec<Problem>,
}

pub struct SetInspection {
    pub description: Description,
    /// For each of the set's outputs.
    pub schemas: Vec<SchemaRef>,
}

impl Engine {
    /// Opens the sources of the sets that `opens` chooses, except for those that the job has yet to write.
    pub fn inspect(&self, job: &Job, now: i64, threads: usize, opens: impl Fn(usize) -> bool) -> Inspection {
        let compiler = Compiler::new(job, &self.registry, now);
        let mut problems = Vec::new();
        let sets = job.sets.iter().enumerate().map(|(index, set)| {
            let expressions = set.steps.iter().flat_map(|step| step.kind.expressions());
            problems.extend(expressions.filter_map(|expression| compiler.check_syntax(expression).err()));
            let inspected = (opens(index) && !reads_an_earlier_epoch(job, index))
                .then(|| self.inspect_set(job, set, now, threads))?;
            inspected.map_err(|error| problems.extend(error.into_problems(set.source.file.at))).ok()
        });
        Inspection { sets: sets.collect(), problems }
    }

    /// So that a mistake in a later set stops the job before the first has committed.
    pub(crate) fn check_later_epochs(&self, job: &Job, now: i64) -> Result<()> {
        let problems = self.inspect(job, now, 1, |set| !job.epochs[0].contains(&set)).problems;
        if problems.is_empty() { Ok(()) } else { Err(problems.into()) }
    }

    fn inspect_set(&self, job: &Job, set: &Set, now: i64, threads: usize) -> Result<SetInspection> {
        let source = self.registry.source(&set.source)?;
        let description = source.describe(threads)?;
        let plan = Plan::for_description(
            self,
            job,
            set,
            now,
            source.schema(&description.layout)?,
            !description.splits.is_empty(),
        )?;
        Ok(SetInspection { description, schemas: plan.schemas })
    }
}

fn reads_an_earlier_epoch(job: &Job, set: usize) -> bool {
    let source = &job.sets[set].source.file.tidied;
    let searched =
        source.ancestors().find(|folder| !folder.to_string_lossy().contains(['*', '?', '['])).unwrap_or(source);
    let overlaps = |written: &Path| searched.starts_with(written) || written.starts_with(searched);
    let earlier = job.epochs.iter().take_while(|sets| !sets.contains(&set)).flatten();
    let mut written = earlier.flat_map(|&earlier| job.destinations_of(&job.sets[earlier]));
    written.any(|destination| match &job.destinations[destination].kind {
        DestinationKind::File { file, .. } => overlaps(&file.tidied),
        _ => false,
    })
}
