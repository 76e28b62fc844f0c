//! Random jobs against a model that takes one row at a time.

use std::collections::BTreeMap;
use std::fmt::Write;

use rand::prelude::*;

use crate::harness::Sandbox;

const CASES: u64 = 120;

#[derive(Clone, Copy, PartialEq, Debug)]
enum Disposition {
    Fail,
    Redirect,
    Ignore,
}

/// As the file has it.
struct Written {
    id: usize,
    line: usize,
    operation: &'static str,
    a: &'static str,
    b: Option<i64>,
}

/// Its SQL, and what it gives for `a` and `b`: an error, NULL or a truth.
type Condition = (&'static str, fn(Option<i64>, Option<i64>) -> Result<Option<bool>, ()>);

const CONDITIONS: [Condition; 7] = [
    ("a > 2", |a, _| Ok(a.map(|a| a > 2))),
    ("a <> 4", |a, _| Ok(a.map(|a| a != 4))),
    ("b = 0", |_, b| Ok(b.map(|b| b == 0))),
    ("a IS NULL", |a, _| Ok(Some(a.is_none()))),
    ("a < b", |a, b| Ok(a.zip(b).map(|(a, b)| a < b))),
    ("a / b >= 1", |a, b| a.zip(b).map(|(a, b)| a.checked_div(b).map(|ratio| ratio >= 1).ok_or(())).transpose()),
    ("a / b = 0", |a, b| a.zip(b).map(|(a, b)| a.checked_div(b).map(|ratio| ratio == 0).ok_or(())).transpose()),
];

struct Case {
    rows: Vec<Written>,
    /// Each output's group and condition.
    outputs: Vec<(u64, Option<Condition>)>,
    null_is_error: bool,
    on_source_error: Disposition,
    on_truncation: Disposition,
    on_split_error: Disposition,
    on_operation_error: Disposition,
    window: (usize, usize),
}

#[derive(Default, Debug, PartialEq)]
struct Results {
    /// The ids on each output.
    outputs: BTreeMap<String, Vec<usize>>,
    /// Each reject's step, code and line.
    rejects: Vec<(String, u32, usize)>,
    read: u64,
    dropped: u64,
}

impl Case {
    fn random(random: &mut StdRng) -> (Self, String) {
        let mut text = String::from("id,__$operation,a,b,note\n");
        let rows = (1..=random.random_range(0..40)).map(|id| {
            let operation = *["1", "2", "3", "4", "5", "1", "2", "4", "0", "6", ""].choose(random).unwrap();
            let a = *["0", "1", "2", "3", "4", "5", "", "", "x", "3.5"].choose(random).unwrap();
            let b = random.random_bool(0.85).then(|| random.random_range(0..4));
            let note =
                *["", "plain", "\"a,b\"", "\"7,2,1,1,row\n8,2,1,1,\"\"row\"\"\n\"", "5\" pipe"].choose(random).unwrap();
            let line = text.matches('\n').count() + 1;
            writeln!(text, "{id},{operation},{a},{},{note}", b.map(|b| b.to_string()).unwrap_or_default()).unwrap();
            Written { id, line, operation, a, b }
        });
        let rows: Vec<_> = rows.collect();
        let groups: Vec<u64> = (0..random.random_range(1..7)).map(|_| random.random_range(0..3)).collect();
        let outputs = groups.iter().enumerate().map(|(index, &group)| {
            (group, (group != 0 && groups[index + 1..].contains(&group)).then(|| *CONDITIONS.choose(random).unwrap()))
        });
        let outputs = outputs.collect();
        let mut disposition = || {
            [Disposition::Fail, Disposition::Redirect, Disposition::Ignore]
                [[1, 1, 1, 1, 1, 1, 1, 2, 2, 2, 2, 0][random.random_range(0..12)]]
        };
        let [on_source_error, on_truncation, on_split_error, on_operation_error] = [(); 4].map(|()| disposition());
        let first = random.random_range(1..15);
        let window = if random.random_bool(0.3) { (first, first + random.random_range(0..25)) } else { (1, 1000) };
        (
            Self {
                rows,
                outputs,
                null_is_error: random.random_bool(0.3),
                on_source_error,
                on_truncation,
                on_split_error,
                on_operation_error,
                window,
            },
            text,
        )
    }

    fn output_names(&self) -> impl Iterator<Item = String> {
        (0..self.outputs.len())
            .map(|index| format!("route.o{index}"))
            .chain(["insert", "update", "delete"].map(|name| format!("changes.{name}")))
    }

    fn job(&self) -> String {
        let word = |disposition: Disposition| format!("{disposition:?}").to_lowercase();
        let window = if self.window == (1, 1000) {
            String::new()
        } else {
            format!("first_row: {}, last_row: {}", self.window.0, self.window.1)
        };
        let cases = self.outputs.iter().enumerate().map(|(index, (group, when))| {
            format!(
                "{{output: o{index}, group: {group}, {}}}",
                when.map(|(sql, _)| format!("when: {sql}")).unwrap_or_default()
            )
        });
        let destinations = self.output_names().map(|name| format!("{{from: {name}, file: out/{name}.csv}}"));
        format!(
            "source: {{file: in.csv, columns: {{a: integer, b: integer}}, on_error: {}, on_truncation: {}, {window}}}
steps:
  - {{name: route, split: [{}], on_error: {}, on_null: {}}}
  - {{name: changes, from: source, cdc_split: {{}}, on_error: {}}}
destinations: [{}]
errors: {{file: out/rejects.csv}}
max_errors: unlimited",
            word(self.on_source_error),
            word(self.on_truncation),
            cases.collect::<Vec<_>>().join(", "),
            word(self.on_split_error),
            if self.null_is_error { "error" } else { "false" },
            word(self.on_operation_error),
            destinations.collect::<Vec<_>>().join(", ")
        )
    }

    /// `None` if the job fails.
    fn model(&self) -> Option<Results> {
        let mut results =
            Results { outputs: self.output_names().map(|name| (name, Vec::new())).collect(), ..Results::default() };
        for row in self.rows.iter().filter(|row| (self.window.0..=self.window.1).contains(&row.id)) {
            results.read += 1;
            let mut is_rejected = |step: &str, code: u32, disposition: Disposition| {
                results.rejects.extend((disposition == Disposition::Redirect).then(|| (step.into(), code, row.line)));
                (disposition != Disposition::Fail).then_some(disposition == Disposition::Redirect)
            };
            let a = match row.a {
                "x" if is_rejected("source", 2, self.on_source_error)? => continue,
                "3.5" if is_rejected("source", 3, self.on_truncation)? => continue,
                "3.5" => Some(3),
                other => other.parse().ok(),
            };
            let (mut taken, mut decided) = (Vec::new(), Vec::new());
            for (index, (group, when)) in self.outputs.iter().enumerate() {
                if *group != 0 && decided.contains(group) {
                    continue;
                }
                let truth = when.map_or(Ok(Some(true)), |(_, condition)| condition(a, row.b));
                let code =
                    if truth.is_err() { Some(8) } else { (truth == Ok(None) && self.null_is_error).then_some(9) };
                if code.map_or(Some(false), |code| is_rejected("route", code, self.on_split_error))? {
                    taken.clear();
                    break;
                }
                if truth == Ok(Some(true)) {
                    taken.push(format!("route.o{index}"));
                    decided.push(*group);
                }
            }
            match row.operation {
                "1" => taken.push("changes.delete".into()),
                "2" => taken.push("changes.insert".into()),
                "3" | "4" | "5" => taken.push("changes.update".into()),
                _ => results.dropped += u64::from(!is_rejected("changes", 1, self.on_operation_error)?),
            }
            taken.iter().for_each(|output| results.outputs.get_mut(output).unwrap().push(row.id));
        }
        Some(results)
    }

    fn observed(&self, sandbox: &Sandbox, report: &serde_json::Value) -> Results {
        let set = &report["sets"][0];
        let outputs = self.output_names().map(|name| {
            let ids: Vec<usize> = records(&sandbox.read(&format!("out/{name}.csv")))
                .iter()
                .map(|fields| fields[0].parse().unwrap())
                .collect();
            assert_eq!(set["outputs"][&name], ids.len());
            (name, ids)
        });
        let reject = |fields: &Vec<String>| {
            (fields[1].clone(), fields[2].parse().unwrap(), fields[5].strip_prefix("in.csv:").unwrap().parse().unwrap())
        };
        let rejects: Vec<_> = records(&sandbox.read("out/rejects.csv")).iter().map(reject).collect();
        assert_eq!(set["errors"], rejects.len());
        Results {
            outputs: outputs.collect(),
            rejects,
            read: set["read"].as_u64().unwrap(),
            dropped: set["dropped"].as_u64().unwrap(),
        }
    }
}

/// The fields of each row after the header, less any quote characters.
pub fn records(csv: &str) -> Vec<Vec<String>> {
    let (mut rows, mut fields, mut field, mut in_quotes) = (Vec::new(), Vec::new(), String::new(), false);
    for character in csv.chars() {
        match character {
            '"' => in_quotes = !in_quotes,
            ',' | '\n' if !in_quotes => {
                fields.push(std::mem::take(&mut field));
                rows.extend((character == '\n').then(|| std::mem::take(&mut fields)));
            }
            other => field.push(other),
        }
    }
    rows.split_off(1)
}

#[test]
fn exclusion_groups_the_splitter_and_errors_agree_with_the_model() {
    let mut failures = 0;
    for seed in 0..CASES {
        let mut random = StdRng::seed_from_u64(seed);
        let (case, text) = Case::random(&mut random);
        let sandbox = Sandbox::with(&[("in.csv", &text), ("job.yaml", &case.job())]);
        // A split is at most one batch here, so this also gives batches of every size.
        let (split_size, threads) = ((2.0_f64.powf(random.random_range(3.5..10.5))) as u32, random.random_range(1..5));
        let outcome = sandbox.rowpump(&format!("run job.yaml --json --split-size {split_size} --threads {threads}"));
        match case.model() {
            Some(expected) => {
                assert_eq!(case.observed(&sandbox, &outcome.ok().json()), expected, "seed {seed}\n{}", case.job())
            }
            None => {
                outcome.exits(1, &["in.csv, line"]);
                assert!(
                    sandbox
                        .tree()
                        .iter()
                        .all(|name| !name.starts_with("out/route") && !name.starts_with("out/changes")),
                    "seed {seed}"
                );
                failures += 1;
            }
        }
    }
    assert!((5..CASES / 2).contains(&failures), "{failures} jobs failed");
}
