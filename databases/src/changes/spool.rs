//! One round's changes, by table, in a file that goes when the round does. Their values are still as the log has them.

use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use arrow::array::{ArrayBuilder, ArrayRef, BinaryBuilder, Int32Builder, RecordBatch};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use rowpump_connector::arrow_failure;
use rowpump_connector::changes::write_mask;
use rowpump_job::{Error, Result};

use super::{Followed, Lsn, Value};
use crate::session::{BATCH_BYTES, BATCH_ROWS};

/// Over all tables.
const MOST_BYTES_WAITING: usize = 16 << 20;

pub struct Spool {
    pub tables: Vec<Followed>,
    /// By table: the columns that were given values as they were added.
    pub filled: Vec<Vec<String>>,
    /// By table: where its blocks are.
    pub blocks: Vec<Vec<Range<u64>>>,
    file: Option<File>,
}

impl Spool {
    /// The four columns that tell of each change, the mask of what it lacks, and its row.
    pub fn block(&self, range: &Range<u64>) -> Result<Vec<ArrayRef>> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        self.file.iter().try_for_each(|file| file.read_exact_at(&mut bytes, range.start))?;
        let batch = StreamReader::try_new(&bytes[..], None).and_then(|mut stream| stream.next().transpose());
        Ok(batch.map_err(arrow_failure)?.ok_or_else(|| Error::internal("a block is empty"))?.into_parts().1)
    }
}

pub struct Change<'a> {
    pub lsn: Lsn,
    pub sequence: Lsn,
    pub operation: i32,
    /// Says which columns have changed, if that is known.
    pub mask: Option<&'a dyn Fn(usize) -> bool>,
    pub row: &'a [Value<'a>],
}

/// As SQL Server's change tables have it.
pub fn ten_bytes(place: Lsn) -> [u8; 10] {
    let [_, _, _, _, _, _, low @ ..] = place.to_be_bytes();
    low
}

struct Block {
    lsns: BinaryBuilder,
    sequences: BinaryBuilder,
    operations: Int32Builder,
    masks: BinaryBuilder,
    lacks: BinaryBuilder,
    rows: BinaryBuilder,
}

impl Block {
    /// Most tables of a round have few changes, or none.
    fn new() -> Self {
        let [lsns, sequences, masks, lacks, rows] = [(); 5].map(|()| BinaryBuilder::with_capacity(0, 0));
        Self { lsns, sequences, operations: Int32Builder::with_capacity(0), masks, lacks, rows }
    }
}

pub struct Spooler {
    spool: Spool,
    scratch: Box<Path>,
    waiting: Vec<Block>,
    bytes_waiting: usize,
    written: u64,
    /// Of all the rows that it has been given.
    pub bytes: u64,
    buffer: Vec<u8>,
}

impl Spooler {
    pub fn new(tables: Vec<Followed>, filled: Vec<Vec<String>>, scratch: &Path) -> Self {
        let waiting = tables.iter().map(|_| Block::new()).collect();
        let spool = Spool { blocks: vec![Vec::new(); tables.len()], tables, filled, file: None };
        Self { spool, scratch: scratch.into(), waiting, bytes_waiting: 0, written: 0, bytes: 0, buffer: Vec::new() }
    }

    pub fn put(&mut self, table: usize, &Change { lsn, sequence, operation, mask, row }: &Change) -> Result<()> {
        let (block, buffer) = (&mut self.waiting[table], &mut self.buffer);
        block.lsns.append_value(ten_bytes(lsn));
        block.sequences.append_value(ten_bytes(sequence));
        block.operations.append_value(operation);
        let is_lacking = |at: usize| row[at] == Value::Lacking;
        let lacks = row.contains(&Value::Lacking).then_some(&is_lacking as &dyn Fn(usize) -> bool);
        for (column, mask) in [(&mut block.masks, mask), (&mut block.lacks, lacks)] {
            buffer.clear();
            column.append_option(mask.map(|is_set| write_mask(row.len(), is_set, buffer)).map(|()| &buffer));
        }
        buffer.clear();
        for value in row {
            let bytes = if let Value::Bytes(bytes) = value { Some(*bytes) } else { None };
            buffer.extend(bytes.map_or(-1, |bytes| bytes.len() as i32).to_be_bytes());
            buffer.extend_from_slice(bytes.unwrap_or_default());
        }
        if block.rows.values_slice().len() + buffer.len() > i32::MAX as usize {
            return Err(Error::data("a changed row has more than 2 GiB"));
        }
        block.rows.append_value(&buffer);
        self.bytes += buffer.len() as u64;
        self.bytes_waiting += buffer.len();
        if block.rows.len() >= BATCH_ROWS || block.rows.values_slice().len() >= BATCH_BYTES {
            self.flush(table)?;
        }
        if self.bytes_waiting >= MOST_BYTES_WAITING { self.flush_all() } else { Ok(()) }
    }

    fn flush_all(&mut self) -> Result<()> {
        (0..self.waiting.len()).try_for_each(|table| self.flush(table))
    }

    fn flush(&mut self, table: usize) -> Result<()> {
        let Block { lsns, sequences, operations, masks, lacks, rows } = &mut self.waiting[table];
        if rows.is_empty() {
            return Ok(());
        }
        self.bytes_waiting -= rows.values_slice().len();
        let columns: [&mut dyn ArrayBuilder; 6] = [lsns, sequences, operations, masks, lacks, rows];
        let encode = || {
            let batch = RecordBatch::try_from_iter(columns.map(|column| ("", column.finish())))?;
            let mut stream = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
            stream.write(&batch).and_then(|()| stream.into_inner())
        };
        let bytes = encode().map_err(arrow_failure)?;
        let file = match &mut self.spool.file {
            Some(file) => file,
            none => {
                none.insert(std::fs::create_dir_all(&self.scratch).and_then(|()| tempfile::tempfile_in(&self.scratch))?)
            }
        };
        file.write_all(&bytes)?;
        self.spool.blocks[table].push(self.written..self.written + bytes.len() as u64);
        self.written += bytes.len() as u64;
        Ok(())
    }

    pub fn finish(mut self) -> Result<Spool> {
        self.flush_all().map(|()| self.spool)
    }
}
