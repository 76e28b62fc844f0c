//! Trying a job before it runs, and proving it afterwards.

mod manual;

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::databases::{Make, Site, mysql, postgres, sqlite, sqlserver};
use crate::harness::{Outcome, ROWPUMP, Sandbox, files_under};

const ORDERS: &str = "id,total,note\n1,1.50,\n2,20.25,\"\"\n3,300.00,c\n3,300.00,c\n";

fn numbers(rows: u32) -> String {
    (1..=rows).fold("id\n".into(), |text, id| text + &*format!("{id}\n"))
}

/// Runs `preview` or `verify` on job.yaml, and checks that no file comes or goes.
#[track_caller]
pub fn tried(sandbox: &Sandbox, command: &str, code: i32) -> Value {
    let temporary = tempfile::tempdir().unwrap();
    let files = || (sandbox.tree(), files_under(&sandbox.home()), files_under(temporary.path()));
    let before = files();
    let output = sandbox.command(&format!("{command} job.yaml --json")).env("TMPDIR", temporary.path()).output();
    let report = Outcome::from(output.unwrap()).exits(code, &[]).json();
    assert_eq!(files(), before);
    report
}

fn each(list: &Value, key: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[key].clone()).collect()
}

#[track_caller]
fn results(sandbox: &Sandbox, code: i32) -> Value {
    each(&tried(sandbox, "verify", code)["destinations"], "result")
}

#[test]
fn a_preview_shows_every_output() {
    let job = "
source: {file: in.csv}
steps:
  - name: route
    split: [{output: large, when: total > 100}, {output: small, when: total < 10}, {output: rest}]
destinations:
  - {from: route.large, file: out/large.parquet}
  - {from: route.small, flight: small}
  - {from: route.rest, discard: true}
errors: {file: out/rejects.csv}";
    let sandbox = Sandbox::with(&[("in.csv", &format!("{ORDERS}4\n")), ("job.yaml", job)]);
    let report = tried(&sandbox, "preview --rows 1", 0);
    let outputs = &report["outputs"];
    assert_eq!((each(outputs, "count"), &report["partial"]), (json!([2, 1, 1, 1]), &json!(false)));
    assert_eq!(outputs[0]["rows"], json!([{"id": 3, "total": 300.0, "note": "c"}]));
    assert_eq!(outputs[1]["rows"], json!([{"id": 1, "total": 1.5, "note": null}]));
    assert_eq!(outputs[3]["rows"][0]["location"], "in.csv:6");
    assert!(
        sandbox
            .rowpump("preview job.yaml --rows 1")
            .ok()
            .stdout
            .contains("route.large -> out/large.parquet (1 of 2 rows)")
    );
}

#[test]
fn a_preview_stops_early_and_says_what_that_leaves_partial() {
    let job = "
source: {file: in.csv}
steps:
  - lookup: {source: {file: names.csv}, keys: [id]}
  - {name: totals, sql: SELECT count(name) AS n FROM input}
destination: {file: out.jsonl}";
    let names = (1..=500).rev().fold("id,name\n".to_owned(), |text, id| text + &*format!("{id},n{id}\n"));
    // A run would fail at the last row.
    let sandbox = Sandbox::with(&[("in.csv", &(numbers(500) + "1,2\n")), ("names.csv", &names), ("job.yaml", job)]);
    let report = tried(&sandbox, "preview --sample 100", 0);
    assert_eq!(report["outputs"][0]["rows"], json!([{"n": 100}]));
    assert!(report["notes"][1].as_str().unwrap().contains("`totals` is partial"), "{report}");
    assert!(tried(&sandbox, "preview", 1)["error"].as_str().unwrap().contains("line 502"));
}

