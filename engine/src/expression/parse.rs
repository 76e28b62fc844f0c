//! From an expression's text to its syntax tree. Parameters go in as tokens, so that a value can never
//! be read as SQL.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{Expr, Ident, Statement, visit_expressions_mut};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};
use rowpump_connector::values::Inferred;
use rowpump_job::{self as job, Params, Place, Problem, Type, find_column};

/// Planning recurses over the tree, and a chain of operators is as deep as it is long.
const MOST_OPERATORS: usize = 2000;
const MOST_OPERATORS_IN_QUERY: usize = 5000;

pub struct Parsed<T> {
    pub tree: T,
    /// How many times it uses a parameter whose value could be a number.
    pub numeric_params: u32,
}

/// The `n`th parameter that could be a number is one if bit `n` of `as_numbers` is set. All others are text.
pub fn parse(written: &job::Expression, params: &Params, as_numbers: u32) -> Result<Parsed<Expr>, Problem> {
    if let Some(literal) = is_text_without_quotes(written) {
        return Err(written
            .at
            .problem(format!("SQL reads {literal} as a number; for the text, write \"'{literal}'\"")));
    }
    let invalid = |cause, _| {
        written.at.problem(format!("`{}` is not a valid expression: {cause}{}", written.sql, text_hint(written)))
    };
    parse_as(written, params, as_numbers, ("an expression", MOST_OPERATORS), |parser| parser.parse_expr(), invalid)
}

/// As [`parse`], for one statement.
pub fn parse_statement(
    written: &job::Expression,
    params: &Params,
    as_numbers: u32,
) -> Result<Parsed<Statement>, Problem> {
    let read = |parser: &mut Parser| {
        let statement = parser.parse_statement()?;
        if parser.consume_token(&Token::SemiColon) && parser.peek_token().token != Token::EOF {
            return parser.expected("one statement and no more", parser.peek_token());
        }
        Ok(statement)
    };
    let invalid = |cause, at| place_of(at, written).problem(format!("the query is not valid SQL: {cause}"));
    parse_as(written, params, as_numbers, ("a query", MOST_OPERATORS_IN_QUERY), read, invalid)
}

fn parse_as<T>(
    written: &job::Expression,
    params: &Params,
    as_numbers: u32,
    (what, most_operators): (&str, usize),
    read: impl FnOnce(&mut Parser) -> Result<T, ParserError>,
    invalid: impl Fn(String, Location) -> Problem,
) -> Result<Parsed<T>, Problem> {
    let tokens = Tokenizer::new(&GenericDialect, &written.sql)
        .tokenize_with_location()
        .map_err(|error| invalid(error.message, error.location))?;
    let (tokens, numeric_params) = fill(tokens, params, as_numbers).map_err(|message| written.at.problem(message))?;
    let is_operator = |token: &&TokenWithSpan| {
        !matches!(token.token, Token::Whitespace(_) | Token::Comma | Token::Number(..) | Token::SingleQuotedString(_))
    };
    if tokens.iter().filter(is_operator).count() > most_operators {
        return Err(written.at.problem(format!("{what} may have at most {most_operators} names and operators")));
    }
    let mut parser = Parser::new(&GenericDialect).with_tokens_with_locations(tokens);
    let tree = read(&mut parser).map_err(|error| match error {
        ParserError::ParserError(message) | ParserError::TokenizerError(message) => {
            let (cause, location) = message.split_once(" at Line: ").unwrap_or((&message, ""));
            let (line, column) = location.split_once(", Column: ").unwrap_or_default();
            let at = Location::new(line.parse().unwrap_or_default(), column.parse().unwrap_or_default());
            invalid(cause.replace("EOF", "its end"), at)
        }
        ParserError::RecursionLimitExceeded => invalid("it is nested too deeply".into(), Location::empty()),
    })?;
    match parser.peek_token() {
        end if end.token == Token::EOF => Ok(Parsed { tree, numeric_params }),
        extra => Err(invalid(format!("`{extra}` is left over"), extra.span.start)),
    }
}

