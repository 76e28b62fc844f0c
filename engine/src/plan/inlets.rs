//! The ways by which rows enter a family's pump, and the phase in which each can run.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::Schema;
use rowpump_connector::schema;
use rowpump_job::{Family, Mode, Result, Set, Source, StepKind};

use super::{Action, SetPlan};
use crate::changes::Stage;
use crate::join::{Carried, Cut, Join, Lane, Shortcut};
use crate::keys::Key;
use crate::rows::chapter_field;

pub struct Inlet {
    pub set: usize,
    pub way: Way,
    pub phase: u32,
    /// Whether its rows reach a script that must see all of them in order. One unit reads all such inlets of a
    /// set.
    pub is_serial: bool,
}

pub enum Way {
    /// An index into the family's sources. With a lane, its rows go there, to be joined.
    Source(usize, Option<Lane>),
    /// One stage of such a source's changes.
    Changes(usize, Stage),
    /// No rows: it only sees whether the shortcut can be taken.
    Scout(Shortcut),
    Join(Box<Join>),
    /// The trees of rows that joins have made.
    Gather(Lane),
    /// The result of this step.
    Query(usize),
}

/// The channel for the rows that wait at one input of a step.
pub fn channel(set: usize, step: usize, input: usize) -> String {
    format!("{set}.{step}.{input}")
}

/// The lane for a set's rows once they have been given this many chapters.
fn lane_name(set: usize, joined: usize) -> String {
    format!("{set}+{joined}")
}

pub fn of(family: &Family, sets: &mut [SetPlan], takes_shortcuts: bool) -> Result<Vec<Inlet>> {
    let mut planner = Planner { family, sets, takes_shortcuts, inlets: Vec::new() };
    for (index, (set, source)) in family.sources().into_iter().enumerate() {
        if source.is_reference
            || source.waits_for_changes()
            || planner.is_joined(set)
            || family.children(set).any(|(child, _)| planner.is_joined(child))
        {
            check_early_rejects(&family.sets[set], source)?;
        }
        // The set of an empty chapter is passed over, and so are its lookups' sources.
        if family.sets[set].rowset.as_ref().is_some_and(|rowset| rowset.is_empty) {
            continue;
        }
        if source.is_reference {
            planner.add(set, Way::Source(index, None), 0);
        } else if !planner.is_joined(set) {
            planner.add_rows(set, index)?;
        }
    }
    for set in 0..family.sets.len() {
        planner.add_queries(set)?;
    }
    let mut inlets = planner.inlets;
    inlets.sort_by_key(|inlet| inlet.phase);
    Ok(inlets)
}

struct Planner<'a, 'b> {
    family: &'a Family,
    sets: &'a mut [SetPlan<'b>],
    takes_shortcuts: bool,
    inlets: Vec<Inlet>,
}

impl Planner<'_, '_> {
    fn add(&mut self, set: usize, way: Way, phase: u32) -> &mut Inlet {
        self.inlets.push_mut(Inlet { set, way, phase, is_serial: false })
    }

    /// Whether a set's rows have a source of their own, and yet must be found from their parents.
    fn is_joined(&self, set: usize) -> bool {
        let Some(rowset) = self.family.sets[set].rowset.as_ref().filter(|rowset| !rowset.relate.is_empty()) else {
            return false;
        };
        rowset.mode == Mode::Hierarchical
            || rowset.is_nested()
            || self.sets[set].placed().is_some_and(|write| !write.keys.is_empty())
    }

    /// A set, and all whose rows come inside its own.
    fn with_descendants(&self, set: usize) -> Vec<&Set> {
        let inside = self.family.children(set).filter(|(child, rowset)| !rowset.has_source || self.is_joined(*child));
        inside.flat_map(|(child, _)| self.with_descendants(child)).chain([&self.family.sets[set]]).collect()
    }

