//! Debezium's events, as its connectors write them.

use std::collections::BTreeMap;

use rand::prelude::*;
use serde_json::{Value, json};

use crate::harness::{Outcome, Sandbox};

const UNAVAILABLE: &str = "__debezium_unavailable_value";

fn event(op: &str, before: Value, after: Value, source: Value) -> Value {
    json!({"before": before, "after": after, "source": source, "op": op, "ts_ms": 1, "transaction": null})
}

fn insert(after: Value) -> Value {
    event("c", Value::Null, after, json!({"table": "t"}))
}

/// With an envelope whose schema has these columns.
fn with_schema(columns: &[Value], payload: Value) -> Value {
    let row = |name| json!({"type": "struct", "fields": columns, "optional": true, "field": name});
    let fields = [row("before"), row("after"), json!({"type": "string", "field": "op"})];
    json!({"schema": {"type": "struct", "fields": fields}, "payload": payload})
}

fn lines(events: &[Value]) -> String {
    events.iter().map(|event| format!("{event}\n")).collect()
}

fn run(sandbox: &Sandbox, cdc: &str, keys: &str, options: &str) -> Outcome {
    let source = format!("source: {{file: in*, cdc: {{format: debezium, keys: [id], {cdc}}}, {keys}}}");
    let rest = "destination: {file: out.jsonl}\nerrors: {file: rejects.jsonl}\nmax_errors: unlimited";
    sandbox.write("job.yaml", format!("{source}\n{rest}"));
    sandbox.rowpump(&format!("run job.yaml --json {options}"))
}

