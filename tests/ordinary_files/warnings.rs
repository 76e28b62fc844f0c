//! What is read as it is, but is named in the job's report.

use serde_json::json;

use crate::harness::{Cluster, Sandbox};

#[track_caller]
fn warnings(sandbox: &Sandbox, keys: &str) -> Vec<String> {
    sandbox.write("job.yaml", format!("source: {{{keys}}}\ndestination: {{file: out.jsonl}}"));
    let outcome = sandbox.rowpump("run job.yaml --json --split-size 100KB").ok();
    let warnings: Vec<String> = serde_json::from_value(outcome.json()["warnings"].clone()).unwrap();
    assert_eq!(
        outcome.stderr.lines().collect::<Vec<_>>(),
        warnings.iter().map(|own| format!("warning: {own}")).collect::<Vec<_>>()
    );
    warnings
}

#[test]
fn a_value_that_makes_text_of_numbers_is_named_and_no_row_is_dropped() {
    let late = format!("a,b\n{}x,n/a\n", format!("{},1\n", "x".repeat(400)).repeat(3000));
    for (text, said, remedy) in [
        ("a,b\n,kg\nx,1\ny,2\n", "line 2 has 'kg'; if that is a row of units", "first_row: 2"),
        ("a,b\nx,$1.50\ny,-$2\n", "line 2 has '$1.50'; for a number", "columns: {b: text}"),
        ("a,b\nx,1 kg\ny,2%\n", "line 2 has '1 kg'; for a number", "columns: {b: text}"),
        ("a,b\nx,1\ny,#DIV/0!\nz,3\n", "line 3 has '#DIV/0!'", "csv: {null_text: '#DIV/0!'}"),
        ("a,b\nx,NULL\ny,NULL\nz,3\n", "'NULL'; if that means NULL", "csv: {null_text: 'NULL'}"),
        ("a,2026\nx,1\n", "its header looks like the rows", "csv: {skip_rows: 0}"),
        (&late, "line 3002 has 'n/a'", "csv: {null_text: n/a}"),
        ("a,b\nx,1\ny,2\nTotal:,3\n,\n", "the last row begins with 'Total:'", "last_row: 2"),
    ] {
        let sandbox = Sandbox::with(&[("in.csv", text)]);
        let found = warnings(&sandbox, "file: in.csv");
        assert!(found.len() == 1 && found[0].contains(said), "{said}: {found:?}");
        assert_eq!(sandbox.read("out.jsonl").lines().count(), text.lines().filter(|row| *row != ",").count() - 1);
        assert_eq!(warnings(&sandbox, &format!("file: in.csv, {remedy}")), [""; 0]);
    }
}

#[test]
fn ordinary_text_gives_no_warning() {
    let text =
        "title,zip,street,part\n1984,12345,12 Oak Lane,A1\nTotal,01234,3 Elm Road,B2\nDune,54321,Main Street,7\n";
    assert_eq!(warnings(&Sandbox::with(&[("in.csv", text)]), "file: in.csv"), [""; 0]);
}

#[test]
fn each_file_has_its_own_warnings_and_only_the_first_are_kept() {
    let sandbox = Sandbox::new();
    (10..40).for_each(|day| sandbox.write(&format!("in/{day}.csv"), "Sales\n\na,b\n1,2\n"));
    let found = warnings(&sandbox, "file: in/");
    assert!(found[19].starts_with("in/29.csv: line 3 is taken for the header"), "{found:?}");
    assert_eq!(found[20..], ["there are more than these 20 warnings"]);
}

#[test]
fn a_cluster_reports_the_warnings_that_one_process_does() {
    let cluster = Cluster::start(&["w1 --split-size 1KB", "w2 --split-size 1KB"]);
    cluster.write("in.csv", format!("Sales\n\nitem,placed,n\n{}Total,,500\n", "x,03/04/2027,1\n".repeat(500)));
    let expected = warnings(&cluster, "file: in.csv");
    assert_eq!(expected.len(), 3, "{expected:?}");
    for command in ["submit job.yaml", "status job", "preview job.yaml"] {
        let report = cluster.rowpump(&format!("{command} --json")).exits(0, &[&expected[2]]).json();
        assert_eq!(report["warnings"], json!(expected), "{command}");
    }
    // It reads only the first rows.
    assert_eq!(cluster.rowpump("check job.yaml --json").ok().json()["warnings"], json!(expected[..2]));
}