    fn add_rows(&mut self, set: usize, source: usize) -> Result<()> {
        let (own, pumped) = (&self.family.sets[set], self.with_descendants(set));
        let output = self.family.sources()[source].1.component.outputs.start;
        let has_lookup = pumped.iter().flat_map(|set| &set.steps).any(|step| matches!(step.kind, StepKind::Lookup(_)));
        let is_serial =
            pumped.iter().any(|set| reaches_serial_script(set, if std::ptr::eq(*set, own) { output } else { 0 }));
        // A script that sees several sources in order has them all in one unit.
        let waits = own.sources.iter().any(Source::waits_for_changes);
        let entry = if waits { Stage::LAST_PHASE } else { has_lookup.into() };
        let spec = self.family.sources()[source].1;
        let (way, phase) = match self.joined_children(set)?[..] {
            [] if let (Some(_), [early @ .., last]) = (&spec.cdc, Stage::all_for(spec, self.takes_shortcuts)) => {
                early.iter().zip(0..).for_each(|(&stage, phase)| _ = self.add(set, Way::Changes(source, stage), phase));
                (Way::Changes(source, *last), entry)
            }
            [] => (Way::Source(source, None), entry),
            [(child, ref keys)] if self.takes_shortcuts => self.add_shortcut(set, child, keys)?,
            _ => self
                .add_joins(set, Cut::InOrder(lane_name(set, 0)), 0)
                .map(|(lane, phase)| (Way::Gather(lane), phase + 1))?,
        };
        self.add(set, way, phase).is_serial = is_serial;
        Ok(())
    }

    /// Each with the parent's key and its own. A `relate` must name real columns even where it is not needed.
    fn joined_children(&self, set: usize) -> Result<Vec<(usize, [Key; 2])>> {
        let mut joined = Vec::new();
        for (child, rowset) in self.family.children(set) {
            let sides =
                [set, child].map(|set| (format!("`{}`", self.family.sets[set].name), &*self.sets[set].shape.stored));
            let keys = Key::pair(&rowset.relate, sides.each_ref().map(|(name, columns)| (name.as_str(), *columns)))?;
            joined.extend(self.is_joined(child).then_some((child, keys)));
        }
        Ok(joined)
    }

    /// Adds the inlet that reads a set's source into a lane.
    fn add_lane(&mut self, set: usize, cut: Cut, phase: u32) -> Lane {
        let stored = schema::nullable(&self.sets[set].shape.stored);
        let carried = Carried(stored.fields().len());
        self.sets[set].shape.carried = Some(carried);
        let schema = Arc::new(Schema::new([stored.fields(), &Carried::fields()[..]].concat()));
        let lane = Lane { name: lane_name(set, 0), schema, carried, is_first: true, cut };
        let source = self.family.sources().iter().position(|(of, source)| *of == set && !source.is_reference);
        self.add(set, Way::Source(source.unwrap_or_default(), Some(lane.clone())), phase);
        lane
    }

    fn keeps_orphans(&self, set: usize) -> bool {
        self.with_descendants(set).iter().flat_map(|set| &set.rowset).any(|rowset| rowset.mode != Mode::Hierarchical)
    }

    fn join(&mut self, parents: Lane, children: Lane, child: usize, keys: &[Key; 2]) -> Box<Join> {
        self.sets[child].shape.column = Some(parents.schema.fields().len());
        let chapter = chapter_field(&format!("rowpump:{child}"), children.schema.fields());
        let schema = Arc::new(Schema::new([parents.schema.fields(), &[chapter][..]].concat()));
        let (keys, keeps_orphans) = (keys.clone(), self.keeps_orphans(child));
        Box::new(Join { set: child, parents, children, schema, result: None, keys, keeps_orphans })
    }

    /// Adds the inlets that read a set's source, from the `first` phase on, and give its rows all their joined
    /// chapters. Returns the lane that they end in, and the phase that fills it.
    fn add_joins(&mut self, set: usize, last_cut: Cut, first: u32) -> Result<(Lane, u32)> {
        let children = self.joined_children(set)?;
        let cut = |joined: usize| {
            children.get(joined).map_or_else(|| last_cut.clone(), |(_, [key, _])| Cut::ByKey(key.clone()))
        };
        let (mut lane, mut phase) = (self.add_lane(set, cut(0), first), first);
        for (joined, (child, keys)) in (1..).zip(&children) {
            let (children, ready) = self.add_joins(*child, Cut::ByKey(keys[1].clone()), first)?;
            let mut join = self.join(lane.clone(), children, *child, keys);
            lane = Lane {
                name: lane_name(set, joined),
                schema: join.schema.clone(),
                is_first: false,
                cut: cut(joined),
                ..lane
            };
            (join.result, phase) = (Some(lane.clone()), phase.max(ready) + 1);
            self.add(set, Way::Join(join), phase);
        }
        Ok((lane, phase))
    }

