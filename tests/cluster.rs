//! A cluster in good health.

use prost::Message;
use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Cluster, Ledger, Process, TOKEN, eventually, files_under};

#[test]
fn splits_are_spread_and_only_destination_workers_write() {
    let mut cluster = Cluster::start(&["sink --label role=sink --split-size 20KB"]);
    // These two may not touch the destinations, so the rows can only get there over Flight.
    cluster.write("in/.keep", "");
    cluster.add(&["w1 --split-size 20KB --allow-path in", "w2 --split-size 20KB --allow-path in"]);
    let ledger = Ledger::create(&cluster, 30_000, "workers: {role: sink}");
    std::fs::rename(cluster.path("ledger.csv"), cluster.path("in/ledger.csv")).unwrap();
    let job = cluster
        .read("ledger.yaml")
        .replace("ledger.csv", "in/ledger.csv")
        .replace("kept}", "kept, workers: {role: sink}}")
        .replace("rejects.csv'", "rejects.csv', workers: {role: sink}");
    let report = cluster.submit(&job).ok().json();
    ledger.assert_delivered(&cluster, "job");
    for worker in report["workers"].as_array().unwrap() {
        assert!(worker["read"].as_u64().unwrap() > 0);
        assert_eq!(worker["written"], if worker["name"] == "sink" { 30_000 } else { 0 });
    }
    assert_eq!(report["workers"].as_array().unwrap().len(), 3);
}

#[test]
fn stock_pyarrow_reads_a_flight_output_again_and_again() {
    let cluster = Cluster::redundant(&["w1 --split-size 20KB", "w2 --split-size 20KB"]);
    Ledger::create(&cluster, 9000, "");
    cluster.rowpump("submit ledger.yaml").ok();
    cluster
        .submit("name: none\nsource: {file: ledger.csv}\nsteps: [{filter: id < 0}]\ndestination: {flight: rows}")
        .ok();
    for coordinator in ["c0", "c1"] {
        let seen = cluster.python(&format!(
            "import pyarrow as pa, pyarrow.flight as flight
options = flight.FlightCallOptions(headers=[(b'authorization', b'Bearer {TOKEN}')])
client = flight.connect('{}')
print(sorted(b'/'.join(info.descriptor.path).decode() for info in client.list_flights(options=options)))
for path in [('ledger', 'kept'), ('ledger', 'kept'), ('none', 'rows')]:
    descriptor = flight.FlightDescriptor.for_path(*path)
    info = client.get_flight_info(descriptor, options)
    direct = pa.concat_tables((flight.connect(end.locations[0]) if end.locations else client).do_get(end.ticket, options).read_all() for end in info.endpoints)
    relayed = pa.concat_tables(client.do_get(end.ticket, options).read_all() for end in info.endpoints)
    assert direct.equals(relayed) and direct.schema == info.schema == client.get_schema(descriptor, options).schema
    assert direct['id'].to_pylist() == [id for id in range(2, 9001, 3) if id % 1000][:info.total_records]
    print(direct.num_rows, len({{end.locations[0].uri for end in info.endpoints if end.locations}}))
try:
    client.get_flight_info(descriptor)
except flight.FlightUnauthenticatedError:
    print('refused')",
            cluster.url(coordinator).replace("http", "grpc")
        ));
        assert_eq!(seen, "['ledger/kept', 'none/rows']\n2997 2\n2997 2\n0 0\nrefused\n");
    }
}

