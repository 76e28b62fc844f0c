//! SQL Server's change tables. The test server captures only when it is told to, so that its lag shows.

use super::logs::{Pair, logged};
use crate::databases::sqlserver::types::{listed, sampled};
use crate::databases::sqlserver::{make, make_with_snapshots};
use crate::databases::{Make, Site};
use crate::harness::{Process, eventually};

const SCAN: &str = "EXEC sys.sp_cdc_scan";

fn enable(site: &Site, table: &str, more: &str) {
    site.sql(&format!(
        "EXEC sys.sp_cdc_enable_table @source_schema = N'dbo', @source_name = N'{table}', @role_name = NULL{more}"
    ));
}

/// A pair whose `things` is captured.
fn captured(make: Make, rows: u32) -> Pair {
    let pair = Pair::new(make);
    pair.numbers("things", rows);
    pair.sql("EXEC sys.sp_cdc_enable_db");
    enable(&pair, "things", "");
    pair
}

/// Runs the command that an error advises.
fn heed(pair: &Pair, words: &[&str]) {
    let error = pair.replicate("").exits(1, words).stderr;
    let command = error.lines().find_map(|line| line.split_once("; run ")).unwrap().1;
    pair.sql(command.split(", and ").next().unwrap());
}

fn to_folder(cdc: &str) -> String {
    format!("source: {{connection: db, table: things, cdc: {{{cdc}}}}}\ndestination: {{file: out/}}")
}

#[test]
fn a_table_without_capture_is_told_how_to_have_it() {
    let pair = Pair::new(make);
    pair.numbers("things", 3);
    heed(&pair, &["EXEC sys.sp_cdc_enable_db"]);
    heed(&pair, &["EXEC sys.sp_cdc_enable_table @source_schema = N'dbo', @source_name = N'things'"]);
    assert_eq!(pair.replicate("").ok().balance(), [3, 0, 0]);
}

#[test]
fn a_copy_is_handed_over_exactly_however_far_behind_the_capture_is() {
    for make in [make, make_with_snapshots] {
        let pair = captured(make, 1);
        pair.sql(&format!(
            "INSERT INTO things VALUES (2, 'captured'); {SCAN}; INSERT INTO things VALUES (3, 'not yet')"
        ));
        pair.run(&to_folder("")).ok();
        pair.sql("DELETE FROM things WHERE id = 3");
        assert_eq!(pair.run(&to_folder("")).ok().balance(), [0, 0, 0]);
        pair.sql(SCAN);
        for _again in 0..2 {
            pair.run(&to_folder("")).ok();
            assert_eq!(logged(&pair, "out/"), "2,1,name 1 2,2,captured 2,3,not yet 1,3,not yet");
        }
    }
}

#[test]
fn changes_come_in_the_order_of_their_commands_and_a_moved_row_is_one_change() {
    let pair = captured(make, 2);
    let job = to_folder("mode: all_with_old_values, initial_load: false");
    pair.run(&job).ok();
    pair.replicate("mode: net").ok();
    pair.sql(&format!(
        "BEGIN TRANSACTION; UPDATE things SET name = 'p' WHERE id = 1; UPDATE things SET name = 'q' WHERE id = 1;
         DELETE FROM things WHERE id = 2; INSERT INTO things VALUES (2, 'r'); UPDATE things SET id = 9 WHERE id = 1; COMMIT;
         BEGIN TRANSACTION; DELETE FROM things; ROLLBACK; {SCAN}"
    ));
    pair.run(&job).ok();
    assert_eq!(logged(&pair, "out/"), "3,1,name 1 4,1,p 3,1,p 4,1,q 1,2,name 2 2,2,r 1,1,q 2,9,q");
    let rows = pair.rows("out/");
    let seqvals: Vec<_> = rows.lines().skip(5).map(|line| line.split(',').nth(1)).collect();
    assert!(seqvals[0] < seqvals[1] && seqvals[2] == seqvals[3], "{rows}");
    pair.replicate("mode: net").ok();
    pair.assert_equal("things");
}

#[test]
fn a_long_value_that_an_update_has_left_alone_is_in_its_old_row() {
    let pair = Pair::new(make);
    let fillers: String = (1..=8).map(|at| format!("c{at} int, ")).collect();
    pair.sql(&format!(
        "CREATE TABLE things (id int PRIMARY KEY, {fillers} body nvarchar(max)); INSERT INTO things (id, body) VALUES (1, 'long'); EXEC sys.sp_cdc_enable_db"
    ));
    enable(&pair, "things", "");
    let job = to_folder("mode: all_with_old_values, initial_load: false");
    pair.run(&job).ok();
    pair.sql(&format!(
        "UPDATE things SET c1 = 1; UPDATE things SET body = NULL; UPDATE things SET body = 'new'; {SCAN}"
    ));
    pair.run(&job).ok();
    let rows = pair.rows("out/");
    let rows = rows
        .lines()
        .skip(1)
        .map(|line| line.split(',').collect::<Vec<_>>())
        .map(|own| [own[2], own[3], own[13]].join(","));
    assert_eq!(
        rows.collect::<Vec<_>>().join(" "),
        "3,0x0002,long 4,0x0002,long 3,0x0200,long 4,0x0200, 3,0x0200, 4,0x0200,new"
    );
}

