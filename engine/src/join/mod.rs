//! Puts the rows of related sources into chapters of their parents.
//!
//! Parents and children are sent through the exchange by the hash of their keys, and each partition is joined by
//! itself. The result goes on by its next key, and at last by its place in the source, so that the pump gets
//! whole trees of rows in source order, just as a nested file would give them. The last join may take a
//! [`Shortcut`].

mod carried;
mod lane;
mod shortcut;

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::SchemaRef;
use rowpump_connector::schema;
use rowpump_job::{Error, Result};

pub use self::carried::Carried;
pub use self::lane::{Cut, Lane};
pub use self::shortcut::Shortcut;
use crate::exchange::{Inputs, Loader};
use crate::keys::{Index, Key};
use crate::rows::{self, BATCH_BYTES, NO_ROW, bytes_a_row};

pub struct Join {
    /// The children's set.
    pub set: usize,
    pub parents: Lane,
    pub children: Lane,
    /// The columns of the parents with their new chapter.
    pub schema: SchemaRef,
    /// Unset after a shortcut, when they are ready for the pump.
    pub result: Option<Lane>,
    /// The parents', and the children's.
    pub keys: [Key; 2],
    /// Whether children without a parent go on, each under a stand-in.
    pub keeps_orphans: bool,
}

pub enum Joined {
    Parents(RecordBatch),
    /// Of the children's lane.
    Orphans(RecordBatch),
}

impl Join {
    pub fn run<E: From<Error>>(
        &self,
        inputs: &Inputs,
        partition: u32,
        mut send: impl FnMut(Joined) -> Result<(), E>,
    ) -> Result<(), E> {
        let sides = [self.parents.side(inputs, partition)?, self.children.side(inputs, partition)?];
        let mut loader = Loader::new(sides, inputs.budget());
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
            send(Joined::Parents(schema::batch(&self.schema, columns, count)?))?;
            rest = others;
        }
        for orphans in group(nobody).chunks(rows::in_a_batch(children)) {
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
        schema::batch(&self.schema, columns, count)
    }
}
