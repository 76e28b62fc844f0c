//! Where jobs' logs are kept.

pub mod etcd;
pub mod local;

use std::ops::Range;

use rowpump_job::Result;
use rowpump_proto::Fact;

/// A job's facts in order, each with its number.
pub type Log = Vec<(u64, Fact)>;

#[derive(Debug, Clone)]
pub enum Write {
    Append { job: String, number: u64, fact: Box<Fact> },
    Forget { job: String, facts: Range<u64> },
}

pub trait Store: Send + 'static {
    /// Stores the writes in order. After a failure only some first ones are stored, and the scheduler that
    /// made them must do nothing more.
    fn write(&mut self, writes: &[Write]) -> impl Future<Output = Result<()>> + Send;
}
