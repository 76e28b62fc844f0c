//! A package's control flow, as a series of jobs.

mod sql;

use self::sql::Script;
use crate::draft::Draft;
use crate::package::Package;
use crate::variables::{FileLoop, Naming, Part, Scope};
use crate::xml::{Element, is_true};
use crate::{Converted, flow, order};

/// The properties of a task or a container that can have any value without changing its rows.
const HARMLESS_PROPERTIES: [&str; 8] = [
    "Description",
    "Name",
    "DelayValidation",
    "TimeOut",
    "DefaultBufferSize",
    "DefaultBufferMaxRows",
    "LoggingMode",
    "SqlStatementSource",
];

pub struct Task<'a> {
    pub job: Draft<'a>,
    pub is_data_flow: bool,
    /// Whether it ran just once, on no condition but the success of those before it.
    is_certain: bool,
    /// An Execute SQL task's, which may yet become part of a data flow's job.
    script: Option<Script>,
}

pub struct Plan<'a> {
    package: &'a Package<'a>,
    /// In an order that keeps every precedence constraint.
    pub tasks: Vec<Task<'a>>,
    pub notes: Vec<String>,
}

impl<'a> Plan<'a> {
    pub fn of(package: &'a Package<'a>, project: &Scope) -> Self {
        let mut plan = Self { package, tasks: Vec::new(), notes: Vec::new() };
        if package.root.all("Configuration").next().is_some() {
            plan.notes
                .push("Its configurations were not applied: the jobs have the values that are in the package.".into());
        }
        if package.root.all("LogProvider").next().is_some() {
            plan.notes.push("Its log providers are left out: `rowpump run --json` reports each run.".into());
        }
        let scope = project.inside(package.root);
        plan.container(package.root, &scope, &[]);
        plan.handlers(package.root, &scope);
        sql::fold(&mut plan.tasks);
        plan
    }

    /// `obstacles` hold for all that is in it.
    fn container(&mut self, container: Element<'a>, scope: &Scope, obstacles: &[String]) {
        let tasks: Vec<Element> = container.all("Executable").collect();
        let position = |id: &str| tasks.iter().position(|task| task.id() == id || task.text("DTSID") == id);
        let constraints: Vec<_> = container
            .all("PrecedenceConstraint")
            .filter_map(|constraint| {
                let end = |name, is_from| {
                    let old = constraint.all("Executable").find(|end| end.flag("IsFrom") == is_from);
                    position(old.map_or(constraint.text(name), |end| end.text("IDREF")))
                };
                Some((constraint, end("From", true)?, end("To", false)?))
            })
            .collect();
        let links: Vec<_> = constraints.iter().map(|&(_, from, to)| (from, to)).collect();
        let mut obstacles = vec![obstacles.to_vec(); tasks.len()];
        let order = order::sorted(tasks.len(), &links).unwrap_or_else(|| {
            obstacles.iter_mut().for_each(|own| own.push("Its precedence constraints go round in a circle.".into()));
            (0..tasks.len()).collect()
        });
        for next in order {
            for (constraint, from, _) in constraints.iter().filter(|(.., to)| *to == next) {
                let obstacle = self.constraint(*constraint, tasks[*from].name(), tasks[next].name());
                obstacles[next].extend(obstacle);
            }
            self.task(tasks[next], scope.inside(tasks[next]), obstacles[next].clone());
        }
    }

    /// What keeps a constraint from being a mere order.
    fn constraint(&mut self, constraint: Element, from: &str, to: &str) -> Option<String> {
        let advice = "Decide that in run.sh, and remove this.";
        match (constraint.get("EvalOp").is_some_and(|operation| operation != "2"), constraint.number("Value")) {
            (true, _) => Some(format!("`{to}` ran after `{from}` only if an expression was true. {advice}")),
            (false, 1) => Some(format!("`{to}` ran only if `{from}` failed. {advice}")),
            (false, 0) => None,
            (false, _) => {
                self.notes.push(format!("`{to}` ran even if `{from}` failed, but run.sh stops there."));
                None
            }
        }
    }

    fn task(&mut self, task: Element<'a>, scope: Scope, mut obstacles: Vec<String>) {
        let name = task.name();
        if task.flag("Disabled") {
            return self.notes.push(format!("`{name}` is disabled, and is left out."));
        }
        let computed = task.all("PropertyExpression").map(|expression| expression.text("Name"));
        let computed =
            computed.filter(|property| !property.starts_with('[') && !HARMLESS_PROPERTIES.contains(property));
        obstacles.extend(computed.map(|property| format!("An expression gives the property {property} of `{name}`.")));
        let job = Draft { obstacles, ..Draft::new(self.package, task, scope.clone()) };
        let kind = task.get("ExecutableType").unwrap_or(task.text("CreationName"));
        match (&*kind.to_uppercase(), task.settings().tag()) {
            ("STOCK:SEQUENCE", _) => self.container(task, &scope, &job.obstacles),
            ("STOCK:FOREACHLOOP" | "STOCK:FORLOOP", _) => self.each(job),
            (_, "pipeline") if task.settings().all("component").next().is_none() => {
                self.notes.push(format!("The data flow `{name}` is empty, and is left out."));
            }
            (_, "pipeline") => {
                let is_certain = job.obstacles.is_empty();
                self.tasks.push(Task { job: flow::convert(job), is_data_flow: true, is_certain, script: None });
            }
            (_, "SqlTaskData") => self.execute_sql(job),
            (_, "CDCControlTask") => self.cdc_control(job),
            (_, settings) => self.by_hand(job, advice(kind, settings)),
        }
        self.handlers(task, &scope);
    }

