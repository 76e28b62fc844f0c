//! What rowpump's processes say to each other, and how they find and trust each other.

mod errors;
pub mod etcd;
pub mod flight;
mod link;

use rowpump_job::{Chapter, Error, Holds, Job, JobText, Result, TableName};

pub use self::errors::{from_status, to_status};
pub use self::generated::*;
pub use self::link::{Link, Links, Listener, MOST_MESSAGE_BYTES, Tls};

#[allow(clippy::large_enum_variant, reason = "generated code")]
mod generated {
    tonic::include_proto!("rowpump.v1");
}

/// A coordinator gives work only to workers of its own version.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

impl JobSpec {
    pub fn job_text(&self) -> JobText {
        JobText {
            path: self.path.clone().into(),
            text: self.text.clone(),
            params: self.params.clone(),
            run_id: self.id.clone(),
            chapters: None,
            tables: self.listings.iter().cloned().map(Into::into).collect(),
        }
    }

    pub fn parse(&self) -> Result<Job> {
        Job::parse(&self.job_text())
    }

    /// The name of the staging of one of the job's destinations.
    pub fn staging(&self, destination: u32) -> String {
        // A folder's parts are named for it, and so sort as they were written.
        let round = if self.round > 0 { format!("r{:010}-", self.round) } else { String::new() };
        format!("{}-{round}{}-{destination}", self.id, self.restarts)
    }

    /// What `now()` gives.
    pub fn now(&self) -> i64 {
        self.submitted_micros.max(self.round_micros)
    }

    /// The name of the transaction that an attempt began.
    pub fn transaction(&self, attempt: &str) -> String {
        format!("{}-{attempt}", self.id)
    }
}

impl From<Vec<Chapter>> for description::Chapters {
    fn from(chapters: Vec<Chapter>) -> Self {
        let chapter = |Chapter { path, holds }| description::chapters::Chapter { path, holds: holds as i32 };
        Self { chapters: chapters.into_iter().map(chapter).collect() }
    }
}

impl From<description::Chapters> for Vec<Chapter> {
    fn from(description::Chapters { chapters }: description::Chapters) -> Self {
        let chapter = |chapter: description::chapters::Chapter| Chapter {
            holds: [Holds::Rows, Holds::EmptyLists, Holds::Nulls, Holds::Mixture][chapter.holds() as usize],
            path: chapter.path,
        };
        chapters.into_iter().map(chapter).collect()
    }
}

impl From<Vec<TableName>> for Listing {
    fn from(tables: Vec<TableName>) -> Self {
        Self { tables: tables.into_iter().map(|TableName { schema, name }| listing::Table { schema, name }).collect() }
    }
}

impl From<Listing> for Vec<TableName> {
    fn from(Listing { tables }: Listing) -> Self {
        tables.into_iter().map(|listing::Table { schema, name }| TableName { schema, name }).collect()
    }
}

impl Start {
    /// Where the `next` split begins, if `split` began here and covered `extent`.
    pub fn after(self, split: &description::Split, extent: Extent, next: &description::Split) -> Self {
        let lines_before = if split.continues { self.lines_before } else { 0 } + extent.lines;
        Self {
            offset: if next.continues { extent.ended } else { 0 },
            lines_before: if next.continues { lines_before } else { 0 },
            rows_before: if next.counts_on { self.rows_before + extent.rows } else { 0 },
        }
    }
}

impl State {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Cancelled)
    }
}

impl KeptOutput {
    pub fn ticket(&self, job: &str, number: usize) -> Ticket {
        Ticket {
            job: job.into(),
            destination: self.destination,
            number: number as u32,
            part: self.parts.get(number).cloned(),
            staging: self.staging.clone(),
            parcel: None,
        }
    }
}

/// The output that `[job name or id, output name]` means among jobs that come latest first.
pub fn find_output<'a>(
    jobs: impl Iterator<Item = &'a JobStatus> + Clone,
    job: &str,
    output: &str,
) -> Result<(&'a JobStatus, &'a KeptOutput)> {
    let succeeded = jobs.clone().filter(|status| status.state() == State::Succeeded);
    let status =
        jobs.clone().find(|status| status.id == job).or_else(|| succeeded.clone().find(|status| status.name == job));
    let status = status.ok_or_else(|| {
        let names: std::collections::BTreeSet<_> =
            succeeded.filter(|status| !status.kept.is_empty()).map(|status| &status.name).collect();
        Error::environment(format!(
            "no job `{job}` has succeeded and kept an output{}",
            rowpump_job::suggestion(job, names)
        ))
    })?;
    let kept = status.kept.iter().find(|kept| kept.name == output).ok_or_else(|| {
        let hint = rowpump_job::suggestion(output, status.kept.iter().map(|kept| &kept.name));
        Error::environment(format!("the job `{job}` has no Flight output `{output}`{hint}"))
    })?;
    Ok((status, kept))
}

pub fn decode<M: prost::Message + Default>(bytes: &[u8]) -> Result<M> {
    M::decode(bytes).map_err(|error| Error::invalid(format!("that is not a message of rowpump {VERSION}: {error}")))
}

/// The first different ones. A source may have very many files or columns, and these are stored.
pub fn first_warnings(warnings: impl IntoIterator<Item = String>) -> Vec<String> {
    const MOST: usize = 20;
    let mut first = Vec::new();
    for warning in warnings {
        match first.len() {
            _ if first.contains(&warning) => {}
            MOST => return [first, vec![format!("there are more than these {MOST} warnings")]].concat(),
            _ => first.push(warning),
        }
    }
    first
}