#[test]
fn verify_finds_each_change_to_a_text_file_and_no_other() {
    let sandbox = Sandbox::with(&[("in.csv", ORDERS)]);
    sandbox.run("source: {file: in.csv}\ndestination: {file: out.csv}").ok();
    for (rows, missing, extra) in [
        ("3,300.0,c\n2,20.250,\"\"\n3,300,c\n1,1.5,\n", 0, 0),
        ("1,1.51,\n2,20.25,\"\"\n3,300.00,c\n3,300.00,c\n", 1, 1),
        ("1,1.50,\n2,20.25,\n3,300.00,c\n3,300.00,c\n", 1, 1),
        ("1,1.50,\n2,20.25,\"\"\n3,300.00,c\n", 1, 0),
        ("1,1.50,\n2,20.25,\"\"\n3,300.00,c\n3,300.00,c\n,,\nx\n", 0, 2),
    ] {
        sandbox.write("out.csv", format!("id,total,note\n{rows}"));
        let found = &tried(&sandbox, "verify", i32::from(missing + extra > 0))["destinations"][0];
        assert_eq!((&found["missing"]["rows"], &found["extra"]["rows"]), (&json!(missing), &json!(extra)), "{rows}");
        assert_eq!(found["expected"] == found["found"], missing + extra == 0, "{rows}");
    }
    sandbox.write("out.csv", ORDERS.replace("1.50", "1.51"));
    let found = &tried(&sandbox, "verify", 1)["destinations"][0];
    assert_eq!(found["missing"]["samples"], json!([{"id": "1", "total": "1.5", "note": null}]));
    assert_eq!(found["extra"]["samples"], json!([{"id": "1", "total": "1.51", "note": null}]));
    sandbox.write("out.csv", "id,total\n");
    assert_eq!(results(&sandbox, 1), json!(["different"]));
}

#[test]
fn verify_reads_back_each_format_and_says_what_it_cannot_judge() {
    let job = "
source: {file: in.csv}
steps: [{name: stamped, derive: {at: now()}}]
destinations:
  - {from: source, name: a, file: out.parquet}
  - {from: source, name: b, file: out.jsonl}
  - {from: source, name: c, file: out.csv, csv: {delimiter: ';', decimal: ',', header: false}}
  - {from: source, name: d, file: parts/, write: append}
  - {from: source, name: e, flight: e}
  - {from: source, name: f, discard: true}
  - {from: source, name: g, file: 'out-${run_id}.csv'}
  - {from: stamped, name: h, file: stamped.csv}";
    let sandbox = Sandbox::with(&[("in.csv", ORDERS), ("job.yaml", job)]);
    let [equal, different, unknown] = ["equal", "different", "not compared"];
    assert_eq!(
        results(&sandbox, 1),
        json!([different, different, different, different, unknown, unknown, unknown, unknown])
    );
    sandbox.run(job).ok();
    assert_eq!(results(&sandbox, 0), json!([equal, equal, equal, equal, equal, unknown, unknown, unknown]));
    sandbox.run(job).ok();
    let report = tried(&sandbox, "verify", 0);
    assert_eq!((&report["result"], &report["destinations"][3]["result"]), (&json!(unknown), &json!("contains")));
    assert_eq!(report["destinations"][3]["others"], json!({"rows": 4, "repeats": 4}));
    assert!(report["destinations"][7]["notes"][0].as_str().unwrap().contains("`now()`"));
    sandbox.write("in.csv", ORDERS.replace("20.25", "20.26"));
    assert_eq!(
        results(&sandbox, 1),
        json!([different, different, different, different, different, unknown, unknown, unknown])
    );
}

