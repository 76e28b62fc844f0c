//! The `union` step, and sets with several sources.

use crate::harness::Sandbox;

const SOURCES: &str = "sources: {a: {file: a.csv}, b: {file: b.jsonl}}\n";

fn sources() -> Sandbox {
    Sandbox::with(&[
        ("a.csv", "id,price,code\n1,2,007\n"),
        ("b.jsonl", "{\"extra\":true,\"CODE\":8,\"price\":0.25,\"id\":2}\n"),
    ])
}

#[test]
fn columns_meet_by_name_in_a_type_that_holds_both() {
    let sandbox = sources();
    let report = sandbox
        .run(&format!("{SOURCES}steps: [{{union: {{}}, from: [a, b]}}]\ndestination: {{file: out.parquet}}"))
        .ok();
    assert_eq!(report.balance(), [2, 0, 0]);
    assert_eq!(sandbox.rows("out.parquet"), "id,price,code,extra\n1,2.00,007,\n2,0.25,8,true\n");
}

#[test]
fn branches_come_together_in_source_order_however_the_source_is_split() {
    let numbers = |line: fn(u32) -> String| (0..3000).map(line).collect::<String>();
    let sandbox = Sandbox::with(&[("in.csv", &format!("n\n{}", numbers(|n| format!("{n}\n"))))]);
    let job = "source: {file: in.csv}
steps:
  - {name: by, split: [{output: even, when: n % 2 = 0}, {output: odd}]}
  - {name: halved, from: by.even, derive: {half: n / 2}}
  - {union: {}, from: [by.odd, halved]}
destination: {file: out.csv}";
    sandbox.write("job.yaml", job);
    let expected = numbers(|n| if n % 2 == 0 { format!("{n},{}\n", n / 2) } else { format!("{n},\n") });
    for splits in ["", "--split-size 1KB"] {
        sandbox.rowpump(&format!("run job.yaml {splits}")).ok();
        assert!(sandbox.read("out.csv") == format!("n,half\n{expected}"));
    }
}

#[test]
fn empty_lists_meet_any_lists() {
    let rows = ["{\"tags\":[]}\n", "{\"tags\":[{\"t\":1}]}\n"];
    let sandbox = Sandbox::with(&[("a.jsonl", rows[0]), ("b.jsonl", rows[1])]);
    sandbox
        .run(&format!("{}steps: [union: {{}}]\ndestination: {{file: out.jsonl}}", SOURCES.replace("a.csv", "a.jsonl")))
        .ok();
    assert_eq!(sandbox.read("out.jsonl"), rows.concat());
}

#[test]
fn each_source_has_its_own_window() {
    let text = format!("n\n{}", (1..=500).map(|n| format!("{n}\n")).collect::<String>());
    let sandbox = Sandbox::with(&[("in.csv", &text)]);
    let sources = "{a: {file: in.csv, first_row: 399, last_row: 400}, b: {file: in.csv, last_row: 2}, c: {file: in.csv, first_row: 500}}";
    sandbox.write("job.yaml", format!("sources: {sources}\nsteps: [union: {{}}]\ndestination: {{file: out.csv}}"));
    sandbox.rowpump("run job.yaml --split-size 200").ok();
    assert_eq!(sandbox.read("out.csv"), "n\n399\n400\n1\n2\n500\n");
}

#[test]
fn mistakes_are_named() {
    let sandbox = sources();
    for (steps, cause) in [
        ("{filter: id > 0}", "several sources; say which"),
        ("{filter: id > 0, from: [a, b]}", "only `union` and `sql`"),
        ("{filter: id > 0, from: a}", "nothing reads `b`"),
        ("{union: {}, from: a}", "needs several inputs"),
        ("{union: {}, from: [a, a]}", "already an input `a`"),
        ("{name: c, from: b, convert: {id: date}}, {union: {}, from: [a, c]}", "`id` is date in `c`, but bigint"),
        (
            "{name: c, from: a, convert: {price: text}}, {union: {}, from: [c, b]}",
            "`price` is decimal(18,2) in `b`, but text",
        ),
    ] {
        sandbox.run(&format!("{SOURCES}steps: [{steps}]\ndestination: {{file: out.csv}}")).exits(2, &[cause]);
    }
}
