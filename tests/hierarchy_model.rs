//! Random trees of rowsets against a model that recurses a row at a time.

use std::fmt::Write;

use rand::prelude::*;
use serde_json::{Map, Value, json};

use crate::harness::{Cluster, Sandbox};

#[derive(Clone)]
struct Row {
    id: u64,
    /// What its children refer to, and what it refers to.
    key: [Option<u64>; 2],
    parent_key: [Option<u64>; 2],
    /// By rowset, for those that are chapters of its file.
    chapters: Vec<(usize, Option<Vec<Row>>)>,
}

/// Rowsets are numbered by recursive descent.
#[derive(Default)]
struct Rowset {
    parent: Option<usize>,
    /// Set if it has a file of its own.
    rows: Option<Vec<Row>>,
    key_length: usize,
    is_hierarchical: bool,
    /// Its set drops the rows whose ids are multiples of the first, and rejects those of the second.
    drops: u64,
    rejects: u64,
}

struct Tree {
    rowsets: Vec<Rowset>,
    is_nested: bool,
    ids: u64,
}

#[derive(Debug, Default, PartialEq)]
struct Results {
    /// For each file.
    rows: Vec<Vec<Value>>,
    /// Each reject's set, code and id.
    rejects: Vec<(String, u64, u64)>,
}

impl Tree {
    fn random(random: &mut StdRng, is_nested: bool) -> Self {
        let mut tree = Self { rowsets: Vec::new(), is_nested, ids: 0 };
        let one_mode = (is_nested || random.random_bool(0.5)).then(|| random.random_bool(0.5));
        tree.grow(random, None, true, one_mode, 0);
        for rowset in 0..tree.rowsets.len() {
            if tree.rowsets[rowset].rows.is_some() {
                let count = random.random_range(1..25);
                tree.rowsets[rowset].rows =
                    Some((0..count).map(|index| tree.row(random, rowset, index == 0)).collect());
            }
        }
        // A join takes a shortcut when the top rowset's keys are distinct, and few enough for the memory.
        if random.random_bool(0.6) {
            let keys = (0..).map(|value| value * 5 % 29);
            tree.rowsets[0]
                .rows
                .iter_mut()
                .flatten()
                .zip(keys)
                .for_each(|(row, key)| row.key[0] = row.key[0].map(|_| key));
        }
        tree
    }

    fn grow(&mut self, random: &mut StdRng, parent: Option<usize>, has_file: bool, mode: Option<bool>, depth: usize) {
        let (own, mut sometimes) =
            (self.rowsets.len(), || if random.random_bool(0.5) { random.random_range(3..9) } else { 9999 });
        let (drops, rejects, key_length) = (sometimes(), sometimes(), random.random_range(1..=2));
        let is_hierarchical = mode.unwrap_or_else(|| random.random_bool(0.5));
        self.rowsets.push(Rowset {
            parent,
            rows: has_file.then(Vec::new),
            key_length,
            is_hierarchical,
            drops,
            rejects,
        });
        let count = if depth == 3 { 0 } else { random.random_range(usize::from(depth == 0)..=2) };
        let chapters = if has_file { random.random_range(0..=count) } else { count };
        for child in 0..count {
            if self.rowsets.len() < 7 {
                self.grow(random, Some(own), child >= chapters, mode, depth + 1);
            }
        }
    }

    /// A `full` row shows all the file's columns.
    fn row(&mut self, random: &mut StdRng, rowset: usize, is_full: bool) -> Row {
        self.ids += 1;
        let (id, mut key) = (self.ids, || {
            [6, 2].map(|values| (is_full || random.random_bool(0.85)).then(|| random.random_range(0..values)))
        });
        let mut row = Row { id, key: key(), parent_key: key(), chapters: Vec::new() };
        for child in
            self.children(rowset).into_iter().filter(|&child| self.rowsets[child].rows.is_none()).collect::<Vec<_>>()
        {
            let count = (is_full || random.random_bool(0.85)).then(|| random.random_range(usize::from(is_full)..4));
            row.chapters
                .push((child, count.map(|count| (0..count).map(|_| self.row(random, child, is_full)).collect())));
        }
        row
    }

    fn children(&self, rowset: usize) -> Vec<usize> {
        (0..self.rowsets.len()).filter(|&child| self.rowsets[child].parent == Some(rowset)).collect()
    }

    /// The rows that a parent's chapter refers to. `None` if the chapter is NULL.
    fn chapter<'a>(&'a self, rowset: usize, parent: &'a Row) -> Option<Vec<&'a Row>> {
        let Rowset { rows, key_length, .. } = &self.rowsets[rowset];
        let relates = |row: &&Row| {
            (0..*key_length).all(|part| parent.key[part].is_some() && parent.key[part] == row.parent_key[part])
        };
        match rows {
            Some(rows) => Some(rows.iter().filter(relates).collect()),
            None => parent.chapters.iter().find(|(of, _)| *of == rowset)?.1.as_ref().map(|rows| rows.iter().collect()),
        }
    }

