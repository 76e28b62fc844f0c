//! What one commit takes from a database: its log up to some place, and the tables to be copied as they are there.

use std::sync::Arc;
use std::time::SystemTime;

use rowpump_connector::changes::TRUNCATE;
use rowpump_connector::{LogPlan, Round, Snapshot};
use rowpump_job::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

use super::position::Position;
use super::spool::{Change, Spooler};
use super::{Capture, Followed, Lsn, Spool, Value, control, log_of};
use crate::session::Session;
use crate::{Databases, snapshot};

/// The name of a round's snapshot.
#[derive(Serialize, Deserialize)]
pub struct Ticket {
    /// Where all of its tables will be, once it has committed.
    pub next: Position,
    /// That of the snapshot to copy from.
    pub copy: Option<String>,
    /// Unset if every table is copied for the first time, which any worker may then be able to do.
    pub spool: Option<String>,
}

struct Held {
    name: String,
    copy: Option<Box<dyn Snapshot>>,
    spool: Option<Arc<Spool>>,
    as_of: Option<SystemTime>,
}

pub fn take(databases: &Databases, plan: &LogPlan, round: Round) -> Result<Box<dyn Snapshot>> {
    let (connection, (reader, _)) = (control::connection(plan)?, Position::all_of(plan)?);
    round.patience.inspect(|_| databases.idle.note_round());
    let mut session = databases.idle.take(connection, &reader).map_or_else(|| control::connect(databases, plan), Ok)?;
    let tables = find_tables(session.as_mut(), plan)?;
    let held = read(databases, session.as_mut(), plan, &tables, round);
    // The next try will follow the change, or name it.
    if held.as_ref().map_or_else(|error| error.kind == ErrorKind::Data, |held| held.copy.is_some()) {
        let definitions = |tables: &[Followed]| tables.iter().map(|own| own.definitions.clone()).collect::<Vec<_>>();
        if definitions(&find_tables(control::connect(databases, plan)?.as_mut(), plan)?) != definitions(&tables) {
            return Err(Error::passing("a table was altered while its log was being read"));
        }
    }
    let held = held?;
    if log_of(session.as_mut())?.can_read_on() {
        databases.idle.give(connection, &reader, session);
    }
    Ok(Box::new(held))
}

fn find_tables(session: &mut dyn Session, plan: &LogPlan) -> Result<Vec<Followed>> {
    let tables = plan.tables.iter().zip(Position::all_of(plan)?.1);
    tables.map(|(logged, position)| Followed::find(session, logged.source, logged.cdc, position)).collect()
}

fn read(
    databases: &Databases,
    session: &mut dyn Session,
    plan: &LogPlan,
    tables: &[Followed],
    mut round: Round,
) -> Result<Held> {
    let (reader, _) = Position::all_of(plan)?;
    let origin = control::check_positions(session, &reader, tables)?;
    let log = log_of(session)?;
    log.attach(&reader, tables)?;
    let mut filled = vec![Vec::new(); tables.len()];
    for (followed, filled) in tables.iter().zip(&mut filled) {
        for column in followed.table.columns.iter().filter(|column| followed.is_added(column)) {
            // The next position will have the column, so it must lie beyond where that was added.
            round.patience = None;
            filled.extend(
                (followed.is_rewritten() || log.may_have_filled(followed, column)?).then(|| column.name.clone()),
            );
        }
    }
    let copied = tables.iter().zip(&filled).filter(|(own, filled)| own.from().is_none() || !filled.is_empty());
    let copied: Vec<_> = copied.map(|(own, _)| own.table.name.clone()).collect();
    let mut as_of = Some(SystemTime::now());
    let (copy, mut until) = if copied.is_empty() {
        (None, log.end()?)
    } else {
        let endpoint = databases.endpoint(control::connection(plan)?)?;
        let mut copier = endpoint.connect()?;
        copier.take_over(&endpoint.tag("copies", round.job))?;
        let (frozen, place) = log_of(copier.as_mut())?.freeze_at(&copied, round.readers)?;
        // The other tables must come exactly as far.
        round.patience = None;
        (Some(snapshot::hold(databases, copier, frozen)), place)
    };
    let mut spooler = Spooler::new(tables.to_vec(), filled, round.scratch);
    if let Some(from) = tables.iter().filter_map(Followed::from).min() {
        let mut capture = Capture::new(tables, (from, until), &mut round, &mut spooler);
        log.read(&reader, &mut capture)?;
        // A log can be cut back between the first look and the last.
        control::check_reach(log, &reader, tables)?;
        as_of = (capture.reached >= until).then_some(capture.as_of);
        until = if copy.is_some() { until } else { capture.reached };
    }
    empty_before_copying(plan, tables, until, &mut spooler)?;
    let (name, has_history) = (uuid::Uuid::new_v4().to_string(), tables.iter().any(|own| own.position.is_some()));
    let spool = has_history.then(|| spooler.finish().map(|spool| databases.spools.keep(name.clone(), spool)));
    let ticket = Ticket {
        next: Position { reader, origin, lsn: Some(until), ..Position::default() },
        copy: copy.as_ref().map(|copy| copy.name()),
        spool: has_history.then_some(name),
    };
    Ok(Held { name: serde_json::to_string(&ticket).map_err(Error::internal)?, copy, spool: spool.transpose()?, as_of })
}

/// After a reset, the destinations may hold rows whose deletes were never read.
fn empty_before_copying(plan: &LogPlan, tables: &[Followed], until: Lsn, spooler: &mut Spooler) -> Result<()> {
    for (number, (followed, logged)) in tables.iter().zip(&plan.tables).enumerate() {
        if followed.position.is_some() && followed.from().is_none() && logged.cdc.initial_load {
            let row = &vec![Value::Null; followed.table.columns.len()];
            let (lsn, sequence) = super::source::place_of_copy(until);
            spooler.put(number, &Change { lsn, sequence: sequence - 1, operation: TRUNCATE, mask: None, row })?;
        }
    }
    Ok(())
}

impl Snapshot for Held {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn is_private(&self) -> bool {
        self.spool.is_some() || self.copy.as_ref().is_some_and(|copy| copy.is_private())
    }

    fn check(&mut self) -> Result<()> {
        self.copy.as_mut().map_or(Ok(()), |copy| copy.check())
    }

    fn as_of(&self) -> Option<SystemTime> {
        self.as_of
    }
}
