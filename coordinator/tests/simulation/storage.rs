//! What workers would do with units, on sources and destinations that are only lists of split numbers.

use std::collections::BTreeMap;

use rand::prelude::*;
use rowpump_job::{DestinationKind, Error, Job, Result};
use rowpump_proto::commit::Step;
use rowpump_proto::description::Split;
use rowpump_proto::read::Purpose;
use rowpump_proto::unit::Work;
use rowpump_proto::{Commit, Counts, Description, Extent, Piece, Read, Receipt, Unit};

use crate::sessions::Sessions;

/// A split's one row. One that was read from a wrong start, or under types that are too narrow, differs.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Row {
    split: u8,
    is_aligned: bool,
    is_wide: bool,
    /// Stands for the snapshot that it was read from.
    snapshot: usize,
}

pub struct Storage {
    pub job: Job,
    splits: u8,
    drafts: u32,
    /// The split that does not fit the first layout, and the one with a row that fails the job.
    misfit: Option<u8>,
    pub fatal: Option<u8>,
    /// By destination, while its staging is open: what is in it, by name.
    pub staging: BTreeMap<u32, BTreeMap<String, Vec<Row>>>,
    /// By worker, destination and piece: the parts of the Flight output, and the exchange.
    pub shelves: BTreeMap<(String, u32, String), Vec<Row>>,
    /// By destination: each thing that has ever been published to it.
    pub published: BTreeMap<u32, Vec<Vec<Row>>>,
    pub sessions: Sessions,
}

const WIDE: &[u8] = b"wide";

impl Storage {
    pub fn new(job: Job, random: &mut StdRng) -> Self {
        let splits = random.random_range(1..6);
        let mut sometimes = |chance| random.random_bool(chance).then(|| random.random_range(0..splits));
        let (misfit, fatal) = (sometimes(0.2), sometimes(0.05));
        let mut sessions = Sessions::default();
        sessions.are_snapshots_private = random.random();
        Self {
            job,
            splits,
            drafts: 0,
            misfit,
            fatal,
            staging: BTreeMap::new(),
            shelves: BTreeMap::new(),
            published: BTreeMap::new(),
            sessions,
        }
    }

    /// As they were in the snapshot that the first of these is from.
    pub fn all_rows(&self, like: &[Row]) -> Vec<Row> {
        let snapshot = like.first().map_or(0, |row| row.snapshot);
        (0..self.splits)
            .map(|split| Row { split, is_aligned: true, is_wide: self.misfit.is_some(), snapshot })
            .collect()
    }

    pub fn is_shelved(&self, destination: u32) -> bool {
        !matches!(self.job.destinations[destination as usize].kind, DestinationKind::File { .. })
    }

    pub fn perform(&mut self, worker: &str, unit: &Unit) -> Receipt {
        let outcome = match unit.work.as_ref().unwrap() {
            Work::Check(_) | Work::CompareFamily(_) | Work::Dismiss(_) | Work::Acknowledge(_) => Ok(Receipt::default()),
            Work::Describe(describe) => {
                let has_phases = self.job.families[describe.family as usize].exchange.is_some();
                let splits = (0..self.splits).filter(|_| describe.widenings.is_empty()).map(|split| Split {
                    bytes: vec![split],
                    continues: split > 0,
                    phase: if has_phases { u32::from(split) / 2 } else { 0 },
                    ..Split::default()
                });
                let layout = if describe.widenings.is_empty() { Vec::new() } else { WIDE.into() };
                Ok(Receipt {
                    description: Some(Description { layout, splits: splits.collect(), ..Description::default() }),
                    ..Receipt::default()
                })
            }
            Work::ListTables(_) | Work::TakeSnapshots(_) | Work::Begin(_) => panic!("these give no receipt here"),
            Work::Load(load) => self.load(worker, load),
            Work::Conclude(order) => Ok(self.conclude(worker, order)),
            Work::Read(read) if self.job.families[read.family as usize].reads_database() => {
                self.sessions.snapshot(worker, unit).and_then(|snapshot| self.read(worker, read, snapshot))
            }
            Work::Read(read) => self.read(worker, read, 0),
            Work::Commit(commit) => self.commit(worker, commit),
            Work::Move(order) => {
                let part = order.part.clone().unwrap();
                self.shelves
                    .get(&(worker.into(), part.destination, part.name.clone()))
                    .cloned()
                    .ok_or_else(|| Error::data("gone"))
                    .map(|rows| {
                        let name = format!("moved-{}", unit.attempt);
                        self.shelves.insert((order.receiver.clone(), part.destination, name.clone()), rows);
                        Receipt { pieces: vec![Piece { name, ..part }], ..Receipt::default() }
                    })
            }
        };
        outcome.unwrap_or_else(|error| Receipt { failure: Some(error.into()), ..Receipt::default() })
    }

