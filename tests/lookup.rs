//! The `lookup` step.

use std::collections::HashMap;
use std::fmt::Write;

use rand::prelude::*;

use crate::harness::{Cluster, Sandbox};

const ROWS: (&str, &str) = ("in.csv", "n,code\n1,ab\n2,AB\n3,ab \n4,\n");
const CODES: (&str, &str) = ("codes.csv", "key,label,price\nab,first,1.5\nab,second,2.25\n,nobody,3\n");

fn job(settings: &str, rest: &str) -> String {
    format!(
        "source: {{file: in.csv}}\nsteps: [lookup: {{source: {{file: codes.csv}}, keys: {{code: key}}, {settings}}}]\n{rest}"
    )
}

#[test]
fn keys_compare_exactly_null_matches_nothing_and_the_first_wins() {
    let (sandbox, out) = (Sandbox::with(&[ROWS, CODES]), "destination: {file: out.csv}\n");
    assert_eq!(sandbox.run(&job("no_match: keep", out)).ok().balance(), [4, 0, 0]);
    assert_eq!(sandbox.read("out.csv"), "n,code,label,price\n1,ab,first,1.5\n2,AB,,\n3,ab ,,\n4,,,\n");

    sandbox
        .run(&job("columns: [label]", out))
        .exits(1, &["step `lookup`, in.csv, line 3", "nothing matches code 'AB'"]);
    assert_eq!(
        sandbox.run(&job("columns: [label]", &format!("{out}errors: {{file: bad.csv}}"))).ok().balance(),
        [4, 3, 0]
    );
    assert_eq!(sandbox.read("bad.csv").matches(",lookup,12,code,").count(), 3);

    let both = "destinations: [{from: lookup.match, file: yes.csv}, {from: lookup.no_match, file: no.csv}]";
    sandbox.run(&job("columns: {name: label}, no_match: output", both)).ok();
    assert_eq!(
        [sandbox.read("yes.csv"), sandbox.read("no.csv")],
        ["n,code,name\n1,ab,first\n", "n,code\n2,AB\n3,ab \n4,\n"]
    );
}

#[test]
fn mistakes_and_limits_are_named() {
    let (sandbox, out) = (Sandbox::with(&[ROWS, CODES]), "destination: {file: out.csv}");
    sandbox.run(&job("columns: [lable]", out)).exits(2, &["in the lookup's source", "did you mean `label`"]);
    sandbox.run(&job("columns: {n: label}", out)).exits(2, &["already have a column `n`"]);
    sandbox.run(&job("", out).replace("code: key", "code: price")).exits(2, &["cannot be compared exactly"]);
    sandbox.write("job.yaml", job("", out));
    sandbox.rowpump("run job.yaml --memory 100").exits(1, &["step `lookup`", "half of `--memory`"]);
    sandbox.write("codes.csv", "key,label\nab,first\nab\n");
    sandbox.run(&job("", out)).exits(1, &["source `lookup_source`, codes.csv, line 3"]);
    sandbox.write("codes.csv", "key,label\nab\n");
    sandbox
        .run(&job("no_match: keep", &format!("{out}\nerrors: {{file: bad.csv}}")))
        .exits(1, &["every row of `lookup_source`"]);
}

#[test]
fn numbers_of_different_types_meet_by_value() {
    let sandbox = Sandbox::with(&[("in.csv", "code\n7\n8\n"), ("codes.csv", "key,label\n7.00,seven\n8.01,more\n")]);
    sandbox.run(&job("no_match: keep", "destination: {file: out.csv}")).ok();
    assert_eq!(sandbox.read("out.csv"), "code,label\n7,seven\n8,\n");
    sandbox.write("codes.csv", "key,label\n007,agent\n8,eight\n");
    sandbox.run(&job("no_match: keep", "destination: {file: out.csv}")).ok();
    assert_eq!(sandbox.read("out.csv"), "code,label\n7,\n8,eight\n");
}

#[test]
fn nanoseconds_match_across_spellings_of_a_zone_and_wide_values_keep_their_order() {
    let sandbox = Sandbox::new();
    sandbox.python(
        "import pyarrow as pa, pyarrow.parquet as pq
pq.write_table(pa.table({'n': range(40), 'code': pa.array([123456789, 123456788] * 20, pa.timestamp('ns', 'UTC'))}), 'in.parquet')
pq.write_table(pa.table({'key': pa.array([123456789], pa.timestamp('ns', '+00:00')), 'label': ['x' * 2**20]}), 'codes.parquet')",
    );
    let rest = "destination: {file: out.csv}";
    let job = job("no_match: keep", rest).replace("}]\n", "}, derive: {label: length(label)}, drop: [code]]\n");
    sandbox.run(&job.replace("in.csv", "in.parquet").replace("codes.csv", "codes.parquet")).ok();
    let expected: String = (0..40).map(|n| format!("{n},{}\n", if n % 2 == 0 { "1048576" } else { "" })).collect();
    assert_eq!(sandbox.read("out.csv"), format!("n,label\n{expected}"));
}

#[test]
fn composite_keys_agree_with_a_map_in_one_process_and_on_a_cluster() {
    let cluster = Cluster::start(&["w1 --split-size 3KB", "w2 --split-size 3KB"]);
    let mut random = StdRng::seed_from_u64(1);
    let mut key = || format!("{},k{}", random.random_range(0..60), random.random_range(0..40));
    let (mut reference, mut firsts) = ("a,b,value\n".to_owned(), HashMap::new());
    for value in 0..2000 {
        // The last one widens the column, after others have been read.
        let (key, value) = (key(), if value == 1999 { "last".into() } else { value.to_string() });
        writeln!(reference, "{key},{value}").unwrap();
        firsts.entry(key).or_insert(value);
    }
    let (mut rows, mut expected) = ("a,b\n".to_owned(), "a,b,value\n".to_owned());
    for key in (0..3000).map(|_| key()) {
        writeln!(rows, "{key}").unwrap();
        writeln!(expected, "{key},{}", firsts.get(&key).map_or("", String::as_str)).unwrap();
    }
    cluster.write("codes.csv", reference);
    cluster.write("in.csv", rows);
    cluster
        .write("job.yaml", job("no_match: keep", "destination: {file: out.parquet}").replace("{code: key}", "[a, b]"));
    for command in ["run", "submit"] {
        cluster.rowpump(&format!("{command} job.yaml")).ok();
        assert!(cluster.rows("out.parquet") == expected, "{command}");
    }
}
