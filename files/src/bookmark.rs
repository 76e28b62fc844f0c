//! The positions that a folder keeps for incremental sources, in hidden files.
//!
//! A position is published before its parts, and names them. Whoever writes the folder next puts any that are
//! missing in place, so no crash can leave the position ahead of the rows for good, or behind them.

use std::io::Write;
use std::path::{Path, PathBuf};

use rowpump_connector::{Bookmark, Piece};
use rowpump_job::Result;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::format::{pack, unpack};
use crate::store::{Entry, Store, read_all};
use crate::target::whole_piece;

const NAME_START: &str = "_rowpump.";
const NAME_END: &str = ".position";

/// Users keep this, so every later version must read it.
#[derive(Serialize, Deserialize)]
struct Record {
    bookmark: Bookmark,
    staging: String,
    pieces: Vec<String>,
}

pub struct Bookmarks<'a> {
    pub store: &'a dyn Store,
    pub folder: &'a Path,
}

impl Bookmarks<'_> {
    fn path(&self, key: &str) -> PathBuf {
        self.folder.join(format!("{NAME_START}{}{NAME_END}", Bookmark::id(key)))
    }

    fn record(&self, entry: &Entry) -> Result<Record> {
        unpack(&read_all(self.store, entry)?)
    }

    pub fn files(&self) -> Result<Vec<Entry>> {
        let is_own = |name: &str| name.starts_with(NAME_START) && name.ends_with(NAME_END);
        let mut files = self.store.list(self.folder, 0, true)?;
        files.retain(|file| file.path.file_name().is_some_and(|name| is_own(&name.to_string_lossy())));
        Ok(files)
    }

    pub fn get(&self, key: &str) -> Result<Option<Bookmark>> {
        self.store.entry(&self.path(key))?.map(|entry| Ok(self.record(&entry)?.bookmark)).transpose()
    }

    /// The staging and the pieces that each position was published with.
    pub fn commits(&self) -> Result<Vec<(String, Vec<String>)>> {
        self.files()?.iter().map(|file| self.record(file).map(|record| (record.staging, record.pieces))).collect()
    }

    /// Makes a staged bookmark ready in the staging folder, `place`. Returns the rename that publishes it.
    pub fn prepare(
        &self,
        place: &Path,
        staged: &Piece,
        staging: &str,
        pieces: &[String],
    ) -> Result<(PathBuf, PathBuf)> {
        let bookmark =
            Bookmark::decode(&read_all(self.store, &whole_piece(self.store, &place.join(&staged.name), staged)?)?)?;
        if self.get(&bookmark.key)?.map_or(0, |stored| stored.number) + 1 != bookmark.number {
            return Err(Bookmark::overtaken());
        }
        self.draft(place, &Record { bookmark, staging: staging.into(), pieces: pieces.into() })
    }

    /// The parts that it was published with stay named, in case some are still to be put in place.
    pub fn replace(&self, bookmark: &Bookmark) -> Result<()> {
        let _turn = self.store.claim(self.folder)?;
        let stored = self.store.entry(&self.path(&bookmark.key))?.map(|entry| self.record(&entry)).transpose()?;
        let stored = stored.filter(|own| own.bookmark.number + 1 == bookmark.number).ok_or_else(Bookmark::overtaken)?;
        let (draft, path) = self.draft(self.folder, &Record { bookmark: bookmark.clone(), ..stored })?;
        self.store.rename(&draft, &path).and_then(|()| self.store.sync(self.folder))
    }

    fn draft(&self, place: &Path, record: &Record) -> Result<(PathBuf, PathBuf)> {
        let (draft, path) = (place.join(format!("_{}", Uuid::new_v4().simple())), self.path(&record.bookmark.key));
        let mut stage = self.store.create(&draft)?;
        stage.write_all(&pack(record)?)?;
        stage.finish()?;
        self.store.sync(&draft).map(|()| (draft, path))
    }
}
