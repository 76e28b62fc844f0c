//! A local or mounted disk.

use std::fs::{self, File, Metadata, TryLockError};
use std::io::{self, BufWriter, ErrorKind, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rowpump_connector::Stage;
use rowpump_job::{Error, Result};

use super::{Assembly, Blob, Entry, LONGEST_NAME, Store, changed, is_listed};
use crate::ribbon::Ribbons;

pub const WRITE_BUFFER: usize = 256 << 10;
const LONGEST_LOCK_WAIT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Local {
    /// `None` allows every path.
    allowed: Option<Vec<PathBuf>>,
    ribbons: Ribbons,
}

impl Local {
    pub fn confined_to(folders: &[PathBuf]) -> Result<Self> {
        let allowed = folders.iter().map(|folder| folder.canonicalize().map_err(cannot("use", folder)));
        Ok(Self { allowed: Some(allowed.collect::<Result<_>>()?), ..Self::default() })
    }

    fn check(&self, path: &Path) -> Result<()> {
        if self.allowed.is_some() { self.resolve(path).map(drop) } else { Ok(()) }
    }
}

impl Store for Local {
    fn resolve(&self, path: &Path) -> Result<PathBuf> {
        let mut resolved = PathBuf::new();
        for component in path.components() {
            // Left to the system, this would come to light only when the folder is made, after the decision.
            if component.as_os_str().len() > LONGEST_NAME {
                return Err(Error::invalid(format!(
                    "a name in {} is longer than {LONGEST_NAME} bytes",
                    path.display()
                )));
            }
            if component == Component::ParentDir {
                resolved.pop();
            } else {
                resolved.push(component);
            }
            if resolved.is_symlink() {
                resolved = resolved.canonicalize().map_err(cannot("follow the link", &resolved))?;
            }
        }
        match &self.allowed {
            Some(allowed) if !allowed.iter().any(|folder| resolved.starts_with(folder)) => {
                Err(Error::environment(format!(
                    "{} is outside the folders that this worker may touch; start the worker with `--allow-path`",
                    path.display()
                )))
            }
            _ => Ok(resolved),
        }
    }

    fn entry(&self, path: &Path) -> Result<Option<Entry>> {
        self.check(path)?;
        match unless_missing(fs::metadata(path)).map_err(cannot("read", path))? {
            Some(metadata) if metadata.is_file() => Ok(Some(entry(path, &metadata))),
            Some(metadata) if !metadata.is_dir() => {
                Err(Error::environment(format!("{} is not a regular file", path.display())))
            }
            _ => Ok(None),
        }
    }

    fn list(&self, folder: &Path, depth: usize, with_hidden: bool) -> Result<Vec<Entry>> {
        self.check(folder)?;
        let mut files = Vec::new();
        for item in unless_missing(fs::read_dir(folder)).map_err(cannot("list", folder))?.into_iter().flatten() {
            let item = item.map_err(cannot("list", folder))?;
            if !is_listed(&item.file_name().to_string_lossy(), with_hidden) {
                continue;
            }
            let path = item.path();
            match unless_missing(fs::metadata(&path)).map_err(cannot("read", &path))? {
                Some(metadata) if metadata.is_file() => files.push(entry(&path, &metadata)),
                Some(metadata) if metadata.is_dir() && depth > 0 => {
                    files.extend(self.list(&path, depth - 1, with_hidden)?)
                }
                // A link to nothing is listed, so that reading it fails and its rows are not quietly missed.
                None if path.is_symlink() => files.push(Entry { path, size: 0, version: String::new() }),
                _ => {}
            }
        }
        Ok(files)
    }

    fn list_partitions(&self, folder: &Path) -> Result<Vec<Entry>> {
        let mut files = self.list(folder, 0, false)?;
        for item in items(folder)? {
            let (path, is_folder) = item?;
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if is_folder && name.contains('=') && is_listed(&name, false) {
                files.extend(self.list_partitions(&path)?);
            }
        }
        Ok(files)
    }

    fn open(&self, entry: &Entry) -> Result<Arc<dyn Blob>> {
        self.check(&entry.path)?;
        let blob =
            OpenFile { file: File::open(&entry.path).map_err(cannot("read", &entry.path))?, entry: entry.clone() };
        blob.verify()?;
        Ok(Arc::new(blob))
    }

    fn homes(&self, folder: &Path) -> Result<Vec<PathBuf>> {
        let homes: Vec<PathBuf> = folder.ancestors().filter(|home| home.exists()).map(PathBuf::from).collect();
        match homes.first() {
            Some(nearest) if !nearest.is_dir() => {
                Err(Error::environment(format!("{} is a file, not a folder", nearest.display())))
            }
            _ => Ok(homes),
        }
    }

    fn make_staging(&self, staging: &Path) -> Result<()> {
        self.check(staging)?;
        // Pieces must not be open to more people than the file that they become.
        let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(staging);
        made.map_err(cannot("write in", staging.parent().unwrap_or(staging)))
    }

    fn has_staging(&self, staging: &Path) -> Result<bool> {
        Ok(staging.is_dir())
    }

    fn remove_staging(&self, staging: &Path) -> Result<()> {
        self.check(staging)?;
        self.ribbons.forget(staging);
        loop {
            match unless_missing(fs::remove_dir_all(staging)) {
                // An attempt that has yet to notice that it is over made a file meanwhile.
                Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => std::thread::yield_now(),
                removed => return removed.map(drop).map_err(cannot("remove", staging)),
            }
        }
    }

    fn create(&self, path: &Path) -> Result<Box<dyn Stage>> {
        self.check(path)?;
        Ok(Box::new(NewFile::create(path)?))
    }

    fn ribbons(&self) -> Option<&Ribbons> {
        Some(&self.ribbons)
    }

    fn sync(&self, path: &Path) -> Result<()> {
        File::open(path).and_then(|file| file.sync_all()).map_err(cannot("save", path))
    }

    fn assemble(&self, draft: &Path, target: &Path) -> Result<Box<dyn Assembly>> {
        if target.is_dir() {
            return Err(Error::environment(format!(
                "{} is a folder; to write parts into it, end the path with `/`",
                target.display()
            )));
        }
        self.check(draft)?;
        let file = NewFile::create(draft)?;
        if let Ok(replaced) = fs::metadata(target) {
            file.writer.get_ref().set_permissions(replaced.permissions()).map_err(cannot("write", draft))?;
        }
        Ok(Box::new(file))
    }

    fn complete(&self, draft: &Path, target: &Path) -> Result<()> {
        let folder = target.parent().unwrap_or(target);
        fs::create_dir_all(folder).map_err(cannot("make", folder))?;
        self.rename(draft, target)?;
        self.sync(folder)
    }

    fn put_in_draft(&self, draft: &Path, folder: &Path, name: &Path, content: &[u8]) -> Result<()> {
        let (path, target) = (draft.join(name), folder.join(name));
        self.check(&path)?;
        let replaced = match fs::metadata(&target) {
            Ok(metadata) if metadata.is_file() => Some(metadata),
            Ok(_) => return Err(Error::environment(format!("{} is not a regular file", target.display()))),
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            Err(error) => return Err(cannot("write", &target)(error)),
        };
        let write = || {
            // One at a time, so that a late call cannot bring back a staging folder that has been closed.
            let folders = path.ancestors().skip(1).take_while(|folder| folder.starts_with(draft) && !folder.is_dir());
            for missing in folders.collect::<Vec<_>>().into_iter().rev() {
                fs::create_dir(missing).or_else(|error| if missing.is_dir() { Ok(()) } else { Err(error) })?;
            }
            // On a disk that ignores case, this is where two spellings of one name meet.
            let mut file = File::create_new(&path)?;
            replaced.map_or(Ok(()), |replaced| file.set_permissions(replaced.permissions()))?;
            file.write_all(content).and_then(|()| file.sync_all())
        };
        write().map_err(cannot("write", &target))
    }

    fn count(&self, folder: &Path) -> Result<u64> {
        self.check(folder)?;
        items(folder)?
            .map(|item| item.and_then(|(path, is_folder)| if is_folder { self.count(&path) } else { Ok(1) }))
            .sum()
    }

    fn merge(&self, draft: &Path, folder: &Path) -> Result<()> {
        self.check(draft)?;
        // A listing need not be complete when its folder changes under it.
        let mut has_moved = true;
        while std::mem::take(&mut has_moved) {
            for item in items(draft)? {
                let (from, is_folder) = item?;
                let to = folder.join(from.file_name().unwrap_or_default());
                if is_folder && fs::symlink_metadata(&to).is_ok_and(|existing| existing.is_dir()) {
                    self.merge(&from, &to)?;
                    unless_missing(fs::remove_dir(&from)).map_err(cannot("remove", &from))?;
                } else {
                    self.rename(&from, &to)?;
                }
                has_moved = true;
                rowpump_job::crash_point("part-published");
            }
        }
        self.sync(folder)
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        self.check(from).and_then(|()| self.check(to))?;
        match fs::rename(from, to) {
            Err(error) if error.kind() == ErrorKind::NotFound && !from.exists() => Ok(()),
            renamed => renamed.map_err(cannot("replace", to)),
        }
    }

    fn remove(&self, path: &Path) -> Result<()> {
        self.check(path)?;
        unless_missing(fs::remove_file(path)).map(drop).map_err(cannot("remove", path))
    }

    fn remove_folder(&self, folder: &Path) {
        fs::remove_dir(folder).ok();
    }

    fn claim(&self, folder: &Path) -> Result<Option<File>> {
        fs::create_dir_all(folder).map_err(cannot("make", folder))?;
        let handle = File::open(folder).map_err(cannot("open", folder))?;
        let started = Instant::now();
        loop {
            match handle.try_lock() {
                Ok(()) => return Ok(Some(handle)),
                // Some network file systems cannot lock a folder, and a holder that is this slow is frozen.
                Err(TryLockError::Error(_)) => return Ok(None),
                Err(TryLockError::WouldBlock) if started.elapsed() > LONGEST_LOCK_WAIT => return Ok(None),
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(5)),
            }
        }
    }
}

