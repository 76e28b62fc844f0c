//! Writes a unit's piece of an exchange.

use std::collections::BTreeMap;
use std::io::Write;
use std::ops::Range;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::ipc::writer::StreamWriter;
use rowpump_connector::{Stage, arrow_failure};
use rowpump_job::Result;
use rowpump_proto::{Channel, Piece};

use crate::rows;

/// Rows wait so that segments are not tiny. Waiting for more only pushes them out of the cache.
const MOST_BYTES_WAITING: usize = 16 << 20;

pub struct Scatter {
    stage: Counted,
    channels: BTreeMap<String, Partitions>,
    bytes_waiting: usize,
    most_bytes_waiting: usize,
}

#[derive(Default)]
struct Partitions {
    rows: u64,
    waiting: Vec<Vec<RecordBatch>>,
    segments: Vec<Vec<Range<u64>>>,
}

impl Scatter {
    pub fn new(stage: Box<dyn Stage>, memory: usize) -> Self {
        let most_bytes_waiting = (memory / 4).min(MOST_BYTES_WAITING);
        Self { stage: Counted { stage, bytes: 0 }, channels: BTreeMap::new(), bytes_waiting: 0, most_bytes_waiting }
    }

    /// `targets` has each row's partition, of `count`. Within a partition, rows keep their order.
    pub fn put(&mut self, channel: &str, batch: &RecordBatch, targets: &[u32], count: usize) -> Result<()> {
        let (order, starts) = rows::grouped(targets.iter().copied().zip(0..), count);
        let batch = if targets.is_sorted() { batch.clone() } else { rows::take_batch(batch, &order)? };
        let partitions = self.channels.entry(channel.into()).or_default();
        partitions.waiting.resize(count.max(partitions.waiting.len()), Vec::new());
        partitions.segments.resize(partitions.waiting.len(), Vec::new());
        partitions.rows += batch.num_rows() as u64;
        for (waiting, ends) in
            partitions.waiting.iter_mut().zip(starts.windows(2)).filter(|(_, ends)| ends[0] < ends[1])
        {
            waiting.push(batch.slice(ends[0] as usize, (ends[1] - ends[0]) as usize));
        }
        self.bytes_waiting += rows::size(&batch);
        if self.bytes_waiting >= self.most_bytes_waiting { self.flush() } else { Ok(()) }
    }

    /// Counts rows that have been given ordinals, but are left out.
    pub fn pass_over(&mut self, channel: &str, rows: usize) {
        self.channels.entry(channel.into()).or_default().rows += rows as u64;
    }

    /// To a channel of one partition, which need not wait for more.
    pub fn put_all(&mut self, channel: &str, batch: &RecordBatch) -> Result<()> {
        self.put(channel, batch, &vec![0; batch.num_rows()], 1)?;
        self.flush()
    }

    fn flush(&mut self) -> Result<()> {
        for Partitions { waiting, segments, .. } in self.channels.values_mut() {
            for (batches, segments) in waiting.iter_mut().zip(segments).filter(|(batches, _)| !batches.is_empty()) {
                let (start, batches) = (self.stage.bytes, std::mem::take(batches));
                let mut write = || {
                    let mut stream = StreamWriter::try_new(&mut self.stage, batches[0].schema_ref())?;
                    stream.write(&concat_batches(batches[0].schema_ref(), &batches)?)?;
                    stream.finish()
                };
                write().map_err(arrow_failure)?;
                segments.push(start..self.stage.bytes);
            }
        }
        self.bytes_waiting = 0;
        Ok(())
    }

    pub fn finish(mut self) -> Result<Piece> {
        self.flush()?;
        let mut channels = Vec::new();
        for (name, Partitions { rows, segments, .. }) in self.channels {
            let mut lists = vec![self.stage.bytes];
            for ranges in &segments {
                self.stage.numbers(ranges.iter().flat_map(|range| [range.start, range.end]))?;
                lists.push(self.stage.bytes);
            }
            let bytes = segments.iter().flatten().map(|range| range.end - range.start).sum();
            channels.push(Channel { name, rows, bytes, directory: self.stage.bytes });
            self.stage.numbers(lists.into_iter())?;
        }
        Ok(Piece { bytes: self.stage.stage.finish()?, channels, ..Piece::default() })
    }
}

struct Counted {
    stage: Box<dyn Stage>,
    bytes: u64,
}

impl Counted {
    fn numbers(&mut self, numbers: impl Iterator<Item = u64>) -> Result<()> {
        Ok(self.write_all(&numbers.flat_map(u64::to_le_bytes).collect::<Vec<_>>())?)
    }
}

impl Write for Counted {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.stage.write(bytes).inspect(|&count| self.bytes += count as u64)
    }

    /// Arrow asks for this after each message, but nobody reads a piece until it is finished.
    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
