//! A cluster of real processes on loopback.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::process::Command;

use serde_json::Value;

use super::{Outcome, Process, Sandbox, eventually, free_port};

pub struct Etcd {
    pub members: Vec<Process>,
    commands: Vec<Command>,
    pub urls: Vec<String>,
}

impl Etcd {
    /// `tls` are further arguments, which make it serve clients over TLS.
    pub fn start(sandbox: &Sandbox, size: usize, tls: &str) -> Self {
        let url = |scheme| format!("{scheme}://127.0.0.1:{}", free_port());
        let urls: Vec<String> = (0..size).map(|_| url(if tls.is_empty() { "http" } else { "https" })).collect();
        let peers: Vec<String> = (0..size).map(|_| url("http")).collect();
        let all: Vec<String> = peers.iter().enumerate().map(|(index, peer)| format!("m{index}={peer}")).collect();
        let command = |index: usize| {
            let (client, peer, all) = (&urls[index], &peers[index], all.join(","));
            let line = format!(
                "--name m{index} --listen-client-urls {client} --advertise-client-urls {client} --listen-peer-urls {peer} \
                 --initial-advertise-peer-urls {peer} --initial-cluster {all} --heartbeat-interval 50 --election-timeout 500 {tls}"
            );
            let mut command = sandbox.program("etcd");
            command.args(line.split_whitespace()).arg("--data-dir").arg(sandbox.home().join(format!("etcd-{index}")));
            command
        };
        let mut commands: Vec<Command> = (0..size).map(command).collect();
        Self { members: commands.iter_mut().map(|command| Process::start(sandbox, command)).collect(), commands, urls }
    }

    pub fn restart(&mut self, sandbox: &Sandbox, member: usize) {
        self.members[member].kill();
        self.members[member] = Process::start(sandbox, &mut self.commands[member]);
    }

    pub fn ask<T>(&self, ask: impl AsyncFn(etcd_client::Client) -> Result<T, etcd_client::Error>) -> T {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        eventually("etcd", || {
            runtime.block_on(async { ask(etcd_client::Client::connect(&self.urls, None).await?).await }).ok()
        })
    }

    pub fn keys(&self, prefix: &str) -> BTreeMap<String, Vec<u8>> {
        let found =
            self.ask(async |mut client| client.get(prefix, Some(etcd_client::GetOptions::new().with_prefix())).await);
        found.kvs().iter().map(|entry| (entry.key_str().unwrap().into(), entry.value().into())).collect()
    }
}

pub struct Cluster {
    /// By name. Coordinators are `c0`, `c1` and so on.
    pub servers: BTreeMap<String, Process>,
    ports: BTreeMap<String, u16>,
    pub etcd: Etcd,
    pub sandbox: Sandbox,
    scheme: &'static str,
}

impl Deref for Cluster {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Cluster {
    /// Only etcd. Clients are given the addresses at which `coordinators` will listen.
    pub fn empty(mut sandbox: Sandbox, etcd_size: usize, coordinators: usize, etcd_tls: &str) -> Self {
        let etcd = Etcd::start(&sandbox, etcd_size, etcd_tls);
        let scheme = if etcd_tls.is_empty() { "http" } else { "https" };
        let ports: BTreeMap<String, u16> = (0..coordinators).map(|index| (format!("c{index}"), free_port())).collect();
        let urls: Vec<String> = ports.values().map(|port| format!("{scheme}://127.0.0.1:{port}")).collect();
        sandbox
            .env
            .extend([("ROWPUMP_ETCD".into(), etcd.urls.join(",")), ("ROWPUMP_COORDINATOR".into(), urls.join(","))]);
        Self { servers: BTreeMap::new(), ports, etcd, sandbox, scheme }
    }

    /// One coordinator, and a worker for each line of a name and further arguments.
    pub fn start(workers: &[&str]) -> Self {
        Self::empty(Sandbox::new(), 1, 1, "").with(&["c0"]).with(workers)
    }

    /// Three members of etcd and two coordinators.
    pub fn redundant(workers: &[&str]) -> Self {
        Self::empty(Sandbox::new(), 3, 2, "").with(&["c0", "c1"]).with(workers)
    }

    pub fn with(mut self, servers: &[&str]) -> Self {
        self.add(servers);
        self
    }

    /// Starts or restarts servers, and waits until they take part.
    pub fn add(&mut self, servers: &[&str]) {
        servers.iter().for_each(|server| self.spawn(server, &[]));
        servers.iter().for_each(|server| self.wait_for(server.split(' ').next().unwrap()));
    }

    pub fn command_for(&mut self, server: &str) -> Command {
        let (name, more) = server.split_once(' ').unwrap_or((server, ""));
        let port = *self.ports.entry(name.into()).or_insert_with(free_port);
        let role =
            if is_coordinator(name) { "coordinator".into() } else { format!("worker --name {name} --threads 1") };
        self.sandbox.command(&format!("{role} --listen 127.0.0.1:{port} {more}"))
    }

    pub fn spawn(&mut self, server: &str, env: &[(&str, &str)]) {
        let name = server.split(' ').next().unwrap();
        self.servers.remove(name);
        let mut command = self.command_for(server);
        self.servers.insert(name.into(), Process::start(&self.sandbox, command.envs(env.iter().copied())));
    }

    pub fn wait_for(&self, name: &str) {
        let sign = if is_coordinator(name) { "is listening" } else { "is registered" };
        eventually(name, || self.servers[name].log().contains(sign).then_some(()));
        if !is_coordinator(name) {
            self.wait_for_worker(name);
        }
    }

    pub fn wait_for_worker(&self, name: &str) {
        eventually(name, || self.workers().contains(&name.into()).then_some(()));
    }

    pub fn server(&mut self, name: &str) -> &mut Process {
        self.servers.get_mut(name).unwrap()
    }

    pub fn url(&self, name: &str) -> String {
        format!("{}://127.0.0.1:{}", self.scheme, self.ports[name])
    }

    pub fn leader(&self) -> String {
        let url = eventually("a leader", || self.etcd.keys("/rowpump/leader").into_values().next());
        self.ports.keys().find(|name| self.url(name).as_bytes() == url).unwrap().clone()
    }

    pub fn workers(&self) -> Vec<String> {
        let listed = self.rowpump("workers --json").json();
        listed.as_array().into_iter().flatten().map(|worker| worker["name"].as_str().unwrap().into()).collect()
    }

    pub fn submit(&self, job: &str) -> Outcome {
        self.write("job.yaml", job);
        self.rowpump("submit job.yaml --json")
    }

    /// Submits a job file, and returns its id.
    pub fn detach(&self, arguments: &str) -> String {
        self.rowpump(&format!("submit --detach {arguments}")).ok().stdout.trim().into()
    }

    pub fn status(&self, id: &str) -> Value {
        self.rowpump(&format!("status {id} --json")).json()
    }

    /// Returns once some of the job's receipts have been accepted.
    pub fn wait_for_receipts(&self, id: &str) {
        eventually("receipts", || {
            self.status(id)["workers"].as_array().is_some_and(|workers| !workers.is_empty()).then_some(())
        });
    }

    pub fn finish(&self, id: &str) -> Outcome {
        Process::start(self, &mut self.command(&format!("status {id} --wait --json"))).wait()
    }
}

fn is_coordinator(name: &str) -> bool {
    name.strip_prefix('c').is_some_and(|number| number.parse::<u8>().is_ok())
}