fn tables_are_tried_and_proved(make: Make) {
    let site = Site::new(make);
    site.write("in.csv", ORDERS);
    site.sql(
        "CREATE TABLE wide (id bigint, total decimal(20,4), note varchar(9), own integer DEFAULT 7);
         CREATE TABLE keyed (id integer PRIMARY KEY, total decimal(9,2), note varchar(9));
         INSERT INTO keyed VALUES (9, 9, 'other');
         CREATE TABLE trail (id integer)",
    );
    let job = "
source: {file: in.csv}
destinations:
  - {connection: db, table: wide, write: replace, before_sql: INSERT INTO trail VALUES (0)}
  - {connection: db, table: keyed, write: upsert}
  - {connection: db, table: made}
  - {connection: db, query: 'INSERT INTO trail VALUES (:id)'}";
    site.write("job.yaml", site.job(job));
    let tables = site.db.tables();
    assert_eq!(each(&tried(&site, "preview", 0)["outputs"], "count"), json!([4, 4, 4, 4]));
    assert_eq!(results(&site, 1), json!(["different", "different", "different", "not compared"]));
    assert_eq!((site.db.tables(), site.tally("trail"), site.tally("wide")), (tables, "0|0|0".into(), "0|0|0".into()));
    site.run(job).ok();
    assert_eq!(results(&site, 0), json!(["equal", "contains", "equal", "not compared"]));
    site.sql("UPDATE wide SET total = 1.5001 WHERE id = 1; UPDATE keyed SET note = NULL WHERE id = 2; DELETE FROM made WHERE id = 1");
    let found = &tried(&site, "verify", 1)["destinations"];
    assert_eq!(each(&each(found, "missing"), "rows"), json!([1, 1, 1, null]));
    assert_eq!(each(&each(found, "extra"), "rows"), json!([1, 1, 0, null]));

    site.numbers("many", 300);
    let job = "source: {connection: db, tables: [many, keyed]}\ndestination: {connection: db, table: 'copy_{table}'}";
    site.run(job).ok();
    assert_eq!(results(&site, 0), json!(["equal", "equal"]));
    assert_eq!(
        each(&tried(&site, "preview --sample 50", 0)["outputs"], "count")
            .as_array()
            .unwrap()
            .iter()
            .map(|count| count.as_u64().unwrap())
            .sum::<u64>(),
        54
    );
    site.write(
        "job.yaml",
        site.job("source: {connection: db, query: SELECT * FROM many}\ndestination: {file: out.csv}"),
    );
    assert_eq!(tried(&site, "preview --sample 50", 0)["partial"], true);

    let job =
        "source: {connection: db, table: many, incremental: {column: id}}\ndestination: {connection: db, table: fresh}";
    site.run(job).ok();
    site.sql("INSERT INTO many VALUES (301, 'new')");
    assert_eq!(tried(&site, "preview", 0)["outputs"][0]["count"], 1);
    assert_eq!(results(&site, 0), json!(["not compared"]));
    site.run(job).ok();
    assert_eq!(site.tally("fresh"), crate::databases::tally_of(301));

    site.sql("CREATE TABLE strict (id integer PRIMARY KEY, total decimal(9,2), note varchar(9))");
    for errors in ["{file: rejects.csv}", "{file: rejects.parquet}", "{connection: db, table: rejects, write: replace}"]
    {
        let job = "source: {file: in.csv}\ndestination: {connection: db, table: strict, write: replace}";
        assert_eq!(site.run(&format!("{job}\nerrors: {errors}")).ok().balance(), [4, 1, 0]);
        let found = &tried(&site, "verify", 0)["destinations"][0];
        assert_eq!((&found["result"], &found["expected"]["rows"]), (&json!("equal"), &json!(3)), "{errors}");
    }
    // Of two such rows only one was refused.
    site.sql("DELETE FROM strict WHERE id = 3");
    assert_eq!(tried(&site, "verify", 1)["destinations"][0]["missing"]["rows"], 1);
}

#[test]
fn sqlite_tables_are_tried_and_proved() {
    tables_are_tried_and_proved(sqlite::make);
}

#[test]
fn postgres_tables_are_tried_and_proved() {
    tables_are_tried_and_proved(postgres::make);
}

#[test]
fn mysql_tables_are_tried_and_proved() {
    tables_are_tried_and_proved(mysql::make);
}

#[test]
fn sqlserver_tables_are_tried_and_proved() {
    tables_are_tried_and_proved(sqlserver::make);
}

#[test]
fn postgres_may_spell_a_value_in_its_own_way() {
    let site = Site::new(postgres::make);
    site.sql("CREATE TABLE own (code char(5), amount numeric(50,3), body jsonb, short varchar(2), seen timestamp(0))");
    site.write(
        "in.csv",
        "code,amount,body,short,seen\nab,1.5,\"{\"\"b\"\":1,\"\"a\"\":[2]}\",long,2027-01-02 03:04:05.6\n",
    );
    site.run("source: {file: in.csv}\ndestination: {connection: db, table: own, on_truncation: ignore}").ok();
    assert_eq!(results(&site, 0), json!(["equal"]));
}

