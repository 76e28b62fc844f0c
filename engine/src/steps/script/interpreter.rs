//! Rhai, with the limits that a script runs under and no way out of its row.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;
use std::time::{Duration, Instant};

use rhai::{AST, Dynamic, Engine, EvalAltResult, Map, Module, ParseError, ParseErrorType, Scope};
use rowpump_job::{self as job, Problem, suggestion};

use super::code::{Access, Code, Member, place};
use super::data::{self, Outcome};
use super::decimal::Decimal;
use super::status::Status;
use super::{Compiled, arithmetic, in_place, sorting, switch};

const MOST_OPERATIONS: u64 = 1_000_000;
/// For all the runs on one row. It is there for operations on huge values, which each count as one.
const LONGEST_ROW: Duration = Duration::from_secs(30);
const MOST_TEXT_BYTES: usize = 16 << 20;
const MOST_ITEMS: usize = 4 << 20;
const MOST_KEYS: usize = 1 << 20;
const MOST_VARIABLES: usize = 256;
const DEEPEST_CALLS: usize = 32;
const DEEPEST_NESTING: usize = 128;
const MOST_LINES_PRINTED: u64 = 1000;

/// Why a row is an error.
pub struct Trouble {
    pub gravity: Gravity,
    pub message: String,
}

#[derive(PartialEq)]
pub enum Gravity {
    Row,
    /// The row met a limit, which may have taken long.
    Limit,
    Job,
}

impl Gravity {
    pub fn because<T>(self, message: impl Into<String>) -> Result<T, Trouble> {
        Err(Trouble { gravity: self, message: message.into() })
    }
}

/// The time spent on a row. Looking at the clock costs as much as an operation, so it is seldom done.
#[derive(Default)]
struct Stopwatch {
    operations: Cell<u64>,
    last_look: Cell<Option<Instant>>,
    spent: Cell<Duration>,
}

impl Stopwatch {
    fn tick(&self) -> bool {
        self.operations.update(|operations| operations + 1);
        if !self.operations.get().is_multiple_of(64) {
            return false;
        }
        let now = Instant::now();
        // A longer gap means that the process was paused.
        let gap = self.last_look.replace(Some(now)).map(|last| (now - last).min(Duration::from_secs(5)));
        self.spent.update(|spent| spent + gap.unwrap_or_default());
        self.has_run_out()
    }

    fn has_run_out(&self) -> bool {
        self.spent.get() > LONGEST_ROW
    }

    fn reset(&self) {
        self.operations.take();
        self.last_look.take();
        self.spent.take();
    }
}

pub struct Interpreter {
    pub engine: Engine,
    /// `row` and `state`.
    variables: Scope<'static>,
    /// Those and the constants, as the compiler sees them.
    names: Scope<'static>,
    /// The same again, as functions see them.
    globals: Module,
    /// Stretches of the code, and the words that are to stand for them.
    replacements: Vec<(Range<usize>, String)>,
    program: AST,
    stopwatch: Rc<Stopwatch>,
}

impl Interpreter {
    pub fn new(script: &job::Script, step: &str) -> Self {
        let stopwatch = Rc::<Stopwatch>::default();
        let mut interpreter = Self {
            engine: engine(step, stopwatch.clone()),
            variables: Scope::new(),
            names: Scope::new(),
            globals: Module::new(),
            replacements: Vec::new(),
            program: AST::empty(),
            stopwatch,
        };
        let is_serial = script.is_serial();
        for (name, status) in Status::ALL {
            if is_serial || !job::Script::SERIAL_STATUSES.contains(name) {
                interpreter.define_constant(name, Dynamic::from(*status));
            }
        }
        interpreter
    }

    pub fn define_constant(&mut self, name: &str, value: Dynamic) {
        self.names.push_constant_dynamic(name, value.clone());
        self.globals.set_var(name, value);
    }

    pub fn define_variable(&mut self, name: &str, value: Dynamic) {
        self.names.push_dynamic(name, value.clone());
        self.variables.push_dynamic(name, value.clone());
        self.globals.set_var(name, value);
    }

    pub fn define_decimal(&mut self, written: Range<usize>, number: Decimal) {
        let word = self.replace(written);
        self.define_constant(&word, Dynamic::from(number));
    }

