//! Error outputs, the exception file and `max_errors`.

use crate::harness::Sandbox;

const QUANTITIES: &str = "id,qty\n1,abc\n2,5\n3,0\n4,2.5\n";
const SOURCE: &str = "source: {file: in.csv, columns: {qty: integer}}";

#[test]
fn a_bad_row_fails_the_job_by_default_and_is_named() {
    let sandbox = Sandbox::with(&[("in.csv", QUANTITIES)]);
    let outcome = sandbox.run(&format!("name: stock\n{SOURCE}\ndestination: {{file: out/good.csv}}"));
    assert_eq!(
        outcome.exits(1, &["set `stock`: source, in.csv, line 2, column `qty`: 'abc' is not a valid integer"]).json()["state"],
        "failed"
    );
    assert_eq!(sandbox.tree(), ["in.csv", "job.yaml"]);
}

#[test]
fn error_outputs_hold_the_row_and_the_cause() {
    let sandbox = Sandbox::with(&[("in.csv", QUANTITIES)]);
    let destinations =
        "[{file: good.csv}, {from: source.errors, file: unread.csv}, {from: share.errors, file: unshared.csv}]";
    let report = sandbox
        .run(&format!("{SOURCE}\nsteps: [{{name: share, derive: {{each: 10 / qty}}}}]\ndestinations: {destinations}"))
        .ok()
        .json();
    assert_eq!(sandbox.read("good.csv"), "id,qty,each\n2,5,2\n");
    assert_eq!(
        sandbox.read("unread.csv"),
        "file,line,raw,error_code,error_column,error_message\n\
         in.csv,2,\"1,abc\",2,qty,'abc' is not a valid integer\nin.csv,5,\"4,2.5\",3,qty,'2.5' would be cut short by integer\n"
    );
    assert_eq!(
        sandbox.read("unshared.csv"),
        "id,qty,error_code,error_column,error_message\n3,0,8,each,\"division by zero, in `10 / qty` where qty is '0'\"\n"
    );
    assert_eq!(report["sets"][0]["errors"], 3);
}

#[test]
fn ignoring_leaves_null_or_the_shortened_value_and_is_counted() {
    let sandbox = Sandbox::with(&[("in.csv", QUANTITIES)]);
    let job = "source: {file: in.csv}\nsteps: [{derive: {qty: CAST(qty AS integer)}, on_error: ignore}]\ndestination: {file: out.csv}";
    assert_eq!(sandbox.run(job).ok().json()["sets"][0]["ignored"], 2);
    assert_eq!(sandbox.read("out.csv"), "id,qty\n1,\n2,5\n3,0\n4,2\n");
}

#[test]
fn a_null_cannot_be_ignored_into_a_column_that_forbids_it() {
    let job = "source: {file: in.csv, on_error: ignore, columns: {qty: {type: integer, nullable: false}}}\ndestination: {file: out.parquet}";
    Sandbox::with(&[("in.csv", QUANTITIES)]).run(job).exits(1, &["line 2", "NULL is not allowed"]);
}

#[test]
fn max_errors_counts_over_all_splits_and_a_failure_still_writes_the_rejects() {
    for (limit, succeeds) in [("2", true), ("1", false), ("50%", true), ("49%", false), ("unlimited", true)] {
        let sandbox = Sandbox::with(&[("in.csv", QUANTITIES), ("out.csv", "old")]);
        sandbox.write(
            "job.yaml",
            format!("{SOURCE}\ndestination: {{file: out.csv}}\nerrors: {{file: rejects.csv}}\nmax_errors: {limit}"),
        );
        for splits in ["", "--split-size 6"] {
            let outcome = sandbox.rowpump(&format!("run job.yaml {splits}"));
            if succeeds {
                outcome.ok()
            } else {
                outcome.exits(1, &["max_errors", "column `qty`"])
            };
            assert_eq!(sandbox.read("out.csv") == "old", !succeeds, "{limit}");
            assert_eq!(sandbox.read("rejects.csv").lines().count(), 3);
        }
    }
}

#[test]
fn a_changed_format_does_not_empty_the_destination() {
    let sandbox = Sandbox::with(&[("in.csv", "id,qty\n1,a\n2,b\n"), ("out.csv", "old")]);
    sandbox
        .run(&format!("{SOURCE}\ndestination: {{file: out.csv}}\nerrors: {{file: rejects.csv}}"))
        .exits(1, &["2 rows were rejected and none delivered"]);
    assert_eq!(sandbox.read("out.csv"), "old");
}

#[test]
fn the_jobs_exception_file_gathers_the_rejects_of_every_commit() {
    let sandbox = Sandbox::with(&[("in.csv", QUANTITIES)]);
    let job = |last: &str| {
        format!(
            "sets:\n- {{name: one, {SOURCE}, destination: {{file: 1.csv}}}}\n- {{name: two, after: one, {SOURCE}, destination: {{file: 2.csv}}, {last}}}\nerrors: {{file: rejects/, format: csv}}"
        )
    };
    let sets_of_rejects =
        || sandbox.rows("rejects/").lines().skip(1).map(|line| &line[..3]).collect::<Vec<_>>().join(" ");
    let report = sandbox.run(&job("max_errors: 0")).exits(1, &["set `two`"]).json();
    assert_eq!(sets_of_rejects(), "one one two two");
    assert!(report["landed"][0].as_str().unwrap().ends_with("1.csv") && !sandbox.path("2.csv").exists());
    sandbox.run(&job("")).ok();
    assert_eq!(sets_of_rejects(), "one one two two");
    assert!(!sandbox.has_staging());
}

#[test]
fn rows_outside_the_window_are_not_looked_at() {
    let sandbox = Sandbox::with(&[("a.csv", "n,s\nunits,none\n1,x\n"), ("b.csv", "n,s\n2,y\n3,z\nTotal: 3\n")]);
    sandbox.write("job.yaml", "source: {file: '?.csv', first_row: 2, last_row: 4}\nsteps: [{derive: {n: n * 2}}]\ndestination: {file: out.txt}");
    for splits in ["", "--split-size 5"] {
        assert_eq!(sandbox.rowpump(&format!("run job.yaml --json {splits}")).ok().balance(), [3, 0, 0]);
        assert_eq!(sandbox.read("out.txt"), "n,s\n2,x\n4,y\n6,z\n");
    }
}

#[test]
fn only_the_numbers_1_to_5_are_operations() {
    let destinations =
        ["insert", "update", "delete"].map(|output| format!("{{from: cdc_split.{output}, discard: true}}")).join(", ");
    for operation in ["true", "1.5", "delete"] {
        let sandbox = Sandbox::with(&[("in.csv", &format!("__$operation,id\n{operation},1\n"))]);
        sandbox
            .run(&format!("source: {{file: in.csv}}\nsteps: [cdc_split: {{}}]\ndestinations: [{destinations}]"))
            .exits(1, &["is not an operation"]);
    }
}
