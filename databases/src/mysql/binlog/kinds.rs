//! The types of events, of both servers.

use mysql_async::binlog::events::{Event, ExecuteLoadQueryEvent, QueryEvent, StatusVarVal, StatusVars};
use mysql_async::binlog::{EventFlags, StatusVarKey};
use rowpump_job::{Error, Result};

use super::damaged;
use super::effect::{self, Effect};
use super::rows::inflate;
use super::tokens::{self, Quoting};

const LOAD_DATA: u8 = 18;
const COMPRESSED_QUERY: u8 = 165;

pub enum Kind {
    Gtid,
    MariaDbGtid,
    Statement,
    TableMap,
    Rows { operation: u8, has_extras: bool, is_compressed: bool },
    PartialUpdate,
    Commit,
    Prepare,
    Incident,
    Unimportant,
}

impl Kind {
    pub fn of(event: &Event) -> Result<Self> {
        let rows = |operation, has_extras, is_compressed| Self::Rows { operation, has_extras, is_compressed };
        Ok(match event.header().event_type_raw() {
            33 | 34 | 42 => Self::Gtid,
            162 => Self::MariaDbGtid,
            2 | LOAD_DATA | COMPRESSED_QUERY => Self::Statement,
            19 => Self::TableMap,
            own @ 23..=25 => rows(own - 23, false, false),
            own @ 30..=32 => rows(own - 30, true, false),
            own @ 166..=168 => rows(own - 166, false, true),
            39 => Self::PartialUpdate,
            16 => Self::Commit,
            38 => Self::Prepare,
            26 => Self::Incident,
            // The client unpacks a compressed transaction (40), whose events then follow.
            3 | 5 | 9 | 11 | 13 | 14 | 17 | 28 | 29 | 35..=37 | 40 | 160 | 161 | 163 => Self::Unimportant,
            _ if event.header().flags().contains(EventFlags::LOG_EVENT_IGNORABLE_F) => Self::Unimportant,
            other => return Err(Error::environment(format!("the log has an event of the unknown type {other}"))),
        })
    }
}

pub struct Statement {
    pub sql: String,
    pub effect: Effect,
    /// Whether it has to do with a temporary table, which may hide another.
    pub is_local: bool,
}

impl Statement {
    pub fn of(event: &Event) -> Result<Self> {
        let statement = |sql: &[u8], schema: &str, settings: &StatusVars| {
            let mode = settings.get_status_var(StatusVarKey::SqlMode).and_then(|mode| match mode.get_value() {
                Ok(StatusVarVal::SqlMode(bits)) => Some(Quoting(bits.0)),
                _ => None,
            });
            let sql = String::from_utf8_lossy(sql).into_owned();
            let effect = effect::of(&tokens::of(&sql, mode.unwrap_or_default()), schema);
            Self { sql, effect, is_local: event.header().flags().contains(EventFlags::LOG_EVENT_THREAD_SPECIFIC_F) }
        };
        let kind = event.header().event_type_raw();
        if kind == LOAD_DATA {
            let load: ExecuteLoadQueryEvent = event.read_event().map_err(damaged)?;
            return Ok(statement(load.query_raw(), &load.schema(), load.status_vars()));
        }
        let query: QueryEvent = event.read_event().map_err(damaged)?;
        Ok(statement(&inflate(query.query_raw(), kind == COMPRESSED_QUERY)?, &query.schema(), query.status_vars()))
    }
}
