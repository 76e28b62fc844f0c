//! All that is done with a log besides reading it.

use rowpump_connector::{Bookmark, LogPlan, LogStatus, Logged, Logs, Round, Snapshot};
use rowpump_job::{Connection, DatabaseDestination, Error, ErrorKind, Result};

use super::position::Position;
use super::{Followed, Log, gap, log_of, round};
use crate::Databases;
use crate::load::ledger;
use crate::session::Session;

pub fn connection<'a>(plan: &LogPlan<'a>) -> Result<&'a Connection> {
    Ok(&plan.tables.first().ok_or_else(|| Error::internal("nothing to read"))?.source.connection)
}

pub fn connect(databases: &Databases, plan: &LogPlan) -> Result<Box<dyn Session>> {
    databases.endpoint(connection(plan)?)?.connect()
}

/// Fails unless the tables can go on from their positions. Returns the log's origin.
pub fn check_positions(session: &mut dyn Session, reader: &str, tables: &[Followed]) -> Result<String> {
    let log = log_of(session)?;
    let origin = log.origin()?;
    let mut positions = tables.iter().flat_map(|own| &own.position).filter(|position| position.lsn.is_some());
    if let Some(Position { origin: stored, .. }) = positions.find(|own| own.origin != origin || own.reader != reader) {
        return Err(gap(format!("that is in another log ({stored}) than this one ({origin})")));
    }
    check_reach(log, reader, tables).map(|()| origin)
}

pub fn check_reach(log: &mut dyn Log, reader: &str, tables: &[Followed]) -> Result<()> {
    let places: Vec<_> = tables.iter().filter_map(|own| Some((&own.table.name, own.from()?))).collect();
    if places.is_empty() { Ok(()) } else { log.check_reach(reader, &places) }
}

impl Logs for Databases {
    fn read(&self, plan: &LogPlan, round: Round) -> Result<Box<dyn Snapshot>> {
        round::take(self, plan, round)
    }

    fn acknowledge(&self, plan: &LogPlan) -> Result<()> {
        let (reader, positions) = Position::all_of(plan)?;
        let Some(least) = positions.iter().flatten().filter_map(|position| position.lsn).min() else { return Ok(()) };
        log_of(connect(self, plan)?.as_mut())?.acknowledge(&reader, least)
    }

    fn status(&self, plan: &LogPlan) -> Result<Vec<LogStatus>> {
        let ((reader, positions), mut session) = (Position::all_of(plan)?, connect(self, plan)?);
        let status = |(logged, position): (&Logged, Option<Position>)| {
            let place = position.as_ref().and_then(|position| position.lsn);
            let checked = Followed::find(session.as_mut(), logged.source, logged.cdc, position)
                .and_then(|followed| check_positions(session.as_mut(), &reader, &[followed]));
            let problem = match checked {
                Err(error) if error.kind == ErrorKind::Passing => return Err(error),
                checked => checked.err().map(|error| error.to_string()),
            };
            let located = place.map(|place| log_of(session.as_mut())?.locate(place)).transpose()?;
            let (position, bytes_behind) = located.unzip();
            Ok(LogStatus { reader: reader.clone(), position, bytes_behind: bytes_behind.flatten(), problem })
        };
        plan.tables.iter().zip(positions).map(status).collect()
    }

    fn fresh_start(&self, plan: &LogPlan) -> Result<String> {
        Position { reader: Position::all_of(plan)?.0, ..Position::default() }.encode()
    }

    fn detach(&self, plan: &LogPlan) -> Result<String> {
        log_of(connect(self, plan)?.as_mut())?.detach(&Position::all_of(plan)?.0).map(|()| Position::NONE.into())
    }

    fn store(&self, keeper: &DatabaseDestination, bookmark: &Bookmark) -> Result<()> {
        let mut session = self.endpoint(&keeper.connection)?.connect()?;
        session.run(session.dialect().begin)?;
        ledger::store(session.as_mut(), keeper, bookmark)?;
        Ok(session.run("COMMIT")?)
    }
}