    /// Gives one plain use of a member a keyword of its own, which spares Rhai the search for a getter or a
    /// setter on each row. The variable must be known to be the one that `get` and `set` belong to.
    pub fn define_shortcut(
        &mut self,
        member: &Member,
        get: impl Fn() -> Outcome<Dynamic> + 'static,
        set: impl Fn(Dynamic) -> Outcome<()> + 'static,
    ) -> Result<(), Problem> {
        let registered = match &member.access {
            None => return Ok(()),
            Some(Access::Read(written)) => {
                let word = self.replace(written.clone());
                self.engine.register_custom_syntax([word.as_str()], false, move |_, _| get())
            }
            Some(Access::Write(written)) => {
                let word = self.replace(written.clone());
                self.engine.register_custom_syntax([word.as_str(), "$expr$"], false, move |context, parts| {
                    let value = context.eval_expression_tree(&parts[0])?.flatten();
                    set(value).map(Dynamic::from).map_err(|mut error| {
                        error.set_position(parts[0].position());
                        error
                    })
                })
            }
        };
        registered.map(drop).map_err(|error| member.name.at.problem(error.to_string()))
    }

    /// Corrects or refuses what Rhai would get wrong without a word.
    pub fn guard(&mut self, code: &Code, problems: &mut Vec<Problem>) {
        in_place::check(code, &mut self.engine, problems);
        switch::check_cases(code, problems);
        for at in code.find("switch") {
            let word = self.replace(code.end(at)..code.end(at));
            let registered = self.engine.register_custom_syntax([word.as_str(), "$expr$"], false, |context, parts| {
                context.eval_expression_tree(&parts[0]).map(switch::stand_in)
            });
            problems.extend(registered.err().map(|error| code.problem(at, error.to_string())));
        }
        if ["<<", "<<=", ">>", ">>="].iter().any(|shift| code.find(shift).next().is_some()) {
            arithmetic::register_shifts(&mut self.engine);
        }
    }

    fn replace(&mut self, written: Range<usize>) -> String {
        let word = format!("w{}__", self.replacements.len());
        self.replacements.push((written, word.clone()));
        word
    }

    pub fn check_syntax(&self, script: &job::Script) -> Compiled<()> {
        let mut names = self.names.clone();
        for name in ["row", "params"].into_iter().chain(script.state.as_ref().map(|_| "state")) {
            names.push(name, ());
        }
        let compiled = self.engine.compile_with_scope(&names, &script.code.sql);
        compiled.map(drop).map_err(|error| vec![syntax_problem(script, &error)])
    }

    /// Compiles the code with its replacements, each line of it in its place.
    pub fn load(&mut self, script: &job::Script) -> Compiled<()> {
        let mut code = script.code.sql.clone();
        self.replacements.sort_by_key(|(written, _)| written.start);
        for (written, word) in self.replacements.drain(..).rev() {
            let line_ends: String = code[written.clone()].matches('\n').collect();
            code.replace_range(written, &format!(" {word}{line_ends} "));
        }
        self.engine.register_global_module(std::mem::take(&mut self.globals).into());
        let compiled = self.engine.compile_with_scope(&self.names, code);
        compiled.map(|program| self.program = program).map_err(|error| vec![syntax_problem(script, &error)])
    }

    pub fn start_row(&self) {
        self.stopwatch.reset();
    }

    pub fn run(&mut self) -> Result<Status, Trouble> {
        let lasting = self.variables.len();
        let outcome = self.engine.eval_ast_with_scope::<Dynamic>(&mut self.variables, &self.program);
        self.variables.rewind(lasting);
        let returned = outcome.map_err(|error| self.trouble(&error))?;
        match Status::of(&returned) {
            Some(status) => Ok(status),
            None => Gravity::Row.because(format!(
                "the script ended with a value of the type {}, and not with a status; end it with `OK`",
                self.engine.map_type_name(returned.type_name())
            )),
        }
    }

