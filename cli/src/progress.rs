//! A running job's progress, on standard error.

use std::time::Instant;

use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use rowpump_proto::{JobStatus, State};

const TEMPLATE: &str = "{wide_bar} {percent:>3}%  {msg}  {binary_bytes_per_sec}  {eta} left";

/// Draws a bar on a terminal. Anywhere, it says what holds a job up.
pub struct Progress {
    bar: ProgressBar,
    first_seen: Option<(Instant, u64)>,
    waiting: String,
}

impl Progress {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template(TEMPLATE).unwrap_or_else(|_| ProgressStyle::default_bar());
        Self { bar: ProgressBar::no_length().with_style(style), first_seen: None, waiting: String::new() }
    }

    pub fn show(&mut self, status: &JobStatus) {
        if status.waiting != self.waiting && !status.waiting.is_empty() {
            self.bar.suspend(|| eprintln!("waiting: {}", status.waiting));
        }
        self.waiting.clone_from(&status.waiting);
        if status.size == 0 {
            return;
        }
        let rows: u64 = status.sets.iter().map(|set| set.read).sum();
        let (since, rows_then) = *self.first_seen.get_or_insert((Instant::now(), rows));
        let rate = rows.saturating_sub(rows_then) as f64 / since.elapsed().as_secs_f64().max(1e-3);
        let doing = if status.state() == State::Committing {
            "committing".into()
        } else {
            format!("{} rows/s", HumanCount(rate as u64))
        };
        self.bar.update(|bar| {
            bar.set_len(status.size);
            bar.set_pos(status.size_done);
        });
        self.bar.set_message(format!("{} rows  {doing}", HumanCount(rows)));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
