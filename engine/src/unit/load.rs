//! The units that fill a database's transaction, and end it.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use rowpump_connector::{self as connector, Bookmark, Fault, FaultCode, Transaction};
use rowpump_job::{Disposition, Error, Job, Result, Set, crash_point};
use rowpump_proto::fact::Accepted;
use rowpump_proto::{Conclude, JobSpec, Load, Read, Receipt, Unit};

use super::plant::Plant;
use super::{Watcher, numbered, spec_of};
use crate::Engine;
use crate::exchange::{Inputs, LOADED};
use crate::pump::{Pump, Stop, loads};
use crate::steps::disposition;

impl Engine {
    pub(super) fn load(
        self: &Arc<Self>,
        job: &Job,
        unit: &Unit,
        load: &Load,
        watcher: &mut Watcher,
    ) -> Result<Receipt> {
        let spec = spec_of(unit)?;
        let transaction = self.registry.databases()?.transaction(&spec.transaction(&load.transaction));
        let transaction = transaction.ok_or_else(|| Error::passing("the transaction has ended"))?;
        let (mut receipt, mut bookmarks) = (Receipt::default(), Vec::new());
        let shares = shares(load, transaction.as_ref())?;
        let mut staged: Vec<Share> = (shares.iter())
            .map(|(place, destination, read)| Share {
                place: *place,
                destination: *destination as usize,
                staged: Inputs { engine: self, staging: spec.staging(*destination), read, partitions: 1 },
            })
            .collect();
        let applies = |share: &mut Share| !load.finishes && job.destinations[share.destination].applies();
        let first_applied = staged.iter_mut().position(applies);
        let applied: Vec<Share> = staged.extract_if(.., applies).collect();
        for turn in 0..=staged.len() {
            if first_applied == Some(turn) {
                self.apply(job, unit, transaction.as_ref(), &applied, watcher, &mut receipt)?;
                crash_point("after-load");
            }
            let Some(&Share { place, destination, ref staged }) =
                staged.get(turn).filter(|_| receipt.failure.is_none())
            else {
                break;
            };
            let read = staged.read;
            if load.finishes {
                for batch in batches(staged)? {
                    bookmarks.push((place, Bookmark::decode(batch?.column(0).as_binary::<i32>().value(0))?));
                }
                continue;
            }
            let target = (transaction.as_ref(), place, destination);
            let own = self.with_plant(job, unit, read, |plant| load_staged(&plant, staged, target, watcher))?;
            note(&mut receipt, read, own);
            if receipt.failure.is_some() {
                return Ok(receipt);
            }
            for piece in read.inputs.iter().filter(|_| load.consumes) {
                self.registry.exchanges.discard(&staged.staging, &piece.name)?;
            }
            crash_point("after-load");
        }
        if load.finishes {
            transaction.finish(&bookmarks)?;
            crash_point("after-finish");
        }
        Ok(receipt)
    }

    pub(super) fn conclude(&self, job: &Job, spec: &JobSpec, order: &Conclude) -> Result<Receipt> {
        let first = numbered(&job.destinations, order.destination)?.database();
        let (first, databases) =
            (first.ok_or_else(|| Error::internal("this is in no database"))?, self.registry.databases()?);
        let names: Vec<String> = order.transactions.iter().map(|name| spec.transaction(name)).collect();
        if order.tidies {
            return databases.tidy(first, &spec.id, &names).map(|()| Receipt::default());
        }
        let name = numbered(&names, 0)?;
        crash_point("before-commit");
        let committed = databases.transaction(name).map(|transaction| transaction.commit());
        crash_point("after-commit");
        let has_committed = matches!(committed, Some(Ok(()))) || databases.has_committed(first, &spec.id, name)?;
        let cause = committed
            .and_then(Result::err)
            .unwrap_or(Error::passing("the transaction was lost before it could commit"));
        Ok(Receipt { rollback: (!has_committed).then(|| cause.into()), ..Receipt::default() })
    }
}

/// The staged rows of one destination.
pub struct Share<'a> {
    /// Among the transaction's destinations, and among the job's.
    pub place: usize,
    pub destination: usize,
    pub staged: Inputs<'a>,
}

