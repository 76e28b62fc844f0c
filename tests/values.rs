//! No value changes without a word.

use crate::harness::Sandbox;
use crate::model::records;

/// What becomes of each value as this type: its text, or `!` and an error code. A source, a `convert` step
/// and, where SQL has the type, a CAST must all agree.
fn as_type(kind: &str, values: &[&str]) -> Vec<String> {
    let text =
        values.iter().enumerate().fold(String::from("id,v\n"), |text, (id, value)| text + &*format!("{id},{value}\n"));
    let mut ways = vec![
        format!("source: {{file: in.csv, columns: {{v: '{kind}'}}}}"),
        format!("source: {{file: in.csv, columns: {{v: text}}}}\nsteps: [{{convert: {{v: '{kind}'}}}}]"),
    ];
    if !["binary", "date"].contains(&kind) {
        ways.push(format!(
            "source: {{file: in.csv, columns: {{v: text}}}}\nsteps: [{{derive: {{v: 'CAST(v AS {kind})'}}}}]"
        ));
    }
    let results = ways.iter().map(|way| {
        let sandbox = Sandbox::with(&[("in.csv", &text)]);
        sandbox
            .run(&format!(
                "{way}\ndestination: {{file: out.parquet}}\nerrors: {{file: rejects.csv}}\nmax_errors: unlimited"
            ))
            .ok()
            .balance();
        let mut results = vec![String::new(); values.len()];
        records(&sandbox.rows("out.parquet"))
            .into_iter()
            .for_each(|row| results[row[0].parse::<usize>().unwrap()] = row[1].clone());
        for reject in records(&sandbox.read("rejects.csv")) {
            assert_eq!(reject[3], "v");
            results[reject[5].strip_prefix("in.csv:").unwrap().parse::<usize>().unwrap() - 2] =
                format!("!{}", reject[2]);
        }
        results
    });
    results
        .reduce(|first, other| if first == other { first } else { panic!("{kind}: {first:?} but {other:?}") })
        .unwrap()
}

#[test]
fn numbers_fit_exactly_or_are_rejected() {
    assert_eq!(
        as_type("decimal(4,2)", &["1.999", "15e-1", "100", "-.5", "1.500", " 7 "]),
        ["!3", "1.50", "!2", "-0.50", "1.50", "7.00"]
    );
    assert_eq!(
        as_type("decimal(32,12)", &["12345678901234567890.123456789012"]),
        ["12345678901234567890.123456789012"]
    );
    assert_eq!(as_type("decimal(12,4)", &["1.5", "NaN", "1e-140", "1e999999999999"]), ["1.5000", "!2", "!3", "!2"]);
    assert_eq!(
        as_type("bigint", &["18446744073709551615", "9007199254740993", "-9223372036854775808", "1.5", "007"]),
        ["!2", "9007199254740993", "-9223372036854775808", "!3", "7"]
    );
    assert_eq!(as_type("tinyint", &["127", "128", ""]), ["127", "!2", ""]);
    assert_eq!(as_type("double", &["0.1", "1e400", "1e-400", "NaN", "-inf"]), ["0.1", "!2", "!2", "NaN", "-inf"]);
}

#[test]
fn dates_and_times_fit_exactly_or_are_rejected() {
    assert_eq!(
        as_type("date", &["2024-00-09", "2024-03-09", "2023-02-29", "2024-03-09 10:00"]),
        ["!2", "2024-03-09", "!2", "!3"]
    );
    assert_eq!(
        as_type(
            "timestamp",
            &[
                "infinity",
                "0000-00-00 00:00:00",
                "1970-01-01 00:00:00",
                "",
                "2024-03-10 02:30:00",
                "2024-05-01T10:00:00+05:30"
            ]
        ),
        ["!2", "!2", "1970-01-01T00:00:00", "", "2024-03-10T02:30:00", "!2"]
    );
    assert_eq!(
        as_type(
            "timestamptz",
            &["2024-05-01 10:00:00.1234567 +05:30", "2024-05-01 10:00:00.1234560 +05:30", "2024-05-01 10:00:00"]
        ),
        ["!3", "2024-05-01T04:30:00.123456Z", "!2"]
    );
    assert_eq!(as_type("time", &["23:59:59.5", "24:00:00"]), ["23:59:59.500", "!2"]);
}

#[test]
fn other_types_fit_exactly_or_are_rejected() {
    assert_eq!(as_type("boolean", &["TRUE", "0", "2"]), ["true", "false", "!2"]);
    assert_eq!(as_type("varchar(3)", &["ééé", "four"]), ["ééé", "!3"]);
    assert_eq!(as_type("binary", &["0x00fF", "00"]), ["0x00FF", "!2"]);
    assert_eq!(as_type("json", &["[1]", "[1"]), ["[1]", "!2"]);
    assert_eq!(
        as_type("uuid", &["00112233-4455-6677-8899-aabbccddeeff", "0011"]),
        ["00112233-4455-6677-8899-aabbccddeeff", "!2"]
    );
}

#[test]
fn a_wall_clock_does_not_depend_on_the_machines_zone_and_a_uuid_keeps_its_byte_order() {
    let mut sandbox = Sandbox::with(&[("in.csv", "at,id\n2024-03-10 02:30:00,00112233-4455-6677-8899-aabbccddeeff\n")]);
    sandbox.env.push(("TZ".into(), "America/New_York".into()));
    sandbox.run("source: {file: in.csv, columns: {id: uuid}}\ndestination: {file: out.parquet}").ok();
    let seen = sandbox.python("import pyarrow.parquet as p; r = p.read_table('out.parquet').to_pylist()[0]; print(r['at'], r['id'].bytes.hex())");
    assert_eq!(seen, "2024-03-10 02:30:00 00112233445566778899aabbccddeeff\n");
}

