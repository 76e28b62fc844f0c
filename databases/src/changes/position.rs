//! How far a table's changes have been read, and what the table was like there.

use rowpump_connector::{Bookmark, LogPlan};
use rowpump_job::{Error, Result};
use serde::{Deserialize, Serialize};

use super::Lsn;
use crate::tables::OWN_PREFIX;

/// Users keep these, so every later version must read them.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Position {
    pub reader: String,
    pub origin: String,
    /// Unset once it has been reset, when the destinations hold rows that the next copy must replace.
    pub lsn: Option<Lsn>,
    /// Each one's name and definition.
    pub columns: Vec<(String, String)>,
    pub keys: Vec<String>,
    /// As a [`Followed`](super::Followed) has them.
    pub identity: String,
    pub storage: String,
}

impl Position {
    /// Stands where one has been dropped.
    pub const NONE: &str = "null";

    pub fn decode(text: Option<&str>) -> Result<Option<Self>> {
        let decoded = serde_json::from_str(text.unwrap_or(Self::NONE));
        decoded.map_err(|error| Error::data(format!("a stored position is damaged: {error}")))
    }

    pub fn encode(&self) -> Result<String> {
        serde_json::to_string(self).map_err(Error::internal)
    }

    /// The name of the job's reader, and each table's position.
    pub fn all_of(plan: &LogPlan) -> Result<(String, Vec<Option<Self>>)> {
        let positions = plan.tables.iter().map(|table| Self::decode(table.position.as_deref()));
        let positions: Vec<Option<Self>> = positions.collect::<Result<_>>()?;
        // The owner can change with the list of tables, so a name that is stored comes first.
        let stored = positions.iter().flatten().map(|position| position.reader.clone()).next();
        // It goes into statements as it is.
        let stored = stored.filter(|name| name.strip_prefix(OWN_PREFIX).is_some_and(|id| hex::decode(id).is_ok()));
        Ok((stored.unwrap_or_else(|| format!("{OWN_PREFIX}{}", &Bookmark::id(&plan.owner)[..16])), positions))
    }
}
