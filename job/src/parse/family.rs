//! A job's sets, gathered into families.

use super::all;
use super::fields::{Fields, Reader};
use super::set::SetDraft;
use super::tree::Trees;
use crate::yaml::Yaml;
use crate::{Chapter, Destination, DestinationKind, Effect, Family, Mode, Name, StepKind};

impl Reader {
    /// The families, and the epochs in which they run.
    pub fn families(
        &mut self,
        fields: &mut Fields,
        job_name: &str,
        job_has_errors: bool,
        chapters: Option<&[Chapter]>,
    ) -> Option<(Vec<Family>, Vec<Vec<usize>>)> {
        let mode = self.optional(fields, "mode", Self::mode).unwrap_or_default();
        let listed = fields.take("sets");
        let source = fields.peek("source");
        let of_tables = source.filter(|source| source.get("tables").is_some());
        let is_tree = source.filter(|_| of_tables.is_none()).is_some_and(|source| {
            listed.is_some() || has_children(source) || fields.peek("destination").is_some_and(has_children)
        });
        let trees = is_tree.then(|| self.trees(fields, mode));
        let mut sets = match (listed, of_tables) {
            (Some(listed), Some(_)) => {
                let source = fields.take("source")?;
                self.sets_of_tables(fields, source, listed)?
            }
            (Some(listed), None) => self.listed_sets(listed, is_tree)?,
            _ if is_tree => vec![SetDraft { at: fields.at, steps: self.steps(fields)?, ..SetDraft::default() }],
            (None, Some(_)) => {
                // Asked for first, since a mistake in `tables` leaves the set unread.
                ["source", "steps", "destination", "destinations"].into_iter().for_each(|key| _ = fields.take(key));
                self.for_each_table(source, |reader| reader.whole_set(fields))?
            }
            (None, None) => {
                vec![SetDraft { name: Some(Name { text: job_name.into(), at: fields.at }), ..self.whole_set(fields)? }]
            }
        };
        self.check_modes(&sets, mode, trees.as_ref().and_then(Option::as_ref));
        for (index, set) in sets.iter_mut().enumerate().filter(|(_, set)| !set.sources.is_empty()) {
            set.name.get_or_insert(Name { text: format!("set_{}", index + 1), at: set.at });
        }
        self.check_unique("a set", sets.iter().flat_map(|set| &set.name));

        let (of_rowsets, others): (Vec<_>, Vec<_>) = sets.into_iter().partition(|set| set.sources.is_empty());
        let mut groups: Vec<(Option<Trees>, Vec<SetDraft>)> = others.into_iter().map(|set| (None, vec![set])).collect();
        if let Some(trees) = trees {
            groups.insert(0, (Some(trees?), of_rowsets));
        }
        let epochs = self.epochs(&groups.iter().map(|(_, sets)| sets.as_slice()).collect::<Vec<_>>());
        let families = groups.into_iter().map(|(trees, sets)| self.family(trees, sets, job_has_errors, chapters));
        all(families).zip(epochs)
    }

    fn listed_sets(&mut self, yaml: &Yaml, may_take_rowsets: bool) -> Option<Vec<SetDraft>> {
        match self.items(yaml) {
            [] => self.refuse(yaml.at, "`sets` needs at least one set"),
            items => {
                let sets = items.iter().map(|item| {
                    self.for_each_table(item.get("source"), |reader| reader.listed_set(item, may_take_rowsets))
                });
                Some(all(sets)?.into_iter().flatten().collect())
            }
        }
    }

    /// `queries` and the mode `data_driven_query` go together.
    fn check_modes(&mut self, sets: &[SetDraft], of_job: Mode, trees: Option<&Trees>) {
        for set in sets {
            let own = set
                .writes
                .iter()
                .filter_map(|write| if let StepKind::Write(index) = write.kind { Some(index) } else { None });
            let of_tree = trees.filter(|_| set.writes.is_empty()).map(|trees| trees.destinations.clone());
            let mut databases =
                own.chain(of_tree.unwrap_or_default()).filter_map(|index| self.destinations[index].database());
            match (set.mode.unwrap_or(of_job), databases.any(|database| matches!(database.effect, Effect::Queries(_))))
            {
                (Mode::DataDrivenQuery, false) => {
                    self.note(set.at, "the mode `data_driven_query` needs a destination with `queries`")
                }
                (Mode::Hierarchical, true) if !set.writes.is_empty() => {
                    self.note(set.at, "`queries` need the mode `data_driven_query`; a single `query` runs in any mode")
                }
                _ => {}
            }
        }
    }

    fn family(
        &mut self,
        trees: Option<Trees>,
        mut drafts: Vec<SetDraft>,
        job_has_errors: bool,
        chapters: Option<&[Chapter]>,
    ) -> Option<Family> {
        let kinds = || drafts.iter().flat_map(|set| set.steps.iter().chain(&set.writes)).map(|step| &step.kind);
        let own = kinds().filter_map(|kind| if let StepKind::Write(index) = kind { Some(*index) } else { None });
        let mut destinations: Vec<usize> = own.chain(drafts.iter().flat_map(|set| set.errors)).collect();
        let has_phases = kinds().any(|kind| matches!(kind, StepKind::Lookup(_) | StepKind::Sql(_)))
            || drafts.iter().flat_map(|set| &set.sources).any(|own| own.source.waits_for_changes())
            || trees.as_ref().is_some_and(|trees| trees.source.children.iter().any(|child| child.source.is_some()));
        let (name, sets) = match trees {
            Some(trees) => {
                destinations.extend(trees.destinations.clone());
                (trees.source.name.text.clone(), self.bind(trees, drafts, job_has_errors, chapters)?)
            }
            None => {
                let set = self.wire(drafts.pop()?, None, job_has_errors)?;
                (set.name.clone(), vec![set])
            }
        };
        let exchange = has_phases.then(|| {
            let (name, kind) = (format!("{name} between phases"), DestinationKind::Exchange);
            self.destinations.push(Destination { name, at: Default::default(), kind, workers: Default::default() });
            self.destinations.len() - 1
        });
        destinations.extend(exchange);
        Some(Family { name, sets, destinations, exchange })
    }
}

fn has_children(yaml: &Yaml) -> bool {
    yaml.get("children").or(yaml.get("shape")).is_some()
}
