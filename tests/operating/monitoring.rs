//! Metrics and alerts in a real Prometheus, health, reflection and logs.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{address, checkout, get, run};
use crate::harness::{Cluster, Ledger, Process, Sandbox, TOKEN, eventually};

/// It has a value for each job that follows a log, and here none does.
const ONLY_WHILE_FOLLOWING: &str = "rowpump_change_lag_seconds";

struct Prometheus<'a> {
    sandbox: &'a Sandbox,
    address: String,
    _process: Process,
}

impl<'a> Prometheus<'a> {
    /// Scrapes these pods, each at its address, and has the chart's rules.
    fn start(sandbox: &'a Sandbox, pods: &[(&str, &str)]) -> Self {
        let target = |(pod, address): &(&str, &str)| json!({"targets": [address], "labels": {"namespace": "default", "pod": pod}});
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [checkout("deploy/chart/alerts.yaml")],
            "scrape_configs": [{"job_name": "rowpump", "static_configs": pods.iter().map(target).collect::<Value>()}],
        });
        sandbox.write("prometheus.yml", config.to_string());
        let address = address();
        let mut command = sandbox.program("prometheus");
        command.args(["--web.listen-address", &address, "--storage.tsdb.path"]).arg(sandbox.home().join("series"));
        Self { _process: Process::start(sandbox, &mut command), sandbox, address }
    }

    fn ask(&self, path: &str) -> Value {
        serde_json::from_str(&get(self.sandbox, &format!("http://{}/api/v1/{path}", self.address)).1)
            .unwrap_or_default()
    }

    #[track_caller]
    fn comes_to(&self, query: &str, value: usize) {
        let encoded: String = query.bytes().map(|byte| format!("%{byte:02X}")).collect();
        let found = || self.ask(&format!("query?query={encoded}"))["data"]["result"][0]["value"][1].clone();
        eventually(&format!("{query} to be {value}"), || (found() == value.to_string().as_str()).then_some(()));
    }
}

/// The query by which the chart has KEDA scale a pool.
fn keda_query(sandbox: &Sandbox) -> String {
    let line = "template rowpump --kube-version 1.34.0 --set worker.autoscaling.kind=keda,keda.prometheusUrl=http://prometheus";
    let manifests = run(sandbox.program("helm").args(line.split(' ')).arg(checkout("deploy/chart"))).ok().stdout;
    serde_json::from_str(manifests.lines().find_map(|line| line.trim().strip_prefix("query: ")).unwrap()).unwrap()
}

