//! A whole channel in memory, indexed by its key. A worker loads it once for all its units.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::ArrayRef;
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use rowpump_job::{Error, Result};

use super::Inputs;
use crate::keys::{Index, Key};
use crate::rows;

pub struct Table {
    pub index: Index,
    /// The columns after its key's.
    pub added: Vec<ArrayRef>,
    /// The most bytes that those have in one row.
    pub widest: usize,
}

/// An exchange, and the names of a table's pieces and its channel.
type TableId = (String, Vec<String>);

/// The tables that this worker has loaded.
#[derive(Default)]
pub struct Tables(Mutex<HashMap<TableId, Arc<Table>>>);

impl Tables {
    pub fn forget(&self, staging: &str) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).retain(|(of, _), _| of != staging);
    }
}

impl Table {
    /// The key's columns come first.
    pub fn load(inputs: &Inputs, channel: &str, schema: &SchemaRef, key: &Key) -> Result<Arc<Self>> {
        let parcels = inputs.parcels(channel, 0)?;
        let names = parcels.iter().map(|parcel| parcel.piece.clone()).chain([channel.into()]).collect();
        let id = (inputs.staging.clone(), names);
        // Other units wait here while it is loaded, instead of each loading it.
        let mut tables = inputs.engine.tables.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(table) = tables.get(&id) {
            return Ok(table.clone());
        }
        tables.retain(|(staging, _), table| *staging == inputs.staging || Arc::strong_count(table) > 1);
        let batches = parcels.iter().flat_map(|parcel| inputs.batches(parcel)).collect::<Result<Vec<_>>>()?;
        let rows = concat_batches(schema, &batches).map_err(Error::data)?;
        drop(batches);
        let index = Index::new(key.of(&rows)?, 0..rows.num_rows() as u32)?;
        let added = rows.columns()[key.columns.len()..].to_vec();
        let table = Arc::new(Self { index, widest: added.iter().map(rows::widest).sum(), added });
        tables.insert(id, table.clone());
        Ok(table)
    }
}
