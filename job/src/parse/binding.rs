//! Matches sets and destinations with a source's rowsets, by position.

use super::all;
use super::fields::Reader;
use super::scan::{self, Scanned};
use super::set::SetDraft;
use super::tree::{DestinationNode, Trees};
use super::wiring::{Draft, StepDraft};
use crate::{Chapter, Mode, Name, Place, Placing, Rowset, Set, StepKind, find_column};

const ON_NESTED_FILES: &str = "\nA chapter is a column that always holds lists of objects. If its first rows may come late, \
                               or not at all, list it under the source's `children`, as `{name: …}`.";

impl Reader {
    pub fn bind(
        &mut self,
        trees: Trees,
        drafts: Vec<SetDraft>,
        job_has_errors: bool,
        chapters: Option<&[Chapter]>,
    ) -> Option<Vec<Set>> {
        let mut scan = scan::rowsets(&trees, &drafts, chapters.unwrap_or_default());
        let is_known = chapters.is_some() || trees.source.is_flat();
        if is_known {
            let hint = if trees.source.is_flat() { "" } else { ON_NESTED_FILES };
            self.match_sets(&mut scan, drafts, trees.destination.is_some(), hint)?;
            self.match_destination(&mut scan, trees.destination.as_ref(), hint)?;
        } else {
            // Unmatched, each set can still be checked by itself.
            scan.extend(drafts.into_iter().map(|set| Scanned { at: set.at, set: Some(set), ..Scanned::default() }));
        }
        let named = scan.iter().flat_map(|scanned| &scanned.set).flat_map(|set| &set.name);
        let mut names: Vec<String> = named.map(|name| name.text.clone()).chain([String::new()]).collect();
        let sets = all(scan.into_iter().enumerate().map(|(index, scanned)| {
            let choices = [scanned.rowset.name.clone(), scanned.full_name()];
            let Scanned { rowset, at, source, set } = scanned;
            let mut set = set.unwrap_or(SetDraft { at, ..SetDraft::default() });
            if set.name.is_none() {
                let numbered = (index + 1..).map(|number| format!("set_{number}"));
                let text = choices.into_iter().chain(numbered).find(|name| !names.contains(name))?;
                names.push(text.clone());
                set.name = Some(Name { text, at });
            }
            set.sources.extend(source);
            let rowset = Rowset { mode: set.mode.unwrap_or(trees.mode), ..rowset };
            // Where a source's rejects go depends on its set.
            self.wire(set, Some(rowset), job_has_errors || !is_known)
        }))?;
        self.check_queries(&sets);
        Some(sets)
    }

    /// A set that names no rowset takes the one after the previous set's.
    fn match_sets(
        &mut self,
        scan: &mut [Scanned],
        drafts: Vec<SetDraft>,
        has_destination: bool,
        hint: &str,
    ) -> Option<()> {
        let drawing = format!("The source's rowsets are:\n{}{hint}", side_by_side(&draw_source(scan), &[]));
        let names: Vec<String> = scan.iter().map(Scanned::full_name).collect();
        if let Some(twin) = (1..scan.len()).find(|&index| names[1..index].contains(&names[index])) {
            return self.refuse(scan[twin].at, format!("two rowsets are named `{}`. {drawing}", names[twin]));
        }
        // With too few sets, a day on which one chapter is missing would move them on to its siblings.
        let could_shift = scan.iter().skip(1).any(|scanned| scanned.source.is_none())
            && (1..scan.len()).any(|index| scan[index].rowset.parent != Some(index - 1))
            && drafts.iter().skip(1).any(|set| set.rowset.is_none());
        let needs_all = could_shift || (!has_destination && drafts.iter().any(|set| set.rowset.is_none()));
        let mut next = 0;
        for set in drafts {
            let index = match &set.rowset {
                Some(wanted) => {
                    let below_top = wanted.text.strip_prefix(&format!("{}.", names[0])).unwrap_or(&wanted.text);
                    let found = find_column(&wanted.text, &names).or_else(|_| find_column(below_top, &names));
                    let missing = format!("the source has no rowset `{}`. {drawing}", wanted.text);
                    found.ok().or_else(|| self.refuse(wanted.at, missing))?
                }
                None if next == scan.len() => {
                    return self.refuse(set.at, format!("no rowset is left for this set. {drawing}"));
                }
                None => next,
            };
            if let Some(other) =
                namesake(scan, index, &set.names().collect::<Vec<_>>()).filter(|_| set.rowset.is_none())
            {
                let (taken, other) = (&names[index], &names[other]);
                let cause = format!(
                    "by its position this set takes `{taken}`, but it or its destination is named like `{other}`"
                );
                return self.refuse(set.at, format!("{cause}; move it, or say which with `rowset`. {drawing}"));
            }
            if let Some(earlier) = &scan[index].set {
                let message = format!("the set on line {} takes `{}` too. {drawing}", earlier.at.line, names[index]);
                return self.refuse(set.at, message);
            }
            (scan[index].set, next) = (Some(set), index + 1);
        }
        match scan.iter().position(|scanned| scanned.set.is_none()).filter(|_| needs_all) {
            Some(left) => {
                let advice = "add a set for it, or have every set name its `rowset`";
                let message = format!("no set takes `{}`; {advice}. {drawing}", names[left]);
                self.refuse(scan[left].at, message)
            }
            None => Some(()),
        }
    }

    fn match_destination(&mut self, scan: &mut [Scanned], top: Option<&DestinationNode>, hint: &str) -> Option<()> {
        let Some(top) = top else {
            let lacking = scan.iter().flat_map(|scanned| &scanned.set).find(|set| set.writes.is_empty());
            return lacking.map_or(Some(()), |set| {
                self.refuse(set.at, "a set needs `destination` or `destinations`, unless the job has a `destination`")
            });
        };
        let mut drawn = Vec::new();
        draw_destination(top, 0, &mut drawn);
        let drawing = side_by_side(&draw_source(scan), &drawn);
        place(scan, 0, top).map_err(|(at, cause)| self.note(at, format!("{cause}:\n{drawing}{hint}"))).ok()
    }

