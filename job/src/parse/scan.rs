//! Finds a source's rowsets by recursive descent.

use super::set::SetDraft;
use super::source::SourceDraft;
use super::tree::{SourceNode, Trees};
use crate::{Chapter, Holds, Place, Rowset, RowsetPath};

/// A rowset, and what it has been matched with so far. Its parent is an index into the scan.
#[derive(Default)]
pub struct Scanned {
    pub rowset: Rowset,
    pub at: Place,
    pub source: Option<SourceDraft>,
    pub set: Option<SetDraft>,
}

impl Scanned {
    pub fn has_own_destinations(&self) -> bool {
        self.set.as_ref().is_some_and(|set| !set.writes.is_empty())
    }

    /// As `rowset` takes it.
    pub fn full_name(&self) -> String {
        if self.rowset.path.is_empty() { self.rowset.name.clone() } else { self.rowset.path.join(".") }
    }
}

/// On a day without children, only the job can tell a chapter from any other column that has no values. One is
/// taken for a chapter if the job names it, or if it holds lists and the job expects more rowsets.
pub fn rowsets(trees: &Trees, sets: &[SetDraft], chapters: &[Chapter]) -> Vec<Scanned> {
    let destinations = trees.destination.as_ref().map(|top| top.all()).unwrap_or_default();
    let paths: Vec<RowsetPath> = sets
        .iter()
        .flat_map(|set| &set.rowset)
        .map(|named| named.text.split('.').map(String::from).collect())
        .collect();
    let of_destinations = destinations.iter().skip(1).map(|node| node.name.text.as_str());
    let names = sets.iter().skip(1).flat_map(SetDraft::names).chain(of_destinations);
    let names: Vec<&str> = names.chain(paths.iter().flatten().map(String::as_str)).collect();
    let by_position = if paths.is_empty() { sets.len() } else { 0 };
    let scan = |least: Holds| {
        let is_named = |chapter: &Chapter| {
            names.iter().any(|name| chapter.path.last().is_some_and(|own| own.eq_ignore_ascii_case(name)))
        };
        let chosen =
            chapters.iter().filter(|chapter| [Holds::Rows, least].contains(&chapter.holds) || is_named(chapter));
        let mut scanner = Scanner { chapters: chosen.collect(), paths: &paths, scan: Vec::new() };
        scanner.descend(&trees.source.name.text, Some(&trees.source), None, false);
        scanner.scan
    };
    let expected = by_position.max(destinations.len());
    let mut scan =
        Some(scan(Holds::Rows)).filter(|scan| scan.len() >= expected).unwrap_or_else(|| scan(Holds::EmptyLists));
    // Sets that are left over must be for what lies below the one chapter that has no rows to show it.
    let empty: Vec<usize> = (0..scan.len()).filter(|&index| scan[index].rowset.is_empty).collect();
    if let [only] = empty[..] {
        for _ in scan.len()..by_position {
            let above = &scan[only];
            let path = [&above.rowset.path[..], &[format!("set_{}", scan.len() + 1)]].concat();
            let rowset = Rowset { name: path.join("."), path, parent: Some(only), is_empty: true, ..Rowset::default() };
            let below = Scanned { rowset, at: above.at, ..Scanned::default() };
            scan.iter_mut()
                .flat_map(|later| &mut later.rowset.parent)
                .filter(|parent| **parent > only)
                .for_each(|parent| *parent += 1);
            scan.insert(only + 1, below);
        }
    }
    scan
}

struct Scanner<'a> {
    chapters: Vec<&'a Chapter>,
    /// Those that sets name.
    paths: &'a [RowsetPath],
    scan: Vec<Scanned>,
}

impl Scanner<'_> {
    /// The chapters that the job lists come first, then the file's others, and then related sources.
    fn descend(&mut self, name: &str, node: Option<&SourceNode>, parent: Option<usize>, is_empty: bool) {
        let (own, above) = (self.scan.len(), parent.map(|parent| &self.scan[parent]));
        let path = above.map_or_else(Vec::new, |above| [&above.rowset.path[..], &[name.into()]].concat());
        let at = node.map(|node| node.name.at).or(above.map(|above| above.at)).unwrap_or_default();
        let (source, relate) = node.map(|node| (node.source.clone(), node.relate.clone())).unwrap_or_default();
        let rowset = Rowset {
            name: name.into(),
            path: path.clone(),
            parent,
            has_source: source.is_some(),
            is_listed: node.is_some(),
            is_empty,
            relate,
            ..Rowset::default()
        };
        self.scan.push(Scanned { rowset, at, source, set: None });

        let below = |found: &RowsetPath| found.get(path.len()).filter(|_| found.starts_with(&path)).cloned();
        let of_file = self.chapters.iter().filter(|chapter| chapter.path.len() == path.len() + 1);
        let of_file = of_file.filter_map(|chapter| Some((below(&chapter.path)?, chapter.holds != Holds::Rows)));
        let unseen = self.paths.iter().filter(|_| is_empty).filter_map(|named| Some((below(named)?, true)));
        let mut found: Vec<(String, bool)> = of_file.chain(unseen).collect();
        found.dedup();
        let (listed, related): (Vec<_>, Vec<_>) =
            node.iter().flat_map(|node| &node.children).partition(|child| child.source.is_none());
        found.retain(|(name, is_empty)| !is_empty || related.iter().all(|child| child.name.text != *name));
        for child in listed {
            let own_chapter = found.extract_if(.., |(name, _)| name.eq_ignore_ascii_case(&child.name.text)).next();
            let (name, is_empty) = own_chapter.unwrap_or((child.name.text.clone(), true));
            self.descend(&name, Some(child), Some(own), is_empty);
        }
        found.into_iter().for_each(|(name, is_empty)| self.descend(&name, None, Some(own), is_empty));
        related.into_iter().for_each(|child| self.descend(&child.name.text, Some(child), Some(own), false));
    }
}
