//! Runs each job of the manual, and each of its commands that needs no cluster.

use super::in_repository;
use crate::databases::{Site, mysql, postgres, sqlite, sqlserver};
use crate::harness::files_under;

/// The tutorial has a test of its own, and the other's YAML is the chart's.
const RUN_ELSEWHERE: [&str; 2] = ["docs/tutorial.md", "docs/kubernetes.md"];

const CUSTOMER: &str =
    r#"{"id":1,"closed":"2027-01-02","settings":{"a":1},"invoices":[{"number":7,"lines":[{"price":2.5}]}]}"#;
const EVENT: &str = r#"{"op":"c","after":{"id":1,"ordered_at":1798848000000,"born":1000000},"source":{"connector":"postgresql","lsn":7}}"#;
const FILES: &[(&str, &str)] = &[
    ("orders.csv", "order_id,quantity,price,country_code\n1,2,600,DE\n2,1,5,XX\n"),
    ("totals.csv", "total,country,year\n1200,DE,2027\n5,FR,2026\n"),
    ("data/orders-1.csv", "total,placed\n1.5,03/04/2027\n"),
    ("countries.csv", "code,name\nDE,Germany\n"),
    ("payments.csv", "order_id,region,amount,is_refund\n1,north,10.00,false\n1,north,4.00,true\n2,south,,false\n"),
    ("movements.csv", "sku,quantity,gone,known\na,1,false,false\nb,1,false,false\na,2,false,true\nb,0,true,true\n"),
    ("accounts.dat", "      12Ann                           20270102\n"),
    ("march.csv", "item,sold\npen,3\n"),
    ("customers.csv", "id,closed,discount\n1,false,0.5\n2,true,0\n"),
    ("invoices.csv", "id,customer_id\n7,1\n"),
    ("lines.csv", "invoice_id,price\n7,10\n"),
    ("customers.jsonl", CUSTOMER),
    ("topics/shop.public.orders/0.json", EVENT),
    ("topics/shop.public.people/0.json", EVENT),
];

const SHOP: &str = "CREATE TABLE customers (id integer); INSERT INTO customers VALUES (1);
    CREATE TABLE invoices (id integer, customer_id integer); INSERT INTO invoices VALUES (7, 1);
    CREATE TABLE lines (invoice_id integer); INSERT INTO lines VALUES (7)";
const ORDERS: &str = "CREATE TABLE orders (id integer PRIMARY KEY, status varchar(9)); INSERT INTO orders VALUES (1, 'paid'), (2, 'draft')";
const WAREHOUSE: &str =
    "CREATE SCHEMA sales; CREATE TABLE sales.items (id integer PRIMARY KEY); INSERT INTO sales.items VALUES (7);
    CREATE SCHEMA raw; CREATE TABLE stock (sku text, quantity integer);
    CREATE PROCEDURE audit(text) LANGUAGE sql AS 'SELECT 1'";

const WHOLE: &str = "EXAMPLE";
const TO_CSV: &str = "EXAMPLE\ndestination: {file: out.csv}";

