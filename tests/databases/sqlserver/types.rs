use super::make;
use crate::databases::{Make, Site};

/// Each type, a constant of it, and what that is in a CSV file.
const SAMPLES: &[(&str, &str, &str)] = &[
    ("bit", "1", "true"),
    ("tinyint", "255", "255"),
    ("smallint", "-32768", "-32768"),
    ("int", "2147483647", "2147483647"),
    ("bigint", "-9007199254740993", "-9007199254740993"),
    ("real", "1.5", "1.5"),
    ("float", "0.1", "0.1"),
    ("decimal(38,10)", "-9999999999999999999999999999.9999999999", "-9999999999999999999999999999.9999999999"),
    ("numeric(9,9)", "0.000000001", "0.000000001"),
    ("money", "922337203685477.5807", "922337203685477.5807"),
    ("smallmoney", "-214748.3648", "-214748.3648"),
    ("char(2)", "'ab'", "ab"),
    ("varchar(4)", "N'café'", "café"),
    ("varchar(max)", "'plain'", "plain"),
    ("nchar(3)", "N'漢字x'", "漢字x"),
    ("nvarchar(2)", "N'🦀'", "🦀"),
    ("nvarchar(3000)", "N'wide'", "wide"),
    ("nvarchar(max)", "N''", "\"\""),
    ("binary(2)", "0x00FF", "0x00FF"),
    ("varbinary(max)", "0x010200", "0x010200"),
    ("date", "'0001-01-01'", "0001-01-01"),
    ("time(3)", "'23:59:59.999'", "23:59:59.999"),
    ("time", "'01:02:03.123456'", "01:02:03.123456"),
    ("smalldatetime", "'2079-06-06T23:59:00'", "2079-06-06T23:59:00"),
    ("datetime", "'1753-01-01T00:00:00.997'", "1753-01-01T00:00:00.997"),
    ("datetime2(0)", "'9999-12-31T23:59:59'", "9999-12-31T23:59:59"),
    ("datetime2", "'1969-12-31T23:59:59.999999'", "1969-12-31T23:59:59.999999"),
    ("datetimeoffset(3)", "'2024-05-01T00:00:00.125+05:30'", "2024-04-30T18:30:00.125Z"),
    ("uniqueidentifier", "'00112233-4455-6677-8899-aabbccddeeff'", "00112233-4455-6677-8899-aabbccddeeff"),
    ("xml", "N'<a>é</a>'", "<a>é</a>"),
    ("hierarchyid", "'/1/2/'", "/1/2/"),
    ("geography", POINT, POINT),
    ("sql_variant", "N'any'", "any"),
];
/// POINT (1 2) in the system 4326.
const POINT: &str = "0xE6100000010C0000000000000040000000000000F03F";

pub fn listed(each: impl Fn(usize, &(&str, &str, &str)) -> String, between: &str) -> String {
    SAMPLES.iter().enumerate().map(|(at, sample)| each(at, sample)).collect::<Vec<_>>().join(between)
}

fn create(site: &Site, table: &str) {
    site.sql(&format!(
        "CREATE TABLE {table} (id int PRIMARY KEY, {})",
        listed(|at, own| format!("c{at} {}", own.0), ", ")
    ));
}

/// With a row of the samples and a row of NULLs in `t`.
pub fn sampled(make: Make) -> Site {
    let site = Site::new(make);
    create(&site, "t");
    site.sql(&format!(
        "INSERT INTO t VALUES (1, {}); INSERT INTO t (id) VALUES (2)",
        listed(|_, own| own.1.into(), ", ")
    ));
    site
}

#[track_caller]
fn assert_same(site: &Site, copy: &str) {
    let comparable = |at, own: &(&str, &str, &str)| match own.0 {
        "xml" | "sql_variant" => format!("CAST(c{at} AS nvarchar(max))"),
        "geography" => format!("CAST(c{at} AS varbinary(max))"),
        _ => format!("c{at}"),
    };
    let all = listed(comparable, ", ");
    let all = all.replace("AS nvarchar(max))", "AS nvarchar(max)) COLLATE Latin1_General_100_BIN2");
    assert_eq!(site.sql(&format!("SELECT id, {all} FROM t EXCEPT SELECT id, {all} FROM {copy}")), "", "in {copy}");
}

