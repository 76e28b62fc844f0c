//! Scans a source's rowsets by recursive descent, and matches sets and destinations with them by position.

use super::all;
use super::fields::Reader;
use super::set::SetDraft;
use super::source::SourceDraft;
use super::tree::{DestinationNode, SourceNode, Trees};
use super::wiring::{Draft, StepDraft};
use crate::{Mode, Name, Place, Placing, Rowset, RowsetPath, Set, StepKind, find_column};

/// A rowset, and what it has been matched with so far. Its parent is an index into the scan.
struct Scanned {
    rowset: Rowset,
    at: Place,
    source: Option<SourceDraft>,
    set: Option<SetDraft>,
}

impl Scanned {
    fn has_own_destinations(&self) -> bool {
        self.set.as_ref().is_some_and(|set| !set.writes.is_empty())
    }
}

impl Reader {
    pub fn bind(
        &mut self,
        trees: Trees,
        drafts: Vec<SetDraft>,
        job_has_errors: bool,
        chapters: Option<&[RowsetPath]>,
    ) -> Option<Vec<Set>> {
        let mut scan = Vec::new();
        scan_source(&trees.source, RowsetPath::new(), None, chapters.unwrap_or_default(), &mut scan);
        let is_known = chapters.is_some() || trees.source.is_flat();
        if is_known {
            self.match_sets(&mut scan, drafts, trees.destination.is_some())?;
            self.match_destination(&mut scan, trees.destination.as_ref())?;
        } else {
            // Unmatched, each set can still be checked by itself.
            let unmatched =
                |set: SetDraft| Scanned { rowset: Rowset::default(), at: set.at, source: None, set: Some(set) };
            scan.extend(drafts.into_iter().map(unmatched));
        }
        let mut names: Vec<String> = scan
            .iter()
            .flat_map(|scanned| &scanned.set)
            .flat_map(|set| &set.name)
            .map(|name| name.text.clone())
            .collect();
        let sets = all(scan.into_iter().map(|Scanned { rowset, at, source, set }| {
            let mut set = set.unwrap_or(SetDraft { at, ..SetDraft::default() });
            if set.name.is_none() {
                let text = if names.contains(&rowset.name) { full_name(&rowset) } else { rowset.name.clone() };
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
    fn match_sets(&mut self, scan: &mut [Scanned], drafts: Vec<SetDraft>, has_destination: bool) -> Option<()> {
        let drawing = format!("The source's rowsets are:\n{}", side_by_side(&draw_source(scan), &[]));
        let names: Vec<String> = scan.iter().map(|scanned| full_name(&scanned.rowset)).collect();
        let is_by_position = drafts.iter().any(|set| set.rowset.is_none());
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
            let is_named_for = |scanned: &Scanned| {
                set.name.as_ref().is_some_and(|name| name.text.eq_ignore_ascii_case(&scanned.rowset.name))
            };
            if let Some(other) = scan.iter().position(is_named_for)
                && set.rowset.is_none()
                && !is_named_for(&scan[index])
            {
                let (taken, other) = (&names[index], &names[other]);
                let cause = format!("by its position this set takes `{taken}`, but it is named like `{other}`");
                return self.refuse(set.at, format!("{cause}; move it, or say which with `rowset`. {drawing}"));
            }
            if let Some(earlier) = &scan[index].set {
                let message = format!("the set on line {} takes `{}` too. {drawing}", earlier.at.line, names[index]);
                return self.refuse(set.at, message);
            }
            (scan[index].set, next) = (Some(set), index + 1);
        }
        match scan.iter().position(|scanned| scanned.set.is_none()).filter(|_| is_by_position && !has_destination) {
            Some(left) => {
                let advice = "add a set for it, or have every set name its `rowset`";
                let message = format!("no set takes `{}`, so its rows would vanish; {advice}. {drawing}", names[left]);
                self.refuse(scan[left].at, message)
            }
            None => Some(()),
        }
    }

    fn match_destination(&mut self, scan: &mut [Scanned], top: Option<&DestinationNode>) -> Option<()> {
        let Some(top) = top else {
            let lacking = scan.iter().flat_map(|scanned| &scanned.set).find(|set| set.writes.is_empty());
            return lacking.map_or(Some(()), |set| {
                self.refuse(set.at, "a set needs `destination` or `destinations`, unless the job has a `destination`")
            });
        };
        let mut drawn = Vec::new();
        draw_destination(top, 0, &mut drawn);
        let drawing = side_by_side(&draw_source(scan), &drawn);
        place(scan, 0, top).map_err(|(at, cause)| self.note(at, format!("{cause}:\n{drawing}"))).ok()
    }

    /// A query makes new rows, which belong to no parent and have no chapters.
    fn check_queries(&mut self, sets: &[Set]) {
        for (index, set) in sets.iter().enumerate() {
            let is_nested = |rowset: &Rowset| rowset.placing.as_ref().is_some_and(|placing| placing.is_nested);
            let mut children = sets.iter().flat_map(|set| &set.rowset).filter(|rowset| rowset.parent == Some(index));
            let is_linked = set.rowset.as_ref().is_some_and(is_nested)
                || children.any(|child| child.mode == Mode::Hierarchical || is_nested(child));
            for step in set.steps.iter().filter(|step| is_linked && matches!(step.kind, StepKind::Sql(_))) {
                self.note(
                    step.component.at,
                    "`sql` makes new rows, so it cannot stand in a set whose rows are nested or have hierarchical \
                     children; write the rows to a file, and query that in a set that comes `after`",
                );
            }
        }
    }
}

fn scan_source(
    node: &SourceNode,
    path: RowsetPath,
    parent: Option<usize>,
    chapters: &[RowsetPath],
    scan: &mut Vec<Scanned>,
) {
    let (index, name, relate) = (scan.len(), node.name.text.clone(), node.relate.clone());
    let rowset = Rowset { name, path: path.clone(), parent, has_source: true, relate, ..Rowset::default() };
    scan.push(Scanned { rowset, at: node.name.at, source: Some(node.source.clone()), set: None });
    scan_chapters(index, chapters, scan);
    for child in &node.children {
        scan_source(child, [&path[..], std::slice::from_ref(&child.name.text)].concat(), Some(index), chapters, scan);
    }
}

fn scan_chapters(parent: usize, chapters: &[RowsetPath], scan: &mut Vec<Scanned>) {
    for path in chapters {
        if let Some((name, _)) = path.split_last().filter(|(_, above)| *above == scan[parent].rowset.path) {
            let rowset = Rowset { name: name.clone(), path: path.clone(), parent: Some(parent), ..Rowset::default() };
            scan.push(Scanned { rowset, at: scan[parent].at, source: None, set: None });
            scan_chapters(scan.len() - 1, chapters, scan);
        }
    }
}

/// Gives a rowset, and those below it, their places in the destination.
fn place(scan: &mut [Scanned], index: usize, node: &DestinationNode) -> Result<(), (Place, String)> {
    let (at, name) = (node.name.at, full_name(&scan[index].rowset));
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
        let is_namesake = |other: usize| scan[other].rowset.name.eq_ignore_ascii_case(&node.name.text);
        if !is_namesake(child) && (0..scan.len()).any(is_namesake) {
            let cause = "rowsets are matched by position, and the source has";
            return Err((node.name.at, format!("{cause} `{}` in another place", node.name.text)));
        }
        place(scan, child, node)?;
    }
    Ok(())
}

/// As `rowset` takes it.
fn full_name(rowset: &Rowset) -> String {
    if rowset.path.is_empty() { rowset.name.clone() } else { rowset.path.join(".") }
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
