//! A rehearsal's source, which may stop early, and whose position never moves.

use arrow::datatypes::SchemaRef;
use rowpump_connector::{Chunk, Description, Extent, Origin, Outset, Reader, Scan, Source};
use rowpump_job::{self as job, Error, Family, Mode, Result, Rowset, SourceKind};

use super::{StandIn, lock};

/// What a split that is cut short stands for. Joins are spread by that.
const SMALL_SPLIT: u64 = 1 << 20;

pub struct FirstRows<T> {
    inner: T,
    stand_in: StandIn,
    number: usize,
    /// How many rows are still wanted, if not all are.
    left: Option<u64>,
}

impl FirstRows<Box<dyn Source>> {
    pub fn new(stand_in: &StandIn, mut source: job::Source, outset: &Outset) -> Result<Self> {
        let is_own = |family: &&Family| family.sources().iter().any(|(_, own)| own.number == source.number);
        let has_orphans = stand_in.job.families.iter().find(is_own).is_some_and(may_orphan);
        // With only some of a reference, or of the parents, good rows would be errors.
        let left = stand_in.most_rows.filter(|_| !source.is_reference && !has_orphans);
        // So that the server stops too. An incremental source takes no range of rows.
        if let (Some(most), SourceKind::Database(database)) = (left, &mut source.kind)
            && database.cursor.is_none()
        {
            database.rows.end = database.rows.end.min(database.rows.start.saturating_add(most));
        }
        Ok(Self {
            inner: stand_in.real.source(&source, outset)?,
            stand_in: stand_in.clone(),
            number: source.number,
            left,
        })
    }
}

/// Whether a row of one source is an error if its parent, of another, is not read.
fn may_orphan(family: &Family) -> bool {
    let needs_parent = |rowset: &Rowset| {
        let placing = rowset.placing.as_ref();
        rowset.has_source
            && rowset.parent.is_some()
            && rowset.mode != Mode::Hierarchical
            && placing.is_some_and(|placing| placing.is_nested || !placing.relate.is_empty())
    };
    // Until a nested file's chapters are found, it is not known where its rowsets go.
    let sources: Vec<_> = family.sources().into_iter().filter(|(_, source)| !source.is_reference).collect();
    let is_unmatched = sources.iter().any(|(_, source)| !source.is_flat());
    (family.is_tree() && is_unmatched && sources.len() > 1)
        || family.sets.iter().flat_map(|set| &set.rowset).any(needs_parent)
}

impl Source for FirstRows<Box<dyn Source>> {
    fn describe(&self, threads: usize) -> Result<Description> {
        let mut description = Description { advance: None, ..self.inner.describe(threads)? };
        for split in description.splits.iter_mut().filter(|_| self.left.is_some()) {
            split.size = split.size.min(SMALL_SPLIT);
        }
        Ok(description)
    }

    fn version(&self) -> Result<String> {
        self.inner.version()
    }

    fn schema(&self, layout: &[u8]) -> Result<SchemaRef> {
        self.inner.schema(layout)
    }

    fn warnings(&self, layout: &[u8]) -> Result<Vec<String>> {
        self.inner.warnings(layout)
    }

    fn widen(&self, layout: &[u8], widenings: &[Vec<u8>]) -> Result<Vec<u8>> {
        self.inner.widen(layout, widenings)
    }

    fn read(&self, mut scan: Scan) -> Result<Box<dyn Reader>> {
        let Some(most) = self.left.filter(|&most| most < scan.rows.end.saturating_sub(scan.rows.start)) else {
            return self.inner.read(scan);
        };
        scan.rows.end = scan.rows.start + most;
        let (stand_in, number) = (self.stand_in.clone(), self.number);
        Ok(Box::new(FirstRows { inner: self.inner.read(scan)?, stand_in, number, left: Some(most) }))
    }

    fn next_position(&self, _: &[u8], _: &[u8]) -> Result<String> {
        Err(Error::internal("a rehearsal has moved a position"))
    }
}

impl Reader for FirstRows<Box<dyn Reader>> {
    fn next(&mut self) -> Result<Option<Chunk>> {
        let chunk = self.inner.next()?;
        let rows = chunk.as_ref().map_or(0, |chunk| chunk.rows.num_rows() as u64 + chunk.dropped);
        self.left = self.left.map(|left| left.saturating_sub(rows));
        if self.left == Some(0) {
            lock(&self.stand_in.cut_short).insert(self.number);
        }
        Ok(chunk)
    }

    fn origin(&self, row: usize) -> Origin<'_> {
        self.inner.origin(row)
    }

    fn raw(&self, row: usize) -> Result<String> {
        self.inner.raw(row)
    }

    fn widening(&self) -> Option<Vec<u8>> {
        self.inner.widening()
    }

    fn warnings(&self) -> Vec<String> {
        self.inner.warnings()
    }

    fn extent(&self) -> Extent {
        self.inner.extent()
    }

    fn progress(&self) -> u64 {
        self.inner.progress()
    }
}
