//! The `sql` step.

use std::fmt::Write;

use rand::prelude::*;

use crate::harness::{Cluster, Outcome, Sandbox, eventually, files_under};

const QUERIES: &str = include_str!("sql/queries.sql");
const DEBUG: &str = "--log warn,rowpump=info,rowpump_engine=debug";

/// Writes `shop.csv`, which has orders and then customers. Every column but `id` has NULLs.
fn write_shop(sandbox: &Sandbox, orders: usize, customers: usize) {
    let mut random = StdRng::seed_from_u64(4);
    let mut text = String::from("kind,id,customer,quantity,price,region,day,note\n");
    for (kind, id) in (1..=orders).map(|id| ("order", id)).chain((1..=customers).map(|id| ("customer", id))) {
        let values = [
            random.random_range(1..customers * 11 / 10).to_string(),
            random.random_range(0..10).to_string(),
            format!("{}.{:02}", random.random_range(0..100), random.random_range(0..100)),
            ["north", "south", "east", "west"].choose(&mut random).unwrap().to_string(),
            format!("2027-{:02}-{:02}", random.random_range(1..4), random.random_range(1..29)),
            (0..random.random_range(1..40)).map(|_| random.random_range('a'..='z')).collect(),
        ];
        let values = values.map(|value| if random.random_bool(0.05) { String::new() } else { value });
        writeln!(text, "{kind},{id},{}", values.join(",")).unwrap();
    }
    sandbox.write("shop.csv", text);
}

fn indented(query: &str) -> String {
    query.trim().replace('\n', "\n      ")
}

fn shop_job(query: &str, number: usize) -> String {
    format!(
        "source: {{file: shop.csv}}
steps:
  - {{name: by, split: [{{output: order, when: kind = 'order'}}, {{output: customer}}]}}
  - {{name: orders, from: by.order, drop: [kind]}}
  - {{from: by.customer, rename: {{price: credit, note: name}}}}
  - {{name: customers, select: [id, name, credit, region]}}
  - from: [orders, customers]
    sql: |
      {}
destination: {{file: out/{number}.parquet}}",
        indented(query)
    )
}

/// Compares `out/N.parquet` with what DuckDB gives for the Nth query, in order if the query ends in ORDER BY.
#[track_caller]
fn assert_as_duckdb(sandbox: &Sandbox, queries: &[&str]) {
    sandbox.write("queries.json", serde_json::to_string(queries).unwrap());
    let differences = sandbox.python(
        r#"
import duckdb, json, re
duckdb.sql("CREATE TABLE shop AS FROM read_csv('shop.csv', types = {'price': 'decimal(9,2)'})")
duckdb.sql("CREATE VIEW orders AS SELECT * EXCLUDE kind FROM shop WHERE kind = 'order'")
duckdb.sql("CREATE VIEW customers AS SELECT id, note AS name, price AS credit, region FROM shop WHERE kind = 'customer'")
for number, query in enumerate(json.load(open('queries.json'))):
    def rows(sql):
        result = duckdb.sql(sql)
        found = [tuple(round(v, 9) if isinstance(v, float) else v for v in row) for row in result.fetchall()]
        key = lambda row: [(v is None, v) for v in row]
        return [result.columns] + (found if re.search(r'ORDER BY[^)]*$', query) else sorted(found, key=key))
    ours, theirs = rows(f"FROM 'out/{number}.parquet'"), rows(query)
    if ours != theirs:
        print(query, len(ours), len(theirs), next((pair for pair in zip(ours, theirs) if pair[0] != pair[1]), ''))
"#,
    );
    assert!(differences.is_empty(), "{differences}");
}

