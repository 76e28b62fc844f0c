//! A job file in the making.

use rowpump_job::Params;

use crate::connection::Database;
use crate::package::Package;
use crate::statement::Table;
use crate::variables::{Part, Scope};
use crate::xml::Element;
use crate::yaml::{Map, Node};

/// A source, a step or a destination.
#[derive(Clone)]
pub struct Piece {
    pub name: String,
    /// Whether the name is the package's. Another is written only if something needs it.
    pub is_named: bool,
    pub from: Vec<String>,
    pub keys: Map,
}

/// A destination in a database.
#[derive(Clone)]
pub struct Load {
    pub destination: usize,
    pub database: Database,
    pub table: Option<Table>,
}

#[derive(Clone)]
pub struct Draft<'a> {
    pub package: &'a Package<'a>,
    pub task: Element<'a>,
    pub scope: Scope,
    /// One without a value must be given.
    pub params: Vec<(String, Option<String>)>,
    pub connections: Vec<Database>,
    pub sources: Vec<Piece>,
    pub steps: Vec<Piece>,
    pub destinations: Vec<Piece>,
    /// Each database that it reads, with the SQL or the table's name.
    pub reads: Vec<(Database, String)>,
    pub loads: Vec<Load>,
    /// What a person must do about the task as a whole.
    pub obstacles: Vec<String>,
    /// What a person should know.
    pub notes: Vec<String>,
}

impl<'a> Draft<'a> {
    pub fn new(package: &'a Package<'a>, task: Element<'a>, scope: Scope) -> Self {
        Self {
            package,
            task,
            scope,
            params: Vec::new(),
            connections: Vec::new(),
            sources: Vec::new(),
            steps: Vec::new(),
            destinations: Vec::new(),
            reads: Vec::new(),
            loads: Vec::new(),
            obstacles: Vec::new(),
            notes: Vec::new(),
        }
    }

    pub fn note(&mut self, text: impl Into<String>) {
        add_once(&mut self.notes, text.into());
    }

    pub fn obstruct(&mut self, text: impl Into<String>) {
        add_once(&mut self.obstacles, text.into());
    }

    fn pieces(&self) -> impl Iterator<Item = &Piece> {
        self.sources.iter().chain(&self.steps).chain(&self.destinations)
    }

    pub fn reads_changes(&self) -> bool {
        self.sources.iter().any(|source| source.keys.get("cdc").is_some())
    }

    /// All that keeps the job from running.
    pub fn todos(&self) -> Vec<String> {
        let marked = self.pieces().filter_map(|piece| match piece.keys.get("todo") {
            Some(Node::Scalar(text)) => Some(text.clone()),
            _ => None,
        });
        self.obstacles.iter().cloned().chain(marked).collect()
    }

    pub fn text(&self, name: &str) -> String {
        let origin = format!("The task \"{}\" of the SSIS package \"{}\".", self.task.name(), self.package.name);
        let param =
            |(name, value): &(String, Option<String>)| (name.clone(), value.as_ref().map_or(Node::Missing, Node::from));
        let connections = self.connections.iter().map(|database| (database.name.clone(), &database.url));
        let (mut previous, mut steps) =
            (self.sources.iter().map(|source| source.name.clone()).collect::<Vec<_>>(), Vec::new());
        let mut named = Vec::new();
        for piece in &self.steps {
            steps.push(piece.wired(&previous, &mut named));
            previous = vec![piece.name.clone()];
        }
        let destinations: Vec<Map> = self.destinations.iter().map(|piece| piece.wired(&previous, &mut named)).collect();
        let with_name = |(piece, keys): (&Piece, Map)| {
            let is_needed = piece.is_named || named.iter().any(|from| from.split('.').next() == Some(&piece.name));
            Node::Map(Map::default().with_some("name", is_needed.then_some(&piece.name)).and(keys))
        };
        let marks = self.obstacles.iter().map(|obstacle| Node::Map(Map::of("todo", obstacle)));
        let steps: Vec<Node> = marks.chain(self.steps.iter().zip(steps).map(with_name)).collect();
        let destinations: Vec<Node> = self.destinations.iter().zip(destinations).map(with_name).collect();
        let redirects = |piece: &Piece| {
            ["on_error", "on_truncation"].iter().any(|key| piece.keys.get(key) == Some(&Node::from("redirect")))
        };
        let mut job = Map::of("name", Node::text(name))
            .commented(&origin)
            .with_some("params", (!self.params.is_empty()).then(|| self.params.iter().map(param).collect::<Map>()))
            .with_some("connections", (!self.connections.is_empty()).then(|| connections.collect::<Map>()));
        match &self.sources[..] {
            [] => return job.with("todo", &self.obstacles.join(" ")).document(),
            [only] if only.name == "source" => job.set("source", only.keys.clone()),
            several => {
                job.set("sources", several.iter().map(|source| (&source.name, source.keys.clone())).collect::<Map>())
            }
        }
        job.with_some("steps", (!steps.is_empty()).then_some(Node::List(steps)))
            .with(if destinations.len() == 1 { "destination" } else { "destinations" }, Node::one_or_list(destinations))
            .with_some("max_errors", self.pieces().any(redirects).then_some("unlimited"))
            .document()
    }

    /// The `${name}` of a parameter. Of two values for one name, the first stays.
    pub fn param(&mut self, name: &str, value: Option<String>) -> String {
        if self.params.iter().all(|(own, _)| own != name) {
            self.params.push((name.into(), value));
        }
        format!("${{{name}}}")
    }

    /// Text in which variables are parameters. `change` is applied to their values and to all between them.
    pub fn with_params(&mut self, parts: &[Part], change: impl Fn(&str) -> String) -> String {
        let written = |part: &Part| match part {
            Part::Text(text) => Params::escape(&change(text)),
            Part::Variable(variable) => self.param_of(variable, change(&variable.value)),
        };
        parts.iter().map(written).collect()
    }
}

impl Piece {
    /// Its keys, with `from` unless that is the default. The outputs that it names are added to `named`.
    fn wired(&self, previous: &[String], named: &mut Vec<String>) -> Map {
        let is_said = self.from != previous || self.from.len() > 1;
        named.extend(self.from.iter().filter(|_| is_said).cloned());
        let from = is_said.then(|| Node::one_or_list(self.from.iter().map(Node::from).collect()));
        Map::default().with_some("from", from).and(self.keys.clone())
    }
}

pub fn add_once<T: PartialEq>(items: &mut Vec<T>, item: T) {
    if !items.contains(&item) {
        items.push(item);
    }
}
