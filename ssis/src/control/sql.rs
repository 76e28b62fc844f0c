//! Execute SQL tasks, which join the load beside them where that gives the same result.

use super::{Plan, Task};
use crate::connection::Database;
use crate::draft::{Draft, Load, Piece, add_once};
use crate::statement::{self, Token};
use crate::yaml::{Map, Node};
use crate::{Converted, flow};

pub struct Script {
    database: Database,
    batches: Vec<String>,
}

impl<'a> Plan<'a> {
    pub(super) fn execute_sql(&mut self, mut job: Draft<'a>) {
        let settings = job.task.settings();
        if job.package.connection(settings.text("Connection")).is_some_and(flow::is_workbook) {
            return match statement::words(settings.text("SqlStatementSource"))
                .first()
                .map(|word| word.to_uppercase())
                .as_deref()
            {
                Some("CREATE" | "DROP") => {
                    self.notes.push(format!("`{}` is left out, since a workbook is written whole.", job.task.name()))
                }
                _ => self.by_hand(job, "it runs SQL on a workbook; read the sheet in a job".into()),
            };
        }
        let untouched = job.clone();
        match script(&mut job) {
            Ok(script) => {
                alone(&mut job, &script);
                let is_certain = job.obstacles.is_empty();
                self.tasks.push(Task { job, is_data_flow: false, is_certain, script: Some(script) });
            }
            Err(reason) => self.by_hand(untouched, reason),
        }
    }
}

fn script(job: &mut Draft) -> Converted<Script> {
    let (task, settings) = (job.task, job.task.settings());
    let bindings: Vec<_> = settings.all("ParameterBinding").collect();
    if settings.all("ResultBinding").next().is_some()
        || bindings.iter().any(|own| own.text("ParameterDirection") != "Input")
    {
        return Err(
            "it puts a result in a variable; move its query into the job that needs that, or pass it with `--param`"
                .into(),
        );
    }
    if job.scope.file_loop.is_some() {
        return Err("it ran once for each file of a loop; write it for all of them, as the load's `after_sql`".into());
    }
    let written = settings.text("SqlStatementSource");
    let parts = match settings.text("SqlStmtSourceType") {
        "FileConnection" => return Err("its SQL is in a file; put that in a load's `before_sql` or `after_sql`".into()),
        "Variable" => job
            .scope
            .parts_of_variable(written)
            .map_err(|reason| format!("an expression gives its SQL, and {reason}"))?,
        _ => job.property("its SQL", task.expression_of("SqlStatementSource"), written),
    };
    let (database, mut sql) = (job.database(settings.text("Connection"))?, job.statement(&parts)?);
    let mut values = Vec::new();
    for binding in bindings {
        values.push((binding.text("ParameterName"), job.bound(binding.text("DtsVariableName"))?));
    }
    if settings.flag("IsStoredProc") {
        let arguments: Vec<_> =
            values.iter().map(|(name, value)| format!("@{} = {value}", name.trim_start_matches('@'))).collect();
        sql = format!("EXEC {sql} {}", arguments.join(", "));
    } else if statement::tokens(&sql).any(|(_, text)| text == "?") {
        values.sort_by_key(|(name, _)| name.parse::<u32>().ok());
        sql = statement::with_markers(&sql, values.into_iter().map(|(_, value)| value).collect())?;
    } else {
        let named = |word: &str| {
            values.iter().find(|(name, _)| {
                word.strip_prefix('@').is_some_and(|word| word.eq_ignore_ascii_case(name.trim_start_matches('@')))
            })
        };
        sql = statement::tokens(&sql)
            .map(|(token, text)| named(text).filter(|_| token == Token::Word).map_or(text, |(_, value)| value))
            .collect();
    }
    statement::stays_in_transaction(&sql)?;
    let batches = statement::batches(&sql);
    if batches.is_empty() { Err("it has no SQL".into()) } else { Ok(Script { database, batches }) }
}