#[test]
fn failures_keep_their_kind_and_place_across_processes() {
    let cluster = Cluster::start(&["w1 --split-size 10"]);
    cluster.write("in.csv", "n\n1\n2\n9223372036854775807\n");
    let job = |expression| {
        format!("source: {{file: in.csv}}\nsteps: [{{derive: {{m: {expression}}}}}]\ndestination: {{file: out.csv}}")
    };
    cluster.submit(&job("n + 1")).exits(1, &["in.csv, line 4, column `m`", "overflow"]);
    cluster.submit(&job("nn")).exits(2, &["job.yaml:2:22: error: there is no column `nn`"]);
    cluster
        .submit("source: {file: gone.csv}\ndestination: {file: out.csv}")
        .exits(1, &["no file matches", "on worker `w1`"]);
    cluster
        .submit("source: {file: in.csv}\ndestination: {file: out.csv, workers: {disk: ssd}}")
        .exits(1, &["no worker has the label disk=ssd"]);
    assert_eq!(cluster.tree(), ["in.csv", "job.yaml"]);
    assert_eq!(
        cluster
            .rowpump("jobs --json")
            .ok()
            .json()
            .as_array()
            .unwrap()
            .iter()
            .filter(|job| job["state"] == "failed")
            .count(),
        4
    );
}

#[test]
fn a_job_waits_for_workers_and_can_be_cancelled_at_any_time() {
    let mut cluster = Cluster::start(&[]);
    Ledger::create(&cluster, 100_000, "");
    let before = cluster.tree();
    let queued = cluster.detach("ledger.yaml");
    assert!(cluster.status(&queued)["waiting"].as_str().unwrap().contains("there are no workers"));
    assert_eq!(cluster.rowpump(&format!("cancel {queued} --json")).ok().json()["state"], "cancelled");

    cluster.add(&["w1 --split-size 1KB"]);
    let mut submit = Process::start(&cluster, &mut cluster.command("submit ledger.yaml --json"));
    eventually("the job", || cluster.has_staging().then_some(()));
    cluster.wait_for_receipts("ledger");
    submit.signal(Signal::INT);
    assert_eq!(submit.wait().exits(130, &[]).json()["state"], "cancelled");
    assert_eq!(cluster.tree(), before);
}

#[test]
fn a_small_job_passes_a_large_one_and_a_new_worker_joins_in() {
    let mut cluster = Cluster::start(&["w1 --split-size 1KB"]);
    Ledger::create(&cluster, 200_000, "");
    let large = cluster.detach("ledger.yaml");
    cluster.wait_for_receipts(&large);
    cluster.write("in.csv", "n\n1\n");
    cluster.submit("source: {file: in.csv}\ndestination: {file: small.csv}").ok();
    cluster.add(&["w2"]);
    let status = eventually("w2 to read", || {
        Some(cluster.status(&large)).filter(|status| status["workers"].as_array().unwrap().len() == 2)
    });
    assert_eq!(status["state"], "running");
}

#[test]
fn two_hundred_jobs_at_once_all_finish_and_those_with_one_destination_take_turns() {
    let cluster = Cluster::start(&["w1", "w2"]);
    cluster.write("in.csv", "n\n1\n2\n");
    cluster.write("job.yaml", "params: {job: , out: }\nsource: {file: in.csv}\nsteps: [{derive: {job: '${job}'}}]\ndestination: {file: 'out/${out}/'}");
    let submit = |job: usize| {
        Process::start(
            &cluster,
            &mut cluster.command(&format!("submit job.yaml --param job={job} --param out={}", job % 40)),
        )
    };
    (0..200).map(submit).collect::<Vec<_>>().iter_mut().for_each(|submit| drop(submit.wait().ok()));
    assert_eq!(files_under(&cluster.path("out")).len(), 2 * 40);
    assert_eq!(cluster.rows("out/").lines().count(), 1 + 2 * 40);
}

#[test]
fn draining_and_sigterm_move_kept_outputs() {
    let mut cluster = Cluster::start(&["w1 --split-size 10KB", "w2 --split-size 10KB", "w3 --split-size 10KB"]);
    let ledger = Ledger::create(&cluster, 20_000, "");
    let ended = cluster.rowpump("submit ledger.yaml --json").ok().json()["id"].as_str().unwrap().to_owned();
    let running = cluster.detach("ledger.yaml");
    cluster.wait_for_receipts(&running);
    cluster.server("w2").signal(Signal::TERM);
    cluster.rowpump("drain w1").ok();
    cluster.server("w1").wait().ok();
    cluster.server("w2").wait().ok();
    cluster.finish(&running).ok();
    assert_eq!(cluster.workers(), ["w3"]);
    ledger.assert_kept(&cluster, &ended);
    ledger.assert_delivered(&cluster, &running);
    cluster.rowpump("drain w3").exits(1, &["no other worker may take"]);
}

