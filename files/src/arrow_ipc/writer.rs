//! Writes each piece as a whole file, and joins pieces by copying their batches byte for byte.

use std::io::BufWriter;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use arrow::ipc::convert::schema_to_fb_offset;
use arrow::ipc::writer::FileWriter;
use arrow::ipc::{Block, FooterBuilder, MetadataVersion};
use rowpump_connector::{Encoder, Stage, arrow_failure, schema};
use rowpump_job::{Error, Result};

use super::messages::{CONTINUATION, Form, MAGIC, OpenFile, span};
use crate::format::Input;
use crate::store::Assembly;

const FLUSH_AT: usize = 256 << 10;

/// A file has one dictionary for a column, but its pieces are written apart. So a column that comes with
/// dictionaries is stored as its values.
pub fn stored_schema(schema: &Schema) -> SchemaRef {
    fn unpacked(field: Field) -> Field {
        let DataType::Dictionary(_, values) = field.data_type() else { return field };
        schema::map_fields(&field.clone().with_data_type(*values.clone()).with_nullable(true), &unpacked)
    }
    Arc::new(Schema::new(schema.fields().iter().map(|field| schema::map_fields(field, &unpacked)).collect::<Fields>()))
}

pub struct IpcEncoder(FileWriter<BufWriter<Box<dyn Stage>>>);

impl IpcEncoder {
    pub fn new(schema: &Schema, stage: Box<dyn Stage>) -> Result<Self> {
        let stage = BufWriter::with_capacity(FLUSH_AT, stage);
        FileWriter::try_new(stage, &stored_schema(schema)).map(Self).map_err(arrow_failure)
    }
}

impl Encoder for IpcEncoder {
    fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        let stored = self.0.schema().clone();
        let columns = rows.columns().iter().zip(stored.fields()).map(|(column, field)| -> Result<ArrayRef> {
            // Views would bring along all the text of the batch that they were taken from.
            Ok(match column.data_type() {
                DataType::Utf8View => Arc::new(column.as_string_view().gc()),
                DataType::BinaryView => Arc::new(column.as_binary_view().gc()),
                _ => cast(column, field.data_type()).map_err(Error::data)?,
            })
        });
        self.0.write(&schema::batch(&stored, columns.collect::<Result<_>>()?, rows.num_rows())?).map_err(arrow_failure)
    }

    fn finish(self: Box<Self>) -> Result<u64> {
        self.0.into_inner().map_err(arrow_failure)?.into_inner().map_err(|error| error.into_error())?.finish()
    }
}

/// The file form is the stream form, between a mark and a footer.
pub fn assemble(schema: &Schema, pieces: &[Input], is_stream: bool, whole: &mut dyn Assembly) -> Result<()> {
    let schema = stored_schema(schema);
    let mut start = if is_stream { Vec::new() } else { [MAGIC, &[0; 2]].concat() };
    start.extend(schema::encode(&schema)?);
    whole.write_all(&start)?;
    let (mut blocks, mut size) = (Vec::new(), start.len() as i64);
    for piece in pieces {
        let Form::File { batches, .. } = OpenFile::new(piece)?.form else {
            return Err(Error::data(format!("the piece {} is damaged", piece.name)));
        };
        let Some((first, last)) = batches.first().zip(batches.last()) else { continue };
        whole.append(&piece.entry, span(first).start..span(last).end)?;
        let shift = size - first.offset();
        blocks
            .extend(batches.iter().map(|old| Block::new(old.offset() + shift, old.metaDataLength(), old.bodyLength())));
        size = span(last).end as i64 + shift;
    }
    whole.write_all(&[CONTINUATION, [0; 4]].concat())?;
    if !is_stream {
        let footer = footer(&schema, &blocks);
        whole.write_all(&[&footer, &(footer.len() as u32).to_le_bytes()[..], MAGIC].concat())?;
    }
    Ok(())
}

fn footer(schema: &Schema, batches: &[Block]) -> Vec<u8> {
    let mut buffer = Default::default();
    let schema = schema_to_fb_offset(&mut buffer, schema);
    let (dictionaries, batches) = (buffer.create_vector::<Block>(&[]), buffer.create_vector(batches));
    let mut footer = FooterBuilder::new(&mut buffer);
    footer.add_version(MetadataVersion::V5);
    footer.add_schema(schema);
    footer.add_dictionaries(dictionaries);
    footer.add_recordBatches(batches);
    let footer = footer.finish();
    buffer.finish(footer, None);
    buffer.finished_data().into()
}
