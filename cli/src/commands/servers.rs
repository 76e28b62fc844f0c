//! `coordinator` and `worker`.

use std::fs::File;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rowpump_connector::Reach;
use rowpump_coordinator::{ClusterSettings, Runner};
use rowpump_files::{Files, Kept};
use rowpump_job::{Error, ErrorKind, Result};
use rowpump_proto::etcd::Etcd;
use rowpump_proto::{Links, Listener, Tls, VERSION, WorkerInfo};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::arguments::{AllowedPaths, Coordinator, Resources, Server, Worker};
use crate::console::{Console, Exit};
use crate::setup::shared_shelf;
use crate::setup::{private_folder, read_pem};

impl Server {
    async fn start(
        &self,
        listen: SocketAddr,
        console: &Console,
        stop: &CancellationToken,
    ) -> Result<(Links, Listener, Etcd)> {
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
        let listener = links.listen(listen, self.advertise.as_deref(), self.http)?;
        // As a container's first process, it would ignore a signal that it did not listen for.
        let etcd = stop.run_until_cancelled(Etcd::connect(&self.etcd, &etcd_tls, &links)).await;
        let etcd = etcd.ok_or_else(|| Error::new(ErrorKind::Cancelled, "stopped while waiting for etcd"))??;
        tracing::info!(http = listener.web_url(), "rowpump {VERSION} is listening at {}", listener.url);
        console.show(&json!({"url": listener.url, "http": listener.web_url()}), String::new);
        Ok((links, listener, etcd))
    }
}

impl AllowedPaths {
    pub fn files(&self) -> Result<Files> {
        Files::confined_to(&self.allow_path).map_err(|error| Error::invalid(error).within("--allow-path"))
    }
}

pub fn runner(links: &Links) -> Runner {
    let links = links.clone();
    Arc::new(move |worker: &WorkerInfo, unit| rowpump_engine::run_remotely(&links, &worker.url, unit))
}

pub fn worker_info(name: String, listener: &Listener, resources: &Resources) -> WorkerInfo {
    let (url, threads) = (listener.url.clone(), resources.threads() as u32);
    WorkerInfo { name, url, threads, version: VERSION.into(), ..WorkerInfo::default() }
}

pub async fn coordinator(arguments: &Coordinator, console: &Console, stop: CancellationToken) -> Result<Exit> {
    let (links, listener, etcd) = arguments.server.start(arguments.listen, console, &stop).await?;
    let (runner, retention) = (runner(&links), arguments.retention.micros());
    let settings = ClusterSettings { links, runner, retention, relays: arguments.relay };
    rowpump_coordinator::serve(settings, &etcd, listener, stop).await.map(|()| Exit::Done)
}

pub async fn worker(arguments: &Worker, console: &Console, stop: CancellationToken) -> Result<Exit> {
    let files = arguments.paths.files()?;
    let is_name = |name: &String| {
        !name.starts_with('.')
            && !name.is_empty()
            && name.chars().all(|letter| letter.is_alphanumeric() || "-_.".contains(letter))
    };
    if !arguments.name.iter().all(is_name) {
        return Err(Error::invalid("a worker's name is letters, digits, `-`, `_` and `.`"));
    }
    let (links, listener, etcd) = arguments.server.start(arguments.listen, console, &stop).await?;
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
        Some(store) => shared_shelf(store)?,
        None => Kept::new(&folder.join("outputs"), Reach::Private),
    };
    let labels = arguments.labels.iter().cloned().collect();
    let info = WorkerInfo { labels, ..worker_info(name, &listener, &arguments.resources) };
    let engine = arguments.resources.engine(files, kept, scratch.clone());
    // Nothing that a worker left there is used once it has gone.
    std::fs::remove_dir_all(&scratch).ok();
    let served = rowpump_worker::Worker { engine, links, listener }.serve(info, &etcd, stop, arguments.grace).await;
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
