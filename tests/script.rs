//! The `script` step.

use rand::prelude::*;

use crate::harness::{Outcome, Sandbox};

const ROWS: &str = "n,s\n1,a\n2,b\n3,c\n4,d\n";

/// A job with one script, whose code starts on line 6, column 9. `settings` and `more` are lines of YAML.
fn job(source: &str, settings: &str, code: &str, more: &str) -> String {
    let (code, settings) = (code.replace('\n', "\n        "), settings.replace('\n', "\n      "));
    format!(
        "source: {{file: {source}}}\nsteps:\n  - name: s\n    script:\n      code: |\n        {code}\n      {settings}\n{more}"
    )
}

/// Runs it from `in.csv` to `out.csv`, with its rejects in `rejects.csv`.
fn run(rows: &str, settings: &str, code: &str, more: &str) -> (Sandbox, Outcome) {
    let sandbox = Sandbox::with(&[("in.csv", rows)]);
    let more = format!("{more}\ndestination: {{file: out.csv}}\nerrors: {{file: rejects.csv}}");
    let outcome = sandbox.run(&job("in.csv", settings, code, &more));
    (sandbox, outcome)
}

#[track_caller]
fn output(rows: &str, settings: &str, code: &str) -> String {
    let (sandbox, outcome) = run(rows, settings, code, "");
    outcome.ok();
    assert_eq!(rejects(&sandbox), [""; 0]);
    sandbox.read("out.csv")
}

