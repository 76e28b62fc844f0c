//! The stream of the log's events, and the place that it has come to.

use std::time::Duration;

use futures::StreamExt;
use mysql_async::binlog::EventType;
use mysql_async::binlog::events::{Event, RotateEvent};
use mysql_async::{BinlogStream, BinlogStreamRequest};
use rowpump_job::{Error, Result};

use super::damaged;
use super::files::{Place, number_of};
use crate::mysql::MySql;
use crate::mysql::connection::Connection;

/// Only by sending heartbeats does the server notice that a reader has gone. MariaDB's own events are asked for.
const SETTINGS: &str = "\
    SET @master_heartbeat_period = 100000000, @source_heartbeat_period = 100000000, \
        @source_binlog_checksum = 'ALL', @mariadb_slave_capability = 4, net_write_timeout = 2147483";
const PATIENCE: Duration = Duration::from_millis(100);
/// A server ends the replica whose id a new one has, so each reader takes its own, far above the usual ones.
const SERVER_IDS: u32 = 0xF000_0000;
const FIRST_OFFSET: u32 = 4;

const FORMAT: u8 = EventType::FORMAT_DESCRIPTION_EVENT as u8;
const ROTATE: u8 = EventType::ROTATE_EVENT as u8;
const HEARTBEAT: u8 = EventType::HEARTBEAT_EVENT as u8;
/// MariaDB's, which it can send from before the place that is asked for.
const START_ENCRYPTION: u8 = 164;

pub struct Dump {
    stream: BinlogStream,
    connection: Connection,
    /// Where it was asked to begin.
    pub began: Place,
    /// Where the next event begins.
    pub place: Place,
    next_file: u32,
}

impl Dump {
    pub fn open(session: &MySql, name: &str, offset: u64) -> Result<Self> {
        let mut connection = Connection::open(&session.server)?;
        // A large transaction can take a file past what a request can name. The events before are then passed over.
        let start = u32::try_from(offset).unwrap_or(FIRST_OFFSET);
        let request = BinlogStreamRequest::new(SERVER_IDS | connection.id).with_filename(name.as_bytes());
        let stream = connection.replicate(SETTINGS, request.with_pos(start.into()));
        let stream = stream.map_err(|failure| Error::from(failure).within("cannot read the log as a replica"))?;
        let place = Place { file: number_of(name)?, stamp: 0, offset };
        let mut dump = Self { stream, connection, began: place, place, next_file: place.file };
        // Wherever it begins, the file's first event is sent first.
        loop {
            let event = dump.receive(session.server.timeout)?.ok_or_else(|| Error::passing("the log does not come"))?;
            if event.header().event_type_raw() == FORMAT {
                dump.began.stamp = event.header().timestamp() as u16;
                dump.place = Place { offset: start.into(), ..dump.began };
                return Ok(dump);
            }
        }
    }

    fn receive(&mut self, patience: Duration) -> Result<Option<Event>> {
        let next = async { tokio::time::timeout(patience, self.stream.next()).await.ok().map(Option::transpose) };
        let Some(event) = self.connection.wait_for(async { next.await.transpose() })? else { return Ok(None) };
        event.map(Some).ok_or_else(|| Error::passing("the server has stopped sending its log"))
    }

    /// `None` if there is only a tenth of a second, or the change to another file, to tell of.
    pub fn next(&mut self) -> Result<Option<Event>> {
        let Some(event) = self.receive(PATIENCE)? else { return Ok(None) };
        let (header, place) = (event.header(), &mut self.place);
        match header.event_type_raw() {
            HEARTBEAT | START_ENCRYPTION => {}
            ROTATE => self.next_file = number_of(&event.read_event::<RotateEvent>().map_err(damaged)?.name())?,
            FORMAT => {
                let offset = header.log_pos().max(FIRST_OFFSET).into();
                *place = Place { file: self.next_file, stamp: header.timestamp() as u16, offset };
            }
            _ => {
                // An event has only the low bits of where it ends, and within a transaction it may have none.
                if header.log_pos() != 0 {
                    place.offset += u64::from(header.log_pos().wrapping_sub(place.offset as u32));
                }
                return Ok(Some(event));
            }
        }
        Ok(None)
    }
}