#[test]
fn freetds_reads_every_type_from_the_test_server() {
    // It takes in a hierarchyid and a geography, but prints nothing for them unless they are NULL.
    let shown = "1|1|255|-32768|2147483647|-9007199254740993|1.5|0.10000000000000001|\
        -9999999999999999999999999999.9999999999|0.000000001|922337203685477.5807|-214748.3648|\
        ab|café|plain|漢字x|🦀|wide||00ff|010200|\
        Jan  1 1 12:00:00:AM|Jan  1 1900 11:59:59:999PM|Jan  1 1900 01:02:03:1234560AM|Jun  6 2079 11:59:00:000PM|\
        Jan  1 1753 12:00:00:997AM|Dec 31 9999 11:59:59:PM|Dec 31 1969 11:59:59:9999990PM|May  1 2024 12:00:00:125AM|\
        00112233-4455-6677-8899-AABBCCDDEEFF|<a>é</a>|any";
    assert_eq!(
        sampled(make).sql("SELECT * FROM t ORDER BY id"),
        format!("{shown}\n2{}", "|NULL".repeat(SAMPLES.len()))
    );
}

pub fn every_type_survives_between_two_servers(make: Make) {
    let site = sampled(make);
    create(&site, "bound");
    let query = format!("INSERT INTO bound VALUES (:id, {})", listed(|at, _| format!(":c{at}"), ", "));
    let destinations = format!("[{{connection: db, table: made}}, {{connection: db, query: '{query}'}}]");
    site.run(&format!("source: {{connection: db, table: t}}\ndestinations: {destinations}")).ok();
    ["made", "bound"].iter().for_each(|copy| assert_same(&site, copy));

    // A table of one column takes the direct way, if its type has one.
    let narrow = SAMPLES.iter().enumerate().filter(|(_, own)| !["xml", "geography", "sql_variant"].contains(&own.0));
    let (sets, checks): (String, Vec<_>) = narrow
        .map(|(at, _)| {
            let ends =
                format!("source: {{connection: db, table: t}}, destination: {{connection: db, table: only{at}}}");
            let check = format!("SELECT c{at} FROM t EXCEPT SELECT c{at} FROM only{at}");
            (format!("  - {{{ends}, steps: [{{select: [c{at}]}}]}}\n"), check)
        })
        .unzip();
    site.run(&format!("sets:\n{sets}")).ok();
    assert_eq!(site.sql(&checks.join(";\n")), "");
}

pub fn every_type_is_read_as_its_like(make: Make) {
    let site = sampled(make);
    let read = |source: &str| {
        site.run(&format!(
            "source: {{connection: db, {source}}}\ndestinations: [{{file: t.csv}}, {{file: t.parquet}}]"
        ))
        .ok();
        site.read("t.csv").lines().nth(1).unwrap().to_owned()
    };
    // With a hierarchyid, a query cannot have an order.
    let without_paths = |text: String| text.replace("c30, ", "").replace("/1/2/,", "");
    let (names, expected) = (listed(|at, _| format!("c{at}"), ", "), listed(|_, own| own.2.into(), ","));
    let query = format!("query: 'WITH q AS (SELECT * FROM t) SELECT {} FROM q ORDER BY id'", without_paths(names));
    assert_eq!(read(&query), without_paths(expected.clone()));
    assert_eq!(read("query: SELECT c30 FROM t WHERE id = 1"), "/1/2/");
    assert_eq!(read("table: t"), format!("1,{expected}"));
    let uuid = "import pyarrow.parquet as p; print(p.read_table('t.parquet')['c28'][0].value.as_py().hex())";
    assert_eq!(site.python(uuid), "00112233445566778899aabbccddeeff\n");
    for format in ["csv", "parquet"] {
        create(&site, &format!("of_{format}"));
        site.run(&format!("source: {{file: t.{format}}}\ndestination: {{connection: db, table: of_{format}}}")).ok();
        assert_same(&site, &format!("of_{format}"));
    }
}