/// For each example: words that only it has, a job around it, what it writes, and the rows of that.
const JOBS: &[[&str; 4]] = &[
    ["flight: large", WHOLE, "out/rest.parquet", "2,1,5,XX,5"],
    ["{file: orders.parquet}", WHOLE, "orders.parquet", "1,2,600,DE\n2,1,5,XX"],
    [
        "group: 0",
        "source: {file: totals.csv}\nsteps:\nEXAMPLE\ndestinations:
- {from: route.large, file: out.csv}\n- {from: route.rest, discard: true}\n- {from: route.audit, file: all.csv}",
        "out.csv",
        "1200,DE,2027",
    ],
    [
        "no_match: keep",
        "source: {file: orders.csv}\nsteps:\nEXAMPLE\ndestination: {file: out.csv}",
        "out.csv",
        "1,2,600,DE,Germany\n2,1,5,XX,",
    ],
    [
        "state.balance",
        "params: {rate: 2}\nsource: {file: payments.csv}\nsteps:\nEXAMPLE- select: balance\ndestination: {file: out.csv}",
        "out.csv",
        "20.00\n28.00",
    ],
    [
        "route.refunds",
        "source: {file: payments.csv}\nsteps:\n- {name: route, split: [{output: refunds, when: is_refund}, {output: sales}]}
EXAMPLE- filter: region = 'north'\ndestination: {file: out.csv}",
        "out.csv",
        "north,6.00",
    ],
    ["data/orders-*.csv", TO_CSV, "out.csv", "1.50,2027-04-03"],
    ["invoices.lines.price", TO_CSV, "out.csv", r#"1,2027-01-02,"{""a"":1}","[{""number"":7,""lines"":[{""price"":2.50}]}]""#],
    ["partition_by", "source: {file: totals.csv}\nEXAMPLE", "out/orders/", "1200,DE,2027\n5,FR,2026"],
    ["file: accounts.dat", TO_CSV, "out.csv", "12,Ann,2027-01-02"],
    [
        "file: out/accounts.dat",
        "source: {file: march.csv}\nsteps: [{derive: {id: sold, name: item, opened: sold}}, {select: [id, name, opened]}]\nEXAMPLE",
        "out/accounts.dat",
        "       3pen                           3",
    ],
    ["sheet: March", WHOLE, "out/sales.xlsx", "pen,3"],
    ["{number: invoice}", WHOLE, "out/lines.csv", "2.5,7"],
    ["parent column: child column", WHOLE, "out/customers.jsonl", r#"{"id":1,"closed":false,"discount":0.5,"invoices":[{"id":7,"customer_id":1,"lines":[{"invoice_id":7,"price":10}]}]}
{"id":2,"closed":true,"discount":0.0,"invoices":[]}"#],
    [
        "parent.parent.discount",
        "source:\n  file: customers.csv
  children: [{file: invoices.csv, relate: {id: customer_id}, children: [{file: lines.csv, relate: {id: invoice_id}}]}]
destination: {file: out.jsonl}\nEXAMPLE",
        "out.jsonl",
        r#"{"id":1,"closed":false,"discount":0.5,"invoices":[{"id":7,"lines":[{"invoice_id":7,"price":5.0}]}]}"#,
    ],
    ["- name: emails", "EXAMPLE\ndestination: {file: out.jsonl}", "out.jsonl", CUSTOMER],
    ["a chapter of invoices.parquet", WHOLE, "out/invoices.parquet", r#"7,1,"[{""price"":2.5}]""#],
    ["status <> 'draft'", WHOLE, "postgres://dw --table raw.orders", "1,paid"],
    ["[customers, order*]", WHOLE, "postgres://dw --table raw.customers", "1"],
    ["SHAPE TABLE invoices", WHOLE, "customers.jsonl", r#"{"id":1,"invoices":[{"id":7,"customer_id":1,"lines":[{"invoice_id":7}]}]}"#],
    ["shop.public.orders", WHOLE, "sqlite:dw.db --table orders", "1,2027-01-02T00:00:00,1000000"],
    ["shop.public.people", "EXAMPLE\nsteps: [{select: [__$operation, born]}]\ndestination: {file: out.csv}", "out.csv", "2,1970-01-01T00:00:01"],
    ["follow: false", WHOLE, "postgres://dw --table raw.items", "7"],
    ["CALL audit", WHOLE, "postgres://dw --table stock", "a,3"],
    ["mysql://pump", "EXAMPLE\nsource: {connection: shop, table: orders}\ndestination: {file: out.csv}", "out.csv", "1,paid\n2,draft"],
    ["sqlserver://loader", "EXAMPLE\nsource: {connection: erp, table: orders}\ndestination: {file: out.csv}", "out.csv", "1,paid\n2,draft"],
];

/// The files and the databases that the manual speaks of.
struct World {
    shop: Site,
    servers: [(&'static str, Site); 3],
}

impl World {
    fn new() -> Self {
        let (shop, warehouse) = (Site::new(sqlite::make), Site::new(postgres::make));
        let [mysql, sqlserver] = [mysql::make, sqlserver::make].map(Site::new);
        for (site, statements) in
            [(&shop, SHOP), (&shop, ORDERS), (&mysql, ORDERS), (&sqlserver, ORDERS), (&warehouse, WAREHOUSE)]
        {
            site.sql(statements);
        }
        let world =
            Self { shop, servers: [("postgres://", warehouse), ("mysql://", mysql), ("sqlserver://", sqlserver)] };
        world.restore_files();
        world.shop.run("source: {file: march.csv}\ndestination: {file: sales.xlsx, sheet: March}").ok();
        world
    }

    fn restore_files(&self) {
        std::fs::remove_dir_all(self.shop.path("out")).ok();
        FILES.iter().for_each(|(name, text)| self.shop.write(name, text));
    }

    /// With each database's URL replaced by that of the test's own.
    fn localise(&self, text: &str) -> String {
        let own = |word: &str| {
            let is_server = |(scheme, _): &&(&str, Site)| word.starts_with(scheme);
            let site = self.servers.iter().find(is_server).map(|(_, site)| site);
            site.or((word == "sqlite:shop.db").then_some(&self.shop)).map(|site| site.db.url())
        };
        let is_between = |letter: char| letter.is_whitespace() || letter == '\'';
        let words = text.split_inclusive(is_between).map(|part| part.split_at(part.trim_end_matches(is_between).len()));
        words.map(|(word, after)| own(word).unwrap_or(word.into()) + after).collect()
    }
}

fn blocks(page: &str, language: &str) -> Vec<String> {
    let text = std::fs::read_to_string(in_repository(page)).unwrap();
    let blocks = text.split("```").skip(1).step_by(2);
    blocks.filter_map(|block| Some(block.strip_prefix(language)?.strip_prefix('\n')?.into())).collect()
}

#[test]
fn every_job_in_the_manual_runs() {
    let pages = files_under(&in_repository("docs")).into_iter().map(|name| format!("docs/{name}"));
    let pages =
        pages.chain(["README.md".into()]).filter(|page| page.ends_with(".md") && !RUN_ELSEWHERE.contains(&&**page));
    let (world, mut examples): (_, Vec<String>) =
        (World::new(), pages.flat_map(|page| blocks(&page, "yaml")).collect());
    for [words, job, output, rows] in JOBS {
        let [example] = &examples.extract_if(.., |example| example.contains(words)).collect::<Vec<_>>()[..] else {
            panic!("`{words}` is not in exactly one example")
        };
        world.restore_files();
        world.shop.sandbox.run(&world.localise(&job.replace(WHOLE, example))).ok();
        let found = match output.ends_with(".jsonl") || output.ends_with(".dat") {
            true => world.shop.read(output),
            false => world.shop.rows(&world.localise(output)).split_once('\n').unwrap().1.into(),
        };
        assert_eq!(found.trim_end(), *rows, "{example}");
    }
    assert_eq!(examples, [""; 0], "each example needs a line in JOBS");
}

#[test]
fn the_commands_in_the_manual_run() {
    let world = World::new();
    world.shop.write("orders.yaml", &blocks("README.md", "yaml")[0]);
    world.servers[0].1.sql(&ORDERS.replace("orders", "raw.orders"));
    world.shop.sql("DROP TABLE orders");
    std::fs::remove_file(world.shop.path("job.yaml")).unwrap();
    for page in ["README.md", "docs/databases.md"] {
        let script = blocks(page, "sh").concat();
        let commands = script.lines().filter_map(|line| line.split('#').next()?.strip_prefix("rowpump "));
        let alone: Vec<_> =
            commands.filter(|line| !line.contains("--coordinator") && !line.starts_with("cluster")).collect();
        assert!(alone.len() > 2);
        alone.into_iter().for_each(|line| drop(world.shop.rowpump(&world.localise(line)).ok()));
        world.servers[0].1.sql("DROP TABLE customers, invoices, lines");
    }
}