#[test]
fn a_value_from_a_change_table_is_the_value_from_a_copy() {
    let site = sampled(make);
    site.sql("EXEC sys.sp_cdc_enable_db");
    enable(&site, "t", "");
    let set = |name: &str, more: &str| {
        format!(
            "- {{source: {{connection: db, table: t, cdc: {{}}{more}}}, steps: [{{drop: [__$start_lsn, __$seqval]}}], destination: {{file: {name}/}}}}\n"
        )
    };
    let job = format!(
        "sets:\n{}{}",
        set("typed", ""),
        set("texts", &format!(", columns: {{{}}}", listed(|at, _| format!("c{at}: text"), ", ")))
    );
    site.run(&job).ok();
    site.sql(&format!("DELETE FROM t; {SCAN}"));
    site.run(&job).ok();
    for rows in ["typed/", "texts/"].map(|folder| site.rows(folder)) {
        let rows: Vec<&str> = rows.lines().map(|line| line.split_once(',').unwrap().1).collect();
        assert_eq!((rows.len(), &rows[1..3]), (5, &rows[3..]));
    }
}

#[test]
fn a_new_column_is_taken_from_a_second_instance() {
    let pair = captured(make_with_snapshots, 3);
    pair.replicate("").ok();
    pair.sql(&format!("DELETE FROM things WHERE id = 1; ALTER TABLE things ADD c int; UPDATE things SET name = 'early', c = 1 WHERE id = 2; {SCAN}"));
    heed(&pair, &["lacks the new column `c`", "@capture_instance = N'dbo_things_2'"]);
    pair.sql("INSERT INTO things VALUES (4, 'in both', 2)");
    // It waits for the capture to come as far as its copy of the new column.
    let mut job = Process::start(&pair, &mut pair.command("run job.yaml --json"));
    eventually("the changes", || pair.db.try_sql(SCAN).ok().filter(|_| pair.is_equal("things")));
    assert_eq!(job.wait().ok().balance(), [5, 0, 0]);
    pair.sql(&format!(
        "EXEC sys.sp_cdc_disable_table @source_schema = N'dbo', @source_name = N'things', @capture_instance = N'dbo_things';
         UPDATE things SET c = 3 WHERE id = 3; {SCAN}"
    ));
    assert_eq!(pair.replicate("").ok().balance(), [1, 0, 0]);
    pair.assert_equal("things");
}

#[test]
fn columns_that_are_computed_or_were_not_asked_for_are_left_out() {
    let pair = Pair::new(make);
    pair.sql("CREATE TABLE things (id int PRIMARY KEY, twice AS (id * 2), name varchar(9), secret int); EXEC sys.sp_cdc_enable_db");
    enable(&pair, "things", ", @captured_column_list = N'id, twice, name'");
    for id in [1, 2] {
        pair.sql(&format!("INSERT INTO things (id, name, secret) VALUES ({id}, 'a', 7); {SCAN}"));
        pair.run(&to_folder("")).ok();
    }
    assert_eq!(logged(&pair, "out/"), "2,1,a 2,2,a");
}

#[test]
fn changes_that_have_been_cleaned_up_are_an_error_until_the_job_is_reset() {
    let pair = captured(make, 3);
    pair.replicate("").ok();
    pair.sql(&format!(
        "DELETE FROM things WHERE id = 1; {SCAN}; DECLARE @mark binary(10) = sys.fn_cdc_get_max_lsn();
         EXEC sys.sp_cdc_cleanup_change_table @capture_instance = N'dbo_things', @low_water_mark = @mark"
    ));
    pair.replicate("").exits(1, &["no longer reaches back", "cleaned up", "rowpump cdc reset"]);
    pair.rowpump("cdc reset job.yaml").ok();
    pair.replicate("").ok();
    pair.assert_equal("things");
}

#[test]
fn a_job_follows_several_tables() {
    let pair = captured(make_with_snapshots, 2);
    pair.sql("CREATE TABLE parts (id int PRIMARY KEY, thing int REFERENCES things (id))");
    enable(&pair, "parts", "");
    pair.write("job.yaml", pair.replica("follow: true"));
    let _job = Process::start(&pair, &mut pair.command("run job.yaml"));
    for change in [
        "",
        "INSERT INTO things VALUES (3, 'c'); INSERT INTO parts VALUES (1, 3);",
        "DELETE FROM parts; DELETE FROM things;",
    ] {
        pair.sql(&format!("BEGIN TRANSACTION; {change} COMMIT; {SCAN}"));
        eventually("the changes", || (pair.is_equal("things") && pair.is_equal("parts")).then_some(()));
    }
}
