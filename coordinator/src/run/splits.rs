//! The splits of one family of sets, and the chain that says where each begins.
//!
//! Splits are first read side by side, each from a guess at its start. A receipt counts only if it began
//! where the split before it ended. Once a guess proves wrong, or a reader needs line or row numbers, the
//! family turns careful: a quick pass locates the splits, and each is read from its known start.
//!
//! A split of a later phase waits until all of the earlier phases' are finished.

use rowpump_proto::fact::Accepted;
use rowpump_proto::read::Purpose;
use rowpump_proto::{Description, Extent, Receipt, Start};

/// How far past the first unfinished split others are handed out.
const LOOK_AHEAD: usize = 4096;

#[derive(Default)]
pub struct Splits {
    pub description: Description,
    states: Vec<SplitState>,
    is_careful: bool,
    pub first_unfinished: usize,
    /// By set.
    pub errors: Vec<u64>,
    /// While this has any, the inferred types are too narrow, and the rest of the source is being probed.
    pub widenings: Vec<Vec<u8>>,
    /// The earliest split that failed on its data. It counts once those before it are finished.
    failure: Option<Accepted>,
}

#[derive(Default)]
struct SplitState {
    start: Option<Start>,
    /// Trusted once `start` agrees with it.
    extent: Option<Extent>,
    was_guessed: bool,
    unconfirmed: Option<Accepted>,
    accepted: Option<Accepted>,
    /// It lies past `last_row`.
    is_skipped: bool,
    is_probed: bool,
}

impl SplitState {
    fn is_finished(&self) -> bool {
        self.accepted.is_some() || self.is_skipped
    }
}

impl Splits {
    pub fn new(description: Description) -> Self {
        let states = description.splits.iter().enumerate().map(|(index, split)| {
            let stands_alone = index == 0 || !(split.continues || split.counts_on);
            SplitState { start: stands_alone.then(Start::default), ..SplitState::default() }
        });
        let is_careful = description.splits.iter().any(|split| split.counts_on);
        Self { states: states.collect(), description, is_careful, ..Self::default() }
    }

    /// The first split of a later phase than this split's.
    fn end_of_phase(&self, split: usize) -> usize {
        let splits = &self.description.splits;
        splits.get(split).map_or(split, |split| splits.partition_point(|other| other.phase <= split.phase))
    }

    pub fn before_phase_of(&self, split: usize) -> impl Iterator<Item = &Accepted> {
        let splits = &self.description.splits;
        let first = splits.partition_point(|other| other.phase < splits[split].phase);
        self.states[..first].iter().flat_map(|state| &state.accepted)
    }

    pub fn start(&self, split: usize) -> Option<Start> {
        self.states[split].start
    }

    pub fn accepted(&self) -> impl Iterator<Item = &Accepted> {
        self.states.iter().flat_map(|state| &state.accepted)
    }

    /// From this split on, for as long as there is no gap.
    pub fn finished_from(&self, split: usize) -> impl Iterator<Item = &Accepted> {
        self.states.get(split..self.first_unfinished).into_iter().flatten().flat_map(|state| &state.accepted)
    }

    pub fn is_finished(&self) -> bool {
        self.first_unfinished == self.states.len() && self.widenings.is_empty()
    }

    pub fn is_ready_to_widen(&self) -> bool {
        let of_phase = &self.states[self.first_unfinished..self.end_of_phase(self.first_unfinished)];
        !self.widenings.is_empty() && of_phase.iter().all(|state| state.is_finished() || state.is_probed)
    }

    pub fn failure(&self) -> Option<&Accepted> {
        self.failure.as_ref().filter(|failure| self.first_unfinished >= failure.split as usize)
    }

    /// In the order in which it should be done. Some of it may be under way.
    pub fn work(&self) -> impl Iterator<Item = (usize, Purpose)> {
        let failed = self.failure.as_ref().map_or(usize::MAX, |failure| failure.split as usize);
        let end = self.end_of_phase(self.first_unfinished).min(failed);
        (self.first_unfinished..end.min(self.first_unfinished + LOOK_AHEAD)).flat_map(|index| {
            let state = &self.states[index];
            let is_known = state.start.is_some();
            let next_waits = self.states.get(index + 1).is_some_and(|next| next.start.is_none());
            let locate = self.is_careful && next_waits && state.extent.is_none() && (is_known || !state.was_guessed);
            let is_open = !state.is_finished()
                && state.unconfirmed.is_none()
                && !state.is_probed
                && (is_known || !self.is_careful);
            let read = if self.widenings.is_empty() { Purpose::Pump } else { Purpose::Probe };
            [locate.then_some((index, Purpose::Locate)), is_open.then_some((index, read))].into_iter().flatten()
        })
    }

