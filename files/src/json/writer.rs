//! Writes each row as an object on a line of its own, bare or as an item of one array.

use std::collections::HashSet;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema};
use rowpump_connector::values::{RowRenderer, Slots, Template, stretches};
use rowpump_connector::{Encoder, Stage, schema};
use rowpump_job::{self as job, Error, Result};

use super::Json;
use crate::format::Input;
use crate::store::Assembly;

const FLUSH_AT: usize = 256 << 10;
const ARRAY_START: &[u8] = b"[";
const ARRAY_END: &[u8] = b"\n]\n";

pub fn accepts(schema: &Schema) -> Result<()> {
    let mut seen = HashSet::new();
    match schema::names(schema).into_iter().find(|name| !seen.insert(*name)) {
        Some(name) => Err(Error::invalid(format!("two columns are named `{name}`, and JSON has each key once"))),
        None => Ok(()),
    }
}

/// What a piece has before and after its rows. It is a whole file, unless its brackets could not be cut off again.
fn brackets(form: Json, file: &job::File) -> [&'static [u8]; 2] {
    if form == Json::Array && (file.is_folder || file.compression.is_none()) {
        [ARRAY_START, ARRAY_END]
    } else {
        [b""; 2]
    }
}

pub struct JsonEncoder {
    form: Json,
    end: &'static [u8],
    has_rows: bool,
    slots: Slots,
    buffer: Vec<u8>,
    stage: Box<dyn Stage>,
}

impl JsonEncoder {
    pub fn new(form: Json, file: &job::File, stage: Box<dyn Stage>) -> Self {
        let [start, end] = brackets(form, file);
        Self { form, end, has_rows: false, slots: Slots::default(), buffer: start.into(), stage }
    }
}

/// Other columns can make far more text than they have bytes, so their rows are written one at a time.
fn is_flat(kind: &DataType) -> bool {
    !kind.is_nested() && !matches!(kind, DataType::Dictionary(..) | DataType::RunEndEncoded(..))
}

impl Encoder for JsonEncoder {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let (objects, out) = (RowRenderer::new(batch)?, &mut self.buffer);
        let is_flat = batch.columns().iter().all(|column| is_flat(column.data_type()));
        let stretches: Vec<_> =
            if is_flat { stretches(batch).collect() } else { (0..batch.num_rows()).map(|row| row..row + 1).collect() };
        let [before, after]: [&[u8]; 2] = if self.form == Json::Array { [b",\n", b""] } else { [b"", b"\n"] };
        for rows in stretches {
            let start = out.len();
            if is_flat {
                let mut template = Template::new(rows.clone());
                template.mark(before, None);
                objects.add_to(&mut template, rows)?;
                template.mark(after, None);
                template.write(&mut self.slots, out)?;
            } else {
                out.extend(before);
                objects.write(rows.start, out)?;
                out.extend(after);
            }
            if !std::mem::replace(&mut self.has_rows, true) && self.form == Json::Array {
                out.remove(start);
            }
            if out.len() >= FLUSH_AT {
                self.stage.write_all(out)?;
                out.clear();
            }
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Result<u64> {
        self.buffer.extend_from_slice(self.end);
        self.stage.write_all(&self.buffer)?;
        self.stage.finish()
    }
}

pub fn assemble(form: Json, file: &job::File, pieces: &[Input], whole: &mut dyn Assembly) -> Result<()> {
    if form == Json::Lines {
        return pieces.iter().try_for_each(|piece| whole.append(&piece.entry, 0..piece.entry.size));
    }
    let [start, end] = brackets(form, file).map(|bracket| bracket.len() as u64);
    let items = |piece: &Input| start..piece.entry.size.saturating_sub(end);
    whole.write_all(ARRAY_START)?;
    for (index, piece) in pieces.iter().filter(|piece| !items(piece).is_empty()).enumerate() {
        whole.write_all(if index == 0 { b"" } else { b"," })?;
        whole.append(&piece.entry, items(piece))?;
    }
    Ok(whole.write_all(ARRAY_END)?)
}
