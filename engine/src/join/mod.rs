//! Puts the rows of related sources into chapters of their parents.
//!
//! Parents and children are sent through the exchange by the hash of their keys, and each partition is joined by
//! itself. The result goes on by its next key, and at last by its place in the source, so that the pump gets
//! whole trees of rows in source order, just as a nested file would give them.

mod carried;

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::SchemaRef;
use rowpump_connector::schema;
use rowpump_job::{Error, Result};

pub use self::carried::Carried;
use crate::exchange::{Inputs, Loader, Scatter, Side};
use crate::keys::{Index, Key, mix};
use crate::rows::{self, NO_ROW};

/// A batch should stay in the processor's cache while it is pumped.
const BATCH_BYTES: usize = 1 << 20;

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
}

pub struct Join {
    /// The children's set.
    pub set: usize,
    pub parents: Lane,
    pub children: Lane,
    pub result: Lane,
    /// The parents', and the children's.
    pub keys: [Key; 2],
    /// Whether children without a parent go on, each under a stand-in.
    pub keeps_orphans: bool,
}

pub enum Joined {
    /// Of the result's lane.
    Parents(RecordBatch),
    /// Of the children's lane.
    Orphans(RecordBatch),
}

impl Lane {
    pub fn put(&self, batch: &RecordBatch, partitions: u32, inputs: &Inputs, scatter: &mut Scatter) -> Result<()> {
        let ranks = self.ranks(batch)?.into_iter();
        let targets: Vec<u32> = match &self.cut {
            Cut::ByKey(_) => ranks.map(|hash| (((hash >> 32) * u64::from(partitions)) >> 32) as u32).collect(),
            Cut::InOrder(first) => {
                let run = inputs.rows(first).div_ceil(partitions.into()).max(1);
                ranks.map(|ordinal| (ordinal / run).min((partitions - 1).into()) as u32).collect()
            }
        };
        scatter.put(&self.name, batch, &targets, partitions as usize)
    }

    /// Rows without a key need not meet, so they are spread out.
    fn ranks(&self, batch: &RecordBatch) -> Result<Vec<u64>> {
        let ordinals = self.carried.ordinals(batch.columns());
        let Cut::ByKey(key) = &self.cut else { return Ok(ordinals.to_vec()) };
        let keys = key.of(batch)?;
        Ok((0..ordinals.len())
            .map(|row| if keys.is_null(row) { mix(ordinals[row]) } else { keys.hashes[row] })
            .collect())
    }

    fn side<'a>(&'a self, inputs: &'a Inputs, partition: u32) -> Result<Side<'a>> {
        let parcels = inputs.parcels(&self.name, partition)?;
        let open = move || -> Box<dyn Iterator<Item = _>> {
            let mut rows_before = 0;
            Box::new(parcels.clone().into_iter().flat_map(move |parcel| {
                let before = rows_before;
                rows_before += parcel.rows;
                inputs.batches(&parcel).map(move |batch| {
                    let (_, mut columns, count) = batch?.into_parts();
                    if self.is_first {
                        self.carried.count_on(&mut columns, before);
                    }
                    schema::batch(&self.schema, columns, count)
                })
            }))
        };
        Ok(Side { schema: self.schema.clone(), open: Box::new(open), ranks: Box::new(|batch| self.ranks(batch)) })
    }

    fn in_source_order(&self, batch: &RecordBatch) -> Vec<u32> {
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
        let mut loader = Loader::new([self.side(inputs, partition)?], budget(inputs));
        while let Some(round) = loader.next()? {
            let rows_at_once = (BATCH_BYTES / bytes_a_row(&round[0])).max(1);
            for rows in self.in_source_order(&round[0]).chunks(rows_at_once) {
                send(rows::take_batch(&round[0], rows)?)?;
            }
        }
        Ok(())
    }
}

impl Join {
    pub fn run<E: From<Error>>(
        &self,
        inputs: &Inputs,
        partition: u32,
        mut send: impl FnMut(Joined) -> Result<(), E>,
    ) -> Result<(), E> {
        let sides = [self.parents.side(inputs, partition)?, self.children.side(inputs, partition)?];
        let mut loader = Loader::new(sides, budget(inputs));
        while let Some(round) = loader.next()? {
            self.join(&round[0], &round[1], &mut send)?;
        }
        Ok(())
    }

    fn join<E: From<Error>>(
        &self,
        parents: &RecordBatch,
        children: &RecordBatch,
        send: &mut impl FnMut(Joined) -> Result<(), E>,
    ) -> Result<(), E> {
        let [parent_key, child_key] = &self.keys;
        let order = self.parents.in_source_order(parents);
        let index = Index::new(parent_key.of(parents)?, order.iter().copied())?;
        let (firsts, owners) = (index.firsts()?, index.find(&child_key.of(children)?)?);
        // Children are grouped under the first parent that has their key, and orphans after all of those.
        let nobody = parents.num_rows() as u32;
        let child_order = self.children.in_source_order(children);
        let owned = child_order.iter().map(|&child| (owners[child as usize].min(nobody), child));
        let (grouped, starts) = rows::grouped(owned, nobody as usize + 1);
        let group = |owner: u32| &grouped[starts[owner as usize] as usize..starts[owner as usize + 1] as usize];
        let chapter =
            |parent: u32| if firsts[parent as usize] == NO_ROW { &[] } else { group(firsts[parent as usize]) };

        let (parent_bytes, child_bytes) = (bytes_a_row(parents), bytes_a_row(children));
        let mut rest = &order[..];
        while !rest.is_empty() {
            let (mut taken, mut repeats, mut count) = (Vec::new(), Vec::new(), 0);
            while count < rest.len() && (count == 0 || count * parent_bytes + taken.len() * child_bytes < BATCH_BYTES) {
                let parent = rest[count];
                taken.extend_from_slice(chapter(parent));
                repeats.resize(taken.len(), firsts[parent as usize] != parent);
                count += 1;
            }
            let (these, others) = rest.split_at(count);
            let mut items = rows::take(children.columns(), &taken)?;
            self.children.carried.set_repeats(&mut items, BooleanBuffer::from(repeats));
            let items = schema::batch(&self.children.schema, items, taken.len())?;
            let mut columns = rows::take(parents.columns(), these)?;
            columns.push(rows::chapters(items, these.iter().map(|&parent| chapter(parent).len()), None)?);
            send(Joined::Parents(schema::batch(&self.result.schema, columns, count)?))?;
            rest = others;
        }
        for orphans in group(nobody).chunks((BATCH_BYTES / child_bytes).max(1)) {
            let orphans = rows::take_batch(children, orphans)?;
            send(if self.keeps_orphans {
                Joined::Parents(self.under_stand_ins(orphans)?)
            } else {
                Joined::Orphans(orphans)
            })?;
        }
        Ok(())
    }

    fn under_stand_ins(&self, orphans: RecordBatch) -> Result<RecordBatch> {
        let (ordinals, count) = (self.children.carried.ordinals(orphans.columns()), orphans.num_rows());
        let mut columns = self.parents.carried.stand_ins(&self.parents.schema, self.set, ordinals.iter().copied());
        columns.push(rows::chapters(orphans, std::iter::repeat_n(1, count), None)?);
        schema::batch(&self.result.schema, columns, count)
    }
}

/// A round is held twice for a moment, as it is put together.
fn budget(inputs: &Inputs) -> usize {
    inputs.engine.unit_memory() / 2
}

fn bytes_a_row(batch: &RecordBatch) -> usize {
    (rows::size(batch) / batch.num_rows().max(1)).max(1)
}
