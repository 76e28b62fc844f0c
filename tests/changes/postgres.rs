//! PostgreSQL's log.

use super::logs::{Pair, each_mode_gives_a_folder_each_change_once, follow_under_kills, logged};
use crate::databases::postgres::make;
use crate::harness::{Outcome, Process, eventually};

log_conformance!(make);

/// Text that cannot be packed, and so is stored apart from its row.
const LARGE: &str = "(SELECT string_agg(md5(random()::text), '') FROM generate_series(1, 640))";
const OWN_SLOT: &str = "FROM pg_replication_slots WHERE database = current_database()";

#[test]
fn all_five_modes() {
    let pair = Pair::new(make);
    pair.numbers("things", 2);
    pair.replicate("mode: all_with_old_values").exits(1, &["ALTER TABLE things REPLICA IDENTITY FULL"]);
    pair.sql("ALTER TABLE things REPLICA IDENTITY FULL");
    each_mode_gives_a_folder_each_change_once(&pair);
}

#[test]
fn a_value_from_the_log_is_the_value_from_a_copy() {
    let pair = Pair::new(make);
    pair.sql(
        "CREATE TYPE mood AS ENUM ('calm', 'cross'); CREATE DOMAIN code AS varchar(4);
         CREATE TABLE things (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), flag boolean, small smallint, exact numeric(32,12),
             wide numeric, ratio real, padded char(3), bytes bytea, day date, clock time, wall timestamp, instant timestamptz,
             span interval, document jsonb, numbers integer[], moods mood[], feeling mood, short code, address inet, rights aclitem,
             twice integer GENERATED ALWAYS AS (small * 2) STORED)",
    );
    let insert = r"INSERT INTO things VALUES (DEFAULT, true, -1, 12345678901234567890.123456789012, 1e-140, 0.1, 'a', '\x00ff',
        '2024-03-10', '23:59:59.999999', '2024-03-10 02:30', '2024-03-10 02:30+05:30', '1 mon 2 sec', '[1.50]', '{1,NULL}', '{calm}',
        'cross', 'é', '192.0.2.1/24', 'postgres=r/postgres'); INSERT INTO things DEFAULT VALUES";
    let job = "sets:
  - {source: {connection: db, table: things, cdc: {}}, destination: {connection: copy, table: things, write: apply}}
  - source: {connection: db, table: things, cdc: {}, columns: {instant: text}}
    steps: [{drop: [__$start_lsn, __$seqval, id]}]
    destination: {file: out/, format: jsonl}";
    for _copied_and_logged in 0..2 {
        pair.sql(insert);
        pair.run(job).ok();
    }
    let rows = pair.rows("out/");
    let rows: Vec<&str> = rows.lines().collect();
    assert_eq!((rows.len(), &rows[1..3]), (5, &rows[3..]));
    pair.sql("ALTER TABLE things DROP twice; UPDATE things SET exact = 'NaN', day = 'infinity', wall = '-infinity', numbers = '{{1},{2}}'");
    pair.run(job.split("\n  - source").next().unwrap()).ok();
    pair.assert_equal("things");
}

#[test]
fn large_values_that_have_not_changed_are_kept() {
    for mode in ["mode: all", "mode: net"] {
        let pair = Pair::new(make);
        pair.sql(&format!("CREATE TABLE things (id integer PRIMARY KEY, v text, a text, b text); INSERT INTO things VALUES (1, 'v', {LARGE}, {LARGE})"));
        let steps = [
            String::new(),
            "UPDATE things SET v = 'w'".into(),
            format!("UPDATE things SET a = {LARGE}; UPDATE things SET b = {LARGE}; UPDATE things SET v = 'x'"),
            format!(
                "UPDATE things SET id = 9; INSERT INTO things VALUES (1, 'new', {LARGE}); UPDATE things SET id = 12 WHERE id = 9; UPDATE things SET v = 'y'"
            ),
            format!(
                "INSERT INTO things VALUES (2, 'brief', {LARGE}); UPDATE things SET id = 3 WHERE id = 2; UPDATE things SET a = NULL WHERE id = 12"
            ),
        ];
        for step in steps {
            pair.sql(&step);
            pair.replicate(mode).ok();
            assert!(pair.is_equal("things"), "{mode}: {step}");
        }
    }
}