/// What a folder holds, if it is there, and which of that are folders.
fn items(folder: &Path) -> Result<impl Iterator<Item = Result<(PathBuf, bool)>>> {
    let items = unless_missing(fs::read_dir(folder)).map_err(cannot("list", folder))?.into_iter().flatten();
    Ok(items.map(|item| {
        item.and_then(|item| Ok((item.path(), item.file_type()?.is_dir()))).map_err(cannot("list", folder))
    }))
}

fn entry(path: &Path, metadata: &Metadata) -> Entry {
    Entry {
        path: path.into(),
        size: metadata.len(),
        version: format!("{}.{:09}", metadata.mtime(), metadata.mtime_nsec()),
    }
}

pub fn cannot<'a>(action: &'static str, path: &'a Path) -> impl Fn(io::Error) -> Error + 'a {
    move |error| Error::environment(format!("cannot {action} {}: {error}", path.display()))
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        other => other.map(Some),
    }
}

struct OpenFile {
    file: File,
    entry: Entry,
}

impl Blob for OpenFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let count = self.entry.size.saturating_sub(offset).min(buffer.len() as u64) as usize;
        match self.file.read_exact_at(&mut buffer[..count], offset) {
            Ok(()) => Ok(count),
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Err(io::Error::other(changed(&self.entry.path))),
            Err(error) => Err(io::Error::other(cannot("read", &self.entry.path)(error))),
        }
    }

    fn verify(&self) -> Result<()> {
        let path = &self.entry.path;
        let metadata = self.file.metadata().map_err(cannot("read", path))?;
        if entry(path, &metadata) == self.entry { Ok(()) } else { Err(changed(path)) }
    }
}

