//! `run` and `copy`: a coordinator and a worker in one process.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;

use rowpump_coordinator::Embedded;
use rowpump_files::Files;
use rowpump_job::{Error, Params, Result};
use rowpump_proto::{JobSpec, JobStatus, State, VERSION, WorkerInfo};
use serde_json::json;

use crate::arguments::Local;
use crate::console::{Console, Exit};
use crate::progress::Progress;
use crate::report;
use crate::setup::{interruptible, new_spec, private_folder};

pub async fn run(spec: JobSpec, local: &Local, console: &Console) -> Result<Exit> {
    Ok(report::show(console, &execute(spec, local).await?, true))
}

async fn execute(spec: JobSpec, local: &Local) -> Result<JobStatus> {
    let (folder, kept) = local.data_dir.local()?;
    private_folder(&folder).map_err(|error| {
        Error::environment(format!("{error}; choose another folder for run logs with ROWPUMP_DATA_DIR"))
    })?;
    let engine = Arc::new(local.resources.engine(Files::default(), kept, folder.join("scratch")));
    let worker = WorkerInfo {
        name: "local".into(),
        threads: local.resources.threads() as u32,
        version: VERSION.into(),
        ..WorkerInfo::default()
    };
    let runner = Arc::new(move |_: &WorkerInfo, unit| engine.run(unit));
    let mut progress = Progress::new();
    interruptible(async |interrupt| {
        Embedded { folder, worker, runner, retention: local.retention.micros(), interrupt }
            .run(spec, |status| progress.show(status))
            .await
    })
    .await
}

/// Standard input and output go by way of files: input may have to be read twice, and output cannot be
/// taken back.
pub async fn copy(
    source: &str,
    destination: &str,
    write: Option<&str>,
    local: &Local,
    console: &mut Console,
) -> Result<Exit> {
    let spool = [source, destination].contains(&"-").then(tempfile::tempdir).transpose()?;
    let end = |path: &str, name: &str| {
        spool
            .as_ref()
            .filter(|_| path == "-")
            .map_or_else(|| path.into(), |spool| spool.path().join(name).display().to_string())
    };
    let (from, to) = (end(source, "stdin.csv"), end(destination, "stdout.csv"));
    if source == "-" {
        io::copy(&mut io::stdin().lock(), &mut File::create(&from)?)?;
    }
    console.is_diverted = destination == "-";
    let mut status = execute(copy_job(&from, &to, write)?, local).await.map_err(without_places)?;
    status.failure = status.failure.map(|failure| without_places(failure.into()).into());
    if console.is_diverted && status.state() == State::Succeeded {
        status
            .sets
            .iter_mut()
            .flat_map(|set| &mut set.written)
            .for_each(|tally| tally.place = "standard output".into());
        // The spool goes first, since a reader that leaves ends the process.
        let mut rows = File::open(&to)?;
        drop(spool);
        super::read::unless_reader_left(io::copy(&mut rows, &mut io::stdout().lock()))?;
    }
    Ok(report::show(console, &status, true))
}

pub fn copy_job(source: &str, destination: &str, write: Option<&str>) -> Result<JobSpec> {
    let mut job =
        json!({"source": {"file": Params::escape(source)}, "destination": {"file": Params::escape(destination)}});
    if let Some(write) = write {
        job["destination"]["write"] = write.into();
    }
    new_spec(Path::new("copy.yaml"), job.to_string())
}

/// Lines and columns of a job that the user never saw would only confuse.
pub fn without_places(error: Error) -> Error {
    let messages: Vec<&str> = error.problems.iter().map(|problem| problem.message.as_str()).collect();
    if messages.is_empty() { error } else { Error::new(error.kind, messages.join("\n")) }
}
