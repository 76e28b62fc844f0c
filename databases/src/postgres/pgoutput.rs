//! The stream of a replication slot, in the first version of the `pgoutput` protocol. That sends a transaction
//! only once it has committed.

use std::collections::HashMap;
use std::time::Duration;

use bytes::{Buf, BufMut, BytesMut};
use postgres_protocol::message::backend::COPY_DATA_TAG;
use postgres_protocol::message::frontend;
use rowpump_job::{Error, Result};

use super::Postgres;
use super::catalog::oid;
use super::log::spelled;
use super::wire::{Heard, request, signal};
use crate::changes::{Capture, Lsn, Value, next_value};
use crate::session::{Link, Outcome};

const REPORT_EVERY: Duration = Duration::from_millis(100);
/// Two places and a time.
const DATA_HEADER_BYTES: usize = 24;

fn start(reader: &str, from: Lsn) -> Outcome<BytesMut> {
    let options = format!("proto_version '1', publication_names '{reader}', binary 'true'");
    request(|bytes| {
        frontend::query(&format!("START_REPLICATION SLOT {reader} LOGICAL {} ({options})", spelled(from)), bytes)
    })
}

/// Lets the server forget what lies below a place, and asks it how far it has read.
fn report(kept_from: Lsn) -> BytesMut {
    let mut bytes = BytesMut::new();
    bytes.put_u8(COPY_DATA_TAG);
    bytes.put_u32(38);
    bytes.put_u8(b'r');
    // Written, flushed and applied; and a time, which it only shows.
    [kept_from as u64, kept_from as u64, kept_from as u64, 0].into_iter().for_each(|number| bytes.put_u64(number));
    bytes.put_u8(1);
    bytes
}

pub fn acknowledge(session: &mut Postgres, reader: &str, place: Lsn) -> Result<()> {
    Ok(session.replication()?.send([start(reader, place)?, report(place), signal(frontend::copy_done)])?)
}

/// A stream that has been read as far as one round wanted. To start another, the server must go through its log again
/// from well before that.
pub struct Tail {
    pub place: Lsn,
    replication: Postgres,
    /// The latest word on each relation, which comes only once, and then the messages that were not wanted yet.
    unheard: Vec<Vec<u8>>,
}

pub fn read(session: &mut Postgres, reader: &str, capture: &mut Capture) -> Result<()> {
    let (catalog, kept_from) = (catalog(session, capture)?, capture.from);
    let (mut replication, unheard, mut requests) = match session.tail.take() {
        Some(tail) => (tail.replication, tail.unheard, Vec::new()),
        None => (session.replication()?, Vec::new(), vec![start(reader, kept_from)?]),
    };
    let (relations, announcements) = Default::default();
    let mut stream = Stream { capture, catalog, relations, announcements, is_in_transaction: false, unheard: None };
    stream.hear(&unheard.iter().map(Vec::as_slice).collect::<Vec<_>>())?;
    loop {
        requests.push(report(kept_from));
        let ended = replication.wire.exchange_for(requests.drain(..), REPORT_EVERY, |heard| match heard {
            Heard::Rows(messages) => Ok(stream.hear(messages)?),
            Heard::Message(_) => Ok(true),
        });
        match (ended.transpose()?, stream.unheard.take()) {
            (_, Some(rest)) => {
                let unheard = stream.announcements.into_values().chain(rest).collect();
                session.tail = Some(Box::new(Tail { place: stream.capture.reached, replication, unheard }));
                return Ok(());
            }
            (Some(()), None) => return Err(Error::passing("the server has ended the replication")),
            (None, None) => stream.capture.go_on()?,
        }
    }
}

/// A table, and its columns' types and modifiers by name.
type Known = (usize, HashMap<String, [u32; 2]>);