struct NewFile {
    writer: BufWriter<File>,
    path: PathBuf,
}

impl NewFile {
    fn create(path: &Path) -> Result<Self> {
        let file = File::create_new(path).map_err(cannot("write", path))?;
        Ok(Self { writer: BufWriter::with_capacity(WRITE_BUFFER, file), path: path.into() })
    }

    fn failure(&self, error: io::Error) -> io::Error {
        io::Error::other(cannot("write", &self.path)(error))
    }
}

impl Write for NewFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer.write(bytes).map_err(|error| self.failure(error))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush().map_err(|error| self.failure(error))
    }
}

impl Stage for NewFile {
    fn finish(mut self: Box<Self>) -> Result<u64> {
        self.flush()?;
        Ok(self.writer.stream_position()?)
    }
}

impl Assembly for NewFile {
    fn append(&mut self, piece: &Entry, range: Range<u64>) -> Result<()> {
        self.flush()?;
        let mut from = File::open(&piece.path).map_err(cannot("read", &piece.path))?;
        from.seek(SeekFrom::Start(range.start))?;
        let length = range.end - range.start;
        // Between two files, this copies inside the kernel.
        let copied = io::copy(&mut from.take(length), self.writer.get_mut()).map_err(cannot("write", &self.path))?;
        if copied == length { Ok(()) } else { Err(changed(&piece.path)) }
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.flush()?;
        self.writer.get_ref().sync_all().map_err(cannot("save", &self.path))?;
        let staging = self.path.parent().unwrap_or(&self.path);
        File::open(staging).and_then(|folder| folder.sync_all()).map_err(cannot("save", staging))
    }
}
