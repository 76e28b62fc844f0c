//! Finds a file's messages. No length that the file states is trusted further than the file goes.

use std::fmt::Display;
use std::io::Read;
use std::ops::Range;
use std::sync::Arc;

use arrow::buffer::{Buffer, MutableBuffer};
use arrow::datatypes::{DataType, SchemaRef};
use arrow::ipc::{self, Block, MessageHeader};
use rowpump_job::{Error, Result, catch_panic};

use crate::format::Input;
use crate::store::{Blob, BlobReader};

pub const MAGIC: &[u8] = b"ARROW1";
/// What comes before a message's length, except in streams from before 2019.
pub const CONTINUATION: [u8; 4] = [0xff; 4];
/// A header is read in three steps, which should cost one request.
const USUAL_HEADER: u64 = 8 << 10;
/// A decoder sets aside as much as a compressed buffer claims to need.
const LARGEST_DECOMPRESSED: u64 = 8 << 30;

pub struct OpenFile {
    pub name: String,
    pub blob: Arc<dyn Blob>,
    size: u64,
    pub schema: SchemaRef,
    pub form: Form,
}

pub enum Form {
    /// What its footer lists.
    File { dictionaries: Vec<Block>, batches: Vec<Block> },
    /// Where the message after its schema begins.
    Stream { first: u64 },
}

pub struct Message {
    pub block: Block,
    /// `None` for a dictionary.
    pub rows: Option<u64>,
    /// Where in its body each compressed buffer begins.
    compressed: Vec<i64>,
}

/// The bytes of the file that a block takes up.
pub fn span(block: &Block) -> Range<u64> {
    let start = block.offset() as u64;
    start..start.saturating_add(block.metaDataLength() as u64).saturating_add(block.bodyLength() as u64)
}

pub fn damaged(cause: impl Display) -> Error {
    Error::data(format!("it cannot be decoded as Arrow IPC, and may be damaged or cut short: {cause}"))
}

impl OpenFile {
    pub fn new(file: &Input) -> Result<Self> {
        let (schema, form) = (Arc::new(arrow::datatypes::Schema::empty()), Form::Stream { first: 0 });
        let mut open = Self { name: file.name.clone(), blob: file.open()?, size: file.entry.size, schema, form };
        (open.schema, open.form) =
            catch_panic(|| open.contents(), damaged).map_err(|error| error.within(&file.name))?;
        Ok(open)
    }

    fn contents(&self) -> Result<(SchemaRef, Form)> {
        let decode = |schema: Option<ipc::Schema>| match schema {
            None => Err(damaged("it has no schema")),
            Some(schema) if !schema.endianness().equals_to_target_endianness() => {
                Err(Error::data("it was written with another byte order than this machine's"))
            }
            Some(schema) => Ok(Arc::new(ipc::convert::fb_to_schema(schema))),
        };
        let start = self.bytes(0..MAGIC.len() as u64)?;
        if start.starts_with(b"FEA1") {
            return Err(Error::data("it is Feather 1, which is not Arrow IPC; write it again with `version=2`"));
        }
        if *start != *MAGIC {
            let (header, end) = self.header(0)?.ok_or_else(|| damaged("it has no schema"))?;
            let message = ipc::root_as_message(&header).map_err(damaged)?;
            return Ok((decode(message.header_as_schema())?, Form::Stream { first: end }));
        }
        let end = self.size.saturating_sub(10);
        let length = ipc::reader::read_footer_length(self.array(end)?).map_err(damaged)?;
        let footer = self.bytes(end.saturating_sub(length as u64)..end)?;
        let footer = ipc::root_as_footer(&footer).map_err(damaged)?;
        let [dictionaries, batches] =
            [footer.dictionaries(), footer.recordBatches()].map(|blocks| blocks.iter().flatten().copied().collect());
        Ok((decode(footer.schema())?, Form::File { dictionaries, batches }))
    }