#[test]
fn whatever_else_needs_a_value_that_the_log_lacks_says_so() {
    let pair = Pair::new(make);
    pair.sql(&format!("CREATE TABLE things (id integer PRIMARY KEY, v text, body text); INSERT INTO things VALUES (1, 'v', {LARGE}), (2, 'v', '')"));
    let apply = |table: &str| format!("destination: {{connection: copy, table: {table}, write: apply}}");
    let jobs = [
        ("file", "destination: {file: out/}".to_owned(), Some("`body`")),
        ("derive", format!("steps: [{{derive: {{size: length(body)}}}}]\n{}", apply("derived")), Some("`body`")),
        ("filter", format!("steps: [{{filter: v <> 'x'}}]\n{}", apply("filtered")), Some("`v`")),
        ("drop", "steps: [{drop: [body]}]\ndestination: {file: small/}".into(), None),
        (
            "rename",
            format!(
                "steps: [{{rename: {{body: text}}}}, {{derive: {{v: upper(v)}}}}, {{select: [text, id, v]}}]\n{}",
                apply("renamed")
            ),
            None,
        ),
    ];
    let run = |name: &str, rest: &str| {
        pair.run(&format!("name: {name}\nsource: {{connection: db, table: things, cdc: {{}}}}\n{rest}"))
    };
    jobs.iter().for_each(|(name, rest, _)| drop(run(name, rest).ok()));
    pair.sql("UPDATE things SET v = 'w' WHERE id = 1; DELETE FROM things WHERE id = 2");
    for (name, rest, lacking) in &jobs {
        match lacking {
            Some(column) => run(name, rest).exits(1, &[column, "REPLICA IDENTITY FULL"]),
            None => run(name, rest).ok(),
        };
    }
    assert_eq!(pair.copy.sql("SELECT id, v, text FROM renamed"), pair.sql("SELECT id, upper(v), body FROM things"));
    assert_eq!(logged(&pair, "small/"), "2,1,v 2,2,v 4,1,w 1,2,");
}

#[test]
fn a_log_that_no_longer_reaches_back_is_an_error_until_it_is_reset() {
    let pair = Pair::new(make);
    pair.numbers("things", 3);
    let job = "source: {connection: db, table: things, cdc: {}}\ndestinations: [{connection: copy, table: things, write: apply}, {file: out/}]";
    let losses = [
        (
            format!("SELECT pg_replication_slot_advance(slot_name, pg_current_wal_lsn()) {OWN_SLOT}"),
            "has been moved on",
        ),
        (format!("SELECT pg_drop_replication_slot(slot_name) {OWN_SLOT}"), "is gone"),
        ("ALTER TABLE things RENAME TO old; CREATE TABLE things (LIKE old INCLUDING ALL)".into(), "made anew"),
    ];
    pair.run(job).ok();
    for ((loss, words), id) in losses.into_iter().zip(1..) {
        pair.sql(&format!("DELETE FROM things WHERE id = {id}"));
        eventually("the slot to be free", || pair.db.try_sql(&loss).ok());
        pair.run(job).exits(1, &["no longer reaches back", words, "rowpump cdc reset"]);
        assert!(pair.rowpump("cdc reset job.yaml --json").ok().json()["sets"][0]["position"].is_null());
        pair.run(job).ok();
        pair.assert_equal("things");
    }
    assert_eq!(logged(&pair, "out/"), "2,1,name 1 2,2,name 2 2,3,name 3 6,, 2,2,name 2 2,3,name 3 6,, 2,3,name 3 6,,");
    let status = &pair.rowpump("cdc status job.yaml --json").ok().json()["sets"][0];
    assert_eq!(
        format!("{}|{}", status["reader"], status["position"]).replace('"', ""),
        pair.sql(&format!("SELECT slot_name, confirmed_flush_lsn {OWN_SLOT}"))
    );
    pair.rowpump("cdc drop job.yaml").ok();
    assert_eq!(pair.sql(&format!("SELECT count(*) {OWN_SLOT} UNION SELECT count(*) FROM pg_publication")), "0");
}