    fn handlers(&mut self, owner: Element<'a>, scope: &Scope) {
        let has_tasks = |handler: &Element| {
            !handler.flag("Disabled") && handler.all("Executable").any(|task| !task.flag("Disabled"))
        };
        for handler in owner.all("EventHandler").filter(has_tasks) {
            let event = handler.text("EventName");
            let obstacle = format!(
                "This handled the event {event} of `{}`. Call it from run.sh when that happens, or remove it.",
                owner.name()
            );
            self.container(handler, &scope.inside(handler), &[obstacle]);
        }
    }

    /// A job that reads changes keeps its own position, and commits that with its rows.
    fn cdc_control(&mut self, job: Draft<'a>) {
        let reason = match job.task.settings().text("TaskOperation") {
            "GetProcessingRange" => "the job that reads the changes finds their range",
            "MarkProcessedRange" => "the job that reads the changes commits its position with them",
            "MarkInitialLoadStart" | "MarkCdcStart" => {
                "run the job that reads the changes once before the first load, to mark its start"
            }
            "MarkInitialLoadEnd" => "changes made during the first load come again in the next run",
            _ => {
                return self.by_hand(job, "it skips changes; see `rowpump cdc reset`".into());
            }
        };
        self.notes.push(format!("`{}` is left out: {reason}.", job.task.name()));
    }

    fn by_hand(&mut self, mut job: Draft<'a>, reason: String) {
        job.obstruct(format!("`{}` was not converted: {reason}.", job.task.name()));
        self.tasks.push(Task { job, is_data_flow: false, is_certain: false, script: None });
    }

    fn each(&mut self, mut job: Draft<'a>) {
        let mut scope = job.scope.clone();
        match file_loop(&mut job) {
            Ok(file_loop) => scope.file_loop = Some(file_loop.into()),
            Err(reason) => job.obstruct(format!(
                "It ran in the loop `{}`, which {reason}. Loop in run.sh, and pass the values with `--param`.",
                job.task.name()
            )),
        }
        let before = self.tasks.len();
        self.container(job.task, &scope, &job.obstacles);
        if scope.file_loop.is_some() && self.tasks[before..].iter().filter(|task| task.is_data_flow).count() > 1 {
            self.notes
                .push(format!("Each data flow of `{}` takes all the files before the next begins.", job.task.name()));
        }
    }
}

fn file_loop(job: &mut Draft) -> Converted<FileLoop> {
    let enumerator = job.task.all("ForEachEnumerator").next();
    let enumerator = enumerator.filter(|found| {
        found.text("CreationName").contains("FileEnumerator") || found.within("FEFEProperty").next().is_some()
    });
    let enumerator = enumerator.ok_or("is not one over files")?;
    if job.scope.file_loop.is_some() {
        return Err("is inside another".into());
    }
    let setting = |name| enumerator.within("FEFEProperty").find_map(|property| property.get(name)).unwrap_or_default();
    let mapping = job.task.all("ForEachVariableMapping").next().ok_or("puts its files in no variable")?;
    let variable = job.scope.find(mapping.text("VariableName")).map_err(|_| "has lost its variable")?;
    let mut files = job.property("the folder of the loop", enumerator.expression_of("Directory"), setting("Folder"));
    let pattern = job.property("the files of the loop", enumerator.expression_of("FileSpec"), setting("FileSpec"));
    files.push(Part::Text(if is_true(setting("Recurse")) { "\\**\\" } else { "\\" }.into()));
    files.extend(if matches!(&pattern[..], [Part::Text(all)] if ["", "*.*"].contains(&&**all)) {
        vec![Part::Text("*".into())]
    } else {
        pattern
    });
    let naming = match setting("FileNameRetrievalType") {
        "1" => Naming::Name,
        "2" => Naming::Stem,
        _ => Naming::Path,
    };
    Ok(FileLoop { variable, files, naming })
}

/// Why a task that is no data flow and no SQL has no job, and what to do.
fn advice(kind: &str, settings: &str) -> String {
    let work = match settings {
        "ScriptProject" => "it runs .NET code",
        "ExecutePackageTask" => {
            return "it runs another package; import that, and call its run.sh in place of this job".into();
        }
        "ExpressionTask" => return "it sets a variable; work that out in run.sh, and pass it with `--param`".into(),
        "BulkInsertTaskData" => return "it has the server read a file; write a job from that file to the table".into(),
        "FileSystemData" => "it copies, moves or deletes files",
        "ExecuteProcessData" => "it runs a program",
        "SendMailTaskData" => "it sends mail",
        _ => &format!("rowpump has nothing like its kind, {}", kind.split(',').next().unwrap_or_default()),
    };
    format!("{work}; do that in run.sh, in place of this job")
}