/// Runs each query with the `command`, checks the results, and returns the logs.
#[track_caller]
fn check(sandbox: &Sandbox, command: &str, queries: &[&str]) -> Vec<String> {
    let run = |(number, query): (usize, &&str)| {
        sandbox.write("job.yaml", shop_job(query, number));
        let outcome = sandbox.rowpump(&format!("{command} job.yaml"));
        assert_eq!(outcome.code, Some(0), "{query}\n{}", outcome.stderr);
        outcome.stderr
    };
    let logs = queries.iter().enumerate().map(run).collect();
    assert_as_duckdb(sandbox, queries);
    logs
}

fn all_queries() -> Vec<&'static str> {
    QUERIES.split_terminator(";\n").collect()
}

fn three_workers(options: &str) -> Cluster {
    let workers = ["w1", "w2", "w3"].map(|name| format!("{name} {DEBUG} {options}"));
    Cluster::start(&workers.each_ref().map(String::as_str))
}

fn logs(cluster: &Cluster) -> [String; 3] {
    ["w1", "w2", "w3"].map(|name| cluster.servers[name].log())
}

#[test]
fn queries_give_what_duckdb_gives() {
    let sandbox = Sandbox::new();
    write_shop(&sandbox, 3000, 300);
    check(&sandbox, "run", &all_queries());
    check(&sandbox, "run --split-size 20KB --threads 3", &all_queries());
}

#[test]
fn shared_keys_and_subqueries_give_what_duckdb_gives() {
    let tables = "WITH a AS (SELECT customer AS k, id AS x FROM orders WHERE id < 30),
        b AS (SELECT credit AS y, id AS k FROM customers WHERE id % 2 = 0),
        c AS (SELECT id AS k, name AS z FROM customers WHERE id % 3 = 0)";
    let queries = [
        "SELECT * FROM b LEFT JOIN a USING (k)",
        "SELECT * FROM a RIGHT JOIN b USING (k)",
        "SELECT * FROM b NATURAL FULL JOIN a",
        "SELECT * FROM a FULL JOIN b USING (k) FULL JOIN c USING (k)",
        "SELECT * FROM c NATURAL LEFT JOIN (b NATURAL RIGHT JOIN a)",
        "SELECT * FROM (a FULL JOIN b USING (k)) AS t",
        "SELECT k, count(*) AS n FROM a FULL JOIN b USING (k) GROUP BY k HAVING k > 3",
        "SELECT k, a.k AS ak, b.k AS bk FROM a FULL JOIN b USING (K) WHERE k > 5 OR k IS NULL",
        "SELECT b.*, x FROM a FULL JOIN b USING (k) ORDER BY x, b.k",
        "SELECT x, y FROM a FULL JOIN b USING (k) ORDER BY k, x",
        "SELECT k, o.id FROM a RIGHT JOIN b USING (k) JOIN orders o ON o.id = k",
        "SELECT k FROM a NATURAL FULL JOIN b WHERE k > (SELECT min(k) FROM c)",
        "SELECT x FROM a WHERE k IN (SELECT b.k FROM b JOIN c USING (k))",
        "SELECT x, (SELECT y FROM b WHERE k = 2) AS y, (SELECT z FROM c WHERE k = 1) AS z FROM a",
        "SELECT k FROM b WHERE k >= ALL (SELECT k FROM b)",
        "SELECT k FROM b WHERE k > ANY (SELECT k FROM b)",
        "SELECT k FROM b WHERE k + 2 IN (SELECT k FROM b) AND k + 6 NOT IN (SELECT k FROM b)",
        "SELECT k FROM b WHERE EXISTS (SELECT 1 FROM b WHERE k = 2)",
        "SELECT k FROM b WHERE EXISTS (SELECT 1 FROM a WHERE a.k = b.k LIMIT 1)",
    ]
    .map(|query| format!("{tables} {query}"));
    let cluster = three_workers("--split-size 2KB");
    write_shop(&cluster, 100, 30);
    check(&cluster, "submit", &queries.each_ref().map(String::as_str));
}

