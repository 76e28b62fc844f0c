//! PostgreSQL's log, by logical replication. A job has a slot and a publication, both named as its reader is.

use std::collections::BTreeSet;
use std::time::Duration;

use fallible_iterator::FallibleIterator;
use postgres_protocol::IsNull;
use postgres_protocol::message::backend::Message;
use postgres_protocol::message::frontend;
use postgres_types::PgLsn;
use rowpump_connector::Bookmark;
use rowpump_job::{Error, Result, TableName};

use super::catalog::oid;
use super::decode::Decoder;
use super::read::{DAMAGED, ROWS_AT_ONCE, decoder, expression, is_binary};
use super::wire::{Heard, lost, request};
use super::{DIALECT, Postgres, literal, pgoutput};
use crate::changes::{Capture, Followed, Log, Lsn, gap, next_value};
use crate::column::{Column, Filling, Kind};
use crate::session::{Answer, Fetched, Form, Frozen, Link};

/// Before it, the log gives values only as text.
const BINARY_SINCE: u32 = 14_00_00;
const WAIT_FOR_SLOT: Duration = Duration::from_millis(2);
const MOST_WAITS_FOR_SLOT: u32 = 2500;
/// A reader that has said goodbye takes a moment to go, and is not ended before this many waits.
const WAITS_OF_GRACE: u32 = 25;

fn place(answer: &Answer, column: usize) -> Result<Lsn> {
    let parsed: Option<PgLsn> = answer.number(column);
    parsed.map(|place| u64::from(place).into()).ok_or_else(|| Error::internal("the server gives no place in its log"))
}

pub fn spelled(place: Lsn) -> PgLsn {
    PgLsn::from(place as u64)
}

impl Postgres {
    pub(super) fn replication(&self) -> Result<Self> {
        Self::connect_with(&self.server, &[("replication", "database")])
    }

    /// Ends whoever reads the slot, such as a worker that is frozen. Returns whether there is such a slot.
    fn free_slot(&mut self, reader: &str) -> Result<bool> {
        for waits in 0..MOST_WAITS_FOR_SLOT {
            let user = if waits < WAITS_OF_GRACE { "active_pid" } else { "pg_terminate_backend(active_pid)" };
            match self.ask(&format!("SELECT {user} FROM pg_replication_slots WHERE slot_name = '{reader}'"))?.pop() {
                Some(slot) if slot.get(0).is_some() => std::thread::sleep(WAIT_FOR_SLOT),
                found => return Ok(found.is_some()),
            }
        }
        Err(Error::passing(format!("another session is reading the slot `{reader}`")))
    }

    fn drop_slot(&mut self, reader: &str) -> Result<()> {
        if self.free_slot(reader)? {
            self.run(&format!("SELECT pg_drop_replication_slot('{reader}')"))?;
        }
        Ok(())
    }

    /// Those that the job's publication lacks.
    fn unpublished<'a>(&mut self, reader: &str, tables: Vec<&'a TableName>) -> Result<Vec<&'a TableName>> {
        let oids: Vec<String> = tables.iter().map(|table| oid(table)).collect();
        let lacking = self.ask(&format!(
            "SELECT number - 1 FROM unnest(ARRAY[{}]::regclass[]) WITH ORDINALITY AS wanted (own, number) WHERE own NOT IN \
             (SELECT prrelid FROM pg_publication_rel JOIN pg_publication ON pg_publication.oid = prpubid WHERE pubname = '{reader}')",
            oids.join(", ")
        ))?;
        Ok(lacking.iter().filter_map(|answer| tables.get(answer.number::<usize>(0)?).copied()).collect())
    }

    /// The server spells the values that a copy would get as text, so that both are the same.
    fn spell(&mut self, (column, form): &(Column, Form), values: &[Option<&[u8]>], texts: &mut Decoder) -> Result<()> {
        let declared = &column.declared;
        // The log has text already for a type that has no binary form.
        let sends =
            self.ask_one(&format!("SELECT typsend <> 0 FROM pg_type WHERE oid = to_regtype({})", literal(declared)))?;
        let name = self.prepare(&format!("SELECT {}", expression(column, *form, format!("($1::{declared})"))))?;
        let calls = request(|bytes| {
            // A domain may refuse NULL.
            for value in values.iter().flatten() {
                let put = |value: &[u8], bytes: &mut bytes::BytesMut| {
                    bytes.extend_from_slice(value);
                    Ok(IsNull::No)
                };
                frontend::bind("", &name, [sends.is_true(0).into()], [*value], put, [], bytes)
                    .map_err(|_| std::io::Error::other("a value is too large to send"))?;
                frontend::execute("", 0, bytes)?;
            }
            frontend::sync(bytes);
            Ok(())
        });
        let mut spelled = Vec::new();
        self.wire.exchange([calls?], None, |heard| {
            if let Heard::Message(Message::DataRow(row)) = heard {
                spelled.push(row.ranges().next().map_err(lost)?.flatten().map(|range| row.buffer()[range].to_vec()));
            }
            Ok(true)
        })?;
        let mut spelled = spelled.iter();
        let put = values.iter().try_for_each(|value| texts.put(value.and_then(|_| spelled.next()?.as_deref())));
        put.ok_or(Error::environment(DAMAGED))
    }
}

