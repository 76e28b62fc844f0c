//! A job's report.

use std::path::Path;

use indicatif::HumanCount;
use rowpump_job::{Error, ErrorKind};
use rowpump_proto::{JobStatus, SetStatus, State, Tally};
use serde_json::{Value, json};

use crate::console::{Console, Exit, error_json, table};

pub fn state_name(status: &JobStatus) -> String {
    status.state().as_str_name().to_lowercase()
}

pub fn seconds(status: &JobStatus) -> f64 {
    ((status.until_micros - status.submitted_micros).max(0) / 1000) as f64 / 1000.0
}

pub fn submitted(status: &JobStatus) -> String {
    chrono::DateTime::from_timestamp_micros(status.submitted_micros)
        .unwrap_or_default()
        .to_rfc3339_opts(chrono::SecondsFormat::Secs, true)
}

pub fn summary_json(status: &JobStatus) -> Value {
    let mut summary = json!({"id": status.id, "job": status.name, "state": state_name(status),
                             "submitted": submitted(status), "seconds": seconds(status)});
    if !status.waiting.is_empty() {
        summary["waiting"] = json!(status.waiting);
    }
    if let (Some(summary), Some(Value::Object(error))) =
        (summary.as_object_mut(), status.failure.clone().map(|failure| error_json(&failure.into())))
    {
        summary.extend(error);
    }
    summary
}

fn full_json(status: &JobStatus) -> Value {
    let by_name =
        |tallies: &[Tally]| tallies.iter().map(|tally| (tally.name.clone(), json!(tally.rows))).collect::<Value>();
    let set = |set: &SetStatus| {
        json!({"name": set.name, "read": set.read, "errors": set.errors, "dropped": set.dropped, "ignored": set.ignored,
               "outputs": by_name(&set.outputs), "written": by_name(&set.written)})
    };
    let mut report = summary_json(status);
    report["sets"] = status.sets.iter().map(set).collect();
    report["workers"] = status
        .workers
        .iter()
        .map(|worker| json!({"name": worker.name, "read": worker.read, "written": worker.written}))
        .collect();
    report["warnings"] = json!(status.warnings);
    report["landed"] = json!(status.landed);
    report["resumable"] = json!(status.resumable);
    report
}

/// A path as short as it can be from here.
pub fn nearby(place: &str) -> String {
    let here = std::env::current_dir().ok().filter(|here| here != Path::new("/"));
    here.and_then(|here| place.strip_prefix(&format!("{}/", here.display()))).unwrap_or(place).into()
}

fn set_text(set: &SetStatus) -> String {
    let others = [(set.errors, "rejected"), (set.dropped, "dropped"), (set.ignored, "with errors ignored")];
    let others: String = others
        .iter()
        .filter(|(rows, _)| *rows > 0)
        .map(|(rows, what)| format!(", {} {what}", HumanCount(*rows)))
        .collect();
    let rows = set
        .written
        .iter()
        .chain(&set.exceptions)
        .map(|tally| vec![tally.from.clone(), HumanCount(tally.rows).to_string(), nearby(&tally.place)]);
    format!(
        "{}: {} read{others}\n{}\n\n",
        set.name,
        HumanCount(set.read),
        table(&["OUTPUT", "ROWS", "DESTINATION"], &[1], rows)
    )
}

fn text(status: &JobStatus) -> String {
    let has_failed = status.failure.is_some();
    let mut text: String = status.sets.iter().filter(|set| !has_failed || set.read > 0).map(set_text).collect();
    text += &match status.state().has_ended() {
        true => format!("{} {} after {:.2} s (id {})\n", status.name, state_name(status), seconds(status), status.id),
        false => format!(
            "{} is {}, {}% read (id {})\n",
            status.name,
            state_name(status),
            status.size_done * 100 / status.size.max(1),
            status.id
        ),
    };
    if !status.waiting.is_empty() {
        text += &format!("waiting: {}\n", status.waiting);
    }
    if has_failed {
        let landed: Vec<String> = status.landed.iter().map(|place| nearby(place)).collect();
        text += &if landed.is_empty() {
            "No destination was changed.\n".into()
        } else {
            format!("Only these were written: {}\n", landed.join(", "))
        };
    }
    if status.resumable {
        text += &format!("Once that is put right, `rowpump resume {}` continues it.\n", status.id);
    }
    text
}

/// Prints the report, and returns the status that it calls for.
pub fn show(console: &Console, status: &JobStatus, was_interrupted: bool) -> Exit {
    let error = status.failure.clone().map(Error::from).filter(|error| error.kind != ErrorKind::Cancelled);
    let is_invalid = error.as_ref().is_some_and(|error| error.kind == ErrorKind::Invalid) && status.landed.is_empty();
    console.warn(&status.warnings);
    console.show(&full_json(status), || if is_invalid { String::new() } else { text(status) });
    error.inspect(|error| console.complain(error));
    match status.state() {
        State::Cancelled if was_interrupted => Exit::Interrupted,
        State::Failed if is_invalid => Exit::Invalid,
        State::Failed | State::Cancelled => Exit::Failed,
        _ => Exit::Done,
    }
}
