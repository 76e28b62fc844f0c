//! Rhai's methods that change a value in place give `()`, so `row.name = row.name.trim()` would store NULL.
//! They cannot simply give the value too, or `row.other = row.name.trim()` would change both columns.

use rhai::{Engine, ImmutableString};
use rowpump_job::Problem;

use super::code::Code;
use super::data::Outcome;
use super::tokens::is_in_word;

const METHODS: &str = "append chop clear crop dedup fill_with for_each insert make_lower make_upper mixin pad push \
    replace reverse set sort sort_by sort_desc splice trim truncate";

/// Refuses code that uses the result of such a method.
pub fn check(code: &Code, engine: &mut Engine, problems: &mut Vec<Problem>) {
    let used = |name| {
        let is_own = code.find(name).any(|at| code.before(at) == "fn");
        code.find(name).filter(move |&at| !is_own && code.text(at + 1) == "(" && is_used(code, at))
    };
    for at in METHODS.split(' ').flat_map(used) {
        let name = code.text(at);
        let cause = format!("`{name}` changes a value in place and gives nothing; call it in a statement of its own");
        problems.push(code.problem(at, cause));
    }
    // That of arrays and maps does give a value, and only a run can tell them from text.
    if used("remove").next().is_some() {
        let refuse = || -> Outcome<()> {
            Err("`remove` gives nothing for text; call `replace(part, \"\")` in a statement of its own".into())
        };
        engine.register_fn("remove", move |_: ImmutableString, _: ImmutableString| refuse());
        engine.register_fn("remove", move |_: ImmutableString, _: char| refuse());
    }
}

/// Whether anything takes the result of the call whose name is at `call`.
fn is_used(code: &Code, call: usize) -> bool {
    let mut start = call;
    while matches!(code.before(start), "." | "?.") {
        start = start.saturating_sub(2);
        while matches!(code.text(start), ")" | "]") {
            start = code.opening(start);
            start -= usize::from(code.before(start).ends_with(|last| is_in_word(last) || matches!(last, ')' | ']')));
        }
    }
    // These can reach further: a variable may hold a map of `state`, and a closure may do anything.
    let reaches_out = matches!(code.text(call), "set" | "clear" | "for_each");
    let is_local = start < call && !reaches_out && !matches!(code.text(start), "row" | "state" | "this");
    is_taken(code, start, code.closing(call + 1), is_local)
}

/// The same for the expression from `start` through `end`. A function that ends by changing a local variable
/// can only be meant to give it.
fn is_taken(code: &Code, start: usize, end: usize, is_local: bool) -> bool {
    let next = end + 1 + usize::from(code.text(end + 1) == ";");
    match code.before(start) {
        "|" => code.before(code.opening(start)) == "map",
        "return" => is_local && is_in_function(code, start),
        "=>" => is_block_taken(code, code.opening(start), is_local),
        "" | ";" | "{" | "}" if matches!(code.text(end + 1), "." | "?." | "??" | "+" | "==" | "!=") => true,
        "" | ";" | "{" | "}" => code.text(next) == "}" && is_block_taken(code, code.opening(next), is_local),
        _ => true,
    }
}

fn is_block_taken(code: &Code, opening: usize, is_local: bool) -> bool {
    let mut end = code.closing(opening);
    while code.text(end + 1) == "else" {
        end += 1;
        while !matches!(code.text(end), "{" | "") {
            end += 1;
        }
        end = code.closing(end);
    }
    let start = head(code, opening);
    match code.text(start) {
        "fn" => is_local,
        "for" | "while" | "loop" | "do" | "try" | "catch" => false,
        _ => is_taken(code, start, end, is_local),
    }
}

/// The keyword that a block belongs to, or the block itself if it has none.
fn head(code: &Code, opening: usize) -> usize {
    let mut at = opening;
    while at > 0 {
        at -= 1;
        match code.text(at) {
            "if" if code.before(at) == "else" => {}
            "if" | "switch" | "fn" | "for" | "while" | "loop" | "do" | "try" | "catch" => return at,
            "}" if code.text(at + 1) == "else" => at = code.opening(at),
            ")" | "]" => at = code.opening(at),
            ";" | "{" | "}" | "(" | "[" | "=>" => break,
            _ => {}
        }
    }
    opening
}

fn is_in_function(code: &Code, mut at: usize) -> bool {
    while at > 0 && code.text(at) != "fn" {
        at = head(code, code.opening(at));
    }
    code.text(at) == "fn"
}
