//! The part of a load that has changes to apply. Those of all destinations go together, to keep their order.

use std::cell::RefCell;
use std::sync::Arc;

use rowpump_connector::{Apply, Batches, Transaction};
use rowpump_job::{Error, Job, Result};
use rowpump_proto::{Read, Receipt, Unit};

use super::Watcher;
use super::load::{Refusals, Share, batches, ignores, note};
use crate::Engine;
use crate::exchange::LOADED;
use crate::pump::Pump;

impl Engine {
    pub(super) fn apply(
        self: &Arc<Self>,
        job: &Job,
        unit: &Unit,
        transaction: &dyn Transaction,
        shares: &[Share],
        watcher: &mut Watcher,
        receipt: &mut Receipt,
    ) -> Result<()> {
        let share = |place: usize| {
            shares.iter().find(|own| own.place == place).ok_or_else(|| Error::internal("no such changes"))
        };
        let (watcher, mut turns) = (&RefCell::new(watcher), 0..);
        let outcome = transaction.apply(Apply {
            destinations: shares.iter().map(|share| share.place).collect(),
            open: &|place| {
                Ok(Box::new(batches(&share(place)?.staged)?.map(|rows| watcher.borrow_mut().report(0, 0).and(rows)))
                    as Batches)
            },
            count: &|place| share(place).map_or(0, |own| own.staged.rows(LOADED)),
            are_netted: job
                .sources()
                .all(|own| own.is_reference || own.cdc.as_ref().is_some_and(|cdc| cdc.mode.is_net())),
            memory: self.memory / 8,
            ignores: &|place, code| share(place).is_ok_and(|own| ignores(job, own.destination, code)),
            on_faults: &mut |place, rows, faults| {
                let Share { destination, staged, .. } = share(place)?;
                let piece = format!("{}-{:06}", staged.read.piece, turns.next().unwrap_or(0));
                let read = Read { piece, ..staged.read.clone() };
                let own = self.with_plant(job, unit, &read, |plant| {
                    let stage = |destination| plant.stage(destination, &read.piece);
                    let mut refusals = Refusals::new(Pump::new(plant.plan, &plant.inputs, &stage), *destination);
                    let outcome = refusals.take(rows, faults);
                    refusals.finish(&read.piece, outcome)
                })?;
                note(receipt, &read, own);
                receipt.failure.clone().map_or(Ok(()), |failure| Err(failure.into()))
            },
        });
        if receipt.failure.is_some() { Ok(()) } else { outcome }
    }
}
