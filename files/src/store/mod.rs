//! Where files live: a local disk, or S3.

mod local;
#[cfg(test)]
pub mod memory;
mod s3;

use std::io::{self, Read, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rowpump_connector::Stage;
use rowpump_job::{Error, Result};
use serde::{Deserialize, Serialize};

pub use self::local::{WRITE_BUFFER, cannot};
use crate::ribbon::Ribbons;

/// What the name of a staging folder beside a destination starts with.
pub const STAGING_START: &str = ".rowpump-";
/// What the name of a draft ends in. No piece has this ending.
pub const DRAFT_ENDING: &str = "whole";
/// In bytes, for one file or folder.
pub const LONGEST_NAME: usize = 255;

#[derive(Clone, Default)]
pub struct Stores {
    local: Arc<local::Local>,
    s3: Arc<s3::S3>,
}

impl Stores {
    pub fn confined_to(folders: &[PathBuf]) -> Result<Self> {
        Ok(Self { local: Arc::new(local::Local::confined_to(folders)?), s3: Arc::default() })
    }

    pub fn of(&self, path: &Path) -> Arc<dyn Store> {
        if rowpump_job::is_s3(path) { self.s3.clone() } else { self.local.clone() }
    }
}

/// A file as it was when it was looked at.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub path: PathBuf,
    pub size: u64,
    pub version: String,
}

pub trait Store: Send + Sync {
    /// The path with its links followed. Fails if it is out of bounds.
    fn resolve(&self, path: &Path) -> Result<PathBuf>;

    /// `None` unless there is a file at `path`.
    fn entry(&self, path: &Path) -> Result<Option<Entry>>;

    /// The files in a folder, and in its folders down to `depth`. Staging is never listed.
    fn list(&self, folder: &Path, depth: usize, with_hidden: bool) -> Result<Vec<Entry>>;

    /// The files in a folder, and in its `key=value` folders at any depth. None are hidden.
    fn list_partitions(&self, folder: &Path) -> Result<Vec<Entry>>;

    fn open(&self, entry: &Entry) -> Result<Arc<dyn Blob>>;

    /// The folders from which a rename reaches `folder`, nearest first. They exist; `folder` may not.
    fn homes(&self, folder: &Path) -> Result<Vec<PathBuf>>;

    /// Makes a folder, and its parents, for pieces.
    fn make_staging(&self, staging: &Path) -> Result<()>;

    fn has_staging(&self, staging: &Path) -> Result<bool>;

    /// Removes the folder with all in it, and whatever was being assembled from it.
    fn remove_staging(&self, staging: &Path) -> Result<()>;

    fn create(&self, path: &Path) -> Result<Box<dyn Stage>>;

    /// `None` where a file is put together without its bytes passing through this process again.
    fn ribbons(&self) -> Option<&Ribbons> {
        None
    }

    /// Makes a file, or a folder's list of names, outlast a power cut.
    fn sync(&self, path: &Path) -> Result<()>;

    /// Starts the file that will replace `target`. `draft` is an unused name in a staging folder.
    fn assemble(&self, draft: &Path, target: &Path) -> Result<Box<dyn Assembly>>;

    /// Replaces `target` in one step, unless that has been done.
    fn complete(&self, draft: &Path, target: &Path) -> Result<()>;

    /// Writes a file durably into `draft`, a draft of `folder` in a staging folder, making the folders on its way.
    /// Fails if it could not take its place in `folder`.
    fn put_in_draft(&self, draft: &Path, folder: &Path, name: &Path, content: &[u8]) -> Result<()>;

    /// How many files a folder has, at any depth.
    fn count(&self, folder: &Path) -> Result<u64>;

    /// Moves all that is left in `draft` to the same places in `folder`, durably.
    fn merge(&self, draft: &Path, folder: &Path) -> Result<()>;

    /// Does nothing if `from` is gone.
    fn rename(&self, from: &Path, to: &Path) -> Result<()>;

    /// Does nothing if the file is gone.
    fn remove(&self, path: &Path) -> Result<()>;

    /// Does nothing unless the folder is empty.
    fn remove_folder(&self, folder: &Path);

    /// Makes a folder, and holds it against other publishers if it can.
    fn claim(&self, folder: &Path) -> Result<Option<std::fs::File>>;
}

/// An open file.
pub trait Blob: Send + Sync {
    /// Reads what is there, which is less than asked only at the end of the file.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;

    /// Says that all of `range` is about to be read, in no particular order.
    fn expect(&self, _range: Range<u64>) -> Result<()> {
        Ok(())
    }

    /// Fails if the file has changed since its entry was taken.
    fn verify(&self) -> Result<()>;
}

/// A file being put together, out of sight.
pub trait Assembly: Write + Send {
    fn append(&mut self, piece: &Entry, range: Range<u64>) -> Result<()>;

    /// Makes it durable and ready to [`complete`](Store::complete).
    fn finish(self: Box<Self>) -> Result<()>;
}

pub struct BlobReader {
    pub blob: Arc<dyn Blob>,
    pub offset: u64,
}

impl Read for BlobReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.blob.read_at(buffer, self.offset)?;
        self.offset += count as u64;
        Ok(count)
    }
}

/// An open file that counts what is read from it.
pub struct Tally {
    blob: Arc<dyn Blob>,
    bytes_read: AtomicU64,
}

impl Tally {
    pub fn new(blob: &Arc<dyn Blob>) -> Arc<Self> {
        Arc::new(Self { blob: blob.clone(), bytes_read: 0.into() })
    }

    pub fn bytes_read(&self) -> u64 {
        self.bytes_read.load(Ordering::Relaxed)
    }
}

impl Blob for Tally {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let count = self.blob.read_at(buffer, offset)?;
        self.bytes_read.fetch_add(count as u64, Ordering::Relaxed);
        Ok(count)
    }

    fn verify(&self) -> Result<()> {
        self.blob.verify()
    }
}

pub fn read_all(store: &dyn Store, entry: &Entry) -> Result<Vec<u8>> {
    let (blob, mut bytes) = (store.open(entry)?, vec![0; entry.size as usize]);
    BlobReader { blob: blob.clone(), offset: 0 }.read_exact(&mut bytes)?;
    blob.verify().map(|()| bytes)
}

/// Works on several items at once, as each spends its time waiting for a disk or a server.
pub fn in_parallel<T: Sync>(items: &[T], work: impl Fn(&T) -> Result<()> + Sync) -> Result<()> {
    const THREADS: usize = 16;
    let runtime = tokio::runtime::Handle::try_current().ok();
    let work_on = |share: &[T]| {
        let _entered = runtime.as_ref().map(|runtime| runtime.enter());
        share.iter().try_for_each(&work)
    };
    std::thread::scope(|scope| {
        let shares = items.chunks(items.len().div_ceil(THREADS).max(1));
        let threads = shares.map(|share| std::thread::Builder::new().spawn_scoped(scope, || work_on(share)));
        let threads = threads.collect::<io::Result<Vec<_>>>()?;
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

/// Hidden names are those that Spark, pyarrow and rowpump itself use for what is not data.
fn is_listed(name: &str, with_hidden: bool) -> bool {
    !name.starts_with(STAGING_START) && (with_hidden || !name.starts_with(['.', '_']))
}

fn changed(path: &Path) -> Error {
    Error::data(format!(
        "{} is not the file that the job started with: it has changed, or differs from one worker to another",
        path.display()
    ))
}
