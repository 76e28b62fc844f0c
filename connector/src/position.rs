//! How far an incremental source has been read. One of its destinations keeps that, with the rows.

use std::sync::Arc;

use rowpump_job::{Error, Result};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// Users keep these, so every later version must read them.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Bookmark {
    pub key: String,
    /// Counts the commits. One may replace only the one before it, so of two runs that race, one fails.
    pub number: u64,
    /// Only the source looks into it. Empty if the rows that it stood for are gone.
    pub position: String,
}

impl Bookmark {
    /// A name for the key that is short and plain enough for a file or an index.
    pub fn id(key: &str) -> String {
        hex::encode(&Sha256::digest(key)[..16])
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        serde_json::from_slice(bytes).map_err(|error| Error::data(format!("a stored position is damaged: {error}")))
    }

    pub fn encode(&self) -> Result<Vec<u8>> {
        serde_json::to_vec(self).map_err(Error::internal)
    }

    pub fn overtaken() -> Error {
        Error::data("another run of this job has loaded rows since this one began; run it again")
    }
}

/// What a source starts from, besides the job.
#[derive(Clone, Default)]
pub struct Outset {
    /// What the epoch holds of its database, as [`Snapshot::name`](crate::Snapshot::name) gives it.
    pub snapshot: Option<String>,
    /// Set for an incremental source. Fetches its position, which may be large, if it has one yet.
    pub position: Option<Arc<dyn Fn() -> Result<Option<String>> + Send + Sync>>,
    /// See [`Destination::wants_small_pieces`](crate::Destination::wants_small_pieces).
    pub wants_small_splits: bool,
}

impl Outset {
    pub fn position(&self) -> Result<Option<String>> {
        self.position.as_ref().map_or(Ok(None), |fetch| fetch())
    }
}