impl Log for Postgres {
    fn origin(&mut self) -> Result<String> {
        let found = self.ask_one(
            "SELECT current_setting('server_version_num'), current_setting('wal_level'), current_database(), \
                    (SELECT system_identifier FROM pg_control_system())",
        )?;
        if found.number::<u32>(0) < Some(BINARY_SINCE) {
            return Err(Error::environment("reading the log needs PostgreSQL 14 or later"));
        }
        if found.get(1) != Some("logical") {
            return Err(Error::environment(
                "reading the log needs `wal_level = logical`, and then a restart of the server",
            ));
        }
        Ok(format!("database {} of system {}", found.text(2), found.text(3)))
    }

    /// A published table that cannot tell its rows apart refuses its own users' updates and deletes.
    fn examine(&mut self, followed: &mut Followed) -> Result<()> {
        let (name, oid) = (followed.table.name.clone(), oid(&followed.table.name));
        let identities = self.ask(&format!(
            "SELECT oid::regclass, relkind IN ('r', 'p') AND relpersistence = 'p', relreplident = 'f', \
                    (SELECT json_agg(attname) FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY (indkey) \
                     WHERE indrelid = pg_class.oid AND indimmediate \
                     AND CASE relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END) \
             FROM pg_class WHERE oid = {oid} OR oid IN (SELECT relid FROM pg_partition_tree({oid}) WHERE isleaf)"
        ))?;
        if !identities.is_sorted_by(|left, right| left.is_true(2) == right.is_true(2)) {
            return Err(Error::environment(format!(
                "`{name}` and all its partitions need REPLICA IDENTITY FULL, or none of them"
            )));
        }
        let own = self.ask_one(&format!(
            "SELECT oid, (SELECT string_agg(relfilenode::text, ' ' ORDER BY oid) FROM pg_class \
                          WHERE oid = {oid} OR oid IN (SELECT relid FROM pg_partition_tree({oid}))), \
                    row_security_active(oid), \
                    (SELECT json_agg(attname) FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY (indkey) \
                     WHERE indrelid = pg_class.oid AND indisprimary AND NOT indimmediate) \
             FROM pg_class WHERE oid = {oid}"
        ))?;
        (followed.identity, followed.storage) = (own.text(0), Bookmark::id(&own.text(1)));
        let places = |names: Option<&str>| -> Vec<usize> {
            let names: Vec<String> = names.and_then(|names| serde_json::from_str(names).ok()).unwrap_or_default();
            (0..followed.table.columns.len()).filter(|&at| names.contains(&followed.table.columns[at].name)).collect()
        };
        let (deferrable, identity) = (places(own.get(3)), places(identities.first().and_then(|own| own.get(3))));
        let obstacle = match own.is_true(2) {
            true => Some("row security would hide rows from its copy; read it as a user with BYPASSRLS"),
            false => (deferrable.iter().any(|at| followed.table.key.contains(at)))
                .then_some("two rows can have its deferrable key for a moment; give `cdc` other `keys`"),
        };
        if let Some(cause) = obstacle {
            return Err(Error::environment(format!("cannot read the log of `{name}`, since {cause}")));
        }
        if followed.table.key.is_empty() {
            followed.table.key = identity;
        }
        let keys = || followed.table.key.iter().map(|&at| &followed.table.columns[at].name);
        for own in identities.iter().filter(|own| !own.is_true(1) || !own.is_true(2)) {
            let logged: Vec<String> = own.get(3).and_then(|names| serde_json::from_str(names).ok()).unwrap_or_default();
            let cause = match keys().find(|key| !logged.contains(key)) {
                _ if !own.is_true(1) => {
                    return Err(Error::environment(format!(
                        "`{}` is not in the log: only ordinary tables are, unless they are UNLOGGED",
                        own.text(0)
                    )));
                }
                _ if followed.mode.needs_old_values() => format!("`{}` needs old values", followed.mode.name()),
                _ if logged.is_empty() => "it has no primary key for the log to name its rows by".into(),
                Some(key) => format!("the log would not have the old values of the key `{key}`"),
                None => continue,
            };
            let advice = format!("run ALTER TABLE {} REPLICA IDENTITY FULL", own.text(0));
            return Err(Error::environment(format!("cannot read the log of `{name}`, since {cause}; {advice}")));
        }
        // One that is dropped and added again has another number.
        let numbers = self.ask(&format!(
            "SELECT attnum FROM pg_attribute WHERE attrelid = {oid} AND attnum > 0 AND NOT attisdropped ORDER BY 1"
        ))?;
        for (definition, number) in followed.definitions.iter_mut().zip(numbers) {
            *definition += &*format!(" (column {})", number.text(0));
        }
        followed.retain(|column| column.filling != Filling::Computed)
    }

