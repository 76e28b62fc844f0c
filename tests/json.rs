//! JSON Lines and JSON arrays, as files really have them.

use std::fmt::Write;

use rand::prelude::*;
use serde_json::{Map, Value, json};

use crate::harness::Sandbox;

/// A file as JSON Lines, read with these further keys on its source. It must not matter how it is split.
fn read(name: &str, content: impl AsRef<[u8]>, keys: &str) -> String {
    let sandbox = Sandbox::new();
    sandbox.write(name, &content);
    let job = "destination: {file: out.jsonl}\nerrors: {file: rejects.jsonl}\nmax_errors: unlimited";
    sandbox.write("job.yaml", format!("source: {{file: {name}, {keys}}}\n{job}"));
    let [whole, split] = [1 << 30, content.as_ref().len() / 7 + 1].map(|size| {
        sandbox.rowpump(&format!("run job.yaml --json --split-size {size}")).ok().balance();
        let rejects = values(&sandbox.read("rejects.jsonl")).into_iter().map(|reject| {
            let [place, column, row] =
                ["location", "error_column", "row"].map(|key| reject[key].as_str().unwrap_or("-"));
            format!("! {} {place} {column} {row}\n", reject["error_code"])
        });
        sandbox.read("out.jsonl") + &*rejects.collect::<String>()
    });
    assert_eq!(whole, split);
    whole
}

