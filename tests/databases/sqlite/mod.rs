//! SQLite.

mod types;

use std::path::PathBuf;
use std::process::Command;

use super::Database;
use crate::harness::Sandbox;

struct Sqlite(PathBuf);

pub fn make(sandbox: &Sandbox) -> Box<dyn Database> {
    Box::new(Sqlite(sandbox.path("test.db")))
}

impl Database for Sqlite {
    fn url(&self) -> String {
        format!("sqlite:{}", self.0.display())
    }

    fn client(&self) -> Command {
        let mut client = Command::new("sqlite3");
        client
            .args(["-batch", "-bail", "-init", "/dev/null", "-nullvalue", "NULL", "-cmd", ".timeout 30000"])
            .arg(&self.0);
        client
    }

    fn words(&self) -> &'static [(&'static str, &'static str)] {
        &[
            ("{timestamp}", "datetime"),
            ("{double}", "real"),
            ("{binary}", "blob"),
            ("{text}", "text"),
            ("{identity}", "integer PRIMARY KEY"),
        ]
    }

    fn tables(&self) -> String {
        self.sql("SELECT name FROM sqlite_schema WHERE type = 'table' ORDER BY 1")
    }
}

conformance!(make);

#[test]
fn a_deferred_foreign_key_fails_the_job_and_leaves_no_lock() {
    let site = super::Site::new(make);
    site.sql("CREATE TABLE parents (id integer PRIMARY KEY); CREATE TABLE things (id integer REFERENCES parents DEFERRABLE INITIALLY DEFERRED)");
    site.write("in.csv", "id\n1\n");
    site.run("source: {file: in.csv}\ndestination: {connection: db, table: things}").exits(1, &["FOREIGN KEY"]);
    assert_eq!(site.tally("things"), "0|0|0");
}
