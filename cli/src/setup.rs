//! From arguments to the things that commands work with.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rowpump_client::Client;
use rowpump_connector::{Reach, Registry};
use rowpump_databases::{Databases, Secrets};
use rowpump_engine::Engine;
use rowpump_files::{EventQueries, Files, Kept};
use rowpump_job::{Error, JobText, Result, take_passwords};
use rowpump_proto::{JobSpec, Links, Tls};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::arguments::{DataDir, JobFile, Resources, Retention, Trust};
use crate::console::{Console, Exit};

const MEMORY_FOR_EACH_THREAD: usize = 256 << 20;

impl JobFile {
    /// Also tells the console about the file, so that it can point at mistakes.
    pub fn load(&self, console: &mut Console) -> Result<JobSpec> {
        let mut text = String::new();
        // One byte over the limit is enough to be refused for it.
        let read = std::fs::File::open(&self.path)
            .and_then(|file| file.take(JobText::MOST_BYTES as u64 + 1).read_to_string(&mut text));
        read.map_err(|error| Error::invalid(format!("cannot read {}: {error}", self.path.display())))?;
        let mut shown = text.clone();
        take_passwords(&mut shown);
        console.job_file = Some((self.path.display().to_string(), shown));
        Ok(JobSpec { params: self.params.iter().cloned().collect(), ..new_spec(&self.path, text)? })
    }
}

/// By the names of the secrets that stand for them.
pub type Passwords = HashMap<String, String>;

/// A job that stays in this process may have its databases' passwords in it, but they are kept out of its log.
pub fn without_passwords(mut spec: JobSpec) -> (JobSpec, Passwords) {
    let passwords = spec.params.values_mut().chain([&mut spec.text]).flat_map(take_passwords).collect();
    (spec, passwords)
}

pub fn new_spec(path: &Path, text: String) -> Result<JobSpec> {
    let path = std::path::absolute(path)?
        .into_os_string()
        .into_string()
        .map_err(|_| Error::invalid("the job's path is not UTF-8"))?;
    Ok(JobSpec { id: uuid::Uuid::now_v7().to_string(), path, text, ..JobSpec::default() })
}

impl Resources {
    pub fn threads(&self) -> usize {
        self.threads
            .map_or_else(|| std::thread::available_parallelism().map_or(1, usize::from), |threads| threads.get().into())
    }

    pub fn engine(&self, files: Files, kept: Kept, scratch: PathBuf) -> Engine {
        self.engine_with(Passwords::new(), files, kept, scratch)
    }

    pub fn engine_with(&self, passwords: Passwords, files: Files, kept: Kept, scratch: PathBuf) -> Engine {
        let (split_bytes, bounds) = (self.split_size.map(|size| size.as_u64()), files.clone());
        let secrets = Secrets { folder: self.secrets_dir.clone(), known: passwords };
        let databases = Databases::new(secrets, Arc::new(move |path| bounds.admit(path)), split_bytes);
        let registry = Registry::new(Arc::new(kept), Arc::new(Kept::new(&scratch, Reach::Private)))
            .with(files.with_split_bytes(split_bytes))
            .with(EventQueries(databases.clone()))
            .with_databases(databases);
        Engine::new(
            registry,
            self.threads(),
            self.memory.map_or(self.threads() * MEMORY_FOR_EACH_THREAD, |size| size.as_u64() as usize),
            scratch,
        )
    }
}

impl Retention {
    pub fn micros(&self) -> i64 {
        self.retention.as_micros().try_into().unwrap_or(i64::MAX)
    }
}

/// rowpump's folder under one of the user's, by the XDG rules.
fn user_folder(variable: &str, default: &str) -> Result<PathBuf> {
    let chosen = std::env::var_os(variable).map(PathBuf::from).filter(|folder| folder.is_absolute());
    let folder = chosen.or_else(|| Some(std::env::home_dir()?.join(default)));
    Ok(folder
        .ok_or_else(|| Error::invalid(format!("there is no home folder; set HOME or {variable}")))?
        .join("rowpump"))
}

/// Makes a folder that only its owner can enter.
pub fn private_folder(folder: &Path) -> Result<()> {
    let made = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder);
    made.map_err(|error| Error::environment(format!("cannot make {}: {error}", folder.display())))
}

impl DataDir {
    pub fn path(&self) -> Result<PathBuf> {
        self.data_dir
            .as_ref()
            .map_or_else(|| user_folder("XDG_DATA_HOME", ".local/share"), |folder| Ok(std::path::absolute(folder)?))
    }

    /// The folder for the logs of local runs, and the shelf for their outputs.
    pub fn local(&self) -> Result<(PathBuf, Kept)> {
        let folder = self.path()?.join("local");
        let kept = Kept::new(&folder.join("outputs"), Reach::Shared);
        Ok((folder, kept))
    }
}

/// The outputs in an `--output-store`.
pub fn shared_shelf(store: &Path) -> Result<Kept> {
    let root = if rowpump_job::is_s3(store) { store.into() } else { std::path::absolute(store)? };
    Ok(Kept::new(&root, Reach::Shared))
}

pub fn read_pem(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).map_err(|error| Error::invalid(format!("cannot read {}: {error}", path.display())))
}

impl Trust {
    pub fn client(&self, coordinators: &[String]) -> Result<Client> {
        let tls = Tls { authority: self.tls_ca.as_deref().map(read_pem).transpose()?, identity: None };
        Ok(Client::new(Links::new(&self.token(false)?, tls, self.insecure)?, coordinators.into()))
    }

    /// The token given, or else this user's own, which the first server to need it makes.
    pub fn token(&self, is_server: bool) -> Result<String> {
        if let Some(token) = &self.token {
            return Ok(token.trim().into());
        }
        let folder = user_folder("XDG_CONFIG_HOME", ".config")?;
        let path = folder.join("token");
        if is_server && !path.exists() {
            private_folder(&folder)?;
            let mut draft = tempfile::NamedTempFile::new_in(&folder)?;
            writeln!(draft, "{}{}", uuid::Uuid::new_v4().simple(), uuid::Uuid::new_v4().simple())?;
            // Of servers that start together, the first to get here decides.
            if draft.persist_noclobber(&path).is_ok() {
                tracing::info!("made a token for this machine's servers and clients, in {}", path.display());
            }
        }
        let token = std::fs::read_to_string(&path)
            .map_err(|_| Error::invalid("there is no token; set ROWPUMP_TOKEN to the cluster's"))?;
        if path.metadata()?.permissions().mode() & 0o077 != 0 {
            return Err(Error::invalid(format!(
                "others can read {}; remove it to get a new token, or `chmod 600` it",
                path.display()
            )));
        }
        Ok(token.trim().into())
    }
}

/// Runs a command with a token that SIGINT or SIGTERM cancels. A second signal ends the process at once.
pub async fn interruptible<T>(command: impl AsyncFnOnce(CancellationToken) -> Result<T>) -> Result<T> {
    let (mut interrupts, mut terminations) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let asked = CancellationToken::new();
    let listen = async {
        loop {
            tokio::select! {
                _ = interrupts.recv() => {}
                _ = terminations.recv() => {}
            }
            if asked.is_cancelled() {
                std::process::exit(Exit::Interrupted as i32);
            }
            asked.cancel();
        }
    };
    tokio::select! {
        outcome = command(asked.clone()) => outcome,
        never = listen => never,
    }
}

/// For work that blocks, which must not happen on the thread that carries messages.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(Error::internal)?
}
