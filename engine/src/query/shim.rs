use std::path::PathBuf;

use arrow::array::RecordBatch;
use rowpump_job::{Error, Result};
use rowpump_proto::Links;

use crate::Engine;

#[derive(Clone, PartialEq, prost::Message)]
pub struct Parcel {
    #[prost(string, tag = "1")]
    pub url: String,
    #[prost(uint64, tag = "2")]
    pub bytes: u64,
    #[prost(uint64, tag = "3")]
    pub rows: u64,
}

impl Engine {
    pub fn shim_open_parcel(&self, _: &Parcel) -> Result<Box<dyn Iterator<Item = Result<RecordBatch>> + Send>> {
        Err(Error::internal("no parcels yet"))
    }
    pub fn shim_links(&self) -> Option<Links> {
        None
    }
    pub fn shim_threads(&self) -> usize {
        2
    }
    pub fn shim_memory(&self) -> usize {
        512 << 20
    }
    pub fn shim_scratch(&self) -> PathBuf {
        std::env::temp_dir()
    }
}