#[test]
fn a_lost_part_is_an_error_unless_there_is_an_output_store() {
    for store in ["", "--output-store store"] {
        let (w1, w2) = (format!("w1 --split-size 10KB {store}"), format!("w2 --split-size 10KB {store}"));
        let mut cluster = Cluster::start(&[&w1, &w2]);
        let ledger = Ledger::create(&cluster, 9000, "");
        cluster.rowpump("submit ledger.yaml").ok();
        cluster.server("w1").kill();
        if store.is_empty() {
            eventually("the lease to run out", || (cluster.workers() == ["w2"]).then_some(()));
            assert_eq!(cluster.rowpump("read ledger/kept").exits(1, &["worker `w1`, which is gone"]).stdout, "");
            cluster.add(&[&w1]);
        }
        ledger.assert_kept(&cluster, "ledger");
    }
}

#[test]
fn history_and_outputs_expire() {
    let mut cluster = Cluster::start(&["w1"]);
    Ledger::create(&cluster, 100, "");
    let id = cluster.rowpump("submit ledger.yaml --json").ok().json()["id"].as_str().unwrap().to_owned();
    let is_kept = |cluster: &Cluster| files_under(&cluster.home()).iter().any(|name| name.contains(&id));
    assert!(is_kept(&cluster));
    cluster.add(&["c0 --retention 1s"]);
    eventually("expiry", || (cluster.etcd.keys("/rowpump/jobs/").is_empty() && !is_kept(&cluster)).then_some(()));
    assert_eq!(cluster.rowpump("jobs --json").ok().json(), json!([]));
}

#[test]
fn other_versions_of_workers_and_records_are_noticed() {
    let mut cluster = Cluster::start(&[]);
    let old =
        rowpump_proto::WorkerInfo { name: "old".into(), version: "0.0.1".into(), threads: 1, ..Default::default() };
    cluster.etcd.ask(async |mut etcd| etcd.put("/rowpump/workers/old", old.encode_to_vec(), None).await);
    cluster.wait_for_worker("old");
    assert_eq!(cluster.rowpump("workers --json").json()[0]["state"], "other version");
    Ledger::create(&cluster, 10, "");
    assert!(
        cluster.status(&cluster.detach("ledger.yaml"))["waiting"]
            .as_str()
            .unwrap()
            .contains("worker `old` is rowpump 0.0.1")
    );

    cluster.etcd.ask(async |mut etcd| etcd.put("/rowpump/format", "2", None).await);
    cluster.spawn("w1", &[]);
    cluster.server("w1").wait().exits(1, &["records of format 2"]);
}

#[test]
fn a_description_larger_than_etcd_takes_at_once_survives_a_restart() {
    let mut cluster = Cluster::start(&["w1"]);
    let folder = format!("in/{}", vec!["d".repeat(200); 8].join("/"));
    (0..1000).for_each(|number| cluster.write(&format!("{folder}/{number:04}.csv"), format!("n\n{number}\n")));
    cluster.write("job.yaml", "source: {file: in/}\ndestination: {file: out.csv}");
    cluster.spawn("c0", &[("ROWPUMP_CRASH_AT", "after-opened")]);
    let id = cluster.detach("job.yaml");
    cluster.server("c0").wait();
    assert!(cluster.etcd.keys("/rowpump/jobs/").values().map(Vec::len).sum::<usize>() > 1_600_000);
    cluster.add(&["c0"]);
    assert_eq!(cluster.finish(&id).ok().balance(), [1000, 0, 0]);
}
