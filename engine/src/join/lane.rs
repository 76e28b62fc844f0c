//! One rowset's rows on their way through the exchange.

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::{filter_record_batch, not};
use arrow::datatypes::SchemaRef;
use rowpump_connector::{arrow_failure, schema};
use rowpump_job::{Error, Result};
use rowpump_proto::Parcel;

use super::{Carried, Shortcut};
use crate::exchange::{Inputs, Loader, Scatter, Side};
use crate::keys::{Key, mix, partition_of};
use crate::rows;

/// A channel of the exchange that holds one rowset's rows, with the chapters that they have been given so far.
#[derive(Clone)]
pub struct Lane {
    pub name: String,
    pub schema: SchemaRef,
    pub carried: Carried,
    /// Whether the rows come straight from their source.
    pub is_first: bool,
    pub cut: Cut,
}

/// How a lane is cut into partitions.
#[derive(Clone)]
pub enum Cut {
    ByKey(Key),
    /// Into equal runs of the source's rows, which the lane of this name has all of.
    InOrder(String),
    /// The parents of a shortcut.
    InRuns(Shortcut),
    /// Its children, which go to their parents' partitions. `set` is theirs.
    ByParent {
        shortcut: Shortcut,
        key: Key,
        set: usize,
        keeps_orphans: bool,
    },
}

impl Lane {
    /// Returns the orphans that go no further, if there are any, with their set.
    pub fn put(
        &self,
        batch: &RecordBatch,
        inputs: &Inputs,
        scatter: &mut Scatter,
    ) -> Result<Option<(usize, RecordBatch)>> {
        let (mut batch, mut ranks, mut orphans) = (batch.clone(), self.ranks(batch, inputs)?, None);
        let mut count = inputs.partitions;
        let targets: Vec<u32> = match &self.cut {
            Cut::ByKey(_) => ranks.iter().map(|&hash| partition_of(hash, count)).collect(),
            Cut::InOrder(first) => {
                let run = inputs.rows(first).div_ceil(count.into()).max(1);
                ranks.iter().map(|ordinal| (ordinal / run).min((count - 1).into()) as u32).collect()
            }
            Cut::InRuns(shortcut) => {
                shortcut.put_keys(&batch, scatter)?;
                count = ranks.last().map_or(0, |&last| Shortcut::run_of(last)) + 1;
                ranks.iter().map(|&ordinal| Shortcut::run_of(ordinal)).collect()
            }
            Cut::ByParent { shortcut, set, keeps_orphans, .. } => {
                if !keeps_orphans && ranks.iter().any(|&rank| Carried::is_stand_in(rank)) {
                    let lost = BooleanArray::from_iter(ranks.iter().map(|&rank| Some(Carried::is_stand_in(rank))));
                    orphans = Some((*set, filter_record_batch(&batch, &lost).map_err(arrow_failure)?));
                    batch = not(&lost).and_then(|kept| filter_record_batch(&batch, &kept)).map_err(arrow_failure)?;
                    scatter.pass_over(&self.name, lost.true_count());
                    ranks.retain(|&rank| !Carried::is_stand_in(rank));
                }
                let ends = shortcut.ends(inputs);
                ranks.iter().map(|&parent| ends.partition_point(|&end| end <= parent) as u32).collect()
            }
        };
        scatter.put(&self.name, &batch, &targets, count as usize).map(|()| orphans)
    }

    /// Rows that must meet have the same.
    fn ranks(&self, batch: &RecordBatch, inputs: &Inputs) -> Result<Vec<u64>> {
        let ordinals = self.carried.ordinals(batch.columns());
        Ok(match &self.cut {
            Cut::InOrder(_) | Cut::InRuns(_) => ordinals.to_vec(),
            // Rows without a key are spread out.
            Cut::ByKey(key) => {
                let keys = key.of(batch)?;
                let rank = |row| if keys.is_null(row) { mix(ordinals[row]) } else { keys.hashes[row] };
                (0..ordinals.len()).map(rank).collect()
            }
            Cut::ByParent { shortcut, key, set, .. } => {
                let parents = shortcut.table(inputs)?.index.find(&key.of(batch)?)?;
                let rank = |(parent, &own): (u32, &u64)| {
                    if parent == rows::NO_ROW { Carried::stand_in(*set, own) } else { parent.into() }
                };
                parents.into_iter().zip(ordinals).map(rank).collect()
            }
        })
    }

    pub(super) fn side<'a>(&'a self, inputs: &'a Inputs, partition: u32) -> Result<Side<'a>> {
        let mut rows_before = 0;
        let mut parcels: Vec<_> = (inputs.parcels(&self.name, partition)?.into_iter())
            .map(|parcel| {
                rows_before += parcel.rows;
                (rows_before - parcel.rows, parcel)
            })
            .collect();
        if let Cut::InRuns(shortcut) = &self.cut {
            let runs = shortcut.runs(inputs, partition);
            parcels = runs
                .map(|(piece, partition)| (parcels[piece].0, Parcel { partition, ..parcels[piece].1.clone() }))
                .collect();
        }
        let open = move || -> Box<dyn Iterator<Item = _>> {
            Box::new(parcels.clone().into_iter().flat_map(move |(before, parcel)| {
                inputs.batches(&parcel).map(move |batch| {
                    let (_, mut columns, count) = batch?.into_parts();
                    if self.is_first {
                        self.carried.count_on(&mut columns, before);
                    }
                    schema::batch(&self.schema, columns, count)
                })
            }))
        };
        Ok(Side {
            schema: self.schema.clone(),
            open: Box::new(open),
            ranks: Box::new(|batch| self.ranks(batch, inputs)),
        })
    }

    pub(super) fn in_source_order(&self, batch: &RecordBatch) -> Vec<u32> {
        let ordinals = self.carried.ordinals(batch.columns());
        let mut order: Vec<u32> = (0..batch.num_rows() as u32).collect();
        // This sort makes use of the runs that are in order already.
        order.sort_by_key(|&row| ordinals[row as usize]);
        order
    }

    /// One partition's rows, in source order.
    pub fn gather<E: From<Error>>(
        &self,
        inputs: &Inputs,
        partition: u32,
        mut send: impl FnMut(RecordBatch) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut loader = Loader::new([self.side(inputs, partition)?], inputs.budget());
        while let Some(round) = loader.next()? {
            for rows in self.in_source_order(&round[0]).chunks(rows::in_a_batch(&round[0])) {
                send(rows::take_batch(&round[0], rows)?)?;
            }
        }
        Ok(())
    }
}
