//! Shares the memory for queries among their operators. With the stock pools, operators that could spill
//! take all there is, and then the merge that would free it fails.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::common::{DataFusionError, Result};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool, MemoryReservation};
use rowpump_job::Error;

use crate::expression::Fatal;

/// With less, a sort would spill every batch or two.
const LEAST_SHARE: usize = 4 << 20;

#[derive(Clone, Copy, PartialEq)]
enum Use {
    /// Gets a fair share, and spills past it.
    Spilling,
    /// The queues of a shuffle, which are many and mostly empty. They spill too.
    Queueing,
    /// Needs all of its input at hand.
    Holding,
    /// Needs a few batches, whatever the size of its input, and cannot do with fewer.
    Bounded,
}

impl Use {
    fn of(consumer: &MemoryConsumer) -> Self {
        match consumer.name().split('[').next().unwrap_or_default() {
            "ExternalSorterMerge" | "SortPreservingMergeExec" | "NetworkBoundary" | "WorkerConnection" => Self::Bounded,
            "RepartitionExec" => Self::Queueing,
            // It does spill, though it does not say so.
            "SMJStream" => Self::Spilling,
            _ if consumer.can_spill() => Self::Spilling,
            _ => Self::Holding,
        }
    }
}

#[derive(Debug)]
pub struct Budget {
    bytes: usize,
    spillers: AtomicUsize,
    /// By [`Use`].
    used: [AtomicUsize; 4],
}

impl Budget {
    pub fn new(bytes: usize) -> Self {
        Self { bytes, spillers: AtomicUsize::new(0), used: Default::default() }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    fn used(&self, purpose: Use) -> &AtomicUsize {
        &self.used[purpose as usize]
    }

    fn allows(&self, reservation: &MemoryReservation, more: usize) -> bool {
        let used = |purpose| self.used(purpose).load(Ordering::Relaxed);
        match Use::of(reservation.consumer()) {
            Use::Spilling => {
                let left = self.bytes.saturating_sub(used(Use::Holding) + used(Use::Queueing));
                let share = (left / self.spillers.load(Ordering::Relaxed).max(1)).max(LEAST_SHARE);
                // An operator that holds nothing has nothing to spill.
                reservation.size() == 0 || reservation.size() + more <= share
            }
            Use::Queueing => used(Use::Queueing) + more <= self.bytes / 8,
            Use::Holding => used(Use::Holding) + more <= self.bytes,
            Use::Bounded => true,
        }
    }
}

impl MemoryPool for Budget {
    fn name(&self) -> &str {
        "budget"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.spillers.fetch_add(usize::from(Use::of(consumer) == Use::Spilling), Ordering::Relaxed);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.spillers.fetch_sub(usize::from(Use::of(consumer) == Use::Spilling), Ordering::Relaxed);
    }

    fn grow(&self, reservation: &MemoryReservation, more: usize) {
        self.used(Use::of(reservation.consumer())).fetch_add(more, Ordering::Relaxed);
    }

    fn shrink(&self, reservation: &MemoryReservation, less: usize) {
        self.used(Use::of(reservation.consumer())).fetch_sub(less, Ordering::Relaxed);
    }

    fn try_grow(&self, reservation: &MemoryReservation, more: usize) -> Result<()> {
        if self.allows(reservation, more) {
            self.grow(reservation, more);
            return Ok(());
        }
        let (name, mebibytes) = (reservation.consumer().name(), (reservation.size() + more).div_ceil(1 << 20));
        tracing::debug!("{name} is refused {mebibytes} MiB");
        let cause = format!("{name} asked for {mebibytes} MiB, of {self}");
        Err(match Use::of(reservation.consumer()) {
            // On a plain refusal a nested loop join would try to spill, and lose or repeat rows.
            Use::Holding => Fatal(exhausted(&cause)).into(),
            _ => DataFusionError::ResourcesExhausted(cause),
        })
    }

    fn reserved(&self) -> usize {
        self.used.iter().map(|used| used.load(Ordering::Relaxed)).sum()
    }
}

impl fmt::Display for Budget {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "the {} MiB that all of a worker's queries share", self.bytes >> 20)
    }
}

pub fn exhausted(cause: &str) -> Error {
    Error::environment(format!("the query needs more memory than `--memory` allows: {cause}"))
}
