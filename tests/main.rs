//! rowpump as its users meet it: the real binary, real servers and stock clients.
//!
//! `scripts/test` installs the programs that these start.
#![allow(clippy::unwrap_used, reason = "a test's helpers fail by panicking, as the test does")]

mod arrow_ipc;
mod bad_rows;
mod changes;
mod cluster;
mod commands;
mod commit;
mod crashes;
mod csv;
mod databases;
mod examples;
mod expressions;
mod file_per_row;
mod functions;
mod harness;
mod hierarchy;
mod hierarchy_model;
mod import;
mod job_files;
mod json;
mod lookup;
mod model;
mod operating;
mod ordinary_files;
mod parquet;
mod recovery;
mod s3;
mod script;
mod security;
mod shortcuts;
mod soak;
mod sql;
mod trying;
mod union;
mod values;
