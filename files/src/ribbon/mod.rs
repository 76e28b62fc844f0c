//! Writes one file once, where one process makes all of its pieces.
//!
//! A ribbon is a file in the staging folder on which pieces are laid end to end, as their turns come. That is only a
//! guess at the result. The file is still assembled from the accepted pieces, and it is the ribbon only if the ribbon
//! holds just those, in their order. Otherwise they are copied out of it.
//!
//! What has been laid is never changed, and nothing is laid once the file is prepared. Where a piece lies is known only
//! to this process, so to any other it is gone.

mod assembly;
mod stage;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rowpump_job::Result;

use self::stage::Held;
use crate::store::cannot;

/// How a format's pieces make a file.
pub struct Seams {
    /// What the file has before its first piece.
    pub opening: Vec<u8>,
    /// How many bytes of a piece come before its body, which is what the file takes of it.
    pub front: u64,
    /// How many come after its body, to judge by its last eight.
    pub back: fn([u8; 8]) -> u64,
}

impl Seams {
    pub fn of_whole_pieces(opening: Vec<u8>) -> Self {
        Self { opening, front: 0, back: |_| 0 }
    }
}

/// By staging folder.
#[derive(Default)]
pub struct Ribbons(Mutex<HashMap<PathBuf, Arc<Ribbon>>>);

impl Ribbons {
    pub fn find_or_start(&self, place: &Path, seams: Seams) -> Result<Arc<Ribbon>> {
        let mut ribbons = locked(&self.0);
        if let Some(ribbon) = ribbons.get(place) {
            return Ok(ribbon.clone());
        }
        // A process that takes a commit up again finds the ribbon of the one before, which may be the draft.
        let path = place.join(format!("{}.ribbon", uuid::Uuid::new_v4()));
        let file = File::options().read(true).write(true).create_new(true).open(&path);
        let file = file.and_then(|file| file.write_all_at(&seams.opening, 0).map(|()| file));
        let state = Mutex::new(State { length: seams.opening.len() as u64, ..State::default() });
        let ribbon =
            Ribbon { file: file.map_err(cannot("write", &path))?, path, seams, state, bytes_held: Arc::default() };
        Ok(ribbons.entry(place.into()).or_insert(Arc::new(ribbon)).clone())
    }

    pub fn find(&self, place: &Path) -> Option<Arc<Ribbon>> {
        locked(&self.0).get(place).cloned()
    }

    pub fn forget(&self, place: &Path) {
        locked(&self.0).remove(place);
    }
}

pub struct Ribbon {
    path: PathBuf,
    file: File,
    seams: Seams,
    state: Mutex<State>,
    /// In memory, by the pieces whose turn has not come.
    bytes_held: Arc<AtomicUsize>,
}

#[derive(Default)]
struct State {
    /// Up to the end of the last piece that was laid. What an unfinished one has left after that is written over.
    length: u64,
    /// By name.
    laid: HashMap<String, Laid>,
    /// Finished before their turn.
    waiting: BTreeMap<String, Held>,
    /// Whether a piece is being laid.
    is_taken: bool,
    is_sealed: bool,
    /// Whether it may be a draft, or even published.
    may_be_shown: bool,
}

#[derive(Clone)]
struct Laid {
    /// Where its body begins on the ribbon.
    at: u64,
    /// Where its body is in the piece.
    body: Range<u64>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Ribbon {
    /// A piece's own file. It has the piece's size and all that is around its body, and lacks the piece's name so that
    /// nothing can take it for the whole piece.
    fn rim(&self, piece: &str) -> PathBuf {
        self.path.with_file_name(format!("{piece}.rim"))
    }

    /// Writes the bytes that the next piece has from `offset` on.
    fn put(&self, state: &State, rim: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let (front, rest) = bytes.split_at(self.seams.front.saturating_sub(offset).min(bytes.len() as u64) as usize);
        rim.write_all_at(front, offset)?;
        self.file.write_all_at(rest, state.length + offset.saturating_sub(self.seams.front))
    }

    /// Ends the next piece, all of whose `size` bytes have been put.
    fn lay(&self, state: &mut State, piece: &str, rim: &File, size: u64) -> io::Result<()> {
        let front = self.seams.front.min(size);
        let last = |count: u64| {
            let mut bytes = vec![0; count.min(size - front) as usize];
            let start = state.length + size - front - bytes.len() as u64;
            self.file.read_exact_at(&mut bytes, start).map(|()| bytes)
        };
        let back = last(last(8)?.try_into().map_or(0, self.seams.back))?;
        let body = front..size - back.len() as u64;
        rim.set_len(size).and_then(|()| rim.write_all_at(&back, body.end))?;
        let at = state.length;
        state.length += body.end - body.start;
        state.laid.insert(piece.into(), Laid { at, body });
        Ok(())
    }

    /// Lays the waiting pieces that are `wanted`, in the order of their names.
    fn catch_up(&self, state: &mut State, wanted: impl Fn(&str) -> bool) -> io::Result<()> {
        let names: Vec<String> = state.waiting.keys().filter(|name| wanted(name)).cloned().collect();
        for name in names {
            let rim = File::options().read(true).write(true).open(self.rim(&name))?;
            // It stays until it has been laid, so that a failure here loses nothing.
            let size = state.waiting[&name].replay(&rim, |offset, bytes| self.put(state, &rim, offset, bytes))?;
            self.lay(state, &name, &rim, size)?;
            state.waiting.remove(&name);
        }
        Ok(())
    }
}
