//! Random changes, against a model that takes them one at a time.

use std::collections::BTreeMap;

use rand::prelude::*;

use crate::databases::{Site, sqlite};
use crate::harness::{Cluster, Sandbox};

const MODES: [&str; 5] = ["all", "all_with_old_values", "net", "net_with_update_mask", "net_with_merge"];
/// The key's and the others. With more than eight, a mask has two bytes.
const COLUMNS: usize = 11;
const WHOLE: u16 = (1 << COLUMNS) - 1;

type Row = [u32; COLUMNS];

#[derive(Clone, Copy)]
struct Change {
    lsn: u32,
    command: u32,
    sequence: u32,
    operation: u8,
    mask: Option<u16>,
    row: Row,
}

/// Transactions in log order, and the table that they leave.
fn history(random: &mut StdRng, transactions: u32) -> (Vec<Vec<Change>>, BTreeMap<u32, Row>) {
    let (mut table, keys) = (BTreeMap::<u32, Row>::new(), random.random_range(3..200));
    let transaction = |lsn: u32| {
        let mut changes = Vec::new();
        for command in 1..random.random_range(2..7) {
            // Later commands can have earlier sequence values.
            let sequence = random.random_range(1..1000);
            let mut add = |operation, mask, row| {
                changes.push(Change { lsn, command, sequence, operation, mask: Some(mask), row })
            };
            let (id, other) = (random.random_range(0..keys), random.random_range(0..keys));
            let fresh: Row = std::array::from_fn(|column| if column == 0 { id } else { random.random_range(0..100) });
            let new = match (table.remove(&id), random.random_range(0..10)) {
                (None, _) => (2, WHOLE, fresh),
                (Some(old), 0..2) => {
                    add(1, WHOLE, old);
                    continue;
                }
                (Some(mut old), 2) if !table.contains_key(&other) => {
                    add(1, WHOLE, old);
                    old[0] = other;
                    (2, WHOLE, old)
                }
                (Some(old), _) => {
                    let mask = 1 << random.random_range(1..COLUMNS) | 1 << random.random_range(1..COLUMNS);
                    add(3, mask, old);
                    (
                        4,
                        mask,
                        std::array::from_fn(|column| if mask >> column & 1 == 1 { fresh[column] } else { old[column] }),
                    )
                }
            };
            add(new.0, new.1, new.2);
            table.insert(new.2[0], new.2);
        }
        changes
    };
    ((250..250 + transactions).map(transaction).collect(), table)
}

fn model(mode: &str, changes: &[Change]) -> Vec<Change> {
    let mut changes = changes.to_vec();
    changes.retain(|change| change.operation != 3 || mode == "all_with_old_values");
    let net = |(at, last): (usize, &Change)| {
        let of_key = || changes.iter().enumerate().filter(|(_, other)| other.row[0] == last.row[0]);
        let operation = match (of_key().next()?.1.operation, last.operation) {
            _ if of_key().next_back()?.0 != at => return None,
            (2, 1) => return None,
            (_, 1) => 1,
            _ if mode == "net_with_merge" => 5,
            (2, _) => 2,
            _ => 4,
        };
        let mask = of_key().fold(0, |mask, (_, change)| mask | change.mask.unwrap());
        Some(Change { operation, mask: (operation == 4 && mode == "net_with_update_mask").then_some(mask), ..*last })
    };
    if mode.starts_with("net") { changes.iter().enumerate().filter_map(net).collect() } else { changes }
}

fn values(row: &Row, between: &str) -> String {
    row.map(|value| value.to_string()).join(between)
}

fn csv(changes: &[Change], has_flags: bool) -> String {
    let each = |spell: &dyn Fn(usize) -> String| (0..COLUMNS).map(spell).collect::<String>();
    let flags = |spell: &dyn Fn(usize) -> String| if has_flags { each(spell) } else { String::new() };
    let lines = changes.iter().map(|&Change { lsn, command, sequence, operation, mask, row }| {
        let flags = flags(&|column| format!(",{}", mask.is_none_or(|mask| mask >> column & 1 == 1)));
        let mask = mask.map(|mask| format!("0x{mask:04x}")).unwrap_or_default();
        format!("0x{lsn:020x},0x{sequence:020x},{operation},{mask},{},{command}{flags}\n", values(&row, ","))
    });
    let (names, flags) = (each(&|column| format!(",c{column}")), flags(&|column| format!(",__$c{column}__Changed")));
    format!(
        "__$start_lsn,__$seqval,__$operation,__$update_mask{names},__$command_id{flags}\n{}",
        lines.collect::<String>()
    )
}