/// For each destination that has any pieces, parents first: its two numbers, and an order to read only those.
fn shares(load: &Load, transaction: &dyn Transaction) -> Result<Vec<(usize, u32, Read)>> {
    let mut shares = Vec::new();
    for (place, read) in
        transaction.order().into_iter().flat_map(|place| load.reads.iter().map(move |read| (place, read)))
    {
        let destination = *numbered(&load.destinations, place as u32)?;
        let inputs: Vec<_> = read.inputs.iter().filter(|piece| piece.destination == destination).cloned().collect();
        if !inputs.is_empty() {
            shares.push((
                place,
                destination,
                Read { inputs, piece: format!("{}-{destination}", read.piece), ..read.clone() },
            ));
        }
    }
    Ok(shares)
}

/// Adds what became of one family's refused rows to the receipt of a load.
pub fn note(receipt: &mut Receipt, read: &Read, mut own: Receipt) {
    receipt.failure = own.failure.take();
    let has_news = own.counts.iter().any(|counts| counts.errors + counts.ignored > 0);
    receipt.loads.extend(has_news.then(|| Accepted { family: read.family, receipt: Some(own), ..Accepted::default() }));
}

/// Takes the rows that a database refuses back through their set.
pub struct Refusals<'a> {
    pump: Pump<'a>,
    destination: usize,
    redirected: u64,
    /// Set if they have failed the job.
    failure: Option<Error>,
}

impl<'a> Refusals<'a> {
    pub fn new(pump: Pump<'a>, destination: usize) -> Self {
        Self { pump, destination, redirected: 0, failure: None }
    }

    pub fn take(&mut self, rows: &RecordBatch, faults: Vec<Fault>) -> Result<()> {
        match self.pump.push_refused(self.destination, rows, faults) {
            Ok(redirected) => self.redirected += redirected,
            Err(Stop::BadRows(error)) => return Err(self.failure.insert(error).clone()),
            Err(Stop::Broken(error)) => return Err(error),
            Err(Stop::NeedsStart) => return Err(Error::internal("a load has no start")),
        }
        Ok(())
    }

    /// `outcome` is that of the load, whose error may be one of these.
    pub fn finish(self, piece: &str, outcome: Result<()>) -> Result<Receipt> {
        if self.failure.is_none() {
            outcome?;
        }
        let receipt = self.pump.finish(piece, self.failure.map(Into::into))?;
        Ok(Receipt { refused: [(self.destination as u32, self.redirected)].into(), ..receipt })
    }
}

/// Whether a destination takes a row with such a fault all the same.
pub fn ignores(job: &Job, destination: usize, code: FaultCode) -> bool {
    let mut writes = job.sets().flat_map(Set::writes);
    writes.any(|(step, own)| own == destination && disposition(&step.component, code) == Disposition::Ignore)
}

/// If a piece is lost, the coordinator has it made again.
pub fn batches<'a>(staged: &'a Inputs) -> Result<impl Iterator<Item = Result<RecordBatch>> + 'a> {
    let (mut batches, mut left) =
        (staged.parcels(LOADED, 0)?.into_iter().flat_map(|parcel| staged.batches(&parcel)), staged.rows(LOADED));
    Ok(std::iter::from_fn(move || match batches.next() {
        Some(batch) => {
            Some(batch.inspect(|rows| left = left.wrapping_sub(rows.num_rows() as u64)).map_err(Error::passing))
        }
        None if std::mem::take(&mut left) == 0 => None,
        None => Some(Err(Error::internal("the rows that were loaded are not those that were staged"))),
    }))
}

fn load_staged(
    plant: &Plant,
    staged: &Inputs,
    (transaction, place, destination): (&dyn Transaction, usize, usize),
    watcher: &mut Watcher,
) -> Result<Receipt> {
    let stage = |destination| plant.stage(destination, &staged.read.piece);
    let mut refusals = Refusals::new(Pump::new(plant.plan, &plant.inputs, &stage), destination);
    let outcome = transaction.load(connector::Load {
        destination: place,
        batches: &mut batches(staged)?.map(|batch| watcher.report(0, 0).and(batch).map(loads::incoming)),
        ignores: &|code| ignores(plant.plan.job, destination, code),
        on_faults: &mut |rows, faults| refusals.take(rows, faults),
    });
    refusals.finish(&staged.read.piece, outcome)
}
