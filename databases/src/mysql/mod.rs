//! MySQL and MariaDB. Rows come by prepared statements, and go by LOAD DATA if the server allows that.

mod binlog;
mod catalog;
mod connection;
mod decode;
mod encode;
mod insert;
mod queries;
mod read;
mod types;
mod write;

use mysql_async::consts::ColumnType;
use mysql_async::prelude::Queryable;
use mysql_async::{Row, Value};
use rowpump_job::{Error, Result};

use self::connection::Connection;
use crate::dialect::{Dialect, STANDARD_SAVEPOINT, Syntax, Traits, standard_limit};
use crate::endpoint::Server;
use crate::session::{Answer, Link, Outcome, Session};

static DIALECT: Dialect = Dialect {
    name: "mysql",
    quotes: ['`', '`'],
    literal,
    placeholder: |_| queries::PLACEHOLDER.into(),
    limit: standard_limit,
    syntax: Syntax { backslash_escapes: true, hash_comments: true, postgres_strings: false, bracket_names: false },
    begin: "BEGIN",
    savepoint: STANDARD_SAVEPOINT,
    empty: "DELETE FROM",
    special_words: &[],
    traits: Traits { ddl_commits: true, has_one_writer: false, has_instants: false, is_loosely_typed: false },
};

/// They make statements mean the same on any server. Only in UTC is each time of a TIMESTAMP one instant.
/// The timeouts are the longest that every server takes. MariaDB alone reads `/*M!`, and MySQL alone `/*!80003`.
const SETTINGS: &str = "\
    SET NAMES utf8mb4; \
    SET sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,ERROR_FOR_DIVISION_BY_ZERO,NO_ENGINE_SUBSTITUTION', \
        time_zone = '+00:00', autocommit = 1, completion_type = 0, foreign_key_checks = 1, unique_checks = 1, \
        sql_notes = 1, sql_safe_updates = 0, sql_auto_is_null = 0, sql_select_limit = 18446744073709551615, \
        default_storage_engine = InnoDB, default_tmp_storage_engine = InnoDB, \
        wait_timeout = 2147483, net_read_timeout = 2147483, net_write_timeout = 2147483 \
        /*M! , idle_transaction_timeout = 0, idle_readonly_transaction_timeout = 0, idle_write_transaction_timeout = 0 */ \
        /*!80003 , information_schema_stats_expiry = 0 */; \
    SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ; \
    SELECT version(), @@local_infile, @@max_allowed_packet";

/// A session that has been ended keeps its tag until it has rolled back.
const TAKE_OVER_SECONDS: u32 = 600;

/// What a backslash means depends on the `sql_mode`, which users' SQL can change.
fn literal(text: &str) -> String {
    match text.contains(['\\', '\0']) {
        true => format!("_utf8mb4 X'{}'", hex::encode(text)),
        false => format!("'{}'", text.replace('\'', "''")),
    }
}

struct MySql {
    connection: Connection,
    server: Server,
    is_mariadb: bool,
    allows_load_data: bool,
    /// The most bytes that the server takes at once.
    packet_bytes: usize,
    /// The statements that PREPARE has named, by their numbers.
    prepared: Vec<String>,
    binlog: binlog::Memory,
}

pub fn connect(server: &Server) -> Result<Box<dyn Session>> {
    Ok(Box::new(MySql::connect(server)?))
}

impl MySql {
    fn connect(server: &Server) -> Result<Self> {
        let mut connection = Connection::open(server)?;
        let found = ask(&mut connection, SETTINGS)?.pop().unwrap_or(Answer(Vec::new()));
        Ok(Self {
            connection,
            server: server.clone(),
            is_mariadb: found.text(0).contains("MariaDB"),
            allows_load_data: found.is_true(1),
            packet_bytes: found.number(2).ok_or_else(|| Error::environment("it does not give its settings"))?,
            prepared: Vec::new(),
            binlog: Default::default(),
        })
    }

    fn companion(&self) -> Result<Self> {
        Self::connect(&self.server)
    }

    /// Takes a lock of the server's that lasts as long as the session, and says whether that was had in time.
    fn lock(&mut self, name: &str, seconds: u32) -> Result<bool> {
        Ok(self.ask_one(&format!("SELECT get_lock({}, {seconds})", literal(name)))?.is_true(0))
    }
}

fn ask(connection: &mut Connection, sql: &str) -> Outcome<Vec<Answer>> {
    let rows = connection.wait(async |client| {
        let (mut results, mut rows) = (client.query_iter(sql).await?, Vec::new());
        while !results.is_empty() {
            results.for_each(|row| rows.push(row)).await?;
        }
        // This is where a later statement's failure shows.
        results.drop_result().await.map(|()| rows)
    })?;
    Ok(rows.into_iter().map(answer).collect::<Result<_>>()?)
}

/// Only a cursor's value can be of a type that the text protocol does not spell exactly.
fn answer(row: Row) -> Result<Answer> {
    let text = |(column, value): (&mysql_async::Column, Option<Value>)| {
        let Some(Value::Bytes(bytes)) = value else { return Ok(None) };
        let is_inexact = matches!(column.column_type(), ColumnType::MYSQL_TYPE_FLOAT | ColumnType::MYSQL_TYPE_BIT)
            || (column.character_set() == types::BINARY_CHARACTER_SET && std::str::from_utf8(&bytes).is_err());
        match is_inexact {
            true => Err(Error::invalid("a FLOAT, a BIT or bytes cannot be the column of `incremental`")),
            false => Ok(Some(String::from_utf8_lossy(&bytes).into_owned())),
        }
    };
    row.columns().iter().zip(row.unwrap_raw()).map(text).collect::<Result<_>>().map(Answer)
}

impl Link for MySql {
    fn dialect(&self) -> &'static Dialect {
        &DIALECT
    }

    fn ask(&mut self, sql: &str) -> Outcome<Vec<Answer>> {
        ask(&mut self.connection, sql)
    }

    fn run(&mut self, sql: &str) -> Outcome<()> {
        self.connection.wait(async |client| client.query_drop(sql).await)
    }

    /// A session that is winding up gets to finish, since it may have tables to drop that it has made.
    fn take_over(&mut self, tag: &str) -> Result<()> {
        for _ in 0..TAKE_OVER_SECONDS {
            if self.lock(tag, 1)? {
                return Ok(());
            }
            let holder = self.ask_one(&format!(
                "SELECT holder FROM (SELECT is_used_lock({}) AS holder) AS own WHERE NOT EXISTS ( \
                     SELECT 1 FROM information_schema.processlist \
                     WHERE id = holder AND (info = 'ROLLBACK' OR info LIKE 'DROP TABLE %'))",
                literal(tag)
            ))?;
            if let Some(holder) = holder.number::<u64>(0) {
                // It may have ended meanwhile.
                self.run(&format!("KILL {holder}")).ok();
            }
        }
        Err(Error::passing("an earlier session of the job has not ended"))
    }
}
