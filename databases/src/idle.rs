//! Sessions that wait between the rounds of a job that follows a log. To connect anew for each look at a table would
//! take most of a round.

use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use rowpump_job::{Connection, Result};

use crate::session::Session;
use crate::{Databases, lock};

/// Longer than a round in which nothing happens.
const KEPT_FOR: Duration = Duration::from_secs(8);
const LOOK_EVERY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Idle(Mutex<State>);

#[derive(Default)]
struct State {
    /// Each with what it is for, and since when it has waited.
    sessions: Vec<(String, Instant, Box<dyn Session>)>,
    /// When a round was last read. Unset, no session is kept.
    last_round: Option<Instant>,
}

fn key(connection: &Connection, purpose: &str) -> String {
    format!("{purpose} {} {}", connection.url, connection.folder.display())
}

impl Idle {
    /// Keeps sessions until rounds have stopped.
    pub fn note_round(self: &Arc<Self>) {
        if lock(&self.0).last_round.replace(Instant::now()).is_none() {
            let idle = Arc::downgrade(self);
            std::thread::spawn(move || Self::close_old(idle));
        }
    }

    /// Ends once there can be none.
    fn close_old(idle: Weak<Self>) {
        while let Some(idle) = idle.upgrade() {
            std::thread::sleep(LOOK_EVERY);
            let mut state = lock(&idle.0);
            let is_over = state.last_round.take_if(|last| last.elapsed() >= KEPT_FOR).is_some();
            state.sessions.retain(|(_, since, _)| !is_over && since.elapsed() < KEPT_FOR);
            if is_over {
                return;
            }
        }
    }

    pub fn take(&self, connection: &Connection, purpose: &str) -> Option<Box<dyn Session>> {
        let (sessions, key) = (&mut lock(&self.0).sessions, key(connection, purpose));
        sessions.iter().rposition(|(own, ..)| *own == key).map(|at| sessions.remove(at).2)
    }

    /// A database that is one file is quick to open, and may be another file by the next round.
    pub fn give(&self, connection: &Connection, purpose: &str, session: Box<dyn Session>) {
        let mut state = lock(&self.0);
        if state.last_round.is_some() && !session.dialect().traits.has_one_writer {
            state.sessions.push((key(connection, purpose), Instant::now(), session));
        }
    }
}

impl Databases {
    /// For work that leaves its session as it found it. There is none if the database is a file that is missing.
    pub(crate) fn look<T>(
        &self,
        connection: &Connection,
        work: impl FnOnce(Option<&mut dyn Session>) -> Result<T>,
    ) -> Result<T> {
        const PURPOSE: &str = "looking";
        let idle = self.idle.take(connection, PURPOSE);
        let Some(mut session) =
            idle.map_or_else(|| self.endpoint(connection)?.connect_if_present(), |own| Ok(Some(own)))?
        else {
            return work(None);
        };
        work(Some(session.as_mut())).inspect(|_| self.idle.give(connection, PURPOSE, session))
    }
}