pub fn a_seventh_digit_is_a_truncation_elsewhere(make: Make) {
    let site = Site::new(make);
    site.sql(
        "CREATE TABLE t (id int, a datetimeoffset(7), b datetime2(7), c time(7));
         INSERT INTO t VALUES (1, '2024-05-01 10:00:00.1234567 +05:30', '9999-12-31 23:59:59.9999999', '00:00:00.0000001'),
                              (2, '2024-05-01 10:00:00.1234560 -00:30', '2024-05-01 10:00:00', '10:00:00')",
    );
    site.run("source: {connection: db, table: t}\ndestination: {connection: db, table: u}").ok();
    assert_eq!(site.sql("SELECT * FROM t EXCEPT SELECT * FROM u"), "");
    assert_eq!(site.sql("SELECT DATEPART(TZOFFSET, a) FROM u ORDER BY id"), "330\n-30");
    let job = "source: {connection: db, table: t}\nerrors: {file: bad.csv}\ndestination: {file: out.csv}";
    assert_eq!(site.run(job).ok().balance(), [2, 1, 0]);
    assert_eq!(site.read("out.csv"), "id,a,b,c\n2,2024-05-01T10:30:00.123456Z,2024-05-01T10:00:00,10:00:00\n");
    assert!(site.read("bad.csv").contains("10:00:00.1234567+05:30"));
    assert!(
        site.rowpump("explain job.yaml")
            .ok()
            .stdout
            .contains("a seventh digit is a truncation, and its offset is lost")
    );
}

pub fn what_a_column_would_change_is_refused(make: Make) {
    let cases = [
        ("datetime", "2024-01-01 00:00:00.003", "2024-01-01 00:00:00.002", "would be rounded"),
        ("datetime", "1753-01-01 00:00:00.007", "1752-12-31 00:00:00", "out of range"),
        ("smalldatetime", "2024-01-01 00:01:00", "2024-01-01 00:01:30", "would be rounded"),
        ("date", "0001-01-01", "0000-12-31", "out of range"),
        ("tinyint", "200", "-1", "out of range"),
        ("smallmoney", "214748.3647", "214748.3648", "out of range"),
        ("float", "1.5", "NaN", "out of range"),
        ("real", "1.5", "-inf", "out of range"),
        ("nvarchar(2)", "🦀", "a🦀", "too long"),
        ("varchar(9) COLLATE Latin1_General_CI_AS", "café", "漢", "cannot be kept"),
        ("varbinary(1)", "0x01", "0x0102", "too long"),
        ("xml", "<a/>", "<a>", "cannot be kept"),
        ("int NOT NULL", "1", "", "NULL"),
    ];
    let site = Site::new(make);
    for (at, (declared, good, bad, cause)) in cases.into_iter().enumerate() {
        site.sql(&format!("CREATE TABLE t{at} (id int, v {declared})"));
        site.write("in.csv", format!("id,v\n1,{good}\n2,{bad}\n3,{good}\n"));
        let ends =
            format!("source: {{file: in.csv, columns: {{v: text}}}}\ndestination: {{connection: db, table: t{at}}}");
        let outcome = site.run(&format!("{ends}\nerrors: {{file: bad.csv}}")).ok();
        assert_eq!((outcome.balance(), site.tally(&format!("t{at}"))), ([3, 1, 0], "2|2|4".into()), "{declared}");
        assert!(site.read("bad.csv").contains(cause) && !outcome.stderr.contains("ERROR"), "{}", site.read("bad.csv"));
    }
}

pub fn new_columns_keep_any_text_exactly(make: Make) {
    let site = Site::new(make);
    site.write("in.csv", "k,v\na,🦀🦀\nA,x\n\"b\\\nc\",y\n");
    let source = "source: {file: in.csv, columns: {v: varchar(2)}}";
    site.run(&format!("{source}\ndestination: {{connection: db, table: t, write: upsert, keys: [k]}}")).ok();
    assert_eq!(site.sql("SELECT count(*) FROM t; SELECT v FROM t WHERE k = 'a'"), "3\n🦀🦀");
    let source = "source: {connection: db, table: t, where: 'k = ${k}'}";
    assert_eq!(
        site.run(&format!("params: {{k: \"b\\\\\\nc\"}}\n{source}\ndestination: {{file: out.csv}}")).ok().balance(),
        [1, 0, 0]
    );
}
