//! Writes each row as an object on a line of its own, bare or as an item of one array.

use std::collections::HashSet;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use rowpump_connector::values::RowRenderer;
use rowpump_connector::{Encoder, Stage, schema};
use rowpump_job::{Error, Result};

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

/// Every piece is a whole file.
pub struct JsonEncoder {
    form: Json,
    has_rows: bool,
    buffer: Vec<u8>,
    stage: Box<dyn Stage>,
}

impl JsonEncoder {
    pub fn new(form: Json, stage: Box<dyn Stage>) -> Self {
        let buffer = if form == Json::Array { ARRAY_START.into() } else { Vec::new() };
        Self { form, has_rows: false, buffer, stage }
    }
}

impl Encoder for JsonEncoder {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let (rows, out) = (RowRenderer::new(batch)?, &mut self.buffer);
        for row in 0..batch.num_rows() {
            if self.form == Json::Array {
                out.extend(self.has_rows.then_some(b','));
                out.push(b'\n');
            }
            rows.write(row, out)?;
            out.extend((self.form == Json::Lines).then_some(b'\n'));
            self.has_rows = true;
            if out.len() >= FLUSH_AT {
                self.stage.write_all(out)?;
                out.clear();
            }
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Result<u64> {
        if self.form == Json::Array {
            self.buffer.extend_from_slice(ARRAY_END);
        }
        self.stage.write_all(&self.buffer)?;
        self.stage.finish()
    }
}

pub fn assemble(form: Json, pieces: &[Input], whole: &mut dyn Assembly) -> Result<()> {
    if form == Json::Lines {
        return pieces.iter().try_for_each(|piece| whole.append(&piece.entry, 0..piece.entry.size));
    }
    let items = |piece: &Input| ARRAY_START.len() as u64..piece.entry.size.saturating_sub(ARRAY_END.len() as u64);
    whole.write_all(ARRAY_START)?;
    for (index, piece) in pieces.iter().filter(|piece| !items(piece).is_empty()).enumerate() {
        whole.write_all(if index == 0 { b"" } else { b"," })?;
        whole.append(&piece.entry, items(piece))?;
    }
    Ok(whole.write_all(ARRAY_END)?)
}