    fn all_rows(&self, rowset: usize) -> Vec<&Row> {
        match &self.rowsets[rowset] {
            Rowset { rows: Some(rows), .. } => rows.iter().collect(),
            Rowset { parent, .. } => self
                .all_rows(parent.unwrap())
                .into_iter()
                .flat_map(|parent| self.chapter(rowset, parent))
                .flatten()
                .collect(),
        }
    }

    fn sees_parent(&self, rowset: usize) -> bool {
        rowset > 0 && self.rowsets[rowset].is_hierarchical
    }

    /// What a set makes of a row, if anything.
    fn copy(
        &self,
        rowset: usize,
        row: &Row,
        parent: Option<&Row>,
        results: &mut Results,
    ) -> Option<Map<String, Value>> {
        if row.id.is_multiple_of(self.rowsets[rowset].drops) {
            return None;
        }
        if row.id.is_multiple_of(self.rowsets[rowset].rejects) {
            results.rejects.push((format!("r{rowset}"), 8, row.id));
            return None;
        }
        json!({"id": row.id, "above": parent.filter(|_| self.sees_parent(rowset)).map_or(0, |parent| parent.id)})
            .as_object()
            .cloned()
    }

    /// Fills the flat files of a rowset and those below it, given the parents that were copied.
    fn flatten(&self, rowset: usize, parents: &[&Row], results: &mut Results) {
        let rows: Vec<(&Row, Option<&Row>)> = match self.sees_parent(rowset) {
            true => (parents.iter())
                .flat_map(|&parent| {
                    self.chapter(rowset, parent).into_iter().flatten().map(move |row| (row, Some(parent)))
                })
                .collect(),
            false => self.all_rows(rowset).into_iter().map(|row| (row, None)).collect(),
        };
        let (copied, written): (Vec<&Row>, Vec<Value>) = rows
            .into_iter()
            .filter_map(|(row, parent)| Some((row, Value::from(self.copy(rowset, row, parent, results)?))))
            .unzip();
        results.rows.push(written);
        self.children(rowset).into_iter().for_each(|child| self.flatten(child, &copied, results));
    }

    fn nest(
        &self,
        rowset: usize,
        row: &Row,
        parent: Option<&Row>,
        placed: &mut Vec<u64>,
        results: &mut Results,
    ) -> Option<Value> {
        let mut object = self.copy(rowset, row, parent, results)?;
        placed.push(row.id);
        for child in self.children(rowset) {
            let has = |parent: &&Row, item: &Row| {
                self.chapter(child, parent).into_iter().flatten().any(|found| found.id == item.id)
            };
            let is_here = |item: &&Row| {
                self.sees_parent(child)
                    || self.all_rows(rowset).into_iter().find(|parent| has(parent, item)).unwrap().id == row.id
            };
            let items = self.chapter(child, row).map(|items| {
                items
                    .into_iter()
                    .filter(is_here)
                    .filter_map(|item| self.nest(child, item, Some(row), placed, results))
                    .collect::<Value>()
            });
            object.insert(format!("r{child}"), items.into());
        }
        Some(object.into())
    }

    fn expected(&self) -> Results {
        let mut results = Results::default();
        if self.is_nested {
            let mut placed = Vec::new();
            let rows = self
                .all_rows(0)
                .into_iter()
                .filter_map(|row| self.nest(0, row, None, &mut placed, &mut results))
                .collect();
            results.rows.push(rows);
            for rowset in (1..self.rowsets.len()).filter(|&rowset| !self.sees_parent(rowset)) {
                let is_seen =
                    |row: &&Row| placed.contains(&row.id) || results.rejects.iter().any(|reject| reject.2 == row.id);
                for row in self.all_rows(rowset).into_iter().filter(|row| !is_seen(row)).collect::<Vec<_>>() {
                    if self.copy(rowset, row, None, &mut results).is_some() {
                        results.rejects.push((format!("r{rowset}"), 13, row.id));
                    }
                }
            }
        } else {
            self.flatten(0, &[], &mut results);
        }
        self.comparable(results)
    }

    /// Under a hierarchical parent, a flattened chapter's rows are in the order of their first appearance.
    fn comparable(&self, mut results: Results) -> Results {
        if self.rowsets.iter().any(|rowset| rowset.is_hierarchical != self.rowsets[0].is_hierarchical) {
            results.rows.iter_mut().for_each(|rows| rows.sort_by_key(Value::to_string));
        }
        results.rejects.sort();
        results
    }

