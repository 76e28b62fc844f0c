//! A job whose outputs show any row that is lost, repeated or out of order.

use std::fmt::Write;

use super::Sandbox;

/// The rows numbered from 1. Every seventh has a quoted line end, and every thousandth is bad.
pub struct Ledger {
    rows: usize,
}

impl Ledger {
    /// Makes `ledger.csv` and `ledger.yaml`. `routing` is added to the destinations of the file and the folder.
    pub fn create(sandbox: &Sandbox, rows: usize, routing: &str) -> Self {
        let ledger = Self { rows };
        sandbox.write("ledger.csv", ledger.text(|_| true));
        let job = format!(
            "params: {{out: out}}
source: {{file: ledger.csv, columns: {{amount: integer}}}}
steps:
  - name: by
    split: [{{output: file, when: id % 3 = 0}}, {{output: folder, when: id % 3 = 1}}, {{output: flight}}]
destinations:
  - {{from: by.file, file: '${{out}}/file.parquet', {routing}}}
  - {{from: by.folder, file: '${{out}}/folder/', format: csv, {routing}}}
  - {{from: by.flight, flight: kept}}
errors: {{file: '${{out}}/rejects.csv'}}
"
        );
        sandbox.write("ledger.yaml", job);
        ledger
    }

    fn text(&self, keeps: impl Fn(usize) -> bool) -> String {
        (1..=self.rows).filter(|&id| keeps(id)).fold("id,amount,note\n".into(), |mut text, id| {
            let amount = if id % 1000 == 0 { "bad".into() } else { (id * 7).to_string() };
            let note = if id % 7 == 0 { "\"one\n1,2,two\"" } else { "plain" };
            writeln!(text, "{id},{amount},{note}").unwrap();
            text
        })
    }

    fn expected(&self, remainder: usize) -> String {
        self.text(|id| id % 3 == remainder && id % 1000 != 0)
    }

    #[track_caller]
    pub fn assert_files(&self, sandbox: &Sandbox, out: &str) {
        assert!(sandbox.rows(&format!("{out}/file.parquet")) == self.expected(0), "the file has other rows");
        assert!(sandbox.rows(&format!("{out}/folder/")) == self.expected(1), "the folder has other rows");
        let rejects = sandbox.rows(&format!("{out}/rejects.csv"));
        let lines: Vec<&str> =
            rejects.split("ledger.csv:").skip(1).map(|rest| rest.split(',').next().unwrap()).collect();
        let expected: Vec<String> =
            (1000..=self.rows).step_by(1000).map(|id| (id + 1 + (id - 1) / 7).to_string()).collect();
        assert_eq!(lines, expected);
    }

    #[track_caller]
    pub fn assert_kept(&self, sandbox: &Sandbox, job: &str) {
        assert!(
            sandbox.rowpump(&format!("read {job}/kept")).ok().stdout == self.expected(2),
            "the Flight output has other rows"
        );
    }

    #[track_caller]
    pub fn assert_delivered(&self, sandbox: &Sandbox, job: &str) {
        self.assert_files(sandbox, "out");
        self.assert_kept(sandbox, job);
        assert!(!sandbox.has_staging(), "{:?}", sandbox.tree());
    }
}
