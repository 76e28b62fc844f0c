//! `check` and `explain`.

use std::path::PathBuf;

use rowpump_connector::Reach;
use rowpump_coordinator::now_micros;
use rowpump_engine::Survey;
use rowpump_files::{Files, Kept};
use rowpump_job::{Job, Result, graph};
use rowpump_proto::JobSpec;
use serde_json::json;

use crate::arguments::{ExplainFormat, Resources};
use crate::console::{Console, Exit};
use crate::explanation::Explanation;
use crate::report::nearby;
use crate::setup::{blocking, without_passwords};

/// The job with what is known of each family of sets, or else all the mistakes that can be found.
async fn inspect(spec: &JobSpec, resources: &Resources, offline: bool) -> Result<(Job, Vec<Option<Survey>>)> {
    let (spec, passwords) = without_passwords(spec.clone());
    let (job, mut problems) = Job::parse_leniently(&spec.job_text());
    let Some(job) = job else { return Err(problems.into()) };
    let nowhere = PathBuf::new();
    let engine = resources.engine_with(passwords, Files::default(), Kept::new(&nowhere, Reach::Private), nowhere);
    blocking(move || {
        let job = if job.needs_listing() && !offline && problems.is_empty() { engine.list_tables(&job)? } else { job };
        let offline = offline || job.needs_listing();
        let inspection = engine.inspect(&job, now_micros(), |_| !offline);
        problems.extend(inspection.problems);
        if problems.is_empty() { Ok((job, inspection.surveys)) } else { Err(problems.into()) }
    })
    .await
}

pub async fn check(spec: &JobSpec, offline: bool, console: &Console) -> Result<Exit> {
    let (job, surveys) = inspect(
        spec,
        &Resources { secrets_dir: std::env::var_os("ROWPUMP_SECRETS_DIR").map(Into::into), ..Resources::default() },
        offline,
    )
    .await?;
    let unopened = job.families.iter().zip(&surveys).filter(|(_, survey)| survey.is_none());
    let unopened: Vec<&str> = unopened.map(|(family, _)| family.name.as_str()).collect();
    let warnings: Vec<_> = surveys.iter().flatten().flat_map(|survey| survey.description.warnings.clone()).collect();
    console.warn(&warnings);
    console.show(&json!({"job": job.name, "problems": [], "warnings": warnings, "unopened": unopened}), || {
        match unopened.is_empty() {
            true => format!("{}: no mistakes found", job.name),
            false => format!(
                "{}: no mistakes found, but without opening the source of {}, so columns were not checked",
                job.name,
                unopened.join(", ")
            ),
        }
    });
    Ok(Exit::Done)
}

pub async fn explain(spec: &JobSpec, resources: &Resources, format: ExplainFormat, console: &Console) -> Result<Exit> {
    let (job, surveys) = inspect(spec, resources, false).await?;
    match format {
        ExplainFormat::Text => {
            let explanation = Explanation::of(&job, &surveys);
            console.show(&explanation.json(), || explanation.text());
        }
        ExplainFormat::Mermaid => {
            let sets = job.epochs.iter().flatten().flat_map(|&family| {
                // A survey has found the chapters of a nested source, and so has all of its sets.
                let job = surveys[family].as_ref().map_or(&job, |survey| &survey.job);
                job.families[family].sets.iter().map(move |set| (job, set))
            });
            let chart = graph::mermaid(sets, nearby);
            console.show(&json!({"job": job.name, "mermaid": chart}), || chart.clone());
        }
    }
    Ok(Exit::Done)
}