fn fill(tokens: Vec<TokenWithSpan>, params: &Params, as_numbers: u32) -> Result<(Vec<TokenWithSpan>, u32), String> {
    let (mut filled, mut numeric) = (Vec::new(), 0);
    let is_alone = tokens.iter().filter(|token| !matches!(token.token, Token::Whitespace(_))).count()
        == ["$", "{", "name", "}"].len();
    let mut tokens = tokens.into_iter().peekable();
    while let Some(TokenWithSpan { token, span }) = tokens.next() {
        let token = match token {
            Token::SingleQuotedString(text) => Token::SingleQuotedString(params.fill(&text)?),
            Token::Placeholder(dollar)
                if dollar == "$" && tokens.next_if(|next| next.token == Token::LBrace).is_some() =>
            {
                let name: String = tokens
                    .by_ref()
                    .map(|next| next.token)
                    .take_while(|next| *next != Token::RBrace)
                    .map(|next| next.to_string())
                    .collect();
                let value = params.get(&name)?.to_owned();
                let is_number =
                    matches!(Inferred::Nothing.widened(&value, b'.').kind(), Some(Type::BigInt | Type::Decimal { .. }));
                // Alone, a parameter is the text that was given.
                let is_numeric = is_number && !is_alone;
                numeric += u32::from(is_numeric);
                if is_numeric && as_numbers.unbounded_shr(numeric - 1) & 1 == 1 {
                    Token::Number(value, false)
                } else {
                    Token::SingleQuotedString(value)
                }
            }
            // By the standard a number with an exponent is a double, and as a decimal it might not fit.
            Token::Number(number, _) if number.contains(['e', 'E']) => {
                let cast = [
                    Token::LParen,
                    Token::SingleQuotedString(number),
                    Token::DoubleColon,
                    Token::make_keyword("DOUBLE"),
                ];
                filled.extend(cast.map(|token| TokenWithSpan { token, span }));
                Token::RParen
            }
            other => other,
        };
        filled.push(TokenWithSpan { token, span });
    }
    Ok((filled, numeric))
}

/// `007` and `2027-01-02` are valid SQL, for 7 and 2024, but nobody means them so.
fn is_text_without_quotes(written: &job::Expression) -> Option<&str> {
    let sql = written.sql.trim();
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    let parts: Vec<&str> = sql.split('-').collect();
    let looks_like_text = parts.len() >= 3 || parts.iter().any(|part| part.len() > 1 && part.starts_with('0'));
    (parts.iter().all(|part| is_digits(part)) && looks_like_text).then_some(sql)
}

/// For `country: 'US'`, from which YAML takes the quotes before SQL sees them.
pub fn text_hint(written: &job::Expression) -> String {
    let is_plain_words = !written.sql.contains(['\'', '"', '(', '=', '<', '>', '*', '+', '|']);
    match written.quoted && is_plain_words {
        true => format!(" (YAML removed the quotes around it; for the text, write \"'{}'\")", written.sql),
        false => String::new(),
    }
}

/// Spells each column as the input does.
pub fn resolve_columns(tree: &mut Expr, columns: &[&str], written: &job::Expression) -> Result<(), Problem> {
    let outcome = visit_expressions_mut(tree, |node| {
        if let Expr::CompoundIdentifier(path) = node {
            match with_parent_column(path, columns) {
                Ok(Some(resolved)) => *node = resolved,
                Ok(None) => {}
                Err(message) => return ControlFlow::Break(place_of(path[0].span.start, written).problem(message)),
            }
        }
        let name = match node {
            Expr::Identifier(name) => name,
            Expr::CompoundIdentifier(path) if !path.is_empty() => &mut path[0],
            _ => return ControlFlow::Continue(()),
        };
        match find_column(&name.value, columns) {
            Ok(position) => *name = Ident::with_quote('"', columns[position]),
            Err(message) => {
                let hint = if name.quote_style == Some('"') {
                    " (in SQL, text goes in single quotes)".into()
                } else {
                    text_hint(written)
                };
                return ControlFlow::Break(place_of(name.span.start, written).problem(message + &*hint));
            }
        }
        ControlFlow::Continue(())
    });
    outcome.break_value().map_or(Ok(()), Err)
}

/// `parent.x` and `parent.parent.x` are the names of columns. `None` for a path that means something else.
fn with_parent_column(path: &[Ident], columns: &[&str]) -> Result<Option<Expr>, String> {
    let is_parent = |name: &str| name.trim().eq_ignore_ascii_case("parent");
    let levels = path.iter().take(path.len().saturating_sub(1)).take_while(|part| is_parent(&part.value)).count();
    let find = |level: usize| find_column(&("parent.".repeat(level) + &*path[level].value), columns);
    if let Some((level, position)) = (1..=levels).rev().find_map(|level| Some((level, find(level).ok()?))) {
        let name = Ident::with_quote_and_span('"', path[0].span, columns[position]);
        return Ok(Some(match &path[level + 1..] {
            [] => Expr::Identifier(name),
            fields => Expr::CompoundIdentifier([&[name], fields].concat()),
        }));
    }
    if levels == 0 || columns.iter().any(|column| is_parent(column)) {
        return Ok(None);
    }
    match columns.iter().filter_map(|column| column.split_once('.')).any(|(start, _)| is_parent(start)) {
        true => find(levels).map(|_| None),
        false => Err("`parent.column` can be read only in the set of a child rowset in `hierarchical` mode".into()),
    }
}

/// Where a place in the SQL is in the job file. Only a `|` block keeps its lines, so in any other value of
/// several lines this is a guess.
pub fn place_of(Location { line, column }: Location, written: &job::Expression) -> Place {
    let (lines_down, columns_right) = (line.saturating_sub(1) as u32, column.saturating_sub(1) as u32);
    match (line, written.quoted) {
        (0, _) | (2.., true) => written.at,
        (_, quoted) => {
            Place { line: written.at.line + lines_down, column: written.at.column + columns_right + u32::from(quoted) }
        }
    }
}