#[test]
fn what_would_give_wrong_rows_is_refused() {
    let matching = "FROM input b WHERE b.id = a.id";
    for (condition, cause) in [
        (format!("NOT EXISTS (SELECT max(id) {matching})"), "aggregate without GROUP BY"),
        (format!("0 IN (SELECT count(*) {matching})"), "aggregate without GROUP BY"),
        (format!("EXISTS (SELECT 1 {matching} LIMIT 1 OFFSET 33)"), "LIMIT or OFFSET"),
        (format!("id IN (SELECT row_number() OVER (ORDER BY id) {matching})"), "a window"),
        ("id < (SELECT id FROM input b WHERE b.id > a.id GROUP BY id)".into(), "without an aggregate"),
        ("id IN (SELECT id FROM input b JOIN input c USING (id))".into(), "write its table before `id`"),
        ("id IN (SELECT id FROM input TABLESAMPLE (10 PERCENT))".into(), "random()"),
        ("id IN (SELECT * FROM (VALUES ('007'), (1)))".into(), "mixes text with a number"),
        ("id IN (SELECT * FROM (VALUES (upper('007')), (1e0)))".into(), "mixes text with a number"),
        ("id = (SELECT TOP 1 id FROM input)".into(), "end the query with LIMIT"),
        ("id = (SELECT sum(code) FROM input)".into(), "`sum` does not take values of this type"),
    ] {
        run(&format!("SELECT id FROM input a WHERE {condition}")).0.exits(2, &[cause]);
    }
    run("SELECT id, (SELECT code FROM input) AS c FROM input").0.exits(1, &["more than one row"]);
    run("SELECT id FROM input WHERE id < (SELECT id FROM input)").0.exits(1, &["more than one row"]);
    run("SELECT a.id FROM input a FULL JOIN input b USING (id) GROUP BY a.id, id").0.exits(2, &["could be the key"]);
    let ignoring = job("SELECT id FROM input").replace("- sql:", "- on_truncation: ignore\n    sql:");
    Sandbox::with(&[("in.csv", ROWS)]).run(&ignoring).exits(2, &["cannot `ignore`"]);
}

#[test]
fn queries_give_the_same_without_memory_for_hash_joins() {
    let sandbox = Sandbox::new();
    write_shop(&sandbox, 3000, 300);
    let joins: Vec<&str> = all_queries().into_iter().filter(|query| query.contains("customers")).collect();
    let logs = check(&sandbox, &format!("run --split-size 20KB --memory 90KB {DEBUG}"), &joins);
    assert!(logs.iter().filter(|log| log.contains("SortMergeJoin")).count() > 10);
}

#[test]
fn queries_give_the_same_on_three_workers() {
    let cluster = three_workers("--split-size 10KB");
    write_shop(&cluster, 3000, 300);
    check(&cluster, "submit", &all_queries());
    let logs = logs(&cluster);
    assert!(logs.iter().all(|log| log.matches("a query reads").count() > all_queries().len()));
    // One keeps its order, one is recursive, one has a constant branch, and four have windows that cannot travel.
    let spread = logs.concat().matches("DistributedExec").count();
    assert!(spread >= all_queries().len() - 7, "only {spread} were spread");
    assert_eq!(logs.concat().matches("runs on one worker").count(), 4, "only the windows that cannot travel");
}

const LARGE_QUERIES: [&str; 4] = [
    "SELECT * FROM orders ORDER BY note, id",
    "SELECT a.id, a.note, b.note AS next FROM orders a JOIN orders b ON a.id + 1 = b.id",
    "SELECT note, day, count(*) AS n, sum(quantity) AS items FROM orders GROUP BY note, day",
    "SELECT id, note, sum(price) OVER (PARTITION BY customer) AS spent FROM orders",
];

