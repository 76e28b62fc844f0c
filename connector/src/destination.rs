//! Where rows go. A [`Destination`] turns rows into bytes wherever the rows are; its [`Target`] stages
//! those bytes out of sight and publishes them.

use std::io::Write;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use rowpump_job::{Error, Result};

use crate::{Bookmark, Fault};

pub trait Destination: Send + Sync {
    /// Fails if rows with these columns can never be written here.
    fn accepts(&self, _schema: &SchemaRef) -> Result<()> {
        Ok(())
    }

    /// Whether every value ends up as text, so that a text source need not parse what it only copies.
    fn writes_text(&self) -> bool {
        false
    }

    /// Whether the size of its pieces leaves no mark on the result, so that those that await their [`Turn`] can be
    /// kept small.
    fn wants_small_pieces(&self) -> bool {
        false
    }

    /// The rows that cannot be written as they are.
    fn refusals(&self, _rows: &RecordBatch) -> Result<Vec<Fault>> {
        Ok(Vec::new())
    }

    /// Starts one piece. The encoder holds about `memory` bytes at most.
    fn encoder(&self, schema: &SchemaRef, memory: usize, stage: Box<dyn Stage>) -> Result<Box<dyn Encoder>>;

    /// Only a worker that may write the destination asks for this.
    fn target(&self) -> Result<Box<dyn Target>>;

    /// What an earlier commit has left here for an incremental source.
    fn bookmark(&self, _key: &str) -> Result<Option<Bookmark>> {
        Ok(None)
    }

    /// Replaces one that is there, without any rows.
    fn store_bookmark(&self, _bookmark: &Bookmark) -> Result<()> {
        Err(Error::internal("this destination keeps no positions"))
    }
}

pub trait Encoder: Send {
    fn write(&mut self, rows: &RecordBatch) -> Result<()>;

    /// Finishes the stage too, and returns the size that it reports.
    fn finish(self: Box<Self>) -> Result<u64>;
}

/// One piece being staged. A piece that is never finished is never published.
pub trait Stage: Write + Send {
    /// Returns the number of bytes staged.
    fn finish(self: Box<Self>) -> Result<u64>;
}

/// What one attempt staged for one destination.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Piece {
    pub name: String,
    pub bytes: u64,
    pub rows: u64,
}

impl Piece {
    /// How the name starts of a published piece that has come from another worker. A late call to close
    /// the staging cannot know of it, and must not take it for a leftover.
    pub const MOVED: &str = "moved-";
}

/// A piece's place in the order, where one process makes all the pieces and nothing outlasts that process.
pub struct Turn {
    /// Whether all the pieces before it seem to be finished. Only speed may depend on this.
    pub has_come: Box<dyn Fn() -> bool + Send>,
    /// In memory, by all of a destination's pieces whose turn has not come.
    pub most_bytes_held: usize,
}

/// Who can see staged pieces.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// Every worker that may write the destination.
    Shared,
    /// Only the worker that staged them. Such pieces are served where they lie, and are not published.
    Private,
}

/// The steps of a commit. `staging` is a name that no other job or destination has. Any call may be
/// repeated, also late and while another worker makes the same call.
pub trait Target: Send + Sync {
    /// Makes room for pieces, and changes nothing that a reader sees.
    fn open(&self, staging: &str) -> Result<Reach>;

    /// What publishing replaces, in words that are the same however a job spells it.
    fn replaces(&self) -> Option<String> {
        None
    }

    fn stage(&self, staging: &str, piece: &str) -> Result<Box<dyn Stage>>;

    /// The same, for a target that has less to do later if it takes pieces in their order.
    fn stage_in_turn(&self, staging: &str, piece: &str, _schema: &SchemaRef, _turn: Turn) -> Result<Box<dyn Stage>> {
        self.stage(staging, piece)
    }

    /// Does all that can fail: checks the pieces, which are in source order, and makes them durable in
    /// their final form. Returns what `publish` needs, which no repeat of this call can make again.
    fn prepare(&self, staging: &str, schema: &SchemaRef, pieces: &[Piece]) -> Result<Vec<u8>>;

    /// Shows what was prepared, by consuming it, so that a repeated call finds nothing to do. An error
    /// of the kind `Data` means that it never can.
    fn publish(&self, staging: &str, prepared: &[u8]) -> Result<()>;

    /// Removes what is left, except for the `published` pieces of a target that serves them in place.
    fn close(&self, staging: &str, published: &[Piece]) -> Result<()>;
}

/// Takes rows from one stream through all the steps of a commit, and returns how many there were.
pub fn write_whole(
    destination: &dyn Destination,
    schema: &SchemaRef,
    batches: impl Iterator<Item = Result<RecordBatch>>,
) -> Result<u64> {
    const MEMORY: usize = 64 << 20;
    destination.accepts(schema)?;
    let (target, staging) = (destination.target()?, uuid::Uuid::now_v7().to_string());
    target.open(&staging)?;
    let mut pieces = Vec::new();
    let commit = || {
        let stage =
            target.stage_in_turn(&staging, "rows", schema, Turn { has_come: Box::new(|| true), most_bytes_held: 0 })?;
        let mut encoder = destination.encoder(schema, MEMORY, stage)?;
        let mut rows = 0;
        for batch in batches {
            let batch = batch?;
            rows += batch.num_rows() as u64;
            encoder.write(&batch)?;
        }
        pieces.push(Piece { name: "rows".into(), bytes: encoder.finish()?, rows });
        target.publish(&staging, &target.prepare(&staging, schema, &pieces)?)?;
        Ok(rows)
    };
    let written: Result<u64> = commit();
    let closed = target.close(&staging, if written.is_ok() { &pieces } else { &[] });
    written.and_then(|rows| closed.map(|()| rows))
}
