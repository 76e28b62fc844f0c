//! Reading from PostgreSQL, under a snapshot that any worker can join.

use postgres_protocol::message::backend::Message;
use postgres_protocol::message::frontend;
use rowpump_job::{Error, Result, TableName, Type};

use super::catalog::oid;
use super::decode::Decoder;
use super::encode::BINARY_TRAILER;
use super::wire::{Heard, request};
use super::{DIALECT, Postgres, literal};
use crate::changes::Log;
use crate::column::{Column, Kind, Table};
use crate::session::{BATCH_BYTES, BATCH_ROWS, Fetched, Form, Frozen, Link, Reading, Select};
use crate::source::splits;

const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";
/// Ends a long query once nobody waits for it. Servers before version 14, and those on Windows, cannot.
const WATCH_CLIENT: &str = "SELECT set_config(name, '1s', false) FROM (VALUES ('client_connection_check_interval')) AS setting (name) \
                            WHERE current_setting(name, true) IS NOT NULL AND version() !~* 'visual|mingw|windows'";
/// Earlier versions read all of a table for each range of its pages.
const SCANS_PAGES_SINCE: u32 = 14_00_00;
/// A signature, flags, and the size of an extension that is empty.
const COPY_HEADER_BYTES: usize = 19;
/// Rows are decoded a column at a time, so many that they stay in the nearest cache.
pub const ROWS_AT_ONCE: usize = 128;
pub const DAMAGED: &str = "the rows are not as they were described; has the table changed?";

pub fn is_binary(column: &Column, form: Form) -> bool {
    matches!(
        (column.kind, form),
        (Kind::Plain(Type::Text | Type::Varchar(_) | Type::Json), _)
            | (Kind::Plain(_), Form::Typed | Form::Verbatim)
            | (Kind::List(_), Form::Typed)
    )
}

/// What to select for a value, so that it comes in binary or else as text.
pub fn expression(column: &Column, form: Form, name: String) -> String {
    match column.kind {
        _ if is_binary(column, form) => name,
        Kind::Plain(Type::Binary) => format!("'0x' || encode({name}, 'hex')"),
        // Whatever the server's zone, since positions have fingerprints of this.
        Kind::Plain(Type::TimestampTz) => {
            format!("CASE WHEN isfinite({name}) THEN ({name} AT TIME ZONE 'UTC')::text || '+00' ELSE {name}::text END")
        }
        // A cast is not always the text that the type reads back.
        Kind::Other => format!("CASE WHEN num_nulls({name}) = 0 THEN format('%s', {name}) END"),
        _ => format!("{name}::text"),
    }
}

pub fn decoder((column, form): &(Column, Form)) -> Decoder {
    if is_binary(column, *form) { Decoder::of(column) } else { Decoder::text() }
}

fn reader_tag(token: &str) -> String {
    literal(&format!("rowpump reads {token}"))
}

impl Postgres {
    /// `import` is a statement that gives the transaction its snapshot, if it is not to take its own.
    pub(super) fn lock_and_export(&mut self, tables: &[TableName], import: &str) -> Result<Frozen> {
        let oids: Vec<String> = tables.iter().map(oid).chain(["NULL::regclass".into()]).collect();
        let lockable = self.ask_one(&format!(
            "SELECT string_agg(oid::regclass::text, ', ') FROM pg_class \
             WHERE oid IN ({}) AND relkind IN ('r', 'p') AND has_table_privilege(oid, 'SELECT')",
            oids.join(", ")
        ))?;
        let lock =
            lockable.get(0).map(|tables| format!("LOCK TABLE {tables} IN ACCESS SHARE MODE;")).unwrap_or_default();
        Ok(Frozen::Shared(self.ask_one(&format!("{BEGIN}; {lock} {import} SELECT pg_export_snapshot()"))?.text(0)))
    }
}

impl Reading for Postgres {
    /// A table that was emptied or rewritten after the snapshot would read as empty, so the locks come first.
    fn freeze(&mut self, tables: &[TableName], _: usize) -> Result<Frozen> {
        self.lock_and_export(tables, "")
    }

    fn join(&mut self, token: &str) -> Result<()> {
        let (snapshot, tag) = (literal(token), reader_tag(token));
        let joined = self.run(&format!(
            "{BEGIN}; SET TRANSACTION SNAPSHOT {snapshot}; SET application_name = {tag}; {WATCH_CLIENT}"
        ));
        joined.map_err(|failure| Error::passing(Error::from(failure)).within("the snapshot is lost"))
    }

