//! Applies every change, and finds those that the database will not have.
//!
//! A change that is refused by itself may only have come too soon: netting puts a parent after its children, and loses
//! the steps by which rows have traded unique values. So it is held, with the later changes to its key, and is tried
//! again at the end.

use std::collections::BTreeMap;

use hashbrown::HashSet;
use rowpump_connector::Fault;
use rowpump_job::Result;

use super::set::Set;
use super::stream::{Batch, Change, Row, Stream, gather};
use super::{Applier, Feed};
use crate::load::writer::BACK_OFF;

/// So many, one after another, are taken to be refused for good. Each costs some round trips.
const MOST_REFUSALS_IN_A_ROW: usize = 1000;

#[derive(Default)]
struct Held<'a> {
    /// In log order, each with why it was refused, unless it only waits for one that was.
    changes: Vec<(Change<'a>, Option<Fault>)>,
    keys: HashSet<(usize, Vec<u8>)>,
    bytes: usize,
    /// How many of them have been copied out of their batches.
    compacted: usize,
    refusals_in_a_row: usize,
}

impl<'a> Held<'a> {
    fn blocks(&self, change: &Change) -> bool {
        !self.keys.is_empty() && change.keys().any(|(rank, key)| self.keys.contains(&(rank, key.to_vec())))
    }

    fn add(&mut self, change: &Change<'a>, refusal: Option<Fault>) {
        self.keys.extend(change.keys().map(|(rank, key)| (rank, key.to_vec())));
        self.bytes += change.row.bytes();
        self.changes.push((change.clone(), refusal));
    }

    /// Lets go of the rows around them.
    fn compact(&mut self) -> Result<()> {
        let mut by_feed: BTreeMap<usize, Vec<&mut Row>> = BTreeMap::new();
        for (Change { row, moved_from }, _) in &mut self.changes[self.compacted..] {
            moved_from.iter_mut().chain([row]).for_each(|row| by_feed.entry(row.feed().number).or_default().push(row));
        }
        for rows in by_feed.into_values() {
            let columns: Vec<usize> = (0..rows[0].batch.rows.num_columns()).collect();
            let batch =
                Batch::new(rows[0].feed(), gather(&rows.iter().map(|row| &**row).collect::<Vec<_>>(), &columns)?, 0)?;
            rows.into_iter().enumerate().for_each(|(index, row)| *row = Row { batch: batch.clone(), index });
        }
        self.compacted = self.changes.len();
        Ok(())
    }

    fn take(&mut self) -> Vec<Change<'a>> {
        std::mem::take(self).changes.into_iter().map(|(change, _)| change).collect()
    }
}

pub fn apply<'a, 'b: 'a>(applier: &mut Applier<'_, 'b>, feeds: &'a [Feed<'a>]) -> Result<()> {
    let (mut stream, mut held) = (Stream::open(feeds, &applier.apply, Vec::new())?, Held::default());
    while let window @ [_, ..] = &stream.window(applier.apply.memory)?[..] {
        let mut rest = window;
        while let Some(first) = rest.first() {
            if first.is_truncate()
                || held.refusals_in_a_row >= MOST_REFUSALS_IN_A_ROW
                || held.bytes > applier.apply.memory
            {
                settle(applier, &mut held)?;
            }
            rest = &rest[if first.is_truncate() { applier.truncate(rest)? } else { sift(applier, rest, &mut held)? }..];
        }
        held.compact()?;
    }
    settle(applier, &mut held)
}

/// Applies or holds changes until a truncate, or too many refusals. Returns how many.
fn sift<'a>(applier: &mut Applier, changes: &[Change<'a>], held: &mut Held<'a>) -> Result<usize> {
    let (mut done, mut size) = (0, changes.len());
    held.refusals_in_a_row %= MOST_REFUSALS_IN_A_ROW;
    while let Some(next) =
        changes.get(done).filter(|next| !next.is_truncate() && held.refusals_in_a_row < MOST_REFUSALS_IN_A_ROW)
    {
        if held.blocks(next) {
            held.add(next, None);
            done += 1;
            continue;
        }
        let free = changes[done..].iter().take(size).take_while(|change| !held.blocks(change));
        let (set, trusted) = (Set::of(free, &mut applier.shapes)?, applier.shapes.trusting_inserts());
        match applier.try_set(&set)? {
            None => (done, size, held.refusals_in_a_row) = (done + set.count, size.saturating_mul(2), 0),
            Some(_) if trusted != applier.shapes.trusting_inserts() => {}
            Some(_) if set.count > 1 => size = set.count.div_ceil(BACK_OFF),
            refusal => {
                held.add(next, refusal);
                (done, size, held.refusals_in_a_row) = (done + 1, 1, held.refusals_in_a_row + 1);
            }
        }
    }
    Ok(done)
}

/// Tries what is held for as long as that gets any further, and reports the rest.
fn settle<'a>(applier: &mut Applier, held: &mut Held<'a>) -> Result<()> {
    while let waiting @ [_, ..] = &held.take()[..] {
        let whole = Some(Set::of(waiting.iter(), &mut applier.shapes)?).filter(|set| set.count == waiting.len());
        let is_swap = |set: &Set| set.steps.values().map(Vec::len).sum::<usize>() > 1;
        if let Some(set) = whole.filter(is_swap).and_then(|set| set.renewing(&applier.shapes))
            && applier.try_set(&set)?.is_none()
        {
            return Ok(());
        }
        let mut done = 0;
        while done < waiting.len() {
            done += sift(applier, &waiting[done..], held)?;
        }
        if held.changes.len() == waiting.len() {
            let refused: Vec<_> = held.changes.extract_if(.., |(_, refusal)| refusal.is_some()).collect();
            let faults =
                refused.iter().flat_map(|(change, fault)| change.rows().filter_map(|row| Some((row, fault.clone()?))));
            applier.report(faults.collect())?;
        }
    }
    Ok(())
}
