//! `import`: packages are converted, and their jobs are run.

mod components;
mod control;
mod expressions;
mod files;
mod package;

use self::package::Format;
use crate::harness::{Outcome, Sandbox};

const FORMATS: [Format; 2] = [Format::Of2008, Format::Of2014];
const JOB: &str = "jobs/01-flow.yaml";

fn import(sandbox: &Sandbox, package: &str) -> Outcome {
    sandbox.write("sample.dtsx", package);
    std::fs::remove_dir_all(sandbox.path("jobs")).ok();
    sandbox.rowpump("import sample.dtsx --output jobs --data .")
}

/// Imports a package of one data flow, and runs that on these files.
#[track_caller]
fn run(package: &str, files: &[(&str, &str)]) -> Sandbox {
    let sandbox = Sandbox::with(files);
    import(&sandbox, package).ok();
    let outcome = sandbox.rowpump(&format!("run {JOB}"));
    assert_eq!(outcome.code, Some(0), "{}\n{}", sandbox.read(JOB), outcome.stderr);
    sandbox
}

/// The lines of a file, which must end as Windows ends them.
#[track_caller]
fn lines(sandbox: &Sandbox, name: &str) -> Vec<String> {
    sandbox.read(name).split_terminator("\r\n").map(String::from).collect()
}