    /// A statement that waits for this session's locks holds up the readers that come after it, for ever.
    fn check_shared(&mut self, token: &str) -> Result<()> {
        let stuck = self.ask_one(&format!(
            "SELECT pg_stat_clear_snapshot(); \
             SELECT count(*) > 0 FROM pg_stat_activity CROSS JOIN unnest(pg_blocking_pids(pid)) AS ahead \
             WHERE application_name = {} AND pg_backend_pid() = ANY (pg_blocking_pids(ahead))",
            reader_tag(token)
        ));
        match stuck.map_err(|failure| Error::passing(Error::from(failure)))?.is_true(0) {
            true => Err(Error::passing("it has been given up for a statement that changes a table")),
            false => Ok(()),
        }
    }

    /// Asking for a size waits for the table's lock, which a look at a destination must not.
    fn survey(&mut self, table: &mut Table, is_listed: bool) -> Result<String> {
        let found = self.ask_one(&format!(
            "SELECT relkind = 'r', CASE relkind WHEN 'p' THEN (SELECT sum(pg_table_size(relid)) FROM pg_partition_tree(oid)) \
                                                ELSE pg_table_size(oid) END FROM pg_class WHERE oid = {}",
            oid(&table.name)
        ))?;
        table.bytes = found.number(1).unwrap_or(0);
        Ok(format!("{}{}", if is_listed && found.is_true(0) { "ONLY " } else { "" }, DIALECT.table(&table.name)))
    }

    fn pages(&mut self, table: &Table, count: u64) -> Result<Option<Vec<String>>> {
        let oid = oid(&table.name);
        let most = self.ask_one(&format!(
            "SELECT max(pg_relation_size(oid)) / current_setting('block_size')::int FROM pg_class \
             WHERE (oid = {oid} OR oid IN (SELECT relid FROM pg_partition_tree({oid}))) \
             HAVING bool_and(relkind IN ('r', 'p', 'm')) AND current_setting('server_version_num')::int >= {SCANS_PAGES_SINCE}"
        ))?;
        Ok(most.number(0).map(|pages: u64| {
            let cuts = (0..pages).step_by(pages.div_ceil(count).max(1) as usize).skip(1);
            splits::between("ctid", &cuts.map(|page| format!("'({page},0)'")).collect::<Vec<_>>())
        }))
    }

    fn log(&mut self) -> Option<&mut dyn Log> {
        Some(self)
    }

    fn read(&mut self, select: &Select, emit: &mut dyn FnMut(Vec<Fetched>) -> bool) -> Result<()> {
        let sql = select.sql(&DIALECT, expression);
        let decoders: Vec<Decoder> = select.columns.iter().map(decoder).collect();
        // So that two runs give the rows in the same order.
        let settings = "SET synchronize_seqscans = off; SET max_parallel_workers_per_gather = 0";
        let copy =
            request(|bytes| frontend::query(&format!("{settings}; COPY ({sql}\n) TO STDOUT (FORMAT binary)"), bytes))?;
        let mut batch = Batch { decoders, header: COPY_HEADER_BYTES, rows: 0, bytes: 0 };
        Ok(self.wire.exchange([copy], None, |heard| {
            let is_due = match heard {
                Heard::Rows(rows) => batch.add(rows).ok_or(Error::environment(DAMAGED))?,
                Heard::Message(message) => matches!(message, Message::CopyDone) && batch.rows > 0,
            };
            Ok(!is_due || emit(batch.finish()?))
        })?)
    }
}

struct Batch {
    decoders: Vec<Decoder>,
    /// What is still to be passed over.
    header: usize,
    rows: usize,
    bytes: usize,
}

impl Batch {
    /// Returns whether it is full; `None` if a row is damaged.
    fn add(&mut self, mut rows: &mut [&[u8]]) -> Option<bool> {
        rows[0] = rows[0].get(std::mem::take(&mut self.header)..)?;
        if rows.last() == Some(&BINARY_TRAILER) {
            rows = rows.split_last_mut()?.1;
        }
        let width = (self.decoders.len() as i16).to_be_bytes();
        for part in rows.chunks_mut(ROWS_AT_ONCE) {
            for row in part.iter_mut() {
                *row = row.strip_prefix(&width)?;
                (self.rows, self.bytes) = (self.rows + 1, self.bytes + row.len());
            }
            self.decoders.iter_mut().try_for_each(|decoder| decoder.take(part))?;
        }
        Some(self.rows >= BATCH_ROWS || self.bytes >= BATCH_BYTES)
    }

    fn finish(&mut self) -> Result<Vec<Fetched>> {
        (self.rows, self.bytes) = (0, 0);
        self.decoders.iter_mut().map(Decoder::finish).collect()
    }
}
