//! For changes in any order: whole rows go through the exchange by their keys, to be netted, and then by their turns.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt8Array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{Field, Schema, SchemaRef};
use rowpump_connector::{Reader, schema};
use rowpump_job::{CdcMode, Result};

use super::Changes;
use super::columns::Seen;
use super::marks::{Marks, Overview, Turn, TurnBytes};
use super::net::{self, Net};
use crate::exchange::{Loader, Side};
use crate::join::Carried;
use crate::keys::{mix, partition_of};
use crate::pump::{Places, Pump, Stop};
use crate::rows;

const BY_KEY: &str = "by key";
const BY_TURN: &str = "by turn";

/// The stored columns, where each row is from, its role, and its turn.
fn wide_schema(changes: &Changes) -> SchemaRef {
    let last = [net::role_field(), Field::new("rowpump:turn", Turn::TYPE, false).into()];
    Arc::new(Schema::new([changes.stored.fields(), &Carried::fields()[..], &last].concat()))
}

fn turns(rows: &RecordBatch) -> &[TurnBytes] {
    Turn::of(rows.column(rows.num_columns() - 1))
}

fn in_log_order(rows: &RecordBatch) -> Vec<u32> {
    let (turns, mut order) = (turns(rows), (0..rows.num_rows() as u32).collect::<Vec<_>>());
    // This sort makes use of the runs that are in order already.
    order.sort_by_key(|&row| &turns[row as usize]);
    order
}

/// Changes that are to be netted together have the same.
fn hashes(changes: &Changes, rows: &RecordBatch) -> Result<Vec<u64>> {
    match changes.mode.is_net() {
        true => Ok(changes.key.of(rows)?.hashes),
        false => Ok(turns(rows).iter().map(|turn| mix(Turn::row_of(turn))).collect()),
    }
}

/// How many of the samples come before each change.
fn ranks(overview: &Overview, rows: &RecordBatch) -> Vec<u64> {
    turns(rows).iter().map(|turn| overview.samples.partition_point(|sample| sample < turn) as u64).collect()
}

pub fn scatter(
    seen: &Seen,
    good: BooleanBuffer,
    reader: &dyn Reader,
    marks: &mut Marks,
    pump: &mut Pump,
) -> Result<(), Stop> {
    // The rows take their line numbers along.
    pump.inputs().read.start.ok_or(Stop::NeedsStart)?;
    let (changes, partitions) = (seen.changes, pump.inputs().partitions);
    let wanted: Vec<u32> = (&good & &seen.wanted()).set_indices_u32().collect();
    pump.count_dropped(changes.set, good.count_set_bits() - wanted.len());
    marks.note(seen, &wanted);
    let (each, roles) = (|| wanted.iter().map(|&row| row as usize), net::roles(seen));
    let mut columns = rows::take(seen.rows.columns(), &wanted)?;
    columns.extend(Carried::columns(0, each().map(|row| reader.origin(row)), pump.usual_file(changes.set)));
    columns.push(Arc::new(UInt8Array::from_iter_values(each().map(|row| roles[row]))) as ArrayRef);
    columns.push(Turn::column(each().map(|row| seen.turn(row))));
    let rows = schema::batch(&wide_schema(changes), columns, wanted.len())?;
    let targets: Vec<u32> = hashes(changes, &rows)?.into_iter().map(|hash| partition_of(hash, partitions)).collect();
    Ok(pump.scatter()?.put(&changes.channel(BY_KEY), &rows, &targets, partitions as usize)?)
}

/// Sends on what the mode leaves of one partition's keys.
pub fn net_partition(changes: &Changes, partition: u32, pump: &mut Pump) -> Result<()> {
    let inputs = pump.inputs();
    let (overview, partitions) = (Overview::load(changes, inputs)?, u64::from(inputs.partitions));
    let side =
        Side::of(inputs, &changes.channel(BY_KEY), partition, wide_schema(changes), |rows| hashes(changes, rows))?;
    let mut loader = Loader::new([side], inputs.budget());
    while let Some(mut rows) = loader.next()?.and_then(|mut round| round.pop()) {
        if changes.mode.is_net() {
            let mut order = in_log_order(&rows);
            let roles = rows.column(rows.num_columns() - 2);
            order.retain(|&row| {
                Some(&turns(&rows)[row as usize]) >= overview.last_truncate.as_ref()
                    || net::outlasts_truncate(roles, row)
            });
            let masks = changes.mask.filter(|_| changes.mode == CdcMode::NetWithUpdateMask).map(|at| rows.column(at));
            let net = Net::of((changes, &overview), changes.key.of(&rows)?, roles, masks, &order)?;
            pump.count_dropped(changes.set, rows.num_rows() - net.rows.len());
            let (left, masks) = (rows::take_batch(&rows, &net.rows)?, net.mask_column());
            rows = net::with_results(changes, &left, net.operations.into(), masks)?;
        }
        let target = |rank: u64| (rank * partitions / (overview.samples.len() as u64 + 1)) as u32;
        let targets: Vec<u32> = ranks(&overview, &rows).into_iter().map(target).collect();
        pump.scatter()?.put(&changes.channel(BY_TURN), &rows, &targets, partitions as usize)?;
    }
    Ok(())
}

/// Takes one run of the log through its set.
pub fn gather(
    changes: &Changes,
    partition: u32,
    pump: &mut Pump,
    mut report: impl FnMut() -> Result<()>,
) -> Result<(), Stop> {
    let inputs = pump.inputs();
    let overview = Overview::load(changes, inputs)?;
    let side = Side::of(inputs, &changes.channel(BY_TURN), partition, wide_schema(changes), |rows| {
        Ok(ranks(&overview, rows))
    })?;
    let mut loader = Loader::new([side], inputs.budget());
    let places = Places::Loaded(Carried(changes.output.fields().len()), pump.usual_file(changes.set));
    while let Some(round) = loader.next()? {
        for run in in_log_order(&round[0]).chunks(rows::in_a_batch(&round[0])) {
            pump.push_changes(changes, &rows::take_batch(&round[0], run)?, places, BooleanBuffer::new_set(run.len()))?;
            report()?;
        }
    }
    Ok(())
}