    fn may_have_filled(&mut self, followed: &Followed, column: &Column) -> Result<bool> {
        let (oid, name) = (oid(&followed.table.name), literal(&column.name));
        let had_default = self
            .ask_one(&format!("SELECT atthasmissing FROM pg_attribute WHERE attrelid = {oid} AND attname = {name}"))?;
        Ok(had_default.is_true(0) || column.may_be_filled())
    }

    fn check_reach(&mut self, reader: &str, tables: &[(&TableName, Lsn)]) -> Result<()> {
        let slot = self.ask_one(&format!(
            "SELECT confirmed_flush_lsn, wal_status = 'lost', pg_current_wal_insert_lsn() FROM pg_replication_slots WHERE slot_name = '{reader}'"
        ))?;
        let places = || tables.iter().map(|&(_, place)| place);
        let (least, most) = (places().min().unwrap_or(0), places().max().unwrap_or(0));
        let cause = match slot.get(0) {
            None => format!("the slot `{reader}` is gone"),
            Some(_) if slot.is_true(1) => format!("the server has removed what the slot `{reader}` was keeping"),
            Some(moved) if place(&slot, 0)? > least => {
                format!("that is {}, and the slot `{reader}` has been moved on to {moved}", spelled(least))
            }
            Some(_) if place(&slot, 2)? < most => format!("that is {}, which the log has not come to", spelled(most)),
            Some(_) => match self.unpublished(reader, tables.iter().map(|&(table, _)| table).collect())?.first() {
                Some(table) => format!("`{table}` has been made anew, or taken out of the publication `{reader}`"),
                None => return Ok(()),
            },
        };
        Err(gap(cause))
    }