    fn trouble(&self, error: &EvalAltResult) -> Trouble {
        use EvalAltResult::*;
        let inner = error.unwrap_inner();
        let limit = |what: String| (Gravity::Limit, what);
        let (gravity, cause) = match inner {
            // How long a row takes depends on the machine, and which rows arrive must not.
            _ if self.stopwatch.has_run_out() => {
                (Gravity::Job, format!("a script may spend {} seconds on a row", LONGEST_ROW.as_secs()))
            }
            ErrorTerminated(what, _) => limit(what.to_string()),
            ErrorTooManyOperations(_) => limit(format!("a run of a script may take {MOST_OPERATIONS} operations")),
            ErrorStackOverflow(_) => limit(format!("calls may nest {DEEPEST_CALLS} deep")),
            ErrorTooManyVariables(_) => limit(format!("a script may have {MOST_VARIABLES} variables")),
            ErrorDataTooLarge(..) => limit(format!(
                "a value may hold {} MiB of text, {MOST_ITEMS} items or bytes, and {MOST_KEYS} keys",
                MOST_TEXT_BYTES >> 20
            )),
            ErrorRuntime(thrown, _) if thrown.is_string() => (Gravity::Row, thrown.to_string()),
            ErrorRuntime(thrown, _) => {
                (Gravity::Row, data::to_json(thrown.clone()).unwrap_or_else(|_| thrown.to_string()))
            }
            ErrorFunctionNotFound(call, _) => {
                let call = call.replace("&str | ImmutableString | String", "string");
                let hint = if call.contains("((),") || call.contains("())") { "; `()` is NULL" } else { "" };
                (Gravity::Row, format!("there is no function {call}{hint}"))
            }
            other => {
                let text = other.to_string();
                (Gravity::Row, text.strip_suffix(&format!(" ({})", other.position())).unwrap_or(&text).into())
            }
        };
        let line = inner.position().line().or(error.position().line());
        let message = line.map_or_else(|| cause.clone(), |line| format!("{cause} (line {line} of the script)"));
        Trouble { gravity, message }
    }
}

fn engine(step: &str, stopwatch: Rc<Stopwatch>) -> Engine {
    let mut engine = Engine::new();
    let (step, lines) = (step.to_owned(), Cell::new(0));
    let print = Rc::new(move |text: &str| match lines.replace(lines.get() + 1) {
        ..MOST_LINES_PRINTED => tracing::warn!("step `{step}`: {text}"),
        MOST_LINES_PRINTED => tracing::warn!("step `{step}` has printed enough for one split"),
        _ => {}
    });
    let debug = print.clone();
    let no_sleep = || -> Outcome<()> { Err("a script cannot sleep".into()) };
    engine
        .set_strict_variables(true)
        .set_max_strings_interned(0)
        .set_max_operations(MOST_OPERATIONS)
        .set_max_string_size(MOST_TEXT_BYTES)
        .set_max_array_size(MOST_ITEMS)
        .set_max_map_size(MOST_KEYS)
        .set_max_variables(MOST_VARIABLES)
        .set_max_call_levels(DEEPEST_CALLS)
        .set_max_expr_depths(DEEPEST_NESTING, DEEPEST_NESTING)
        .on_progress(move |_| stopwatch.tick().then_some(Dynamic::UNIT))
        .on_print(move |text| print(text))
        .on_debug(move |text, _, _| debug(text))
        .disable_symbol("eval")
        // What a function is curried with counts towards no limit.
        .disable_symbol("curry")
        .register_fn("sleep", move |_: i64| no_sleep())
        .register_fn("sleep", move |_: f64| no_sleep())
        .register_fn("to_json", data::to_json)
        .register_fn("to_json", |map: Map| data::to_json(map.into()));
    Status::register(&mut engine);
    arithmetic::register(&mut engine);
    sorting::register(&mut engine);
    engine
}

fn syntax_problem(script: &job::Script, error: &ParseError) -> Problem {
    let cause = match error.err_type() {
        ParseErrorType::VariableUndefined(name) if name == "state" => {
            "this script declares no `state`; add it beside `code`".into()
        }
        ParseErrorType::VariableUndefined(name) => {
            let hint = suggestion(name, Status::ALL.iter().map(|(name, _)| *name).chain(["row", "state", "params"]));
            let hint = if hint.ends_with('?') { hint } else { format!("; a column is written `row.{name}`") };
            format!("there is no variable `{name}`{hint}")
        }
        other => format!("this is not valid Rhai: {other}"),
    };
    let at = error.position();
    place(&script.code, at.line().unwrap_or(1), at.position().unwrap_or(1)).problem(cause)
}
