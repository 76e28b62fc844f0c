//! Commits files. Pieces wait in a hidden folder on the destination's own storage, so that publishing is
//! a rename.

use std::collections::{BTreeSet, HashSet};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use rowpump_connector::{Piece, Reach, Stage, Target, Turn};
use rowpump_job::{self as job, Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::bookmark::Bookmarks;
use crate::format::{Format, Input, pack, unpack};
use crate::store::{DRAFT_ENDING, Entry, STAGING_START, Store, in_parallel, read_all};
use crate::{compression, partition};

/// A part's name says that rowpump wrote it, so no other file is ever taken for an old part.
const PART_START: &str = "part-";
const PART_MARK: &str = ".rowpump.";
const EMPTY_PART_MEMORY: usize = 1 << 20;
/// In bytes.
const LONGEST_LOGGED: usize = 64 << 10;

pub struct FileTarget {
    pub file: job::File,
    pub append: bool,
    pub format: &'static dyn Format,
    pub store: Arc<dyn Store>,
}

#[derive(Serialize, Deserialize)]
enum Prepared {
    File {
        draft: String,
    },
    Folder {
        pieces: Vec<String>,
        replaces: Vec<PathBuf>,
        /// Each a draft, and where it goes.
        #[serde(default)]
        bookmarks: Vec<(PathBuf, PathBuf)>,
    },
    /// One of the others, too long for a job's log, in a file of this name in the staging folder.
    Noted(String),
}

impl FileTarget {
    fn folder(&self) -> &Path {
        let path = &self.file.path;
        if self.file.is_folder { path } else { path.parent().unwrap_or(path) }
    }

    /// Folders are made only when they are published, so the staging is in the nearest one that existed.
    fn places(&self, staging: &str) -> Result<Vec<PathBuf>> {
        Ok(self.store.homes(self.folder())?.iter().map(|home| home.join(format!("{STAGING_START}{staging}"))).collect())
    }

    fn find(&self, staging: &str) -> Result<Option<PathBuf>> {
        for place in self.places(staging)? {
            if self.store.has_staging(&place)? {
                return Ok(Some(place));
            }
        }
        Ok(None)
    }

    pub fn opened(&self, staging: &str, kind: ErrorKind) -> Result<PathBuf> {
        self.find(staging)?.ok_or_else(|| {
            let message = format!(
                "this worker does not see the staging folder of {}. Either it was removed, or the workers do \
                 not share that folder: then write to `s3://`, or choose one worker with `workers:`",
                self.file.path.display()
            );
            Error::new(kind, message)
        })
    }

    fn bookmarks(&self) -> Bookmarks<'_> {
        Bookmarks { store: self.store.as_ref(), folder: self.folder() }
    }

    fn move_parts(&self, place: &Path, staging: &str, pieces: &[String]) -> Result<()> {
        let partitions = self.partitions_of(pieces.iter().map(|piece| self.part_path(staging, piece)));
        partitions.iter().try_for_each(|partition| self.store.claim(partition).map(drop))?;
        for piece in pieces {
            self.store.rename(&staged_path(place, piece), &self.part_path(staging, piece))?;
            rowpump_job::crash_point("part-published");
        }
        in_parallel(&partitions, |partition| self.store.sync(partition))?;
        self.store.sync(self.folder())
    }

    /// The folders that lie between this one and the parts, each before the one that holds it.
    fn partitions_of(&self, parts: impl Iterator<Item = PathBuf>) -> Vec<PathBuf> {
        let mut folders = BTreeSet::new();
        for part in parts {
            folders.extend(part.ancestors().skip(1).take_while(|&above| above != self.folder()).map(PathBuf::from));
        }
        folders.into_iter().rev().collect()
    }

    fn ending(&self) -> String {
        let compression = self.file.compression.map(|compression| format!(".{}", compression.ending()));
        format!("{PART_MARK}{}{}", self.format.ending(), compression.unwrap_or_default())
    }

    fn part_path(&self, staging: &str, piece: &str) -> PathBuf {
        let (partition, name) = piece.split_at(piece.rfind('/').map_or(0, |slash| slash + 1));
        self.folder().join(format!("{partition}{PART_START}{staging}-{name}{}", self.ending()))
    }

    /// The folder's parts, other than these pieces.
    fn other_parts(&self, staging: &str, pieces: &[String]) -> Result<Vec<Entry>> {
        let own: HashSet<PathBuf> = pieces.iter().map(|piece| self.part_path(staging, piece)).collect();
        let is_ending = |ending: &Path| job::Format::NAMES.iter().any(|(name, _)| Path::new(name) == ending);
        let is_part = |path: &Path| {
            let name = file_name(path);
            name.strip_prefix(PART_START).and_then(|name| name.rsplit_once(PART_MARK)).is_some_and(|(piece, ending)| {
                is_ending(&job::Compression::strip(Path::new(ending)))
                    && path.ancestors().skip(1).take(partition::depth(piece) + 1).any(|above| above == self.folder())
            })
        };
        let mut files = self.store.list_partitions(self.folder())?;
        files.retain(|file| !own.contains(&file.path) && is_part(&file.path));
        Ok(files)
    }

    /// Appending replaces only what the same job published before it was resumed.
    fn replaced_parts(&self, staging: &str, pieces: &[String]) -> Result<Vec<PathBuf>> {
        let own_start = format!("{PART_START}{staging}-");
        let positions = if self.append { Vec::new() } else { self.bookmarks().files()? };
        Ok(positions
            .into_iter()
            .chain(self.other_parts(staging, pieces)?)
            .map(|part| part.path)
            .filter(|path| !self.append || file_name(path).starts_with(&own_start))
            .collect())
    }

    /// Readers take a folder's types from one part, and some round the values of the others to fit.
    fn check_appendable(&self, staging: &str, schema: &SchemaRef, pieces: &[String]) -> Result<()> {
        let Some(entry) = self.other_parts(staging, pieces)?.into_iter().max_by_key(|part| file_name(&part.path))
        else {
            return Ok(());
        };
        let part = Input::new(&self.store, entry.clone(), entry.path.display().to_string(), 0);
        let keys = |part: &Path| -> Vec<String> {
            partition::values(self.folder(), part).into_iter().map(|(key, _)| key).collect()
        };
        let is_alike = |piece: &String| keys(&self.part_path(staging, piece)) == keys(&part.entry.path);
        let difference = match part.name.ends_with(&self.ending()) {
            true if pieces.first().is_some_and(is_alike) => self.format.difference(&self.file, schema, &part)?,
            true => Some("it has another `partition_by`".into()),
            false => Some("it has another format".into()),
        };
        let Some(difference) = difference else { return Ok(()) };
        let advice = "declare the types under the source's `columns`, or write another folder";
        Err(Error::invalid(format!("cannot append to {}: {difference}; {advice}", self.folder().display())))
    }

    fn prepare_file(&self, place: &Path, schema: &SchemaRef, pieces: &[Piece]) -> Result<Prepared> {
        let ribbon = self.store.ribbons().and_then(|ribbons| ribbons.find(place));
        let ribbon = ribbon.map(|ribbon| ribbon.seal(pieces)).transpose()?;
        let input = |(number, piece): (usize, &Piece)| {
            let stand_in = ribbon.as_ref().and_then(|ribbon| ribbon.stand_in(&piece.name));
            let entry = whole_piece(self.store.as_ref(), &stand_in.unwrap_or_else(|| place.join(&piece.name)), piece)?;
            Ok(Input::new(&self.store, entry, piece.name.clone(), number))
        };
        let pieces = pieces.iter().enumerate().map(input).collect::<Result<Vec<_>>>()?;
        let draft = format!("{}.{DRAFT_ENDING}", Uuid::new_v4());
        let mut whole = self.store.assemble(&place.join(&draft), &self.file.path)?;
        if let Some(ribbon) = ribbon {
            whole = ribbon.assembly(&place.join(&draft), whole);
        }
        let mut whole = compression::assembly(self.file.compression, whole);
        self.format.assemble(&self.file, schema, &pieces, whole.as_mut())?;
        whole.finish()?;
        Ok(Prepared::File { draft })
    }

    fn prepare_folder(&self, place: &Path, staging: &str, schema: &SchemaRef, pieces: &[Piece]) -> Result<Prepared> {
        let (bookmarks, mut pieces): (Vec<_>, Vec<_>) =
            pieces.iter().cloned().partition(|piece| piece.name.ends_with(job::Incremental::PIECE_ENDING));
        let schema = &partition::Keys::find(&self.file.partition_by, schema)?.stored;
        let is_partitioned = !self.file.partition_by.is_empty() && !pieces.is_empty();
        // Readers need one part to learn the columns from.
        if pieces.is_empty() && !self.append {
            let name = Uuid::new_v4().simple().to_string();
            let stage = compression::stage(self.file.compression, self.store.create(&place.join(&name))?)?;
            let bytes = self.format.encoder(&self.file, schema, EMPTY_PART_MEMORY, stage)?.finish()?;
            pieces.push(Piece { name, bytes, rows: 0 });
        }
        let pieces = match is_partitioned {
            true => self.prepare_partitions(place, staging, &pieces)?,
            false => self.prepare_parts(place, staging, pieces)?,
        };
        let bookmarks = bookmarks.iter().map(|staged| self.bookmarks().prepare(place, staged, staging, &pieces));
        let bookmarks = bookmarks.collect::<Result<_>>()?;
        self.store.sync(place)?;
        if self.append && !pieces.is_empty() {
            self.check_appendable(staging, schema, &pieces)?;
        }
        Ok(Prepared::Folder { replaces: self.replaced_parts(staging, &pieces)?, pieces, bookmarks })
    }

    fn prepare_parts(&self, place: &Path, staging: &str, pieces: Vec<Piece>) -> Result<Vec<String>> {
        for piece in &pieces {
            // A resumed job's rejects were published when it failed.
            if self.store.entry(&self.part_path(staging, &piece.name))?.is_none() {
                self.store.sync(&whole_piece(self.store.as_ref(), &place.join(&piece.name), piece)?.path)?;
            }
        }
        Ok(pieces.into_iter().map(|piece| piece.name).collect())
    }

    fn prepare_partitions(&self, place: &Path, staging: &str, pieces: &[Piece]) -> Result<Vec<String>> {
        let parts = partition::unpack(self.store.as_ref(), place, pieces)?;
        // Finds a file or a link that is in the way, while the job can still fail.
        for partition in self.partitions_of(parts.iter().map(|part| self.part_path(staging, part))) {
            if self.store.resolve(&partition)? != partition {
                return Err(Error::environment(format!("{} is a link, not a folder", partition.display())));
            }
            self.store.homes(&partition)?;
        }
        Ok(parts)
    }

    /// Notes that publishing has begun, if all is still there to publish. After that note, what is missing
    /// has been published; before it, it has been lost. Returns whether this call was the first.
    pub fn begin_publishing(&self, note: &Path, is_whole: impl FnOnce() -> Result<bool>) -> Result<bool> {
        let has_begun = || Ok::<_, Error>(self.store.entry(note)?.is_some());
        match (is_whole()?, has_begun()?) {
            (_, true) => Ok(false),
            (true, false) => self
                .store
                .create(note)
                .and_then(|note| note.finish())
                .map(|_| true)
                .or_else(|error| if has_begun()? { Ok(false) } else { Err(error) }),
            (false, false) => Err(self.removed()),
        }
    }

    fn removed(&self) -> Error {
        Error::data(format!("what was staged for {} has been removed", self.file.path.display()))
    }

    fn publish_folder(
        &self,
        place: &Path,
        staging: &str,
        note: &Path,
        pieces: &[String],
        mut replaces: Vec<PathBuf>,
        bookmarks: &[(PathBuf, PathBuf)],
    ) -> Result<()> {
        if pieces.is_empty() && bookmarks.is_empty() {
            return Ok(());
        }
        let _turn = self.store.claim(self.folder())?;
        let current = self.replaced_parts(staging, pieces)?;
        let is_whole = || {
            let files = [self.store.list(place, 0, false)?, self.store.list_partitions(self.folder())?];
            let present: HashSet<&Path> = files.iter().flatten().map(|file| file.path.as_path()).collect();
            Ok(pieces.iter().all(|piece| {
                present.contains(&*staged_path(place, piece)) || present.contains(&*self.part_path(staging, piece))
            }))
        };
        // Another process may have published since this was prepared. Its parts go too, but only on the first
        // call: a late repeat must not remove what came after it.
        if self.begin_publishing(note, is_whole)? {
            replaces = current;
        }
        for (draft, path) in bookmarks {
            self.store.rename(draft, path).and_then(|()| self.store.sync(self.folder()))?;
        }
        self.move_parts(place, staging, pieces)?;
        replaces.iter().try_for_each(|old| self.store.remove(old))?;
        for partition in self.partitions_of(replaces.into_iter()) {
            self.store.remove_folder(&partition);
            self.store.sync(&partition).or_else(|error| if partition.exists() { Err(error) } else { Ok(()) })?;
        }
        self.store.sync(self.folder())
    }
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// The name of a part that is bound for a partition starts with that partition's folders.
fn staged_path(place: &Path, piece: &str) -> PathBuf {
    place.join(file_name(Path::new(piece)))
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
        for (earlier, pieces) in if self.append { self.bookmarks().commits()? } else { Vec::new() } {
            self.find(&earlier)?.map_or(Ok(()), |place| self.move_parts(&place, &earlier, &pieces))?;
        }
        if self.find(staging)?.is_none() {
            self.places(staging)?.first().map_or(Ok(()), |nearest| self.store.make_staging(nearest))?;
        }
        Ok(Reach::Shared)
    }

    fn replaces(&self) -> Option<String> {
        (!self.append).then(|| self.file.path.display().to_string())
    }

    fn stage(&self, staging: &str, piece: &str) -> Result<Box<dyn Stage>> {
        self.store.create(&self.opened(staging, ErrorKind::Environment)?.join(piece))
    }

    fn stage_in_turn(&self, staging: &str, piece: &str, schema: &SchemaRef, turn: Turn) -> Result<Box<dyn Stage>> {
        if let Some(ribbons) = self.store.ribbons().filter(|_| !self.file.is_folder && self.file.compression.is_none())
            && let Some(seams) = self.format.seams(&self.file, schema)?
            && let ribbon = ribbons.find_or_start(&self.opened(staging, ErrorKind::Environment)?, seams)?
            && let Some(stage) = ribbon.stage(piece, turn)?
        {
            return Ok(stage);
        }
        self.stage(staging, piece)
    }

    fn prepare(&self, staging: &str, schema: &SchemaRef, pieces: &[Piece]) -> Result<Vec<u8>> {
        let place = self.opened(staging, ErrorKind::Environment)?;
        let prepared = match self.file.is_folder {
            true => self.prepare_folder(&place, staging, schema, pieces)?,
            false => self.prepare_file(&place, schema, pieces)?,
        };
        let id = Uuid::new_v4().to_string();
        let packed = pack(&(&id, prepared))?;
        if packed.len() <= LONGEST_LOGGED {
            return Ok(packed);
        }
        let name = format!("{id}.prepared");
        let mut note = self.store.create(&place.join(&name))?;
        note.write_all(&packed)?;
        note.finish().and_then(|_| self.store.sync(&place.join(&name))).and_then(|()| self.store.sync(&place))?;
        pack(&(id, Prepared::Noted(name)))
    }

    fn publish(&self, staging: &str, prepared: &[u8]) -> Result<()> {
        // Without the staging folder, a missing draft would look like one that has been published.
        let place = self.opened(staging, ErrorKind::Data)?;
        let (id, prepared): (String, Prepared) = unpack(prepared)?;
        let note = place.join(format!("{id}.begun"));
        match prepared {
            Prepared::File { draft } => {
                let draft = place.join(draft);
                self.begin_publishing(&note, || Ok(self.store.entry(&draft)?.is_some()))?;
                self.store.complete(&draft, &self.file.path)
            }
            Prepared::Folder { pieces, replaces, bookmarks } => {
                self.publish_folder(&place, staging, &note, &pieces, replaces, &bookmarks)
            }
            Prepared::Noted(name) => {
                let noted = self.store.entry(&place.join(name))?.ok_or_else(|| self.removed())?;
                self.publish(staging, &read_all(self.store.as_ref(), &noted)?)
            }
        }
    }

    fn close(&self, staging: &str, _: &[Piece]) -> Result<()> {
        while let Some(place) = self.find(staging)? {
            self.store.remove_staging(&place)?;
        }
        Ok(())
    }
}
