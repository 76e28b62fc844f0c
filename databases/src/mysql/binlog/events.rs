//! From events to transactions.

use std::collections::HashMap;

use mysql_async::binlog::events::{Event, TableMapEvent};
use rowpump_job::{Error, Result};

use super::damaged;
use super::dump::Dump;
use super::effect::Effect;
use super::kinds::{Kind, Statement};
use super::pending::Pending;
use super::rows::{Layout, Operation, Rows, inflate};
use super::values::little_endian;
use super::watch::{Watch, lost};
use crate::changes::{Capture, Lsn, gap};
use crate::mysql::MySql;

const OPERATIONS: [Operation; 3] = [Operation::Insert, Operation::Update, Operation::Delete];
/// A server gives a table a new id each time that it opens it.
const MOST_MAPS: usize = 4096;
const TABLE_ID_BYTES: usize = 6;
/// Where MariaDB's GTID has its flags. The lowest says that one statement is all that follows.
const GTID_FLAGS: usize = 12;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Between,
    /// Unless the next statement is BEGIN, it is the whole transaction.
    Announced,
    Begun,
}

struct Stream<'a, 'b, 'c> {
    capture: &'a mut Capture<'b, 'c>,
    watch: Watch<'a>,
    state: State,
    /// That of the current transaction.
    place: Lsn,
    pending: Pending,
    /// By the id of its table: the body of the last map, and the positions of its layouts.
    maps: HashMap<u64, (Vec<u8>, std::ops::Range<usize>)>,
    layouts: Vec<(usize, Result<Layout>)>,
}

pub fn read(session: &mut MySql, mut dump: Dump, capture: &mut Capture) -> Result<()> {
    let (watch, pending) = (Watch::new(session, capture.tables)?, Pending::new(capture.scratch())?);
    let (maps, layouts) = Default::default();
    let mut stream = Stream { capture, watch, state: State::Between, place: 0, pending, maps, layouts };
    loop {
        let place = dump.place.into();
        let is_wanted = dump.next()?.map_or(Ok(true), |event| stream.hear(&event, place))?;
        match stream.state {
            _ if !is_wanted => return Ok(()),
            State::Between if !stream.capture.reach(dump.place.into())? => return Ok(()),
            State::Between => {}
            _ => stream.capture.go_on()?,
        }
    }
}

impl Stream<'_, '_, '_> {
    /// Returns whether more are wanted.
    fn hear(&mut self, event: &Event, place: Lsn) -> Result<bool> {
        match (Kind::of(event)?, self.state) {
            (Kind::Unimportant, _) => {}
            (Kind::Incident, _) => return Err(gap("the server has noted in it that some changes are missing")),
            (Kind::Gtid, State::Between) => return self.begin(place, State::Announced),
            (Kind::MariaDbGtid, State::Between) => {
                let is_alone = event.data().get(GTID_FLAGS).is_some_and(|flags| flags & 1 == 1);
                return self.begin(place, if is_alone { State::Announced } else { State::Begun });
            }
            (Kind::Gtid | Kind::MariaDbGtid, _) | (_, State::Between) => return Err(damaged(())),
            (Kind::Statement, _) => return self.hear_statement(Statement::of(event)?),
            (Kind::TableMap, _) => self.hear_map(event)?,
            (Kind::Rows { operation, has_extras, is_compressed }, _) => {
                let rows = Rows::parse(event.data(), OPERATIONS[usize::from(operation)], has_extras);
                let rows = rows.ok_or(()).map_err(damaged)?;
                let fault = "has been written by a session whose `binlog_row_image` is not FULL";
                for layout in self.wanted(rows.table_id, (!rows.is_full).then_some(fault))? {
                    let tag = layout as u32 * OPERATIONS.len() as u32 + u32::from(operation);
                    self.pending.push(tag, &inflate(rows.images, is_compressed)?)?;
                }
            }
            (Kind::PartialUpdate, _) => {
                let fault = "has been written by a session whose `binlog_row_value_options` is PARTIAL_JSON";
                self.wanted(table_id(event), Some(fault))?;
            }
            (Kind::Commit, _) => self.commit()?,
            (Kind::Prepare, _) => self.prepare(event.data().first() == Some(&1))?,
        }
        Ok(true)
    }

    fn begin(&mut self, place: Lsn, state: State) -> Result<bool> {
        if self.maps.len().max(self.layouts.len()) > MOST_MAPS {
            (self.maps, self.layouts) = Default::default();
        }
        (self.place, self.state) = (place, state);
        self.capture.begin(place)
    }

    fn commit(&mut self) -> Result<()> {
        self.state = State::Between;
        self.pending.commit(|tag, images| {
            let (layout, operation) = (tag as usize / OPERATIONS.len(), tag as usize % OPERATIONS.len());
            self.layouts[layout].1.as_ref().map_err(Error::clone)?.tell(OPERATIONS[operation], images, self.capture)
        })
    }

    /// Whether an XA transaction of two phases commits is only told later, after others have.
    fn prepare(&mut self, is_one_phase: bool) -> Result<()> {
        if !is_one_phase {
            self.pending.commit(|tag, _| {
                let (table, _) = self.layouts[tag as usize / OPERATIONS.len()];
                Err(lost(&self.capture.tables[table], "has been written by an XA transaction of two phases"))
            })?;
        }
        self.commit()
    }

    fn hear_map(&mut self, event: &Event) -> Result<()> {
        if self.maps.get(&table_id(event)).is_none_or(|(body, _)| body != event.data()) {
            let (map, first) = (event.read_event::<TableMapEvent>().map_err(damaged)?, self.layouts.len());
            self.layouts.extend(self.watch.layouts(&map));
            self.maps.insert(table_id(event), (event.data().into(), first..self.layouts.len()));
        }
        Ok(())
    }

    /// The layouts of the tables that have yet to have an event. If there are any, a `fault` is an error.
    fn wanted(&self, table_id: u64, fault: Option<&str>) -> Result<Vec<usize>> {
        let (_, layouts) = self.maps.get(&table_id).ok_or(()).map_err(damaged)?;
        let wanted: Vec<usize> = layouts.clone().filter(|&at| self.capture.is_wanted(self.layouts[at].0)).collect();
        match wanted.first().zip(fault) {
            Some((&first, fault)) => Err(lost(&self.capture.tables[self.layouts[first].0], fault)),
            None => Ok(wanted),
        }
    }

    fn hear_statement(&mut self, statement: Statement) -> Result<bool> {
        match statement.effect {
            Effect::Nothing => {}
            Effect::Begin => self.state = State::Begun,
            Effect::Commit => self.commit()?,
            Effect::Rollback => self.pending.roll_back().and_then(|()| self.commit())?,
            Effect::Savepoint(name) => self.pending.set_savepoint(name),
            Effect::RollbackTo(name) => self.pending.roll_back_to(&name)?,
            // This round has not seen the table as it is after that, and the next one will.
            Effect::Extends { .. } if self.place >= self.capture.until => return Ok(false),
            _ => {
                self.watch.hear(&statement, self.capture)?;
                if self.state == State::Announced {
                    (self.maps, self.layouts) = Default::default();
                }
            }
        }
        if self.state == State::Announced {
            self.state = State::Between;
        }
        Ok(true)
    }
}

fn table_id(event: &Event) -> u64 {
    little_endian(event.data().get(..TABLE_ID_BYTES).unwrap_or_default())
}