#[test]
fn what_does_not_fit_in_memory_is_spilled() {
    let sandbox = Sandbox::new();
    write_shop(&sandbox, 200_000, 5000);
    for log in check(&sandbox, &format!("run --memory 16MB --split-size 1MB {DEBUG}"), &LARGE_QUERIES) {
        assert!(log.contains("is refused"), "{log}");
    }
    for query in [
        "SELECT note, count(*) OVER () AS n FROM orders",
        "SELECT a.note, b.note AS other FROM orders a LEFT JOIN orders b ON a.id > b.id + 199998",
    ] {
        sandbox.write("job.yaml", shop_job(query, 0));
        sandbox.rowpump("run job.yaml --memory 8MB").exits(1, &["needs more memory than `--memory` allows"]);
    }
    let left: Vec<String> =
        files_under(&sandbox.home()).into_iter().filter(|name| name.contains("/queries/")).collect();
    assert!(
        left.len() == 3 && left.iter().all(|name| name.ends_with('/')),
        "only the last run's empty folder: {left:?}"
    );
}

#[test]
fn workers_spill_too() {
    let cluster = three_workers("--memory 16MB --split-size 1MB");
    write_shop(&cluster, 400_000, 5000);
    check(&cluster, "submit", &LARGE_QUERIES[..2]);
    assert!(logs(&cluster).iter().all(|log| log.contains("is refused")));
}

#[test]
fn a_worker_that_is_killed_during_a_query_costs_no_row() {
    for kills_the_head in [false, true] {
        let mut cluster = three_workers("--split-size 1MB");
        write_shop(&cluster, 200_000, 5000);
        let query = "SELECT a.id, b.note FROM orders a JOIN orders b ON a.id + 1 = b.id ORDER BY b.note, a.id";
        cluster.write("job.yaml", shop_job(query, 0));
        let job = cluster.detach("job.yaml");
        let is_victim =
            |log: &String| log.contains("a query reads") && log.contains("a query runs as") == kills_the_head;
        let victim = eventually("the query", || logs(&cluster).iter().position(is_victim));
        cluster.server(&format!("w{}", victim + 1)).kill();
        cluster.finish(&job).ok();
        assert!(logs(&cluster).concat().matches("a query runs as").count() > 1, "the query had ended");
        assert_as_duckdb(&cluster, &[query]);
    }
}

fn job(query: &str) -> String {
    format!(
        "params: {{least: 2, code: 7, sly: \"x' OR '1'='1\", table: input}}
source: {{file: in.csv}}
steps:
  - sql: |
      {}
destination: {{file: out.csv}}",
        indented(query)
    )
}

const ROWS: &str = "Id,Big,price,code,Unit Price,none,ratio
1,9223372036854775807,0.10,007,3,,1e-20
2,9223372036854775807,0.25,7,0,,2e-20
3,-9223372036854775807,0.30,x,5,,3e-20
";

fn run(query: &str) -> (Outcome, Sandbox) {
    let sandbox = Sandbox::with(&[("in.csv", ROWS)]);
    (sandbox.run(&job(query)), sandbox)
}

#[track_caller]
fn assert_results(cases: &[(&str, &str)]) {
    for (query, expected) in cases {
        let (outcome, sandbox) = run(query);
        assert_eq!(outcome.code, Some(0), "{query}\n{}", outcome.stderr);
        assert_eq!(sandbox.read("out.csv").trim_end().replace('\n', " | "), *expected, "{query}");
    }
}

#[test]
fn names_match_exactly_and_then_without_regard_to_case() {
    assert_results(&[
        ("SELECT ID, \"unit price\" FROM INPUT WHERE Input.id = 1;", "Id,Unit Price | 1,3"),
        ("SELECT SUM(id), count(*) FROM source", "SUM(id),count(*) | 6,3"),
        ("SELECT -sum(id) AS id FROM input GROUP BY code ORDER BY id", "id | -3 | -2 | -1"),
        ("SELECT id + 1 AS id, ID AS \"ID\" FROM input WHERE iD = 1", "id,ID | 2,1"),
        ("WITH Few AS (SELECT id AS N FROM input) SELECT F.n FROM few f JOIN input I ON i.ID = f.N + 2", "N | 1"),
        ("SELECT id AS id FROM input a WHERE EXISTS (SELECT 1 FROM input b WHERE b.id = a.id + 2)", "id | 1"),
        ("SELECT * EXCLUDE (big, PRICE, code, None, ratio) FROM input LIMIT 1", "Id,Unit Price | 1,3"),
    ]);
    let sandbox = Sandbox::with(&[("in.csv", ROWS)]);
    let steps = "
  - {name: route, split: [{output: large, when: id > 1}, {output: rest}]}
  - from: [route.large, route.rest]
    sql: SELECT route.large.id, \"route.rest\".code FROM route.large, \"route.rest\" ORDER BY Route.Large.id";
    sandbox.run(&format!("source: {{file: in.csv}}\nsteps: {steps}\ndestination: {{file: out.csv}}")).ok();
    assert_eq!(sandbox.read("out.csv"), "Id,code\n2,007\n3,007\n");
}

