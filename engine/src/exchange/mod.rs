//! Rows that wait from one phase for a later one.
//!
//! A unit leaves one piece, on its own worker. The piece holds channels, each cut into partitions, and each
//! partition is a list of segments: Arrow IPC streams of one batch. A channel's directory says, for each
//! partition and then for the end, where the list of its segments' ranges begins.

mod fetch;
mod load;
mod scatter;
mod table;
mod unshared;

use std::sync::Arc;

use arrow::array::RecordBatch;
use rowpump_job::{Error, Result};
use rowpump_proto::{Channel, Parcel, Read};

pub use self::load::{Loader, Side};
pub use self::scatter::Scatter;
pub use self::table::{Table, Tables};
pub use self::unshared::Unshared;
use crate::Engine;

/// The channel of a piece that waits for a database's transaction.
pub const LOADED: &str = "load";

/// What earlier phases have left for a unit.
pub struct Inputs<'a> {
    pub engine: &'a Arc<Engine>,
    pub staging: String,
    pub read: &'a Read,
    /// How many ways the rows of joins are cut.
    pub partitions: u32,
}

impl Inputs<'_> {
    /// For a [`Loader`]. A round is held twice for a moment, as it is put together.
    pub fn budget(&self) -> usize {
        self.engine.unit_memory() / 2
    }

    /// One for each piece that has any of its rows, in source order.
    pub fn channels(&self, name: &str) -> impl Iterator<Item = &Channel> {
        self.read.inputs.iter().flat_map(|piece| &piece.channels).filter(move |found| found.name == name)
    }

    pub fn rows(&self, channel: &str) -> u64 {
        self.channels(channel).map(|found| found.rows).sum()
    }

    pub fn batches(&self, parcel: &Parcel) -> Box<dyn Iterator<Item = Result<RecordBatch>> + Send> {
        self.engine.open_parcel(parcel).unwrap_or_else(|error| Box::new(std::iter::once(Err(error))))
    }

    /// In source order.
    pub fn parcels(&self, channel: &str, partition: u32) -> Result<Vec<Parcel>> {
        let found = self
            .read
            .inputs
            .iter()
            .filter_map(|piece| Some((piece, piece.channels.iter().find(|found| found.name == channel)?)));
        let parcels = found.map(|(piece, channel)| {
            let url = match self.read.holders.get(&piece.worker) {
                None if !self.read.holders.is_empty() => {
                    return Err(Error::passing(format!("worker `{}`, which has its rows, is gone", piece.worker)));
                }
                url => url.cloned().unwrap_or_default(),
            };
            Ok(Parcel {
                staging: self.staging.clone(),
                piece: piece.name.clone(),
                piece_bytes: piece.bytes,
                directory: channel.directory,
                partition,
                url,
                rows: channel.rows,
                bytes: channel.bytes,
            })
        });
        parcels.collect()
    }
}
