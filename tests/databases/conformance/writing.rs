use crate::databases::{Make, Site, tally_of};

const CHECKED: &str = "CREATE TABLE t (id integer PRIMARY KEY, name varchar(40), CONSTRAINT not_500 CHECK (id <> 500))";

pub fn a_missing_table_is_made_with_its_key_and_its_nulls(make: Make) {
    let site = Site::new(make);
    site.sql(
        "CREATE TABLE t (b varchar(10), a integer, c integer NOT NULL, d integer, PRIMARY KEY (a, b));
         INSERT INTO t VALUES ('x', 1, 2, NULL), ('y', 1, 3, 4)",
    );
    site.rowpump(&format!("copy {0} {0} --table t --to-table u", site.db.url())).ok();
    assert_eq!(site.sql("SELECT * FROM u ORDER BY b"), "x|1|2|NULL\ny|1|3|4");
    for refused in ["('x', 1, 5, 5)", "('z', 1, NULL, 5)"] {
        assert!(site.db.try_sql(&format!("INSERT INTO u VALUES {refused}")).is_err(), "{refused}");
    }
    site.sql("INSERT INTO u VALUES ('x', 2, 5, NULL)");
    // Rows that may repeat their key get none.
    site.run("source: {connection: db, table: t}\nsteps: [{drop: [b]}]\ndestination: {connection: db, table: v}").ok();
    assert_eq!(site.sql("SELECT a FROM v"), "1\n1");
}

pub fn columns_meet_by_name_and_the_others_keep_their_defaults(make: Make) {
    let site = Site::new(make);
    site.sql("CREATE TABLE t (id {identity}, kind varchar(10) DEFAULT 'plain', name varchar(10) DEFAULT 'nobody')");
    site.write("in.csv", "NAME,Id\nAnn,7\n,41\n");
    assert_eq!(site.run("source: {file: in.csv}\ndestination: {connection: db, table: t}").ok().balance(), [2, 0, 0]);
    site.write("in.csv", "name\nBo\n");
    site.run("source: {file: in.csv}\ndestination: {connection: db, table: t}").ok();
    assert_eq!(site.sql("SELECT * FROM t ORDER BY id"), "7|plain|Ann\n41|plain|NULL\n42|plain|Bo");
}

pub fn replace_keeps_indexes_and_views(make: Make) {
    let site = Site::new(make);
    site.numbers("t", 10);
    site.sql("CREATE UNIQUE INDEX by_name ON t (name)");
    site.sql("CREATE VIEW v AS SELECT id FROM t");
    site.run(
        "source: {connection: db, table: t, where: id <= 3}\ndestination: {connection: db, table: t, write: replace}",
    )
    .ok();
    assert_eq!(site.tally("v"), tally_of(3));
    assert!(site.db.try_sql("INSERT INTO t VALUES (9, 'name 1')").is_err());
    site.write("in.csv", "id,name\n");
    site.run("source: {file: in.csv}\ndestination: {connection: db, table: t, write: replace}").ok();
    assert_eq!(site.tally("v"), tally_of(0));
}

pub fn upsert_lets_the_last_row_of_a_key_win(make: Make) {
    let site = Site::new(make);
    site.sql("CREATE TABLE t (id integer PRIMARY KEY, name varchar(9), kept integer DEFAULT 0); INSERT INTO t VALUES (1, 'a', 5), (2, 'b', 6)");
    let upsert = |rows: &str, more: &str| {
        site.write("in.csv", format!("id,name\n{rows}"));
        site.run(&format!("source: {{file: in.csv}}\nerrors: {{file: bad.csv}}\ndestination: {{connection: db, write: upsert, {more}}}"))
    };
    upsert("", "table: t").ok();
    assert_eq!(site.tally("t"), tally_of(2));
    assert_eq!(upsert("2,x\n3,y\n,no key\n3,z\n2,\n", "table: t").ok().balance(), [5, 1, 0]);
    assert_eq!(site.sql("SELECT * FROM t ORDER BY id"), "1|a|5\n2|NULL|6\n3|z|0");
    upsert("1,a\n", "table: u").exits(2, &["needs `keys`"]);
    upsert("1,a\n2,b\n", "table: u, keys: [name]").ok();
    upsert("3,b\n", "table: u").ok();
    assert_eq!(site.sql("SELECT * FROM u ORDER BY id"), "1|a\n3|b");
}

pub fn parents_are_written_before_their_children(make: Make) {
    let site = Site::new(make);
    site.sql(
        "CREATE TABLE parent (id integer PRIMARY KEY, name varchar(40));
         CREATE TABLE child (id integer, name varchar(40), FOREIGN KEY (id) REFERENCES parent (id) ON DELETE CASCADE)",
    );
    let set = |table: &str| {
        format!("  - {{source: {{file: in.csv}}, destination: {{connection: db, table: {table}, write: replace}}}}\n")
    };
    for rows in [20, 10] {
        site.numbers_file("in.csv", 1..=rows);
        site.run(&format!("sets:\n{}{}", set("child"), set("parent"))).ok();
        assert_eq!([site.tally("parent"), site.tally("child")], [tally_of(rows.into()), tally_of(rows.into())]);
    }
    site.run(&format!("sets:\n{}", set("parent"))).exits(1, &["cannot empty", "child", "upsert"]);
    assert_eq!(site.tally("child"), tally_of(10));
}