/// Each as its line, its code and its message.
fn rejects(sandbox: &Sandbox) -> Vec<String> {
    let pick = "source: {file: rejects.csv}
steps: [derive: {r: \"concat(substr(location, 8), ' ', error_code, ' ', error_message)\"}, select: r]
destination: {file: picked.csv, csv: {header: false, delimiter: tab, quoting: never}}";
    if sandbox.read("rejects.csv").lines().count() == 1 {
        return Vec::new();
    }
    sandbox.run(pick).ok();
    sandbox.read("picked.csv").lines().map(String::from).collect()
}

#[test]
fn each_status_decides_what_becomes_of_its_row() {
    for (status, written, balance, reject) in [
        ("()", "1234", [4, 0, 0], ""),
        ("OK", "1234", [4, 0, 0], ""),
        ("OK | INFO", "1234", [4, 0, 0], ""),
        ("INSERT_QUERY", "1234", [4, 0, 0], ""),
        ("SKIP_ROW", "134", [4, 0, 1], ""),
        ("SKIP_ROW | INFO | DELETE_QUERY", "134", [4, 0, 1], ""),
        ("SKIP_INSERT", "134", [4, 0, 1], ""),
        ("NO_MORE_ROWS", "12", [4, 0, 2], ""),
        ("NO_MORE_ROWS | SKIP_FETCH", "12", [4, 0, 2], ""),
        ("NO_MORE_ROWS | SKIP_ROW", "1", [4, 0, 3], ""),
        ("ERROR_SKIP_ROW", "134", [4, 1, 0], ""),
        ("EXCEPTION_ROW", "134", [4, 1, 0], "3 11 the script returned EXCEPTION_ROW"),
        ("UPDATE_QUERY", "134", [4, 1, 0], "UPDATE_QUERY, which needs a destination with `queries`"),
        ("DELETE_QUERY", "134", [4, 1, 0], "DELETE_QUERY, which needs"),
        ("USER_QUERY", "134", [4, 1, 0], "USER_QUERY, which needs"),
        ("INSERT_QUERY | USER_QUERY", "134", [4, 1, 0], "a row can choose only one query"),
        ("\nthrow `no ${row.s}`", "134", [4, 1, 0], "3 11 no b (line 2 of the script)"),
        ("8", "134", [4, 1, 0], "of the type i64, and not with a status"),
        ("OK | 8", "134", [4, 1, 0], "there is no function | (status, i64)"),
        ("parse_json(`{\"a\": SKIP_${\"INSERT\"}}`).a", "134", [4, 1, 0], "3 11 "),
    ] {
        let (sandbox, outcome) = run(ROWS, "", &format!("if row.n == 2 {{ {status} }}"), "");
        assert_eq!(outcome.ok().balance(), balance, "{status}");
        assert_eq!(sandbox.read("out.csv").lines().skip(1).map(|line| &line[..1]).collect::<String>(), written);
        let found = rejects(&sandbox).concat();
        assert!(found.contains(reject) && found.is_empty() == reject.is_empty(), "{status}: {found}");
    }
}

#[test]
fn abort_pump_fails_the_job_whatever_the_dispositions() {
    let (sandbox, outcome) = run(ROWS, "", "if row.n == 3 { ABORT_PUMP }", "    on_error: ignore");
    outcome.exits(1, &["step `s`, in.csv", "4", "ABORT_PUMP"]);
    assert!(!sandbox.path("out.csv").exists());
}

#[test]
fn skip_fetch_makes_many_rows_of_one_and_an_error_takes_them_all_back() {
    let code = "row.i = (row.i ?? 0) + 1;
row.s += \"!\";
if row.i < row.n { SKIP_FETCH } else if row.n == 3 { ERROR_SKIP_ROW } else if row.n == 4 { row.i = 300 }";
    let (sandbox, outcome) = run("n,s\n2,a\n3,b\n4,c\n1,d\n", "columns: {i: tinyint}", code, "");
    assert_eq!(outcome.ok().json()["sets"][0]["errors"], 2);
    assert_eq!(sandbox.read("out.csv"), "n,s,i\n2,a!,1\n2,a!!,2\n1,d!,1\n");
    assert_eq!(rejects(&sandbox), ["4 2 '300' is out of range for tinyint"]);
}

#[test]
fn skip_insert_makes_one_row_of_many_past_rows_that_are_skipped_or_bad() {
    let code = "row.all = (row.all ?? \"\") + row.s;
row.s = \"changed\";
switch row.n { 0 => SKIP_INSERT, 1 => OK, 2 => SKIP_ROW, _ => EXCEPTION_ROW }";
    let (sandbox, outcome) = run("n,s\n0,a\n2,b\n3,c\n0,d\n1,e\n1,f\n0,g\n", "columns: {all: text}", code, "");
    assert_eq!(outcome.ok().balance(), [7, 1, 4]);
    assert_eq!(sandbox.read("out.csv"), "n,s,all\n1,changed,ade\n1,changed,f\n");
}

#[test]
fn state_lasts_from_row_to_row_and_parameters_are_values() {
    let settings = "columns: {seen: json}\nstate: {sum: 0.50, zip: 007, last: null, by: {a: 10}, all: ['1', true]}";
    let code = "state.sum += row.n * params.rate;
state.by[row.s] = (state.by[row.s] ?? 0) + 1;
state.by.a += 1;
state.all.push(state.last);
state.last = row.to_map();
if row.n < 2 { return SKIP_ROW }
row.seen = [state, params.note, \"b\" in state.by];";
    let (sandbox, outcome) = run("n,s\n1,a\n2,b\n", settings, code, "params: {rate: 1.5, note: '\"; throw 1 //'}");
    outcome.ok();
    let expected = r#"[{"all":["1",true,null,{"n":1,"s":"a","seen":null}],"by":{"a":13,"b":1},"last":{"n":2,"s":"b","seen":null},"sum":5.00,"zip":"007"},"\"; throw 1 //",true]"#;
    assert_eq!(sandbox.read("out.csv"), format!("n,s,seen\n2,b,\"{}\"\n", expected.replace('"', "\"\"")));
}

#[test]
fn state_and_no_more_rows_outlast_batches_and_splits() {
    let rows = (0..40_000).fold(String::from("n\n"), |rows, n| rows + &*format!("{}\n", n % 30_000));
    let code = "if row.n in state.seen { row.n = state.seen.len(); return NO_MORE_ROWS }
state.seen[row.n] = true;
SKIP_ROW";
    let sandbox = Sandbox::with(&[("in.csv", &rows)]);
    sandbox.write("job.yaml", job("in.csv", "state: {seen: {}}", code, "destination: {file: out.csv}"));
    assert_eq!(sandbox.rowpump("run job.yaml --json --split-size 20KB").ok().balance(), [40_000, 0, 39_999]);
    assert_eq!(sandbox.read("out.csv"), "n\n30000\n");
}

#[test]
fn numbers_are_exact_or_the_row_is_an_error() {
    let big = "1234567890123456789012345678901234567.8";
    for (kind, value, expected) in [
        ("decimal(5,2)", "3 * 1.1", "3.30"),
        ("decimal(38,1)", &*format!("{big} + 0.1"), "1234567890123456789012345678901234567.9"),
        ("decimal(5,2)", "round(2.345, 2) + (-0.5).round()", "1.35"),
        ("decimal(5,2)", "round(1e0 / 3, 2)", "0.33"),
        ("text", "`${0.1 + 0.2} 1.5 ${1.0 / 8} ${1.1 ** 2} ${max(1, 1.5) > 1e0}`", "0.3 1.5 0.125 1.21 true"),
        ("double", "0.5 * 3e0", "1.5"),
        ("decimal(5,2)", "1.0 / 3", "3 3 '0.333333333333333333' would be cut short by decimal(5,2)"),
        ("decimal(5,2)", "999.99 + 0.01", "3 2 '1000.00' is out of range for decimal(5,2)"),
        ("text", &format!("{big} + 0.01"), "has more than 38 digits"),
        ("text", "1.5 / 0", "divides by zero"),
        ("bigint", "9223372036854775807 + row.n", "overflow"),
        ("bigint", "(row.n << 61) + (-9 >> 1) + (1 >> 70)", "4611686018427387899"),
        ("bigint", "1<<70", "1 << 70 overflows an integer"),
        ("bigint", "{ let n = row.n; n <<= 62; n }", "2 << 62 overflows an integer"),
        ("text", "{ let a = [2.5, 10, -1.25]; a.sort(); a[1] }", "2.5"),
        ("text", "[2.5, 1e1, 3].order_desc()[1] + [\"b\", \"a\"].order()[0]", "3a"),
        ("text", "[2.5, ()].order()", "sorted only if it is all numbers"),
        ("bigint", "() + 1", "`()` is NULL"),
        ("bigint", "2.5e0", "3 3 '2.5' would be cut short by bigint"),
        ("varchar(2)", "\"abc\"", "3 3 'abc' would be cut short by varchar(2)"),
        ("date", "\"2027-02-30\"", "3 2 '2027-02-30' is not a valid date"),
        ("date", "[1]", "`v` is date, which cannot hold an array or a map"),
    ] {
        let code = format!("if row.n == 2 {{ row.v = {value} }}");
        let (sandbox, outcome) = run("n\n1\n2\n", &format!("columns: {{v: '{kind}'}}"), &code, "");
        outcome.ok();
        match &rejects(&sandbox)[..] {
            [] => assert_eq!(sandbox.read("out.csv"), format!("n,v\n1,\n2,{expected}\n"), "{value}"),
            found => assert!(found[0].contains(expected) && expected.len() > 7, "{value}: {found:?}"),
        }
    }
}

#[test]
fn equal_numbers_are_one_case_and_one_key() {
    let code = "row.v = switch row.d { 10 => \"ten\", 0..10 => \"low\", _ => \"other\" };";
    for last in ["2.5", "9.99999999999999999999", "2.5e0"] {
        let written = output(&format!("d\n2\n10\n-0.5\n{last}\n"), "columns: {v: text}", code);
        let cases: Vec<_> = written.lines().filter_map(|line| line.rsplit(',').next()).collect();
        assert_eq!(cases, ["v", "low", "ten", "other", "low"], "{last}");
    }
    let code = "for key in [10, 10.0, 10.50, 10.5, 0.0, 0] { state.seen[key] = 1 }\nrow.n = state.seen.len();";
    assert_eq!(output("n\n1\n", "state: {seen: {}}", code), "n\n3\n");
}

#[test]
fn a_method_that_works_in_place_gives_no_value() {
    for code in [
        "row.s = row.s.trim()",
        "row[\"s\"] = row[\"s\"].replace(\"0\", \"x\");",
        "let a = row.s.split(\",\").sort(); OK",
        "row.s = `${trim(row.s)}`",
        "row.s = if row.n > 1 { row.s.trim() } else if true { 1 } else { 2 };",
        "row.s = switch row.n { 1 => row.s.trim(), _ => 2 };",
        "row.s = [row.s].map(|s| s.trim())[0]",
        "fn clean(s) { s.trim() }\nrow.s = clean(row.s)",
        "fn clean(s) { if true { return s.trim(); } s }\nrow.s = clean(row.s)",
    ] {
        run(ROWS, "", code, "").1.exits(2, &["job.yaml:6:", "in place and gives nothing"]);
    }
    let (sandbox, _) = run(ROWS, "", "row.s = row.s.remove(\"a\")", "");
    assert!(rejects(&sandbox)[0].contains("`remove` gives nothing for text"));
    let code = "fn tidy() { this.trim() }
let a = [1, 2];
[3].for_each(|| a.push(this));
row.n = a.remove(2);
let s = row.s; s.tidy(); row.s = s;
switch row.n { 3 => row.s.make_upper(), _ => () }
if row.n == 3 { row.s.replace(\"A\", \"AB\") } else { row.s.clear(); }";
    assert_eq!(output("n,s\n1,\" a \"\n", "", code), "n,s\n3,AB\n");
}

#[test]
fn only_what_is_assigned_or_declared_changes() {
    let rows = "kept,price,unit price,day\n1.10,1.5,2,02/01/2027\n2.5,2.25,3,never\n";
    let code = "fn double(name) { row[name] *= 2 }
if row.PRICE > 2 { row.day = (); row[\"unit price\"] = \"4\" }";
    let settings = "columns: {day: {type: date, format: '%d/%m/%Y'}}";
    let named = code.lines().last().unwrap();
    assert_eq!(output(rows, settings, named), "kept,price,unit price,day\n1.10,1.50,2,2027-01-02\n2.5,2.25,4,\n");
    let computed = format!("{code}\ndouble(row.keys()[0]);");
    assert_eq!(output(rows, settings, &computed), "kept,price,unit price,day\n2.20,1.50,2,2027-01-02\n5.00,2.25,4,\n");
}

/// Code that only names members of `row` and `state` is compiled into something quicker.
#[test]
fn naming_columns_gives_the_same_rows_as_reaching_them_through_a_variable() {
    const STATEMENTS: [&str; 14] = [
        "row.n = -row.n * 2 + (state.k ?? 0);",
        "row[\"s\"] = `${row.s}:${row\n.n}`;",
        "row.s.make_upper();",
        "make_lower(row.s);",
        "row.n += row.s.len();",
        "state.k = if row.n > 2 { row.n } else { () };",
        "state.m[row.s] = row.n; row.t = state.m;",
        "if row.s in state.m { row.t = [row.t, 1.5] }",
        "let list = [row.n]; list[0] += 1; row.n = list[0];",
        "for i in 0..row.n { row.t = i }",
        "switch row.n { 1 => row.t = \"one\", 2 => return SKIP_ROW, _ => () }",
        "[1, 2].for_each(|| row.n = row.n + this);",
        "if row.n == 3 { row.n = [] }",
        "row.n = 12 / (row.n - 4);",
    ];
    let mut random = StdRng::seed_from_u64(4);
    for _ in 0..25 {
        let code = STATEMENTS.choose_multiple(&mut random, 5).copied().collect::<Vec<_>>().join("\n");
        let [quick, plain] = ["", "let both = [row, state];"].map(|start| {
            let settings = "columns: {t: text}\nstate: {k: 1, m: {}}";
            let (sandbox, outcome) = run(ROWS, settings, &format!("{start}{code}"), "max_errors: unlimited");
            (outcome.ok().balance(), sandbox.read("out.csv"), sandbox.read("rejects.csv"))
        });
        assert_eq!(quick, plain, "{code}");
    }
}

#[test]
fn every_type_is_read_and_can_be_given_back_unchanged() {
    let sandbox = Sandbox::new();
    sandbox.python(
        "import datetime as d, decimal, pyarrow as pa, pyarrow.parquet as pq
columns = {
    'a': (True, pa.bool_()), 'b': (200, pa.uint8()), 'c': (2**64 - 1, pa.uint64()), 'd': (0.1, pa.float32()),
    'e': (decimal.Decimal('9' * 36 + '.01'), pa.decimal128(38, 2)), 'f': ('x', pa.dictionary(pa.int32(), pa.string())),
    'g': (b'\\1\\xff', pa.large_binary()), 'h': (d.date(2027, 1, 2), pa.date32()), 'i': (1500, pa.timestamp('ms', 'UTC')),
    'j': ([{'k': 1, 'l': None}], pa.list_(pa.struct([('k', pa.int32()), ('l', pa.string())]))),
    'm': ([('x', 1)], pa.map_(pa.string(), pa.int8())),
}
pq.write_table(pa.table({name: pa.array([value, None], kind) for name, (value, kind) in columns.items()}), 'in.parquet')",
    );
    let code = "row.seen = row.to_map();\nfor name in row.keys() { row[name] = row[name] }";
    sandbox.run(&job("in.parquet", "columns: {seen: json}", code, "destination: {file: out.parquet}")).ok();
    let seen = sandbox.python(
        "import pyarrow.parquet as pq
out = pq.read_table('out.parquet')
assert out.drop_columns('seen').equals(pq.read_table('in.parquet'))
print(out['seen'][0].as_py())",
    );
    let expected = r#"{"a":true,"b":200,"c":18446744073709551615,"d":0.1,"e":999999999999999999999999999999999999.01,"f":"x","g":"0x01FF","h":"2027-01-02","i":"1970-01-01T00:00:01.500Z","j":[{"k":1,"l":null}],"m":[{"key":"x","value":1}],"seen":null}"#;
    assert_eq!(seen.trim(), expected);
    for (code, cause) in [
        ("row.b = 256", "'256' does not fit UInt8"),
        ("row.i = \"2027-01-02T00:00:00.000001Z\"", "does not fit Timestamp"),
        ("row.j = []", "cannot be assigned"),
    ] {
        sandbox.run(&job("in.parquet", "", code, "destination: {file: out.parquet}")).exits(1, &[cause]);
    }
}

#[test]
fn an_ignored_fault_leaves_null_in_all_that_the_script_sets() {
    let code = "row.t = \"abc\";\nif row.n == 2 { throw 1 }\nrow.s = row.s.to_upper();";
    let (sandbox, outcome) = run("n,s\n1,a\n2,b\n", "columns: {t: varchar(2)}", code, "    on_error: ignore");
    assert_eq!(outcome.ok().json()["sets"][0]["ignored"], 2);
    assert_eq!(sandbox.read("out.csv"), "n,s,t\n1,A,ab\n2,,\n");
}

#[test]
fn mistakes_are_placed_in_the_job_file() {
    for (settings, code, place, cause) in [
        ("", "let a = 1;\n  a + * 2", "7:15", "this is not valid Rhai"),
        ("", "// row.x\n`${row.totl}`", "7:16", "there is no column `totl`; did you mean `total`?"),
        ("", "row[\"fresh\"] = 1", "6:13", "a new one goes in the script's `columns`"),
        ("", "SKIP_ROWS", "6:9", "did you mean `SKIP_ROW`?"),
        ("", "total > 1", "6:9", "a column is written `row.total`"),
        ("", "row = #{total: 1}", "6:9", "`row` cannot be replaced"),
        ("", "state.n += 1", "6:9", "declares no `state`"),
        ("state: {count: 0}", "state.cuont = 1", "6:15", "did you mean `count`?"),
        ("", "row.total = params.rate", "6:28", "is not one of the job's `params`"),
        ("", "switch 1 { 2.5e0 => OK }", "6:20", "test for 2.5e0 with `if`"),
        ("", "eval(\"1\")", "6:9", "eval"),
        ("", "import \"x\" as y;", "6:9", "import"),
    ] {
        run("total\n1\n", settings, code, "").1.exits(2, &[&format!("job.yaml:{place}"), cause]);
    }
    for code in ["row[\"tot\" + \"l\"]", "let r = row; r.totl = 1"] {
        run("total\n1\n", "", code, "").1.exits(1, &["did you mean `total`?"]);
    }
}

#[test]
fn a_row_that_meets_a_limit_is_an_error_and_ten_end_the_job() {
    for (code, cause) in [
        ("loop { try { loop {} } catch {} }", "1000000 operations"),
        ("SKIP_FETCH", "100000 times"),
        ("let s = \"x\"; loop { s += s }", "16 MiB of text"),
        ("[].pad(1 << 40, 0)", "4194304 items"),
        ("deep(0)", "calls may nest 32 deep"),
        ("sleep(1000)", "cannot sleep"),
        ("let s = \"x\"; for i in 0..23 { s += s } for i in 0..99 { state.all[i] = s }", "256 MiB"),
        ("state.all.f = || 1", "only data can be kept"),
        ("let a = []; for i in 0..99 { a = [a] } state.all = a", "64 levels"),
    ] {
        let code = format!("fn deep(n) {{ deep(n + 1) }}\nif row.n == 1 {{ {code} }}");
        let (sandbox, outcome) = run(ROWS, "state: {all: {}}", &code, "");
        assert_eq!(outcome.ok().balance(), [4, 1, 0], "{code}");
        assert!(rejects(&sandbox)[0].contains(cause), "{code}: {:?}", rejects(&sandbox));
    }
    let many = format!("n\n{}", "1\n".repeat(5000));
    run(&many, "", "loop {}", "max_errors: unlimited").1.exits(1, &["10 rows have met a limit"]);
    let wide = format!("s\n{}\n", "x".repeat(1 << 20));
    run(&wide, "", "SKIP_FETCH", "").1.exits(1, &["more than 1 GiB"]);
}

#[test]
fn what_a_script_prints_goes_to_the_log() {
    let outcome = run(ROWS, "", "print(`saw ${row}`); debug(row.n * 1.5); INFO", "").1;
    let outcome = outcome.exits(0, &["step `s`: saw {\"n\":4,\"s\":\"d\"}", "step `s`: 6.0", "in.csv, line 5"]);
    assert_eq!(outcome.balance(), [4, 0, 0]);
}