    fn read(&mut self, worker: &str, read: &Read, snapshot: usize) -> Result<Receipt> {
        let split = read.split[0];
        let true_start = u64::from(split) * 100;
        // A unit that is delivered twice guesses the same both times.
        let guesses_wrong = (read.piece.bytes().map(u64::from).sum::<u64>()).is_multiple_of(5);
        let began = read.start.map_or(true_start + u64::from(guesses_wrong), |start| start.offset);
        let mut row = Row { split, is_aligned: began == true_start, is_wide: read.layout == WIDE, snapshot };
        let extent = Some(Extent { began, ended: began + 100, lines: 1, rows: 1 });
        let misfits = self.misfit == Some(split) && !row.is_wide;
        match read.purpose() {
            Purpose::Locate => return Ok(Receipt { extent, ..Receipt::default() }),
            _ if read.start.is_none() && (misfits || self.fatal == Some(split)) => {
                return Ok(Receipt { needs_start: true, ..Receipt::default() });
            }
            _ if misfits => return Ok(Receipt { extent, widening: WIDE.into(), ..Receipt::default() }),
            Purpose::Probe => return Ok(Receipt { extent, ..Receipt::default() }),
            Purpose::Pump if self.fatal == Some(split) => return Err(Error::data("a bad row")),
            Purpose::Pump => {}
        }
        let family = self.job.families[read.family as usize].clone();
        let (set, mut pieces) = (&family.sets[0], Vec::new());
        if family.exchange.is_some() {
            let fetch = |piece: &Piece| {
                let rows = self.shelves.get(&(
                    read.holders.get(&piece.worker)?.clone(),
                    piece.destination,
                    piece.name.clone(),
                ))?;
                Some(rows[0].split)
            };
            let fetched: Vec<u8> =
                read.inputs.iter().map(fetch).collect::<Option<_>>().ok_or(Error::passing("lost"))?;
            row.is_aligned &= fetched.into_iter().eq(0..split / 2 * 2);
        }
        for destination in family.destinations.iter().map(|&destination| destination as u32) {
            if self.is_shelved(destination) {
                let holder = read.receivers.get(&destination).map_or(worker, String::as_str);
                self.shelves.insert((holder.into(), destination, read.piece.clone()), vec![row]);
            } else {
                self.staged(destination)?.insert(read.piece.clone(), vec![row]);
            }
            pieces.push(Piece { destination, name: read.piece.clone(), rows: 1, ..Piece::default() });
        }
        let outputs = set.outputs.iter().map(|output| u64::from(!output.carries_rejects)).collect();
        Ok(Receipt {
            extent,
            pieces,
            counts: vec![Counts { read: 1, outputs, ..Counts::default() }],
            ..Receipt::default()
        })
    }

    fn staged(&mut self, destination: u32) -> Result<&mut BTreeMap<String, Vec<Row>>> {
        self.staging.get_mut(&destination).ok_or_else(|| Error::environment("the staging is gone"))
    }

    fn commit(&mut self, worker: &str, commit: &Commit) -> Result<Receipt> {
        self.drafts += 1;
        let draft = self.drafts.to_string();
        let (destination, is_private) = (commit.destination, self.is_shelved(commit.destination));
        let is_listed =
            |name: &String| commit.pieces.iter().any(|piece| piece.name == *name || name.starts_with("moved-"));
        match commit.step() {
            Step::Prepare
                if is_private
                    && commit
                        .pieces
                        .iter()
                        .any(|piece| !self.shelves.contains_key(&(worker.into(), destination, piece.name.clone()))) =>
            {
                return Err(Error::data("a piece is gone"));
            }
            Step::Close if is_private => self
                .shelves
                .retain(|(holder, of, name), _| (&**holder, *of) != (worker, destination) || is_listed(name)),
            _ if is_private => {}
            Step::Open => drop(self.staging.entry(destination).or_default()),
            Step::Prepare => {
                let staged = self.staged(destination)?;
                let rows = commit
                    .pieces
                    .iter()
                    .map(|piece| staged.get(&piece.name).cloned().ok_or_else(|| Error::data("a piece is gone")));
                let whole = rows.collect::<Result<Vec<_>>>()?.concat();
                staged.insert(draft.clone(), whole);
            }
            Step::Publish => {
                let draft =
                    self.staged(destination).map_err(Error::data)?.remove(str::from_utf8(&commit.prepared).unwrap());
                self.published.entry(destination).or_default().extend(draft);
            }
            Step::Close => drop(self.staging.remove(&destination)),
        }
        Ok(Receipt { is_private, prepared: draft.into(), ..Receipt::default() })
    }
}