/// By oid. Two sources may read one table.
fn catalog(session: &mut Postgres, capture: &Capture) -> Result<HashMap<u32, Vec<Known>>> {
    let oids: Vec<String> = capture.tables.iter().map(|followed| oid(&followed.table.name)).collect();
    let columns = session.ask(&format!(
        "SELECT attrelid, number - 1, attname, atttypid, atttypmod, format_type(atttypid, atttypmod) \
         FROM unnest(ARRAY[{}]) WITH ORDINALITY AS wanted (own, number) JOIN pg_attribute ON attrelid = own \
         WHERE attnum > 0 AND NOT attisdropped ORDER BY number",
        oids.join(", ")
    ))?;
    let mut catalog: HashMap<u32, Vec<Known>> = HashMap::new();
    for columns in columns.chunk_by(|left, right| left.get(1) == right.get(1)) {
        let table = columns[0].number(1).unwrap_or(0);
        let described = &capture.tables[table].table.columns;
        // One that has changed since it was described is left out, and so fits nothing in the log.
        let types = columns.iter().filter_map(|found| {
            described.iter().find(|own| found.get(2) == Some(&own.name) && found.get(5) == Some(&own.declared))?;
            Some((found.text(2), [found.number(3)?, found.number::<i32>(4)?.cast_unsigned()]))
        });
        catalog.entry(columns[0].number(0).unwrap_or(0)).or_default().push((table, types.collect()));
    }
    Ok(catalog)
}

struct Stream<'a, 'b, 'c> {
    capture: &'a mut Capture<'b, 'c>,
    catalog: HashMap<u32, Vec<Known>>,
    /// By oid, as last announced.
    relations: HashMap<u32, Vec<Relation>>,
    /// The messages that those are from.
    announcements: HashMap<u32, Vec<u8>>,
    is_in_transaction: bool,
    /// Set once the capture has had enough.
    unheard: Option<Vec<Vec<u8>>>,
}

struct Relation {
    table: usize,
    /// Where each of the log's columns is among the table's. An error only once a change needs them.
    places: Result<Vec<usize>>,
    /// Whether each is among those by which the log names a row.
    is_identity: Vec<bool>,
}

fn damaged<E>(_: E) -> Error {
    Error::environment("the server has sent a message that is not of pgoutput")
}

fn take_text<'a>(rest: &mut &'a [u8]) -> Result<&'a str> {
    let text = std::ffi::CStr::from_bytes_until_nul(rest).map_err(damaged)?.to_str().map_err(damaged)?;
    rest.advance(text.len() + 1);
    Ok(text)
}

fn take_place(rest: &mut &[u8]) -> Result<Lsn> {
    rest.try_get_u64().map(Lsn::from).map_err(damaged)
}

impl Relation {
    /// An old row that is marked `K` has only its identity.
    fn take_row<'a>(&self, rest: &mut &'a [u8], width: usize) -> Result<(u8, Vec<Value<'a>>)> {
        let (mark, count) = (rest.try_get_u8().map_err(damaged)?, rest.try_get_u16().map_err(damaged)?);
        let places = self.places.as_ref().map_err(Error::clone)?;
        if usize::from(count) != places.len() {
            return Err(damaged(()));
        }
        let mut row = vec![if mark == b'K' { Value::Lacking } else { Value::Null }; width];
        for (&place, &is_identity) in places.iter().zip(&self.is_identity) {
            row[place] = match rest.try_get_u8().map_err(damaged)? {
                b'n' if is_identity || mark != b'K' => Value::Null,
                b'n' | b'u' => Value::Lacking,
                _ => Value::Bytes(next_value(rest).flatten().ok_or(()).map_err(damaged)?),
            };
        }
        Ok((mark, row))
    }
}

