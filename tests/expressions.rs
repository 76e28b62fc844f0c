//! SQL expressions, and the steps that change columns.

use crate::harness::Sandbox;
use crate::model::records;

const ROW: &str = "Big,small,zero,price,ratio,tiny,code,word,day,Unit Price\n9223372036854775807,7,0,10.56,2.5e-1,1e-20,009,Zoë,2027-01-02,3\n";

/// The value for `ROW`, or `!` and the error's message.
fn evaluate(sql: &str) -> String {
    let sandbox = Sandbox::with(&[("in.csv", ROW)]);
    let job = format!(
        "params: {{rate: 1.5, edge: 10.555, id: 9, flag: true, sly: \"x' OR '1'='1\", day: 2027-01-02}}
source: {{file: in.csv}}
steps:
  - derive:
      result: |
        {sql}
  - select: [result, small]
destination: {{file: out.csv}}"
    );
    let outcome = sandbox.run(&job);
    if outcome.code == Some(0) {
        records(&sandbox.read("out.csv"))[0][0].clone()
    } else {
        format!("!{}", outcome.stderr)
    }
}

#[test]
fn expressions_give_exact_results() {
    for (sql, expected) in [
        ("price * 1.1", "11.616"),
        ("(small << 2) + (-small >> 1) + (1 << small)", "152"),
        ("date_bin(INTERVAL '1 day', day + INTERVAL '1 hour')", "2027-01-02T00:00:00"),
        ("date_bin(INTERVAL '1 day', CAST(nullif(day, day) AS timestamp))", ""),
        ("0.1 + 0.2", "0.3"),
        ("ratio * 1.5", "0.375"),
        ("tiny > 0.0", "true"),
        ("tiny * price > 0", "true"),
        ("code < 10 AND code > 8.95 AND code IN (7, 9)", "true"),
        ("to_date(20270100 + small, '%Y%m%d')", "2027-01-07"),
        ("concat_ws('|', price * 10, tiny, day)", "105.60|1e-20|2027-01-02"),
        ("CAST(0.1 AS real) * zero + CAST(0.1 AS real) = 0.1", "true"),
        ("coalesce(nullif(day, day), '1900-01-01')", "1900-01-01"),
        ("CAST(day AS timestamp) BETWEEN '2020-01-01' AND '9999-12-31' AND now() < '9999-12-31'", "true"),
        ("CASE small WHEN 7 THEN day ELSE '1900-01-01' END", "2027-01-02"),
        ("day + small", "2027-01-09"),
        ("day - DATE '2027-01-01'", "1"),
        ("ifnull(big, 0) - nvl(price, 0)", "9223372036854775796.44"),
        ("floor(big) - ceil(big - 1) + trunc(big - 2) - round(big - 3)", "2"),
        ("small IN (1, 7) AND small NOT IN (1, NULL)", ""),
        ("day + INTERVAL '1 hour'", "2027-01-02T01:00:00"),
        ("greatest(day, DATE '9999-12-31') > now()", "true"),
        ("CAST(greatest(day, DATE '9999-12-31') AS timestamp)", "9999-12-31T00:00:00"),
        ("arrow_typeof(from_unixtime(small)) LIKE '%µs%'", "true"),
        ("CAST(repeat(code, 10) || 'ff' AS uuid) = '00900900-9009-0090-0900-9009009009ff'", "true"),
        ("concat(word, '-', small) || concat_ws('/', code, word)", "Zoë-7009/Zoë"),
        ("power(small, 2) + log(10, 100)", "51.0"),
        ("coalesce(tiny, 0.5)", "1e-20"),
        ("tiny BETWEEN 0.0 AND 1e300 AND tiny NOT IN (0.0, 0.1)", "true"),
        ("CASE WHEN zero = 0 THEN tiny ELSE price END", "1e-20"),
        ("SMALL + \"unit price\"", "10"),
        ("UPPER(word) || '!'", "ZOË!"),
        ("coalesce(nullif(zero, 0), small)", "7"),
        ("CASE WHEN zero <> 0 THEN small / zero END", ""),
        ("zero <> 0 AND small / zero > 1", "false"),
        ("CAST(round(price, 1) AS decimal(3,1))", "10.6"),
        ("TRY_CAST(price AS integer)", ""),
        ("CAST(price AS text)", "10.56"),
        ("day + INTERVAL '1 day'", "2027-01-03"),
        ("CAST('6F9619FF-8B86-D011-B42D-00C04FC964FF' AS uuid)", "6f9619ff-8b86-d011-b42d-00c04fc964ff"),
        (
            "coalesce(TRY_CAST(word AS uuid), '6f9619ff-8b86-d011-b42d-00c04fc964ff')",
            "6f9619ff-8b86-d011-b42d-00c04fc964ff",
        ),
        ("to_timestamp('2027-01-02T03:04:05Z')", "2027-01-02T03:04:05Z"),
        ("regexp_replace(code, '^0+', '')", "9"),
        ("md5(code) = md5('009')", "true"),
        ("make_array(small, zero)", "[7,0]"),
        ("now() > TIMESTAMPTZ '2020-01-01T00:00:00Z'", "true"),
    ] {
        assert_eq!(evaluate(sql), expected, "{sql}");
    }
}

