//! Reads the events that begin within a range of a file's bytes.

use std::ops::Range;

use rowpump_connector::{Chunk, Extent, Origin, Reader, Scan};
use rowpump_job::{self as job, Result};

use super::Settings;
use super::decoder::Decoder;
use super::layout::Layout;
use crate::format::Input;
use crate::json::Json;
use crate::json::shape::Place;
use crate::json::share::Share;

pub struct EventReader {
    share: Share,
    decoder: Decoder,
    /// Those of the share's rows that the latest chunk is made from.
    latest: Range<usize>,
}

impl EventReader {
    pub fn open(settings: &Settings, layout: Layout, file: &Input, range: Range<u64>, scan: &Scan) -> Result<Self> {
        let is_named_json = job::Format::of(&file.entry.path) == Some(job::Format::Json);
        let named = if is_named_json { Json::Array } else { Json::Lines };
        // An event is many times as long as its row.
        let share = Share::open(named, file, range, scan, 128 + layout.rows.columns.count(|_| true))?;
        Ok(Self { share, decoder: Decoder::new(settings, layout, scan), latest: 0..0 })
    }

    pub fn layout(&self) -> &Layout {
        &self.decoder.layout
    }

    pub fn notes(&self) -> Vec<String> {
        [&["Debezium's events".into()], &self.share.blocks.decoding.notes[..]].concat()
    }
}

impl Reader for EventReader {
    fn next(&mut self) -> Result<Option<Chunk>> {
        let mut blanks = 0;
        if self.latest.end == self.share.rows.len() {
            if !self.share.advance()? {
                return self.share.blob.verify().map(|()| None);
            }
            (self.latest, blanks) = (0..0, self.share.blanks);
        }
        let (Share { blocks, rows, file_number, .. }, first) = (&self.share, self.latest.end);
        let messages = rows[first..].iter().map(|row| (row.range(), Place(*file_number, blocks.position(row).offset)));
        let decoded = self.decoder.decode(blocks.bytes(), blocks.decoding.is_transcoded, messages);
        self.latest = first..first + self.decoder.taken;
        let chunk = decoded.map_err(|error| error.within(self.share.origin(self.latest.end.saturating_sub(1))))?;
        Ok(Some(Chunk { dropped: chunk.dropped + blanks, ..chunk }))
    }

    fn origin(&self, row: usize) -> Origin<'_> {
        self.share.origin(self.latest.start + self.decoder.message_of(row))
    }

    fn raw(&self, row: usize) -> Result<String> {
        Ok(self.share.raw(self.latest.start + self.decoder.message_of(row)))
    }

    fn widening(&self) -> Option<Vec<u8>> {
        self.decoder.widening()
    }

    fn extent(&self) -> Extent {
        self.share.extent()
    }

    fn progress(&self) -> u64 {
        self.share.progress()
    }
}