    /// The slot comes second, since it reads the publication as it was at each place in the log.
    fn attach(&mut self, reader: &str, tables: &[Followed]) -> Result<()> {
        let from = tables.iter().map(Followed::from).min().flatten();
        if self.tail.as_ref().is_some_and(|tail| Some(tail.place) == from) {
            return Ok(());
        }
        self.tail = None;
        let is_afresh = tables.iter().all(|followed| followed.from().is_none());
        if is_afresh {
            self.drop_slot(reader)?;
            if self.ask(&format!("SELECT FROM pg_publication WHERE pubname = '{reader}'"))?.is_empty() {
                self.run(&format!("CREATE PUBLICATION {reader} WITH (publish_via_partition_root)"))?;
            }
        }
        let copied: BTreeSet<&TableName> =
            tables.iter().filter(|own| own.from().is_none()).map(|own| &own.table.name).collect();
        for table in self.unpublished(reader, copied.into_iter().collect())? {
            self.run(&format!("ALTER PUBLICATION {reader} ADD TABLE ONLY {}", DIALECT.table(table)))?;
        }
        if is_afresh {
            return Ok(self.run(&format!("SELECT pg_create_logical_replication_slot('{reader}', 'pgoutput')"))?);
        }
        self.free_slot(reader).map(drop)
    }

    /// A commit of its own brings the others' to the disk, which the log is read from.
    fn end(&mut self) -> Result<Lsn> {
        place(&self.ask_one("SET synchronous_commit = local; SELECT pg_logical_emit_message(true, 'rowpump', '')")?, 0)
    }

    /// Only a new slot knows which snapshot goes with its place. Making one waits for all who are writing, so the locks
    /// come after it; a table that is altered in between is noticed, and one that is emptied is in the log.
    fn freeze_at(&mut self, tables: &[TableName], _: usize) -> Result<(Frozen, Lsn)> {
        let (mut maker, name) = (self.replication()?, uuid::Uuid::new_v4().simple());
        let slot = maker
            .ask_one(&format!("CREATE_REPLICATION_SLOT rowpump_{name} TEMPORARY LOGICAL pgoutput EXPORT_SNAPSHOT"))?;
        let frozen = self.lock_and_export(tables, &format!("SET TRANSACTION SNAPSHOT {};", literal(&slot.text(2))))?;
        Ok((frozen, place(&slot, 1)?))
    }

    fn read(&mut self, reader: &str, capture: &mut Capture) -> Result<()> {
        pgoutput::read(self, reader, capture)
    }

    fn can_read_on(&self) -> bool {
        self.tail.is_some()
    }

    fn decode(&mut self, columns: &[(Column, Form)], rows: &mut [&[u8]]) -> Result<Vec<Fetched>> {
        let mut decoders: Vec<Decoder> = columns.iter().map(decoder).collect();
        // An enum's binary form is its label.
        let is_ready = |(own, form): &(Column, Form)| {
            is_binary(own, *form) || (own.kind == Kind::Other && !own.labels.is_empty() && !own.declared.ends_with(']'))
        };
        let mut unspelled: Vec<Vec<Option<&[u8]>>> = vec![Vec::new(); columns.len()];
        for part in rows.chunks_mut(ROWS_AT_ONCE) {
            for ((column, decoder), values) in columns.iter().zip(&mut decoders).zip(&mut unspelled) {
                let taken = match is_ready(column) {
                    true => decoder.take(part),
                    false => part.iter_mut().try_for_each(|rest| next_value(rest).map(|value| values.push(value))),
                };
                taken.ok_or(Error::environment(DAMAGED))?;
            }
        }
        for ((column, decoder), values) in columns.iter().zip(&mut decoders).zip(unspelled) {
            if !values.is_empty() {
                self.spell(column, &values, decoder)?;
            }
        }
        decoders.iter_mut().map(Decoder::finish).collect()
    }

    fn acknowledge(&mut self, reader: &str, place: Lsn) -> Result<()> {
        self.free_slot(reader)?;
        pgoutput::acknowledge(self, reader, place)
    }

    fn detach(&mut self, reader: &str) -> Result<()> {
        self.drop_slot(reader)?;
        Ok(self.run(&format!("DROP PUBLICATION IF EXISTS {reader}"))?)
    }

    fn locate(&mut self, place: Lsn) -> Result<(String, Option<u64>)> {
        let behind = self.ask_one(&format!("SELECT greatest(pg_current_wal_lsn() - '{}', 0)", spelled(place)))?;
        Ok((spelled(place).to_string(), behind.number(0)))
    }
}
