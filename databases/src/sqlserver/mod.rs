//! SQL Server 2016 and later, and Azure SQL.

mod catalog;
mod cdc;
mod connection;
mod decode;
mod encode;
mod read;
mod stage;
mod ticks;
mod types;
mod write;

use std::time::Duration;

use futures::TryStreamExt;
use rowpump_connector::Bookmark;
use rowpump_job::{Error, ErrorKind, Result};
use tiberius::{ColumnData, Row};
use tokio::runtime::Runtime;

use self::connection::Client;
use crate::blocking;
use crate::dialect::{Dialect, Syntax, Traits};
use crate::endpoint::Server;
use crate::session::{Answer, Failure, Link, Outcome, Session};

/// Some errors end the transaction or leave it unable to commit. Within a second one, COMMIT would commit nothing.
macro_rules! in_transaction {
    ($then:literal) => {
        concat!(
            "IF @@TRANCOUNT <> 1 OR XACT_STATE() <> 1 ",
            "THROW 50000, N'the transaction has ended, or another has begun within it', 1",
            $then
        )
    };
}

const CHECK_TRANSACTION: &str = in_transaction!("");

static DIALECT: Dialect = Dialect {
    name: "sqlserver",
    quotes: ['[', ']'],
    literal,
    placeholder,
    limit: |rows| [format!("TOP ({rows}) "), String::new()],
    syntax: Syntax { bracket_names: true, backslash_escapes: false, hash_comments: false, postgres_strings: false },
    begin: "BEGIN TRANSACTION",
    // Going back to a savepoint uses it up, and the next time would go to an earlier one of the same name.
    savepoint: [
        "SAVE TRANSACTION rowpump",
        CHECK_TRANSACTION,
        in_transaction!("; ROLLBACK TRANSACTION rowpump; SAVE TRANSACTION rowpump"),
    ],
    empty: "TRUNCATE TABLE",
    special_words: &[],
    traits: Traits { ddl_commits: false, has_one_writer: false, has_instants: true, is_loosely_typed: false },
};

/// Whatever the server's defaults are: a value that does not fit is an error, which ends only its own statement.
const SETTINGS: &str = "SET ANSI_NULLS, ANSI_NULL_DFLT_ON, ANSI_PADDING, ANSI_WARNINGS, ARITHABORT, \
                        CONCAT_NULL_YIELDS_NULL, QUOTED_IDENTIFIER ON; SET NOCOUNT ON; SET XACT_ABORT OFF; \
                        SET IMPLICIT_TRANSACTIONS OFF; SET NUMERIC_ROUNDABORT OFF; SET TEXTSIZE 2147483647";

/// For a session that is closing anyway, and for one that has been killed or that may not be.
const WAIT_BEFORE_KILL: Duration = Duration::from_millis(500);
const WAIT_AFTER_KILL: Duration = Duration::from_secs(300);

/// A backslash at the end of a line would vanish with the line's end, so the constant is cut between the two.
fn literal(text: &str) -> String {
    let whole = format!("N'{}'", text.replace('\'', "''"));
    let cut = whole.replace("\\\n", "\\' + N'\n").replace("\\\r", "\\' + N'\r");
    if cut == whole { whole } else { format!("(CAST(N'' AS nvarchar(max)) + {cut})") }
}

fn placeholder(number: usize) -> String {
    format!("@rowpump{number}")
}

struct SqlServer {
    client: Client,
    runtime: Runtime,
    server: Server,
    is_frozen: bool,
}

pub fn connect(server: &Server) -> Result<Box<dyn Session>> {
    Ok(Box::new(SqlServer::connect(server)?))
}