pub fn a_row_may_come_before_its_parent_in_one_table(make: Make) {
    let site = Site::new(make);
    site.sql("CREATE TABLE t (id integer PRIMARY KEY, boss integer, FOREIGN KEY (boss) REFERENCES t (id))");
    let rows: String = (1..40).map(|id| format!("{id},{}\n", id + 1)).collect();
    site.write("in.csv", format!("id,boss\n99,98\n{rows}40,\n"));
    for _ in 0..2 {
        let job =
            "source: {file: in.csv}\nerrors: {file: bad.csv}\ndestination: {connection: db, table: t, write: replace}";
        assert_eq!(site.run(job).ok().balance(), [41, 1, 0]);
        assert_eq!(site.tally("t"), tally_of(40));
    }
}

pub fn a_refused_row_is_an_error_row_and_the_others_arrive(make: Make) {
    let site = Site::new(make);
    site.sql(CHECKED);
    site.numbers_file("in.csv", 1..=1000);
    site.write("in.csv", site.read("in.csv") + "7,again\n");
    let job = "source: {file: in.csv}\ndestination: {connection: db, table: t}\n";
    site.run(job).exits(1, &["step `t`", "in.csv, line 501", "not_500"]);
    site.run(&format!("{job}errors: {{file: bad.csv}}\nmax_errors: 1")).exits(1, &["max_errors"]);
    assert_eq!(site.tally("t"), tally_of(0));
    site.write("job.yaml", site.job(&format!("{job}errors: {{file: bad.csv}}")));
    assert_eq!(site.rowpump("run job.yaml --json --split-size 2KB").ok().balance(), [1001, 2, 0]);
    assert_eq!(site.tally("t"), "999|999|500000");
    assert_eq!(site.sql("SELECT name FROM t WHERE id = 7"), "name 7");
    let rejects = site.read("bad.csv");
    assert!(["not_500", "in.csv:501", "in.csv:1002", "again"].iter().all(|word| rejects.contains(word)), "{rejects}");
    site.rowpump("run job.yaml").exits(1, &["1001 rows were rejected and none delivered"]);
}

pub fn refused_rows_can_go_to_steps_and_tables(make: Make) {
    let site = Site::new(make);
    site.sql(CHECKED);
    site.write("in.csv", "id,name\n1,a\n500,b\nx,c\n");
    let job = "
source: {file: in.csv, columns: {id: integer}}
errors: {connection: db, table: rejects}
destinations:
  - {connection: db, table: t}
  - {from: t.errors, connection: db, table: refused}";
    site.run(job).ok();
    assert_eq!(site.sql("SELECT id, name, error_code FROM refused"), "500|b|10");
    assert_eq!(site.sql("SELECT location, error_code FROM rejects"), "in.csv:4|2");
    site.run(&format!("{job}\nmax_errors: 2")).exits(1, &["max_errors"]);
    assert_eq!([site.tally("t"), site.tally("refused")], ["1|1|1", "1|1|500"]);
    assert_eq!(site.sql("SELECT count(*) FROM rejects"), "2");
}

pub fn a_failed_job_changes_no_table(make: Make) {
    let site = Site::new(make);
    site.numbers("kept", 3);
    site.sql(CHECKED);
    site.numbers_file("in.csv", 1..=600);
    let job = "
source: {file: in.csv}
destinations:
  - {connection: db, table: kept, write: replace}
  - {connection: db, table: fresh}
  - {connection: db, table: t}
  - {file: out.csv}";
    site.run(job).exits(1, &["not_500"]);
    assert_eq!([site.tally("kept"), site.tally("t")], [tally_of(3), tally_of(0)]);
    assert_eq!(site.db.tables().replace("rowpump_commits\n", ""), "kept\nt");
    assert!(!site.path("out.csv").exists() && !site.has_staging());
}

pub fn sql_before_and_after_is_in_the_transaction(make: Make) {
    let site = Site::new(make);
    site.numbers("t", 5);
    site.sql("CREATE TABLE totals (n integer CHECK (n < 10))");
    let load = |ids, before: &str| {
        site.numbers_file("in.csv", ids);
        let after = "[DELETE FROM totals, 'INSERT INTO totals SELECT count(*) FROM t']";
        site.run(&format!("params: {{from: 3}}\nsource: {{file: in.csv}}\ndestination:\n  connection: db\n  table: t\n  before_sql: {before}\n  after_sql: {after}"))
    };
    load(3..=8, "DELETE FROM t WHERE id >= ${from}").ok();
    load(3..=12, "DELETE FROM t WHERE id >= ${from}").exits(1, &["after_sql"]);
    load(3..=4, "DELETE FROM t; COMMIT").exits(2, &["COMMIT would end the job's transaction"]);
    load(3..=4, "DELETE FROM t; END").exits(2, &["END would end"]);
    assert_eq!([site.tally("t"), site.sql("SELECT n FROM totals")], [tally_of(8), "8".into()]);
}

pub fn odd_names_stay_names(make: Make) {
    let site = Site::new(make);
    let rows = "select,a b,\"x\"\"]`'); DROP TABLE t; --\",naïve ?:x\n1,2,3,4\n";
    site.write("in.csv", rows);
    let table = r#"'"it''s.a ""table"" `]"'"#;
    for _ in 0..2 {
        site.run(&format!(
            "source: {{file: in.csv}}\ndestination: {{connection: db, table: {table}, write: upsert, keys: [select]}}"
        ))
        .ok();
    }
    site.run(&format!("source: {{connection: db, table: {table}}}\ndestination: {{file: out.csv}}")).ok();
    assert_eq!(site.read("out.csv"), rows);
}
