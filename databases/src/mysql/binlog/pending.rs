//! The events of a transaction that has not ended. The log also has rows that were rolled back, if their transaction
//! touched a table that cannot roll back, or a temporary one.

use std::collections::HashMap;
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::Path;

use rowpump_job::Result;
use tempfile::SpooledTempFile;

use super::damaged;

const MOST_BYTES_IN_MEMORY: usize = 8 << 20;

pub struct Pending {
    file: SpooledTempFile,
    bytes: u64,
    savepoints: HashMap<String, u64>,
}

impl Pending {
    pub fn new(scratch: &Path) -> Result<Self> {
        std::fs::create_dir_all(scratch)?;
        Ok(Self {
            file: tempfile::spooled_tempfile_in(MOST_BYTES_IN_MEMORY, scratch),
            bytes: 0,
            savepoints: HashMap::new(),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    pub fn push(&mut self, tag: u32, rows: &[u8]) -> Result<()> {
        let header = (u64::from(tag) << u32::BITS | rows.len() as u64).to_le_bytes();
        self.bytes += (header.len() + rows.len()) as u64;
        Ok(self.file.write_all(&header).and_then(|()| self.file.write_all(rows))?)
    }

    pub fn set_savepoint(&mut self, name: String) {
        self.savepoints.insert(name, self.bytes);
    }

    pub fn roll_back_to(&mut self, savepoint: &str) -> Result<()> {
        let known = self.savepoints.get(savepoint).copied().or(self.is_empty().then_some(0));
        self.cut(known.ok_or(()).map_err(damaged)?)
    }

    pub fn roll_back(&mut self) -> Result<()> {
        self.savepoints.clear();
        self.cut(0)
    }

    fn cut(&mut self, bytes: u64) -> Result<()> {
        if bytes != self.bytes {
            self.bytes = self.file.seek(SeekFrom::Start(bytes))?;
        }
        Ok(())
    }

    /// Hands over what was pushed, in order.
    pub fn commit(&mut self, mut take: impl FnMut(u32, &[u8]) -> Result<()>) -> Result<()> {
        let (mut left, mut header, mut rows) = (self.bytes, [0; size_of::<u64>()], Vec::new());
        self.roll_back()?;
        while left > 0 {
            self.file.read_exact(&mut header)?;
            let both = u64::from_le_bytes(header);
            rows.resize(both as u32 as usize, 0);
            self.file.read_exact(&mut rows)?;
            take((both >> u32::BITS) as u32, &rows)?;
            self.bytes += (header.len() + rows.len()) as u64;
            left -= (header.len() + rows.len()) as u64;
        }
        self.roll_back()
    }
}
