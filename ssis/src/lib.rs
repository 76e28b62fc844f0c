//! Converts SSIS packages to job files.
//!
//! A package's control flow is put in one order, and each task becomes a job. What cannot be converted leaves a
//! `todo` in its job, which the job parser refuses, and a line in the report.

mod connection;
mod control;
mod draft;
mod expression;
mod flow;
mod names;
mod order;
mod package;
mod paths;
mod project;
mod report;
mod statement;
mod types;
mod values;
mod variables;
mod xml;
mod yaml;

pub use project::{Project, import};
pub use report::{Import, ImportedJob, ImportedPackage};

/// The error says why something has no place in a job, and what a person can do.
type Converted<T> = Result<T, String>;
