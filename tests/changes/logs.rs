//! What reading any database's log must do.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rand::prelude::*;
use rustix::process::Signal;

use crate::databases::{Database, Make, Site};
use crate::harness::{Cluster, Outcome, Process, Sandbox, eventually};

/// Jobs read `db`, and write `copy`.
pub struct Pair {
    pub site: Site,
    pub copy: Box<dyn Database>,
}

impl std::ops::Deref for Pair {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

impl Pair {
    pub fn new(make: Make) -> Self {
        let site = Site::new(make);
        Self { copy: make(&site), site }
    }

    pub fn job(&self, text: &str) -> String {
        self.site.job(&format!("  copy: {}\n{text}", self.copy.url()))
    }

    pub fn run(&self, text: &str) -> Outcome {
        self.sandbox.run(&self.job(text))
    }

    /// Applies all tables' changes.
    pub fn replica(&self, cdc: &str) -> String {
        self.job(&format!("source: {{connection: db, tables: ['*'], cdc: {{{cdc}}}}}\ndestination: {{connection: copy, table: '{{table}}', write: apply}}"))
    }

    pub fn replicate(&self, cdc: &str) -> Outcome {
        self.sandbox.run(&self.replica(cdc))
    }

    pub fn is_equal(&self, table: &str) -> bool {
        let rows = format!("SELECT * FROM {table} ORDER BY 1");
        self.copy.try_sql(&rows) == Ok(self.sql(&rows))
    }

