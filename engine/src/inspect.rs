//! Looks a job over without running it, for `check` and `explain`.

use std::path::Path;

use rowpump_job::{DestinationKind, Job, Problem, Result, Source, Step, StepKind};
use rowpump_proto::Describe;

use crate::Engine;
use crate::expression::Compiler;
use crate::query::Query;
use crate::steps::script;
use crate::unit::Survey;

pub struct Inspection {
    /// For each family; `None` if its sources were not opened, or it has problems.
    pub surveys: Vec<Option<Survey>>,
    pub problems: Vec<Problem>,
}

impl Engine {
    /// Opens the sources of the families that `opens` chooses, except for those that the job has yet to write.
    pub fn inspect(&self, job: &Job, now: i64, opens: impl Fn(usize) -> bool) -> Inspection {
        let compiler = Compiler::new(job, &self.registry, now);
        let mut problems = Vec::new();
        for Step { kind, component, .. } in job.sets().flat_map(|set| &set.steps) {
            problems.extend(kind.expressions().into_iter().filter_map(|written| compiler.check_syntax(written).err()));
            match kind {
                StepKind::Sql(query) => problems.extend(Query::check_syntax(query, &compiler).err()),
                StepKind::Script(code) => {
                    problems.extend(script::check_syntax(code, component).err().into_iter().flatten())
                }
                _ => {}
            }
        }
        let surveys = job.families.iter().enumerate().map(|(index, family)| {
            let sources = family.sources();
            let can_open = opens(index) && !sources.iter().any(|(_, source)| is_written_earlier(job, index, source));
            let describe = Describe { family: index as u32, threads: self.threads as u32, ..Describe::default() };
            let surveyed = can_open.then(|| self.survey(job, now, &describe))?;
            surveyed.map_err(|error| problems.extend(error.into_problems(sources[0].1.file.at))).ok()
        });
        Inspection { surveys: surveys.collect(), problems }
    }

    /// So that a mistake in a later set stops the job before the first has committed.
    pub(crate) fn check_later_epochs(&self, job: &Job, now: i64) -> Result<()> {
        let problems = self.inspect(job, now, |family| !job.epochs[0].contains(&family)).problems;
        if problems.is_empty() { Ok(()) } else { Err(problems.into()) }
    }
}

fn is_written_earlier(job: &Job, family: usize, source: &Source) -> bool {
    let source = &source.file.tidied;
    let searched =
        source.ancestors().find(|folder| !folder.to_string_lossy().contains(['*', '?', '['])).unwrap_or(source);
    let overlaps = |written: &Path| searched.starts_with(written) || written.starts_with(searched);
    let earlier = job.epochs.iter().take_while(|families| !families.contains(&family)).flatten();
    let mut written = earlier.flat_map(|&earlier| &job.families[earlier].destinations);
    written.any(|&destination| match &job.destinations[destination].kind {
        DestinationKind::File { file, .. } => overlaps(&file.tidied),
        _ => false,
    })
}