fn values(sandbox: &Sandbox, name: &str) -> Vec<Value> {
    sandbox.read(name).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The changes, the bad rows, and how many messages were dropped. It must not matter how the file is split.
fn read(text: &str, cdc: &str, keys: &str) -> (Vec<Value>, Vec<String>, u64) {
    let sandbox = Sandbox::with(&[("in.log", text)]);
    let [whole, split] = [1 << 30, text.len() / 5 + 1].map(|size| {
        let [_, _, dropped] = run(&sandbox, cdc, keys, &format!("--split-size {size}")).ok().balance();
        let rejects = values(&sandbox, "rejects.jsonl");
        let rejects = rejects.iter().map(|row| brief(row, &["location", "error_column", "error_message"]));
        (values(&sandbox, "out.jsonl"), rejects.collect(), dropped)
    });
    assert_eq!(whole, split);
    whole
}

fn brief(row: &Value, columns: &[&str]) -> String {
    let text = |column: &&str| row[column].as_str().map_or(row[column].to_string(), String::from);
    columns.iter().map(text).collect::<Vec<_>>().join(" ")
}

fn briefs(rows: &[Value], columns: &[&str]) -> Vec<String> {
    rows.iter().map(|row| brief(row, columns)).collect()
}

#[track_caller]
fn assert_rejects(rejects: &[String], expected: &[(u32, &str)]) {
    assert_eq!(rejects.len(), expected.len(), "{rejects:#?}");
    for (reject, (line, words)) in rejects.iter().zip(expected) {
        assert!(reject.contains(&format!(":{line} ")) && reject.contains(words), "{reject}");
    }
}

#[test]
fn each_op_gives_its_rows_and_masks() {
    let row =
        |id: u64, last: &str| json!({"id": id, "p": 1, "q": 1, "r": 1, "s": 1, "t": 1, "u": 1, "v": 1, "w": last});
    let (low, high, at) = (9007199254740992, 9007199254740993, |lsn: u64| json!({"lsn": lsn}));
    let text = lines(&[
        event("r", Value::Null, row(low, "a"), at(1)),
        event("u", row(low, "a"), row(low, "b"), at(2)),
        event("u", row(low, "b"), row(high, "b"), at(3)),
        event("d", json!({"id": high}), Value::Null, at(4)),
        event("c", Value::Null, row(7, "c"), at(5)),
    ]);
    let columns = ["__$operation", "__$update_mask", "id", "w"];
    let mut expected = vec![
        "2 0x01FF 9007199254740992 a",
        "3 0x0100 9007199254740992 a",
        "4 0x0100 9007199254740992 b",
        "1 0x01FF 9007199254740992 b",
        "2 0x01FF 9007199254740993 b",
        "1 0x01FF 9007199254740993 null",
        "2 0x01FF 7 c",
    ];
    let declared = "columns: {w: {type: text, nullable: false}}";
    assert_eq!(briefs(&read(&text, "mode: all_with_old_values", declared).0, &columns), expected);
    expected.remove(1);
    assert_eq!(briefs(&read(&text, "", "").0, &columns), expected);

    for before in [Value::Null, json!({"id": 7})] {
        let text = format!("{text}{}", event("u", before, row(7, "d"), at(6)));
        assert_eq!(brief(&read(&text, "", "").0[6], &columns), "4 null 7 d");
        for mode in ["mode: all_with_old_values", "mode: net_with_update_mask"] {
            run(&Sandbox::with(&[("in.log", &text)]), mode, "", "").exits(1, &["line 6", "REPLICA IDENTITY FULL"]);
        }
    }
}

#[test]
fn other_messages_are_dropped_and_the_rest_are_bad_rows() {
    let text = r#"null
{"schema":null,"payload":null}

{"ts_ms":1}
{"schema":{"type":"struct","fields":[{"type":"int64","field":"ts_ms"}]},"payload":{"ts_ms":1}}
{"status":"BEGIN","id":"571:53195829","ts_ms":1,"event_count":null,"data_collections":null}
{"source":{"db":"d","table":"other"},"databaseName":"d","ddl":"DROP TABLE other","tableChanges":[]}
{"op":"m","source":{"table":""},"message":{"prefix":"p","content":"AA=="}}
{"op":"c","after":{"id":1}}
{"id":2,"name":"unwrapped","ts_ms":1}
{"op":"x","after":{"id":3}}
{"op":"d","before":null}
{"op":"u","before":{"id":1}}
{"op":"c","after":{"id":4,"id":5}}
{"op":"c","after":"{\"id\":6}"}
{"op":"c","after":{"id":7}
[]
{}
{"schema":{"fields":7},"payload":{"op":"c","after":{"id":8}}}
{"payload":{"op":"c","after":{"id":9,"added":"k"}}}
"#;
    let (rows, rejects, dropped) = read(text, "", "");
    assert_eq!((briefs(&rows, &["id", "added"]), dropped), (vec!["1 null".into(), "9 k".into()], 8));
    let causes = [
        "not a Debezium event",
        "'x' is not",
        "no `before`",
        "no `after`",
        "repeats a key",
        "not a Debezium event",
        "ends before its JSON",
        "an object is expected",
        "not a Debezium event",
        "not Kafka Connect's",
    ];
    assert_rejects(&rejects, &(10..).zip(causes).collect::<Vec<_>>());
}

/// Each list has the `source` of events in the order that they happened, and is read shuffled over two files.
#[test]
fn positions_restore_each_connectors_order() {
    let postgres = |commit: Option<u64>, lsn: u64| {
        let sequence = json!([commit.map(|commit| commit.to_string()), lsn.to_string()]);
        json!({"lsn": lsn, "sequence": sequence.to_string()})
    };
    let binlog = |file: &str, pos: u64, row: u32| json!({"file": file, "pos": pos, "row": row});
    let compressed = |row: u32, order: u32| json!({"file": "b.1000000", "pos": 900, "row": row, "order": order});
    let sqlserver = |commit: &str, change: &str, serial: u32| json!({"commit_lsn": commit, "change_lsn": change, "event_serial_no": serial});
    let oracle = |commit: u64, scn: u64, record: &str, ssn: u32| json!({"commit_scn": commit.to_string(), "scn": scn.to_string(), "rs_id": record, "ssn": ssn});
    let far = 1 << 60;
    let logs = [
        vec![
            ("r", postgres(None, 500)),
            // This began before the snapshot, and the next before this had committed.
            ("u", postgres(None, 400)),
            ("u", postgres(None, 510)),
            ("d", postgres(Some(600), 450)),
            ("r", json!({"lsn": null, "sequence": "[\"700\",\"720\"]"})),
            ("u", postgres(Some(700), 650)),
            ("r", postgres(None, 900)),
            ("u", postgres(Some(far), far + 1)),
            ("d", postgres(Some(far), far + 2)),
        ],
        vec![("r", json!({"lsn": 9})), ("d", json!({"lsn": 9})), ("c", json!({"lsn": 9})), ("d", json!({"lsn": 10.0}))],
        vec![
            ("r", json!({"file": "", "pos": 0, "row": 0})),
            ("r", binlog("b.999999", 154, 0)),
            ("d", binlog("b.999999", 154, 0)),
            ("u", binlog("b.999999", 5_000_000_000, 9)),
            ("d", binlog("b.999999", 5_000_000_000, 10)),
            ("c", binlog("b.1000000", 4, 0)),
            ("u", compressed(3, 4)),
            ("u", compressed(0, 5)),
        ],
        vec![
            ("r", json!({"commit_lsn": "00000027:00000758:0005", "change_lsn": null})),
            ("u", sqlserver("00000027:00000ac0:0007", "00000027:00000ac0:0002", 2)),
            ("d", sqlserver("00000027:00000ac0:0007", "00000027:00000ac0:0002", 3)),
            ("c", sqlserver("00000027:00000ac0:0007", "00000027:00000ac0:000a", 1)),
            ("d", sqlserver("00000028:00000010:0001", "00000027:00000900:0001", 1)),
        ],
        vec![
            ("r", json!({"scn": "100", "commit_scn": null})),
            ("c", oracle(120, 90, "0x000012.0000abcd.0010", 0)),
            ("u", oracle(120, 90, "0x000012.0000abce.0010", 0)),
            ("d", oracle(120, 90, "0x000012.0000abce.0010", 1)),
            ("c", json!({"commit_scn": "1000", "scn": "80", "txSeq": 1})),
            ("d", json!({"commit_scn": "1000", "scn": "80", "txSeq": 2})),
        ],
    ];
    let mut random = StdRng::seed_from_u64(6);
    for log in logs {
        let numbered = log.iter().enumerate().map(|(id, (op, source))| {
            let mut event = event(op, json!({"id": id}), json!({"id": id}), source.clone());
            event["transaction"] = json!({"id": "x", "total_order": source["order"]});
            event
        });
        let mut events: Vec<Value> = numbered.collect();
        events.shuffle(&mut random);
        let (first, second) = events.split_at(events.len() / 2);
        let sandbox = Sandbox::with(&[("in1.jsonl", &lines(first)), ("in2.json", &lines(second))]);
        run(&sandbox, "", "", "--split-size 300").ok();
        let mut rows = values(&sandbox, "out.jsonl");
        rows.sort_by_key(|row| brief(row, &["__$start_lsn", "__$seqval", "__$operation"]));
        assert_eq!(briefs(&rows, &["id"]), (0..log.len()).map(|id| id.to_string()).collect::<Vec<_>>(), "{log:?}");
    }
}

#[test]
fn events_that_cannot_be_one_tables_log_are_refused() {
    let of = |source: Value| event("c", Value::Null, json!({"id": 1}), source);
    for (first, second, words) in [
        (json!({"db": "d", "table": "a"}), json!({"db": "d", "table": "b"}), ["`d.a`", "`d.b`"]),
        (json!({"lsn": 1}), json!({}), ["PostgreSQL's positions", "no position"]),
    ] {
        // The second lies beyond the sample, in a split of its own.
        let first = lines(&vec![of(first); 6000]);
        let sandbox = Sandbox::with(&[("in1.jsonl", &first), ("in2.jsonl", &lines(&[of(second)]))]);
        run(&sandbox, "", "", "--split-size 100000").exits(1, &words).exits(1, &["in2.jsonl, line 1"]);
    }
    let sandbox = Sandbox::with(&[("in.jsonl", "")]);
    run(&sandbox, "", "format: csv", "").exits(2, &["read from JSON"]);
    run(&sandbox, "", "file_column: name", "").exits(2, &["no `file_column`"]);
}

#[test]
fn a_run_warns_of_what_it_doubts() {
    let event = event("c", Value::Null, json!({"id": 1, "lap": 64822000}), json!({"lsn": "1:3::0:0"}));
    let report = run(&Sandbox::with(&[("in.jsonl", &lines(&[event]))]), "", "columns: {lap: time}", "").ok().json();
    let warnings = report["warnings"].to_string();
    assert!(
        warnings.contains("positions cannot be read") && warnings.contains("`lap` counts milliseconds"),
        "{report}"
    );
}

#[test]
fn a_schema_gives_the_types() {
    let time = |name: &str| json!({"type": "int64", "name": format!("io.debezium.time.{name}")});
    let data = |base: &str, name: &str| json!({"type": base, "name": format!("io.debezium.data.{name}")});
    let connect = |name: &str| json!({"type": "int64", "name": format!("org.apache.kafka.connect.data.{name}")});
    let decimal = |precision: Option<u32>, scale: i32| {
        let parameters = json!({"scale": scale.to_string(), "connect.decimal.precision": precision});
        json!({"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": parameters})
    };
    let bits = json!({"type": "bytes", "name": "io.debezium.data.Bits", "parameters": {"length": "12"}});
    let parts =
        json!({"year": 2024, "month": 5, "day": 1, "hour": 10, "minute": 0, "second": 0, "offsetSeconds": 3600});
    let uuid = "00112233-4455-6677-8899-aabbccddeeff";
    let (stamp, zoned) = ("timestamp[us]", "timestamp[us, tz=UTC]");
    let cases = [
        (json!({"type": "int16"}), json!(-7), "int16", "-7"),
        (json!({"type": "float"}), json!(0.5), "float", "0.5"),
        (json!({"type": "double"}), json!("NaN"), "double", "nan"),
        (json!({"type": "string"}), json!("2024-01-02"), "string", "2024-01-02"),
        (json!({"type": "bytes"}), json!("QUL/"), "binary", "b'AB\\xff'"),
        (decimal(Some(8), 4), json!("EtaH"), "decimal128(8, 4)", "123.4567"),
        (decimal(Some(8), 4), json!("/w=="), "decimal128(8, 4)", "-0.0001"),
        (decimal(Some(8), 4), json!(1.5), "decimal128(8, 4)", "1.5000"),
        (decimal(Some(3), -2), json!("ew=="), "decimal128(5, 0)", "12300"),
        (decimal(None, 0), json!("AP//////////"), "decimal128(38, 0)", "18446744073709551615"),
        (decimal(Some(65), 1), json!("AQAAAAAAAAAAAAAAAAAAAAA="), "string", "34028236692093846346337460743176821145.6"),
        (data("struct", "VariableScaleDecimal"), json!({"scale": 3, "value": "+w=="}), "string", "-0.005"),
        (time("Date"), json!(-1), "date32[day]", "1969-12-31"),
        (connect("Date"), json!(18460), "date32[day]", "2020-07-17"),
        (time("Time"), json!(64822001), "time64[us]", "18:00:22.001000"),
        (connect("Time"), json!(0), "time64[us]", "00:00:00"),
        (time("MicroTime"), json!(64822000001_i64), "time64[us]", "18:00:22.000001"),
        (time("NanoTime"), json!(1000), "time64[us]", "00:00:00.000001"),
        (time("Timestamp"), json!(-1), stamp, "1969-12-31 23:59:59.999000"),
        (connect("Timestamp"), json!(1595008822123_i64), stamp, "2020-07-17 18:00:22.123000"),
        (time("MicroTimestamp"), json!(1595008822123456_i64), stamp, "2020-07-17 18:00:22.123456"),
        (time("NanoTimestamp"), json!(1595008822123456000_i64), stamp, "2020-07-17 18:00:22.123456"),
        (time("ZonedTimestamp"), json!("2024-05-01T10:00:00+05:30"), zoned, "2024-05-01 04:30:00+00:00"),
        (time("IsoDate"), json!("2024-05-01Z"), "date32[day]", "2024-05-01"),
        (time("IsoTime"), json!("10:00:01Z"), "time64[us]", "10:00:01"),
        (time("IsoTimestamp"), json!("2024-05-01T10:00:00Z"), stamp, "2024-05-01 10:00:00"),
        (time("StructuredZonedTimestamp"), parts, zoned, "2024-05-01 09:00:00+00:00"),
        (time("MicroDuration"), json!(90), "int64", "90"),
        (data("string", "Uuid"), json!(uuid), "extension<arrow.uuid>", uuid),
        (data("string", "Json"), json!("{\"a\": [1]}"), "extension<arrow.json>", "{\"a\": [1]}"),
        (data("string", "Json"), json!("null"), "extension<arrow.json>", "null"),
        (data("string", "Enum"), json!("red"), "string", "red"),
        (data("struct", "geometry.Point"), json!({"x": 1}), "extension<arrow.json>", "{\"x\":1}"),
        (bits, json!("BQE="), "string", "000100000101"),
        (
            json!({"type": "array", "items": decimal(Some(3), 1)}),
            json!(["ew==", null]),
            "list<item: decimal128(3, 1)>",
            "[Decimal('12.3'), None]",
        ),
    ];
    let (mut columns, mut row) = (vec![json!({"type": "int32", "field": "id"})], json!({"id": 1}));
    for (number, (schema, value, ..)) in cases.iter().enumerate() {
        columns.push(schema.clone());
        columns[number + 1]["field"] = format!("c{number}").into();
        row[format!("c{number}")] = value.clone();
    }
    let pretty = serde_json::to_string_pretty(&with_schema(&columns, insert(row))).unwrap();
    let sandbox = Sandbox::with(&[("in.json", &pretty)]);
    sandbox.run("source: {file: in.json, cdc: {format: debezium}}\ndestination: {file: out.parquet}").ok();
    let found = sandbox.python(
        "import pyarrow.parquet as pq\ntable = pq.read_table('out.parquet')\nfor f in table.schema:\n  \
         if f.name[0] == 'c': print(f.type, table[f.name][0].as_py())",
    );
    let expected: Vec<_> = cases.iter().map(|(_, _, kind, value)| format!("{kind} {value}")).collect();
    assert_eq!(found.lines().collect::<Vec<_>>(), expected);
}

#[test]
fn each_event_is_read_by_its_own_schema() {
    let columns = |scale: u32, time: &str| {
        let parameters = json!({"scale": scale.to_string(), "connect.decimal.precision": "6"});
        let decimal = "org.apache.kafka.connect.data.Decimal";
        [
            json!({"type": "int32", "field": "id"}),
            json!({"type": "bytes", "name": decimal, "parameters": parameters, "field": "price"}),
            json!({"type": "int64", "name": format!("io.debezium.time.{time}"), "field": "at"}),
        ]
    };
    let row = |id: u32, at: i64| json!({"id": id, "price": "ew==", "at": at});
    let moved = event("u", row(1, 0), row(6, 1), json!({}));
    let text = lines(&[
        with_schema(&columns(1, "Timestamp"), insert(row(1, 1000))),
        with_schema(&columns(3, "MicroTimestamp"), insert(row(2, 1000))),
        with_schema(&columns(3, "MicroTimestamp"), insert(row(3, 9223372036825200000))),
        with_schema(&columns(3, "MicroTimestamp"), insert(json!({"id": 4, "price": "12.5"}))),
        insert(row(5, 1000)),
        with_schema(&columns(3, "NanoTimestamp"), moved),
    ]);
    let (rows, rejects, _) = read(&text, "", "");
    let expected = ["1 12.3 1970-01-01T00:00:01", "2 0.123 1970-01-01T00:00:00.001"];
    assert_eq!(briefs(&rows, &["id", "price", "at"]), expected);
    // The key's delete does not go on without its insert.
    let causes = [(3, "infinity"), (4, "not base64"), (5, "has no schema"), (6, "cut short"), (6, "cut short")];
    assert_rejects(&rejects, &causes);
}

#[test]
fn an_event_without_a_schema_is_read_as_those_with_one_are() {
    let day = json!({"type": "int32", "name": "io.debezium.time.Date"});
    let columns = [json!({"type": "array", "items": day, "field": "days"})];
    let [first, second, third] = [json!([1]), json!(2), json!([3])].map(|days| insert(json!({"id": 1, "days": days})));
    let (rows, rejects, _) = read(&lines(&[first, second, with_schema(&columns, third)]), "", "");
    assert_eq!(briefs(&rows, &["days"]), [r#"["1970-01-02"]"#, r#"["1970-01-04"]"#]);
    assert_rejects(&rejects, &[(2, "not an array")]);
}

#[test]
fn a_declared_type_says_how_to_read_a_value_without_a_schema() {
    let (milli, micro) = (1595008822123_i64, 1595008822123456_i64);
    let cases = [
        ("\"decimal(12,2)\"", json!(["1234", "ew==", 1.5, {"scale": 1, "value": "ew=="}]), "-26588.24,1.23,1.5,12.3"),
        ("\"decimal(12,2)\"", json!(["1234", "12.50", "ew=="]), "1234.0,12.5,!not a valid"),
        ("\"decimal(12,2)\"", json!(["1234"]), "!digits or its base64"),
        ("date", json!([18460, "2020-07-18", milli]), "2020-07-17,2020-07-18,!outside the years"),
        ("timestamp", json!([1000, micro]), "1970-01-01T00:00:00.001,2020-07-17T18:00:22.123456"),
        ("timestamptz", json!([milli]), "2020-07-17T18:00:22.123Z"),
        ("timestamp", json!([0, 1000]), "1970-01-01T00:00:00,!could be milliseconds"),
        ("timestamp", json!([milli, micro]), "!could be milliseconds,!could be milliseconds"),
        ("{type: timestamp, format: '%s%3f'}", json!([1000]), "1970-01-01T00:00:01"),
        ("{type: date, format: '%Y%m%d'}", json!([20200717]), "2020-07-17"),
        ("time", json!([1000000, 64822000000_i64, -1]), "00:00:01,18:00:22,!not a valid"),
        ("binary", json!(["QUI=", "00112233445566778899"]), "0x4142,!base64 or hexadecimal"),
        ("json", json!(["{\"a\":1}", [2], "{"]), "{\"a\":1},[2],!not a valid"),
    ];
    for (kind, given, expected) in cases {
        let events: Vec<_> = given.as_array().unwrap().iter().map(|v| insert(json!({"id": 1, "v": v}))).collect();
        let sandbox = Sandbox::with(&[("in.jsonl", &lines(&events))]);
        run(&sandbox, "", &format!("columns: {{v: {kind}}}"), "").ok().balance();
        let (causes, good): (Vec<_>, Vec<_>) = expected.split(',').partition(|part| part.starts_with('!'));
        assert_eq!(briefs(&values(&sandbox, "out.jsonl"), &["v"]), good, "{kind}");
        let rejects = briefs(&values(&sandbox, "rejects.jsonl"), &["location", "error_message"]);
        assert_rejects(
            &rejects,
            &(good.len() as u32 + 1..).zip(causes.iter().map(|own| &own[1..])).collect::<Vec<_>>(),
        );
    }
}

#[test]
fn a_value_that_the_log_left_out_is_taken_from_before() {
    let marks = [
        json!(UNAVAILABLE),
        json!("X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ=="),
        json!(UNAVAILABLE.bytes().map(|byte| format!("{byte:02x}")).collect::<String>()),
        json!(json!({UNAVAILABLE: UNAVAILABLE}).to_string()),
        json!({UNAVAILABLE: UNAVAILABLE}),
        json!([UNAVAILABLE]),
        json!(UNAVAILABLE.as_bytes()),
        json!(["b68a35a7-17ad-35b3-af2a-ae46edb4545a"]),
    ];
    let update = |mark| event("u", json!({"id": 1, "long": "kept"}), json!({"id": 1, "long": mark}), json!({}));
    let rows = read(&lines(&marks.map(update)), "", "").0;
    assert_eq!(briefs(&rows, &["__$update_mask", "long"]), ["0x00 kept"; 8]);
}

/// Applies the events to SQLite, and returns the table's rows.
fn apply(sandbox: &Sandbox, source: &str, mode: &str) -> Vec<String> {
    let job = format!(
        "connections: {{db: 'sqlite:out.db'}}\nsource: {{{source}, cdc: {{format: debezium, keys: [id], mode: {mode}}}}}\n\
         destination: {{connection: db, table: t, write: apply}}"
    );
    sandbox.write("job.yaml", job);
    sandbox.rowpump("run job.yaml --split-size 4000").ok();
    let mut rows: Vec<_> = sandbox.rows("sqlite:out.db --table t").lines().skip(1).map(String::from).collect();
    rows.sort();
    rows
}

/// A table's life as PostgreSQL's connector tells it, with the rows that it ends in.
fn history(random: &mut StdRng, mode: &str) -> (Vec<Value>, Vec<String>) {
    let has_old_rows = matches!(mode, "all_with_old_values" | "net_with_update_mask");
    let (mut table, mut events) = (BTreeMap::<u64, Value>::new(), Vec::new());
    for step in 1..300 {
        let source = json!({"lsn": step, "sequence": format!("[\"{}\",\"{step}\"]", step / 4 * 4)});
        let mut tell = |op, before, after| events.push(event(op, before, after, source.clone()));
        let (id, other) = (random.random_range(0..25), random.random_range(0..25));
        let mut new = json!({"id": id, "long": format!("text {step}"), "n": step});
        let Some(old) = table.remove(&id) else {
            tell("c", Value::Null, new.clone());
            table.insert(id, new);
            continue;
        };
        let key = if has_old_rows { old.clone() } else { json!({"id": id, "long": "", "n": null}) };
        let choice = random.random_range(0..100);
        if choice < 2 && step < 150 {
            table.clear();
            tell("t", Value::Null, Value::Null);
            continue;
        } else if choice < 20 {
            tell("d", key, Value::Null);
            continue;
        }
        let to = if choice < 45 && !table.contains_key(&other) { other } else { id };
        new["id"] = to.into();
        let mut after = new.clone();
        match random.random_range(0..5) {
            0 => (new["long"], after["long"]) = (Value::Null, Value::Null),
            1..4 if !old["long"].is_null() && (to == id || !has_old_rows) => {
                (new["long"], after["long"]) = (old["long"].clone(), UNAVAILABLE.into())
            }
            _ => {}
        }
        if to == id {
            tell("u", if has_old_rows { old } else { Value::Null }, after);
        } else {
            tell("d", key, Value::Null);
            tell("c", Value::Null, after);
        }
        table.insert(to, new);
    }
    let line = |row: &Value| format!("{},{},{}", row["id"], row["long"].as_str().unwrap_or_default(), row["n"]);
    let mut rows: Vec<_> = table.values().map(line).collect();
    rows.sort();
    (events, rows)
}

#[test]
fn shuffled_events_bring_a_table_to_its_sources_state() {
    let mut random = StdRng::seed_from_u64(60);
    for mode in ["all", "all_with_old_values", "net", "net_with_update_mask", "net_with_merge"] {
        let (mut events, expected) = history(&mut random, mode);
        let (sandbox, mut rows) = (Sandbox::new(), Vec::new());
        // Each run finds the values that its events leave out in the table.
        let cut = (200..).find(|&at| events[at]["op"] != "c").unwrap();
        let (early, late) = events.split_at_mut(cut);
        for (name, events) in [("a", early), ("b", &mut [json!({"ts_ms": 1})]), ("c", late)] {
            events.shuffle(&mut random);
            sandbox.write(&format!("topic/partition=0/{name}.json"), lines(events));
            rows = apply(&sandbox, "file: topic/, incremental: {}", mode);
        }
        assert_eq!(rows, expected, "{mode}");
    }
}

#[test]
fn events_without_positions_are_applied_in_the_order_of_their_files() {
    let (mut events, expected) = history(&mut StdRng::seed_from_u64(61), "all_with_old_values");
    events.iter_mut().for_each(|event| event["source"] = Value::Null);
    let (first, second) = events.split_at(150);
    for mode in ["all", "all_with_old_values", "net"] {
        let sandbox = Sandbox::with(&[("in1.jsonl", &lines(first)), ("in2.jsonl", &lines(second))]);
        sandbox.python(
            "import gzip\ntext = open('in2.jsonl', 'rb').read()\nopen('in2.jsonl', 'wb').write(gzip.compress(text))",
        );
        assert_eq!(apply(&sandbox, "file: in*", mode), expected, "{mode}");
    }
}

#[test]
fn only_apply_takes_a_change_that_lacks_a_value() {
    let update = event("u", Value::Null, json!({"id": 1, "long": UNAVAILABLE}), json!({}));
    let sandbox = Sandbox::with(&[("in.jsonl", &lines(&[update]))]);
    let job = "source: {file: in.jsonl, cdc: {format: debezium, keys: [id]}}\ndestination: {file: out.csv}";
    sandbox.run(job).exits(1, &["`long`", "REPLICA IDENTITY FULL"]);
}

#[test]
fn a_query_gives_events_too() {
    let sandbox = Sandbox::new();
    let add = |first: u32, events: &[Value]| {
        let rows = (first..).zip(events).map(|(n, event)| json!({"n": n, "event": event.to_string()}));
        sandbox.write("outbox.jsonl", lines(&rows.collect::<Vec<_>>()));
        sandbox.rowpump("copy outbox.jsonl sqlite:in.db --write append").ok();
    };
    let job = |query: &str| {
        let source = "cdc: {format: debezium, keys: [id]}, columns: {day: date}, incremental: {column: n}";
        sandbox.run(&format!(
            "connections: {{db: 'sqlite:in.db'}}\nsource: {{connection: db, query: '{query}', {source}}}\n\
             destination: {{file: out/, format: jsonl}}\nerrors: {{file: rejects.jsonl}}"
        ))
    };
    add(1, &[insert(json!({"id": 1, "day": 18460})), Value::Null, json!("no event")]);
    assert_eq!(job("SELECT n, event FROM outbox").ok().balance(), [3, 1, 1]);
    assert!(sandbox.read("rejects.jsonl").contains("no event"));
    assert_eq!(job("SELECT n, event FROM outbox").ok().balance(), [0, 0, 0]);
    add(4, &[insert(json!({"id": 2, "day": 18461}))]);
    assert_eq!(job("SELECT n, event FROM outbox").ok().balance(), [1, 0, 0]);
    let rows = sandbox.rows("out/");
    assert!(rows.contains(",1,2020-07-17") && rows.contains(",2,2020-07-18"), "{rows}");
    job("SELECT n, event, event AS again FROM outbox").exits(2, &["only column of JSON"]);
}