    #[track_caller]
    pub fn assert_equal(&self, table: &str) {
        let rows = format!("SELECT * FROM {table} ORDER BY 1");
        assert_eq!(self.copy.sql(&rows), self.sql(&rows), "{table}");
    }
}

/// A folder's changes, without their places and masks.
pub fn logged(sandbox: &Sandbox, folder: &str) -> String {
    let rows = sandbox.rows(folder);
    let short = rows.lines().skip(1).map(|line| {
        let values: Vec<&str> = line.split(',').collect();
        [&values[2..3], &values[4..]].concat().join(",")
    });
    short.collect::<Vec<_>>().join(" ")
}

pub fn a_copy_is_handed_over_to_the_log(make: Make) {
    let pair = Pair::new(make);
    pair.numbers("things", 300);
    assert_eq!(pair.replicate("").ok().balance(), [300, 0, 0]);
    assert_eq!(pair.replicate("").ok().balance(), [0, 0, 0]);
    pair.sql("INSERT INTO things VALUES (301, ''), (302, NULL); UPDATE things SET name = 'changed' WHERE id < 3; DELETE FROM things WHERE id = 7");
    pair.sql("UPDATE things SET id = 900 WHERE id = 9");
    pair.sql("{begin}; DELETE FROM things; ROLLBACK");
    assert_eq!(pair.replicate("").ok().balance(), [7, 0, 0]);
    pair.assert_equal("things");
    pair.numbers("newer", 5);
    pair.sql("DELETE FROM things WHERE id = 1");
    pair.replicate("").ok();
    pair.sql("TRUNCATE TABLE things; INSERT INTO things VALUES (1, 'again'); UPDATE newer SET name = NULL");
    pair.replicate("mode: net").ok();
    ["things", "newer"].into_iter().for_each(|table| pair.assert_equal(table));
}

/// The table must have its old values logged.
pub fn each_mode_gives_a_folder_each_change_once(pair: &Pair) {
    let modes = [
        ("all", "4,1,a 4,1,b 2,3,c 1,3,c 1,2,name 2 2,4,name 2"),
        ("all_with_old_values", "3,1,name 1 4,1,a 3,1,a 4,1,b 2,3,c 1,3,c 1,2,name 2 2,4,name 2"),
        ("net", "4,1,b 1,2,name 2 2,4,name 2"),
        ("net_with_update_mask", "4,1,b,false,true 1,2,name 2,true,true 2,4,name 2,true,true"),
        ("net_with_merge", "5,1,b 1,2,name 2 5,4,name 2"),
    ];
    let sets = modes.map(|(mode, _)| {
        format!("- {{source: {{connection: db, table: things, cdc: {{mode: {mode}, initial_load: false}}}}, destination: {{file: {mode}/}}}}\n")
    });
    let job = format!("sets:\n{}", sets.concat());
    pair.run(&job).ok();
    pair.sql("UPDATE things SET name = 'a' WHERE id = 1; UPDATE things SET name = 'b' WHERE id = 1; INSERT INTO things VALUES (3, 'c')");
    pair.sql("DELETE FROM things WHERE id = 3; UPDATE things SET id = 4 WHERE id = 2");
    for _again in 0..2 {
        pair.run(&job).ok();
        modes.into_iter().for_each(|(mode, changes)| assert_eq!(logged(pair, &format!("{mode}/")), changes, "{mode}"));
    }
}

pub fn a_new_column_is_added_and_a_dropped_one_stops_the_job(make: Make) {
    let pair = Pair::new(make);
    pair.numbers("things", 3);
    pair.replicate("").ok();
    pair.sql("INSERT INTO things VALUES (4, 'before'); ALTER TABLE things ADD c varchar(5); INSERT INTO things VALUES (5, 'after', 'k')");
    assert_eq!(pair.replicate("").ok().balance(), [2, 0, 0]);
    pair.sql("ALTER TABLE things ADD d integer NOT NULL DEFAULT 7; DELETE FROM things WHERE id = 1");
    pair.replicate("").ok();
    pair.assert_equal("things");
    let before = pair.copy.sql("SELECT * FROM things ORDER BY 1");
    pair.sql(
        "DELETE FROM things WHERE id = 2; ALTER TABLE things DROP COLUMN name; INSERT INTO things VALUES (6, 'y', 8)",
    );
    pair.replicate("").exits(1, &["`name`", "dropped", "cdc reset"]);
    assert_eq!(pair.copy.sql("SELECT * FROM things ORDER BY 1"), before);
    assert!(pair.rowpump("cdc status job.yaml").exits(1, &[]).stdout.contains("dropped"));
    pair.copy.sql("ALTER TABLE things DROP COLUMN name");
    pair.rowpump("cdc reset job.yaml").ok();
    pair.replicate("").ok();
    pair.assert_equal("things");
}

pub fn a_crash_at_any_step_loses_and_repeats_no_change(make: Make) {
    let pair = Pair::new(make);
    pair.numbers("things", 1);
    let destinations = "destinations: [{connection: copy, table: history, write: append}, {file: out/}]";
    pair.write("job.yaml", pair.job(&format!("source: {{connection: db, table: things, cdc: {{}}}}\n{destinations}")));
    let steps = [
        "after-stage",
        "after-load",
        "after-finish",
        "after-decided",
        "after-commit",
        "before-publish",
        "before-close",
    ];
    for (step, id) in steps.into_iter().zip(2..) {
        assert!(!pair.command("run job.yaml").env("ROWPUMP_CRASH_AT", step).output().unwrap().status.success());
        pair.sql(&format!("INSERT INTO things VALUES ({id}, 'name {id}')"));
    }
    pair.rowpump("run job.yaml").ok();
    assert_eq!(pair.copy.sql("SELECT id, name FROM history ORDER BY id"), pair.sql("SELECT * FROM things ORDER BY id"));
    assert_eq!(logged(&pair, "out/"), (1..=8).map(|id| format!("2,{id},name {id}")).collect::<Vec<_>>().join(" "));
}

pub fn a_job_follows_until_it_is_stopped(make: Make) {
    let pair = Pair::new(make);
    pair.numbers("things", 10);
    pair.write("job.yaml", pair.replica("follow: true"));
    let mut job = Process::start(&pair, &mut pair.command("run job.yaml --json"));
    for change in [
        "UPDATE things SET name = 'a' WHERE id = 1",
        "ALTER TABLE things ADD c integer; INSERT INTO things VALUES (11, 'b', 1)",
    ] {
        eventually("the changes so far", || pair.is_equal("things").then_some(()));
        pair.sql(change);
    }
    eventually("the last change", || pair.is_equal("things").then_some(()));
    job.signal(Signal::INT);
    assert_eq!(job.wait().exits(130, &[]).balance(), [12, 0, 0]);
}

/// Follows all tables on a cluster while `write` is called again and again, and servers are killed at random.
/// `SOAK_KILLS` makes it longer. `check` looks at the copy meanwhile.
pub fn follow_under_kills(pair: &Pair, tables: &[&str], write: impl Fn() + Sync, check: impl Fn()) {
    const SERVERS: [&str; 4] = ["c0", "c1", "w1 --split-size 100KB", "w2 --split-size 100KB"];
    let kills = std::env::var("SOAK_KILLS").map_or(4, |kills| kills.parse().unwrap());
    let (mut cluster, is_over) = (Cluster::empty(Sandbox::new(), 1, 2, "").with(&SERVERS), AtomicBool::new(false));
    let mut random = StdRng::seed_from_u64(kills);
    cluster.write("job.yaml", pair.replica("follow: true"));
    let id = std::thread::scope(|scope| {
        // A test that fails must end all the same.
        let _ending = Ending(&is_over);
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                write();
            }
        });
        let id = cluster.detach("job.yaml");
        for kill in 0..kills {
            std::thread::sleep(Duration::from_millis(random.random_range(300..2500)));
            let victim = if kill % 4 == 2 { cluster.leader() } else { SERVERS[random.random_range(2..4)].into() };
            cluster.add(&[&victim]);
            check();
        }
        id
    });
    eventually("the copy to catch up", || {
        let status = cluster.status(&id);
        assert_ne!(status["state"], "failed", "{status}");
        tables.iter().all(|table| pair.is_equal(table)).then_some(())
    });
    cluster.rowpump(&format!("cancel {id}")).ok();
    assert_eq!(cluster.finish(&id).json()["state"], "cancelled");
}

struct Ending<'a>(&'a AtomicBool);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

macro_rules! log_conformance {
    ($make:path) => {
        for_database!($make, logs:
            a_copy_is_handed_over_to_the_log,
            a_new_column_is_added_and_a_dropped_one_stops_the_job,
            a_crash_at_any_step_loses_and_repeats_no_change,
            a_job_follows_until_it_is_stopped
        );
    };
}
