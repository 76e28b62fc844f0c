//! `s3://` on a real server.

use crate::harness::{Cluster, Ledger, Outcome, Process, Sandbox, eventually, free_port};
use crate::trying::tried;

const SECRET: &str = "the-test-secret-key";

/// Starts SeaweedFS with the bucket `data`, and gives the sandbox its address and keys.
fn start_s3(sandbox: &mut Sandbox) -> Process {
    let identities = format!(
        r#"{{"identities": [{{"name": "test", "credentials": [{{"accessKey": "test", "secretKey": "{SECRET}"}}], "actions": ["Admin", "Read", "Write", "List"]}}]}}"#
    );
    let folder = sandbox.home().join("s3");
    std::fs::create_dir(&folder).unwrap();
    std::fs::write(folder.join("keys.json"), identities).unwrap();
    let port = free_port();
    let mut weed = sandbox.program("weed");
    weed.current_dir(&folder).args("server -dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.volumeSizeLimitMB=64 -volume.max=100 -volume.minFreeSpace=0 -s3 -s3.config=keys.json -s3.port.iceberg=0".split(' '));
    weed.args(
        [
            "master.port",
            "master.port.grpc",
            "volume.port",
            "volume.port.grpc",
            "filer.port",
            "filer.port.grpc",
            "s3.port.grpc",
        ]
        .map(|name| format!("-{name}={}", free_port())),
    );
    let server = Process::start(sandbox, weed.arg(format!("-s3.port={port}")));
    let settings = [
        ("ENDPOINT", format!("http://127.0.0.1:{port}")),
        ("ACCESS_KEY_ID", "test".into()),
        ("SECRET_ACCESS_KEY", SECRET.into()),
        ("REGION", "us-east-1".into()),
        ("EC2_METADATA_DISABLED", "true".into()),
    ];
    sandbox.env.extend(settings.map(|(name, value)| (format!("AWS_{name}"), value)));
    eventually("S3", || std::net::TcpStream::connect(("127.0.0.1", port)).ok());
    with_client(sandbox, "s3.create_dir('data')");
    server
}

fn with_client(sandbox: &Sandbox, code: &str) -> String {
    sandbox.python(&format!(
        "import os, pyarrow.fs as fs, pyarrow.parquet as pq
s3 = fs.S3FileSystem(access_key='test', secret_key='{SECRET}', region='us-east-1', endpoint_override=os.environ['AWS_ENDPOINT'], allow_bucket_creation=True)
{code}"
    ))
}

fn staged_objects(sandbox: &Sandbox) -> String {
    with_client(
        sandbox,
        "print(*[file.path for file in s3.get_file_info(fs.FileSelector('data', recursive=True)) if '.rowpump-' in file.path and file.is_file], end='')",
    )
}

