//! What an import has made, and what it leaves to a person.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use serde::Serialize;

const SCRIPT: &str = r#"#!/bin/sh
# Runs the jobs in the package's order, until one fails.
set -e
cd "$(dirname "$0")"

"#;

#[derive(Serialize)]
pub struct Import {
    pub packages: Vec<ImportedPackage>,
}

#[derive(Default, Serialize)]
pub struct ImportedPackage {
    /// Its file, from the folder that was imported.
    pub path: String,
    /// Where its jobs are in the output folder. Empty for a package that was imported alone.
    pub folder: String,
    /// Why it could not be read.
    pub error: Option<String>,
    /// In the order in which they must run.
    pub jobs: Vec<ImportedJob>,
    pub notes: Vec<String>,
}

#[derive(Serialize)]
pub struct ImportedJob {
    pub file: String,
    pub task: String,
    pub is_data_flow: bool,
    /// What a person must do before it can run.
    pub todo: Vec<String>,
    /// Where it behaves differently from its task.
    pub notes: Vec<String>,
    #[serde(skip)]
    pub text: String,
}

impl Import {
    pub const REPORT: &str = "report.md";

    /// Whether nothing is left to do by hand.
    pub fn is_complete(&self) -> bool {
        self.packages
            .iter()
            .all(|package| package.error.is_none() && package.jobs.iter().all(|job| job.todo.is_empty()))
    }

    /// Each with its path in the output folder.
    pub fn files(&self) -> Vec<(PathBuf, String)> {
        let mut files = vec![(Self::REPORT.into(), self.report())];
        for package in self.packages.iter().filter(|package| !package.jobs.is_empty()) {
            let folder = Path::new(&package.folder);
            let runs = package.jobs.iter().map(|job| format!("rowpump run {}\n", job.file));

            files.push((folder.join("run.sh"), SCRIPT.to_owned() + &runs.collect::<String>()));
            files.extend(package.jobs.iter().map(|job| (folder.join(&job.file), job.text.clone())));
        }
        files
    }

    pub fn summary(&self) -> String {
        let jobs = || self.packages.iter().flat_map(|package| &package.jobs);
        let count = |is_data_flow, what| {
            let all = || jobs().filter(move |job| job.is_data_flow == is_data_flow);
            format!("{} of {} {what}", all().filter(|job| job.todo.is_empty()).count(), all().count())
        };
        let others = jobs().any(|job| !job.is_data_flow).then(|| format!(", and {}", count(false, "other tasks")));
        format!("Converted {}{}.", count(true, "data flows"), others.unwrap_or_default())
    }

    fn report(&self) -> String {
        let mut report = format!("# Import from SSIS\n\n{}\n", self.summary());
        for package in &self.packages {
            writeln!(report, "\n## {}\n", plain(&package.path)).ok();
            let error = package.error.iter().map(|reason| format!("**To do:** it was not imported: {reason}."));
            let nothing = (package.jobs.is_empty() && package.error.is_none()).then(|| "It has nothing to run.".into());
            for line in error.chain(nothing).chain(package.notes.iter().cloned()) {
                writeln!(report, "- {}", plain(&line)).ok();
            }
            for job in &package.jobs {
                let state = if job.todo.is_empty() { "Converted" } else { "Not finished" };
                let (path, task) = (Path::new(&package.folder).join(&job.file), plain(&job.task));
                write!(report, "\n### {}\n\n{state}: the task `{task}`.\n\n", path.display()).ok();
                for line in job.todo.iter().map(|todo| format!("**To do:** {todo}")).chain(job.notes.iter().cloned()) {
                    writeln!(report, "- {}", plain(&line)).ok();
                }
            }
        }
        report.replace("\n\n\n", "\n\n")
    }
}

/// A package's names cannot start a line, a link or a tag of the report.
fn plain(text: &str) -> String {
    text.replace(char::is_control, " ").replace('<', "&lt;").replace("](", "] (")
}
