//! What users type.

use std::net::SocketAddr;
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::builder::BoolishValueParser;
use clap::{Args, Parser, Subcommand, ValueEnum};
use humantime::parse_duration;

use crate::commands::cdc::Cdc;
use crate::commands::copy::Copy;
use crate::commands::import::Import;
use crate::commands::init::Init;
use crate::commands::preview::Preview;
use crate::commands::verify::Verify;

/// A data pump that never loses, repeats or alters a row.
#[derive(Parser)]
#[command(name = "rowpump", version)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// Print one JSON value on standard output
    #[arg(long, global = true, env = "ROWPUMP_JSON", value_parser = BoolishValueParser::new())]
    pub json: bool,
    /// What to log on standard error, such as `debug` or `rowpump=debug`
    #[arg(long, global = true, env = "ROWPUMP_LOG", value_name = "FILTER")]
    pub log: Option<String>,
    /// How to write each line of the log
    #[arg(long, global = true, env = "ROWPUMP_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum ExplainFormat {
    Text,
    Mermaid,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a job in this process
    Run {
        #[command(flatten)]
        job: JobFile,
        #[command(flatten)]
        local: Local,
    },
    /// Copy rows without a job file
    Copy(Copy),
    /// Write a starter job for a source, with the columns that it has
    Init(Init),
    /// Convert SSIS packages to job files
    Import(Import),
    /// Report a job's mistakes, and write nothing
    Check {
        #[command(flatten)]
        job: JobFile,
        /// Open no source
        #[arg(long, env = "ROWPUMP_OFFLINE", value_parser = BoolishValueParser::new())]
        offline: bool,
    },
    /// Show a job's sets, outputs, columns and splits
    Explain {
        #[command(flatten)]
        job: JobFile,
        #[command(flatten)]
        resources: Resources,
        /// Text, or a Mermaid flowchart of the sets
        #[arg(long, env = "ROWPUMP_FORMAT", default_value = "text")]
        format: ExplainFormat,
    },
    /// Show the first rows of a job's outputs, and write nothing
    Preview(Preview),
    /// Compute a job's outputs again, and compare them with what its destinations hold
    Verify(Verify),
    /// See or reset how far a job has read a database's log
    #[command(subcommand)]
    Cdc(Cdc),
    /// Read a Flight output, from a cluster or from a local run
    Read(Read),
    /// Run a whole cluster in this process, for trying things
    Cluster(Trial),
    /// Run a coordinator
    Coordinator(Coordinator),
    /// Run a worker
    Worker(Worker),
    /// Run a job on a cluster, and follow it
    Submit {
        #[command(flatten)]
        job: JobFile,
        #[command(flatten)]
        following: Following,
        #[command(flatten)]
        cluster: Cluster,
    },
    /// List a cluster's jobs
    Jobs(Cluster),
    /// Show a job's report
    Status {
        /// A job's id, or its name for its latest run
        id: String,
        /// Follow the job until it ends
        #[arg(long, env = "ROWPUMP_WAIT", value_parser = BoolishValueParser::new())]
        wait: bool,
        #[command(flatten)]
        cluster: Cluster,
    },
    /// Stop a job, and leave its destinations as they were
    Cancel {
        id: String,
        #[command(flatten)]
        cluster: Cluster,
    },
    /// Continue a failed job from the work that it had done
    Resume {
        id: String,
        #[command(flatten)]
        following: Following,
        #[command(flatten)]
        cluster: Cluster,
    },
    /// List a cluster's workers
    Workers(Cluster),
    /// Take all work and outputs off a worker, and let it exit
    Drain {
        name: String,
        #[command(flatten)]
        cluster: Cluster,
    },
    /// Print the JSON Schema of job files, for editors
    Schema,
    /// Print a script with which a shell completes rowpump's commands and flags
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct JobFile {
    /// The job file
    #[arg(value_name = "JOB.yaml")]
    pub path: PathBuf,
    /// Set one of the job's parameters
    #[arg(long = "param", env = "ROWPUMP_PARAM", value_name = "NAME=VALUE", value_parser = pair)]
    pub params: Vec<(String, String)>,
}

#[derive(Args)]
pub struct Following {
    /// Print the job's id and exit, without following it
    #[arg(long, env = "ROWPUMP_DETACH", value_parser = BoolishValueParser::new())]
    pub detach: bool,
}

