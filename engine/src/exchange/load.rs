//! Brings a partition into memory, in as many rounds as it takes to stay within a budget.
//!
//! Each row has a rank, and a round holds all the rows of a range of ranks. When the rows pass the budget, the
//! upper half of the range is let go, and a later round reads the partition again for it.

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::{concat_batches, filter_record_batch};
use arrow::datatypes::SchemaRef;
use rowpump_connector::{Batches, arrow_failure};
use rowpump_job::{Error, Result};

use super::Inputs;
use crate::rows;

type Ranking<'a> = Box<dyn Fn(&RecordBatch) -> Result<Vec<u64>> + 'a>;

/// One of the kinds of rows that must be in memory together.
pub struct Side<'a> {
    pub schema: SchemaRef,
    pub open: Box<dyn Fn() -> Batches<'a> + 'a>,
    pub ranks: Ranking<'a>,
}

impl<'a> Side<'a> {
    /// One partition of a channel.
    pub fn of(
        inputs: &'a Inputs,
        channel: &str,
        partition: u32,
        schema: SchemaRef,
        ranks: impl Fn(&RecordBatch) -> Result<Vec<u64>> + 'a,
    ) -> Result<Self> {
        let parcels = inputs.parcels(channel, partition)?;
        let open = move || Box::new(parcels.clone().into_iter().flat_map(|parcel| inputs.batches(&parcel))) as Batches;
        Ok(Self { schema, open: Box::new(open), ranks: Box::new(ranks) })
    }
}

pub struct Loader<'a, const SIDES: usize> {
    sides: [Side<'a>; SIDES],
    budget: usize,
    /// The lowest rank of the next round, if there is one.
    lowest: Option<u64>,
}

impl<'a, const SIDES: usize> Loader<'a, SIDES> {
    pub fn new(sides: [Side<'a>; SIDES], budget: usize) -> Self {
        Self { sides, budget, lowest: Some(0) }
    }

    /// The next round's rows, for each side, in the order in which they came.
    pub fn next(&mut self) -> Result<Option<Vec<RecordBatch>>> {
        let Some(lowest) = self.lowest else { return Ok(None) };
        let (mut highest, mut size, mut limit) = (u64::MAX, 0, self.budget);
        let mut held: Vec<(usize, RecordBatch)> = Vec::new();
        for (side, Side { open, .. }) in self.sides.iter().enumerate() {
            for batch in open() {
                let batch = self.within(side, batch?, lowest, highest)?;
                size += rows::size(&batch);
                held.extend((batch.num_rows() > 0).then_some((side, batch)));
                if size > limit {
                    highest = self.middle_rank(&held)?;
                    held = (held.into_iter())
                        .map(|(side, batch)| Ok((side, self.within(side, batch, lowest, highest)?)))
                        .collect::<Result<_>>()?;
                    size = held.iter().map(|(_, batch)| rows::size(batch)).sum();
                    // Rows of one rank cannot be parted, however many they are.
                    limit = self.budget.max(size * 3 / 2);
                }
            }
        }
        self.lowest = highest.checked_add(1);
        let whole = |(side, Side { schema, .. }): (usize, &Side)| {
            let batches: Vec<_> = held.extract_if(.., |(of, _)| *of == side).map(|(_, batch)| batch).collect();
            concat_batches(schema, &batches)
                .map_err(|error| Error::data(format!("the rows of one key are too many to hold at once: {error}")))
        };
        self.sides.iter().enumerate().map(whole).collect::<Result<_>>().map(Some)
    }

    fn within(&self, side: usize, batch: RecordBatch, lowest: u64, highest: u64) -> Result<RecordBatch> {
        if (lowest, highest) == (0, u64::MAX) {
            return Ok(batch);
        }
        let ranks = (self.sides[side].ranks)(&batch)?;
        let wanted: Vec<bool> = ranks.iter().map(|rank| (lowest..=highest).contains(rank)).collect();
        filter_record_batch(&batch, &BooleanArray::from(wanted)).map_err(arrow_failure)
    }

    /// Below the highest, unless all are equal.
    fn middle_rank(&self, held: &[(usize, RecordBatch)]) -> Result<u64> {
        let mut ranks = Vec::new();
        for (side, batch) in held {
            ranks.extend((self.sides[*side].ranks)(batch)?);
        }
        ranks.sort_unstable();
        ranks.dedup();
        Ok(ranks[(ranks.len() - 1) / 2])
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, AsArray, UInt64Array};
    use arrow::datatypes::UInt64Type;

    use super::*;

    #[test]
    fn rounds_stay_within_the_budget_except_for_one_rank_and_hold_each_row_once() {
        let ranks: Vec<u64> = (0..3000).map(|row| if row % 3 == 0 { 500 } else { row * 7919 % 1009 }).collect();
        let batch = |ranks: &[u64]| {
            RecordBatch::try_from_iter([("rank", Arc::new(UInt64Array::from(ranks.to_vec())) as ArrayRef)]).unwrap()
        };
        let ranks_of = |batch: &RecordBatch| batch.column(0).as_primitive::<UInt64Type>().values().to_vec();
        let side = Side {
            schema: batch(&[]).schema(),
            open: Box::new(|| Box::new(ranks.chunks(50).map(|ranks| Ok(batch(ranks))))),
            ranks: Box::new(|batch| Ok(ranks_of(batch))),
        };
        let (mut loader, mut found) = (Loader::new([side], 200 * 8), Vec::new());
        while let Some(round) = loader.next().unwrap() {
            let mut round = ranks_of(&round[0]);
            assert!(round.len() <= 300 || round.contains(&500));
            round.sort();
            found.extend(round);
        }
        let mut expected = ranks.clone();
        expected.sort();
        assert_eq!(found, expected);
    }
}
