//! Reading a database as it was at one instant, in several units.

use std::sync::{Arc, Condvar, Mutex, PoisonError};

use rowpump_connector::Snapshot;
use rowpump_job::{Connection, DatabaseSource, Error, Relation, Result};

use crate::session::{Frozen, Session};
use crate::{Databases, lock, tables};

/// What the name of a snapshot begins with that only its worker's sessions can see.
const PRIVATE: &str = "private-";

pub fn take(
    databases: &Databases,
    job: &str,
    sources: &[&DatabaseSource],
    readers: usize,
) -> Result<Box<dyn Snapshot>> {
    let endpoint =
        databases.endpoint(&sources.first().ok_or_else(|| Error::internal("nothing to read"))?.connection)?;
    let mut session = endpoint.connect()?;
    session.take_over(&endpoint.tag("reads", job))?;
    let mut tables = Vec::new();
    for source in sources {
        // One that is missing is for the source to report.
        if let Relation::Table(name) = &source.relation {
            tables.extend(tables::find(session.as_mut(), name)?.map(|table| table.name));
        }
    }
    let readers =
        if session.freezes_by_table() && sources.iter().any(|own| may_read_others(own)) { 1 } else { readers };
    let frozen = session.freeze(&tables, readers)?;
    Ok(hold(databases, session, frozen))
}

/// For as long as the result lasts, leases can be had by its name.
pub fn hold(databases: &Databases, session: Box<dyn Session>, frozen: Frozen) -> Box<dyn Snapshot> {
    match frozen {
        Frozen::Shared(token) => Box::new(Shared { session, token }),
        Frozen::Private(mut idle) => {
            idle.push(session);
            let (name, state) = (format!("{PRIVATE}{}", uuid::Uuid::new_v4()), Sessions { alive: idle.len(), idle });
            Box::new(Private {
                pool: databases.snapshots.keep(name.clone(), Pool { state: state.into(), returned: Condvar::new() }),
                name,
            })
        }
    }
}

/// Whether it has SQL that can name any table.
fn may_read_others(source: &DatabaseSource) -> bool {
    matches!(source.relation, Relation::Query(_))
        || source.condition.as_ref().is_some_and(|condition| condition.sql.to_uppercase().contains("SELECT"))
}

struct Shared {
    session: Box<dyn Session>,
    token: String,
}

impl Snapshot for Shared {
    fn name(&self) -> String {
        self.token.clone()
    }

    fn is_private(&self) -> bool {
        false
    }

    fn check(&mut self) -> Result<()> {
        self.session.check_shared(&self.token)
    }
}

struct Private {
    name: String,
    pool: Arc<Pool>,
}

impl Snapshot for Private {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn is_private(&self) -> bool {
        true
    }

    fn check(&mut self) -> Result<()> {
        if lock(&self.pool.state).alive > 0 { Ok(()) } else { Err(lost()) }
    }
}

/// A unit that is still reading must not keep the others' locks.
impl Drop for Private {
    fn drop(&mut self) {
        *lock(&self.pool.state) = Sessions { idle: Vec::new(), alive: 0 };
        self.pool.returned.notify_all();
    }
}

pub fn lost() -> Error {
    Error::passing("the snapshot is lost")
}

/// The sessions of a private snapshot. Units take turns with them.
pub struct Pool {
    state: Mutex<Sessions>,
    returned: Condvar,
}

struct Sessions {
    idle: Vec<Box<dyn Session>>,
    /// Those, and the ones that are lent.
    alive: usize,
}

/// A session for one unit. Unless it is given back, it is taken to be broken.
pub struct Lease {
    session: Box<dyn Session>,
    loan: Loan,
}

struct Loan {
    pool: Option<Arc<Pool>>,
    returned: Option<Box<dyn Session>>,
}

impl Lease {
    /// Without a snapshot it sees the database as it is.
    pub fn of(databases: &Databases, connection: &Connection, snapshot: Option<&str>) -> Result<Self> {
        let Some(name) = snapshot.filter(|name| name.starts_with(PRIVATE)) else {
            let mut session = databases.endpoint(connection)?.connect()?;
            snapshot.map_or(Ok(()), |token| session.join(token))?;
            return Ok(Self { session, loan: Loan { pool: None, returned: None } });
        };
        let pool = databases.snapshots.find(name).ok_or_else(lost)?;
        let waited = pool.returned.wait_while(lock(&pool.state), |state| state.idle.is_empty() && state.alive > 0);
        let session = waited.unwrap_or_else(PoisonError::into_inner).idle.pop().ok_or_else(lost)?;
        Ok(Self { session, loan: Loan { pool: Some(pool), returned: None } })
    }

    /// Uses the session, and gives it back if all went well.
    pub fn with<T>(mut self, work: impl FnOnce(&mut dyn Session) -> Result<T>) -> Result<T> {
        let done = work(self.session.as_mut())?;
        self.loan.returned = Some(self.session);
        Ok(done)
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let Some(pool) = &self.pool else { return };
        let mut state = lock(&pool.state);
        match self.returned.take().filter(|_| state.alive > 0) {
            Some(session) => state.idle.push(session),
            None => state.alive = state.alive.saturating_sub(1),
        }
        pool.returned.notify_all();
    }
}