#[derive(Args, Clone, Default)]
pub struct Resources {
    /// How many splits to work on at once [default: one for each core]
    #[arg(long, env = "ROWPUMP_THREADS")]
    pub threads: Option<NonZeroU16>,
    /// The memory to aim for, such as 2GiB [default: 256MiB for each thread]
    #[arg(long, env = "ROWPUMP_MEMORY", value_name = "SIZE")]
    pub memory: Option<ByteSize>,
    /// Cut sources into splits of this size [default: up to 48MiB, to suit the threads]
    #[arg(long, env = "ROWPUMP_SPLIT_SIZE", value_name = "SIZE")]
    pub split_size: Option<ByteSize>,
    /// A folder with a file for each `${secret:NAME}` that has no ROWPUMP_SECRET_NAME variable
    #[arg(long, env = "ROWPUMP_SECRETS_DIR", value_name = "DIR")]
    pub secrets_dir: Option<PathBuf>,
}

#[derive(Args)]
pub struct DataDir {
    /// Where logs of local runs and Flight outputs are kept [default: ~/.local/share/rowpump]
    #[arg(long, env = "ROWPUMP_DATA_DIR", value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
}

#[derive(Args)]
pub struct Retention {
    /// How long ended jobs and their Flight outputs are kept
    #[arg(long, env = "ROWPUMP_RETENTION", default_value = "7d", value_name = "TIME", value_parser = parse_duration)]
    pub retention: Duration,
}

#[derive(Args)]
pub struct Local {
    #[command(flatten)]
    pub resources: Resources,
    #[command(flatten)]
    pub data_dir: DataDir,
    #[command(flatten)]
    pub retention: Retention,
}

#[derive(Args)]
#[command(next_help_heading = "Security")]
pub struct Trust {
    /// The cluster's token [default: the one in ~/.config/rowpump/token]
    #[arg(long, env = "ROWPUMP_TOKEN", hide_env_values = true)]
    pub token: Option<String>,
    /// The authority that signed the servers' certificates [default: the system's]
    #[arg(long, env = "ROWPUMP_TLS_CA", value_name = "PEM")]
    pub tls_ca: Option<PathBuf>,
    /// Allow links without TLS beyond this machine
    #[arg(long, env = "ROWPUMP_INSECURE", value_parser = BoolishValueParser::new())]
    pub insecure: bool,
}

#[derive(Args)]
pub struct Cluster {
    /// Any of the cluster's coordinators
    #[arg(long, env = "ROWPUMP_COORDINATOR", value_name = "URL", value_delimiter = ',', required = true)]
    pub coordinator: Vec<String>,
    #[command(flatten)]
    pub trust: Trust,
}

#[derive(Args)]
pub struct Read {
    /// A job's name or id, and the output's name
    #[arg(value_name = "JOB/OUTPUT")]
    pub output: String,
    /// Write a CSV or Parquet file [default: CSV on standard output]
    #[arg(long, env = "ROWPUMP_TO", value_name = "FILE")]
    pub to: Option<String>,
    /// Any of the cluster's coordinators [default: read what `run` kept]
    #[arg(long, env = "ROWPUMP_COORDINATOR", value_name = "URL", value_delimiter = ',')]
    pub coordinator: Vec<String>,
    #[command(flatten)]
    pub data_dir: DataDir,
    #[command(flatten)]
    pub trust: Trust,
}

#[derive(Args)]
pub struct Server {
    /// The members of the etcd cluster
    #[arg(long, env = "ROWPUMP_ETCD", value_name = "URL", value_delimiter = ',', required = true)]
    pub etcd: Vec<String>,
    /// The URL at which others reach this server [default: the address that it listens on]
    #[arg(long, env = "ROWPUMP_ADVERTISE", value_name = "URL")]
    pub advertise: Option<String>,
    /// The address for health checks, metrics and a coordinator's web page [default: none]
    #[arg(long, env = "ROWPUMP_HTTP", value_name = "ADDR", value_parser = address)]
    pub http: Option<SocketAddr>,
    #[command(flatten)]
    pub trust: Trust,
    /// This server's certificate, which turns TLS on
    #[arg(long, env = "ROWPUMP_TLS_CERT", value_name = "PEM", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// The key of that certificate
    #[arg(long, env = "ROWPUMP_TLS_KEY", value_name = "PEM", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// The authority that signed etcd's certificates [default: --tls-ca]
    #[arg(long, env = "ROWPUMP_ETCD_CA", value_name = "PEM")]
    pub etcd_ca: Option<PathBuf>,
    /// The certificate to show to etcd [default: --tls-cert]
    #[arg(long, env = "ROWPUMP_ETCD_CERT", value_name = "PEM", requires = "etcd_key")]
    pub etcd_cert: Option<PathBuf>,
    /// The key of that certificate
    #[arg(long, env = "ROWPUMP_ETCD_KEY", value_name = "PEM", requires = "etcd_cert")]
    pub etcd_key: Option<PathBuf>,
}