    fn stored(row: &Row) -> Value {
        let mut object =
            json!({"id": row.id, "a": row.key[0], "b": row.key[1], "pa": row.parent_key[0], "pb": row.parent_key[1]});
        for (rowset, rows) in &row.chapters {
            object[format!("r{rowset}")] =
                rows.as_ref().map(|rows| rows.iter().map(Self::stored).collect::<Value>()).into();
        }
        object
    }

    /// Writes a rowset's file and those below it, and returns their part of the job.
    fn source(&self, rowset: usize, sandbox: &Sandbox) -> Value {
        let Rowset { rows, key_length, .. } = &self.rowsets[rowset];
        let rows = rows.as_ref().unwrap();
        let is_csv = rows[0].chapters.is_empty() && rowset.is_multiple_of(2);
        let file = format!("r{rowset}.{}", if is_csv { "csv" } else { "jsonl" });
        let mut text = if is_csv { "id,a,b,pa,pb\n" } else { "" }.to_owned();
        for row in rows.iter().map(Self::stored) {
            let fields: Vec<String> =
                row.as_object().unwrap().values().map(|value| value.to_string().replace("null", "")).collect();
            writeln!(text, "{}", if is_csv { fields.join(",") } else { row.to_string() }).unwrap();
        }
        sandbox.write(&file, text);
        let related = self.children(rowset).into_iter().filter(|&child| self.rowsets[child].rows.is_some());
        let mut source =
            json!({"file": file, "children": related.map(|child| self.source(child, sandbox)).collect::<Value>()});
        if rowset > 0 {
            source["relate"] = if *key_length == 1 { json!({"a": "pa"}) } else { json!({"a": "pa", "b": "pb"}) };
        }
        source
    }

    fn run(&self, sandbox: &Sandbox, command: &str) -> Results {
        let set = |(index, rowset): (usize, &Rowset)| {
            let above = if self.sees_parent(index) { "parent.id" } else { "0" };
            let mut set = json!({"mode": if rowset.is_hierarchical { "hierarchical" } else { "flattened" }, "steps": [
                {"filter": format!("id % {} <> 0", rowset.drops)},
                {"derive": {"above": above, "risk": format!("1 / (id % {})", rowset.rejects)}},
                {"select": ["id", "above"]},
            ]});
            if !self.is_nested {
                set["destination"] = json!({"file": format!("out/{index}.jsonl")});
            }
            set
        };
        let sets: Value = self.rowsets.iter().enumerate().map(set).collect();
        let mut job = json!({"source": self.source(0, sandbox), "sets": sets, "errors": {"file": "out/rejects.jsonl"}, "max_errors": "unlimited"});
        if self.is_nested {
            job["destination"] = json!({"file": "out/0.jsonl"});
        }
        sandbox.write("job.yaml", serde_json::to_string_pretty(&job).unwrap());
        let report = sandbox.rowpump(&format!("{command} job.yaml --json")).ok().json();
        for set in report["sets"].as_array().unwrap() {
            let written = set["written"].as_object().unwrap().values().chain([&set["errors"], &set["dropped"]]);
            assert_eq!(set["read"], written.map(|rows| rows.as_u64().unwrap()).sum::<u64>(), "{set}");
        }
        let lines = |file: &str| -> Vec<Value> {
            sandbox.read(&format!("out/{file}.jsonl")).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
        };
        let reject = |reject: &Value| {
            let row: Value = serde_json::from_str(reject["row"].as_str().unwrap()).unwrap();
            (
                reject["set"].as_str().unwrap().into(),
                reject["error_code"].as_u64().unwrap(),
                row["id"].as_u64().unwrap(),
            )
        };
        let files = if self.is_nested { 1 } else { self.rowsets.len() };
        self.comparable(Results {
            rows: (0..files).map(|file| lines(&file.to_string())).collect(),
            rejects: lines("rejects").iter().map(reject).collect(),
        })
    }
}

fn agrees(seeds: std::ops::Range<u64>, is_nested: bool) {
    for seed in seeds {
        let mut random = StdRng::seed_from_u64(seed);
        let tree = Tree::random(&mut random, is_nested);
        let resources = ["", "--split-size 150", "--split-size 400 --memory 8KB"].choose(&mut random).unwrap();
        assert_eq!(tree.run(&Sandbox::new(), &format!("run {resources}")), tree.expected(), "seed {seed}");
    }
}

#[test]
fn flat_destinations_agree_with_the_model() {
    agrees(0..70, false);
}

#[test]
fn nested_destinations_agree_with_the_model() {
    agrees(70..140, true);
}

#[test]
fn a_cluster_agrees_with_the_model() {
    let cluster = Cluster::start(&["w1 --split-size 300", "w2 --split-size 300", "w3 --split-size 300"]);
    for seed in 140..156 {
        let tree = Tree::random(&mut StdRng::seed_from_u64(seed), seed % 2 == 0);
        assert_eq!(tree.run(&cluster, "submit"), tree.expected(), "seed {seed}");
    }
}
