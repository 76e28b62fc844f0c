//! `file_per_row`.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::harness::{Cluster, Outcome, Sandbox, files_under};

const JOB: &str = "source: {file: in.csv}\ndestination: {file: out/docs/, file_per_row: {name: name, content: text}}";

fn numbered(count: usize) -> String {
    format!("name,text\n{}", (0..count).map(|n| format!("{}/{n}.txt,row {n}\n", n % 7)).collect::<String>())
}

#[track_caller]
fn assert_numbered(sandbox: &Sandbox, count: usize) {
    (0..count).for_each(|n| assert_eq!(sandbox.read(&format!("out/docs/{}/{n}.txt", n % 7)), format!("row {n}")));
    assert_eq!(files_under(&sandbox.path("out/docs")).len(), count + 7);
}

#[test]
fn it_adds_and_replaces_only_the_files_that_rows_name() {
    let rows = "name,text\nold.txt,\"é\nb\"\n./a//b/new,\"\"\nkept/.hidden,1.10\nlink,through\n";
    let sandbox = Sandbox::with(&[("in.csv", rows), ("out/docs/old.txt", "old"), ("out/docs/kept/other", "other")]);
    sandbox.write("out/docs/behind", "old");
    symlink("behind", sandbox.path("out/docs/link")).unwrap();
    fs::set_permissions(sandbox.path("out/docs/old.txt"), PermissionsExt::from_mode(0o640)).unwrap();
    assert_eq!(sandbox.run(JOB).ok().balance(), [4, 0, 0]);
    let names = ["old.txt", "a/b/new", "kept/.hidden", "kept/other", "behind"];
    assert_eq!(names.map(|name| sandbox.read(&format!("out/docs/{name}"))), ["é\nb", "", "1.10", "other", "through"]);
    assert_eq!(fs::metadata(sandbox.path("out/docs/old.txt")).unwrap().permissions().mode() & 0o777, 0o640);
    let before = sandbox.tree();
    sandbox.write("in.csv", "name,text\n");
    sandbox.run(JOB).ok();
    assert!(sandbox.tree() == before && !sandbox.has_staging());
}

#[test]
fn binary_content_is_written_as_it_is_and_a_number_can_be_a_name() {
    let sandbox = Sandbox::with(&[("in.csv", "name,text\n7,0x00FF0A\n8,\n")]);
    let job = JOB.replace("in.csv", "in.csv, columns: {name: integer, text: binary}");
    assert_eq!(sandbox.run(&format!("{job}\nerrors: {{discard: true}}")).ok().balance(), [2, 1, 0]);
    assert_eq!(fs::read(sandbox.path("out/docs/7")).unwrap(), [0, 255, 10]);
    sandbox.run(&job.replace("name: name", "name: text")).exits(2, &["job.yaml:2:", "cannot name a file"]);
    sandbox.run(&job.replace("content: text", "content: txet")).exits(2, &["did you mean `text`?"]);
}

#[test]
fn a_row_that_cannot_be_a_file_in_the_folder_is_refused() {
    let sandbox = Sandbox::new();
    let (absolute, long, deep) = (sandbox.path("absolute"), "x".repeat(256), "x/".repeat(512) + "x");
    let names =
        ["", "\"\"", absolute.to_str().unwrap(), "../up", "a/../b", "a/", ".", "a\0b", ".rowpump-1/a", &long, &deep];
    sandbox.write("in.csv", format!("name,text\ngood,1\nempty,\n{}", names.map(|name| format!("{name},1\n")).concat()));
    sandbox.run(JOB).exits(1, &["line 3, column `text`", "NULL"]);
    assert_eq!(sandbox.run(&format!("{JOB}\nerrors: {{file: rejects.csv}}")).ok().balance(), [13, 12, 0]);
    assert!(sandbox.read("rejects.csv").lines().skip(1).all(|line| line.starts_with("job,docs,10,")));
    assert_eq!(sandbox.tree(), ["in.csv", "job.yaml", "out/", "out/docs/", "out/docs/good", "rejects.csv"]);
}

#[test]
fn names_that_clash_or_lead_out_fail_the_job_before_anything_is_published() {
    let sandbox =
        Sandbox::with(&[("in.csv", ""), ("job.yaml", JOB), ("out/docs/folder/file", ""), ("elsewhere/a", "a")]);
    symlink("folder", sandbox.path("out/docs/alias")).unwrap();
    symlink("../../elsewhere", sandbox.path("out/docs/away")).unwrap();
    symlink("../../elsewhere/a", sandbox.path("out/docs/a")).unwrap();
    let before = sandbox.tree();
    for (last, cause) in [
        ("./0/0.txt,x", "two rows name the file '0/0.txt'"),
        ("folder/new,x\nalias/new,y", "two rows name the file 'folder/new'"),
        ("3,x", "'3' both as a file and as a folder"),
        ("0/0.txt/below,x", "'0/0.txt' both as a file and as a folder"),
        ("away/new,x", "'away/new' leads out of"),
        ("a,x", "'a' leads out of"),
        ("folder,x", "folder is not a regular file"),
        ("folder/file/below,x", "Not a directory"),
    ] {
        sandbox.write("in.csv", format!("{}{last}\n", numbered(50)));
        sandbox.rowpump("run job.yaml --split-size 100").exits(1, &[cause]);
        assert_eq!(sandbox.tree(), before, "{last}");
    }
    assert_eq!(sandbox.read("elsewhere/a"), "a");
}

#[test]
fn a_crash_publishes_all_the_files_or_none() {
    for (point, is_decided) in
        [("after-prepare", false), ("before-publish", true), ("part-published", true), ("after-publish", true)]
    {
        let sandbox = Sandbox::with(&[("in.csv", &numbered(40)), ("job.yaml", JOB), ("out/docs/0/0.txt", "old")]);
        Outcome::from(sandbox.command("run job.yaml").env("ROWPUMP_CRASH_AT", point).output().unwrap()).exits(137, &[]);
        sandbox.rowpump("copy in.csv next.csv").ok();
        if is_decided {
            assert_numbered(&sandbox, 40);
        } else {
            assert_eq!(files_under(&sandbox.path("out/docs")), ["0/", "0/0.txt"]);
            assert_eq!(sandbox.read("out/docs/0/0.txt"), "old");
        }
    }
}

#[test]
fn files_travel_to_a_destination_worker_and_their_names_stay_out_of_etcd() {
    let mut cluster = Cluster::start(&["sink --label role=sink --split-size 20KB"]);
    cluster.write("in/in.csv", numbered(3000));
    cluster.add(&["w1 --split-size 20KB --allow-path in"]);
    cluster.submit(&JOB.replace("in.csv", "in/in.csv").replace("}}", "}, workers: {role: sink}}")).ok();
    assert_numbered(&cluster, 3000);
    assert!(cluster.etcd.keys("/").values().map(Vec::len).sum::<usize>() < 10_000);
}
