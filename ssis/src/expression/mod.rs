//! SSIS's expression language, and SQL that gives the same results.

mod cast;
mod dates;
mod functions;
mod operators;
mod parse;
mod sql;

pub use self::cast::Casting;
pub use self::parse::{Reference, Tree, parse};
pub use self::sql::Sql;
use crate::Converted;
use crate::statement::holds_password;
use crate::types::Type;

/// Some translations repeat an argument, so nesting them doubles their length each time.
const LONGEST_SQL: usize = 50_000;

/// `resolve` gives the SQL of a column or a variable.
pub fn translate(
    tree: &Tree,
    casting: Casting,
    resolve: &mut dyn FnMut(&Reference) -> Converted<Sql>,
) -> Converted<Sql> {
    let mut of = |tree: &Tree| translate(tree, casting, resolve);
    let sql = match tree {
        Tree::Text(text) if holds_password(text) => {
            return Err("a string holds a password, so it was not copied".into());
        }
        Tree::Text(text) => Sql::text(text),
        Tree::Number(digits, kind) => Sql::number(digits, *kind),
        Tree::Boolean(value) => Sql::constant(value.to_string(), Type::Boolean),
        Tree::Null(kind) => Sql::null(*kind),
        Tree::Reference(reference) => resolve(reference)?,
        Tree::Cast(kind, operand) => casting.cast(of(operand)?, *kind)?,
        Tree::Unary(operator, operand) => operators::unary(operator, of(operand)?),
        Tree::Binary(operator, left, right) => operators::binary(operator, of(left)?, of(right)?, casting)?,
        Tree::Choice(parts) => operators::choice(of(&parts[0])?, of(&parts[1])?, of(&parts[2])?, casting)?,
        Tree::Call(name, arguments) => {
            functions::call(name, &arguments.iter().map(of).collect::<Converted<Vec<_>>>()?, casting)?
        }
    };
    if sql.text.len() > LONGEST_SQL {
        Err("an expression is too long; write it as several steps".into())
    } else {
        Ok(sql)
    }
}
