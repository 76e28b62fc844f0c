//! Jobs under random kills and freezes. `scripts/soak` runs it for longer.

use std::time::Duration;

use rand::prelude::*;
use rustix::process::Signal;

use crate::harness::{Cluster, Ledger, Process};

const SERVERS: [&str; 6] = [
    "c0",
    "c1",
    "w1 --split-size 10KB --output-store store",
    "w2 --split-size 10KB --output-store store",
    "s1 --split-size 10KB --output-store store --label role=sink",
    "s2 --split-size 10KB --output-store store --label role=sink",
];

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

#[test]
fn every_job_delivers_each_row_once_or_changes_nothing() {
    let (kills, mut random) = (setting("SOAK_KILLS", 12), StdRng::seed_from_u64(setting("SOAK_SEED", 1)));
    let mut cluster = Cluster::redundant(&SERVERS[2..]);
    let ledger = Ledger::create(&cluster, 20_000, "workers: {role: sink}");
    let (mut killed, mut frozen, mut succeeded, mut failed) = (0, 0, 0, 0);
    while killed < kills {
        let out = format!("out-{}", succeeded + failed);
        let mut submit =
            Process::start(&cluster, &mut cluster.command(&format!("submit ledger.yaml --json --param out={out}")));
        loop {
            std::thread::sleep(Duration::from_millis(random.random_range(100..1200)));
            if killed == kills || submit.has_exited() {
                break;
            }
            let server = *SERVERS.choose(&mut random).unwrap();
            match random.random_range(0..20) {
                0 => {
                    let process = cluster.server(server.split(' ').next().unwrap());
                    process.signal(Signal::STOP);
                    std::thread::sleep(Duration::from_millis(random.random_range(500..8000)));
                    process.signal(Signal::CONT);
                    frozen += 1;
                    continue;
                }
                1..=3 => cluster.etcd.restart(&cluster.sandbox, random.random_range(0..3)),
                _ => cluster.spawn(server, &[]),
            }
            killed += 1;
        }
        let report = submit.wait().json();
        if report["state"] == "succeeded" {
            ledger.assert_files(&cluster, &out);
            SERVERS[2..].iter().for_each(|worker| cluster.wait_for(worker.split(' ').next().unwrap()));
            ledger.assert_kept(&cluster, report["id"].as_str().unwrap());
            succeeded += 1;
        } else {
            assert_eq!(report["state"], "failed", "{report}");
            assert!(
                !cluster.path(&format!("{out}/file.parquet")).exists()
                    && !cluster.path(&format!("{out}/folder")).exists()
            );
            println!("a job failed: {}", report["error"]);
            failed += 1;
        }
    }
    println!(
        "{killed} kills and {frozen} freezes: {succeeded} jobs delivered every row once, and {failed} failed and changed nothing"
    );
    assert!(succeeded > 0);
}