#[test]
fn no_value_changes_silently() {
    assert_results(&[
        (
            "SELECT sum(big) AS s, sum(price * 1.1) AS p, avg(price) AS a FROM input",
            "s,p,a | 9223372036854775807,0.715,0.216666",
        ),
        ("SELECT median(price) AS p, median(id) AS i FROM input WHERE id < 3", "p,i | 0.175,1.5"),
        ("SELECT sum(x) AS s FROM (VALUES (CAST('007' AS bigint)), (1e0), (2)) AS t (x)", "s | 10.0"),
        ("SELECT avg(x) AS a FROM (VALUES (9007199254740993), (-9007199254740992)) AS t (x)", "a | 0.5"),
        ("SELECT ratio AS r FROM input WHERE id = 1 UNION ALL SELECT 0.5 ORDER BY r", "r | 1e-20 | 0.5"),
        ("SELECT count(*) AS n FROM input WHERE ratio IN (SELECT price - price FROM input)", "n | 0"),
        ("SELECT count(*) AS n FROM input JOIN (SELECT 0.0 AS ratio) AS zero USING (ratio)", "n | 0"),
        ("SELECT none, sum(none) AS s, count(none + 1) AS n FROM input GROUP BY none", "none,s,n | ,,0"),
        ("SELECT count(DISTINCT now()) AS n, arrow_typeof(max(now())) LIKE '%µs%' AS u FROM input", "n,u | 1,true"),
        ("SELECT id FROM input WHERE code = ${code} AND id >= ${least} LIMIT ${least}", "Id | 2"),
        ("SELECT avg(none * none) OVER () AS a, row_number() OVER () - 2 AS n FROM input LIMIT 1", "a,n | ,-1"),
        ("SELECT count(*) AS n FROM input WHERE code = ${sly}", "n | 0"),
        (
            "SELECT reformat_date('02/01/27', 'dd/MM/yy', 'yyyyMMdd') || remove_whitespace(code) AS d FROM input LIMIT 1",
            "d | 20270102007",
        ),
    ]);
}

#[test]
fn a_value_that_fails_fails_the_job_in_one_process_and_on_workers() {
    let cluster = three_workers("--split-size 40");
    cluster.write("in.csv", ROWS);
    for (query, cause) in [
        ("SELECT sum(big) FROM input WHERE id < 3", "out of range"),
        ("SELECT sum(big) OVER (PARTITION BY none ORDER BY id) FROM input", "out of range"),
        ("SELECT sum(CAST(9e37 AS decimal(38,0)) + id) FROM input GROUP BY none", "out of range"),
        ("SELECT max(big + id) FROM input GROUP BY code", "overflow"),
        ("SELECT 1 FROM input a JOIN input b ON a.big * 2 = b.id", "overflow"),
        ("SELECT id FROM input ORDER BY id / \"Unit Price\"", "division by zero"),
        ("SELECT min(CAST(price AS integer)) FROM input", "would be cut short"),
    ] {
        cluster.submit(&job(query)).exits(1, &[cause]);
        cluster.run(&job(query)).exits(1, &[cause]);
        assert!(!cluster.path("out.csv").exists());
    }
    assert_eq!(logs(&cluster).concat().matches("DistributedExec").count(), 7, "each was spread, and none retried");
}

