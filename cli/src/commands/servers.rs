//! `coordinator` and `worker`.

use std::fs::File;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rowpump_connector::Reach;
use rowpump_coordinator::ClusterSettings;
use rowpump_files::{Files, Kept};
use rowpump_job::{Error, Result};
use rowpump_proto::etcd::Etcd;
use rowpump_proto::{Links, Listener, Tls, VERSION, WorkerInfo};
use serde_json::json;

use crate::arguments::{Coordinator, Server, Worker};
use crate::console::{Console, Exit};
use crate::setup::{interruptible, private_folder, read_pem};

impl Server {
    async fn start(&self, listen: SocketAddr, console: &Console) -> Result<(Links, Listener, Etcd)> {
        let identity = |certificate: &Option<PathBuf>, key: &Option<PathBuf>| {
            certificate
                .as_deref()
                .zip(key.as_deref())
                .map(|(certificate, key)| Ok::<_, Error>((read_pem(certificate)?, read_pem(key)?)))
                .transpose()
        };
        let authority = |path: &Option<PathBuf>| path.as_deref().map(read_pem).transpose();
        let tls = Tls { authority: authority(&self.trust.tls_ca)?, identity: identity(&self.tls_cert, &self.tls_key)? };
        let etcd_tls = Tls {
            authority: authority(&self.etcd_ca)?.or(tls.authority.clone()),
            identity: identity(&self.etcd_cert, &self.etcd_key)?.or(tls.identity.clone()),
        };
        let links = Links::new(&self.trust.token(true)?, tls, self.trust.insecure)?;
        let listener = links.listen(listen, self.advertise.as_deref())?;
        let etcd = Etcd::connect(&self.etcd, &etcd_tls, &links).await?;
        tracing::info!("rowpump {VERSION} is listening at {}", listener.url);
        console.show(&json!({"url": listener.url}), String::new);
        Ok((links, listener, etcd))
    }
}

pub async fn coordinator(arguments: &Coordinator, console: &Console) -> Result<Exit> {
    let (links, listener, etcd) = arguments.server.start(arguments.listen, console).await?;
    let to_workers = links.clone();
    let runner =
        Arc::new(move |worker: &WorkerInfo, unit| rowpump_engine::run_remotely(&to_workers, &worker.url, unit));
    let settings = ClusterSettings { etcd, links, runner, retention: arguments.retention.micros() };
    interruptible(async |stop| rowpump_coordinator::serve(settings, listener, stop).await).await.map(|()| Exit::Done)
}

pub async fn worker(arguments: &Worker, console: &Console) -> Result<Exit> {
    let files =
        Files::confined_to(&arguments.allow_path).map_err(|error| Error::invalid(error).within("--allow-path"))?;
    let is_name = |name: &String| {
        !name.starts_with('.')
            && !name.is_empty()
            && name.chars().all(|letter| letter.is_alphanumeric() || "-_.".contains(letter))
    };
    if !arguments.name.iter().all(is_name) {
        return Err(Error::invalid("a worker's name is letters, digits, `-`, `_` and `.`"));
    }
    let (links, listener, etcd) = arguments.server.start(arguments.listen, console).await?;
    let name = arguments.name.clone().unwrap_or_else(|| {
        format!(
            "{}-{}",
            rustix::system::uname().nodename().to_string_lossy(),
            listener.url.rsplit(':').next().unwrap_or_default()
        )
    });
    let folder = arguments.data_dir.path()?.join("workers").join(&name);
    let (_claim, scratch) = (claim(&folder, &name)?, folder.join("scratch"));
    let kept = match &arguments.output_store {
        Some(store) if rowpump_job::is_s3(store) => Kept::new(store, Reach::Shared),
        Some(store) => Kept::new(&std::path::absolute(store)?, Reach::Shared),
        None => Kept::new(&folder.join("outputs"), Reach::Private),
    };
    let (labels, threads) = (arguments.labels.iter().cloned().collect(), arguments.resources.threads() as u32);
    let info = WorkerInfo { name, labels, threads, version: VERSION.into(), ..WorkerInfo::default() };
    let worker = rowpump_worker::Worker {
        info,
        engine: arguments.resources.engine(files, kept, scratch.clone()),
        etcd,
        links,
        grace: arguments.grace,
    };
    // Nothing that a worker left there is used once it has gone.
    std::fs::remove_dir_all(&scratch).ok();
    let served = interruptible(async |stop| worker.serve(listener, stop).await).await;
    std::fs::remove_dir_all(&scratch).ok();
    served.map(|()| Exit::Done)
}

/// Holds a worker's folder for as long as the file is open.
fn claim(folder: &Path, name: &str) -> Result<File> {
    private_folder(folder)?;
    let lock = File::create(folder.join("lock"))?;
    lock.try_lock().map_err(|_| {
        Error::invalid(format!(
            "a worker named `{name}` is already using {}; give this one another `--name`",
            folder.display()
        ))
    })?;
    Ok(lock)
}
