//! `cdc status`, `cdc reset` and `cdc drop`. They open the job's sources and destinations from here.

use std::collections::BTreeMap;
use std::path::PathBuf;

use bytesize::ByteSize;
use clap::{Args, Subcommand};
use rowpump_connector::{Bookmark, LogStatus, Registry};
use rowpump_files::Files;
use rowpump_job::{Error, Job, Result, Source};
use serde_json::json;

use crate::arguments::{DataDir, JobFile, Resources};
use crate::console::{Console, Exit, table};
use crate::setup::{blocking, shared_shelf, without_passwords};

#[derive(Subcommand)]
pub enum Cdc {
    /// Show each table's position, and how far its log has gone on
    Status(Target),
    /// Make the next run empty the destinations' tables and copy the source's again
    Reset(Target),
    /// Remove the positions, and what the source keeps for the job, such as a replication slot
    Drop(Target),
}

#[derive(Args)]
pub struct Target {
    #[command(flatten)]
    job: JobFile,
    #[command(flatten)]
    resources: Resources,
    #[command(flatten)]
    data_dir: DataDir,
    /// The workers' own, if a cluster's Flight output keeps the positions
    #[arg(long, env = "ROWPUMP_OUTPUT_STORE", value_name = "PATH")]
    output_store: Option<PathBuf>,
}

/// A set's name, its source as messages show it, and how that stands.
type Line = (String, String, LogStatus);

pub async fn cdc(command: Cdc, console: &mut Console) -> Result<Exit> {
    let (Cdc::Status(target) | Cdc::Reset(target) | Cdc::Drop(target)) = &command;
    let (spec, passwords) = without_passwords(target.job.load(console)?);
    let kept = target.output_store.as_deref().map_or_else(|| Ok(target.data_dir.local()?.1), shared_shelf)?;
    let engine = target.resources.engine_with(passwords, Files::default(), kept, PathBuf::new());
    let (name, lines) = blocking(move || {
        let job = spec.parse()?;
        let job = if job.needs_listing() { engine.list_tables(&job)? } else { job };
        Ok((job.name.clone(), carry_out(&command, &engine.registry, &job)?))
    })
    .await?;
    let sets = lines.iter().map(|(set, source, LogStatus { reader, position, bytes_behind, problem })| {
        json!({"name": set, "source": source, "reader": reader, "position": position, "bytes_behind": bytes_behind, "problem": problem})
    });
    console.show(&json!({"job": name, "sets": sets.collect::<Vec<_>>()}), || text(&lines));
    Ok(if lines.iter().any(|(.., status)| status.problem.is_some()) { Exit::Failed } else { Exit::Done })
}

/// Returns how the tables stand afterwards.
fn carry_out(command: &Cdc, registry: &Registry, job: &Job) -> Result<Vec<Line>> {
    let mut by_log: BTreeMap<_, Vec<(&str, &Source)>> = BTreeMap::new();
    for (set, source) in job.sets().flat_map(|set| set.sources.iter().map(move |source| (set, source))) {
        source
            .log()
            .into_iter()
            .for_each(|_| by_log.entry(source.snapshot_number()).or_default().push((&set.name, source)));
    }
    if by_log.is_empty() {
        return Err(Error::invalid("this job reads no database's log; that takes `cdc` beside `table` or `tables`"));
    }
    let (logs, mut lines) = (registry.logs()?, Vec::new());
    for (sets, sources) in by_log.into_values().map(|own| own.into_iter().unzip::<_, _, Vec<_>, Vec<_>>()) {
        let plan = registry.log_plan(job, &sources)?;
        let position = match command {
            Cdc::Status(_) => None,
            Cdc::Reset(_) => Some(logs.fresh_start(&plan)?),
            Cdc::Drop(_) => Some(logs.detach(&plan)?),
        };
        if let Some(position) = position {
            let with_position = sources.iter().zip(&plan.tables).filter(|(_, table)| table.position.is_some());
            for own in with_position.flat_map(|(source, _)| &source.incremental) {
                let keeper = &job.destinations[own.keeper].kind;
                let stored = registry.bookmark(keeper, &own.key)?.ok_or_else(Bookmark::overtaken)?;
                let fresh = Bookmark { number: stored.number + 1, position: position.clone(), ..stored };
                registry.store_bookmark(keeper, &fresh)?;
            }
        }
        let statuses = logs.status(&registry.log_plan(job, &sources)?)?;
        lines.extend(
            sets.iter()
                .zip(&sources)
                .zip(statuses)
                .map(|((set, source), status)| (set.to_string(), source.shown(), status)),
        );
    }
    Ok(lines)
}

fn text(lines: &[Line]) -> String {
    let row = |(set, source, status): &Line| {
        let position = status.position.clone().unwrap_or("none: the next run starts afresh".into());
        let behind = status.bytes_behind.map(|bytes| ByteSize(bytes).to_string()).unwrap_or_default();
        vec![set.clone(), source.clone(), status.reader.clone(), position, behind]
    };
    let problems = lines.iter().filter_map(|(set, _, status)| Some(format!("\n{set}: {}", status.problem.as_ref()?)));
    table(&["set", "source", "reader", "position", "behind"], &[4], lines.iter().map(row))
        + problems.collect::<String>().as_str()
}