#[test]
fn one_process_reads_and_writes_s3_and_survives_crashes() {
    let mut sandbox = Sandbox::new();
    sandbox.rowpump("copy s3://data/in.csv out.csv").exits(1, &["no S3 credentials"]);
    let _server = start_s3(&mut sandbox);

    // Large enough for several parts, as a piece and as a whole.
    let large = (0..20_000).fold(String::from("n,text\n"), |text, n| text + &*format!("{n},{}\n", "x".repeat(999)));
    sandbox.write("large.csv", &large);
    sandbox.rowpump("copy large.csv s3://data/large.csv --split-size 12MB").ok();
    sandbox.rowpump("copy s3://data/l*.csv s3://data/large.parquet").ok();
    assert!(sandbox.rows("s3://data/large.parquet") == large);

    for rows in ["n,k\n1,a/b\n2,é c\n", "n,k\n3,d\n"] {
        sandbox.write("few.csv", rows);
        sandbox.run("source: {file: few.csv}\ndestination: {file: s3://data/by/, partition_by: k}").ok();
        assert_eq!(sandbox.rows("s3://data/by/"), rows);
    }
    for packed in ["s3://data/few.csv.gz", "s3://data/few.xlsx"] {
        sandbox.rowpump(&format!("copy few.csv {packed}")).ok();
        assert_eq!(sandbox.rows(packed), sandbox.read("few.csv"));
    }
    let job = "source: {file: s3://data/few.csv.gz}
destinations: [{file: s3://data/proved.parquet}, {file: s3://data/proved/, partition_by: k}]";
    sandbox.write("job.yaml", job);
    assert_eq!(tried(&sandbox, "preview", 0)["outputs"][0]["count"], 1);
    tried(&sandbox, "verify", 1);
    sandbox.rowpump("copy s3://data/proved* -").exits(1, &["no file matches"]);
    sandbox.run(job).ok();
    assert_eq!(tried(&sandbox, "verify", 0)["result"], "equal");
    sandbox.rowpump("copy s3://data/large.csv s3://data/proved.parquet").ok();
    assert_eq!(tried(&sandbox, "verify", 1)["destinations"][1]["result"], "equal");

    assert_eq!(with_client(&sandbox, "print(pq.read_table('data/large.parquet', filesystem=s3).num_rows)"), "20000\n");
    sandbox.rowpump("copy s3://data/missing.csv out.csv").exits(1, &["no file matches"]);

    let refused = sandbox.command("copy s3://data/l*.csv out.csv").env("AWS_SECRET_ACCESS_KEY", "wrong").output();
    assert!(!Outcome::from(refused.unwrap()).exits(1, &["403"]).stderr.contains("gave up"));

    let run = "run ledger.yaml --param out=s3://data/out --split-size 20KB";
    let mut expected = Ledger::create(&sandbox, 1000, "");
    sandbox.rowpump(run).ok();
    for (rows, point, is_decided) in
        [(2000, "before-decided", false), (3000, "part-published", true), (4000, "before-published", true)]
    {
        let ledger = Ledger::create(&sandbox, rows, "");
        Outcome::from(sandbox.command(run).env("ROWPUMP_CRASH_AT", point).output().unwrap()).exits(137, &[]);
        if is_decided {
            expected = ledger;
        }
        expected.assert_files(&sandbox, "s3://data/out");
        assert_eq!(staged_objects(&sandbox), "");
    }
}

#[test]
fn a_file_for_each_row_reaches_s3_through_a_crash() {
    let mut sandbox = Sandbox::with(&[("in.csv", "name,text\na.whole,one\nb/é #?%.txt,two\n./c//d,\"\"\n")]);
    let _server = start_s3(&mut sandbox);
    let job =
        "source: {file: in.csv}\ndestination: {file: 's3://data/docs/', file_per_row: {name: name, content: text}}";
    sandbox.write("job.yaml", job);
    let files = "for file in s3.get_file_info(fs.FileSelector('data', recursive=True)):
    if file.is_file: print(file.path, s3.open_input_stream(file.path).read())";
    for (point, expected) in [
        ("before-decided", ""),
        ("part-published", "data/docs/a.whole b'one'\ndata/docs/b/é #?%.txt b'two'\ndata/docs/c/d b''\n"),
    ] {
        Outcome::from(sandbox.command("run job.yaml").env("ROWPUMP_CRASH_AT", point).output().unwrap()).exits(137, &[]);
        sandbox.rowpump("copy in.csv next.csv").ok();
        assert_eq!(with_client(&sandbox, files), expected);
    }
}

#[test]
fn workers_without_a_shared_disk_use_s3_and_their_keys_stay_with_them() {
    let mut sandbox = Sandbox::new();
    let _server = start_s3(&mut sandbox);
    let ledger = Ledger::create(&sandbox, 20_000, "");
    with_client(&sandbox, "fs.copy_files(os.path.abspath('ledger.csv'), 'data/ledger.csv', destination_filesystem=s3)");
    sandbox.write("ledger.yaml", sandbox.read("ledger.yaml").replace("ledger.csv", "s3://data/ledger.csv"));
    sandbox.write("nothing/.keep", "");
    let workers = ["w1", "w2", "w3"]
        .map(|name| format!("{name} --split-size 20KB --allow-path nothing --output-store s3://data/kept"));
    let mut cluster = Cluster::empty(sandbox, 1, 1, "").with(&["c0"]).with(&workers.each_ref().map(String::as_str));
    let id = cluster.detach("ledger.yaml --param out=s3://data/out");
    cluster.wait_for_receipts(&id);
    cluster.server("w1").kill();
    let report = cluster.finish(&id).ok().stdout;
    cluster.server("w2").kill();
    ledger.assert_files(&cluster, "s3://data/out");
    ledger.assert_kept(&cluster, &id);
    assert_eq!(staged_objects(&cluster), "");
    let stored = cluster.etcd.keys("/").into_values().map(|value| String::from_utf8_lossy(&value).into_owned());
    assert!(
        stored.chain(cluster.servers.values().map(Process::log)).chain([report]).all(|text| !text.contains(SECRET))
    );
}
