//! Where rows come from.

use std::fmt;
use std::ops::Range;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use rowpump_job::{Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Fault;

pub trait Source: Send + Sync {
    /// Finds the columns, and cuts the rows into splits that keep `threads` threads busy.
    fn describe(&self, threads: usize) -> Result<Description>;

    /// The version that `describe` would give now, found as cheaply as can be.
    fn version(&self) -> Result<String>;

    fn schema(&self, layout: &[u8]) -> Result<SchemaRef>;

    /// What the job's author should hear of a layout without asking.
    fn warnings(&self, _layout: &[u8]) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// A layout with room for the values that each of the `widenings` was made for. Splits stay valid.
    fn widen(&self, layout: &[u8], widenings: &[Vec<u8>]) -> Result<Vec<u8>>;

    /// Fails, here or before the last chunk, if the data is no longer what was described.
    fn read(&self, scan: Scan) -> Result<Box<dyn Reader>>;

    /// An incremental source's position once all that was described has been read.
    fn next_position(&self, layout: &[u8], advance: &[u8]) -> Result<String>;
}

/// For layouts, splits and the like, which only their own connector looks into.
pub fn pack(value: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(value).map_err(Error::environment)
}

pub fn unpack<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    serde_json::from_slice(bytes).map_err(Error::internal)
}

pub struct Description {
    /// What every reader must agree on, such as inferred types. Only the source looks into it.
    pub layout: Vec<u8>,
    /// Changes whenever the data does.
    pub version: String,
    /// In source order.
    pub splits: Vec<Split>,
    /// What was found out from the data, for `explain`.
    pub notes: Vec<String>,
    /// Set if the position moves: what [`Source::next_position`] needs.
    pub advance: Option<Vec<u8>>,
}

pub struct Split {
    /// Only the source looks into it.
    pub bytes: Vec<u8>,
    pub label: String,
    /// In the same measure as [`Reader::progress`].
    pub size: u64,
    /// Whether its first row begins where the split before it ends, which a reader can only guess.
    pub continues: bool,
}

/// Where a split begins, as worked out from the extents of those before it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Position {
    pub offset: u64,
    pub lines_before: u64,
}

/// What a reader covered.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Extent {
    pub began: u64,
    pub ended: u64,
    pub lines: u64,
    pub rows: u64,
}

#[derive(Clone, Default)]
pub struct Scan<'a> {
    pub layout: &'a [u8],
    pub split: &'a [u8],
    /// Without it the reader guesses where the split begins, and its line numbers mean nothing.
    pub start: Option<Position>,
    /// The rows wanted, counted from the split's first. Earlier ones are only counted, and later
    /// ones are not looked at.
    pub rows: Range<u64>,
    /// Columns that the source may hand over as it found them: from text, those that are only copied to text,
    /// and from a database, those that are only copied to one of its kind.
    pub verbatim: Vec<bool>,
    /// Columns of JSON that are only copied to JSON, and so are wanted as `json`, with each value as it is written.
    pub as_json: Vec<bool>,
    /// Columns that nothing looks at or writes. They may be all NULL.
    pub unused: Vec<bool>,
}

impl Scan<'_> {
    /// The `rows` of a scan that only measures the split's extent.
    pub const NO_ROWS: Range<u64> = u64::MAX..u64::MAX;
}

pub trait Reader {
    /// The next rows, in source order. A chunk may be empty.
    fn next(&mut self) -> Result<Option<Chunk>>;

    /// Where a row of the latest chunk is.
    fn origin(&self, row: usize) -> Origin<'_>;

    /// A row of the latest chunk, as the source has it.
    fn raw(&self, row: usize) -> Result<String>;

    /// Set once a value did not fit an inferred type. From then on chunks are of no use, but reading
    /// on finds the rest of what must be widened.
    fn widening(&self) -> Option<Vec<u8>>;

    /// What the job's author should hear of the rows, once all have been read.
    fn warnings(&self) -> Vec<String> {
        Vec::new()
    }

    fn extent(&self) -> Extent;

    fn progress(&self) -> u64;
}

pub struct Chunk {
    /// Bad rows are in here too, with NULL or a shortened value where they are bad.
    pub rows: RecordBatch,
    pub faults: Vec<Fault>,
    /// Rows that held nothing and are left out.
    pub dropped: u64,
}

#[derive(Clone, Copy)]
pub struct Origin<'a> {
    pub file: &'a str,
    /// Counted from 1. A file without lines gives the row's number.
    pub line: u64,
    pub is_row_number: bool,
}

impl fmt::Display for Origin<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}, {} {}", self.file, if self.is_row_number { "row" } else { "line" }, self.line)
    }
}
