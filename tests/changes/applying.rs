//! `write: apply`, to each kind of database.

use super::change_table;
use crate::databases::{Make, Site};
use crate::harness::Outcome;

fn apply(site: &Site, mode: &str, changes: &str, more: &str) -> Outcome {
    site.write("in.csv", changes);
    let source = format!("source: {{file: in.csv, cdc: {{mode: {mode}, keys: [id]}}}}");
    site.run(&format!(
        "{source}\ndestination: {{connection: db, table: things, write: apply{more}}}\nerrors: {{file: rejects.csv}}"
    ))
}

fn things(site: &Site) -> String {
    site.sql("SELECT * FROM things ORDER BY id").replace('\n', " ")
}

pub fn changes_take_effect_in_log_order_and_a_new_column_is_added(make: Make) {
    let site = Site::new(make);
    let changes = "__$start_lsn,__$seqval,__$operation,id,v,__$command_id\n\
                   0x02,0x05,4,1,r,3\n0x02,0x07,4,1,q,2\n0x02,0x09,4,1,p,1\n\
                   0x03,0x01,2,5,new,1\n0x03,0x01,1,5,old,1\n0x01,0x01,2,9007199254740992,a,1\n0x01,0x02,2,9007199254740993,b,1\n";
    for _again in 0..2 {
        assert_eq!(apply(&site, "all", changes, "").ok().balance(), [7, 0, 0]);
        assert_eq!(things(&site), "1|r 5|new 9007199254740992|a 9007199254740993|b");
    }
    apply(&site, "all", &change_table("v,c", "1,9007199254740992,, 1,9007199254740993,, 4,5,x,k"), "").ok();
    assert_eq!(things(&site), "1|r|NULL 5|x|k");
    apply(&site, "all", &change_table("w,c", "4,5,y,k"), "").exits(2, &["no column `w`"]);
}

pub fn a_row_whose_key_changes_keeps_the_tables_own_columns(make: Make) {
    let site = Site::new(make);
    site.sql("CREATE TABLE things (id integer PRIMARY KEY, v varchar(9), note varchar(9)); INSERT INTO things VALUES (1, 'a', 'ours')");
    let changes = "__$start_lsn,__$seqval,__$operation,id,v\n0x01,0x01,1,1,a\n0x01,0x01,2,9,b\n0x02,0x01,2,1,c\n";
    apply(&site, "all", changes.trim_end_matches("0x02,0x01,2,1,c\n"), "").ok();
    apply(&site, "all", changes, "").ok();
    assert_eq!(things(&site), "1|c|NULL 9|b|ours");
}

pub fn rows_can_trade_unique_values(make: Make) {
    for mode in ["all", "net"] {
        let site = Site::new(make);
        site.sql("CREATE TABLE things (id integer PRIMARY KEY, v varchar(9) UNIQUE); INSERT INTO things VALUES (1, 'a'), (2, 'b'), (3, 'c')");
        apply(&site, mode, &change_table("v", "4,1,spare 4,2,a 4,1,b 1,3,c 2,4,c"), "").ok();
        assert_eq!(things(&site), "1|b 2|a 4|c", "{mode}");
    }
}

pub fn foreign_keys_hold_throughout(make: Make) {
    for mode in ["all", "net"] {
        let site = Site::new(make);
        site.sql(
            "CREATE TABLE parents (id integer PRIMARY KEY, name varchar(9) UNIQUE);
             CREATE TABLE things (id integer PRIMARY KEY, parent integer, FOREIGN KEY (parent) REFERENCES parents (id));
             INSERT INTO parents VALUES (1, 'a'), (2, 'b'); INSERT INTO things VALUES (10, 1), (20, 2)",
        );
        // Parent 3 can have its name only once parent 1 is gone, which must first lose its child.
        let heading = "__$start_lsn,__$seqval,__$operation,id";
        site.write("parents.csv", format!("{heading},name\n2,1,1,1,a\n3,1,2,3,a\n6,1,1,2,b\n"));
        site.write("things.csv", format!("{heading},parent\n1,1,4,10,2\n4,1,2,30,3\n5,1,1,10,2\n5,2,4,20,3\n"));
        let set = |table: &str| {
            format!(
                "- {{source: {{file: {table}.csv, cdc: {{mode: {mode}, keys: [id]}}}}, destination: {{connection: db, table: {table}, write: apply}}}}\n"
            )
        };
        site.run(&format!("sets:\n{}{}", set("things"), set("parents"))).ok();
        assert_eq!([things(&site), site.sql("SELECT * FROM parents")], ["20|3 30|3", "3|a"], "{mode}");
    }
}

pub fn a_refused_change_fails_the_job_unless_its_destination_says_otherwise(make: Make) {
    let site = Site::new(make);
    site.sql(
        "CREATE TABLE things (id integer PRIMARY KEY, v integer CHECK (v < 100)); INSERT INTO things VALUES (1, 1)",
    );
    let changes = change_table("v", "2,2,2 4,1,500 2,3,3 7,3,3 4,2,4");
    apply(&site, "all", &changes.replace(",7,", ",4,"), "").exits(1, &["`things`", "in.csv"]);
    assert_eq!(things(&site), "1|1");
    assert_eq!(apply(&site, "all", &changes, ", on_error: redirect").ok().balance(), [5, 2, 0]);
    assert_eq!(things(&site), "1|1 2|4 3|3");
    assert!(site.read("rejects.csv").contains("'7' is not an operation"));
}

pub fn keys_that_the_database_takes_for_one_keep_their_order(make: Make) {
    let site = Site::new(make);
    site.sql("CREATE TABLE things (id varchar(9) PRIMARY KEY, v integer); CREATE TABLE others (id varchar(9), FOREIGN KEY (id) REFERENCES things (id))");
    site.sql("INSERT INTO things VALUES ('a', 1), ('b', 1)");
    apply(&site, "all", &change_table("v", "1,a,1 2,A,2 4,b,3"), "").ok();
    assert_eq!(things(&site), "A|2 b|3");
}

/// With this many, the changes that later ones supersede are looked for first.
#[test]
fn many_changes_to_few_keys_leave_the_last_of_each() {
    let site = Site::new(crate::databases::postgres::make);
    site.sql("CREATE TABLE things (id integer PRIMARY KEY, v integer UNIQUE)");
    let lines: String =
        (0..70_000).map(|turn| format!("{},{},{turn} ", if turn % 7 == 0 { 1 } else { 4 }, turn % 100)).collect();
    apply(&site, "all", &change_table("v", &lines), "").ok();
    let left = (69_900..70_000).filter(|turn| turn % 7 != 0).map(|turn| format!("{}|{turn}", turn % 100));
    assert_eq!(things(&site), left.collect::<Vec<_>>().join(" "));
}

macro_rules! applying {
    ($($database:ident),*) => {
        $(mod $database {
            for_database!(crate::databases::$database::make, applying:
                changes_take_effect_in_log_order_and_a_new_column_is_added,
                a_row_whose_key_changes_keeps_the_tables_own_columns,
                rows_can_trade_unique_values,
                foreign_keys_hold_throughout,
                a_refused_change_fails_the_job_unless_its_destination_says_otherwise,
                keys_that_the_database_takes_for_one_keep_their_order
            );
        })*
    };
}

applying!(postgres, mysql, sqlite, sqlserver);
