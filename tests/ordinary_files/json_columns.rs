//! Files loaded into a database's JSON columns.

use crate::databases::{Site, postgres};

const TABLE: &str = "(id integer, word jsonb, moment jsonb, object jsonb, list jsonb, number jsonb, mixed jsonb)";

#[test]
fn jsonb_comes_back_from_json_lines_as_it_was() {
    let site = Site::new(postgres::make);
    site.sql(&format!(
        r#"CREATE TABLE there {TABLE}; CREATE TABLE back {TABLE};
           INSERT INTO there SELECT n, '"123"', '"2027-01-02 10:00:00"', '{{"a": 1}}', '[{{"a": "1"}}]', '1', 'true'
           FROM generate_series(1, 3000) n;
           INSERT INTO there VALUES (3001, '"a \"b\""', '"2027-01-02T10:00:00"', '{{"b": {{}}, "a": 2.50}}', '[{{"b": 1}}, {{}}]', '1.50', '"true"'),
                                    (3002, '"null"', NULL, '{{}}', '[]', NULL, '[1, "1"]')"#
    ));
    let rows = |table: &str| site.sql(&format!("SELECT * FROM {table} ORDER BY id"));
    site.run("source: {connection: db, table: there}\ndestination: {file: rows.jsonl}").ok();
    site.write(
        "job.yaml",
        site.job("source: {file: rows.jsonl}\ndestination: {connection: db, table: back, write: replace}"),
    );
    for size in ["50KB", "10MB"] {
        site.rowpump(&format!("run job.yaml --split-size {size}")).ok();
        assert!(rows("back") == rows("there"), "{}", site.sql("TABLE back EXCEPT TABLE there LIMIT 3"));
    }
    site.rowpump("verify job.yaml").ok();
    site.run("source: {file: rows.jsonl}\ndestination: {connection: db, table: made}").ok();
    assert_eq!(site.sql("SELECT object::jsonb, list::jsonb FROM made WHERE id = 1"), r#"{"a": 1}|[{"a": "1"}]"#);
}

#[test]
fn a_string_of_json_stays_one_and_other_text_is_a_document() {
    let site = Site::new(postgres::make);
    site.sql("CREATE TABLE t (v jsonb, day jsonb, each jsonb[])");
    site.write("in.jsonl", r#"{"v": "123", "day": "2027-01-02", "each": ["4"]}"#);
    site.write("in.csv", "v\n\"{\"\"a\"\": 1}\"\n");
    for (job, expected) in [
        ("source: {file: in.jsonl}\nsteps: [{filter: \"v <> '' AND day IS NOT NULL\"}]", r#""123"|"2027-01-02"|"4""#),
        ("source: {file: in.jsonl}\nsteps: [{sql: SELECT v FROM input}]", r#""123"|NULL|NULL"#),
        ("source: {file: in.jsonl, columns: {v: text}}", r#"123|"2027-01-02"|"4""#),
        ("source: {file: in.csv}", r#"{"a": 1}|NULL|NULL"#),
    ] {
        site.run(&format!("{job}\ndestination: {{connection: db, table: t, write: replace}}")).ok();
        assert_eq!(site.sql("SELECT v, day, each[1] FROM t"), expected, "{job}");
    }
}
