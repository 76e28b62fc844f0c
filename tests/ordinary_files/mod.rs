//! Files as people save them.

mod compression;
mod detection;
mod fixed_width;
mod json_columns;
mod limits;
mod partitions;
mod warnings;
mod workbooks;

use crate::harness::Sandbox;

/// The rows of a source with these keys, as JSON Lines, which show their types.
fn typed(sandbox: &Sandbox, keys: &str) -> String {
    sandbox.run(&format!("source: {{{keys}}}\ndestination: {{file: typed.jsonl}}")).ok().balance();
    sandbox.read("typed.jsonl")
}

fn explained(sandbox: &Sandbox, keys: &str) -> String {
    sandbox.write("explained.yaml", format!("source: {{{keys}}}\ndestination: {{file: typed.jsonl}}"));
    sandbox.rowpump("explain explained.yaml").ok().stdout
}
