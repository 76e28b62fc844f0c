//! The functions that stand for DTS's transformations.

use crate::harness::{Cluster, Outcome, Sandbox};
use crate::model::records;

/// A job that derives `result` from the rows of `in.csv`. `more` are further keys of the step.
fn job(sql: &str, more: &str) -> String {
    format!(
        "source: {{file: in.csv}}
steps:
  - derive:
      result: |
        {sql}
    {more}
  - derive: {{is_null: result IS NULL}}
  - select: [result, is_null]
destination: {{file: out.csv}}"
    )
}

fn results(sandbox: &Sandbox, name: &str) -> Vec<String> {
    let shown = |row: Vec<String>| if row[1] == "true" { "NULL".into() } else { row[0].clone() };
    records(&sandbox.read(name)).into_iter().map(shown).collect()
}

fn derive(value: &str, sql: &str) -> (Outcome, Sandbox) {
    let sandbox = Sandbox::with(&[("in.csv", &format!("id,v\n1,{value}\n"))]);
    (sandbox.run(&job(sql, "")), sandbox)
}

#[track_caller]
fn assert_gives(value: &str, sql: &str, expected: &str) {
    let (outcome, sandbox) = derive(value, sql);
    outcome.ok();
    assert_eq!(results(&sandbox, "out.csv"), [expected], "{sql} of {value}");
}

#[test]
fn dates_are_read_and_written_in_the_formats_of_dts() {
    for (value, formats, expected) in [
        ("02/01/2027", "'dd/MM/yyyy', 'dddd, d MMMM yyyy'", "Saturday, 2 January 2027"),
        ("2/1/27", "'d/M/yy', 'ddd dd MMM yy HH:mm'", "Sat 02 Jan 27 00:00"),
        ("sat 2 JAN 2027", "'ddd d MMM yyyy', 'yyyyMMdd'", "20270102"),
        ("20270102", "'yyyyMMdd', 'M/d/yyyy'", "1/2/2027"),
        ("01022027", "'MMddyyyy', 'yyyy-MM-dd'", "2027-01-02"),
        ("12:05:09.25 am", "'hh:mm:ss.ff tt', 'H m s fff'", "0 5 9 250"),
        ("12:05 PM", "'h:mm tt', 'HH:mm'", "12:05"),
        ("23h05", "'HH\\hmm', 'h \"past\" m tt'", "11 past 5 PM"),
        ("31.12.29", "'dd.MM.yy', 'yyyy'", "2029"),
        ("01.01.30", "'dd.MM.yy', 'yyyy'", "1930"),
        ("01.01.30", "'dd.MM.yy', 'yyyy', 50", "2030"),
        ("29 February", "'d MMMM', 'MM-dd'", "02-29"),
        ("2027-01-02", "'d MMM yyyy'", "2 Jan 2027"),
        ("2027-01-02", "'yyyy-MM-dd', 'd MMM yyyy'", "2 Jan 2027"),
        ("2027-01-02T15:04:05.678", "'yyyy-MM-ddThh:mm:ss.ffffff tt'", "2027-01-02T03:04:05.678000 PM"),
        ("", "'dd/MM/yyyy', 'yyyy'", "NULL"),
    ] {
        assert_gives(value, &format!("reformat_date(v, {formats})"), expected);
    }
}

#[test]
fn a_value_that_does_not_fit_its_format_is_a_bad_row() {
    for (value, format) in [
        ("31/02/2027", "dd/MM/yyyy"),
        ("2/1/2027", "dd/MM/yyyy"),
        ("02/01/27", "dd/MM/yyyy"),
        ("02/01/2027x", "dd/MM/yyyy"),
        ("Mon 02/01/2027", "ddd dd/MM/yyyy"),
        ("13.05 PM", "hh.mm tt"),
        ("13.05 AM", "HH.mm tt"),
        ("24h", "HH\\h"),
        ("Jäé", "MMM"),
    ] {
        let (outcome, _) = derive(value, &format!("reformat_date(v, '{format}', 'HH')"));
        outcome.exits(1, &[&format!("'{value}' is not a date of the form '{format}'")]);
    }
}

#[test]
fn a_wrong_format_is_a_mistake_in_the_job() {
    for (value, formats, cause) in [
        ("x", "'YYYY', 'yyyy'", "`YYYY` means nothing in a date format"),
        ("x", "'MM/dd', 'yyyy'", "needs the year"),
        ("x", "'yyyy'", "takes a value, an input format"),
        ("x", "v, 'yyyy'", "all but the first constant"),
        ("x", "'yy', 'yyyy', 101", "cutoff from 0 to 100"),
        ("2027-01-02", "'yyyy-dd-MM', 'MM'", "declare it under the source's `columns`"),
    ] {
        derive(value, &format!("reformat_date(v, {formats})")).0.exits(2, &[cause]);
    }
}

