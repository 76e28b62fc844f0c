//! An SSIS package, or the expression of a small one's Derived Column.
#![no_main]

use rowpump_job::{Job, JobText};
use rowpump_ssis::Project;

const PACKAGE: &str = include_str!("../../seeds/flow.ssis");

libfuzzer_sys::fuzz_target!(|text: &str| {
    let package = match text.starts_with('<') {
        true => text.into(),
        false => PACKAGE.replace("UPPER(s)", &text.replace('&', "&amp;").replace('<', "&lt;").replace('"', "&quot;")),
    };
    let Ok(imported) = Project::default().convert("fuzz", &package) else { return };
    for job in imported.jobs {
        let (_, problems) = Job::parse_leniently(&JobText::new("fuzz.yaml", &job.text));
        assert_eq!(problems.is_empty(), job.todo.is_empty(), "{problems:?}\n{}", job.text);
        assert!(problems.iter().all(|problem| !problem.message.contains("YAML")), "{problems:?}\n{}", job.text);
    }
});