impl Stream<'_, '_, '_> {
    /// Returns whether more are wanted.
    fn hear(&mut self, mut messages: &[&[u8]]) -> Result<bool> {
        while let (None, [message, rest @ ..]) = (&self.unheard, messages) {
            let goes_on = match message.split_first() {
                Some((b'w', data)) => {
                    self.hear_data(message, data.get(DATA_HEADER_BYTES..).ok_or(()).map_err(damaged)?)?
                }
                Some((b'k', mut rest)) if !self.is_in_transaction => self.capture.reach(take_place(&mut rest)?)?,
                _ => true,
            };
            // One that ends a round only says where the log is, and can be heard again.
            (messages, self.unheard) = if goes_on { (rest, None) } else { (messages, Some(Vec::new())) };
        }
        self.unheard.iter_mut().for_each(|unheard| unheard.extend(messages.iter().map(|message| message.to_vec())));
        Ok(self.unheard.is_none())
    }

    fn hear_data(&mut self, message: &[u8], mut rest: &[u8]) -> Result<bool> {
        match rest.try_get_u8().map_err(damaged)? {
            b'B' => {
                self.is_in_transaction = true;
                return self.capture.begin(take_place(&mut rest)?);
            }
            // After its flags and its own place comes where it ends.
            b'C' => {
                self.is_in_transaction = false;
                return self.capture.reach(take_place(&mut rest.get(9..).unwrap_or_default())?);
            }
            b'R' => self.hear_relation(message, rest)?,
            kind @ (b'I' | b'U' | b'D') => self.hear_change(kind, rest)?,
            // After their count and some options come the tables.
            b'T' => {
                let oids = rest.get(5..).unwrap_or_default().as_chunks().0.iter().copied().map(u32::from_be_bytes);
                let tables = oids.filter_map(|oid| self.catalog.get(&oid)).flatten().map(|&(table, _)| table);
                self.capture.truncate(&tables.collect::<Vec<_>>())?;
            }
            _ => {}
        }
        Ok(true)
    }

    fn hear_relation(&mut self, message: &[u8], mut rest: &[u8]) -> Result<()> {
        let oid = rest.try_get_u32().map_err(damaged)?;
        let _schema_name_and_identity = (take_text(&mut rest)?, take_text(&mut rest)?, rest.try_get_u8());
        let (mut is_identity, mut names, mut types) = (Vec::new(), Vec::new(), Vec::new());
        for _ in 0..rest.try_get_u16().map_err(damaged)? {
            is_identity.push(rest.try_get_u8().map_err(damaged)? & 1 == 1);
            names.push(take_text(&mut rest)?);
            types.push([rest.try_get_u32().map_err(damaged)?, rest.try_get_u32().map_err(damaged)?]);
        }
        let relation = |(table, known): &Known| {
            let followed = &self.capture.tables[*table];
            let retyped = names.iter().zip(&types).find(|&(&name, own)| known.get(name) != Some(own));
            let is_unnamed = |&&key: &&usize| {
                !names.iter().zip(&is_identity).any(|(name, &is)| is && *name == followed.table.columns[key].name)
            };
            let places = followed.places(&names).and_then(|places| {
                match (retyped, followed.table.key.iter().find(is_unnamed)) {
                    (Some((name, _)), _) => Err(followed.altered(name, "has had another type")),
                    (_, Some(&key)) => {
                        Err(followed.altered(&followed.table.columns[key].name, "has been out of the replica identity"))
                    }
                    _ => Ok(places),
                }
            });
            Relation { table: *table, places, is_identity: is_identity.clone() }
        };
        let relations = self.catalog.get(&oid).into_iter().flatten().map(relation).collect();
        self.relations.insert(oid, relations);
        self.announcements.insert(oid, message.into());
        Ok(())
    }

    fn hear_change(&mut self, kind: u8, mut rows: &[u8]) -> Result<()> {
        let relations = self.relations.get(&rows.try_get_u32().map_err(damaged)?).ok_or(()).map_err(damaged)?;
        for relation @ &Relation { table, .. } in relations {
            if !self.capture.is_wanted(table) {
                continue;
            }
            let (mut rest, width) = (rows, self.capture.tables[table].table.columns.len());
            match (kind, relation.take_row(&mut rest, width)?) {
                (b'I', (_, new)) => self.capture.insert(table, &new)?,
                (b'D', (_, old)) => self.capture.delete(table, &old)?,
                (_, (b'N', new)) => self.capture.update(table, None, &new)?,
                (_, (_, old)) => self.capture.update(table, Some(&old), &relation.take_row(&mut rest, width)?.1)?,
            }
        }
        Ok(())
    }
}
