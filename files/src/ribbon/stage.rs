//! A piece on its way to a ribbon. It never waits for its turn: until then it is held in memory, and past a limit in
//! its own file.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rowpump_connector::{Stage, Turn};
use rowpump_job::{Error, Result};

use super::{Ribbon, State, locked};
use crate::store::{WRITE_BUFFER, cannot};

/// A piece's bytes so far: the first in its own file, and the rest in memory.
pub struct Held {
    spilled: u64,
    chunks: Vec<Vec<u8>>,
    /// Shared by all of a ribbon's pieces.
    total: Arc<AtomicUsize>,
}

impl Held {
    fn add(&mut self, bytes: &[u8], rim: &File, most: usize) -> io::Result<()> {
        self.chunks.push(bytes.into());
        if self.total.fetch_add(bytes.len(), Ordering::Relaxed) + bytes.len() > most {
            for chunk in &self.chunks {
                rim.write_all_at(chunk, self.spilled)?;
                self.spilled += chunk.len() as u64;
            }
            self.release();
        }
        Ok(())
    }

    fn release(&mut self) {
        self.total.fetch_sub(self.chunks.drain(..).map(|chunk| chunk.len()).sum(), Ordering::Relaxed);
    }

    /// Gives `put` all the bytes, each run with its offset, and returns how many there are.
    pub fn replay(&self, rim: &File, mut put: impl FnMut(u64, &[u8]) -> io::Result<()>) -> io::Result<u64> {
        let mut buffer = Vec::new();
        for offset in (0..self.spilled).step_by(WRITE_BUFFER) {
            buffer.resize((self.spilled - offset).min(WRITE_BUFFER as u64) as usize, 0);
            rim.read_exact_at(&mut buffer, offset).and_then(|()| put(offset, &buffer))?;
        }
        self.chunks
            .iter()
            .try_fold(self.spilled, |offset, chunk| put(offset, chunk).map(|()| offset + chunk.len() as u64))
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.release();
    }
}

struct Laying {
    ribbon: Arc<Ribbon>,
    name: String,
    rim: File,
    turn: Turn,
    size: u64,
    /// `None` while it has taken the ribbon.
    held: Option<Held>,
}

impl Ribbon {
    /// `None` if the ribbon takes no more pieces.
    pub fn stage(self: Arc<Self>, piece: &str, turn: Turn) -> Result<Option<Box<dyn Stage>>> {
        if locked(&self.state).is_sealed {
            return Ok(None);
        }
        let path = self.rim(piece);
        let rim =
            File::options().read(true).write(true).create_new(true).open(&path).map_err(cannot("write", &path))?;
        let held = Some(Held { spilled: 0, chunks: Vec::new(), total: self.bytes_held.clone() });
        let laying = Laying { ribbon: self, name: piece.into(), rim, turn, size: 0, held };
        Ok(Some(Box::new(Buffered(BufWriter::with_capacity(WRITE_BUFFER, laying)))))
    }
}

impl Laying {
    /// Does `work` unless the file has been prepared without this piece.
    fn with_state(&mut self, work: impl FnOnce(&mut Self, &mut State) -> io::Result<()>) -> io::Result<()> {
        let ribbon = self.ribbon.clone();
        let mut state = locked(&ribbon.state);
        if state.is_sealed {
            return Err(io::Error::other(Error::passing("the file has been prepared without this piece")));
        }
        work(self, &mut state)
    }

    fn take_turn_if_due(&mut self) -> io::Result<()> {
        if self.held.is_none() || !(self.turn.has_come)() {
            return Ok(());
        }
        self.with_state(|Self { ribbon, name, rim, held, .. }, state| {
            if let Some(own) = held.as_ref().filter(|_| !state.is_taken) {
                ribbon.catch_up(state, |earlier| earlier < name.as_str())?;
                own.replay(rim, |offset, bytes| ribbon.put(state, rim, offset, bytes))?;
                (*held, state.is_taken) = (None, true);
            }
            Ok(())
        })
    }

    fn add(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.take_turn_if_due()?;
        match &mut self.held {
            Some(held) => held.add(bytes, &self.rim, self.turn.most_bytes_held),
            None => self.with_state(|own, state| own.ribbon.put(state, &own.rim, own.size, bytes)),
        }?;
        self.size += bytes.len() as u64;
        Ok(())
    }

    fn end(&mut self) -> io::Result<()> {
        self.take_turn_if_due()?;
        self.with_state(|Self { ribbon, name, rim, size, held, .. }, state| match held {
            Some(held) => {
                let emptied = Held { spilled: 0, chunks: Vec::new(), total: held.total.clone() };
                state.waiting.insert(name.clone(), std::mem::replace(held, emptied));
                Ok(())
            }
            None => ribbon.lay(state, name, rim, *size),
        })
    }

    fn failure(&self, error: io::Error) -> Error {
        error.downcast().unwrap_or_else(cannot("write", &self.ribbon.path))
    }
}

impl Drop for Laying {
    fn drop(&mut self) {
        if self.held.is_none() {
            locked(&self.ribbon.state).is_taken = false;
        }
    }
}

impl Write for Laying {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.add(bytes).map(|()| bytes.len()).map_err(|error| io::Error::other(self.failure(error)))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Buffered(BufWriter<Laying>);

impl Write for Buffered {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl Stage for Buffered {
    fn finish(mut self: Box<Self>) -> Result<u64> {
        self.flush()?;
        let laying = self.0.get_mut();
        laying.end().map(|()| laying.size).map_err(|error| laying.failure(error))
    }
}
