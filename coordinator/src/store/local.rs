//! One job's log as a file, for a run without a cluster. Its owner holds a lock on it, so a log that can be
//! locked belongs to a run that has died.

use std::fs::{File, OpenOptions};
use std::io::{Read, Seek, SeekFrom, Write as _};
use std::path::{Path, PathBuf};

use prost::Message;
use rowpump_job::{Error, Result};
use rowpump_proto::Fact;
use rowpump_proto::fact::Fact as Kind;

use super::{Log, Store, Write};

const HEADING: &[u8] = b"rowpump job log, format 1\n";

pub struct LogFile {
    pub file: File,
    pub path: PathBuf,
    /// Where the facts end that say what the job is, if this handle has written those.
    definition_ends: Option<u64>,
}

impl LogFile {
    /// Creates a locked log.
    pub fn create(path: &Path) -> std::io::Result<Self> {
        let mut file = OpenOptions::new().read(true).append(true).create_new(true).open(path)?;
        file.lock()?;
        file.write_all(HEADING)?;
        Ok(Self { file, path: path.into(), definition_ends: None })
    }

    pub fn open(path: &Path) -> std::io::Result<Self> {
        Ok(Self {
            file: OpenOptions::new().read(true).append(true).open(path)?,
            path: path.into(),
            definition_ends: None,
        })
    }

    /// The whole facts, and the length that they take. A crash can leave part of another after them.
    pub fn read(&mut self) -> Result<(Log, u64)> {
        let mut bytes = Vec::new();
        self.file.seek(SeekFrom::Start(0))?;
        self.file.read_to_end(&mut bytes)?;
        let Some(mut rest) = bytes.strip_prefix(HEADING).or(HEADING.starts_with(&bytes).then_some(&[])) else {
            return Err(Error::environment(format!(
                "{} was written by a later rowpump; upgrade this one",
                self.path.display()
            )));
        };
        let (mut log, mut length) = (Log::new(), bytes.len() - rest.len());
        while let Some(fact) = Fact::decode_length_delimited(&mut rest).ok().filter(|fact| fact.fact.is_some()) {
            log.push((log.len() as u64, fact));
            length = bytes.len() - rest.len();
        }
        Ok((log, length as u64))
    }

    pub fn append(&mut self, writes: &[Write]) -> std::io::Result<()> {
        let facts =
            || writes.iter().filter_map(|write| if let Write::Append { fact, .. } = write { Some(fact) } else { None });
        for fact in facts() {
            if let (Some(Kind::Repeated(_)), Some(length)) = (&fact.fact, self.definition_ends) {
                self.file.set_len(length)?;
            }
            self.file.write_all(&fact.encode_length_delimited_to_vec())?;
            if let Some(Kind::Submitted(_) | Kind::Listed(_)) = fact.fact {
                self.definition_ends = Some(self.file.metadata()?.len());
            }
        }
        // Without the others, a run after a power cut only has more to clear up.
        if facts().any(|fact| matches!(fact.fact, Some(Kind::Decided(_) | Kind::CommittedDatabase(_)))) {
            self.file.sync_all()?;
            File::open(self.path.parent().unwrap_or(&self.path))?.sync_all()?;
        }
        Ok(())
    }
}

impl Store for LogFile {
    async fn write(&mut self, writes: &[Write]) -> Result<()> {
        self.append(writes)
            .map_err(|error| Error::environment(format!("cannot write {}: {error}", self.path.display())))
    }
}