#[derive(Args)]
pub struct Coordinator {
    /// The address for control calls and Flight
    #[arg(long, env = "ROWPUMP_LISTEN", default_value = "127.0.0.1:7600", value_name = "ADDR", value_parser = address)]
    pub listen: SocketAddr,
    /// Relay all Flight outputs, for clients that cannot reach the workers
    #[arg(long, env = "ROWPUMP_RELAY", value_parser = BoolishValueParser::new())]
    pub relay: bool,
    #[command(flatten)]
    pub retention: Retention,
    #[command(flatten)]
    pub server: Server,
}

#[derive(Args)]
pub struct Worker {
    /// The address for plans and Flight
    #[arg(long, env = "ROWPUMP_LISTEN", default_value = "127.0.0.1:0", value_name = "ADDR", value_parser = address)]
    pub listen: SocketAddr,
    /// Unique in the cluster; a worker restarted under its name serves its outputs again [default: host and port]
    #[arg(long, env = "ROWPUMP_NAME")]
    pub name: Option<String>,
    /// A label by which destinations choose their workers
    #[arg(long = "label", env = "ROWPUMP_LABEL", value_name = "KEY=VALUE", value_delimiter = ',', value_parser = pair)]
    pub labels: Vec<(String, String)>,
    #[command(flatten)]
    pub paths: AllowedPaths,
    /// Keep Flight outputs in a shared folder or under an s3:// prefix, where they outlive any worker
    #[arg(long, env = "ROWPUMP_OUTPUT_STORE", value_name = "PATH")]
    pub output_store: Option<PathBuf>,
    /// How long to go on handing work over after SIGTERM
    #[arg(long, env = "ROWPUMP_GRACE", default_value = "25s", value_name = "TIME", value_parser = parse_duration)]
    pub grace: Duration,
    #[command(flatten)]
    pub resources: Resources,
    #[command(flatten)]
    pub data_dir: DataDir,
    #[command(flatten)]
    pub server: Server,
}

#[derive(Args)]
pub struct AllowedPaths {
    /// A folder whose files jobs may read and write
    #[arg(long, env = "ROWPUMP_ALLOW_PATH", value_name = "DIR", value_delimiter = ':', default_value = ".")]
    pub allow_path: Vec<PathBuf>,
}

#[derive(Args)]
pub struct Trial {
    /// How many workers to run
    #[arg(long, env = "ROWPUMP_WORKERS", default_value = "2", value_name = "N", value_parser = clap::value_parser!(u8).range(1..=64))]
    pub workers: u8,
    /// The address for control calls and Flight
    #[arg(long, env = "ROWPUMP_LISTEN", default_value = "127.0.0.1:7600", value_name = "ADDR", value_parser = address)]
    pub listen: SocketAddr,
    /// The address for the web page, health checks and metrics
    #[arg(long, env = "ROWPUMP_HTTP", default_value = "127.0.0.1:7601", value_name = "ADDR", value_parser = address)]
    pub http: SocketAddr,
    /// The cluster's token [default: the one in ~/.config/rowpump/token]
    #[arg(long, env = "ROWPUMP_TOKEN", hide_env_values = true)]
    pub token: Option<String>,
    #[command(flatten)]
    pub paths: AllowedPaths,
    #[command(flatten)]
    pub data_dir: DataDir,
    #[command(flatten, next_help_heading = "For each worker")]
    pub resources: Resources,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("write a name, `=` and a value")
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let mut found = std::net::ToSocketAddrs::to_socket_addrs(text)
        .map_err(|error| format!("{error}; write a host and a port, such as 127.0.0.1:7600"))?;
    found.next().ok_or_else(|| "that host has no address".into())
}