fn values(lines: &str) -> Vec<Value> {
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The type of each column of `in.jsonl`, as pyarrow finds it in Parquet.
fn types(sandbox: &Sandbox) -> Vec<String> {
    sandbox.rowpump("copy in.jsonl out.parquet").ok();
    let code = "import pyarrow.parquet as pq\nfor f in pq.read_schema('out.parquet'): print(f.name, f.type)";
    sandbox.python(code).lines().map(String::from).collect()
}

#[test]
fn types_lose_nothing() {
    let text = r#"{"id":12345678901234567890,"price":12.50,"code":"007","n":"12","day":"2027-01-02","at":"2027-01-02T10:00:00Z","local":"2027-01-02T10:00:00+02:00","ratio":1e-7,"mixed":1,"huge":9007199254740993,"ok":true,"none":null}
{"id":1,"price":-3.25,"code":"true","n":"13","day":null,"at":"2027-01-02T10:00:00.250Z","local":"","ratio":0.30000000000000004,"mixed":"1","huge":1e-400,"ok":false,"none":null}
"#;
    assert_eq!(read("in.jsonl", text, ""), text);
    assert_eq!(
        types(&Sandbox::with(&[("in.jsonl", text)])).join(", "),
        "id decimal128(38, 0), price decimal128(18, 2), code string, n string, day date32[day], \
         at timestamp[us, tz=UTC], local string, ratio double, mixed extension<arrow.json>, \
         huge extension<arrow.json>, ok bool, none string"
    );
    assert_eq!(
        read("in.jsonl", "{\"a\":1E5,\"b\":-0}\n{\"a\":NaN}", ""),
        "{\"a\":100000.0,\"b\":0}\n{\"a\":\"NaN\",\"b\":null}\n"
    );
}

#[test]
fn nested_values_keep_their_shape_and_no_notes_are_written() {
    let text = r#"{"id":1,"to":{"city":"Oslo","zip":null},"tags":["a",null],"lines":[{"n":1,"parts":[{"kg":1.5}]},null],"e":{}}
{"id":2,"to":null,"tags":[],"lines":[],"e":null}
{"id":3,"to":{"city":null,"zip":null},"tags":null,"lines":null,"e":{}}
"#;
    assert_eq!(read("in.jsonl", text, ""), text);
    let sandbox = Sandbox::with(&[("in.jsonl", text)]);
    assert_eq!(
        types(&sandbox)[1..4],
        [
            "to struct<city: string, zip: string>",
            "tags list<item: string>",
            "lines list<item: struct<n: int64, parts: list<item: struct<kg: decimal128(18, 1)>>>>"
        ]
    );
    let code =
        "import pyarrow.parquet as pq; print(b'rowpump:' in pq.read_schema('out.parquet').serialize().to_pybytes())";
    assert_eq!(sandbox.python(code), "False\n");
    sandbox.write("job.yaml", "source: {file: in.jsonl}\ndestination: {file: out.parquet}");
    assert!(sandbox.rowpump("explain job.yaml").ok().stdout.contains("to struct<city text, zip text>"));
    sandbox.rowpump("copy out.parquet back.jsonl").ok();
    assert_eq!(sandbox.read("back.jsonl"), text);
}

#[test]
fn to_csv_values_are_copied_as_they_are_written() {
    let text = "{\"n\":1.10,\"s\":\"a\\tb\",\"l\":[1],\"m\":\"x\"}\n{\"n\":2.5,\"s\":\"\",\"m\":{\"k\":1}}\n";
    assert_eq!(
        Sandbox::with(&[("in.jsonl", text)]).rows("in.jsonl"),
        "n,s,l,m\n1.10,a\tb,[1],\"\"\"x\"\"\"\n2.5,\"\",,\"{\"\"k\"\":1}\"\n"
    );
}

#[test]
fn files_as_people_save_them_give_the_same_rows() {
    let (one, two) = (r#"{"id":1,"s":"Zoë ]}"}"#, r#"{"id":2,"s":"\"😀\\"}"#);
    let pretty = "{\n  \"id\": 1,\n  \"s\": \"Zo\\u00eb ]}\"\n}\n{\n  \"s\" : \"\\\"\\ud83d\\ude00\\\\\",\n  \"\\u0069d\": 2\n}\n";
    let clean = format!("{one}\n{two}\n");
    let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let saved = [
        format!("\u{feff}{one}\r\n\r\n  \n\u{feff}{two}"),
        format!("{one}\r{two}\r"),
        format!("{one}{two}"),
        format!("[{one},{two}]"),
        format!("\n[\r\n  {one},\r\n  {two},\r\n]\r\n"),
        format!("[{one}\n,{two}\n] []\n"),
        pretty.into(),
    ];
    for content in saved.map(String::into_bytes).into_iter().chain([utf16]) {
        for name in ["in.json", "in.ndjson"] {
            assert_eq!(read(name, &content, ""), clean, "{name}: {}", String::from_utf8_lossy(&content));
        }
    }
    assert_eq!(read("in.json", format!("[{one}]\n[{two}]\n"), ""), clean);
}

#[test]
fn rows_that_are_not_objects_are_one_column() {
    assert_eq!(read("in.json", "[1, null, 3]", ""), "{\"value\":1}\n{\"value\":null}\n{\"value\":3}\n");
    assert_eq!(read("in.jsonl", "[1,2]\n[]\n", ""), "{\"value\":[1,2]}\n{\"value\":[]}\n");
}

#[test]
fn a_malformed_line_is_one_error_row_and_decides_no_type() {
    let bad = [
        r#"{"id":"x","new":1"#,
        r#"{"id":1,"id":2}"#,
        r#"{"id":1,"o":{"k":1,"\u006b":2}}"#,
        r#"{"id":01}"#,
        r#"{"id":1} x"#,
        r#"{"id":1,}"#,
        r#"{'id':1}"#,
        r#"{"s":"\x"}"#,
        "{\"s\":\"a\tb\"}",
        "[1]",
        "null",
    ];
    let rejects: String = (3..).zip(bad).map(|(line, row)| format!("! 14 in.jsonl:{line} - {row}\n")).collect();
    let text = format!("{{\"id\":1}}\n\n{}\n{{\"id\":2}}\n", bad.join("\r\n"));
    assert_eq!(read("in.jsonl", &text, ""), format!("{{\"id\":1}}\n{{\"id\":2}}\n{rejects}"));
    assert_eq!(read("in.jsonl", "{\"id\":\n{\"id\":2}\n", ""), "{\"id\":2}\n! 14 in.jsonl:1 - {\"id\":\n");
    let words = ["in.jsonl, line 2", "repeats a key at byte 9", "\"id\":2"];
    Sandbox::with(&[("in.jsonl", &format!("{{}}\n{}", bad[1]))]).rowpump("copy in.jsonl out.csv").exits(1, &words);
}

#[test]
fn a_string_that_is_not_unicode_is_an_error_in_its_column() {
    let text =
        b"{\"id\":1,\"l\":[\"a\",\"Zo\xeb\"]}\n{\"id\":2,\"l\":[\"\\ud83d!\"]}\n{\"id\":3,\"l\":[\"\\u0000\"]}\n";
    assert_eq!(
        read("in.jsonl", text, ""),
        r#"{"id":3,"l":["\u0000"]}
! 6 in.jsonl:1 l {"id":1,"l":["a","Zo\xEB"]}
! 6 in.jsonl:2 l {"id":2,"l":["\ud83d!"]}
"#
    );
}

#[test]
fn in_an_array_a_bad_item_is_an_error_row_but_lost_brackets_fail_the_job() {
    let text = "[\n{\"id\":1},\n{\"id\":\ntru},\n7,\n{\"id\":2}]";
    assert_eq!(
        read("in.json", text, ""),
        "{\"id\":1}\n{\"id\":2}\n! 14 in.json:3 - {\"id\":\ntru}\n! 14 in.json:5 - 7\n"
    );
    for (text, words) in [
        ("[{\"id\":1},\n{\"id\":2}", "line 2: the file ends before"),
        ("[{\"id\":1},\n{\"id\":2,\n{\"id\":3}]", "line 2: the file ends before"),
        ("[{\"id\":1},\n{\"id\":2}\n{\"id\":3}]", "line 3: `,` or `]`"),
        ("[{\"id\":1},\n{\"id:2},\n{\"id\":3}]", "line 2: a string is not closed"),
        ("[{\"id\":1}] x", "line 1: the file goes on"),
    ] {
        let job = "source: {file: in.json}\ndestination: {file: out.csv}\nerrors: {file: rejects.csv}";
        Sandbox::with(&[("in.json", text)]).run(job).exits(1, &["in.json", words]);
    }
}

#[test]
fn declared_columns_are_strict_at_any_depth() {
    let text = r#"{"id":"7","a.b":1,"lines":[{"price":1},{"price":"2.5"}],"any":{"k": [1]}}
{"id":8,"lines":[{"price":1},{"price":1.005}]}
{"id":9,"lines":[{}]}
{"lines":[]}
{"id":10,"lines":[null],"any":"s"}
"#;
    let columns = "columns: {ID: {type: integer, nullable: false}, a.b: text, any: json, later: date, \
                   lines.price: {type: 'decimal(4,2)', nullable: false}}";
    let rows: Vec<&str> = text.lines().collect();
    assert_eq!(
        read("in.jsonl", text, columns),
        format!(
            r#"{{"id":7,"a.b":"1","lines":[{{"price":1.00}},{{"price":2.50}}],"any":{{"k": [1]}},"later":null}}
{{"id":10,"a.b":null,"lines":[null],"any":"s","later":null}}
! 3 in.jsonl:2 lines.price {}
! 4 in.jsonl:3 lines.price {}
! 4 in.jsonl:4 id {}
"#,
            rows[1], rows[2], rows[3]
        )
    );
    for (columns, words) in [
        ("lines.prise: text", "did you mean `price`?"),
        ("id.x: text", "has no `x`"),
        ("lines: json, lines.price: text", "twice"),
    ] {
        let job = format!("source: {{file: in.jsonl, columns: {{{columns}}}}}\ndestination: {{file: out.csv}}");
        Sandbox::with(&[("in.jsonl", text)]).run(&job).exits(2, &[words]);
    }
}

#[test]
fn late_keys_and_shapes_widen_and_keep_the_order_of_the_files() {
    let padding = "x".repeat(200);
    let usual = format!("{{\"id\":1,\"s\":\"{padding}\"}}\n").repeat(3000);
    let sandbox = Sandbox::with(&[
        ("in/a.jsonl", &format!("{usual}{{\"z\":[],\"id\":1.5}}\n{usual}{{\"y\":1}}\n")),
        ("in/b.jsonl", &format!("{{\"b\":true,\"y\":\"one\"}}\n{usual}{{\"a\":1,\"z\":[{{\"q\":1,\"p\":2}}]}}\n")),
    ]);
    for splits in ["", "--split-size 100KB"] {
        assert_eq!(sandbox.rowpump(&format!("copy in out.jsonl --json {splits}")).ok().balance(), [9004, 0, 0]);
        let last = r#"{"id":null,"s":null,"z":[{"q":1,"p":2}],"y":null,"b":null,"a":1}"#;
        assert_eq!(sandbox.read("out.jsonl").lines().last(), Some(last));
    }
}

#[test]
fn a_window_and_the_file_column_work_over_lines_and_arrays() {
    let rows: Vec<String> = (1..=50).map(|id| format!("{{\"id\":{id}}}")).collect();
    for (name, text) in [("in.jsonl", rows.join("\n\n")), ("in.json", format!("[{}]", rows.join(", ")))] {
        assert_eq!(
            read(name, text, "first_row: 30, last_row: 31, file_column: from"),
            format!("{{\"id\":30,\"from\":\"{name}\"}}\n{{\"id\":31,\"from\":\"{name}\"}}\n")
        );
    }
}

#[test]
fn maps_and_deep_nesting_fall_back_to_json_or_meet_a_limit() {
    let maps: String = (0..3000).map(|key| format!("{{\"m\":{{\"k{key}\":{key}}}}}\n")).collect();
    assert_eq!(read("in.jsonl", &maps, ""), maps);
    let nested = |levels| format!("{{\"a\":{}1{}}}\n", "[{\"b\":".repeat(levels), "}]".repeat(levels));
    assert_eq!(read("in.jsonl", nested(400), ""), nested(400));
    assert_eq!(types(&Sandbox::with(&[("in.jsonl", &nested(400))])).len(), 1);
    let sandbox = Sandbox::with(&[("in.jsonl", &nested(100_000))]);
    sandbox.rowpump("copy in.jsonl out.jsonl").exits(1, &["1000 levels"]);
    sandbox.write("in.jsonl", (0..30_000).map(|key| format!("{{\"k{key}\":1}}\n")).collect::<String>());
    sandbox.rowpump("copy in.jsonl out.jsonl").exits(1, &["20000 different keys"]);
}

#[test]
fn what_json_cannot_spell_is_a_string_that_reads_back() {
    let sandbox = Sandbox::with(&[("in.csv", "x,b,j\nNaN,0x00FF,\"[1,\n2]\"\n-inf,,\n")]);
    let columns = "columns: {x: double, b: binary, j: json}";
    sandbox.run(&format!("source: {{file: in.csv, {columns}}}\ndestination: {{file: out.jsonl}}")).ok();
    let text = "{\"x\":\"NaN\",\"b\":\"0x00FF\",\"j\":[1, 2]}\n{\"x\":\"-inf\",\"b\":null,\"j\":null}\n";
    assert_eq!(sandbox.read("out.jsonl"), text);
    assert_eq!(read("in.jsonl", text, columns), text);
    assert_eq!(read("in.json", "{\n\"j\": [NaN,\n \"a NaN\"]}", "columns: {j: json}"), "{\"j\":[\"NaN\",\"a NaN\"]}\n");
}

#[test]
fn an_array_is_one_value_however_many_pieces_it_has() {
    let sandbox = Sandbox::with(&[("in.csv", &(0..200).fold("id\n".to_owned(), |text, id| format!("{text}{id}\n")))]);
    for (filter, ids) in [("id % 90 = 0", &[0, 90, 180][..]), ("id < 0", &[])] {
        let destinations = "[{file: out.json}, {file: out.jsonl, name: lines}, {file: parts/, format: json}]";
        let job = format!("source: {{file: in.csv}}\nsteps: [{{filter: {filter}}}]\ndestinations: {destinations}");
        sandbox.write("job.yaml", job);
        sandbox.rowpump("run job.yaml --split-size 100").ok();
        let rows: Vec<Value> = ids.iter().map(|id| json!({"id": id})).collect();
        let array = |name: &str| serde_json::from_str::<Vec<Value>>(&sandbox.read(name)).unwrap();
        let parts = sandbox.tree().into_iter().filter(|name| name.ends_with(".rowpump.json"));
        assert_eq!(parts.flat_map(|part| array(&part)).collect::<Vec<_>>(), rows);
        assert_eq!((array("out.json"), values(&sandbox.read("out.jsonl"))), (rows.clone(), rows));
    }
    sandbox.rowpump("copy out.json again.json").exits(1, &["allow_empty"]);
}

/// Most keys keep to one kind of value, which their name and depth decide.
fn random_object(random: &mut StdRng, depth: usize) -> Value {
    let mut object = Map::new();
    let mut keys = ["n", "s", "list", "object", "mixed", "a \"long\" key, past sixteen bytes", "é"];
    if random.random_bool(0.3) {
        keys.shuffle(random);
    }
    for key in keys {
        let characters = ['a', ' ', '"', '\\', '\n', '\u{1}', 'é', '😀', '}', ',', '7'];
        let text: String = (0..random.random_range(0..70)).map(|_| characters.choose(random).unwrap()).collect();
        let value = match if key == "mixed" { *keys[..5].choose(random).unwrap() } else { key } {
            _ if random.random_bool(0.2) => continue,
            _ if random.random_bool(0.1) => Value::Null,
            "n" => json!(random.random::<i64>() >> random.random_range(0..64)),
            "s" => json!(text),
            "list" if depth < 3 => (0..random.random_range(0..3)).map(|_| random_object(random, depth + 1)).collect(),
            "object" if depth < 3 => random_object(random, depth + 1),
            _ => json!(random.random_bool(0.5)),
        };
        object.insert(key.into(), value);
    }
    object.into()
}

/// A missing key is NULL.
fn without_nulls(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        Value::Object(members) => {
            let members = members.into_iter().filter(|(_, value)| !value.is_null());
            members.map(|(key, value)| (key, without_nulls(value))).collect()
        }
        other => other,
    }
}

#[test]
fn random_rows_are_read_as_serde_json_reads_them() {
    let mut random = StdRng::seed_from_u64(11);
    let rows: Vec<Value> = (0..400).map(|_| random_object(&mut random, 0)).collect();
    let lines = rows.iter().fold(String::new(), |mut text, row| {
        writeln!(text, "{row}").unwrap();
        text
    });
    let (compact, pretty) = (serde_json::to_string(&rows).unwrap(), serde_json::to_string_pretty(&rows).unwrap());
    for (name, text) in [("in.jsonl", lines), ("in.json", compact), ("in.json", pretty)] {
        let found = values(&read(name, text, ""));
        assert_eq!(without_nulls(found.into()), without_nulls(rows.clone().into()));
    }
}

#[test]
fn the_marks_of_joined_files_are_dropped_wherever_a_split_begins() {
    let sandbox = Sandbox::with(&[("in.jsonl", &"\u{feff}{\"a\":1}\n\u{feff}".repeat(20))]);
    for size in ["25", "1MB"] {
        sandbox.rowpump(&format!("copy in.jsonl out.csv --split-size {size}")).ok();
        assert_eq!(sandbox.read("out.csv"), format!("a\n{}", "1\n".repeat(20)));
    }
}
