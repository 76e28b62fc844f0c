//! The binary log of MariaDB, or of MySQL if `ROWPUMP_TEST_MYSQL` is `mysql`.

use std::sync::atomic::{AtomicU64, Ordering};

use rand::prelude::*;

use super::logs::{Pair, each_mode_gives_a_folder_each_change_once, follow_under_kills, logged};
use crate::databases::mysql::types::{MARIADB_TYPES, Sample, TYPES};
use crate::databases::mysql::{is_mariadb, make_logged as make, make_logged_apart, make_without_load_data};
use crate::databases::{Make, Site};
use crate::harness::{Outcome, eventually};

log_conformance!(make);

/// Those whose form in the log has more to it than a query shows.
const STORED_TYPES: [Sample; 21] = [
    ("smallint", "-32768", "32767"),
    ("mediumint unsigned", "8388608", "16777215"),
    ("bigint", "-9223372036854775808", "-1"),
    ("decimal(10,0)", "0", "-1000000000"),
    ("decimal(9,9)", "0", "-0.5"),
    ("decimal(50,2) zerofill", "0", "12.5"),
    ("time", "'-838:59:59'", "'00:00:00'"),
    ("time(1)", "'-01:00:00.9'", "'23:59:59.9'"),
    ("time(4)", "'-00:00:01.0001'", "'-25:00:00'"),
    ("time(6)", "'-838:59:58.999999'", "'-00:00:00.000001'"),
    ("datetime(6)", "'0001-01-01 00:00:00.000001'", "'1969-12-31 23:59:59.999999'"),
    ("timestamp NULL", "'1970-01-01 08:00:01'", "'2024-03-10 02:30:00'"),
    ("timestamp(1) NULL", "'2024-03-10 02:30:00.9'", "'2024-03-10 02:30:00'"),
    ("char(255) CHARACTER SET utf8mb4", "'a  '", "repeat('🦀', 255)"),
    ("char(3) CHARACTER SET utf32", "'a '", "'🦀'"),
    ("varchar(300) CHARACTER SET latin1", "_latin1 x'8081ff'", "repeat('é', 300)"),
    ("tinytext CHARACTER SET gbk", r"'\~'", "'漢字'"),
    ("enum('', 'a\\b', '🦀', 'why?') CHARACTER SET utf8mb4", "'a\\b'", "'🦀'"),
    ("set('é', 'b', 'c', 'd', 'e', 'f', 'g', 'h', 'i') CHARACTER SET latin1", "'é,i'", "'h'"),
    (
        "json",
        r#"'{"bb": [1, -70000, 18446744073709551615, 1.0, 1e14, 1e15, 1.5e-7, 1e-16, 1234567890123456.7, -0.0], "c": {}, "": "\u0001/\"", "aaa": [true, null]}'"#,
        "json_array(repeat('x', 70000), json_object('k', repeat('y', 70000)), 70000)",
    ),
    (
        "json",
        "json_array(CAST(1.5 AS decimal(5,3)), DATE '2024-01-02', TIME '-01:02:03', TIMESTAMP '2024-01-02 03:04:05.6')",
        "'\"\"'",
    ),
];
const MARIADB_STORED_TYPES: [Sample; 3] = [
    ("uuid", "'123e4567-e89b-12d3-a456-426655440000'", "'123e4567-e89b-42d3-a456-000000000000'"),
    ("inet6", "'::ffff:192.0.2.1'", "'2001:db8::'"),
    ("inet4", "'0.0.0.0'", "'192.0.2.0'"),
];
const MYSQL_STORED_TYPES: [Sample; 2] = [
    ("json", "json_array(x'00ff', CAST(repeat(x'00ff', 60) AS binary))", "'7'"),
    ("vector(2)", "string_to_vector('[1, 2]')", "string_to_vector('[0]')"),
];

const AS_STATEMENTS: &str = "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ; SET binlog_format = STATEMENT";

/// A pair whose `things` has been copied.
fn followed(make: Make) -> Pair {
    let pair = Pair::new(make);
    pair.numbers("things", 3);
    follow_things(&pair).ok();
    pair
}

fn follow_things(pair: &Pair) -> Outcome {
    pair.run("source: {connection: db, table: things, cdc: {}}\ndestination: {connection: copy, table: things, write: apply}")
}

