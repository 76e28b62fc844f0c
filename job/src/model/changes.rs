//! Sources of changes.

use crate::{DatabaseSource, Job, Name, Place, Relation, Set, Source, Step};

/// A source's `cdc`.
#[derive(Debug, Clone, Default)]
pub struct Cdc {
    pub at: Place,
    pub mode: CdcMode,
    /// Empty for the primary key.
    pub keys: Vec<Name>,
    pub format: CdcFormat,
    /// These two are for a database's log.
    pub initial_load: bool,
    pub follow: bool,
    /// Whether its set has a destination with `write: apply`.
    pub is_applied: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum CdcMode {
    #[default]
    All,
    AllWithOldValues,
    Net,
    NetWithUpdateMask,
    NetWithMerge,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum CdcFormat {
    #[default]
    SqlServer,
    Debezium,
}

impl CdcMode {
    pub const ALL: [Self; 5] =
        [Self::All, Self::AllWithOldValues, Self::Net, Self::NetWithUpdateMask, Self::NetWithMerge];

    pub fn name(self) -> &'static str {
        ["all", "all_with_old_values", "net", "net_with_update_mask", "net_with_merge"][self as usize]
    }

    pub fn is_net(self) -> bool {
        !matches!(self, Self::All | Self::AllWithOldValues)
    }

    /// Whether it must know what a row held before an update.
    pub fn needs_old_values(self) -> bool {
        matches!(self, Self::AllWithOldValues | Self::NetWithUpdateMask)
    }
}

impl Source {
    /// Set if it reads a database's log.
    pub fn log(&self) -> Option<(&DatabaseSource, &Cdc)> {
        self.database().filter(|own| matches!(own.relation, Relation::Table(_))).zip(self.cdc.as_ref())
    }

    /// The sources that have the same number are read at one instant.
    pub fn snapshot_number(&self) -> Option<u32> {
        self.database().map(|own| 2 * own.connection.number as u32 + u32::from(self.log().is_some()))
    }

    /// Whether none of its changes can go on before all have been seen, to be put in order or netted.
    pub fn waits_for_changes(&self) -> bool {
        self.cdc.as_ref().is_some_and(|cdc| cdc.mode.is_net() || self.log().is_none())
    }
}

impl Job {
    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        self.sets().flat_map(|set| &set.sources)
    }

    /// Whether it begins again each time that it has committed.
    pub fn follows(&self) -> bool {
        self.sources().any(|source| source.cdc.as_ref().is_some_and(|cdc| cdc.follow))
    }
}

impl Set {
    /// The outputs that an output's rows may have come by, itself first. A lookup's reference is not among them.
    fn ways_to(&self, output: usize) -> Vec<usize> {
        let mut outputs = vec![output];
        for step in self.steps.iter().rev() {
            if outputs.iter().any(|&output| step.component.has(output)) {
                let is_lookup = matches!(step.kind, crate::StepKind::Lookup(_));
                outputs.extend(step.inputs.iter().take(if is_lookup { 1 } else { usize::MAX }));
            }
        }
        outputs
    }

    /// The steps that an output's rows may have come through.
    pub fn steps_before(&self, output: usize) -> impl Iterator<Item = &Step> {
        let ways = self.ways_to(output);
        self.steps.iter().filter(move |step| ways.iter().any(|&output| step.component.has(output)))
    }

    /// The sources whose good rows may reach an output.
    pub fn sources_of(&self, output: usize) -> impl Iterator<Item = &Source> {
        let ways = self.ways_to(output);
        self.sources.iter().filter(move |source| ways.contains(&source.component.outputs.start))
    }
}
