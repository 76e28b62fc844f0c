//! Who gets in, and what a worker may touch.

use std::os::unix::fs::{PermissionsExt, symlink};

use futures::StreamExt;
use rowpump_proto::{Links, Ticket, Tls, Unit};

use crate::harness::{Cluster, Ledger, Outcome, Sandbox, TOKEN};

#[test]
fn every_service_needs_the_token() {
    let cluster = Cluster::start(&["w1"]);
    Ledger::create(&cluster, 10, "");
    for command in ["jobs", "workers", "submit ledger.yaml", "status x", "cancel x", "resume x", "drain w1", "read a/b"]
    {
        cluster.rowpump(&format!("{command} --token wrong")).exits(1, &["not the cluster's token"]);
    }
    let stranger = Links::new("wrong", Tls::default(), false).unwrap();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let fetched = rowpump_proto::flight::get(&stranger, &cluster.url("w1"), &Ticket::default()).await.map(drop);
        let planned = rowpump_engine::run_remotely(&stranger, &cluster.url("w1"), Unit::default())
            .next()
            .await
            .unwrap()
            .map(drop);
        for refusal in [fetched, planned] {
            assert!(refusal.unwrap_err().message.contains("not the cluster's token"));
        }
    });
}

#[test]
fn without_a_token_one_is_made_that_only_its_owner_reads() {
    let mut sandbox = Sandbox::new();
    sandbox.env.clear();
    let cluster = Cluster::empty(sandbox, 1, 1, "");
    cluster.rowpump("jobs").exits(2, &["there is no token"]);
    let cluster = cluster.with(&["c0", "w1"]);
    let file = cluster.home().join(".config/rowpump/token");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let token = std::fs::read_to_string(&file).unwrap();
    assert!(token.trim().len() == 64 && cluster.servers.values().all(|server| !server.log().contains(token.trim())));
    cluster.rowpump(&format!("jobs --token {TOKEN}")).exits(1, &["not the cluster's token"]);
}

#[test]
fn leaving_the_machine_without_tls_takes_a_flag() {
    // Each is refused before any socket is opened.
    let sandbox = Sandbox::new();
    sandbox.rowpump("coordinator --etcd http://127.0.0.1:1 --listen 0.0.0.0:0").exits(2, &["--insecure"]);
    sandbox.rowpump("worker --etcd http://etcd.invalid:2379").exits(2, &["etcd.invalid", "--insecure"]);
    sandbox.rowpump("jobs --coordinator http://coordinator.invalid:7600").exits(2, &["--insecure"]);
}

fn make_certificates(sandbox: &Sandbox, authority: &str) {
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2";
    for arguments in [
        format!("{request} -subj /CN={authority} -keyout {authority}.key -out {authority}.pem"),
        format!(
            "{request} -subj /CN=server -keyout {authority}-server.key -out {authority}-server.pem -CA {authority}.pem -CAkey {authority}.key \
             -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
        ),
    ] {
        Outcome::from(sandbox.program("openssl").args(arguments.split_whitespace()).output().unwrap()).ok();
    }
}

#[test]
fn a_job_runs_with_tls_on_every_link() {
    let mut sandbox = Sandbox::new();
    make_certificates(&sandbox, "ours");
    make_certificates(&sandbox, "theirs");
    let settings = [("CA", "ours.pem"), ("CERT", "ours-server.pem"), ("KEY", "ours-server.key")];
    sandbox.env.extend(settings.map(|(name, file)| (format!("ROWPUMP_TLS_{name}"), file.into())));
    let etcd_tls =
        "--cert-file ours-server.pem --key-file ours-server.key --trusted-ca-file ours.pem --client-cert-auth";
    let cluster = Cluster::empty(sandbox, 1, 2, etcd_tls).with(&[
        "c0",
        "c1",
        "w1 --split-size 10KB",
        "sink --label role=sink --split-size 10KB",
    ]);
    let ledger = Ledger::create(&cluster, 5000, "workers: {role: sink}");
    cluster.rowpump(&format!("submit ledger.yaml --coordinator {}", cluster.url("c1"))).ok();
    ledger.assert_delivered(&cluster, "ledger");
    cluster.rowpump("jobs --tls-ca theirs.pem").exits(1, &["certificate"]);
    cluster
        .rowpump(&format!("jobs --coordinator {}", cluster.url("c0").replace("https", "http")))
        .exits(1, &["cannot reach"]);
}

#[test]
fn a_worker_touches_only_its_allowed_folders_wherever_links_lead() {
    let cluster = Cluster::start(&["w1"]);
    let outside = tempfile::tempdir().unwrap();
    std::fs::write(outside.path().join("private.csv"), "secret\n1\n").unwrap();
    cluster.write("in/open.csv", "secret\n2\n");
    symlink(outside.path(), cluster.path("door")).unwrap();
    symlink(outside.path().join("private.csv"), cluster.path("in/window.csv")).unwrap();
    let private = outside.path().join("private.csv").display().to_string();
    for (source, destination) in [
        (private.as_str(), "out.csv"),
        ("door/private.csv", "out.csv"),
        ("in/*.csv", "out.csv"),
        ("../home/*.csv", "out.csv"),
        ("in/open.csv", "door/new/out.csv"),
        ("in/open.csv", "in/window.csv"),
        ("in/open.csv", "missing/../../escaped.csv"),
    ] {
        cluster
            .submit(&format!("source: {{file: '{source}'}}\ndestination: {{file: '{destination}'}}"))
            .exits(1, &["--allow-path"]);
    }
    assert_eq!(crate::harness::files_under(outside.path()), ["private.csv"]);
    assert!(!cluster.path("out.csv").exists() && !cluster.has_staging());
}

#[test]
fn a_password_in_a_job_is_refused_and_not_repeated() {
    let cluster = Cluster::start(&[]);
    cluster.write("text.yaml", "source: {file: 's3://key:hunter2@bucket/in.csv'}\ndestination: {file: out.csv}");
    cluster.write("param.yaml", "params: {from: }\nsource: {file: '${from}'}\ndestination: {file: out.csv}");
    for job in ["text.yaml", "param.yaml --param from=s3://key:hunter2@bucket/in.csv"] {
        let outcome = cluster.rowpump(&format!("submit {job} --json")).exits(2, &["holds a password"]);
        assert!(!outcome.stderr.contains("hunter2") && !outcome.stdout.contains("hunter2"));
    }
    assert!(cluster.etcd.keys("/rowpump/jobs/").is_empty());
}

#[test]
fn a_pieces_name_cannot_lead_out_of_the_allowed_folders() {
    use rowpump_connector::Connector;
    let sandbox = Sandbox::new();
    let job = rowpump_job::Job::parse(&rowpump_job::JobText::new(
        sandbox.path("job.yaml"),
        "source: {file: in.csv}\ndestination: {file: out.csv}",
    ));
    let files = rowpump_files::Files::confined_to(&[sandbox.path("")]).unwrap();
    let target = files.destination(&job.unwrap().destinations[0].kind).unwrap().target().unwrap();
    target.open("staging").unwrap();
    for name in ["../../home/piece", &sandbox.home().join("piece").to_string_lossy()] {
        assert!(target.stage("staging", name).err().unwrap().message.contains("--allow-path"));
    }
}