#[test]
fn a_slot_keeps_up_while_only_other_tables_change() {
    let pair = Pair::new(make);
    pair.numbers("things", 1);
    pair.write("job.yaml", pair.replica("follow: true"));
    let _job = Process::start(&pair, &mut pair.command("run job.yaml"));
    eventually("the copy", || pair.is_equal("things").then_some(()));
    let end = pair.sql("CREATE TABLE others AS SELECT generate_series(1, 20000); SELECT pg_current_wal_lsn()");
    eventually("the slot to pass", || {
        (pair.sql(&format!("SELECT confirmed_flush_lsn >= '{end}' {OWN_SLOT}")) == "t").then_some(())
    });
}

#[test]
fn a_table_that_the_log_cannot_follow_is_refused_and_left_as_it_was() {
    let pair = Pair::new(make);
    pair.sql("CREATE TABLE things (v integer); INSERT INTO things VALUES (1)");
    pair.replicate("").exits(1, &["no primary key", "REPLICA IDENTITY FULL"]);
    pair.sql("UPDATE things SET v = 2; ALTER TABLE things REPLICA IDENTITY FULL");
    for command in ["check", "explain", "preview"] {
        pair.rowpump(&format!("{command} job.yaml")).ok();
    }
    assert_eq!(pair.sql(&format!("SELECT count(*) {OWN_SLOT}")), "0");
    pair.replicate("").ok();
    pair.sql("INSERT INTO things VALUES (2), (3)");
    pair.replicate("").ok();
    pair.assert_equal("things");
    pair.sql("ALTER TABLE things ALTER v TYPE bigint");
    pair.replicate("").exits(1, &["`v`", "from integer", "to bigint"]);
}

#[test]
fn a_copy_ends_equal_under_pgbench_whoever_is_killed() {
    let pair = Pair::new(make);
    let pgbench = |line: &str| {
        let mut pgbench = pair.program("pgbench");
        drop(Outcome::from(pgbench.args(line.split(' ')).arg(pair.db.url()).output().unwrap()).ok());
    };
    pgbench("--initialize --quiet --init-steps=dtGp");
    pair.sql(
        "DELETE FROM pgbench_accounts WHERE aid % 20 > 0; ALTER TABLE pgbench_history ADD id bigserial PRIMARY KEY",
    );
    // Only whole transactions keep these equal.
    let sums =
        "SELECT (SELECT sum(bbalance) FROM pgbench_branches) - (SELECT coalesce(sum(delta), 0) FROM pgbench_history)";
    let check = || pair.copy.try_sql(sums).into_iter().for_each(|difference| assert_eq!(difference, "0"));
    let tables = [
        "pgbench_accounts",
        "pgbench_branches",
        "pgbench_tellers",
        "(SELECT id, aid, delta, mtime FROM pgbench_history) AS own",
    ];
    follow_under_kills(&pair, &tables, || pgbench("--no-vacuum --client=3 --rate=200 --time=1"), check);
}

#[test]
fn each_run_keeps_its_changes_as_a_flight_output() {
    let pair = Pair::new(make);
    pair.numbers("things", 1);
    let job = "source: {connection: db, table: things, cdc: {}}\nsteps: [{select: [__$operation, id]}]\ndestination: {flight: log}";
    let changes = ["", "INSERT INTO things VALUES (2)", "", "DELETE FROM things WHERE id = 1"];
    let runs = changes.map(|change| {
        pair.sql(change);
        pair.run(job).ok().json()["id"].as_str().unwrap().to_owned()
    });
    let read = |run: &str| pair.rowpump(&format!("read {run}/log")).ok().stdout.replace("__$operation,id\n", "");
    assert_eq!(runs.map(|run| read(&run)), ["2,1\n", "2,2\n", "", "1,1\n"]);
    pair.rowpump("cdc reset job.yaml").ok();
    pair.run(job).ok();
    assert_eq!(read("job"), "6,\n2,2\n");
}

