//! Rows on their way through a set.

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use rowpump_connector::{arrow_failure, schema};
use rowpump_job::Result;

use crate::rows;

#[derive(Clone)]
pub struct Flow {
    pub rows: RecordBatch,
    /// For each, the row of the level that it comes from. These never fall.
    pub origins: UInt32Array,
}

impl Flow {
    /// All of a level's rows.
    pub fn new(rows: RecordBatch) -> Self {
        Self { origins: (0..rows.num_rows() as u32).collect(), rows }
    }

    pub fn count(&self) -> usize {
        self.origins.len()
    }

    /// In parts that stay small when each row is given this many more bytes.
    pub fn parts(&self, growth: usize) -> impl Iterator<Item = Self> {
        const MOST_GROWTH: usize = 8 << 20;
        let size = (MOST_GROWTH / growth.max(1)).max(1);
        (0..self.count()).step_by(size).map(move |first| {
            let count = size.min(self.count() - first);
            Self { rows: self.rows.slice(first, count), origins: self.origins.slice(first, count) }
        })
    }

    /// Some of the rows, with other columns, of which the schema may take only the first.
    pub fn choose(&self, columns: &[ArrayRef], schema: &SchemaRef, rows: Option<&BooleanBuffer>) -> Result<Self> {
        let columns = &columns[..schema.fields().len()];
        match rows.map(|rows| (rows, rows.count_set_bits())).filter(|(rows, count)| *count < rows.len()) {
            None => {
                Ok(Self { rows: schema::batch(schema, columns.to_vec(), self.count())?, origins: self.origins.clone() })
            }
            Some((rows, count)) => {
                let mut indices = Vec::with_capacity(count);
                indices.extend(rows.set_indices_u32());
                let rows = schema::batch(schema, rows::take(columns, &indices)?, count)?;
                Ok(Self { rows, origins: self.origins_of(&indices) })
            }
        }
    }

    pub fn origins_of(&self, rows: &[u32]) -> UInt32Array {
        UInt32Array::from_iter_values(rows.iter().map(|&row| self.origins.value(row as usize)))
    }

    /// In source order, so that the result does not depend on where batches end.
    pub fn merge(schema: &SchemaRef, flows: &[Self]) -> Result<Self> {
        if let [only] = flows {
            return Ok(only.clone());
        }
        let all = Self {
            rows: concat_batches(schema, flows.iter().map(|flow| &flow.rows)).map_err(arrow_failure)?,
            origins: flows.iter().flat_map(|flow| flow.origins.values().iter().copied()).collect(),
        };
        let mut order: Vec<u32> = (0..all.count() as u32).collect();
        order.sort_by_key(|&row| all.origins.value(row as usize));
        Ok(Self { rows: rows::take_batch(&all.rows, &order)?, origins: all.origins_of(&order) })
    }
}