#[test]
fn all_kinds_of_white_space_are_removed() {
    let value = "\"\t\u{a0} a\u{2003}b \nc\u{3000}\r\n\"";
    assert_gives(value, "remove_whitespace(v)", "abc");
    assert_gives(value, "trim_whitespace(v)", "a\u{2003}b \nc");
    assert_gives("12", "remove_whitespace(v) || trim_whitespace(' x ')", "12x");
    assert_gives("", "trim_whitespace(v)", "NULL");
}

fn with_documents(names: &str) -> Sandbox {
    let sandbox = Sandbox::with(&[("job/in.csv", &format!("id,v\n{names}")), ("secret.txt", "secret")]);
    sandbox.write("job/docs/plain", "Zoë");
    sandbox.write("job/docs/empty", "");
    sandbox.write("job/docs/marked", "\u{feff}Zoë");
    sandbox.write("job/docs/wide", b"\xFF\xFEZ\0o\0\xEB\0");
    sandbox.write("job/docs/latin", b"Zo\xEB");
    sandbox
}

fn run_in_folder(sandbox: &Sandbox, sql: &str, more: &str) -> Outcome {
    sandbox.write("job/job.yaml", job(sql, more));
    sandbox.rowpump("run job/job.yaml")
}

#[test]
fn files_are_read_from_the_folder_of_the_job() {
    let sandbox = with_documents("1,plain\n2,empty\n3,marked\n4,wide\n5,latin\n6,absent\n7,\n");
    for sql in ["read_text('docs/' || v)", "read_text('docs', v)"] {
        run_in_folder(&sandbox, sql, "on_error: ignore").ok();
        assert_eq!(results(&sandbox, "job/out.csv"), ["Zoë", "", "Zoë", "Zoë", "NULL", "NULL", "NULL"]);
    }
    run_in_folder(&sandbox, "encode(read_file('docs', v), 'hex')", "on_error: ignore").ok();
    assert_eq!(results(&sandbox, "job/out.csv")[3..6], ["fffe5a006f00eb00", "5a6feb", "NULL"]);
    run_in_folder(&sandbox, "read_text('docs', v)", "").exits(1, &["docs/latin is not text in UTF-8", "line 6"]);
    run_in_folder(&sandbox, "read_file('docs', v)", "").exits(1, &["there is no file", "docs/absent"]);
}

#[test]
fn a_path_from_a_row_cannot_leave_its_folder() {
    let sandbox = with_documents("");
    let absolute = sandbox.path("secret.txt").display().to_string();
    for (sql, name) in [
        ("read_text(v)", "../secret.txt"),
        ("read_text(v)", "docs/../../secret.txt"),
        ("read_text(v)", &absolute),
        ("read_text('docs', v)", "../in.csv"),
        ("read_text('docs', v)", &absolute),
    ] {
        sandbox.write("job/in.csv", format!("v\n{name}\n"));
        run_in_folder(&sandbox, sql, "").exits(1, &["leads out of"]);
    }
    run_in_folder(&sandbox, "read_text(v, 'secret.txt')", "").exits(2, &["a constant folder"]);
    sandbox.write("job/in.csv", "v\nsecret.txt\n");
    for sql in ["read_text('../secret.txt')", "read_text('..', v)"] {
        run_in_folder(&sandbox, sql, "").ok();
        assert_eq!(results(&sandbox, "job/out.csv"), ["secret"]);
    }
}

#[test]
fn a_file_that_is_too_large_or_cannot_exist_is_a_bad_row() {
    let sandbox = with_documents(&format!("1,large\n2,{}\n3,a\0b\n4,plain\n", "n".repeat(300)));
    std::fs::File::create(sandbox.path("job/docs/large")).unwrap().set_len((64 << 20) + 1).unwrap();
    run_in_folder(&sandbox, "read_text('docs', v)", "").exits(1, &["67108864 are allowed"]);
    run_in_folder(&sandbox, "read_text('docs', v)", "on_error: ignore").ok();
    assert_eq!(results(&sandbox, "job/out.csv"), ["NULL", "NULL", "NULL", "Zoë"]);
}

#[test]
fn a_worker_that_may_not_read_a_file_fails_the_job_and_not_the_row() {
    let cluster = Cluster::start(&["w1"]);
    cluster.write("in.csv", "v\n1\n");
    std::fs::write(cluster.home().join("secret.txt"), "secret").unwrap();
    let sql = format!("read_text('{}/secret.txt')", cluster.home().display());
    cluster.submit(&job(&sql, "on_error: ignore")).exits(1, &["--allow-path"]);
}