#[test]
fn all_five_modes() {
    let pair = Pair::new(make);
    pair.numbers("things", 2);
    each_mode_gives_a_folder_each_change_once(&pair);
}

#[test]
fn a_value_from_the_log_is_the_value_from_a_copy() {
    let own =
        if is_mariadb() { [&MARIADB_TYPES[..], &MARIADB_STORED_TYPES].concat() } else { MYSQL_STORED_TYPES.into() };
    let (site, types) = (Site::new(make), [&TYPES[..], &STORED_TYPES, &own].concat());
    let each = |part: &dyn Fn(usize, &Sample) -> String| {
        types.iter().enumerate().map(|(at, own)| part(at, own)).collect::<Vec<_>>().join(", ")
    };
    site.sql(&format!(
        "CREATE TABLE t (id integer, {}, twice integer AS (id * 2), long_twice text AS (concat(id, id)) STORED)",
        each(&|at, own| format!("c{at} {}", own.0))
    ));
    let set = |name: &str, more: &str| {
        format!(
            "- {{source: {{connection: db, table: t, cdc: {{}}, {more}}}, steps: [{{drop: [__$start_lsn, __$seqval]}}], destination: {{file: {name}/, format: jsonl}}}}\n"
        )
    };
    let as_text = format!("columns: {{{}}}", each(&|at, _| format!("c{at}: text")));
    site.write("job.yaml", site.job(&format!("sets:\n{}{}", set("typed", "on_error: ignore"), set("texts", &as_text))));
    let insert = format!(
        "INSERT INTO t VALUES (1, {}, DEFAULT, DEFAULT), (2, {}, DEFAULT, DEFAULT); INSERT INTO t (id) VALUES (3)",
        each(&|_, own| own.1.into()),
        each(&|_, own| own.2.into())
    );
    for change in [&insert, "DELETE FROM t", &insert] {
        site.sql(change);
        Outcome::from(site.command("run job.yaml").env("TZ", "America/New_York").output().unwrap()).ok();
    }
    for folder in ["typed", "texts"] {
        let files = site.tree().into_iter().filter(|file| file.starts_with(folder) && file.ends_with("jsonl"));
        let lines: String = files.map(|file| site.read(&file)).collect();
        let rows: Vec<serde_json::Value> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert_eq!(rows.len(), 9);
        for (row, copied) in rows.iter().zip(rows[..3].iter().cycle()) {
            for (name, value) in copied.as_object().unwrap().iter().filter(|(name, _)| *name != "__$operation") {
                assert!(
                    row[name] == *value,
                    "{folder}, {name}: {:.300} for {:.300}",
                    row[name].to_string(),
                    value.to_string()
                );
            }
        }
    }
}

#[test]
fn only_what_has_committed_is_told() {
    let pair = followed(make);
    // With a temporary table in it, a transaction is logged with the rows that it has taken back.
    pair.sql(
        "BEGIN; INSERT INTO things VALUES (4, 'kept'); SAVEPOINT `a``b`; DELETE FROM things; SAVEPOINT c; CREATE TEMPORARY TABLE one (a int);
         ROLLBACK TO `A``b`; INSERT INTO things VALUES (5, 'kept'); COMMIT;
         BEGIN; DELETE FROM things; CREATE TEMPORARY TABLE two (a int); ROLLBACK;
         XA START 'one'; DELETE FROM things WHERE id = 1; XA END 'one'; XA COMMIT 'one' ONE PHASE;
         CREATE TEMPORARY TABLE things (a int); TRUNCATE things; DROP TABLE things",
    );
    assert_eq!(follow_things(&pair).ok().balance(), [3, 0, 0]);
    pair.assert_equal("things");
}

