//! Trees of rowsets: matching, nesting, and coming apart again.

use std::fmt::Write;

use rand::prelude::*;
use serde_json::json;

use crate::harness::{Cluster, Sandbox, eventually, files_under};

const SHOP: &str = r#"{"id":1,"orders":[{"no":10,"lines":[{"sku":"a"},{"sku":"b"}]},{"no":11,"lines":null}],"name":"Ada","phones":[{"number":"01"}]}
{"id":2,"orders":[],"name":"Bo","phones":null}
"#;
const CUSTOMERS: (&str, &str) = ("customers.csv", "id,name\n1,Ada\n2,Bo\n");
const ORDERS: (&str, &str) = ("orders.csv", "no,customer\n10,1\n11,3\n12,1\n");
const RELATED: &str = "source: {file: customers.csv, children: [{file: orders.csv, relate: {id: customer}}]}\n";

fn shop() -> Sandbox {
    Sandbox::with(&[("shop.jsonl", SHOP), CUSTOMERS, ORDERS])
}

#[test]
fn rowsets_are_scanned_by_recursive_descent_and_take_their_parents_keys() {
    let sandbox = shop();
    let job = "source: {file: shop.jsonl}
sets: [{steps: [{derive: {id: id + 100}}]}]
destination:
  file: c.csv
  children:
    - file: o.csv
      relate: {id: customer}
      children: [{file: l.csv, relate: [customer, no]}]
    - {file: p.csv}";
    sandbox.run(job).ok();
    let written = ["c", "o", "l", "p"].map(|file| sandbox.read(&format!("{file}.csv")));
    let expected = [
        "id,name\n101,Ada\n102,Bo\n",
        "no,customer\n10,101\n11,101\n",
        "sku,customer,no\na,101,10\nb,101,10\n",
        "number\n01\n",
    ];
    assert_eq!(written, expected);
    let drawn = sandbox.rowpump("explain job.yaml").ok().stdout;
    let drawn: Vec<String> =
        drawn.lines().take(5).map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    let rows = ["shop shop flattened c.csv", "orders orders flattened o.csv", "lines lines flattened l.csv"];
    assert_eq!(drawn[1..4], rows);
}

