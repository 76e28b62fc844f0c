//! How a package's variables, properties and connections get into a job.

use std::rc::Rc;

use crate::connection::{ConnectionString, Database};
use crate::draft::{Draft, add_once};
use crate::expression::{Casting, Reference, Sql, parse, translate};
use crate::package::connection_name;
use crate::statement::{self, GAP, Token};
use crate::types::Type;
use crate::variables::{MOST_LEVELS, Naming, Part, Variable};
use crate::xml::Element;
use crate::{Converted, names};

impl Draft<'_> {
    pub fn param_of(&mut self, variable: &Rc<Variable>, value: String) -> String {
        let is_namesake = |other: &Rc<Variable>| other.name == variable.name && other.namespace != variable.namespace;
        let is_shared = variable.name == "run_id" || self.scope.variables.iter().any(is_namesake);
        let namespace = if is_shared { &*variable.namespace } else { "" };
        let name = names::joined(&format!("{namespace} {}", variable.name), "_");
        let changer = self.package.changer(|called| variable.is_called(called));
        if let Some(task) = changer {
            self.obstruct(format!(
                "The variable `{name}` is set by `{task}` while the package runs. Pass it with `--param`, or work it \
                 out in the job."
            ));
        } else if variable.is_sensitive {
            self.obstruct(format!(
                "The variable `{name}` is sensitive, so its value was not copied. Pass it with `--param`."
            ));
        }
        let value = if variable.kind.is_dated() { iso_moment(&value).unwrap_or(value) } else { value };
        self.param(&name, (changer.is_none() && !variable.is_sensitive).then_some(value))
    }

    /// A variable in an expression. `file` is the column that has each row's path.
    pub fn variable(&mut self, called: &str, casting: Casting, file: Option<&Sql>, level: usize) -> Converted<Sql> {
        let found = self.scope.find(called);
        if found.is_err()
            && let Some(value) = self.system_variable(called)
        {
            return Ok(value);
        }
        let variable = found?;
        if let Some(file_loop) = self.scope.loop_of(&variable) {
            let path = file.ok_or("the name of the loop's file is lost by here; derive it right after the source")?;
            let name = format!("substr_index({path}, '/', -1)");
            return Ok(match file_loop.naming {
                Naming::Path => path.clone(),
                Naming::Name => path.then(name, Type::TEXT),
                Naming::Stem => path.then(format!("regexp_replace({name}, '[.][^.]*$', '')"), Type::TEXT),
            });
        }
        let Some(expression) = &variable.expression else {
            let (param, kind) = (self.param_of(&variable, variable.value.clone()), variable.kind);
            return Ok(Sql::constant(format!("CAST({param} AS {})", kind.in_job()), kind));
        };
        let value = translate(&parse(expression)?, casting, &mut |reference| match reference {
            Reference::Variable(inner) if level < MOST_LEVELS => self.variable(inner, casting, file, level + 1),
            _ => Err(format!("the variable `{called}` cannot be worked out")),
        })?;
        casting.cast(value, variable.kind)
    }

    fn system_variable(&mut self, called: &str) -> Option<Sql> {
        let root = self.package.root;
        Some(match called.strip_prefix("System::").unwrap_or(called) {
            "StartTime" | "ContainerStartTime" => Sql::now(),
            "CreationDate" => {
                let moment = iso_moment(root.text("CreationDate"))?;
                Sql::constant(format!("CAST('{moment}' AS timestamp)"), Type::MOMENT)
            }
            "PackageName" => Sql::text(root.name()),
            "TaskName" => Sql::text(self.task.name()),
            "PackageID" => Sql::text(root.text("DTSID")),
            "TaskID" => Sql::text(self.task.text("DTSID")),
            name @ ("VersionGUID" | "VersionComments" | "CreatorName" | "CreatorComputerName") => {
                Sql::text(root.text(name))
            }
            name @ ("VersionBuild" | "VersionMajor" | "VersionMinor") => {
                Sql::number(&root.number(name).to_string(), Type::INT)
            }
            "ExecutionInstanceGUID" => Sql::constant("ssis_text(CAST(${run_id} AS uuid))", Type::Text(Some(38))),
            name @ ("UserName" | "MachineName") => {
                self.note(format!(
                    "The system variable `{name}` is a parameter, which is `rowpump` unless it is passed."
                ));
                Sql::constant(format!("CAST({} AS text)", self.param(name, Some("rowpump".into()))), Type::TEXT)
            }
            _ => return None,
        })
    }

    /// What stands for a variable in a database's own SQL.
    pub fn bound(&mut self, called: &str) -> Converted<String> {
        if let Ok([Part::Variable(variable)]) = self.scope.parts_of_variable(called).as_deref() {
            return Ok(self.param_of(variable, variable.value.clone()));
        }
        match (called.strip_prefix("System::"), self.system_variable(called)) {
            (Some("ExecutionInstanceGUID"), _) => Ok("${run_id}".into()),
            (Some("StartTime" | "ContainerStartTime"), _) => Ok("CURRENT_TIMESTAMP".into()),
            (Some(name @ ("UserName" | "MachineName")), _) => Ok(self.param(name, None)),
            (Some(_), Some(constant)) if !constant.kind.is_dated() => Ok(constant.text),
            _ => {
                let name = &self.scope.find(called)?.name;
                Err(format!("the variable `{name}` is worked out by an expression; write that in the SQL"))
            }
        }
    }

    /// A property's stored text, unless an expression overrides it.
    pub fn property(&mut self, what: &str, expression: Option<&str>, stored: &str) -> Vec<Part> {
        let stored = || vec![Part::Text(stored.into())];
        expression.map_or(Ok(stored()), |expression| self.scope.parts(expression)).unwrap_or_else(|reason| {
            self.obstruct(format!(
                "An expression gives {what}, and {reason}. The job has the value that was last saved: put a parameter \
                 in its place, and pass that with `--param`."
            ));
            stored()
        })
    }

    /// Text that cannot hold parameters, with the values that its variables were saved with. It may hold a password.
    fn saved(&mut self, parts: &[Part]) -> String {
        for variable in parts.iter().filter_map(Part::variable) {
            let name = &variable.name;
            match self.package.changer(|called| variable.is_called(called)) {
                Some(task) => self.obstruct(format!(
                    "The variable `{name}` is set by `{task}` while the package runs. The job has its saved value."
                )),
                None => self.note(format!("The variable `{name}` is no parameter: the job has its saved value.")),
            }
        }
        parts.iter().map(Part::value).collect()
    }

    /// The same, for text that is written into the job.
    pub fn settled(&mut self, parts: &[Part]) -> Converted<String> {
        match parts.iter().filter_map(Part::variable).find(|variable| variable.is_sensitive) {
            Some(variable) => Err(format!("it needs `{}`, which is sensitive; write it without that", variable.name)),
            None => Ok(self.saved(parts)),
        }
    }

    /// SQL for a database. A variable that an expression puts where a value belongs becomes a parameter.
    pub fn statement(&mut self, parts: &[Part]) -> Converted<String> {
        let gapped = |part: &Part| part.variable().map_or_else(|| part.value().replace(GAP, ""), |_| GAP.into());
        let (gapped, mut variables) =
            (parts.iter().map(gapped).collect::<String>(), parts.iter().filter_map(Part::variable));
        let mut sql = String::new();
        for (token, text) in statement::tokens(&gapped) {
            let inside =
                text.trim_start_matches(['N', 'n']).strip_prefix('\'').and_then(|rest| rest.strip_suffix('\''));
            let in_string = inside.filter(|_| token == Token::String && text.contains(GAP));
            let stands_alone =
                token == Token::Mark && !sql.ends_with(|last: char| last.is_alphanumeric() || last == '_');
            let mut pieces = Vec::new();
            for (position, plain) in in_string.unwrap_or(text).split(GAP).enumerate() {
                if position > 0
                    && let Some(variable) = variables.next()
                {
                    pieces.push(match in_string.is_some() || (stands_alone && variable.kind.is_number()) {
                        true => self.param_of(variable, variable.value.clone()),
                        false => self.settled(&[Part::Variable(variable.clone())])?,
                    });
                }
                pieces.extend((!plain.is_empty()).then(|| in_string.map_or(plain.into(), |_| format!("N'{plain}'"))));
            }
            sql += &if in_string.is_some() && pieces.len() > 1 {
                format!("CONCAT({})", pieces.join(", "))
            } else {
                pieces.concat()
            };
        }
        statement::without_password(&parts.iter().map(Part::value).collect::<String>())?;
        Ok(statement::tidied(&sql))
    }

    /// A connection manager's `ConnectionString`.
    pub fn connection_parts(&mut self, manager: Element) -> Vec<Part> {
        let what = format!("the connection `{}`", manager.name());
        self.property(&what, manager.expression_of("ConnectionString"), manager.settings().text("ConnectionString"))
    }

    /// The database of a connection manager, which is added to the job's `connections`.
    pub fn database(&mut self, called: &str) -> Converted<Database> {
        let database = match self.package.connection(called) {
            None if called.is_empty() => return Err("it has no connection; give it one".into()),
            None => Database::unknown(
                &names::of_component(connection_name(called)),
                "is in no .conmgr file beside the package",
            ),
            Some(manager) => {
                let mut parts = Vec::new();
                for (property, key) in
                    [("ServerName", "Data Source"), ("InitialCatalog", "Initial Catalog"), ("UserName", "User ID")]
                {
                    let own = manager.expression_of(property).and_then(|expression| self.scope.parts(expression).ok());
                    let own = own.filter(|own| !own.iter().any(Part::is_sensitive));
                    parts.extend(own.into_iter().flat_map(|own| {
                        [vec![Part::Text(format!("{key}="))], own, vec![Part::Text(";".into())]].concat()
                    }));
                }
                parts.extend(self.connection_parts(manager));
                let string = ConnectionString::parse(&self.saved(&parts));
                Database::new(&manager.name().replace("${", "_"), manager.text("CreationName"), &string)?
            }
        };
        add_once(&mut self.connections, database.clone());
        Ok(database)
    }
}

/// From `4/11/2016 10:39:10 AM`, as packages store a moment in every locale.
fn iso_moment(stored: &str) -> Option<String> {
    let numbers = stored.split(|letter: char| !letter.is_ascii_digit()).filter(|digits| !digits.is_empty());
    let mut numbers = numbers.map(|digits| digits.parse::<u16>().ok()).chain([Some(0); 3]);
    let [month, day, year, hour, minute, second] = [(); 6].map(|()| numbers.next().flatten());
    let hour = match stored.trim_end().rsplit(' ').next() {
        Some("AM") => hour? % 12,
        Some("PM") => hour? % 12 + 12,
        _ => hour?,
    };
    let moment = format!("{:04}-{:02}-{:02} {hour:02}:{:02}:{:02}", year?, month?, day?, minute?, second?);
    stored.contains('/').then_some(moment)
}
