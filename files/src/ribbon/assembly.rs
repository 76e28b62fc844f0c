//! Assembles a file along a ribbon, and writes only from where the two part.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rowpump_connector::Piece;
use rowpump_job::{Error, Result};

use super::{Laid, Ribbon, locked};
use crate::store::{Assembly, Entry, cannot};

/// A ribbon on which no more pieces are laid.
pub struct Sealed {
    ribbon: Arc<Ribbon>,
    length: u64,
    /// By rim.
    laid: HashMap<PathBuf, Laid>,
    /// Only the first call to prepare may make the ribbon its draft, since that one may have been published.
    is_first: bool,
}

impl Ribbon {
    /// Lays those of the pieces that are still waiting, and then no more.
    pub fn seal(self: Arc<Self>, pieces: &[Piece]) -> Result<Sealed> {
        let mut state = locked(&self.state);
        state.is_sealed = true;
        let names: HashSet<&str> = pieces.iter().map(|piece| piece.name.as_str()).collect();
        if state.may_be_shown && state.waiting.keys().any(|name| names.contains(name.as_str())) {
            return Err(Error::data("a piece is gone, since the file was first prepared without it"));
        }
        self.catch_up(&mut state, |name| names.contains(name)).map_err(cannot("write", &self.path))?;
        let is_first = !std::mem::replace(&mut state.may_be_shown, true);
        let laid = state.laid.iter().map(|(name, laid)| (self.rim(name), laid.clone())).collect();
        Ok(Sealed { ribbon: self.clone(), length: state.length, laid, is_first })
    }
}

impl Sealed {
    /// The file that stands for a piece in this ribbon's assembly, if the piece is on it.
    pub fn stand_in(&self, piece: &str) -> Option<PathBuf> {
        Some(self.ribbon.rim(piece)).filter(|rim| self.laid.contains_key(rim))
    }

    /// `whole` is the assembly of `draft`, and still empty.
    pub fn assembly(self, draft: &Path, whole: Box<dyn Assembly>) -> Box<dyn Assembly> {
        Box::new(Along { agreed: self.is_first.then_some(0), sealed: self, draft: draft.into(), whole })
    }
}

struct Along {
    sealed: Sealed,
    /// How much of the file there is, for as long as all of that is on the ribbon and none in `whole`.
    agreed: Option<u64>,
    draft: PathBuf,
    whole: Box<dyn Assembly>,
}

impl Along {
    fn copy(&mut self, range: Range<u64>) -> Result<()> {
        let ribbon = Entry { path: self.sealed.ribbon.path.clone(), size: self.sealed.length, version: String::new() };
        self.whole.append(&ribbon, range)
    }

    fn part(&mut self) -> Result<()> {
        self.agreed.take().map_or(Ok(()), |agreed| self.copy(0..agreed))
    }

    /// Makes the ribbon the draft, unless the file system has no links.
    fn adopt(&self) -> io::Result<bool> {
        let (Ribbon { path, file, .. }, link) = (&*self.sealed.ribbon, self.draft.with_extension("link"));
        if fs::hard_link(path, &link).is_err() {
            return Ok(false);
        }
        file.set_len(self.agreed.unwrap_or(self.sealed.length))?;
        file.set_permissions(fs::metadata(&self.draft)?.permissions())?;
        file.sync_all().and_then(|()| fs::rename(link, &self.draft)).map(|()| true)
    }
}

impl Write for Along {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Ribbon { path, file, seams, .. } = &*self.sealed.ribbon;
        match &mut self.agreed {
            Some(agreed) if seams.opening.get(*agreed as usize..).is_some_and(|rest| rest.starts_with(bytes)) => {
                *agreed += bytes.len() as u64
            }
            Some(agreed) if *agreed >= self.sealed.length => {
                file.write_all_at(bytes, *agreed).map_err(|error| io::Error::other(cannot("write", path)(error)))?;
                *agreed += bytes.len() as u64;
            }
            _ => self.part().map_err(io::Error::other).and_then(|()| self.whole.write_all(bytes))?,
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.whole.flush()
    }
}

impl Assembly for Along {
    fn append(&mut self, piece: &Entry, range: Range<u64>) -> Result<()> {
        let Some(Laid { at, body }) = self.sealed.laid.get(&piece.path).cloned() else {
            return self.part().and_then(|()| self.whole.append(piece, range));
        };
        if range != body {
            return Err(Error::internal("a piece's body is not where its format said"));
        }
        let end = at + body.end - body.start;
        if self.agreed == Some(at) {
            self.agreed = Some(end);
            return Ok(());
        }
        self.part().and_then(|()| self.copy(at..end))
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        let is_all = self.agreed.is_some_and(|agreed| agreed >= self.sealed.length);
        if !(is_all && self.adopt().map_err(cannot("save", &self.draft))?) {
            tracing::debug!("the pieces of {} were not made in order, so they are copied", self.draft.display());
            self.part()?;
        }
        self.whole.finish()
    }
}