#[test]
fn each_level_of_a_nested_file_is_transformed_in_place() {
    let sandbox = shop();
    let job = "source: {file: shop.jsonl}
mode: hierarchical
sets:
  - rowset: orders.lines
    steps: [{derive: {sku: \"upper(sku) || parent.no || parent.parent.name\"}}]
destination: {file: out.jsonl}";
    sandbox.run(job).ok();
    assert_eq!(sandbox.read("out.jsonl"), SHOP.replace(r#""a""#, r#""A10Ada""#).replace(r#""b""#, r#""B10Ada""#));
}

#[test]
fn a_mismatch_of_trees_is_an_invalid_job_that_draws_them() {
    let sandbox = shop();
    let to =
        |children: &str| format!("source: {{file: shop.jsonl}}\ndestination: {{file: c.csv, children: [{children}]}}");
    let drawn = ["SOURCE       DESTINATION", "      orders       ", "    lines"];
    sandbox.run(&to("{file: o.csv}")).exits(2, &drawn).exits(2, &["different shapes"]);
    sandbox.run(&to("{file: o.csv}, {file: p.csv}")).exits(2, &["different shapes"]);
    sandbox
        .run(&to("{file: phones.csv}, {file: orders.parquet}"))
        .exits(2, &drawn)
        .exits(2, &["`phones` in another place"]);
    for (sets, cause) in [
        ("{destination: {file: a.csv}}", "no set takes `orders`"),
        ("{destination: {file: a.csv}}, {name: phones, destination: {file: b.csv}}", "named like `phones`"),
        ("{rowset: line, destination: {file: a.csv}}", "no rowset `line`"),
        ("{rowset: phones, destination: {file: a.csv}}, {destination: {file: b.csv}}", "no rowset is left"),
        ("{rowset: phones}", "needs `destination`"),
        ("{rowset: phones, steps: [{derive: {x: parent.id}}], destination: {file: a.csv}}", "`hierarchical`"),
    ] {
        sandbox.run(&format!("source: {{file: shop.jsonl}}\nsets: [{sets}]")).exits(2, &[cause]);
    }
    sandbox.write("job.yaml", format!("{RELATED}destination: {{file: out.csv}}"));
    sandbox.rowpump("check --offline job.yaml").exits(2, &["different shapes"]);
    sandbox
        .run(&format!("{}destination: {{file: out.jsonl}}", RELATED.replace("customer}", "custmer}")))
        .exits(2, &["did you mean `customer`"]);
    assert_eq!(sandbox.tree(), ["customers.csv", "job.yaml", "orders.csv", "shop.jsonl"]);
}

#[test]
fn an_orphan_bound_for_a_nested_file_is_an_error_row_unless_the_mode_leaves_it_out() {
    let sandbox = shop();
    let job = format!("{RELATED}destination: {{file: out.jsonl}}\n");
    sandbox.run(&job).exits(1, &["set `orders`", "orders.csv, line 3", "no place"]);
    let report = sandbox.run(&format!("{job}mode: hierarchical")).ok().json();
    assert_eq!((&report["sets"][1]["read"], &report["sets"][1]["dropped"]), (&json!(3), &json!(1)));
    let nested = r#"{"id":1,"name":"Ada","orders":[{"no":10,"customer":1},{"no":12,"customer":1}]}
{"id":2,"name":"Bo","orders":[]}
"#;
    assert_eq!(sandbox.read("out.jsonl"), nested);
    // Loaded again with no children, the parents stay and the children go.
    sandbox.write("orders.csv", "no,customer\n");
    sandbox.run(&job).ok();
    assert_eq!(sandbox.read("out.jsonl").matches(r#""orders":[]"#).count(), 2);
}

#[test]
fn a_day_without_children_empties_their_destinations_and_shifts_nothing() {
    let steps = "steps: [{derive: {twice: no * 2}}]";
    let own = |name: &str| format!("destination: {{file: {name}.csv}}");
    let flat = "destination: {file: c.csv, children: [{file: o.csv, children: [{file: l.csv}]}, {file: p.csv}]}";
    let by_position =
        format!("sets: [{{{}}}, {{{steps}, {}}}, {{{}}}, {{{}}}]", own("c"), own("o"), own("l"), own("p"));
    let by_name = format!("sets: [{{rowset: orders.lines, {}}}, {{rowset: phones, {}}}]", own("l"), own("p"));
    let listed = ", children: [{name: orders, children: [name: lines]}, {name: phones}]";
    for (orders, source, rest) in [
        (r#""orders":[],"#, "", flat),
        (r#""orders":[],"#, "", &by_position),
        (r#""orders":null,"#, "", &by_name),
        ("", listed, flat),
        ("", listed, &by_position),
    ] {
        let (sandbox, job) = (shop(), format!("source: {{file: shop.jsonl{source}}}\n{rest}"));
        sandbox.run(&job).ok();
        assert_eq!(sandbox.read("l.csv"), "sku\na\nb\n");
        sandbox.write("shop.jsonl", format!(r#"{{"id":1,{orders}"phones":[{{"number":"02"}}]}}"#));
        sandbox.run(&job).ok();
        assert_eq!([sandbox.read("l.csv"), sandbox.read("p.csv")], ["", "number\n02\n"], "{job}");
    }
    let row = "{\"id\":1,\"orders\":[],\"name\":\"Ada\"}\n";
    let sandbox = Sandbox::with(&[("shop.jsonl", row)]);
    sandbox
        .run(&format!("source: {{file: shop.jsonl}}\nsets: [{{}}, {{{steps}}}]\ndestination: {{file: out.jsonl}}"))
        .ok();
    assert_eq!(sandbox.read("out.jsonl"), row);
    let declared = "source: {file: shop.jsonl, columns: {orders.no: bigint}}";
    sandbox.run(&format!("{declared}\ndestination: {{file: c.csv, children: [{{file: o.csv, relate: [id]}}]}}")).ok();
    assert_eq!(sandbox.read("o.csv"), "no,id\n");
}

#[test]
fn what_would_match_the_wrong_rows_is_refused() {
    let sandbox = shop();
    for (rest, cause) in [
        ("sets: [{}, {name: audit}]\ndestination: {file: out.jsonl}", "no set takes `orders.lines`"),
        (
            "destination: {file: c.csv, children: [{file: all_phones.parquet}, {file: o.csv}]}",
            "`phones` in another place",
        ),
        (
            "sets: [steps: [sql: SELECT * FROM input]]\ndestination: {file: c.csv, children: [{file: o.pq, relate: [id]}, {file: p.csv}]}",
            "`sql` makes new rows",
        ),
    ] {
        sandbox.run(&format!("source: {{file: shop.jsonl}}\n{rest}")).exits(2, &[cause]);
    }
    let own = |names: [&str; 4]| names.map(|name| format!("destination: {{file: {name}.csv}}")).join(", ");
    let swapped = format!("source: {{file: shop.jsonl}}\nsets: [{}]", own(["top", "phones", "a", "b"]));
    sandbox.run(&swapped).exits(2, &["named like `phones`"]);
    sandbox.write("mixed.jsonl", "{\"tags\":[],\"notes\":[{\"n\":1}]}\n{\"notes\":{\"n\":2}}\n");
    sandbox
        .run("source: {file: mixed.jsonl}\nsets: [{}, {name: notes}]\ndestination: {file: out.jsonl}")
        .exits(2, &["`notes` is no chapter"]);
    for (listed, cause) in [("ordrs", "did you mean `orders`"), ("name", "`name` is no chapter")] {
        sandbox
            .run(&format!("source: {{file: shop.jsonl, children: [name: {listed}]}}\ndestination: {{file: out.jsonl}}"))
            .exits(2, &[cause]);
    }
    let clash = "destination: {file: c.csv, children: [{file: o.pq, relate: {id: no}}, {file: p.csv}]}";
    sandbox
        .run(&format!("source: {{file: shop.jsonl}}\n{clash}"))
        .exits(1, &["column `no`", "not with its parent's key"]);
    let repair = "{steps: [{union: {}, from: [source, source.errors]}]}";
    sandbox
        .run(&format!("{RELATED}sets: [{repair}]\ndestination: {{file: out.jsonl}}"))
        .exits(2, &["in an earlier phase"]);
}

#[test]
fn discarding_some_parents_drops_their_children_and_discarding_all_does_not() {
    let sandbox = Sandbox::with(&[CUSTOMERS, ("orders.csv", "no,customer\n10,1\n11,2\n")]);
    let some = "{steps: [{split: [{output: a, when: id = 2}, {output: b}]}], \
                destinations: [{from: split.a, file: a.csv}, {from: split.b, discard: true}]}";
    for (parents, expected) in [(some, "11,2\n"), ("{destination: {discard: true}}", "10,1\n11,2\n")] {
        sandbox.run(&format!("{RELATED}mode: hierarchical\nsets: [{parents}, {{destination: {{file: o.csv}}}}]")).ok();
        assert_eq!(sandbox.read("o.csv"), format!("no,customer\n{expected}"));
    }
}

#[test]
fn a_chapter_or_a_wider_key_that_comes_late_starts_the_job_again() {
    let early: String = (0..3000).map(|id| format!("{{\"id\":{id}}}\n")).collect();
    let orders = format!("no,customer\n{}7,x\n", "5,1\n".repeat(3000));
    let sandbox = Sandbox::with(&[
        ("c.jsonl", &format!("{early}{{\"id\":-1,\"tags\":[{{\"t\":1}}]}}\n")),
        ("orders.csv", &orders),
    ]);
    let job =
        format!("{}mode: hierarchical\ndestination: {{file: out.jsonl}}", RELATED.replace("customers.csv", "c.jsonl"));
    sandbox.write("job.yaml", job);
    let report = sandbox.rowpump("run job.yaml --json --split-size 4KB").ok().json();
    let written =
        |set: usize| (report["sets"][set]["name"].as_str().unwrap(), report["sets"][set]["read"].as_u64().unwrap());
    assert_eq!([0, 1, 2].map(written), [("c", 3001), ("tags", 1), ("orders", 3001)]);
    assert_eq!(sandbox.read("out.jsonl").matches(r#"{"no":5,"customer":"1"}"#).count(), 3000);
}

/// Parents, and children and grandchildren that each have one, all in no order of their keys.
fn families(sandbox: &Sandbox, seed: u64, parents: usize) -> [String; 3] {
    let mut random = StdRng::seed_from_u64(seed);
    let files = [("p", 1, 1), ("c", 3, 1), ("g", 6, 3)].map(|(name, size, size_above)| {
        let mut ids: Vec<usize> = (0..parents * size).collect();
        ids.shuffle(&mut random);
        let text = ids.iter().fold("id,above,price\n".to_owned(), |mut text, id| {
            writeln!(text, "{id},{},{}.50", random.random_range(0..parents * size_above), id % 90).unwrap();
            text
        });
        sandbox.write(&format!("{name}.csv"), &text);
        text
    });
    let job = "source:
  file: p.csv
  children: [{file: c.csv, relate: {id: above}, children: [{file: g.csv, relate: {id: above}}]}]
params: {to: nested.jsonl}
destination: {file: '${to}'}";
    sandbox.write("nest.yaml", job);
    files
}

#[test]
fn nesting_and_then_flattening_gives_the_input_back() {
    for (seed, format) in (0..).zip(["jsonl", "json", "parquet", "arrow"]) {
        let sandbox = Sandbox::new();
        let files = families(&sandbox, seed, 400);
        sandbox.rowpump(&format!("run nest.yaml --param to=nested.{format} --split-size 5KB --memory 64KB")).ok();
        let apart = "{file: out/p.csv, children: [{file: out/c.csv, children: [{file: out/g.csv}]}]}";
        sandbox.run(&format!("source: {{file: nested.{format}}}\ndestination: {apart}")).ok();
        let sorted = |text: &str| text.lines().map(String::from).collect::<std::collections::BTreeSet<_>>();
        assert_eq!(sandbox.read("out/p.csv"), files[0]);
        for (name, text) in ["c", "g"].iter().zip(&files[1..]) {
            let back = sandbox.read(&format!("out/{name}.csv"));
            assert!(back.len() == text.len() && sorted(&back) == sorted(text), "{format}: {name}");
        }
        assert_eq!(files_under(&sandbox.home().join(".local/share/rowpump/local/scratch/v1")), [""; 0]);
    }
}

#[test]
fn the_shortcut_gives_what_the_long_way_does() {
    let sandbox = Sandbox::new();
    families(&sandbox, 5, 10_000);
    sandbox
        .write("p.csv", sandbox.read("p.csv").lines().take(9500).map(|line| format!("{line}\n")).collect::<String>());
    for mode in ["mode: hierarchical", "errors: {file: bad.csv}"] {
        sandbox.write("job.yaml", format!("{}\n{mode}", sandbox.read("nest.yaml")));
        // The second has too little memory for the parents' keys.
        let results = ["--memory 1200KB", "--memory 600KB"].map(|memory| {
            let report =
                sandbox.rowpump(&format!("run job.yaml --json --threads 1 --split-size 200KB {memory}")).ok().json();
            (report["sets"].clone(), sandbox.read("nested.jsonl"), std::fs::read(sandbox.path("bad.csv")).ok())
        });
        assert!(results[0] == results[1], "{mode}");
    }
}

#[test]
fn views_and_dictionaries_are_joined_and_nested_as_their_values() {
    let sandbox = Sandbox::with(&[CUSTOMERS]);
    sandbox.python(
        "import pyarrow as pa, pyarrow.feather as f
f.write_feather(pa.table({'customer': pa.array([2, 1], pa.int8()), 'kind': pa.array(['a', None]).dictionary_encode(),
    'notes': pa.array([[{'text': 'longer than twelve bytes'}, None], None], pa.large_list(pa.struct([('text', pa.string_view())])))}), 'orders.arrow')",
    );
    sandbox.run(&format!("{}destination: {{file: out.jsonl}}", RELATED.replace("orders.csv", "orders.arrow"))).ok();
    let nested = r#"{"id":1,"name":"Ada","orders":[{"customer":1,"kind":null,"notes":null}]}
{"id":2,"name":"Bo","orders":[{"customer":2,"kind":"a","notes":[{"text":"longer than twelve bytes"},{"text":null}]}]}
"#;
    assert_eq!(sandbox.read("out.jsonl"), nested);
}

#[test]
fn one_parent_has_a_million_children() {
    let sandbox = Sandbox::with(&[CUSTOMERS]);
    sandbox.python("import duckdb; duckdb.sql('COPY (SELECT range AS no, 2 AS customer FROM range(1000000)) TO \"orders.parquet\"')");
    sandbox.write(
        "job.yaml",
        format!("{}destination: {{file: out.parquet}}", RELATED.replace("orders.csv", "orders.parquet")),
    );
    sandbox.rowpump("run job.yaml --memory 32MiB").ok();
    let query =
        "SELECT id, len(orders), list_transform(orders, lambda o: o.no) = range(len(orders)) FROM \"out.parquet\"";
    assert_eq!(
        sandbox.python(&format!("import duckdb; print(duckdb.sql('{query}').fetchall())")),
        "[(1, 0, True), (2, 1000000, True)]\n"
    );
}

#[test]
fn a_join_gives_the_same_file_when_a_worker_is_killed_in_each_phase() {
    let embedded = Sandbox::new();
    families(&embedded, 7, 1500);
    embedded.rowpump("run nest.yaml").ok();
    let mut cluster = Cluster::start(&["w1 --split-size 8KB", "w2 --split-size 8KB"]);
    families(&cluster, 7, 1500);
    let shelf = cluster.home().join(".local/share/rowpump/workers/w1/scratch");
    // The parents have 3 splits, the other sources 22, and each of the two joins 16.
    for first_split in [1, 12, 30] {
        let id = cluster.detach("nest.yaml");
        let is_late = |name: &String| {
            name.contains(&id)
                && name.split_once("/0000-").is_some_and(|(_, piece)| piece[..8].parse::<u32>().unwrap() >= first_split)
        };
        eventually("its pieces", || files_under(&shelf).into_iter().find(is_late));
        cluster.server("w1").kill();
        std::fs::remove_dir_all(&shelf).unwrap();
        cluster.finish(&id).ok();
        assert!(cluster.read("nested.jsonl") == embedded.read("nested.jsonl"));
        std::fs::remove_file(cluster.path("nested.jsonl")).unwrap();
        cluster.add(&["w1 --split-size 8KB"]);
    }
    assert!(cluster.servers["c0"].log().contains("tries=1"), "no kill came in time");
    assert_eq!(files_under(&cluster.home().join(".local/share/rowpump/workers/w2/scratch/v1")), [""; 0]);
}