/// A job runs SQL for the rows that it has, so this one has a single row.
fn alone(job: &mut Draft, Script { database, batches }: &Script) {
    let piece = |name: &str, from, keys| Piece { name: name.into(), is_named: false, from, keys };
    let connection = || Map::of("connection", &database.name);
    let source = connection().with("query", "SELECT 1 AS once").commented("One row, so that the SQL runs once.");
    job.sources.push(piece("source", Vec::new(), source));
    let (last, earlier) = batches.split_last().map_or(("", &[][..]), |(last, earlier)| (last.as_str(), earlier));
    let before = (!earlier.is_empty()).then(|| Node::one_or_list(earlier.iter().map(Node::from).collect()));
    job.destinations.push(piece(
        "",
        vec!["source".into()],
        connection().with_some("before_sql", before).with("query", last),
    ));
}

/// Moves each script into the data flow after it, or else the one before it, if it can be.
pub fn fold(tasks: &mut Vec<Task>) {
    for later in (1..tasks.len()).rev() {
        if let [earlier, flow, ..] = &mut tasks[later - 1..]
            && join(flow, earlier, "before_sql")
        {
            tasks.remove(later - 1);
        }
    }
    let mut later = 1;
    while let Some([flow, script, ..]) = tasks.get_mut(later - 1..) {
        if join(flow, script, "after_sql") { drop(tasks.remove(later)) } else { later += 1 }
    }
}

fn join(flow: &mut Task, task: &Task, key: &str) -> bool {
    let (Some(Script { database, batches }), job) = (&task.script, &mut flow.job) else { return false };
    let is_there = |load: &Load| load.database.url == database.url;
    let Some(load) = job.loads.iter().find(|load| is_there(load)) else { return false };
    let clashes = |(name, value): &(String, _)| job.params.iter().any(|(own, other)| own == name && other != value);

    if !task.is_certain || !flow.is_certain || task.job.params.iter().any(clashes) {
        return false;
    }
    let (sql, destination) = (batches.join("\n"), load.destination);
    let emptied = statement::emptied(&sql).filter(|_| key == "before_sql");
    // A job's sources are read before its SQL has run, and its databases commit apart.
    let affects = |(other, query): &(Database, String)| match &emptied {
        Some(tables) => {
            other.address == database.address
                && tables.iter().any(|(table, _)| statement::mentions(query, table.name()))
        }
        None => other.address == database.address || statement::mentions(&sql, &other.catalog),
    };
    if (key == "before_sql" && job.reads.iter().any(affects)) || (emptied.is_none() && !job.loads.iter().all(is_there))
    {
        return false;
    }
    let mut batches = batches.clone();
    // `before_sql` runs before a table is emptied, and a source of changes replaces nothing.
    let can_replace = job.destinations[destination].keys.get("before_sql").is_none() && !job.reads_changes();
    if let Some(tables) = emptied.filter(|tables| can_replace && tables.iter().all(|(_, is_truncated)| *is_truncated)) {
        batches.clear();
        for (table, _) in tables {
            let loads =
                job.loads.iter().filter(|load| is_there(load) && load.table.as_ref().is_some_and(|own| own.is(&table)));
            let replaced = loads.map(|load| job.destinations[load.destination].keys.set("write", "replace")).count();
            match replaced {
                0 => batches.push(format!("TRUNCATE TABLE {}", table.in_sql())),
                _ => job.note("`write: replace` stands for TRUNCATE, but does not start an identity column again."),
            }
        }
    }
    let keys = &mut job.destinations[destination].keys;
    let mut all = match keys.get(key).cloned() {
        Some(Node::List(present)) => present,
        present => present.into_iter().collect(),
    };
    let at = if key == "before_sql" { 0 } else { all.len() };
    all.splice(at..at, batches.iter().map(Node::from));
    if !all.is_empty() {
        keys.set(key, Node::one_or_list(all));
    }
    task.job.params.iter().for_each(|param| add_once(&mut job.params, param.clone()));
    task.job.notes.iter().for_each(|note| job.note(note));
    job.note(format!("It includes the task `{}`.", task.job.task.name()));
    true
}