#[test]
fn columns_are_followed_wherever_they_are_added() {
    let pair = followed(make);
    let long_key = if is_mariadb() {
        "ALTER TABLE things ADD long_one text UNIQUE"
    } else {
        "ALTER TABLE things ADD INDEX ((id * 2))"
    };
    let steps = [
        "ALTER TABLE things ADD a integer FIRST; INSERT INTO things VALUES (1, 4, 'x');
         ALTER TABLE things ADD (z integer, y integer), ADD b integer AFTER a, ADD INDEX (name); INSERT INTO things VALUES (1, 2, 5, 'y', 3, 4)",
        "ALTER TABLE things ADD filled integer DEFAULT 7 AFTER id; ALTER TABLE things ALTER filled DROP DEFAULT",
        long_key,
        "UPDATE things SET a = 8 WHERE id = 1; ALTER TABLE things ADD last bigint; UPDATE things SET last = 9 WHERE id = 2; OPTIMIZE TABLE things",
    ];
    for step in steps {
        pair.sql(step);
        follow_things(&pair).ok();
    }
    let rows = "SELECT id, name, a, b, y, z, filled, last FROM things ORDER BY id";
    assert_eq!(pair.copy.sql(rows), pair.sql(rows));
}

#[test]
fn what_the_log_does_not_tell_stops_the_job_before_damage() {
    let cases = [
        (format!("{AS_STATEMENTS}; UPDATE things SET name = 'x'"), "binlog_format"),
        ("SET binlog_row_image = MINIMAL; UPDATE things SET name = 'x'".into(), "binlog_row_image"),
        ("XA START 'two'; DELETE FROM things; XA END 'two'; XA PREPARE 'two'; XA COMMIT 'two'".into(), "XA"),
        ("CREATE TABLE other LIKE things; RENAME TABLE things TO old, other TO things".into(), "RENAME TABLE"),
        ("CREATE TABLE other LIKE things; DROP TABLE things; CREATE TABLE things LIKE other".into(), "DROP TABLE"),
        (
            "ALTER TABLE things PARTITION BY HASH (id) PARTITIONS 2; ALTER TABLE things TRUNCATE PARTITION p0".into(),
            "TRUNCATE",
        ),
        ("ALTER TABLE things DROP name; ALTER TABLE things ADD name varchar(40)".into(), "DROP name"),
        ("ALTER TABLE things MODIFY name varchar(40) FIRST".into(), "has moved"),
        (
            "SET sql_log_bin = 0; ALTER TABLE things ADD a integer; SET sql_log_bin = 1; DELETE FROM things".into(),
            "other columns",
        ),
    ];
    for (change, words) in cases {
        let pair = followed(make);
        pair.sql(&format!("INSERT INTO things VALUES (4, 'before'); {change}"));
        follow_things(&pair).exits(1, &["things", words, "rowpump cdc reset"]);
        assert_eq!(pair.copy.sql("SELECT count(*) FROM things"), "3", "{change}");
    }
    let pair = followed(make);
    pair.sql(&format!(
        "CREATE TABLE others LIKE things; XA START 'x'; INSERT INTO others VALUES (1, ''); XA END 'x'; XA PREPARE 'x'; XA COMMIT 'x';
         DELETE FROM things WHERE id = 1; {AS_STATEMENTS}; UPDATE others SET name = 'things'; DROP TABLE others"
    ));
    assert_eq!(follow_things(&pair).ok().balance(), [1, 0, 0]);
}

#[test]
fn a_partial_update_of_json_is_whole_or_is_refused() {
    let pair = Pair::new(make);
    pair.sql("CREATE TABLE things (id integer PRIMARY KEY, body json); INSERT INTO things VALUES (1, json_object('a', 1, 'b', repeat('x', 99)))");
    follow_things(&pair).ok();
    pair.sql("UPDATE things SET body = json_set(body, '$.a', 2)");
    follow_things(&pair).ok();
    pair.assert_equal("things");
    if !is_mariadb() {
        pair.sql("SET binlog_row_value_options = PARTIAL_JSON; UPDATE things SET body = json_set(body, '$.a', 3)");
        follow_things(&pair).exits(1, &["PARTIAL_JSON"]);
    }
}

