//! A crash at each named step of the commit protocol, on a three-member etcd.

use crate::harness::{Cluster, Ledger, Process, Sandbox};

fn assert_no_retry_shows(cluster: &Cluster, ledger: &Ledger, submit: &mut Process, rows: u64) {
    let outcome = submit.wait().ok();
    assert_eq!(outcome.balance(), [rows, rows / 1000, 0]);
    ledger.assert_delivered(cluster, outcome.json()["id"].as_str().unwrap());
}

/// Each run has more rows than the one before, so that what the last one left cannot pass for its result.
fn crash_the_leader_at(points: &[&str]) {
    let mut cluster =
        Cluster::empty(Sandbox::new(), 3, 2, "").with(&["c0", "w1 --split-size 10KB", "w2 --split-size 10KB"]);
    for (rows, point) in (2000..).step_by(500).zip(points) {
        cluster.servers.remove("c1");
        cluster.spawn("c0", &[("ROWPUMP_CRASH_AT", point)]);
        crate::harness::eventually("c0 to lead", || cluster.servers["c0"].log().contains("leads").then_some(()));
        cluster.add(&["c1"]);
        let ledger = Ledger::create(&cluster, rows, "");
        let jobs_before = cluster.rowpump("jobs --json").json().as_array().unwrap().len();
        let mut submit = Process::start(&cluster, &mut cluster.command("submit ledger.yaml --json"));
        assert_eq!(cluster.server("c0").wait().code, Some(137), "{point}");
        assert_no_retry_shows(&cluster, &ledger, &mut submit, rows as u64);
        assert_eq!(cluster.rowpump("jobs --json").json().as_array().unwrap().len(), jobs_before + 1, "{point}");
        cluster.server("c1").signal(rustix::process::Signal::TERM);
        cluster.server("c1").wait().ok();
    }
}

#[test]
fn the_leader_crashes_before_the_decision() {
    crash_the_leader_at(&[
        "before-submitted",
        "after-submitted",
        "before-opened",
        "before-accepted",
        "after-accepted",
        "before-decided",
    ]);
}

#[test]
fn the_leader_crashes_after_the_decision() {
    crash_the_leader_at(&["after-decided", "before-published", "after-published", "before-ended", "after-ended"]);
}

#[test]
fn the_destination_worker_crashes() {
    let sink = "sink --label role=sink --split-size 10KB";
    let mut cluster = Cluster::redundant(&["w1 --split-size 10KB"]);
    let points = [
        "before-open",
        "after-open",
        "while-staging",
        "while-receiving",
        "after-stage",
        "before-prepare",
        "after-prepare",
        "before-publish",
        "part-published",
        "after-publish",
        "before-close",
        "after-close",
    ];
    for (rows, point) in (6000..).step_by(500).zip(points) {
        let ledger = Ledger::create(&cluster, rows, "workers: {role: sink}");
        cluster.spawn(sink, &[("ROWPUMP_CRASH_AT", point)]);
        cluster.wait_for("sink");
        let mut submit = Process::start(&cluster, &mut cluster.command("submit ledger.yaml --json"));
        assert_eq!(cluster.server("sink").wait().code, Some(137), "{point}");
        cluster.add(&[sink]);
        assert_no_retry_shows(&cluster, &ledger, &mut submit, rows as u64);
    }
}

#[test]
fn a_unit_that_keeps_killing_workers_fails_its_job_by_name() {
    let mut cluster = Cluster::start(&[]);
    for worker in ["w1", "w2", "w3", "w4"] {
        cluster.spawn(worker, &[("ROWPUMP_CRASH_AT", "after-stage")]);
        cluster.wait_for(worker);
    }
    Ledger::create(&cluster, 30_000, "");
    cluster.rowpump("submit ledger.yaml").exits(1, &["set `ledger`, reading ledger.csv: 3 workers were lost"]);
    assert_eq!(cluster.servers.values_mut().filter_map(|server| server.has_exited().then_some(())).count(), 3);
    assert_eq!(cluster.tree(), ["ledger.csv", "ledger.yaml"]);
}
