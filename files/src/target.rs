//! Commits files. Pieces wait in a hidden folder on the destination's own storage, so that publishing is
//! a rename.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use rowpump_connector::{Piece, Reach, Stage, Target};
use rowpump_job::{self as job, Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::format::{Format, Input, pack, unpack};
use crate::store::{DRAFT_ENDING, Entry, Store};

/// A part's name says that rowpump wrote it, so no other file is ever taken for an old part.
const PART_START: &str = "part-";
const PART_ENDINGS: [&str; 2] = [".rowpump.csv", ".rowpump.parquet"];
const EMPTY_PART_MEMORY: usize = 1 << 20;

pub struct FileTarget {
    pub file: job::File,
    pub append: bool,
    pub format: &'static dyn Format,
    pub store: Arc<dyn Store>,
}

#[derive(Serialize, Deserialize)]
enum Prepared {
    File { draft: String },
    Folder { pieces: Vec<String>, replaces: Vec<PathBuf> },
}

impl FileTarget {
    fn folder(&self) -> &Path {
        let path = &self.file.path;
        if self.file.is_folder { path } else { path.parent().unwrap_or(path) }
    }

    /// Folders are made only when they are published, so the staging is in the nearest one that existed.
    fn places(&self, staging: &str) -> Result<Vec<PathBuf>> {
        Ok(self.store.homes(self.folder())?.iter().map(|home| home.join(format!(".rowpump-{staging}"))).collect())
    }

    fn find(&self, staging: &str) -> Result<Option<PathBuf>> {
        for place in self.places(staging)? {
            if self.store.has_staging(&place)? {
                return Ok(Some(place));
            }
        }
        Ok(None)
    }

    fn opened(&self, staging: &str, kind: ErrorKind) -> Result<PathBuf> {
        self.find(staging)?.ok_or_else(|| {
            let message = format!(
                "this worker does not see the staging folder of {}. Either it was removed, or the workers do not share that \
                 folder: then write to `s3://`, or choose one worker with `workers:`",
                self.file.path.display()
            );
            Error::new(kind, message)
        })
    }

    fn part_path(&self, staging: &str, piece: &str) -> PathBuf {
        self.folder().join(format!("{PART_START}{staging}-{piece}.rowpump.{}", self.format.ending()))
    }

    /// The parts that these pieces replace.
    fn other_parts(&self, staging: &str, pieces: &[String]) -> Result<Vec<PathBuf>> {
        if self.append {
            return Ok(Vec::new());
        }
        let own: HashSet<PathBuf> = pieces.iter().map(|piece| self.part_path(staging, piece)).collect();
        let is_part =
            |name: &str| name.starts_with(PART_START) && PART_ENDINGS.iter().any(|ending| name.ends_with(ending));
        let paths = self.store.list(self.folder(), 0)?.into_iter().map(|entry| entry.path);
        Ok(paths
            .filter(|path| !own.contains(path) && path.file_name().is_some_and(|name| is_part(&name.to_string_lossy())))
            .collect())
    }

    fn prepare_file(&self, place: &Path, schema: &SchemaRef, pieces: &[Piece]) -> Result<Prepared> {
        let input = |piece: &Piece| {
            let entry = whole_piece(self.store.as_ref(), &place.join(&piece.name), piece)?;
            Ok(Input { store: self.store.clone(), entry, name: piece.name.clone() })
        };
        let pieces = pieces.iter().map(input).collect::<Result<Vec<_>>>()?;
        let draft = format!("{}.{DRAFT_ENDING}", Uuid::new_v4());
        let mut whole = self.store.assemble(&place.join(&draft), &self.file.path)?;
        self.format.assemble(&self.file, schema, &pieces, whole.as_mut())?;
        whole.finish()?;
        Ok(Prepared::File { draft })
    }

    fn prepare_folder(&self, place: &Path, staging: &str, schema: &SchemaRef, pieces: &[Piece]) -> Result<Prepared> {
        let mut pieces = pieces.to_vec();
        // Readers need one part to learn the columns from.
        if pieces.is_empty() && !self.append {
            let name = Uuid::new_v4().simple().to_string();
            let stage = self.store.create(&place.join(&name))?;
            let bytes = self.format.encoder(&self.file, schema, EMPTY_PART_MEMORY, stage)?.finish()?;
            pieces.push(Piece { name, bytes, rows: 0 });
        }
        for piece in &pieces {
            // A resumed job's rejects were published when it failed.
            if self.store.entry(&self.part_path(staging, &piece.name))?.is_none() {
                self.store.sync(&whole_piece(self.store.as_ref(), &place.join(&piece.name), piece)?.path)?;
            }
        }
        self.store.sync(place)?;
        let pieces: Vec<String> = pieces.into_iter().map(|piece| piece.name).collect();
        Ok(Prepared::Folder { replaces: self.other_parts(staging, &pieces)?, pieces })
    }

    fn publish_folder(&self, place: &Path, staging: &str, pieces: &[String], mut replaces: Vec<PathBuf>) -> Result<()> {
        if pieces.is_empty() {
            return Ok(());
        }
        let claim = self.store.claim(self.folder())?;
        // Another process may have published since this was prepared. Its parts go too, but only while
        // nothing of this commit has moved: a late repeat must not remove what came after it.
        if claim.is_some() && self.store.entry(&place.join(&pieces[0]))?.is_some() {
            replaces = self.other_parts(staging, pieces)?;
        }
        for piece in pieces {
            self.store.rename(&place.join(piece), &self.part_path(staging, piece))?;
            rowpump_job::crash_point("part-published");
        }
        self.store.sync(self.folder())?;
        replaces.iter().try_for_each(|old| self.store.remove(old))?;
        self.store.sync(self.folder())
    }
}

/// A staged piece, if all of it is there.
pub fn whole_piece(store: &dyn Store, path: &Path, piece: &Piece) -> Result<Entry> {
    match store.entry(path)? {
        Some(entry) if entry.size == piece.bytes => Ok(entry),
        Some(entry) => Err(Error::data(format!("{} has {} of its {} bytes", path.display(), entry.size, piece.bytes))),
        None => Err(Error::data(format!("{} is gone", path.display()))),
    }
}

impl Target for FileTarget {
    fn open(&self, staging: &str) -> Result<Reach> {
        if !self.file.is_folder {
            self.store.entry(&self.file.path)?;
        }
        if self.find(staging)?.is_none() {
            self.places(staging)?.first().map_or(Ok(()), |nearest| self.store.make_staging(nearest))?;
        }
        Ok(Reach::Shared)
    }

    fn stage(&self, staging: &str, piece: &str) -> Result<Box<dyn Stage>> {
        self.store.create(&self.opened(staging, ErrorKind::Environment)?.join(piece))
    }

    fn prepare(&self, staging: &str, schema: &SchemaRef, pieces: &[Piece]) -> Result<Vec<u8>> {
        let place = self.opened(staging, ErrorKind::Environment)?;
        pack(&match self.file.is_folder {
            true => self.prepare_folder(&place, staging, schema, pieces)?,
            false => self.prepare_file(&place, schema, pieces)?,
        })
    }

    fn publish(&self, staging: &str, prepared: &[u8]) -> Result<()> {
        // Without the staging folder, a missing draft would look like one that has been published.
        let place = self.opened(staging, ErrorKind::Data)?;
        match unpack(prepared)? {
            Prepared::File { draft } => self.store.complete(&place.join(draft), &self.file.path),
            Prepared::Folder { pieces, replaces } => self.publish_folder(&place, staging, &pieces, replaces),
        }
    }

    fn close(&self, staging: &str, _: &[Piece]) -> Result<()> {
        while let Some(place) = self.find(staging)? {
            self.store.remove_staging(&place)?;
        }
        Ok(())
    }
}