#[test]
fn a_table_or_a_server_that_cannot_be_followed_is_refused() {
    let pair = Pair::new(make);
    pair.sql("CREATE TABLE things (id integer PRIMARY KEY, parent integer) ENGINE = MyISAM");
    follow_things(&pair).exits(1, &["not an InnoDB table"]);
    pair.sql(
        "CREATE TABLE parents (id integer PRIMARY KEY); INSERT INTO parents VALUES (1); ALTER TABLE things ENGINE = InnoDB;
         ALTER TABLE things ADD FOREIGN KEY (parent) REFERENCES parents (id) ON DELETE CASCADE; INSERT INTO things VALUES (1, 1)",
    );
    if pair.db.try_sql("SELECT @@innodb_native_foreign_keys").is_ok() {
        follow_things(&pair).ok();
        pair.sql("DELETE FROM parents");
        assert_eq!(follow_things(&pair).ok().balance(), [1, 0, 0]);
    } else {
        follow_things(&pair).exits(1, &["foreign keys", "RESTRICT"]);
    }
    let unlogged = Pair::new(make_without_load_data);
    unlogged.numbers("things", 1);
    follow_things(&unlogged).exits(1, &["log_bin = 'ON'"]);
}

/// All that changes the server as a whole.
#[test]
fn the_log_can_be_rotated_and_compressed_but_not_purged_or_reset() {
    // A view may lead to any table, so this stops every job that reads the server's log.
    let viewed = followed(make_logged_apart);
    viewed.sql(&format!("CREATE VIEW seen AS SELECT * FROM things; {AS_STATEMENTS}; DELETE FROM seen"));
    follow_things(&viewed).exits(1, &["things", "binlog_format", "rowpump cdc reset"]);
    assert_eq!(viewed.copy.sql("SELECT count(*) FROM things"), "3");

    let pair = followed(make_logged_apart);
    for (name, wrong, right) in [("binlog_format", "MIXED", "ROW"), ("binlog_row_image", "NOBLOB", "FULL")] {
        pair.sql(&format!("SET GLOBAL {name} = {wrong}"));
        follow_things(&pair).exits(1, &[&format!("{name} = '{right}'")]);
        pair.sql(&format!("SET GLOBAL {name} = {right}"));
    }
    let compress = if is_mariadb() {
        "log_bin_compress = 1, GLOBAL log_bin_compress_min_len = 10"
    } else {
        "binlog_transaction_compression = 1"
    };
    pair.sql(&format!("SET GLOBAL {compress}; FLUSH BINARY LOGS; DELETE FROM things WHERE id = 1"));
    for (checksum, id) in [("NONE", 4), ("CRC32", 5)] {
        pair.sql(&format!(
            "SET GLOBAL binlog_checksum = {checksum}; TRUNCATE TABLE things; INSERT INTO things VALUES ({id}, repeat('a', 40)), (9, repeat('a', 40));
             UPDATE things SET name = repeat('b', 40); DELETE FROM things WHERE id = 9; FLUSH BINARY LOGS"
        ));
        follow_things(&pair).ok();
        pair.assert_equal("things");
    }
    let last_file = || pair.sql("SHOW BINARY LOGS").lines().last().unwrap().split('|').next().unwrap().to_owned();
    let status = pair.rowpump("cdc status job.yaml --json").ok().json();
    assert!(status["sets"][0]["position"].as_str().unwrap().starts_with(&last_file()), "{status}");
    let lose = |words: &str| {
        follow_things(&pair).exits(1, &["no longer reaches back", words]);
        pair.rowpump("cdc reset job.yaml").ok();
        follow_things(&pair).ok();
        pair.assert_equal("things");
    };
    pair.sql("DELETE FROM things; FLUSH BINARY LOGS");
    let purge = format!("PURGE BINARY LOGS TO '{}'; SHOW BINARY LOGS", last_file());
    eventually("the purge", || (pair.sql(&purge).lines().count() == 1).then_some(()));
    lose("no longer has file");
    // The new file has the old one's name, and is longer.
    let reset = if is_mariadb() { "RESET MASTER" } else { "RESET BINARY LOGS AND GTIDS" };
    let number: u32 = last_file().rsplit('.').next().unwrap().parse().unwrap();
    pair.sql(&format!("DO sleep(1); {reset} TO {number}"));
    pair.numbers("filler", 20_000);
    lose("has been reset");
    if is_mariadb() {
        pair.sql("SET GLOBAL server_id = 2");
        lose("another log");
    }
}