    /// Returns the last join, and its phase.
    fn add_shortcut(&mut self, set: usize, child: usize, keys: &[Key; 2]) -> Result<(Way, u32)> {
        let shortcut = Shortcut { lane: lane_name(set, 0), key: keys[0].clone() };
        let parents = self.add_lane(set, Cut::InRuns(shortcut.clone()), 0);
        self.add(set, Way::Scout(shortcut.clone()), 1);
        let cut =
            Cut::ByParent { shortcut, key: keys[1].clone(), set: child, keeps_orphans: self.keeps_orphans(child) };
        let (children, ready) = self.add_joins(child, cut, 2)?;
        Ok((Way::Join(self.join(parents, children, child, keys)), ready + 1))
    }

    /// A query waits for all that can feed its set, and so for the set's earlier queries.
    fn add_queries(&mut self, set: usize) -> Result<()> {
        let own = &self.family.sets[set];
        for (index, step) in own.steps.iter().enumerate() {
            if let Some(Action::Query(_)) = self.sets[set].actions.get(index) {
                let phase = self.inlets.iter().map(|inlet| inlet.phase + 1).max().unwrap_or(1);
                self.add(set, Way::Query(index), phase);
                check_sole_feeder(own, step.component.outputs.start)?;
            }
        }
        Ok(())
    }
}

/// The steps that the rows of an output reach in the unit that has them.
fn reached(set: &Set, output: usize) -> BTreeSet<usize> {
    let (mut outputs, mut steps) = (BTreeSet::from([output]), BTreeSet::new());
    for (index, step) in set.steps.iter().enumerate() {
        if step.inputs.iter().any(|input| outputs.contains(input)) && !matches!(step.kind, StepKind::Sql(_)) {
            steps.insert(index);
            outputs.extend(step.component.outputs.start..=step.component.error_output);
        }
    }
    steps
}

fn serial_scripts(set: &Set, output: usize) -> impl Iterator<Item = usize> {
    let is_serial = |&step: &usize| matches!(&set.steps[step].kind, StepKind::Script(script) if script.is_serial());
    reached(set, output).into_iter().filter(is_serial)
}

/// `output` is a source's, whose error output comes next.
fn reaches_serial_script(set: &Set, output: usize) -> bool {
    serial_scripts(set, output).chain(serial_scripts(set, output + 1)).next().is_some()
}

/// The rejects of a source that is read ahead of its set's other rows cannot meet those, or wait for a reference.
fn check_early_rejects(set: &Set, source: &Source) -> Result<()> {
    let is_placed =
        |step: usize| step + 1 == set.steps.len() && set.rowset.iter().any(|rowset| rowset.placing.is_some());
    let meets_others = |&step: &usize| match &set.steps[step].kind {
        StepKind::Lookup(_) => true,
        StepKind::Script(script) => script.is_serial(),
        _ => is_placed(step),
    };
    reached(set, source.component.error_output).into_iter().find(meets_others).map_or(Ok(()), |step| {
        let name = &set.outputs[source.component.error_output].name;
        let cause =
            format!("`{name}` is read in an earlier phase than the set's rows, so this cannot take rows from it");
        Err(set.steps[step].component.at.problem(format!("{cause}; give them a destination of their own")).into())
    })
}

/// A query's result is read by one unit, and other rows by another, so no script can see both in order.
fn check_sole_feeder(set: &Set, result: usize) -> Result<()> {
    let queries = set.steps.iter().filter(|step| matches!(step.kind, StepKind::Sql(_))).map(|step| &step.component);
    let sources = set.sources.iter().filter(|source| !source.is_reference).map(|source| &source.component);
    let rowset = set.rowset.iter().map(|rowset| &rowset.component);
    let others = queries.chain(sources).chain(rowset).flat_map(|other| [other.outputs.start, other.error_output]);
    let shared: BTreeSet<usize> =
        others.filter(|&other| other != result).flat_map(|other| serial_scripts(set, other)).collect();
    serial_scripts(set, result).find(|script| shared.contains(script)).map_or(Ok(()), |script| {
        let cause = "this script must see its rows in order, but only some of them come from a query";
        Err(set.steps[script].component.at.problem(format!("{cause}; join them there, with UNION ALL")).into())
    })
}
