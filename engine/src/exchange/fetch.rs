//! Reads a parcel, on this worker or from another.

use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::ops::Range;

use arrow::array::RecordBatch;
use arrow::ipc::reader::StreamReader;
use futures::StreamExt;
use rowpump_connector::{Piece, arrow_failure};
use rowpump_job::{Error, Result};
use rowpump_proto::{Links, Parcel, Ticket, flight, from_status};
use tokio::runtime::Handle;

use crate::Engine;

const NUMBER: u64 = size_of::<u64>() as u64;

impl Engine {
    /// Opening and reading both block.
    pub fn open_parcel(&self, parcel: &Parcel) -> Result<Box<dyn Iterator<Item = Result<RecordBatch>> + Send>> {
        let mut bytes =
            BufReader::new(match self.links.as_ref().filter(|_| !["", &self.url].contains(&&*parcel.url)) {
                Some(links) => from_holder(links, parcel)?,
                None => self.stored_parcel(parcel)?,
            });
        let mut next_segment = move || {
            if bytes.fill_buf()?.is_empty() {
                return Ok(None);
            }
            let batches = StreamReader::try_new(&mut bytes, None).and_then(Iterator::collect::<Result<Vec<_>, _>>);
            let batch = batches.map_err(arrow_failure)?.pop();
            batch.map(Some).ok_or_else(|| Error::data("rows that waited between phases are damaged"))
        };
        Ok(Box::new(std::iter::from_fn(move || next_segment().transpose())))
    }

    /// The segments of a parcel that this worker can see, one after another.
    pub fn stored_parcel(&self, parcel: &Parcel) -> Result<Box<dyn Read + Send>> {
        let (shelf, staging) = (self.registry.exchanges.clone(), parcel.staging.clone());
        let piece = Piece { name: parcel.piece.clone(), bytes: parcel.piece_bytes, rows: 0 };
        let fetch = move |range: Range<u64>| shelf.fetch(&staging, &piece, range);
        let ranges_at = |range: Range<u64>| -> Result<Vec<Range<u64>>> {
            let mut bytes = Vec::new();
            fetch(range)?.read_to_end(&mut bytes)?;
            let numbers: Vec<u64> = bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
            Ok(numbers.as_chunks().0.iter().map(|&[start, end]| start..end).collect())
        };
        let entry = parcel.directory.saturating_add(u64::from(parcel.partition) * NUMBER);
        let list = ranges_at(entry..entry.saturating_add(2 * NUMBER))?.pop();
        let segments = ranges_at(list.ok_or_else(|| Error::invalid("there is no such parcel"))?)?;
        Ok(Box::new(Joined { parts: segments.into_iter().map(fetch), current: None }))
    }
}

/// Any failure may pass: if the holder has lost the piece, the coordinator has it made again.
fn from_holder(links: &Links, parcel: &Parcel) -> Result<Box<dyn Read + Send>> {
    let (runtime, url) = (Handle::try_current().map_err(Error::internal)?, parcel.url.clone());
    let lost = move |error: Error| Error::passing(error).within(format!("fetching rows from {url}"));
    let ticket = Ticket { parcel: Some(parcel.clone()), ..Ticket::default() };
    let mut messages = runtime.block_on(flight::get(links, &parcel.url, &ticket)).map_err(&lost)?;
    let bodies = std::iter::from_fn(move || runtime.block_on(messages.next())).map(move |message| {
        message.map(|message| Cursor::new(message.data_body)).map_err(|status| lost(from_status(status)))
    });
    Ok(Box::new(Joined { parts: bodies, current: None }))
}

/// Readers that are opened in turn, as one.
struct Joined<I, R> {
    parts: I,
    current: Option<R>,
}

impl<I: Iterator<Item = Result<R>>, R: Read> Read for Joined<I, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.current.as_mut().map_or(Ok(0), |current| current.read(buffer))? {
                0 if !buffer.is_empty() => self.current = self.parts.next().transpose().map_err(io::Error::other)?,
                count => return Ok(count),
            }
            if self.current.is_none() {
                return Ok(0);
            }
        }
    }
}
