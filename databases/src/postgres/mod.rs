//! PostgreSQL. Rows go both ways by COPY, in binary if their types allow.

mod catalog;
mod decode;
mod encode;
mod log;
mod login;
mod numeric;
mod pgoutput;
mod read;
mod shadows;
mod wire;
mod write;

use fallible_iterator::FallibleIterator;
use postgres_protocol::message::backend::Message;
use postgres_protocol::message::frontend;
use rowpump_job::{Error, Result};

use self::wire::{Heard, Wire, lost, request};
use crate::dialect::{Dialect, STANDARD_SAVEPOINT, Syntax, Traits, standard_limit};
use crate::endpoint::Server;
use crate::session::{Answer, Link, Outcome, Session};

static DIALECT: Dialect = Dialect {
    name: "postgres",
    quotes: ['"', '"'],
    literal,
    placeholder: |number| format!("${number}"),
    limit: standard_limit,
    syntax: Syntax { postgres_strings: true, backslash_escapes: false, hash_comments: false, bracket_names: false },
    begin: "BEGIN",
    savepoint: STANDARD_SAVEPOINT,
    empty: "TRUNCATE",
    special_words: &["NaN", "infinity", "-infinity", "24:00:00"],
    traits: Traits { ddl_commits: false, has_one_writer: false, has_instants: true, is_loosely_typed: false },
};

/// The first four make text mean the same on any server. The zone is left, since defaults and triggers go by it.
const SETTINGS: &str = "SET DateStyle = ISO; SET IntervalStyle = postgres; SET extra_float_digits = 3; \
                        SET bytea_output = hex; SET idle_in_transaction_session_timeout = 0";
/// From 1970 to 2000, where its dates and times begin.
const EPOCH_DAYS: i32 = 10_957;
const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * 86_400_000_000;

fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', r"\\").replace('\'', "''").replace('\0', r"\000"))
}

struct Postgres {
    wire: Wire,
    /// Each is named by its place here.
    prepared: Vec<String>,
    server: Server,
    tag: String,
    /// Where it has left off reading a slot.
    tail: Option<Box<pgoutput::Tail>>,
}

pub fn connect(server: &Server) -> Result<Box<dyn Session>> {
    Ok(Box::new(Postgres::connect(server)?))
}

impl Postgres {
    fn connect(server: &Server) -> Result<Self> {
        Self::connect_with(server, &[])
    }

    fn connect_with(server: &Server, options: &[(&str, &str)]) -> Result<Self> {
        let wire = login::log_in(server, options)?;
        let mut session = Self { wire, prepared: Vec::new(), server: server.clone(), tag: String::new(), tail: None };
        session.run(SETTINGS)?;
        Ok(session)
    }

    /// For requests whose answers only say that all is well.
    fn send(&mut self, requests: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Outcome<()> {
        self.wire.exchange(requests, None, |_| Ok(true))
    }
}

impl Link for Postgres {
    fn dialect(&self) -> &'static Dialect {
        &DIALECT
    }

    fn ask(&mut self, sql: &str) -> Outcome<Vec<Answer>> {
        let mut answers = Vec::new();
        self.wire.exchange([request(|bytes| frontend::query(sql, bytes))?], None, |heard| {
            match heard {
                Heard::Message(Message::DataRow(row)) => {
                    let text = |range| String::from_utf8_lossy(&row.buffer()[range]).into_owned();
                    answers.push(Answer(row.ranges().map(|range| Ok(range.map(text))).collect().map_err(lost)?));
                }
                Heard::Message(Message::CopyInResponse(_)) => {
                    return Err(Error::invalid("there are no rows for this COPY").into());
                }
                _ => {}
            }
            Ok(true)
        })?;
        Ok(answers)
    }

    fn take_over(&mut self, tag: &str) -> Result<()> {
        self.tag = literal(tag);
        Ok(self.run(&format!(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity \
             WHERE application_name = {0} AND datname = current_database() AND usename = session_user; \
             SET application_name = {0}",
            self.tag
        ))?)
    }
}
