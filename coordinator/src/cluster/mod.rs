//! A coordinator on a cluster. Any number may run: one leads, and the others pass calls on to it.

mod control;
mod flights;

use std::time::Duration;

use rowpump_job::{Error, Result};
use rowpump_proto::control_server::ControlServer;
use rowpump_proto::etcd::{COORDINATORS, Etcd, LEADER, WORKERS};
use rowpump_proto::{Links, Listener, WorkerInfo, flight};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;

use crate::driver::drive;
use crate::store::etcd::EtcdStore;
use crate::{Handle, Micros, Runner, Scheduler, Settings, now_micros};

/// A job's text, its parameters and a little more.
const MOST_REQUEST_BYTES: usize = 1 << 20;
const ELECTION_PATIENCE: Duration = Duration::from_secs(3);

pub struct ClusterSettings {
    pub etcd: Etcd,
    pub links: Links,
    pub runner: Runner,
    pub retention: Micros,
}

#[derive(Clone)]
enum Role {
    Leading(Handle),
    /// With the leader's URL.
    Following(String),
}

/// What calls are answered by.
#[derive(Clone)]
struct Front {
    role: watch::Receiver<Option<Role>>,
    links: Links,
}

impl Front {
    async fn role(&self) -> Result<Role> {
        let mut role = self.role.clone();
        let known =
            tokio::time::timeout(ELECTION_PATIENCE, role.wait_for(Option::is_some)).await.ok().and_then(Result::ok);
        known
            .and_then(|role| role.clone())
            .ok_or_else(|| Error::passing("no coordinator leads at present; is etcd up?"))
    }
}

/// Serves until `stop`, and then hands the lead over at once.
pub async fn serve(settings: ClusterSettings, listener: Listener, stop: CancellationToken) -> Result<()> {
    let (role, roles) = watch::channel(None);
    let (front, url) = (Front { role: roles, links: settings.links.clone() }, listener.url.clone());
    let routes = Routes::new(ControlServer::new(front.clone()).max_decoding_message_size(MOST_REQUEST_BYTES))
        .add_service(flight::server(front));
    let mut lease = 0;
    let take_part = async {
        loop {
            lease = settings.etcd.grant_lease().await;
            tokio::select! {
                () = settings.etcd.hold(lease) => tracing::warn!("this coordinator's lease has run out"),
                campaigned = campaign(&settings, &url, lease, &role) => campaigned?,
            }
            role.send_replace(None);
            settings.etcd.release(lease).await;
        }
    };
    let outcome = tokio::select! {
        served = listener.serve(routes, std::future::pending()) => served,
        failed = take_part => failed,
        () = stop.cancelled() => Ok(()),
    };
    settings.etcd.release(lease).await;
    outcome
}

/// Follows until it can lead, and leads until it cannot.
async fn campaign(settings: &ClusterSettings, url: &str, lease: i64, role: &watch::Sender<Option<Role>>) -> Result<()> {
    let etcd = &settings.etcd;
    etcd.create(&format!("{COORDINATORS}{lease:x}"), url.as_bytes(), lease).await;
    while let Some(leader) = etcd.create(LEADER, url.as_bytes(), lease).await {
        if leader.lease() == lease {
            return lead(settings, leader.create_revision(), role).await;
        }
        match String::from_utf8_lossy(leader.value()) {
            // Whoever had this address is dead, since it is ours now.
            leader_url if leader_url == url => etcd.release(leader.lease()).await,
            leader_url => drop(role.send_replace(Some(Role::Following(leader_url.into())))),
        }
        let (keys, revision) = etcd.list(LEADER).await;
        if keys.first().is_some_and(|still| still.lease() == leader.lease()) {
            etcd.changed(LEADER, revision).await;
        }
    }
    Ok(())
}

async fn lead(settings: &ClusterSettings, term: i64, role: &watch::Sender<Option<Role>>) -> Result<()> {
    role.send_replace(None);
    let store = EtcdStore { etcd: settings.etcd.clone(), term };
    let logs = store.load().await?;
    let (mut workers, mut revision) = registered(&settings.etcd).await;
    tracing::info!(term, jobs = logs.len(), workers = workers.len(), "this coordinator leads");
    let scheduler = Scheduler::new(
        Settings { term, retention: settings.retention, is_cluster: true },
        logs,
        workers.clone(),
        now_micros(),
    );
    let (handle, serving) = drive(scheduler, store, settings.runner.clone());
    role.send_replace(Some(Role::Leading(handle.clone())));
    let follow_workers = async {
        loop {
            settings.etcd.changed(WORKERS, revision).await;
            let before = std::mem::take(&mut workers);
            (workers, revision) = registered(&settings.etcd).await;
            if workers != before {
                let workers = workers.clone();
                tracing::info!(count = workers.len(), "the workers have changed");
                let set = move |scheduler: &mut Scheduler, now| {
                    scheduler.set_workers(workers, now);
                    Ok(())
                };
                handle.call(set).await.ok();
            }
        }
    };
    tokio::select! {
        deposed = serving => tracing::warn!("{deposed}"),
        () = follow_workers => {}
    }
    Ok(())
}

async fn registered(etcd: &Etcd) -> (Vec<WorkerInfo>, i64) {
    let (keys, revision) = etcd.list(WORKERS).await;
    (keys.iter().filter_map(|key| rowpump_proto::decode(key.value()).ok()).collect(), revision)
}
