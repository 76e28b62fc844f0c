//! One module for each family of commands.

pub mod cdc;
mod cluster;
pub mod copy;
pub mod import;
pub mod init;
mod inspect;
pub mod local;
pub mod preview;
mod read;
mod servers;
mod trial;
pub mod verify;

use clap::CommandFactory;
use clap_complete::Shell;
use rowpump_job::{Error, Result};
use serde_json::json;

use crate::arguments::{Arguments, Command};
use crate::console::{Console, Exit};
use crate::setup::interruptible;

pub async fn run(command: Command, console: &mut Console) -> Result<Exit> {
    match command {
        Command::Run { job, local } => local::run(job.load(console)?, &local, console).await,
        Command::Copy(arguments) => copy::copy(&arguments, console).await,
        Command::Init(arguments) => init::init(arguments, console).await,
        Command::Import(arguments) => import::import(arguments, console).await,
        Command::Check { job, offline } => inspect::check(&job.load(console)?, offline, console).await,
        Command::Explain { job, resources, format } => {
            inspect::explain(&job.load(console)?, &resources, format, console).await
        }
        Command::Preview(arguments) => preview::preview(arguments, console).await,
        Command::Verify(arguments) => verify::verify(arguments, console).await,
        Command::Cdc(command) => cdc::cdc(command, console).await,
        Command::Read(read) => read::read(&read, console).await,
        Command::Cluster(arguments) => {
            interruptible(async |stop| trial::cluster(&arguments, console, stop).await).await
        }
        Command::Coordinator(coordinator) => {
            interruptible(async |stop| servers::coordinator(&coordinator, console, stop).await).await
        }
        Command::Worker(worker) => interruptible(async |stop| servers::worker(&worker, console, stop).await).await,
        Command::Submit { job, following, cluster } => {
            cluster::submit(&job.load(console)?, &cluster, following.detach, console).await
        }
        Command::Jobs(cluster) => cluster::jobs(&cluster, console).await,
        Command::Status { id, wait, cluster } => cluster::status(&id, wait, &cluster, console).await,
        Command::Cancel { id, cluster } => cluster::cancel(&id, &cluster, console).await,
        Command::Resume { id, following, cluster } => cluster::resume(&id, &cluster, following.detach, console).await,
        Command::Workers(cluster) => cluster::workers(&cluster, console).await,
        Command::Drain { name, cluster } => cluster::drain(&name, &cluster, console).await,
        Command::Schema => schema(console),
        Command::Completions { shell } => Ok(completions(shell, console)),
    }
}

fn schema(console: &Console) -> Result<Exit> {
    const SCHEMA: &str = include_str!("../../../job/job.schema.json");
    console.show(&serde_json::from_str(SCHEMA).map_err(Error::internal)?, || SCHEMA.into());
    Ok(Exit::Done)
}

fn completions(shell: Shell, console: &Console) -> Exit {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "rowpump", &mut script);
    let script = String::from_utf8_lossy(&script);
    console.show(&json!({"script": script}), || script.to_string());
    Exit::Done
}
