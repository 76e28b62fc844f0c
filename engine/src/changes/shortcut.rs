//! For changes that are in log order: only their keys go through the exchange.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int32Array, RecordBatch, UInt8Array, UInt64Array, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, Field, Int32Type, Schema, SchemaRef, UInt64Type};
use rowpump_connector::{Fault, arrow_failure, schema};
use rowpump_job::{CdcMode, Disposition, Result};

use super::Changes;
use super::columns::{Seen, UNKNOWN};
use super::marks::{Marks, Overview, Turn};
use super::net::{self, Net};
use crate::exchange::{Inputs, Loader, Side};
use crate::keys::partition_of;
use crate::pump::Pump;
use crate::rows::{self, NO_ROW};
use crate::steps::disposition;

const KEYS: &str = "keys";
const ELECTED: &str = "elected";

/// The positions of the stored columns that netting looks at: the key, and the mask if it is wanted.
fn narrow_columns(changes: &Changes) -> Vec<usize> {
    let mask = changes.mask.filter(|_| changes.mode == CdcMode::NetWithUpdateMask);
    changes.key.alone().0.into_iter().chain(mask).collect()
}

/// Those, and each change's role and row number.
fn narrow_schema(changes: &Changes) -> SchemaRef {
    let own = narrow_columns(changes).into_iter().map(|at| changes.stored.fields()[at].clone());
    Arc::new(Schema::new(
        own.chain([net::role_field(), Field::new("row", DataType::UInt64, false).into()]).collect::<Vec<_>>(),
    ))
}

fn elected_schema() -> SchemaRef {
    let columns = [("row", DataType::UInt64), ("operation", DataType::Int32), ("mask", DataType::Binary)];
    Arc::new(Schema::new(columns.map(|(name, data_type)| Field::new(name, data_type, true)).to_vec()))
}

/// Bad rows are only passed over here, and dealt with when the source is read again.
pub fn glance(seen: &Seen, faults: &[Fault], marks: &mut Marks, pump: &mut Pump) -> Result<()> {
    let (changes, inputs) = (seen.changes, pump.inputs());
    let mut is_bad = vec![false; seen.rows.num_rows()];
    let component = pump.source_component(changes.source);
    faults.iter().for_each(|fault| is_bad[fault.row] |= disposition(component, fault.code) != Disposition::Ignore);
    let wanted: Vec<u32> = seen.wanted().set_indices_u32().filter(|&row| !is_bad[row as usize]).collect();
    marks.note(seen, &wanted);
    if !changes.mode.is_net() {
        return Ok(());
    }
    let numbers = UInt64Array::from_iter_values((0..is_bad.len()).map(|row| seen.row_number(row)));
    let own = narrow_columns(changes).into_iter().map(|at| seen.rows.column(at).clone());
    let columns = own.chain([Arc::new(UInt8Array::from(net::roles(seen))) as ArrayRef, Arc::new(numbers)]).collect();
    let narrow = schema::batch(&narrow_schema(changes), columns, is_bad.len())?;
    let narrow = if wanted.len() < is_bad.len() { rows::take_batch(&narrow, &wanted)? } else { narrow };
    let hashes = changes.key.alone().1.of(&narrow)?.hashes;
    let targets: Vec<u32> = hashes.into_iter().map(|hash| partition_of(hash, inputs.partitions)).collect();
    pump.scatter()?.put(&changes.channel(KEYS), &narrow, &targets, inputs.partitions as usize)
}

/// Chooses the net changes among one partition's keys, and sends word of each to its split, of `splits`. Returns
/// whether the shortcut can be taken.
pub fn elect(changes: &Changes, partition: u32, splits: usize, pump: &mut Pump) -> Result<bool> {
    let (inputs, (_, key)) = (pump.inputs(), changes.key.alone());
    let overview = Overview::load(changes, inputs)?;
    if !overview.is_in_order || !changes.mode.is_net() {
        return Ok(overview.is_in_order);
    }
    let first_that_counts = overview.last_truncate.as_ref().map_or(0, Turn::row_of);
    let side =
        Side::of(inputs, &changes.channel(KEYS), partition, narrow_schema(changes), |rows| Ok(key.of(rows)?.hashes))?;
    let mut loader = Loader::new([side], inputs.budget());
    while let Some(round) = loader.next()? {
        let (narrow, keys) = (&round[0], key.of(&round[0])?);
        let [others @ .., roles, numbers] = narrow.columns() else { break };
        let numbers = numbers.as_primitive::<UInt64Type>().values();
        let counts = |&row: &u32| numbers[row as usize] >= first_that_counts || net::outlasts_truncate(roles, row);
        let order: Vec<u32> = (0..numbers.len() as u32).filter(counts).collect();
        let net = Net::of((changes, &overview), keys, roles, others.get(key.columns.len()), &order)?;
        let numbers = UInt64Array::from_iter_values(net.rows.iter().map(|&row| numbers[row as usize]));
        let targets: Vec<u32> = numbers.values().iter().map(|number| (number >> Turn::ROW_BITS) as u32).collect();
        let masks = net.mask_column();
        let columns = vec![Arc::new(numbers) as ArrayRef, Arc::new(Int32Array::from(net.operations)), masks];
        pump.scatter()?.put(
            &changes.channel(ELECTED),
            &schema::batch(&elected_schema(), columns, targets.len())?,
            &targets,
            splits,
        )?;
    }
    Ok(true)
}

/// The net changes of one split.
pub struct Elected {
    results: RecordBatch,
    /// For each of its rows, up to the last that is elected: its result, or `NO_ROW`.
    places: Vec<u32>,
}

impl Elected {
    pub fn load(changes: &Changes, inputs: &Inputs, split: u32) -> Result<Self> {
        let parcels = inputs.parcels(&changes.channel(ELECTED), split)?;
        let batches = parcels.iter().flat_map(|parcel| inputs.batches(parcel)).collect::<Result<Vec<_>>>()?;
        let results = concat_batches(&elected_schema(), &batches).map_err(arrow_failure)?;
        let numbers = results.column(0).as_primitive::<UInt64Type>().values().iter();
        let rows = numbers.map(|number| (number & ((1 << Turn::ROW_BITS) - 1)) as usize);
        let mut places = vec![NO_ROW; rows.clone().max().map_or(0, |last| last + 1)];
        rows.zip(0..).for_each(|(row, place)| places[row] = place);
        Ok(Self { results, places })
    }

    /// A chunk's rows with their net operations and masks, and which of them are elected.
    pub fn among(&self, seen: &Seen) -> Result<(RecordBatch, BooleanBuffer)> {
        let (changes, count) = (seen.changes, seen.rows.num_rows());
        let mut places: Vec<u32> = self.places.iter().skip(seen.rows_before as usize).take(count).copied().collect();
        places.resize(count, NO_ROW);
        let operations = self.results.column(1).as_primitive::<Int32Type>().values();
        let operations = places.iter().map(|&place| operations.get(place as usize).copied().unwrap_or(UNKNOWN));
        let masks = match changes.mode {
            CdcMode::NetWithUpdateMask => rows::take_or_null(&self.results.columns()[2..], &places)?.remove(0),
            _ => new_null_array(&DataType::Binary, count),
        };
        let rows = net::with_results(changes, &seen.rows, Int32Array::from_iter_values(operations), masks)?;
        Ok((rows, BooleanBuffer::collect_bool(count, |row| places[row] != NO_ROW)))
    }
}
