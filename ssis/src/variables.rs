//! Variables and parameters, and the text that expressions build from them.

use std::rc::Rc;

use crate::Converted;
use crate::expression::{Reference, Tree, parse};
use crate::statement::holds_password;
use crate::types::{Locale, Type};
use crate::xml::{Element, is_true};

/// Of variables that are worked out from one another.
pub const MOST_LEVELS: usize = 8;
const MOST_PARTS: usize = 1000;

#[derive(Debug)]
pub struct Variable {
    pub namespace: String,
    pub name: String,
    pub id: String,
    pub kind: Type,
    pub value: String,
    /// What it is worked out by, each time that it is read.
    pub expression: Option<String>,
    /// Its value must not be written anywhere.
    pub is_sensitive: bool,
}

impl Variable {
    /// A variable or a parameter of a package.
    pub fn of(element: Element) -> Self {
        let stored = element.all("VariableValue").next();
        let kind = Type::coded(stored.unwrap_or(element).number("DataType"));
        let value = stored.map_or(element.text("ParameterValue"), Element::content);
        let expression = element.flag("EvaluateAsExpression").then(|| element.text("Expression").into());
        let namespace = element.get("Namespace").unwrap_or("$Package");
        Self { expression, ..Self::new(element, namespace, element.name(), kind, value) }
    }

    /// An entry of `Project.params`, whose types are numbered as in .NET.
    pub fn of_project(element: Element) -> Self {
        let kind = match element.number("DataType") {
            3 => Type::Boolean,
            5..=9 => Type::INT,
            10..=12 => Type::Integer(64),
            13 | 14 => Type::Double,
            15 => Type::Money { scale: 10 },
            16 => Type::MOMENT,
            _ => Type::TEXT,
        };
        Self::new(element, "$Project", element.text("Name"), kind, element.text("Value"))
    }

    fn new(element: Element, namespace: &str, name: &str, kind: Type, value: &str) -> Self {
        let words = ["password", "passwd", "pwd", "secret", "token", "accountkey", "apikey", "accesskey"];
        let is_named_so = words.iter().any(|word| name.to_lowercase().replace('_', "").contains(word));
        Self {
            namespace: namespace.into(),
            name: name.into(),
            id: element.get("DTSID").unwrap_or(element.text("ID")).into(),
            kind,
            value: if kind == Type::Boolean { is_true(value).to_string() } else { value.into() },
            expression: None,
            is_sensitive: element.flag("Sensitive") || (kind.is_text() && is_named_so) || holds_password(value),
        }
    }

    /// By its id, or its name with or without a namespace.
    pub fn is_called(&self, called: &str) -> bool {
        let is_named = |(namespace, name)| namespace == self.namespace && name == self.name;
        called.split_once("::").map_or(called == self.name || called.eq_ignore_ascii_case(&self.id), is_named)
    }
}

/// A piece of a property's text.
#[derive(Debug, Clone)]
pub enum Part {
    Text(String),
    Variable(Rc<Variable>),
}

impl Part {
    pub fn variable(&self) -> Option<&Rc<Variable>> {
        if let Self::Variable(variable) = self { Some(variable) } else { None }
    }

    pub fn is_sensitive(&self) -> bool {
        self.variable().is_some_and(|variable| variable.is_sensitive)
    }

    /// As the package was saved.
    pub fn value(&self) -> &str {
        match self {
            Self::Text(text) => text,
            Self::Variable(variable) => &variable.value,
        }
    }
}

/// A Foreach loop over files.
#[derive(Debug)]
pub struct FileLoop {
    pub variable: Rc<Variable>,
    /// The folder, and then a pattern for names.
    pub files: Vec<Part>,
    pub naming: Naming,
}

/// What a loop's variable holds of a file.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Naming {
    Path,
    Name,
    Stem,
}

/// What a task can see.
#[derive(Clone)]
pub struct Scope {
    /// The innermost are last.
    pub variables: Vec<Rc<Variable>>,
    pub file_loop: Option<Rc<FileLoop>>,
    pub locale: Locale,
}

impl Scope {
    pub fn inside(&self, element: Element) -> Self {
        let own = element.all("PackageParameter").chain(element.all("Variable")).map(Variable::of).map(Rc::new);
        let variables = self.variables.iter().cloned().chain(own).collect();
        Self { variables, file_loop: self.file_loop.clone(), locale: self.locale.inside(element) }
    }

    pub fn find(&self, called: &str) -> Converted<Rc<Variable>> {
        self.variables.iter().rfind(|variable| variable.is_called(called)).cloned().ok_or_else(|| match called {
            _ if called.starts_with("$Project") => format!("`{called}` is in no Project.params beside the package"),
            _ => format!("the package has no variable `{called}`; give the job a parameter for it"),
        })
    }

    /// The loop that the variable belongs to.
    pub fn loop_of(&self, variable: &Rc<Variable>) -> Option<&FileLoop> {
        self.file_loop.as_deref().filter(|file_loop| Rc::ptr_eq(&file_loop.variable, variable))
    }

    /// The text of an expression that only joins strings and variables.
    pub fn parts(&self, expression: &str) -> Converted<Vec<Part>> {
        self.parts_of(&parse(expression)?, 0)
    }

    pub fn parts_of_variable(&self, called: &str) -> Converted<Vec<Part>> {
        self.parts_of(&Tree::Reference(Reference::Variable(called.into())), 0)
    }

    fn parts_of(&self, tree: &Tree, level: usize) -> Converted<Vec<Part>> {
        let parts = match tree {
            Tree::Text(text) | Tree::Number(text, Type::Integer(_)) => vec![Part::Text(text.clone())],
            Tree::Cast(Type::Text(_), operand) => self.parts_of(operand, level)?,
            Tree::Binary("+", left, right) if self.is_text(left) => {
                [self.parts_of(left, level)?, self.parts_of(right, level)?].concat()
            }
            Tree::Reference(Reference::Variable(called)) if level < MOST_LEVELS && !called.starts_with("System::") => {
                let variable = self.find(called)?;
                match &variable.expression {
                    Some(expression) => self.parts_of(&parse(expression)?, level + 1)?,
                    None => vec![Part::Variable(variable)],
                }
            }
            _ => return Err("it does more than join strings and variables".into()),
        };
        if parts.len() > MOST_PARTS { Err("it has too many parts".into()) } else { Ok(parts) }
    }

    fn is_text(&self, tree: &Tree) -> bool {
        match tree {
            Tree::Binary(_, left, _) => self.is_text(left),
            Tree::Reference(Reference::Variable(called)) => {
                self.find(called).map_or(true, |found| found.kind.is_text())
            }
            other => matches!(other, Tree::Text(_) | Tree::Cast(Type::Text(_), _)),
        }
    }
}
