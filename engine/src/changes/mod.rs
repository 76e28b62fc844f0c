//! A source's changes, put in log order and netted as its mode says.
//!
//! Changes mostly come in log order. The [`shortcut`] reads only their keys and positions to see that they do and to
//! choose the net ones, and then reads the source again for those. Otherwise whole rows go by a [`detour`]
//! through the exchange.

mod columns;
mod detour;
mod marks;
mod net;
mod shortcut;

use rowpump_job::Source;

use self::columns::Seen;
pub use self::columns::{Changes, UNKNOWN, operations};
pub use self::detour::{gather, net_partition};
use self::marks::Marks;
use self::shortcut::Elected;
pub use self::shortcut::elect;
use crate::exchange::Inputs;
use crate::pump::{Places, Pump, Stop};
use rowpump_connector::{Chunk, Reader};
use rowpump_job::Result;

/// What a unit does with a source's changes.
#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    /// The shortcut: these two, and then `Pump`.
    Glance,
    Elect,
    Pump,
    /// The detour.
    Scatter,
    Net,
    Gather,
}

impl Stage {
    /// The one at which changes enter their set has this phase.
    pub const LAST_PHASE: u32 = 2;

    /// In order. A query may give its rows in another order the second time.
    pub fn all_for(source: &Source, takes_shortcuts: bool) -> &'static [Self] {
        match source.log().is_some() || (takes_shortcuts && source.files().is_some()) {
            _ if !source.waits_for_changes() => &[Self::Pump],
            true => &[Self::Glance, Self::Elect, Self::Pump],
            false => &[Self::Scatter, Self::Net, Self::Gather],
        }
    }

    pub fn reads_source(self) -> bool {
        matches!(self, Self::Glance | Self::Pump | Self::Scatter)
    }
}

/// One split on its way through a stage that reads the source.
pub struct Passage<'a> {
    changes: &'a Changes,
    stage: Stage,
    /// Counts the source's splits, and the rows of this one so far.
    split: u32,
    rows_before: u64,
    marks: Marks,
    elected: Option<Elected>,
}

impl<'a> Passage<'a> {
    pub fn new(changes: &'a Changes, stage: Stage, split: u32, inputs: &Inputs) -> Result<Self> {
        let is_elected = stage == Stage::Pump && changes.mode.is_net();
        let elected = is_elected.then(|| Elected::load(changes, inputs, split)).transpose()?;
        Ok(Self { changes, stage, split, rows_before: 0, marks: Marks::default(), elected })
    }

    pub fn take(&mut self, pump: &mut Pump, mut chunk: Chunk, reader: &dyn Reader) -> Result<(), Stop> {
        let seen = self.changes.see(&mut chunk, self.split, self.rows_before)?;
        self.rows_before += seen.rows.num_rows() as u64;
        match self.stage {
            Stage::Glance => Ok(shortcut::glance(&seen, &chunk.faults, &mut self.marks, pump)?),
            Stage::Scatter => {
                detour::scatter(&seen, pump.admit(seen.changes.source, chunk, reader)?, reader, &mut self.marks, pump)
            }
            _ => self.pump(seen, chunk, reader, pump),
        }
    }

    fn pump(&self, seen: Seen, chunk: Chunk, reader: &dyn Reader, pump: &mut Pump) -> Result<(), Stop> {
        let good = pump.admit(self.changes.source, chunk, reader)?;
        let (rows, chosen) = match &self.elected {
            Some(elected) => elected.among(&seen)?,
            None => (seen.rows.clone(), seen.wanted()),
        };
        let chosen = &chosen & &good;
        pump.count_dropped(self.changes.set, good.count_set_bits() - chosen.count_set_bits());
        pump.push_changes(self.changes, &rows, Places::Reader(reader), chosen)
    }

    pub fn finish(self, pump: &mut Pump) -> Result<()> {
        self.marks.leave(self.changes, pump)
    }
}