/// In log order, or else in none.
fn saved(changes: &[Change], is_shuffled: bool, random: &mut StdRng) -> String {
    let mut changes = changes.to_vec();
    if is_shuffled {
        changes.shuffle(random);
    }
    csv(&changes, false)
}

fn each_mode_gives_the_model(sandbox: &Sandbox, seed: u64, command: &str) {
    let mut random = StdRng::seed_from_u64(seed);
    let changes = history(&mut random, 150).0.concat();
    sandbox.write("in.csv", saved(&changes, seed % 2 == 1, &mut random));
    let sets = MODES.map(|mode| {
        format!("- {{name: {mode}, source: {{file: in.csv, cdc: {{mode: {mode}, keys: [c0]}}}}, destination: {{file: {mode}.csv}}}}\n")
    });
    sandbox.write("job.yaml", format!("sets:\n{}", sets.concat()));
    let report = sandbox.rowpump(&format!("{command} job.yaml --json")).ok().json();
    for (mode, set) in MODES.into_iter().zip(report["sets"].as_array().unwrap()) {
        let expected = model(mode, &changes);
        let written = sandbox.read(&format!("{mode}.csv")).to_lowercase();
        assert_eq!(written, csv(&expected, mode == "net_with_update_mask").to_lowercase(), "{mode}, seed {seed}");
        assert_eq!(
            [&set["read"], &set["dropped"]],
            [changes.len(), changes.len() - expected.len()],
            "{mode}, seed {seed}"
        );
    }
}

#[test]
fn each_mode_gives_what_the_model_does_in_any_order_and_any_splits() {
    let settings = [
        "--threads 1",
        "--threads 1",
        "--split-size 9KB",
        "--split-size 9KB",
        "--threads 5 --split-size 20KB",
        "--memory 32MiB",
    ];
    for (seed, settings) in (0..).zip(settings) {
        each_mode_gives_the_model(&Sandbox::new(), seed, &format!("run {settings}"));
    }
}

#[test]
fn changes_are_netted_across_workers() {
    let cluster = Cluster::start(&["w1 --split-size 15KB", "w2 --split-size 15KB", "w3 --split-size 15KB"]);
    (10..12).for_each(|seed| each_mode_gives_the_model(&cluster, seed, "submit"));
}

#[test]
fn any_cut_into_commits_leaves_the_table_that_the_model_has() {
    for seed in 0..3 {
        let (site, mut random) = (Site::new(sqlite::make), StdRng::seed_from_u64(seed));
        let (transactions, table) = history(&mut random, 200);
        let sets = MODES.map(|mode| {
            let to = |from: &str, table: &str| {
                format!("{{from: {from}, connection: db, table: {table}_{mode}, write: apply}}")
            };
            let classic = ["route.delete", "route.update", "route.insert"].map(|from| to(from, "classic")).join(", ");
            let source = format!("{{file: in/, incremental: {{}}, cdc: {{mode: {mode}, keys: [c0]}}}}");
            format!(
                "- {{source: {source}, steps: [{{name: route, cdc_split: {{}}}}], destinations: [{}, {classic}]}}\n",
                to("source", "plain")
            )
        });
        site.write("job.yaml", site.job(&format!("sets:\n{}", sets.concat())));
        for (number, epoch) in transactions.chunks(random.random_range(50..150)).enumerate() {
            site.write(&format!("in/{number}.csv"), saved(&epoch.concat(), random.random(), &mut random));
            site.rowpump("run job.yaml --split-size 12KB").ok();
        }
        let expected = table.values().map(|row| values(row, "|")).collect::<Vec<_>>().join("\n");
        for name in MODES.iter().flat_map(|mode| [format!("plain_{mode}"), format!("classic_{mode}")]) {
            assert_eq!(site.sql(&format!("SELECT * FROM {name} ORDER BY c0")), expected, "{name}, seed {seed}");
        }
    }
}
