//! The words of a statement, as the server would take them.

#[derive(Debug, Clone, PartialEq)]
pub enum Token {
    /// A keyword, a bare name, a number, or one mark.
    Word(String),
    /// In quotes.
    Name(String),
    Text(String),
}

/// The bits of a session's `sql_mode`.
#[derive(Clone, Copy, Default)]
pub struct Quoting(pub u64);

impl Quoting {
    const ANSI_QUOTES: u64 = 1 << 2;
    const NO_BACKSLASH_ESCAPES: u64 = 1 << 20;
}

impl Token {
    pub fn is(&self, word: &str) -> bool {
        matches!(self, Self::Word(own) if own.eq_ignore_ascii_case(word))
    }

    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Word(name) if name.starts_with(is_in_word) => Some(name),
            Self::Name(name) => Some(name),
            _ => None,
        }
    }
}

fn is_in_word(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || matches!(letter, '_' | '$') || !letter.is_ascii()
}

pub fn of(sql: &str, Quoting(mode): Quoting) -> Vec<Token> {
    let (mut rest, mut tokens) = (sql, Vec::new());
    let after = |rest: &'_ str, end: &str| rest.find(end).map_or(rest.len(), |at| at + end.len());
    while let Some(first) = rest.chars().next() {
        let is_dashes = rest.strip_prefix("--").is_some_and(|rest| rest.bytes().next().is_none_or(|own| own <= b' '));
        // What such a comment holds is run. The server logs one that it has passed over as an ordinary comment.
        if let Some(code) = rest.strip_prefix("/*!").or(rest.strip_prefix("/*M!")) {
            rest = code.trim_start_matches(|own: char| own.is_ascii_digit());
        } else if let Some(comment) = rest.strip_prefix("/*") {
            rest = &comment[after(comment, "*/")..];
        } else if rest.starts_with("*/") && !rest.starts_with("*/*") {
            rest = &rest[2..];
        } else if first == '#' || is_dashes {
            rest = &rest[after(rest, "\n")..];
        } else if matches!(first, '`' | '"' | '\'') {
            let is_name = first == '`' || (first == '"' && mode & Quoting::ANSI_QUOTES != 0);
            let inside;
            (inside, rest) = unquote(&rest[1..], first, !is_name && mode & Quoting::NO_BACKSLASH_ESCAPES == 0);
            tokens.push(if is_name { Token::Name(inside) } else { Token::Text(inside) });
        } else {
            let word;
            (word, rest) = rest.split_at(rest.find(|own| !is_in_word(own)).unwrap_or(rest.len()).max(1));
            tokens.extend((first > ' ').then(|| Token::Word(word.into())));
        }
    }
    tokens
}

/// What comes before the closing quote, and what after.
fn unquote(text: &str, quote: char, has_escapes: bool) -> (String, &str) {
    let (mut letters, mut inside) = (text.chars(), String::new());
    while let Some(letter) = letters.next() {
        inside.extend(match letter {
            '\\' if has_escapes => letters.next().map(|escaped| match escaped {
                '0' => '\0',
                'n' => '\n',
                'r' => '\r',
                'Z' => '\x1a',
                other => other,
            }),
            _ if letter != quote => Some(letter),
            _ if letters.as_str().starts_with(quote) => letters.next(),
            _ => break,
        });
    }
    (inside, letters.as_str())
}

pub fn begins(tokens: &[Token], words: &[&str]) -> bool {
    tokens.len() >= words.len() && tokens.iter().zip(words).all(|(token, word)| token.is(word))
}

pub fn has(tokens: &[Token], words: &[&str]) -> bool {
    (0..tokens.len()).any(|at| begins(&tokens[at..], words))
}

/// Whether they define a foreign key that changes rows.
pub fn cascades(tokens: &[Token]) -> bool {
    ["DELETE", "UPDATE"].iter().any(|on| has(tokens, &["ON", on, "CASCADE"]) || has(tokens, &["ON", on, "SET"]))
}
