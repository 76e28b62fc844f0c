//! Commits a file for each row. Preparing unpacks the pieces into a draft of the folder, and publishing moves
//! all that is in the draft. So the draft is its own list of files.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use rowpump_connector::{Piece, Reach, Stage, Target, excerpt};
use rowpump_job::{self as job, Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::piece;
use crate::format::{self, pack, unpack};
use crate::store::{BlobReader, Store, in_parallel};
use crate::target::{FileTarget, whole_piece};

/// Files are written side by side, this many or this much at a time.
const BATCH_FILES: usize = 1024;
const BATCH_BYTES: usize = 32 << 20;
const READ_BUFFER: usize = 256 << 10;

pub struct FolderTarget {
    /// Stages as for a folder of parts.
    parts: FileTarget,
    folder: PathBuf,
    store: Arc<dyn Store>,
}

#[derive(Serialize, Deserialize)]
struct Prepared {
    draft: String,
    files: u64,
}

/// The names so far. Files are known by 128 bits of hash, since there can be millions.
#[derive(Default)]
struct Names {
    hashers: [RandomState; 2],
    files: HashSet<[u64; 2]>,
    folders: HashSet<PathBuf>,
}

impl Names {
    fn add(&mut self, name: &Path) -> Result<()> {
        let hash = |path: &Path| self.hashers.each_ref().map(|hasher| hasher.hash_one(path));
        let shown = |path: &Path| excerpt(&path.to_string_lossy());
        let clash = |path| Error::data(format!("the rows use {} both as a file and as a folder", shown(path)));
        if !self.files.insert(hash(name)) {
            return Err(Error::data(format!("two rows name the file {}", shown(name))));
        }
        if self.folders.contains(name) {
            return Err(clash(name));
        }
        for folder in name.ancestors().skip(1) {
            if self.folders.insert(folder.into()) && self.files.contains(&hash(folder)) {
                return Err(clash(folder));
            }
        }
        Ok(())
    }
}

impl FolderTarget {
    pub fn new(folder: &job::File, store: Arc<dyn Store>) -> Result<Self> {
        let file = job::File { path: store.resolve(&folder.path)?, ..folder.clone() };
        let (folder, format) = (file.path.clone(), format::of(job::Format::Parquet));
        Ok(Self { parts: FileTarget { file, append: false, format, store: store.clone() }, folder, store })
    }

    /// Where a name leads, below the folder.
    fn follow(&self, name: &str) -> Result<PathBuf> {
        let path = self.store.resolve(&self.folder.join(name))?;
        match path.strip_prefix(&self.folder) {
            Ok(below) if below.file_name().is_some() => Ok(below.components().collect()),
            _ => Err(Error::data(format!("{} leads out of {} through a link", excerpt(name), self.folder.display()))),
        }
    }

    fn unpack(&self, place: &Path, pieces: &[Piece], draft: &Path) -> Result<()> {
        let (store, folder) = (self.store.as_ref(), &self.folder);
        let (mut names, mut batch, mut bytes) = (Names::default(), Vec::new(), 0);
        let write = |batch: &[(PathBuf, Vec<u8>)]| {
            in_parallel(batch, |(name, content)| store.put_in_draft(draft, folder, name, content))
        };
        for piece in pieces {
            let blob = store.open(&whole_piece(store, &place.join(&piece.name), piece)?)?;
            let mut reader = BufReader::with_capacity(READ_BUFFER, BlobReader { blob, offset: 0 });
            for _ in 0..piece.rows {
                let (name, content) = piece::read(&mut reader)?;
                let name = self.follow(&name)?;
                names.add(&name)?;
                bytes += content.len();
                batch.push((name, content));
                if batch.len() == BATCH_FILES || bytes >= BATCH_BYTES {
                    write(&batch)?;
                    (batch, bytes) = (Vec::new(), 0);
                }
            }
        }
        write(&batch)?;
        in_parallel(&Vec::from_iter(names.folders), |folder| store.sync(&draft.join(folder)))?;
        store.sync(place)
    }
}

impl Target for FolderTarget {
    fn open(&self, staging: &str) -> Result<Reach> {
        self.parts.open(staging)
    }

    fn replaces(&self) -> Option<String> {
        self.parts.replaces()
    }

    fn stage(&self, staging: &str, piece: &str) -> Result<Box<dyn Stage>> {
        self.parts.stage(staging, piece)
    }

    fn prepare(&self, staging: &str, _: &SchemaRef, pieces: &[Piece]) -> Result<Vec<u8>> {
        let (place, draft) = (self.parts.opened(staging, ErrorKind::Environment)?, Uuid::new_v4().to_string());
        self.unpack(&place, pieces, &place.join(&draft))?;
        pack(&Prepared { draft, files: pieces.iter().map(|piece| piece.rows).sum() })
    }

    fn publish(&self, staging: &str, prepared: &[u8]) -> Result<()> {
        let (place, Prepared { draft, files }) = (self.parts.opened(staging, ErrorKind::Data)?, unpack(prepared)?);
        let (note, draft) = (place.join(format!("{draft}.begun")), place.join(draft));
        let _turn = self.store.claim(&self.folder)?;
        self.parts.begin_publishing(&note, || Ok(self.store.count(&draft)? == files))?;
        self.store.sync(&place)?;
        self.store.merge(&draft, &self.folder)
    }

    fn close(&self, staging: &str, published: &[Piece]) -> Result<()> {
        self.parts.close(staging, published)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use arrow::datatypes::Schema;
    use rowpump_job::{DestinationKind, Job, JobText};

    use super::*;
    use crate::store::Stores;

    #[test]
    fn calls_can_be_repeated_or_late_and_a_lost_draft_is_not_taken_for_a_published_one() {
        let home = std::env::temp_dir().join(format!("rowpump-test-{}", Uuid::new_v4()));
        let text = format!("source: {{file: in.csv}}\ndestination: {{file: '{}/out/'}}", home.display());
        let job = Job::parse(&JobText::new("job.yaml", &text)).unwrap();
        let DestinationKind::File { file, .. } = &job.destinations[0].kind else { panic!() };
        fs::create_dir(&home).unwrap();
        let target = FolderTarget::new(file, Stores::default().of(&file.path)).unwrap();
        target.open("s").unwrap();
        let mut stage = target.stage("s", "p").unwrap();
        ["a", "b/c"].iter().for_each(|name| piece::write(name, b"first", &mut stage).unwrap());
        let pieces = [Piece { name: "p".into(), bytes: stage.finish().unwrap(), rows: 2 }];
        let prepare = || target.prepare("s", &Arc::new(Schema::empty()), &pieces);

        let (damaged, whole) = (prepare().unwrap(), prepare().unwrap());
        let draft = unpack::<Prepared>(&damaged).unwrap().draft;
        fs::remove_file(home.join(".rowpump-s").join(draft).join("a")).unwrap();
        assert_eq!(target.publish("s", &damaged).unwrap_err().kind, ErrorKind::Data);
        assert_eq!(target.store.count(&home.join("out")), Ok(0));

        target.publish("s", &whole).unwrap();
        fs::write(home.join("out/a"), "second").unwrap();
        prepare().unwrap();
        target.publish("s", &whole).unwrap();
        target.close("s", &pieces).unwrap();
        assert!(prepare().is_err() && target.publish("s", &whole).is_err() && target.close("s", &pieces).is_ok());
        assert_eq!(["out/a", "out/b/c"].map(|name| fs::read_to_string(home.join(name)).unwrap()), ["second", "first"]);
        assert_eq!(target.store.count(&home), Ok(2));
        fs::remove_dir_all(home).unwrap();
    }
}