#[test]
fn a_reader_needs_few_privileges() {
    let pair = Pair::new(make);
    pair.numbers("things", 3);
    let user = pair.sql("SELECT database()");
    let job = format!(
        "connections: {{db: '{}'}}\nsource: {{connection: db, table: things, cdc: {{}}}}\ndestination: {{file: out/}}",
        pair.db.url().replace("root@", &format!("{user}@"))
    );
    pair.sql(&format!("CREATE USER {user}@'127.0.0.1'; GRANT SELECT ON things TO {user}@'127.0.0.1'"));
    // MariaDB needs the last only once it has had XA transactions, as other tests see to.
    for privilege in ["REPLICATION CLIENT ON *.*", "REPLICATION SLAVE, LOCK TABLES ON *.*"] {
        pair.sandbox.run(&job).exits(1, &["denied"]);
        pair.sql(&format!("GRANT {privilege} TO {user}@'127.0.0.1'"));
    }
    pair.sandbox.run(&job).ok();
    pair.sql(&format!("REVOKE LOCK TABLES ON *.* FROM {user}@'127.0.0.1'; DELETE FROM things WHERE id = 2"));
    pair.sandbox.run(&job).ok();
    assert_eq!(logged(&pair, "out/"), "2,1,name 1 2,2,name 2 2,3,name 3 1,2,name 2");
}

/// Transfers as in pgbench, by several writers.
fn transfer(pair: &Pair, seeds: &AtomicU64) {
    let write = || {
        let mut random = StdRng::seed_from_u64(seeds.fetch_add(1, Ordering::Relaxed));
        let transfers = (0..40).map(|_| {
            let (account, branch, delta) = (random.random_range(1..=2000), random.random_range(1..=3), random.random_range(-999..999));
            format!(
                "BEGIN; UPDATE accounts SET balance = balance + {delta} WHERE id = {account}; UPDATE branches SET balance = balance + {delta} WHERE id = {branch};
                 INSERT INTO history (account, delta) VALUES ({account}, {delta}); {}; DO sleep(0.01);",
                if delta % 10 == 0 { "ROLLBACK" } else { "COMMIT" }
            )
        });
        // The lock for a copy can make a writer the victim of a deadlock.
        pair.db
            .try_sql(&transfers.collect::<String>())
            .map(drop)
            .unwrap_or_else(|error| assert!(error.contains("Deadlock"), "{error}"));
    };
    std::thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(write))));
}

fn bank() -> Pair {
    let pair = Pair::new(make);
    pair.numbers("accounts", 2000);
    pair.sql(
        "ALTER TABLE accounts ADD balance integer DEFAULT 0; CREATE TABLE branches (PRIMARY KEY (id)) SELECT * FROM accounts WHERE id <= 3;
         CREATE TABLE history (id {identity}, account integer, delta integer)",
    );
    pair
}

#[test]
fn a_copy_under_load_has_no_gap_and_no_repeat() {
    let (pair, seeds) = (bank(), AtomicU64::new(0));
    let job = |number: u32| {
        format!(
            "source: {{connection: db, table: history, cdc: {{}}}}\ndestination: {{connection: copy, table: history_{number}, write: append}}"
        )
    };
    std::thread::scope(|scope| {
        let writers = scope.spawn(|| (0..3).for_each(|_| transfer(&pair, &seeds)));
        (0..4).for_each(|number| drop(pair.run(&job(number)).ok()));
        writers.join().unwrap();
    });
    for number in 0..4 {
        pair.run(&job(number)).ok();
        assert_eq!(
            pair.copy.sql(&format!("SELECT id FROM history_{number} ORDER BY 1")),
            pair.sql("SELECT id FROM history ORDER BY 1")
        );
    }
}

#[test]
fn a_copy_ends_equal_under_load_whoever_is_killed() {
    let (pair, seeds) = (bank(), AtomicU64::new(0));
    // Only whole transactions keep these equal.
    let sums =
        "SELECT coalesce((SELECT sum(balance) FROM branches), 0) - (SELECT coalesce(sum(delta), 0) FROM history)";
    let sums = format!("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ; {sums}");
    let check = || pair.copy.try_sql(&sums).into_iter().for_each(|difference| assert_eq!(difference, "0"));
    follow_under_kills(&pair, &["accounts", "branches", "history"], || transfer(&pair, &seeds), check);
}
