//! The files of the log, and places in them.

use rowpump_job::{Error, Result};

use super::dump::Dump;
use crate::changes::{Lsn, gap};
use crate::mysql::MySql;
use crate::session::Link;

const FILE_BITS: u32 = 28;
const OFFSET_BITS: u32 = 36;

/// A transaction's is where its first event begins.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Place {
    pub file: u32,
    /// The low bits of the second in which the file was begun. A log that is reset uses its files' names again.
    pub stamp: u16,
    pub offset: u64,
}

impl From<Place> for Lsn {
    fn from(Place { file, stamp, offset }: Place) -> Self {
        (Self::from(file) << u16::BITS | Self::from(stamp)) << OFFSET_BITS | Self::from(offset)
    }
}

impl From<Lsn> for Place {
    fn from(lsn: Lsn) -> Self {
        let (high, offset) = (lsn >> OFFSET_BITS, lsn as u64 % (1 << OFFSET_BITS));
        Self { file: (high >> u16::BITS) as u32, stamp: high as u16, offset }
    }
}

pub struct File {
    pub name: String,
    pub number: u32,
    pub bytes: u64,
}

pub fn number_of(file: &str) -> Result<u32> {
    let number = file.rsplit('.').next().and_then(|number| number.parse().ok()).filter(|own| own >> FILE_BITS == 0);
    number.ok_or_else(|| Error::environment(format!("`{file}` of the log has no number below {}", 1 << FILE_BITS)))
}

impl MySql {
    pub(super) fn files(&mut self) -> Result<Vec<File>> {
        let files = self.ask("SHOW BINARY LOGS")?.into_iter().map(|file| (file.text(0), file.number(1).unwrap_or(0)));
        files.map(|(name, bytes)| Ok(File { number: number_of(&name)?, name, bytes })).collect()
    }

    /// Its name, and how far it has been written.
    pub(super) fn last_file(&mut self) -> Result<(String, u64)> {
        // MySQL has changed its word for this.
        let newer = (!self.is_mariadb).then(|| self.ask_one("SHOW BINARY LOG STATUS"));
        let status = match newer {
            Some(Ok(status)) => status,
            Some(Err(failure)) => self.ask_one("SHOW MASTER STATUS").or(Err(failure))?,
            None => self.ask_one("SHOW MASTER STATUS")?,
        };
        // A filter also drops a TRUNCATE or a DROP TABLE that is run from another database.
        if !status.text(2).is_empty() || !status.text(3).is_empty() {
            return Err(Error::environment(
                "the server filters its log; restart it without `binlog-do-db` and `binlog-ignore-db`",
            ));
        }
        Ok((status.text(0), status.number(1).ok_or_else(|| Error::environment("the server keeps no log"))?))
    }

    pub(super) fn dump_from(&mut self, from: Place) -> Result<Dump> {
        if let Some(dump) = self.binlog.dump.take().filter(|dump| dump.began == from) {
            return Ok(dump);
        }
        let file = self.files()?.into_iter().find(|file| file.number == from.file);
        let dump = file.map(|file| Dump::open(self, &file.name, from.offset)).transpose()?;
        dump.filter(|dump| dump.began == from).ok_or_else(|| gap("it has just been purged or reset"))
    }

    pub(super) fn place_in(&mut self, name: &str, offset: u64) -> Result<Place> {
        let file = number_of(name)?;
        if let Some(&stamp) = self.binlog.stamps.get(&file) {
            return Ok(Place { file, stamp, offset });
        }
        let dump = Dump::open(self, name, offset)?;
        let place = dump.began;
        self.binlog.stamps.insert(file, place.stamp);
        self.binlog.dump.get_or_insert(dump);
        Ok(place)
    }
}
