//! A way to join that moves each row once, and not twice.
//!
//! The parents stay in source order, in short runs, and each partition is a stretch of those. Each worker holds
//! all their keys, and sends every child straight to its parent's partition, whose result is then in order.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Fields, Schema};
use rowpump_connector::arrow_failure;
use rowpump_job::Result;

use crate::exchange::{Inputs, Scatter, Table};
use crate::keys::Key;

const RUN_ROWS: u64 = 4096;
/// For its hash, and its share of a hash table that may be only a quarter full.
const INDEX_BYTES_A_KEY: u64 = 24;

#[derive(Clone)]
pub struct Shortcut {
    /// The parents' lane, and their key.
    pub lane: String,
    pub key: Key,
}

impl Shortcut {
    /// It needs parents whose keys are distinct and fit in memory, and enough of them for all the partitions.
    pub fn is_open(&self, inputs: &Inputs) -> Result<bool> {
        let size: u64 = inputs.channels(&self.channel()).map(|keys| keys.bytes + keys.rows * INDEX_BYTES_A_KEY).sum();
        Ok(size <= inputs.engine.memory as u64 / 3
            && (self.all_runs(inputs).len() + 1) * 2 >= inputs.partitions as usize
            && !self.table(inputs)?.index.has_repeats)
    }

    fn channel(&self) -> String {
        format!("{} keys", self.lane)
    }

    pub(super) fn put_keys(&self, parents: &RecordBatch, scatter: &mut Scatter) -> Result<()> {
        scatter.put_all(&self.channel(), &parents.project(&self.key.alone().0).map_err(arrow_failure)?)
    }

    /// A parent's row in it is its ordinal.
    pub(super) fn table(&self, inputs: &Inputs) -> Result<Arc<Table>> {
        let fields: Fields =
            self.key.columns.iter().map(|(_, field, _)| field.as_ref().clone().with_nullable(true)).collect();
        Table::load(inputs, &self.channel(), &Arc::new(Schema::new(fields)), &self.key.alone().1)
    }

    /// The run of a unit's own piece that a parent is in.
    pub(super) fn run_of(ordinal: u64) -> u32 {
        (ordinal / RUN_ROWS) as u32
    }

    /// For each run, its piece, its number there, and its first ordinal.
    fn all_runs(&self, inputs: &Inputs) -> Vec<(usize, u32, u64)> {
        let (mut runs, mut before) = (Vec::new(), 0);
        for (piece, channel) in inputs.channels(&self.lane).enumerate() {
            runs.extend(
                (0..channel.rows).step_by(RUN_ROWS as usize).map(|first| (piece, Self::run_of(first), before + first)),
            );
            before += channel.rows;
        }
        runs
    }

    /// A partition's runs, each as a piece and a number there.
    pub(super) fn runs(&self, inputs: &Inputs, partition: u32) -> impl Iterator<Item = (usize, u32)> {
        let runs = self.all_runs(inputs);
        let [first, end] = [partition, partition + 1].map(|partition| first_run(partition, runs.len(), inputs));
        runs.into_iter().take(end).skip(first).map(|(piece, run, _)| (piece, run))
    }

    /// For each partition but the last, the ordinal that it ends before.
    pub(super) fn ends(&self, inputs: &Inputs) -> Vec<u64> {
        let runs = self.all_runs(inputs);
        (1..inputs.partitions)
            .map(|next| runs.get(first_run(next, runs.len(), inputs)).map_or(0, |&(.., first)| first))
            .collect()
    }
}

fn first_run(partition: u32, runs: usize, inputs: &Inputs) -> usize {
    runs * partition as usize / inputs.partitions as usize
}
