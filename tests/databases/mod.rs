//! Databases as sources and destinations. Each is looked at through its own makers' client.

#[macro_use]
mod conformance;

mod across;
pub mod mysql;
pub mod postgres;
mod server;
pub mod sqlite;
pub mod sqlserver;

use std::io::Write;
use std::ops::Deref;
use std::process::{Command, Stdio};

use crate::harness::{Outcome, Sandbox};

/// An empty database that is a test's own.
pub trait Database: Send + Sync {
    fn url(&self) -> String;

    /// Takes statements on standard input, and prints rows with `|` or a tab between values and `NULL` for NULL.
    fn client(&self) -> Command;

    /// How it spells `{timestamp}` (to the microsecond), `{double}`, `{binary}`, `{text}` (any Unicode, compared
    /// exactly), `{identity}` (an integer key that fills itself) and `{begin}`.
    fn words(&self) -> &'static [(&'static str, &'static str)];

    fn text_literal(&self, text: &str) -> String {
        format!("'{}'", text.replace('\'', "''"))
    }

    fn bytes_literal(&self, bytes: &[u8]) -> String {
        format!("x'{}'", hex(bytes))
    }

    /// What makes a table's rows be spread over several pages, as far as its statistics go.
    fn analyse(&self, _table: &str) {}

    /// The names of all its tables, in order.
    fn tables(&self) -> String;

    /// The rows, each on a line, with `|` between values.
    #[track_caller]
    fn sql(&self, statements: &str) -> String {
        self.try_sql(statements).unwrap_or_else(|error| panic!("{error}\nin: {:.2000}", statements))
    }

    fn try_sql(&self, statements: &str) -> Result<String, String> {
        let statements = self.words().iter().fold(statements.to_owned(), |sql, (word, own)| sql.replace(word, own));
        let mut client =
            self.client().stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        client.stdin.take().unwrap().write_all(format!("{statements};\n").as_bytes()).ok();
        let outcome = Outcome::from(client.wait_with_output().unwrap());
        if outcome.code == Some(0) { Ok(outcome.stdout.trim_end().replace('\t', "|")) } else { Err(outcome.stderr) }
    }
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Makes a database, whose files, if it has any, go in the sandbox.
pub type Make = fn(&Sandbox) -> Box<dyn Database>;

/// A folder to run in, and a database that its jobs call `db`.
pub struct Site {
    pub sandbox: Sandbox,
    pub db: Box<dyn Database>,
}

impl Deref for Site {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Site {
    pub fn new(make: Make) -> Self {
        let sandbox = Sandbox::new();
        Self { db: make(&sandbox), sandbox }
    }

    #[track_caller]
    pub fn sql(&self, statements: &str) -> String {
        self.db.sql(statements)
    }

    pub fn job(&self, text: &str) -> String {
        format!("connections:\n  db: {}\n{text}", self.db.url())
    }

    pub fn run(&self, text: &str) -> Outcome {
        self.sandbox.run(&self.job(text))
    }

    /// A table of `id` from 1 up, and `name`.
    pub fn numbers(&self, table: &str, rows: u32) {
        self.sql(&format!("CREATE TABLE {table} (id integer PRIMARY KEY, name varchar(40))"));
        let values: Vec<String> = (1..=rows).map(|id| format!("({id}, 'name {id}')")).collect();
        let inserts: Vec<String> =
            values.chunks(1000).map(|part| format!("INSERT INTO {table} VALUES {}", part.join(","))).collect();
        self.sql(&inserts.join(";\n"));
        self.db.analyse(table);
    }

    /// The same rows as a file.
    pub fn numbers_file(&self, name: &str, ids: std::ops::RangeInclusive<u32>) {
        self.write(name, format!("id,name\n{}", ids.map(|id| format!("{id},name {id}\n")).collect::<String>()));
    }

    /// How many rows a table has, how many different ids, and their sum.
    #[track_caller]
    pub fn tally(&self, table: &str) -> String {
        self.sql(&format!("SELECT count(*), count(DISTINCT id), coalesce(sum(id), 0) FROM {table}"))
    }
}

/// What [`Site::tally`] gives for the ids from 1 to `rows`.
pub fn tally_of(rows: u64) -> String {
    format!("{rows}|{rows}|{}", rows * (rows + 1) / 2)
}