#[test]
fn prometheus_sees_the_backlog_the_rows_and_a_failure() {
    let [first, second, worker] = [(); 3].map(|()| address());
    let mut cluster =
        Cluster::empty(Sandbox::new(), 1, 2, "").with(&[&format!("c0 --http {first}"), &format!("c1 --http {second}")]);
    let watcher = Sandbox::new();
    let pods = [("rowpump-coordinator-0", &*first), ("rowpump-coordinator-1", &second), ("rowpump-general-0", &worker)];
    let prometheus = Prometheus::start(&watcher, &pods);

    let ledger = Ledger::create(&cluster, 5000, "");
    let id = cluster.detach("ledger.yaml");
    // This worker is lost with its first piece, and leaves all five splits waiting.
    cluster.spawn("w0 --split-size 20KB", &[("ROWPUMP_CRASH_AT", "after-stage")]);
    cluster.server("w0").wait();
    prometheus.comes_to("sum(rowpump_threads)", 0);
    prometheus.comes_to(&keda_query(&watcher), 5);
    prometheus.comes_to("sum(rowpump_held_jobs)", 1);
    prometheus.comes_to("sum(rowpump_retries_total) > bool 0", 1);
    prometheus.comes_to(r#"ALERTS{alertname="RowpumpHasNoWorkers"}"#, 1);

    cluster.add(&[&format!("w1 --http {worker}")]);
    cluster.finish(&id).ok();
    ledger.assert_kept(&cluster, "ledger");
    cluster.submit("name: 'a \"b\" \\ c'\nsource: {file: gone.csv}\ndestination: {file: out.csv}").exits(1, &[]);
    for (query, value) in [
        (r#"ALERTS{alertname="RowpumpJobFailed", alertstate="firing", name="a \"b\" \\ c"}"#, 1),
        ("sum(up)", 3),
        ("sum(rowpump_leader)", 1),
        ("sum(rowpump_read_rows_total)", 5000),
        ("sum(rowpump_rejected_rows_total)", 5),
        ("sum(rowpump_written_rows_total)", 4995),
        ("sum(rowpump_read_bytes_total)", cluster.read("ledger.csv").len()),
        ("sum(rowpump_staged_bytes_total) > bool sum(rowpump_flight_sent_bytes_total > 0)", 1),
        ("sum(rowpump_waiting_units + rowpump_running_units)", 0),
        (r#"sum(rowpump_ended_jobs_total{state="succeeded"})"#, 1),
        (r#"rowpump_job_failed{name="ledger"}"#, 0),
        (r#"time() - rowpump_job_last_success_timestamp_seconds{name="ledger"} < bool 3600"#, 1),
    ] {
        prometheus.comes_to(query, value);
    }
    let rules = prometheus.ask("rules")["data"]["groups"][0]["rules"].clone();
    let metrics = [first, second].map(|address| get(&cluster, &format!("http://{address}/metrics")).1).concat();
    for rule in rules.as_array().unwrap() {
        assert_eq!(rule["health"], "ok", "{rule}");
        let words = rule["query"].as_str().unwrap().split(|letter: char| !letter.is_alphanumeric() && letter != '_');
        for name in words.filter(|word| word.starts_with("rowpump_")) {
            assert!(
                metrics.contains(&format!("\n{name}")) || name == ONLY_WHILE_FOLLOWING,
                "no metric is named {name}"
            );
        }
    }
}

#[test]
fn health_is_open_and_reflection_needs_the_token() {
    let (coordinator, worker) = (address(), address());
    let servers = [&*format!("c0 --http {coordinator}"), &format!("w1 --http {worker}")];
    let mut cluster = Cluster::empty(Sandbox::new(), 1, 1, "").with(&servers);
    let grpcurl = |cluster: &Cluster, server: &str, token: &str, call: &str| {
        let mut command = cluster.program("grpcurl");
        command.args(["-plaintext", "-reflect-header", &format!("authorization: Bearer {token}")]);
        run(command.arg(&cluster.url(server)["http://".len()..]).args(call.split(' ')))
    };
    let health = |cluster: &Cluster, server| grpcurl(cluster, server, TOKEN, "grpc.health.v1.Health/Check").ok().json();
    assert_eq!(grpcurl(&cluster, "c0", TOKEN, "list").ok().stdout, "grpc.health.v1.Health\nrowpump.v1.Control\n");
    assert!(grpcurl(&cluster, "c0", TOKEN, "describe rowpump.v1.Control").ok().stdout.contains("rpc Submit"));
    grpcurl(&cluster, "c0", "wrong", "list").exits(1, &["not the cluster's token"]);
    assert!(grpcurl(&cluster, "c0", TOKEN, "rowpump.v1.Control/Jobs").stderr.contains("needs the cluster's token"));
    for (server, http) in [("c0", &coordinator), ("w1", &worker)] {
        assert_eq!(health(&cluster, server)["status"], "SERVING");
        assert_eq!(get(&cluster, &format!("http://{http}/readyz")).0, 200);
    }

    // Without etcd, the worker cannot be let go, and is left draining.
    cluster.etcd.members[0].kill();
    cluster.server("w1").signal(Signal::TERM);
    eventually("the worker to drain", || (get(&cluster, &format!("http://{worker}/readyz")).0 == 503).then_some(()));
    assert_eq!(health(&cluster, "w1")["status"], "NOT_SERVING");
    assert_eq!(get(&cluster, &format!("http://{worker}/healthz")).0, 200);
    assert!(get(&cluster, &format!("http://{coordinator}/metrics")).1.contains("rowpump_leader "));
    cluster.rowpump("coordinator --listen 127.0.0.1:0 --http 0.0.0.0:0").exits(2, &["--insecure"]);
}

#[test]
fn json_logs_are_one_flat_object_a_line() {
    let mut sandbox = Sandbox::with(&[("in.csv", "n\n1\n")]);
    sandbox.env.push(("ROWPUMP_LOG_FORMAT".into(), "json".into()));
    let cluster = Cluster::empty(sandbox, 1, 1, "").with(&["c0", "w1"]);
    let job = "name: talk\nsource: {file: in.csv}\nsteps: [{script: {code: 'print(\"a \\\"b\\\"\\nc\"); OK'}}]\ndestination: {file: out.csv}";
    let id = cluster.submit(job).ok().json()["id"].clone();
    let lines = |server: &str| -> Vec<Value> {
        cluster.servers[server].log().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    };
    let ended = eventually("the log", || lines("c0").into_iter().find(|line| line["message"] == "the job has ended"));
    assert_eq!((&ended["job"], &ended["level"]), (&id, &json!("info")));
    let printed = lines("w1").pop().unwrap();
    assert_eq!((&printed["job"], &printed["set"]), (&id, &json!("talk")), "{printed}");
    assert!(printed["unit"].is_string() && printed["time"].is_string(), "{printed}");
    assert!(printed["message"].as_str().unwrap().contains("a \"b\""), "{printed}");
}