#[test]
fn what_would_wrap_round_or_be_cut_is_an_error() {
    for (sql, cause) in [
        ("big + small", "overflow"),
        ("big << 2", "overflow"),
        ("1 << 70", "out of range"),
        ("big >> -small", "out of range"),
        ("date_bin(INTERVAL '1 day', CAST(greatest(day, DATE '2300-01-01') AS timestamp))", "out of range"),
        ("big * 2", "overflow"),
        ("-(-big - 1)", "overflow"),
        ("9223372036854775807 + 1", "overflow"),
        ("small / zero", "division by zero, in `small / zero` where small is '7' and zero is '0'"),
        ("ratio / zero", "division by zero"),
        ("price / zero", "division by zero"),
        ("CAST(price AS integer)", "'10.56' would be cut short"),
        ("CAST(big AS integer)", "out of range"),
        ("CAST(word AS varchar(2))", "would be cut short"),
        ("day = '2027-01-02 10:00:00'", "would be cut short"),
        ("coalesce(code, 0)", "mixes text with a number"),
        ("word SIMILAR TO 'Z%'", "not supported"),
        ("day > 20250101", "mixes a date with a number"),
        ("CAST(20270100 + small AS date)", "not a valid date"),
        ("greatest(arrow_cast(code, 'Dictionary(Int32, Utf8)'), 0)", "mixes text with a number"),
        ("day + small * INTERVAL '1 day'", "cannot be worked out"),
        ("1 + day * day", "cannot be worked out"),
        ("-(day * day)", "cannot be worked out"),
        ("sum(small)", "one row at a time"),
    ] {
        let result = evaluate(sql);
        assert!(result.starts_with('!') && result.contains(cause), "{sql}: {result}");
    }
}

#[test]
fn a_parameter_is_a_value_and_never_sql() {
    for (sql, expected) in [
        ("word = ${sly}", "false"),
        ("'<${sly}>'", "<x' OR '1'='1>"),
        ("day = ${day}", "true"),
        ("${day} + INTERVAL '1 day'", "2027-01-03"),
        ("small > 1 AND ${flag}", "true"),
        ("small * ${rate}", "10.5"),
        ("price > ${edge}", "true"),
        ("code = ${id}", "false"),
        ("${id} < ${edge}", "true"),
        ("code < ${edge} AND code > ${rate}", "true"),
        ("coalesce(code, ${id})", "009"),
        ("code <> ${id} AND small * ${rate} > 10", "true"),
    ] {
        assert_eq!(evaluate(sql), expected, "{sql}");
    }
}

#[test]
fn every_derived_column_sees_the_incoming_row() {
    let sandbox = Sandbox::with(&[("in.csv", "a,b,c,d\n1,2,3,4\n")]);
    let steps = "[{derive: {A: b, b: a, e: a + b}}, {rename: {c: d, d: c}}, {drop: [d]}, {select: [e, c, b, a]}]";
    sandbox.run(&format!("source: {{file: in.csv}}\nsteps: {steps}\ndestination: {{file: out.csv}}")).ok();
    assert_eq!(sandbox.read("out.csv"), "e,c,b,a\n3,4,1,2\n");
}

#[test]
fn now_is_one_moment_for_the_whole_job() {
    let sandbox = Sandbox::with(&[("in.csv", &format!("a\n{}", "1\n".repeat(50)))]);
    sandbox.write("job.yaml", "source: {file: in.csv}\nsteps: [{derive: {a: now()}}]\ndestination: {file: out.csv}");
    sandbox.rowpump("run job.yaml --split-size 10").ok();
    assert_eq!(sandbox.read("out.csv").lines().skip(1).collect::<std::collections::HashSet<_>>().len(), 1);
}

#[test]
fn parent_columns_are_read_by_their_path() {
    let run = |header: &str, sql: &str| {
        let sandbox = Sandbox::with(&[("in.csv", &format!("{header}\n1,20,300\n"))]);
        let steps = format!("[{{derive: {{sum: {sql}}}}}, {{select: [sum]}}]");
        (sandbox.run(&format!("source: {{file: in.csv}}\nsteps: {steps}\ndestination: {{file: out.csv}}")), sandbox)
    };
    let family = "total,parent.total,parent.parent.Total";
    let (outcome, sandbox) = run(family, "total + Parent.total + parent.parent.total");
    outcome.ok();
    assert_eq!(sandbox.read("out.csv"), "sum\n321\n");
    run(family, "parent.totla").0.exits(2, &["did you mean `parent.total`?"]);
    run("a,b,c", "parent.a").0.exits(2, &["only in the set of a child rowset in `hierarchical` mode"]);
}