    /// Takes in the result of a read, and returns the receipts that can now be accepted.
    pub fn hear(&mut self, purpose: Purpose, mut result: Accepted) -> Vec<Accepted> {
        let index = result.split as usize;
        let state = &mut self.states[index];
        let receipt = result.receipt.get_or_insert_default();
        let start_is_wrong = |extent: &Extent| {
            state.start.is_some_and(|start| self.description.splits[index].continues && start.offset != extent.began)
        };
        state.was_guessed |= result.start.is_none() && purpose == Purpose::Locate;
        if receipt.failure.is_some() {
            // Under wider types it may not fail, so only a probe's failure stands while those are sought.
            let counts = self.widenings.is_empty() || purpose != Purpose::Pump;
            if counts && self.failure.as_ref().is_none_or(|known| result.split < known.split) {
                self.failure = Some(result);
            }
            return Vec::new();
        }
        let Some(extent) = receipt.extent.filter(|extent| !start_is_wrong(extent)) else {
            self.is_careful = true;
            return Vec::new();
        };
        if state.extent.is_none_or(|known| known.began != extent.began) {
            (state.extent, state.unconfirmed) = (Some(extent), None);
        }
        if !receipt.widening.is_empty() {
            if self.widenings.is_empty() {
                self.failure = None;
            }
            if !self.widenings.contains(&receipt.widening) {
                self.widenings.push(std::mem::take(&mut receipt.widening));
            }
            (state.is_probed, self.is_careful) = (true, true);
        } else if purpose == Purpose::Probe {
            state.is_probed = true;
        } else if purpose == Purpose::Pump {
            state.unconfirmed = Some(result);
        }
        self.follow_chain(index)
    }

    fn follow_chain(&mut self, from: usize) -> Vec<Accepted> {
        let mut confirmed = Vec::new();
        for index in from..self.states.len() {
            let (state, splits) = (&mut self.states[index], &self.description.splits[index..]);
            let continues = splits[0].continues;
            let Some(start) = state.start else { break };
            if splits[0].last_row.is_some_and(|last| start.rows_before >= last) {
                (state.is_skipped, state.extent) =
                    (true, Some(Extent { began: start.offset, ended: start.offset, lines: 0, rows: 0 }));
            }
            let Some(extent) = state.extent else { break };
            if continues && extent.began != start.offset {
                (state.extent, state.unconfirmed, self.is_careful) = (None, None, true);
                break;
            }
            confirmed.extend(state.unconfirmed.take().map(|result| Accepted { start: Some(start), ..result }));
            match self.states.get_mut(index + 1) {
                Some(next) if next.start.is_none() => next.start = Some(start.after(&splits[0], extent, &splits[1])),
                _ => break,
            }
        }
        self.pass_finished();
        confirmed
    }

    fn pass_finished(&mut self) {
        self.first_unfinished +=
            self.states[self.first_unfinished..].iter().take_while(|state| state.is_finished()).count();
    }

    pub fn accept(&mut self, accepted: Accepted) {
        let index = accepted.split as usize;
        let counts = &receipt(&accepted).counts;
        self.errors.resize(self.errors.len().max(counts.len()), 0);
        self.errors.iter_mut().zip(counts).for_each(|(errors, counts)| *errors += counts.errors);
        let state = &mut self.states[index];
        (state.start, state.extent) =
            (accepted.start, state.extent.or(accepted.receipt.as_ref().and_then(|receipt| receipt.extent)));
        state.accepted = Some(accepted);
        // This finds no receipts: live, the chain has been followed, and from the log there are none waiting.
        self.follow_chain(index);
    }

    /// Also voids all of the later phases, and returns where those begin.
    pub fn void(&mut self, split: usize) -> usize {
        let later = self.end_of_phase(split);
        for index in [split].into_iter().chain(later..self.states.len()) {
            let state = &mut self.states[index];
            state.unconfirmed = None;
            for accepted in state.accepted.take().iter() {
                self.errors.iter_mut().zip(&receipt(accepted).counts).for_each(|(errors, own)| *errors -= own.errors);
            }
        }
        self.failure.take_if(|failure| failure.split as usize >= later);
        self.first_unfinished = self.first_unfinished.min(split);
        later
    }

    /// Forgets all that was read under the old types. Where the splits begin still holds, unless there are new ones.
    pub fn widen(&mut self, wider: Description) {
        if !wider.splits.is_empty() {
            *self = Self::new(wider);
            return;
        }
        (self.description.layout, self.description.schemas) = (wider.layout, wider.schemas);
        self.description.warnings = wider.warnings;
        self.states.iter_mut().for_each(|state| state.accepted = None);
        (self.first_unfinished, self.errors) = (0, Vec::new());
        self.forget_unrecorded();
        self.pass_finished();
    }

    pub fn forget_unrecorded(&mut self) {
        self.states.iter_mut().for_each(|state| (state.unconfirmed, state.is_probed) = (None, false));
        (self.widenings, self.failure) = (Vec::new(), None);
    }
}

pub fn receipt(accepted: &Accepted) -> &Receipt {
    static NONE: std::sync::LazyLock<Receipt> = std::sync::LazyLock::new(Receipt::default);
    accepted.receipt.as_ref().unwrap_or(&NONE)
}