fn failure(error: tiberius::error::Error) -> Failure {
    const ENDS_THE_SESSION: u8 = 20;
    let own = match error {
        tiberius::error::Error::Server(own) => own,
        tiberius::error::Error::Io { message, .. } => return Error::passing(message).into(),
        other => return Error::environment(other).into(),
    };
    let message = own.message().to_owned();
    let kind = match own.code() {
        // NULL, constraints, a view's check, and unique keys.
        515 | 547 | 550 | 2601 | 2627
        // Values, rows and keys that are too long.
        | 511 | 1946 | 2628 | 8152
        // Conversions, arithmetic, and a subquery with too many rows.
        | 220 | 232 | 241 | 242 | 244 | 245 | 248 | 512 | 8114 | 8115 | 8134 | 8169
        // What triggers and procedures raise.
        | 3609 | 50_000.. => {
            let named = message.split_once("column '").and_then(|(_, rest)| rest.split_once('\''));
            let column = named.filter(|_| matches!(own.code(), 515 | 2628)).map(|(column, _)| column.into());
            return Failure::Refused { message, column };
        }
        // Locks, deadlocks, snapshots that are lost, and shutdown.
        1204 | 1205 | 1222 | 3958 | 3960 | 3961 | 6005
        // Azure's moves and limits.
        | 4221 | 10_928 | 10_929 | 40_197 | 40_501 | 40_613 | 49_918..=49_920 => ErrorKind::Passing,
        _ if own.class() >= ENDS_THE_SESSION => ErrorKind::Passing,
        _ => ErrorKind::Environment,
    };
    Error::new(kind, message).into()
}

impl SqlServer {
    fn connect(server: &Server) -> Result<Self> {
        let runtime = blocking::runtime()?;
        let opened = runtime.block_on(async { tokio::time::timeout(server.timeout, connection::open(server)).await });
        let client = opened.map_err(|_| Error::passing("it does not answer"))??;
        let mut session = Self { client, runtime, server: server.clone(), is_frozen: false };
        session.run(SETTINGS)?;
        Ok(session)
    }

    /// As a batch, not by `sp_executesql`, with which temporary tables and settings would end.
    fn each_row(&mut self, sql: &str, mut take: impl FnMut(Row) -> Result<()>) -> Outcome<()> {
        self.runtime.block_on(async {
            let mut rows = self.client.simple_query(sql).await.map_err(failure)?.into_row_stream();
            while let Some(row) = rows.try_next().await.map_err(failure)? {
                take(row)?;
            }
            Ok(())
        })
    }

    /// Whether it has been had, for as long as the session lasts.
    fn lock(&mut self, name: &str, wait: Duration) -> Result<bool> {
        let answer = self.ask_one(&format!(
            "DECLARE @result int; EXEC @result = sp_getapplock {name}, 'Exclusive', 'Session', {}; SELECT @result",
            wait.as_millis()
        ))?;
        Ok(answer.number(0).is_some_and(|result: i32| result >= 0))
    }

    fn kill_holder(&mut self, name: &str) -> Outcome<()> {
        let holders = format!(
            "SELECT request_session_id FROM sys.dm_tran_locks WHERE resource_type = 'APPLICATION' \
             AND resource_database_id = DB_ID() AND request_status = 'GRANT' AND CHARINDEX({name}, resource_description) > 0"
        );
        // If it has gone meanwhile, its number may be a stranger's.
        let kill = |id: u32| format!("IF EXISTS ({holders} AND request_session_id = {id}) KILL {id}");
        self.ask_one(&holders)?.number(0).map_or(Ok(()), |id| self.run(&kill(id)))
    }
}

impl Link for SqlServer {
    fn dialect(&self) -> &'static Dialect {
        &DIALECT
    }

    fn ask(&mut self, sql: &str) -> Outcome<Vec<Answer>> {
        let spell = |value: ColumnData| match value {
            // No text stands for them in a comparison.
            ColumnData::Binary(Some(_)) => Err(Error::invalid(
                "bytes cannot be a cursor; read a view or a query that has a rowversion as `CAST(… AS bigint)`",
            )),
            other => Ok(decode::text(&other).map(String::from)),
        };
        let mut answers = Vec::new();
        self.each_row(sql, |row| {
            row.into_iter().map(spell).collect::<Result<_>>().map(|own| answers.push(Answer(own)))
        })?;
        Ok(answers)
    }

    fn run(&mut self, sql: &str) -> Outcome<()> {
        self.each_row(sql, |_| Ok(()))
    }

    fn take_over(&mut self, tag: &str) -> Result<()> {
        // The server shows only the first 32 characters of a lock's name.
        let name = literal(&format!("rowpump {}", &Bookmark::id(tag)[..22]));
        if self.lock(&name, WAIT_BEFORE_KILL)? {
            return Ok(());
        }
        let refusal = self.kill_holder(&name).err().map(|failure| format!(": {}", Error::from(failure)));
        match self.lock(&name, WAIT_AFTER_KILL)? {
            true => Ok(()),
            false => Err(Error::passing(format!(
                "an earlier session of the job has not ended{}",
                refusal.unwrap_or_default()
            ))),
        }
    }
}
