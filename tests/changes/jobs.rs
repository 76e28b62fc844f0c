//! Jobs that would lose or misplace changes, and change tables that are not right.

use super::change_table;
use crate::databases::{Site, sqlite};

const SOURCE: &str = "source: {file: in.csv, cdc: {keys: [id]}}";

fn site() -> Site {
    let site = Site::new(sqlite::make);
    site.write("in.csv", change_table("v", "2,1,a 1,1,a 2,1,b 2,2,c 4,3,d 1,4,e"));
    site
}

#[test]
fn a_job_that_would_misplace_changes_is_refused_with_the_fix() {
    let site = site();
    let log = "source: {connection: db, table: things, cdc: {follow: true}}";
    let refused = [
        (format!("{SOURCE}\ndestination: {{connection: db, table: t}}"), "say `write: apply`"),
        (
            "source: {file: in.csv}\ndestination: {connection: db, table: t, write: apply}".into(),
            "give the source `cdc`",
        ),
        (format!("{SOURCE}\nsteps: [{{select: [id, v]}}]\ndestination: {{file: out.csv}}"), "without `__$operation`"),
        (
            format!(
                "{SOURCE}\nsteps: [{{sql: SELECT * FROM input}}]\ndestination: {{connection: db, table: t, write: apply}}"
            ),
            "no order",
        ),
        ("source: {file: in.csv, cdc: {mode: net}}\ndestination: {file: out.csv}".into(), "`net` needs `keys`"),
        (
            "source: {file: in.csv, cdc: {mode: net_with_update_mask, keys: id}}\ndestination: {file: out.csv}".into(),
            "`__$update_mask`",
        ),
        ("source: {file: in.csv, cdc: {follow: true}}\ndestination: {file: out.csv}".into(), "for a database's log"),
        (format!("{log}\ndestination: {{file: out.csv}}"), "replace"),
        (
            format!("{log}\ndestination: {{file: out/}}\nerrors: {{file: rejects.csv}}"),
            "each commit would replace this",
        ),
    ];
    for (job, words) in refused {
        site.run(&job).exits(2, &[words]);
    }
}

#[test]
fn the_classic_flow_needs_net_changes_for_its_queries() {
    let site = site();
    site.sql("CREATE TABLE things (id integer PRIMARY KEY, v text); INSERT INTO things VALUES (3, 'old'), (4, 'old')");
    let flow = "
steps:
  - {name: route, cdc_split: {}}
  - {name: new, from: route.insert, select: [id, v]}
destinations:
  - {from: new, connection: db, table: things, write: append}
  - {from: route.update, connection: db, query: 'UPDATE things SET v = :v WHERE id = :id'}
  - {from: route.delete, connection: db, query: 'DELETE FROM things WHERE id = :id'}";
    site.run(&format!("{SOURCE}{flow}")).exits(2, &["could overtake", "mode: net"]);
    assert_eq!(site.run(&format!("{}{flow}", SOURCE.replace("keys", "mode: net, keys"))).ok().balance(), [6, 0, 2]);
    assert_eq!(site.sql("SELECT * FROM things ORDER BY id"), "1|b\n2|c\n3|d");
}

#[test]
fn the_outputs_of_any_cdc_split_are_applied_in_source_order() {
    let site = site();
    let to =
        |output: &str| format!("- {{from: route.{output}, connection: db, table: things, write: apply, keys: id}}\n");
    let destinations = ["insert", "update", "delete"].map(to).concat();
    site.run(&format!(
        "source: {{file: in.csv}}\nsteps: [{{name: route, cdc_split: {{}}}}]\ndestinations:\n{destinations}"
    ))
    .ok();
    assert_eq!(site.sql("SELECT * FROM things ORDER BY id"), "1|b\n2|c\n3|d");
}

#[test]
fn a_change_table_can_come_from_a_query() {
    let site = site();
    site.rowpump(&format!("copy in.csv {} --to-table changes", site.db.url())).ok();
    let source = "source: {connection: db, query: SELECT * FROM changes ORDER BY random(), cdc: {mode: net, keys: id}}";
    site.run(&format!("{source}\nsteps: [{{select: [__$operation, id, v]}}]\ndestination: {{file: out.csv}}")).ok();
    assert_eq!(site.read("out.csv"), "__$operation,id,v\n2,1,b\n2,2,c\n4,3,d\n1,4,e\n");
}

#[test]
fn a_change_without_a_place_or_a_key_is_a_bad_row() {
    let site = site();
    site.write("in.csv", "__$start_lsn,__$seqval,__$operation,id\n0x01,0x01,2,1\n,0x01,2,2\nsoon,0x01,2,3\n0x04,0x01,2,\n0x05,0x01,9,5\n");
    let job = "source: {file: in.csv, cdc: {mode: net, keys: id}}\ndestination: {file: out.csv}";
    site.run(job).exits(1, &["line 3", "a position cannot be NULL"]);
    assert_eq!(site.run(&format!("{job}\nerrors: {{file: rejects.csv}}")).ok().balance(), [5, 3, 0]);
    assert_eq!(site.read("out.csv"), "__$start_lsn,__$seqval,__$operation,id\n0x01,0x01,2,1\n0x05,0x01,9,5\n");
}
