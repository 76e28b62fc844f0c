use rand::prelude::*;

use super::{is_mariadb, make, make_without_load_data};
use crate::databases::{Make, Site};
use crate::harness::Outcome;

const BOTH_WAYS: [Make; 2] = [make, make_without_load_data];

/// A type, with its least or oddest value, and its greatest.
pub type Sample = (&'static str, &'static str, &'static str);

pub const TYPES: [Sample; 31] = [
    ("tinyint(1)", "2", "-128"),
    ("tinyint unsigned", "0", "255"),
    ("mediumint", "-8388608", "8388607"),
    ("int(6) unsigned zerofill", "7", "4294967295"),
    ("bigint unsigned", "0", "18446744073709551615"),
    (
        "decimal(65,30)",
        "-0.000000000000000000000000000001",
        "99999999999999999999999999999999999.999999999999999999999999999999",
    ),
    ("decimal(32,12)", "7.0625", "12345678901234567890.123456789012"),
    ("float", "1.2345678", "3.4028234e38"),
    ("double", "5e-324", "1.7976931348623157e308"),
    ("double(10,2)", "0.1", "12345678.99"),
    ("bit(1)", "0", "1"),
    ("bit(13)", "0", "8191"),
    ("bit(64)", "92", "18446744073709551615"),
    ("year", "0", "2155"),
    ("date", "'2024-00-09'", "'9999-12-31'"),
    ("datetime", "'0000-00-00 00:00:00'", "'2024-03-10 02:30:00'"),
    ("datetime(3)", "'2024-03-00 01:02:03.004'", "'9999-12-31 23:59:59.999'"),
    ("timestamp(6) NULL", "'0000-00-00 00:00:00'", "'2038-01-19 11:14:07.999999'"),
    ("time(2)", "'-00:00:00.01'", "'838:59:59'"),
    ("enum('it''s', '1', 'a,b')", "'1'", "'it''s'"),
    ("set('a', 'b', 'c')", "''", "'a,c'"),
    ("json", "'null'", r#"'{"a": [1.5, "🦀\n"]}'"#),
    ("char(4) COLLATE latin1_german1_ci", "''", "'café'"),
    ("varchar(5) COLLATE utf8mb4_unicode_ci", "' '", "'🦀🦀🦀🦀 '"),
    ("varchar(5) CHARACTER SET sjis", "'表'", "'ソ'"),
    ("mediumtext CHARACTER SET utf16", "_utf8mb4 x'610030'", "'🦀'"),
    ("binary(3)", "x'00'", "x'ff5c09'"),
    ("varbinary(9)", "x''", "x'e25c0a00'"),
    ("longblob", "x'5c4e'", "repeat(x'ff00', 400000)"),
    ("point", "point(0, 0)", "point(1.5, -2)"),
    ("geometry", "ST_GeomFromText('POINT(1 2)', 4326)", "ST_GeomFromText('LINESTRING(0 0, 1 1)')"),
];
pub const MARIADB_TYPES: [Sample; 2] = [
    ("uuid", "'00000000-0000-0000-0000-000000000000'", "'00112233-4455-6677-8899-aabbccddeeff'"),
    ("inet6", "'::'", "'2001:db8::ff00:42:8329'"),
];

fn definition(site: &Site, table: &str) -> String {
    site.sql(&format!(
        "SELECT column_name, column_type, collation_name, is_nullable, extra FROM information_schema.columns \
         WHERE table_schema = database() AND table_name = '{table}' ORDER BY ordinal_position"
    ))
}

fn load(site: &Site, rows: &str, more: &str) -> Outcome {
    site.write("in.csv", rows);
    site.run(&format!(
        "source: {{file: in.csv{more}}}\nerrors: {{file: bad.csv}}\ndestination: {{connection: db, table: t}}"
    ))
}

fn export(site: &Site, source: &str) -> Outcome {
    site.run(&format!(
        "source: {{connection: db, {source}}}\nerrors: {{file: bad.csv}}\ndestination: {{file: out.csv}}"
    ))
}

#[test]
fn every_type_survives_between_two_mysqls() {
    let types: Vec<_> = TYPES.iter().chain(MARIADB_TYPES.iter().filter(|_| is_mariadb())).enumerate().collect();
    let each = |part: &dyn Fn(usize, &Sample) -> String| {
        types.iter().map(|(at, own)| part(*at, own)).collect::<Vec<_>>().join(", ")
    };
    for make in BOTH_WAYS {
        let site = Site::new(make);
        site.sql(&format!(
            "CREATE TABLE t (id integer PRIMARY KEY, {}); INSERT INTO t VALUES (1, {}), (2, {}); INSERT INTO t (id) VALUES (3);
             CREATE TABLE merged LIKE t; CREATE TABLE queried LIKE t",
            each(&|at, own| format!("c{at} {}", own.0)),
            each(&|_, own| own.1.into()),
            each(&|_, own| own.2.into())
        ));
        site.run("source: {connection: db, table: t}\ndestinations: [{connection: db, table: made}, {connection: db, table: merged, write: upsert}]").ok();
        site.run("source: {connection: db, query: SELECT * FROM t}\ndestination: {connection: db, table: queried}")
            .ok();
        assert_eq!(definition(&site, "made"), definition(&site, "t"));
        let digests = each(&|at, own| {
            format!(
                "crc32(CAST({} AS BINARY))",
                if own.0 == "float" { format!("c{at} * 1e0") } else { format!("c{at}") }
            )
        });
        let rows = |table: &str| site.sql(&format!("SELECT id, {digests} FROM {table} ORDER BY id"));
        for copy in ["made", "merged", "queried"] {
            assert_eq!(rows(copy), rows("t"), "in {copy}");
        }
    }
}

#[test]
fn values_leave_with_all_their_digits() {
    let site = Site::new(make);
    site.sql(
        "CREATE TABLE t (a bigint unsigned, b tinyint(1), c float, d decimal(65,30), e bit(1), f bit(10), g year, h time(3), i blob);
         INSERT INTO t VALUES (18446744073709551615, 2, 1.2345678, 1.5, 1, 513, 1999, '23:59:59.5', x'00ff')",
    );
    let row = "18446744073709551615,2,1.2345678,1.500000000000000000000000000000,true,513,1999,23:59:59.500,0x00FF";
    for source in ["table: t", "query: SELECT * FROM t", "table: t, columns: {c: real, e: boolean, h: time, i: binary}"]
    {
        export(&site, source).ok();
        assert_eq!(site.read("out.csv"), format!("a,b,c,d,e,f,g,h,i\n{row}\n"), "{source}");
    }
    export(&site, "query: 'SELECT sum(a) * 10 AS s, count(*) AS n, avg(b) AS m, NULL AS z FROM t'").ok();
    assert_eq!(site.read("out.csv"), "s,n,m,z\n184467440737095516150,1,2.0000,\n");
}

#[test]
fn random_floats_keep_their_bits() {
    let mut random = StdRng::seed_from_u64(3);
    let floats = std::iter::repeat_with(|| (f32::from_bits(random.random()), f64::from_bits(random.random())));
    let floats = floats.filter(|(real, double)| real.is_finite() && double.is_finite()).take(2000);
    let rows: Vec<String> = floats.map(|(real, double)| format!("({:e}, {double:e})", f64::from(real))).collect();
    for make in BOTH_WAYS {
        let site = Site::new(make);
        site.sql(&format!("CREATE TABLE t (a float, b double); INSERT INTO t VALUES {}", rows.join(",")));
        site.rowpump(&format!("copy {} t.parquet --table t", site.db.url())).ok();
        site.rowpump(&format!("copy t.parquet {} --to-table u", site.db.url())).ok();
        assert_eq!(site.sql("SELECT count(*) FROM t JOIN u USING (a, b)"), "2000");
    }
}

#[test]
fn a_date_or_a_time_that_no_other_type_holds_is_a_reject_with_its_text() {
    let site = Site::new(make);
    site.sql(
        "CREATE TABLE t (id integer, a date, b timestamp NULL, c time);
         INSERT INTO t VALUES (1, '2024-00-09', NULL, NULL), (2, NULL, '0000-00-00 00:00:00', NULL), (3, NULL, NULL, '25:00:00'),
             (4, NULL, NULL, '-01:00:00'), (5, '2024-03-09', '1970-01-01 08:00:01', '01:00:00'), (6, NULL, NULL, NULL)",
    );
    let rows = "5,2024-03-09,1970-01-01T00:00:01Z,01:00:00\n6,,,\n";
    assert_eq!(export(&site, "table: t").ok().balance(), [6, 4, 0]);
    assert_eq!(site.read("out.csv"), format!("id,a,b,c\n{rows}"));
    let rejects = site.read("bad.csv");
    assert!(
        ["2024-00-09", "0000-00-00 00:00:00", "25:00:00", "-01:00:00"].iter().all(|raw| rejects.contains(raw)),
        "{rejects}"
    );
    export(&site, "table: t, on_error: ignore").ok();
    assert_eq!(site.read("out.csv"), format!("id,a,b,c\n1,,,\n2,,,\n3,,,\n4,,,\n{rows}"));
}

/// The server is at +08:00, and in New York there was no 02:30 on that day.
#[test]
fn an_instant_stays_that_instant_and_a_wall_clock_that_wall_clock() {
    let site = Site::new(make);
    let copy = |arguments: String| {
        Outcome::from(site.command(&format!("copy {arguments}")).env("TZ", "America/New_York").output().unwrap()).ok()
    };
    site.sql(
        "CREATE TABLE t (wall datetime, instant timestamp NULL); INSERT INTO t VALUES ('2024-03-10 02:30:00', '2024-03-10 02:30:00');
         CREATE TABLE same LIKE t; CREATE TABLE finer (wall datetime(6), instant timestamp(3) NULL);
         CREATE TABLE walls (wall datetime, instant datetime); CREATE TABLE bound LIKE t",
    );
    let url = site.db.url();
    copy(format!("{url} t.csv --table t"));
    assert_eq!(site.read("t.csv"), "wall,instant\n2024-03-10T02:30:00,2024-03-09T18:30:00Z\n");
    for (from_file, from_table) in [("same", "finer"), ("made", "walls")] {
        copy(format!("t.csv {url} --to-table {from_file}"));
        copy(format!("{url} {url} --table t --to-table {from_table}"));
    }
    site.run("source: {connection: db, table: t}\ndestination: {connection: db, query: 'INSERT INTO bound VALUES (:wall, :instant)'}").ok();
    let (local, utc) = ("2024-03-10 02:30:00", "2024-03-09 18:30:00");
    for (table, instant) in [("same", local), ("finer", local), ("bound", local), ("made", utc), ("walls", utc)] {
        let found = site.sql(&format!("SELECT CAST(wall AS datetime), CAST(instant AS datetime) FROM {table}"));
        assert_eq!(found, format!("{local}|{instant}"), "in {table}");
    }
}

#[test]
fn what_the_server_would_change_without_a_word_is_refused() {
    let cases = [
        ("double", "1.5", "NaN"),
        ("float", "1.5", "-inf"),
        ("double(6,2)", "1.25", "1.255"),
        ("tinyint unsigned", "255", "256"),
        ("bigint unsigned", "1", "-1"),
        ("bit(64)", "1", "-1"),
        ("bit(3)", "7", "8"),
        ("year", "1999", "99"),
        ("datetime", "2024-01-01 00:00:01", "2024-01-01 00:00:00.6"),
        ("timestamp NOT NULL", "2024-01-01 00:00:00Z", ""),
        ("timestamp NULL", "2024-01-01 00:00:00Z", "2200-01-01 00:00:00Z"),
        ("integer NOT NULL", "1", ""),
        ("enum('a', 'b')", "a", "2"),
        ("set('a', 'b')", "b", "c"),
        ("varchar(3)", "abc", "abc "),
        ("tinytext", "a", &"a".repeat(256)),
        ("text CHARACTER SET latin1", "é", "漢"),
        ("decimal(65,30)", "1", "1e-31"),
        ("json", "1", "{"),
    ];
    for make in BOTH_WAYS {
        let site = Site::new(make);
        let columns: Vec<String> = cases.iter().enumerate().map(|(at, case)| format!("c{at} {}", case.0)).collect();
        site.sql(&format!("CREATE TABLE t ({})", columns.join(", ")));
        let line = |cell: &dyn Fn(usize) -> String| (0..cases.len()).map(cell).collect::<Vec<_>>().join(",") + "\n";
        let row = |bad: usize| line(&|at| if at == bad { cases[at].2 } else { cases[at].1 }.into());
        let rows = line(&|at| format!("c{at}")) + &*(0..=cases.len()).map(row).collect::<String>();
        let balance = load(&site, &rows, "").ok().balance();
        assert_eq!(balance, [cases.len() as u64 + 1, cases.len() as u64, 0], "{}", site.read("bad.csv"));
        assert_eq!(site.sql("SELECT count(*) FROM t"), "1");
        let rejects = site.read("bad.csv");
        // MySQL does not always say which column lacks a character.
        assert!((0..cases.len()).all(|at| rejects.contains(&format!(",c{at},")) || cases[at].2 == "漢"), "{rejects}");
    }
}

#[test]
fn zero_stays_zero_in_an_identity_and_computed_columns_are_left_alone() {
    let site = Site::new(make);
    site.sql("CREATE TABLE t (id integer AUTO_INCREMENT PRIMARY KEY, twice integer AS (n * 2), n integer)");
    load(&site, "id,twice,n\n0,9,1\n5,9,2\n", "").ok();
    assert_eq!(site.sql("SELECT * FROM t"), "0|2|1\n5|4|2");
}

#[test]
fn keys_that_differ_stay_apart_in_a_new_table_and_follow_the_collation_of_an_old_one() {
    let site = Site::new(make);
    site.write("in.csv", "a,b,n\nx,0x00,1\nX,0x00,2\nx ,0x00,3\nx,0x0000,4\nX,0x00,5\n");
    site.sql("CREATE TABLE old (a varchar(9), b blob, n integer); INSERT INTO old VALUES ('x', NULL, 0)");
    let source = "source: {file: in.csv, columns: {b: binary}}";
    site.run(&format!("{source}\ndestination: {{connection: db, table: new, write: upsert, keys: [a, b]}}")).ok();
    site.run(&format!("{source}\ndestination: {{connection: db, table: old, write: upsert, keys: [a]}}")).ok();
    assert_eq!([site.sql("SELECT n FROM new ORDER BY n"), site.sql("SELECT n FROM old")], ["1\n3\n4\n5", "5"]);
}

#[test]
fn an_upsert_that_only_updates_needs_no_other_column() {
    let site = Site::new(make);
    site.sql(
        "CREATE TABLE t (id integer PRIMARY KEY, n integer, kept integer NOT NULL); INSERT INTO t VALUES (1, 1, 1)",
    );
    site.write("in.csv", "id,n\n1,2\n2,2\n");
    let job = "source: {file: in.csv}\nerrors: {file: bad.csv}\ndestination: {connection: db, table: t, write: upsert}";
    assert_eq!(site.run(job).ok().balance(), [2, 1, 0]);
    assert_eq!(site.sql("SELECT * FROM t"), "1|2|1");
}

#[test]
fn a_wide_table_is_made_so_that_its_rows_fit() {
    let site = Site::new(make);
    let lengths: Vec<usize> = [vec![50; 80], vec![4000; 20], vec![100_000]].concat();
    let each = |part: &dyn Fn(usize, usize) -> String| {
        lengths.iter().enumerate().map(|(at, &length)| part(at, length)).collect::<Vec<_>>().join(",")
    };
    let rows = format!("{}\n{}\n", each(&|at, _| format!("c{at}")), each(&|_, length| "🦀".repeat(length)));
    let declared = each(&|at, length| format!("c{at}: varchar({length})"));
    assert_eq!(load(&site, &rows, &format!(", columns: {{{declared}}}")).ok().balance(), [1, 0, 0]);
    export(&site, "table: t").ok();
    assert!(site.read("out.csv") == rows);
}

#[test]
fn a_row_too_large_for_a_packet_is_loaded_or_else_refused() {
    let rows = format!("id,a,b\n1,{0},{0}\n2,x,y\n", "x".repeat(3 << 20));
    for (make, refused) in BOTH_WAYS.into_iter().zip(0..) {
        let site = Site::new(make);
        assert_eq!(load(&site, &rows, "").ok().balance(), [2, refused, 0]);
        export(&site, "table: t").ok();
        assert!(site.read("out.csv") == if refused == 0 { &rows } else { "id,a,b\n2,x,y\n" });
    }
}

#[test]
fn a_cursor_that_cannot_be_kept_exactly_is_refused() {
    let site = Site::new(make);
    site.sql(
        "CREATE TABLE t (a float, b binary(2), c timestamp(3) NULL); INSERT INTO t VALUES (1.2345678, x'01ff', now(3))",
    );
    let load = |column: &str| {
        site.run(&format!("source: {{connection: db, table: t, incremental: {{column: {column}}}}}\ndestination: {{connection: db, table: u}}"))
    };
    for column in ["a", "b"] {
        load(column).exits(2, &["cannot be the column of `incremental`"]);
    }
    assert_eq!([load("c").ok().balance()[0], load("c").ok().balance()[0]], [1, 0]);
}