#[test]
fn a_starter_job_gives_the_rows_that_a_copy_does() {
    let awkward = "id;a: b;null;placed;price;empty\n1;x;007;31/01/2027;1.234,50;\n2;y;008;03/02/2027;19,99;\n";
    let sandbox =
        Sandbox::with(&[("in.csv", awkward), ("in.jsonl", "{\"id\":1,\"lines\":[{\"n\":2}]}\n"), ("jobs/note", "")]);
    for (source, job, output) in [("in.csv", "job.yaml", "out"), ("in.jsonl", "jobs/nested.yaml", "jobs/out")] {
        sandbox.rowpump(&format!("init {source} --output {job}")).ok();
        assert!(sandbox.read(job).contains("\n    id: bigint\n"), "{}", sandbox.read(job));
        sandbox.rowpump(&format!("run {job}")).ok();
        sandbox.rowpump(&format!("copy {source} copied.parquet")).ok();
        assert_eq!(sandbox.rows(&format!("{output}/in.parquet")), sandbox.rows("copied.parquet"));
    }
    let first = sandbox.read("job.yaml");
    sandbox.rowpump("init in.jsonl").exits(2, &["job.yaml", "--output"]);
    assert_eq!(sandbox.read("job.yaml"), first);
    sandbox.rowpump("init missing.csv --output other.yaml").exits(1, &["no file matches"]);
    assert!(!sandbox.path("other.yaml").exists());
}

#[test]
fn a_password_serves_to_try_a_job_and_stays_out_of_a_starter() {
    let site = Site::new(postgres::make);
    site.numbers("many", 3);
    let mut url: url::Url = site.db.url().parse().unwrap();
    let password = url.password().unwrap_or("unchecked-password").to_owned();
    url.set_password(Some(&password)).unwrap();
    let job = site.rowpump(&format!("init {url} --table many --output -")).exits(0, &["ROWPUMP_SECRET_"]).stdout;
    assert!(
        job.contains("# name: text") && job.contains("${secret:") && !job.contains(&format!(":{password}@")),
        "{job}"
    );
    site.sandbox.run(&format!("connections:\n  db: {url}\nsource: {{connection: db, table: many}}\ndestination: {{connection: db, table: copied}}")).ok();
    assert_eq!(tried(&site, "preview", 0)["outputs"][0]["count"], 3);
    assert_eq!(results(&site, 0), json!(["equal"]));
}

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

#[test]
fn the_schema_has_the_parsers_keys_and_takes_the_manuals_jobs() {
    let sandbox = Sandbox::new();
    let mut python = sandbox.program("python");
    let checked = python.arg(in_repository("tests/trying/schema.py")).arg(&*ROWPUMP).arg(in_repository("")).output();
    Outcome::from(checked.unwrap()).ok();
}

/// A block after a line that ends in a file's name and a colon is that file. A `console` block is a session.
#[test]
fn the_tutorial_prints_what_it_says() {
    let (sandbox, page) = (Sandbox::new(), std::fs::read_to_string(in_repository("docs/tutorial.md")).unwrap());
    let parts: Vec<&str> = page.split("```").collect();
    assert!(parts.len() > 20);
    for [before, block] in parts.as_chunks().0 {
        let (language, text) = block.split_once('\n').unwrap();
        if language != "console" {
            let name = before.trim_end().strip_suffix("`:").and_then(|line| line.rsplit('`').next());
            sandbox.write(name.unwrap_or_else(|| panic!("this is neither a file nor a session: {text}")), text);
            continue;
        }
        for exchange in format!("\n{text}").split("\n$ ").skip(1) {
            let (command, expected) = exchange.split_once('\n').unwrap_or((exchange, ""));
            let script = format!("exec 2>&1; rowpump() {{ \"$0\" \"$@\"; }}; {command}");
            let printed = Outcome::from(sandbox.program("sh").args(["-c", &script, &ROWPUMP]).output().unwrap()).stdout;
            // `…` stands for the rest of a line that differs from run to run.
            let is_alike = |(said, found): (&str, &str)| match said.split_once('…') {
                Some((start, _)) => found.starts_with(start),
                None => said == found,
            };
            let (said, found) = (expected.trim_end().lines(), printed.trim_end().lines());
            assert!(
                said.clone().count() == found.clone().count() && said.zip(found).all(is_alike),
                "$ {command}\n{printed}"
            );
        }
    }
}