#[test]
fn mistakes_are_found_before_any_row_is_read() {
    for (query, words) in [
        ("SELECT id,\n  prcie FROM input", &["job.yaml:6:9", "did you mean `price`?"][..]),
        ("SELECT id FROM inptu", &["job.yaml:5:22", "did you mean `input`?"]),
        ("SELECT i.prcie FROM input i", &["did you mean `price`?"]),
        ("SELECT j.id FROM input i", &["there is no table `j`"]),
        ("SELECT id FROM input a, input b", &["job.yaml:5:14", "more than one table has a column `Id`"]),
        ("SELECT a.id, b.id FROM input a, input b", &["two columns named `Id`"]),
        ("SELECT id\nFROM input WHERE )", &["job.yaml:6:24", "not valid SQL"]),
        ("SELECT code, sum(id) FROM input", &["GROUP BY"]),
        ("SELECT summ(id) FROM input", &["Did you mean 'sum'"]),
        ("SELECT code FROM input UNION ALL SELECT id FROM input", &["mixes text with bigint"]),
        ("SELECT id FROM input EXCEPT ALL SELECT 1", &["not supported"]),
        ("SELECT lag(price, 1, 0.555) OVER () FROM input", &["would be cut short"]),
        ("SELECT * FROM 'in.csv'", &["there is no input"]),
        ("SELECT * FROM ${table}", &["there is no input"]),
        ("SELECT * FROM information_schema.tables", &["there is no input"]),
        ("SELECT * FROM read_csv('in.csv')", &["there is no input"]),
        ("SELECT read_text('in.csv')", &["reads only its inputs"]),
        ("SELECT 1; SELECT 2", &["one statement"]),
        ("SELECT * INTO copied FROM input", &["changes nothing"]),
        ("DROP TABLE input", &["changes nothing"]),
        ("INSERT INTO input SELECT * FROM input", &["changes nothing"]),
        ("COPY input TO 'copied.csv'", &["changes nothing"]),
        ("SET x = 1", &["changes nothing"]),
        ("EXPLAIN SELECT 1", &["changes nothing"]),
    ] {
        let sandbox = Sandbox::with(&[("in.csv", ROWS), ("job.yaml", &job(query))]);
        sandbox.rowpump("check job.yaml").exits(2, words);
    }
}

#[test]
fn a_query_that_would_take_too_long_to_plan_is_refused() {
    let doubled = (1..40).map(|level| format!(", t{level} AS (SELECT a.id FROM t{0} a, t{0} b)", level - 1));
    let doubled = format!("WITH t0 AS (SELECT id FROM input){} SELECT * FROM t39", doubled.collect::<String>());
    let nested = format!("{}SELECT 1{}", "SELECT id FROM input WHERE id NOT IN (".repeat(12), ")".repeat(12));
    for query in [doubled, nested] {
        run(&query).0.exits(2, &["at most 500 tables"]);
    }
    run(&format!("SELECT id{} FROM input", " + id".repeat(2000))).0.exits(2, &["at most 250 operators"]);
}

#[test]
fn a_query_that_only_passes_rows_along_keeps_their_order() {
    let cluster = three_workers("--split-size 200");
    cluster.write("in.csv", (0..2000).fold("id\n".to_owned(), |text, row| text + &*format!("{}\n", row * 7 % 2000)));
    let kept = (0..2000).map(|row| row * 7 % 2000).filter(|id| id % 2 == 0).take(900);
    let expected = kept.zip(1..).fold("id,n\n".to_owned(), |text, (id, n)| text + &*format!("{id},{n}\n"));
    cluster.submit(&job("SELECT id, row_number() OVER () AS n FROM input WHERE id % 2 = 0 LIMIT 900")).ok();
    assert!(cluster.read("out.csv") == expected);
}