#[test]
fn inference_loses_nothing() {
    let text = "zip,price,id,n,ok,day,zoned,tiny,none\n007,12.50,12345678901234567890,-3,true,2024-02-29,2024-05-01T10:00:00+05:30,1e-140,\n";
    let sandbox = Sandbox::with(&[("in.csv", text)]);
    sandbox.rowpump("copy in.csv out.parquet").ok();
    assert_eq!(sandbox.rows("out.parquet"), text);
    let types = sandbox.python("import pyarrow.parquet as p; print(*p.read_schema('out.parquet').types, sep='; ')");
    assert_eq!(
        types,
        "string; decimal128(18, 2); decimal128(38, 0); int64; bool; date32[day]; string; double; string\n"
    );
}

/// Long enough that its last row is far past the sample.
fn with_late_row(usual: &str, late: &str) -> Sandbox {
    let padding = "x".repeat(100);
    Sandbox::with(&[("in.csv", &format!("v,w,padding\n{}{late},\n", format!("{usual},{padding}\n").repeat(8000)))])
}

#[test]
fn a_late_row_widens_the_type_and_no_row_is_lost() {
    for (usual, late, first, last) in
        [("7,", "7.0625,5", "7.0000,,", "7.0625,5,"), ("1.5,2024-01-01", "007,soon", "1.5,2024-01-01,", "007,soon,")]
    {
        let sandbox = with_late_row(usual, late);
        for splits in ["", "--split-size 100KB"] {
            assert_eq!(
                sandbox.rowpump(&format!("copy in.csv out.parquet --json {splits}")).ok().balance(),
                [8001, 0, 0]
            );
            let rows = sandbox.rows("out.parquet");
            assert!(rows.lines().nth(1).unwrap().starts_with(first) && rows.lines().last() == Some(last), "{late}");
        }
    }
}

#[test]
fn a_declared_type_is_strict_however_late_the_row() {
    let job = |kind| format!("source: {{file: in.csv, columns: {{v: '{kind}'}}}}\ndestination: {{file: out.csv}}");
    let sandbox = with_late_row("7,", "7.0625,");
    sandbox.run(&job("integer")).exits(1, &["in.csv, line 8002, column `v`: '7.0625'"]);
    sandbox.run(&job("decimal(12,4)")).ok();
    assert!(sandbox.read("out.csv").ends_with("7.0625,,\n"));
}

#[test]
fn when_widening_breaks_an_expression_the_message_names_the_row() {
    let outcome = with_late_row("7,", "seven,")
        .run("source: {file: in.csv}\nsteps: [{derive: {twice: v * 2}}]\ndestination: {file: out.csv}");
    outcome.exits(2, &["`v` was inferred as text, because in.csv, line 8002 has 'seven'"]);
}

#[test]
fn from_text_to_text_untouched_columns_keep_their_spelling() {
    let text = "version,at,ok\n1.1,2024-01-01 10:00:00,TRUE\n1.10,2024-01-01T10:00:00.000,false\n";
    assert_eq!(Sandbox::with(&[("in.csv", text)]).rows("in.csv"), text);
}

#[test]
fn a_day_without_rows_still_runs() {
    let sandbox = Sandbox::with(&[("in.csv", "qty,price,day\n")]);
    let steps = "steps: [{derive: {total: -qty * price, day: day + INTERVAL '1 day'}}, {filter: \"total > 5 AND day >= DATE '2027-01-01'\"}]\ndestination: {file: out.csv}";
    sandbox.run(&format!("source: {{file: in.csv}}\n{steps}")).ok();
    assert_eq!(sandbox.read("out.csv"), "qty,price,day,total\n");
    sandbox.run(&format!("source: {{file: none-*.csv}}\n{steps}")).exits(1, &["no file matches", "allow_empty"]);
    assert_eq!(
        sandbox.run(&format!("source: {{file: none-*.csv, allow_empty: true}}\n{steps}")).ok().balance(),
        [0, 0, 0]
    );
    assert_eq!(sandbox.read("out.csv"), "");
}

#[test]
fn a_format_is_followed_whatever_the_column_looked_like() {
    for (value, kind, format, expected) in [
        ("2024-01-02 10:00:00.5", "timestamp", "%Y-%m-%d %H:%M:%S.%f", Some("2024-01-02T10:00:00.500")),
        ("2024-01-02", "date", "%Y-%d-%m", Some("2024-02-01")),
        ("20240102", "date", "%Y%m%d", Some("2024-01-02")),
        ("2024/03", "date", "%Y/%m", Some("2024-03-01")),
        ("1700000000", "timestamptz", "%s", Some("2023-11-14T22:13:20Z")),
        ("01/02/24", "date", "%d/%m/%Y", None),
    ] {
        let sandbox = Sandbox::with(&[("in.csv", &format!("v\n{value}\n"))]);
        let column = format!("{{v: {{type: {kind}, format: '{format}'}}}}");
        for way in [
            format!("source: {{file: in.csv, columns: {column}}}"),
            format!("source: {{file: in.csv}}\nsteps: [{{convert: {column}}}]"),
        ] {
            let has_succeeded = sandbox.run(&format!("{way}\ndestination: {{file: out.csv}}")).code == Some(0);
            assert_eq!(
                has_succeeded.then(|| sandbox.read("out.csv")),
                expected.map(|expected| format!("v\n{expected}\n")),
                "{way}"
            );
        }
    }
}