    /// A query makes new rows, which belong to no parent and have no chapters.
    fn check_queries(&mut self, sets: &[Set]) {
        for (index, set) in sets.iter().enumerate() {
            let is_tied = |rowset: &Rowset| rowset.placing.iter().any(|to| to.is_nested || !to.relate.is_empty());
            let mut children = sets.iter().flat_map(|set| &set.rowset).filter(|rowset| rowset.parent == Some(index));
            let is_linked = set.rowset.as_ref().is_some_and(is_tied)
                || children.any(|child| child.mode == Mode::Hierarchical || is_tied(child));
            for step in set.steps.iter().filter(|step| is_linked && matches!(step.kind, StepKind::Sql(_))) {
                self.note(
                    step.component.at,
                    "`sql` makes new rows, so it cannot stand in a set whose rows are tied to their parents or their \
                     children; write the rows to a file, and query that in a set that comes `after`",
                );
            }
        }
    }
}

/// Gives a rowset, and those below it, their places in the destination.
fn place(scan: &mut [Scanned], index: usize, node: &DestinationNode) -> Result<(), (Place, String)> {
    let (at, name) = (node.name.at, scan[index].full_name());
    if !scan[index].has_own_destinations() {
        let needs_parent = node.is_nested || !node.relate.is_empty();
        if needs_parent && scan[index].rowset.parent.is_some_and(|parent| scan[parent].rowset.placing.is_none()) {
            return Err((at, format!("`{name}` has no place here, since its parent's set writes elsewhere")));
        }
        let Scanned { rowset, set, .. } = &mut scan[index];
        let name = if node.name.text.is_empty() { &rowset.name } else { &node.name.text }.clone();
        let kind = if node.is_nested { StepKind::Nest(node.destination) } else { StepKind::Write(node.destination) };
        let draft = Draft { default_name: name.clone(), ..node.draft.clone() };
        set.get_or_insert_with(|| SetDraft { at, ..SetDraft::default() }).writes =
            vec![StepDraft { draft, kind, reference: None }];
        rowset.placing = Some(Placing { name, is_nested: node.is_nested, relate: node.relate.clone() });
    } else if !node.is_nested {
        return Err((at, format!("nothing would be written here, since the set of `{name}` has its own destinations")));
    }

    let children: Vec<usize> = (index..scan.len()).filter(|&child| scan[child].rowset.parent == Some(index)).collect();
    if scan[index].rowset.is_empty {
        return Ok(());
    }
    let different = (at, "the source and the destination are trees of different shapes".to_owned());
    let Some(nodes) = &node.children else {
        let chapter = node.any_chapter();
        return children.into_iter().try_for_each(|child| match node.can_nest || scan[child].has_own_destinations() {
            true => place(scan, child, &chapter),
            false => Err(different.clone()),
        });
    };
    if nodes.len() != children.len() {
        return Err(different);
    }
    for (&child, node) in children.iter().zip(nodes) {
        if let Some(other) = namesake(scan, child, &[&node.name.text]) {
            let cause = "rowsets are matched by position, and the source has";
            return Err((node.name.at, format!("{cause} `{}` in another place", scan[other].rowset.name)));
        }
        place(scan, child, node)?;
    }
    Ok(())
}

/// Another rowset that some names speak of, if none speaks of this one. Between siblings a word is enough.
fn namesake(scan: &[Scanned], own: usize, names: &[&str]) -> Option<usize> {
    let words =
        |text: &str| format!(" {} ", text.to_lowercase().replace(|letter: char| !letter.is_alphanumeric(), " "));
    let is_spoken_of = |&other: &usize| {
        let (rowset, is_sibling) =
            (words(&scan[other].rowset.name), scan[other].rowset.parent == scan[own].rowset.parent);
        names
            .iter()
            .map(|name| words(name))
            .any(|name| if is_sibling { name.contains(&rowset) } else { name == rowset })
    };
    // The top rowset has only its file's name, which may as well be that of its one chapter.
    (1..scan.len()).find(is_spoken_of).filter(|_| !is_spoken_of(&own))
}

fn draw_source(scan: &[Scanned]) -> Vec<String> {
    scan.iter().map(|Scanned { rowset, .. }| format!("{}{}", "  ".repeat(rowset.path.len()), rowset.name)).collect()
}

fn draw_destination(node: &DestinationNode, depth: usize, lines: &mut Vec<String>) {
    let name = if node.name.text.is_empty() { "(a chapter)" } else { &node.name.text };
    lines.push(format!("{}{name}", "  ".repeat(depth)));
    node.children.iter().flatten().for_each(|child| draw_destination(child, depth + 1, lines));
}

/// With headings, if there are two trees.
fn side_by_side(source: &[String], destination: &[String]) -> String {
    let width = source.iter().map(|line| line.chars().count()).fold("SOURCE".len(), usize::max);
    let cell = |lines: &[String], row: usize| lines.get(row).cloned().unwrap_or_default();
    let headings = (!destination.is_empty()).then(|| ("SOURCE".to_owned(), "DESTINATION".to_owned()));
    let rows = (0..source.len().max(destination.len())).map(|row| (cell(source, row), cell(destination, row)));
    let lines = headings.into_iter().chain(rows).map(|(left, right)| format!("    {left:width$}    {right}"));
    lines.map(|line| line.trim_end().to_owned()).collect::<Vec<_>>().join("\n")
}
