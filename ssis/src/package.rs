//! What all the tasks of a package share.

use std::cell::RefCell;

use crate::paths::DataFolder;
use crate::xml::Element;

pub struct Package<'a> {
    /// Its file's, without the ending. The name inside is often the designer's `Package1`.
    pub name: &'a str,
    pub root: Element<'a>,
    pub data: Option<&'a DataFolder>,
    /// The name of each file that its data flows have written so far, with the sheet if it is a workbook.
    pub written: RefCell<Vec<(String, String)>>,
    /// Its own, and then its project's.
    connections: Vec<Element<'a>>,
    /// The variables that change while it runs, each with a task that changes it.
    changes: Vec<(&'a str, &'a str)>,
}

impl<'a> Package<'a> {
    pub fn new(
        name: &'a str,
        root: Element<'a>,
        shared: impl Iterator<Item = Element<'a>>,
        data: Option<&'a DataFolder>,
    ) -> Self {
        let tasks = root.within("Executable").filter(|task| !task.flag("Disabled"));
        let changes = tasks.flat_map(|task| changed_by(task).map(move |variable| (variable.trim(), task.name())));
        let connections = root.all("ConnectionManager").chain(shared).collect();
        Self { name, root, data, written: RefCell::default(), connections, changes: changes.collect() }
    }

    /// A connection manager, by its id or its name.
    pub fn connection(&self, called: &str) -> Option<Element<'a>> {
        let called = called.trim_end_matches(":external").trim_end_matches(":invalid");
        let has_id = |manager: &Element| manager.id() == called || manager.text("DTSID").eq_ignore_ascii_case(called);
        let all = || self.connections.iter().copied();
        all().find(has_id).or_else(|| all().find(|manager| manager.name() == connection_name(called)))
    }

    /// The task that changes a variable while the package runs.
    pub fn changer(&self, is_it: impl Fn(&str) -> bool) -> Option<&'a str> {
        self.changes.iter().find(|(variable, _)| is_it(variable)).map(|(_, task)| *task)
    }
}

/// The name in `Project.ConnectionManagers[name]`.
pub fn connection_name(called: &str) -> &str {
    called.split_once("Managers[").and_then(|(_, rest)| rest.strip_suffix(']')).unwrap_or(called)
}

fn changed_by(task: Element<'_>) -> impl Iterator<Item = &str> {
    let settings = task.settings();
    let outputs = settings.all("ParameterBinding").filter(|binding| binding.text("ParameterDirection") != "Input");
    let bound = outputs.chain(settings.all("ResultBinding")).map(|binding| binding.text("DtsVariableName"));
    let looped = task.all("ForEachVariableMapping").map(|mapping| mapping.text("VariableName"));
    let assignments = [settings.text("Expression"), task.text("InitExpression"), task.text("AssignExpression")];
    let assigned = assignments.into_iter().filter_map(|assignment| assignment.split_once('='));
    let assigned = assigned.map(|(variable, _)| variable.trim().trim_matches(['@', '[', ']']));
    let components = settings.all("component");
    let counted =
        components.flat_map(|component| [component.text("VariableName"), component.text("ReadWriteVariables")]);
    let scripted = counted.chain([settings.text("ReadWriteVariables")]).flat_map(|list| list.split(','));
    bound.chain(looped).chain(assigned).chain(scripted).filter(|variable| !variable.is_empty())
}
