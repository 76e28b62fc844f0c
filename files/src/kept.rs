//! `flight:` outputs, kept as Arrow IPC streams. A piece is served where it was staged, and the job's
//! record is what publishes it. An exchange's pieces are kept in the same way, until their job ends.

use std::collections::HashSet;
use std::io::{Read, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::ipc::writer::StreamWriter;
use rowpump_connector::{
    Bookmark, Destination, Encoder, Piece, Reach, Shelf, Stage, Target, arrow_failure, pack, unpack,
};
use rowpump_job::{Error, Incremental, Result};

use crate::store::{BlobReader, Store, Stores, read_all};
use crate::target::whole_piece;

/// The format version of what is kept, as the name of its folder.
const VERSION: &str = "v1";
/// The folder for the positions of sources that write nothing but outputs. They never expire.
const POSITIONS: &str = "positions";

#[derive(Clone)]
pub struct Kept {
    root: PathBuf,
    reach: Reach,
    store: Arc<dyn Store>,
}

impl Kept {
    /// `root` is a folder or an `s3://` prefix.
    pub fn new(root: &Path, reach: Reach) -> Self {
        Self { root: root.join(VERSION), reach, store: Stores::default().of(root) }
    }

    /// The names come from tickets, so they must not lead out of the root.
    fn path(&self, names: &[&str]) -> Result<PathBuf> {
        let is_plain =
            |name: &&str| !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        if !names.iter().all(is_plain) {
            return Err(Error::invalid("that is not the name of a part"));
        }
        Ok(names.iter().fold(self.root.clone(), |path, name| path.join(name)))
    }

    fn position(&self, key: &str) -> Result<PathBuf> {
        self.path(&[POSITIONS, &Bookmark::id(key)])
    }

    fn move_bookmark(&self, draft: &Path, key: &str) -> Result<()> {
        let folder = self.path(&[POSITIONS])?;
        self.store.make_staging(&folder)?;
        self.store.rename(draft, &self.position(key)?)?;
        [&folder, &self.root].into_iter().try_for_each(|folder| self.store.sync(folder))
    }
}

impl Shelf for Kept {
    fn destination(&self) -> Box<dyn Destination> {
        Box::new(self.clone())
    }

    fn fetch(&self, staging: &str, part: &Piece, range: Range<u64>) -> Result<Box<dyn Read + Send>> {
        let entry = whole_piece(self.store.as_ref(), &self.path(&[staging, &part.name])?, part);
        let blob = self.store.open(&entry.map_err(|error| error.within("a part of this output is lost"))?)?;
        let length = range.end.saturating_sub(range.start);
        // A whole part may be large, and is read from start to end anyway.
        if length < part.bytes {
            blob.expect(range.clone())?;
        }
        Ok(Box::new(BlobReader { blob, offset: range.start }.take(length)))
    }

    fn discard(&self, staging: &str, piece: &str) -> Result<()> {
        self.store.remove(&self.path(&[staging, piece])?)
    }
}

impl Destination for Kept {
    fn encoder(&self, schema: &SchemaRef, _: usize, stage: Box<dyn Stage>) -> Result<Box<dyn Encoder>> {
        Ok(Box::new(IpcEncoder(StreamWriter::try_new(stage, schema).map_err(arrow_failure)?)))
    }

    fn target(&self) -> Result<Box<dyn Target>> {
        Ok(Box::new(self.clone()))
    }

    fn bookmark(&self, key: &str) -> Result<Option<Bookmark>> {
        if self.reach == Reach::Private {
            let advice = "give the workers an `--output-store`, or write a table or a folder too";
            return Err(Error::invalid(format!(
                "a Flight output on the workers' own disks cannot keep a position; {advice}"
            )));
        }
        self.store
            .entry(&self.position(key)?)?
            .map(|entry| Bookmark::decode(&read_all(self.store.as_ref(), &entry)?))
            .transpose()
    }

    fn store_bookmark(&self, bookmark: &Bookmark) -> Result<()> {
        let draft = self.path(&[POSITIONS, &uuid::Uuid::new_v4().to_string()])?;
        let mut stage = self.store.create(&draft)?;
        stage.write_all(&bookmark.encode()?)?;
        stage.finish()?;
        self.store.sync(&draft)?;
        self.move_bookmark(&draft, &bookmark.key)
    }
}

impl Target for Kept {
    fn open(&self, staging: &str) -> Result<Reach> {
        self.store.make_staging(&self.path(&[staging])?)?;
        Ok(self.reach)
    }

    fn stage(&self, staging: &str, piece: &str) -> Result<Box<dyn Stage>> {
        let folder = self.path(&[staging])?;
        if self.reach == Reach::Private {
            self.store.make_staging(&folder)?;
        } else if !self.store.has_staging(&folder)? {
            return Err(Error::environment(format!(
                "this worker does not see {}; all workers need the same `--output-store`",
                folder.display()
            )));
        }
        self.store.create(&self.path(&[staging, piece])?)
    }

    fn prepare(&self, staging: &str, _: &SchemaRef, pieces: &[Piece]) -> Result<Vec<u8>> {
        let mut bookmarks = Vec::new();
        for piece in pieces {
            let entry = whole_piece(self.store.as_ref(), &self.path(&[staging, &piece.name])?, piece);
            let entry = entry.map_err(|error| error.within("do all workers have the same `--output-store`?"))?;
            self.store.sync(&entry.path)?;
            if piece.name.ends_with(Incremental::PIECE_ENDING) {
                let Bookmark { key, number, .. } = Bookmark::decode(&read_all(self.store.as_ref(), &entry)?)?;
                if self.bookmark(&key)?.map_or(0, |stored| stored.number) + 1 != number {
                    return Err(Bookmark::overtaken());
                }
                bookmarks.push((&piece.name, key));
            }
        }
        if !pieces.is_empty() {
            self.store.sync(&self.path(&[staging])?)?;
            self.store.sync(&self.root)?;
        }
        if bookmarks.is_empty() { Ok(Vec::new()) } else { pack(&bookmarks) }
    }

    fn publish(&self, staging: &str, prepared: &[u8]) -> Result<()> {
        let bookmarks: Vec<(String, String)> = if prepared.is_empty() { Vec::new() } else { unpack(prepared)? };
        bookmarks.iter().try_for_each(|(piece, key)| self.move_bookmark(&self.path(&[staging, piece])?, key))
    }

    fn close(&self, staging: &str, published: &[Piece]) -> Result<()> {
        let folder = self.path(&[staging])?;
        if published.is_empty() {
            return self.store.remove_staging(&folder);
        }
        let published: HashSet<&str> = published.iter().map(|piece| piece.name.as_str()).collect();
        let is_leftover = |name: &str| !published.contains(name) && !name.starts_with(Piece::MOVED);
        let mut paths = self.store.list(&folder, 0, false)?.into_iter().map(|file| file.path);
        paths.try_for_each(|path| {
            if path.file_name().is_some_and(|name| is_leftover(&name.to_string_lossy())) {
                self.store.remove(&path)
            } else {
                Ok(())
            }
        })
    }
}

struct IpcEncoder(StreamWriter<Box<dyn Stage>>);

impl Encoder for IpcEncoder {
    fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        self.0.write(rows).map_err(arrow_failure)
    }

    fn finish(self: Box<Self>) -> Result<u64> {
        self.0.into_inner().map_err(arrow_failure)?.finish()
    }
}