#[test]
fn a_column_that_is_renamed_in_the_copy_stops_the_job_until_it_is_back() {
    let pair = Pair::new(make);
    pair.numbers("things", 1);
    pair.write("job.yaml", pair.replica("follow: true"));
    let mut job = Process::start(&pair, &mut pair.command("run job.yaml"));
    eventually("the copy", || pair.is_equal("things").then_some(()));
    pair.copy.sql("ALTER TABLE things RENAME name TO title");
    pair.sql("INSERT INTO things VALUES (2, 'b')");
    assert!(job.wait().stderr.contains("no column `name`"));
    pair.copy.sql("ALTER TABLE things RENAME title TO name");
    assert_eq!(pair.replicate("").ok().balance(), [1, 0, 0]);
    pair.assert_equal("things");
}

#[test]
fn cascades_and_truncates_leave_what_they_left_in_the_source() {
    for mode in ["mode: all", "mode: net"] {
        let pair = Pair::new(make);
        let tables = "CREATE DOMAIN list AS integer[] NOT NULL; CREATE TABLE parents (id integer PRIMARY KEY);
            CREATE TABLE things (n integer, parent integer REFERENCES parents ON UPDATE CASCADE ON DELETE CASCADE DEFERRABLE INITIALLY DEFERRED,
                body text, numbers list, PRIMARY KEY (parent, n))";
        pair.copy.sql(tables);
        let steps = [
            format!(
                "{tables}; INSERT INTO parents VALUES (1); INSERT INTO things SELECT n, 1, {LARGE}, '{{1}}' FROM generate_series(1, 2) AS n"
            ),
            "DELETE FROM things WHERE n = 1; UPDATE parents SET id = 9".into(),
            "ALTER TABLE parents ADD u uuid DEFAULT gen_random_uuid(); ALTER TABLE parents ALTER u DROP DEFAULT".into(),
            "INSERT INTO things VALUES (3, 9, '', '{}'); TRUNCATE things; INSERT INTO things VALUES (4, 9, '', '{}')"
                .into(),
            "TRUNCATE parents CASCADE; INSERT INTO parents VALUES (2); TRUNCATE things".into(),
        ];
        for step in steps {
            pair.sql(&step);
            pair.replicate(mode).ok();
            assert!(pair.is_equal("parents") && pair.is_equal("things"), "{mode}: {step}");
        }
    }
}

#[test]
fn a_key_that_the_log_does_not_watch_is_followed_or_refused() {
    let pair = Pair::new(make);
    pair.sql(
        "CREATE TABLE keyless (id integer, v text); ALTER TABLE keyless REPLICA IDENTITY FULL; INSERT INTO keyless VALUES (1, 'a');
         CREATE TABLE things (id integer PRIMARY KEY, v text); INSERT INTO things VALUES (1, 'a');
         CREATE TABLE late (id integer PRIMARY KEY DEFERRABLE); ALTER TABLE late REPLICA IDENTITY FULL",
    );
    let run = |table: &str, steps: &str, key: &str| {
        let destination = format!("{{connection: copy, table: {table}, write: apply, keys: {key}}}");
        pair.run(&format!(
            "source: {{connection: db, table: {table}, cdc: {{}}}}\nsteps: [{steps}]\ndestination: {destination}"
        ))
    };
    let made = "{derive: {k: 'concat(v, id)'}}";
    run("late", "", "id").exits(1, &["deferrable key"]);
    run("things", "", "v").exits(2, &["`v` is a key of"]);
    run("things", made, "k").ok();
    run("keyless", "", "id").ok();
    pair.sql("UPDATE keyless SET v = 'b'; UPDATE keyless SET id = 2; DELETE FROM things");
    run("things", made, "k").exits(1, &["`k`", "REPLICA IDENTITY FULL"]);
    run("keyless", "", "id").ok();
    pair.assert_equal("keyless");
}
