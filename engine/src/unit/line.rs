//! The order of the reads that are under way, in a process that does all of a job's.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rowpump_proto::read::Purpose;
use rowpump_proto::unit::Work;
use rowpump_proto::{Read, Unit};

/// Each read's family, and the name of its pieces. Those sort in source order.
type Reads = BTreeSet<(u32, String)>;

#[derive(Clone, Default)]
pub struct Line(Arc<Mutex<Reads>>);

/// Leaves the line when it is dropped.
pub struct Place(Line, (u32, String));

impl Line {
    fn reads(&self) -> MutexGuard<'_, Reads> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` for a unit that stages no rows from a source.
    pub fn join(&self, unit: &Unit) -> Option<Place> {
        let Some(Work::Read(read)) = &unit.work else { return None };
        let key = (read.purpose() == Purpose::Pump).then(|| (read.family, read.piece.clone()))?;
        self.reads().insert(key.clone());
        Some(Place(self.clone(), key))
    }

    /// For a read that is in the line: a way to ask whether it is its family's first.
    pub fn is_first(&self, read: &Read) -> Option<Box<dyn Fn() -> bool + Send>> {
        let (line, key) = (self.clone(), (read.family, read.piece.clone()));
        let is_in_line = self.reads().contains(&key);
        is_in_line.then(|| Box::new(move || line.reads().range(&(key.0, String::new())..&key).next().is_none()) as _)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.0.reads().remove(&self.1);
    }
}