    fn bytes(&self, range: Range<u64>) -> Result<Buffer> {
        if range.start > range.end || range.end > self.size {
            return Err(damaged("a message goes past the end of the file"));
        }
        let mut bytes = MutableBuffer::from_len_zeroed((range.end - range.start) as usize);
        BlobReader { blob: self.blob.clone(), offset: range.start }.read_exact(&mut bytes)?;
        Ok(bytes.into())
    }

    fn array<const N: usize>(&self, offset: u64) -> Result<[u8; N]> {
        self.bytes(offset..offset.saturating_add(N as u64))?.as_slice().try_into().map_err(Error::internal)
    }

    /// A message's header, and where that ends. `None` at the end of a stream.
    fn header(&self, offset: u64) -> Result<Option<(Buffer, u64)>> {
        if offset == self.size {
            return Ok(None);
        }
        self.blob.expect(offset..offset.saturating_add(USUAL_HEADER))?;
        let (length, start) = match self.array(offset)? {
            CONTINUATION => (self.array(offset + 4)?, offset + 8),
            length => (length, offset + 4),
        };
        let end = start + u64::from(u32::from_le_bytes(length));
        if end == start && end < self.size {
            return Err(damaged("it goes on after the end of its stream"));
        }
        (end > start).then(|| Ok((self.bytes(start..end)?, end))).transpose()
    }

    /// `None` at the end of a stream.
    pub fn message(&self, offset: u64) -> Result<Option<Message>> {
        let Some((header, end)) = self.header(offset)? else { return Ok(None) };
        let message = ipc::root_as_message(&header).map_err(damaged)?;
        let batch = message.header_as_record_batch().or_else(|| message.header_as_dictionary_batch()?.data());
        let batch = batch.ok_or_else(|| damaged("a message holds no batch"))?;
        let block = Block::new(offset as i64, (end - offset) as i32, message.bodyLength());
        if span(&block).end > self.size || batch.length() < 0 {
            return Err(damaged("a message goes past the end of the file"));
        }
        let buffers = batch.compression().and(batch.buffers()).into_iter().flatten();
        Ok(Some(Message {
            block,
            rows: (message.header_type() == MessageHeader::RecordBatch).then_some(batch.length() as u64),
            compressed: buffers.filter(|buffer| buffer.length() > 0).map(|buffer| buffer.offset()).collect(),
        }))
    }

    /// With its header.
    pub fn body(&self, message: &Message) -> Result<Buffer> {
        let bytes = self.bytes(span(&message.block))?;
        let body = &bytes[message.block.metaDataLength() as usize..];
        let claims = message.compressed.iter().filter_map(|&start| body.get(start as usize..)?.first_chunk());
        match claims.map(|claim| i64::from_le_bytes(*claim).max(0) as u64).fold(0, u64::saturating_add) {
            ..=LARGEST_DECOMPRESSED => Ok(bytes),
            _ => Err(Error::data(format!(
                "a compressed batch claims to be larger than the {} GiB allowed",
                LARGEST_DECOMPRESSED >> 30
            ))),
        }
    }

    /// Where each batch begins. `None` if they cannot be read by ranges of bytes: a stream can change its
    /// dictionaries at any point, and a footer can list batches in any order.
    pub fn independent_starts(&self) -> Result<Option<Vec<u64>>> {
        let mut starts = Vec::new();
        match self.form {
            Form::File { ref batches, .. } => starts.extend(batches.iter().map(|block| span(block).start)),
            Form::Stream { .. } if self.has_dictionaries() => return Ok(None),
            Form::Stream { first: mut offset } => {
                while let Some(message) = self.message(offset).map_err(|error| error.within(&self.name))? {
                    starts.push(offset);
                    offset = span(&message.block).end;
                }
            }
        }
        Ok((starts.is_sorted() && starts.last() < Some(&self.size)).then_some(starts))
    }

    fn has_dictionaries(&self) -> bool {
        self.schema.flattened_fields().iter().any(|field| matches!(field.data_type(), DataType::Dictionary(..)))
    }
}
