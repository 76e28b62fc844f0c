//! A package's own SQL. It is the database's to parse; here it is only cut into tokens.

use rowpump_job::Params;

use crate::Converted;

/// Stands where an expression has put a variable into SQL. XML cannot hold this character.
pub const GAP: char = '\u{1}';

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Token {
    Word,
    /// In brackets or double quotes.
    Name,
    String,
    /// Or a comment.
    Space,
    Mark,
}

pub fn tokens(mut rest: &str) -> impl Iterator<Item = (Token, &str)> {
    std::iter::from_fn(move || {
        let through = |end: &str| rest[2..].find(end).map_or(rest.len(), |at| 2 + at + end.len());
        let is_letter = |letter: char| letter.is_alphanumeric() || "_@#$".contains(letter);
        let (token, length) = match rest.chars().next()? {
            '-' if rest.starts_with("--") => (Token::Space, through("\n")),
            '/' if rest.starts_with("/*") => (Token::Space, through("*/")),
            'N' | 'n' if rest[1..].starts_with('\'') => (Token::String, 1 + quoted(&rest[1..], '\'')),
            '$' if rest.starts_with("${") => (Token::Word, through("}")),
            '\'' => (Token::String, quoted(rest, '\'')),
            '[' => (Token::Name, quoted(rest, ']')),
            quote @ ('"' | '`') => (Token::Name, quoted(rest, quote)),
            first if is_letter(first) => (Token::Word, rest.find(|letter| !is_letter(letter)).unwrap_or(rest.len())),
            first => (if first.is_whitespace() { Token::Space } else { Token::Mark }, first.len_utf8()),
        };
        let text;
        (text, rest) = rest.split_at(length);
        Some((token, text))
    })
}

/// The length of what starts with a quote, in which a doubled `close` is an ordinary character.
pub fn quoted(text: &str, close: char) -> usize {
    let mut letters = text.char_indices().skip(1).peekable();
    while let Some((at, letter)) = letters.next() {
        if letter == close && letters.next_if(|(_, next)| *next == close).is_none() {
            return at + 1;
        }
    }
    text.len()
}

/// Its tokens without spaces, with names out of their quotes.
pub fn words(sql: &str) -> Vec<String> {
    let bare = |(token, text): (Token, &str)| match token {
        Token::Space => None,
        Token::Name => {
            let close = text.get(text.len() - 1..).unwrap_or_default();
            Some(text.get(1..text.len() - 1).unwrap_or_default().replace(&close.repeat(2), close))
        }
        _ => Some(text.into()),
    };
    tokens(sql).filter_map(bare).collect()
}

/// The first of `keywords` that it has outside quotes and comments.
pub fn keyword(sql: &str, keywords: &[&'static str]) -> Option<&'static str> {
    let mut words = tokens(sql).filter(|(token, _)| *token == Token::Word);
    words.find_map(|(_, word)| keywords.iter().copied().find(|keyword| keyword.eq_ignore_ascii_case(word)))
}

pub fn mentions(sql: &str, name: &str) -> bool {
    words(sql).iter().any(|word| word.eq_ignore_ascii_case(name))
}

/// A table's name, in as many parts as it was written with.
#[derive(Debug, Clone)]
pub struct Table(pub Vec<String>);

impl Table {
    pub fn parse(written: &str) -> Option<Self> {
        Self::take(&words(written)).and_then(|(table, rest)| rest.is_empty().then_some(table))
    }

    /// The name that `words` begin with, and the words after it.
    fn take(words: &[String]) -> Option<(Self, &[String])> {
        let length = 1 + 2 * words.iter().skip(1).step_by(2).take_while(|word| *word == ".").count();
        let (own, rest) = words.split_at_checked(length)?;
        Some((Self(own.iter().step_by(2).cloned().collect()), rest))
    }

    /// That of a query which is only `SELECT * FROM` it.
    pub fn selected(sql: &str) -> Option<Self> {
        let words = words(sql);
        let (table, rest) = Self::take(after(&words, "SELECT * FROM")?)?;
        rest.iter().all(|word| word == ";").then_some(table)
    }

    pub fn name(&self) -> &str {
        self.0.last().map_or("", String::as_str)
    }

    /// A name without a schema is in `dbo`.
    pub fn is(&self, other: &Self) -> bool {
        let full = |table: &Self| format!("{}{}", if table.0.len() == 1 { "dbo." } else { "" }, table.0.join("."));
        full(self).eq_ignore_ascii_case(&full(other))
    }

    /// As a job's `table`.
    pub fn in_job(&self) -> String {
        let part = |part: &String| match part.contains(['.', '"', '[', '`']) || part.trim() != part {
            true => format!("\"{}\"", part.replace('"', "\"\"")),
            false => part.clone(),
        };
        Params::escape(&self.0.iter().map(part).collect::<Vec<_>>().join("."))
    }

    pub fn in_sql(&self) -> String {
        self.0.iter().map(|part| format!("[{}]", part.replace(']', "]]"))).collect::<Vec<_>>().join(".")
    }
}

fn after<'a>(words: &'a [String], start: &str) -> Option<&'a [String]> {
    let next = |rest: &'a [String], wanted: &str| {
        Some(rest.split_first().filter(|(word, _)| word.eq_ignore_ascii_case(wanted))?.1)
    };
    start.split(' ').try_fold(words, next)
}

/// The tables of SQL that does nothing but empty them, each with whether that is by `TRUNCATE`.
pub fn emptied(sql: &str) -> Option<Vec<(Table, bool)>> {
    let words: Vec<_> = words(sql).into_iter().filter(|word| word != ";").collect();
    let (mut rest, mut tables) = (&words[..], Vec::new());
    while !rest.is_empty() {
        let truncated = after(rest, "TRUNCATE TABLE");
        let table;
        (table, rest) = Table::take(truncated.or(after(rest, "DELETE FROM")).or(after(rest, "DELETE"))?)?;
        tables.push((table, truncated.is_some()));
    }
    Some(tables)
}

/// What lies between its lines that say `GO`.
pub fn batches(sql: &str) -> Vec<String> {
    let (mut batches, mut batch, mut offset) = (Vec::new(), String::new(), 0);
    for (token, text) in tokens(sql) {
        let is_alone = || {
            let before = sql[..offset].rsplit('\n').next().unwrap_or_default();
            let after = sql[offset + text.len()..].lines().next().unwrap_or_default();
            before.trim().is_empty() && after.trim().is_empty()
        };
        match token == Token::Word && text.eq_ignore_ascii_case("GO") && is_alone() {
            true => batches.push(std::mem::take(&mut batch)),
            false => batch += text,
        }
        offset += text.len();
    }
    batches
        .into_iter()
        .chain([batch])
        .map(|batch| batch.trim().to_owned())
        .filter(|batch| !words(batch).is_empty())
        .collect()
}

/// As in a connection string, a URL or a `CREATE LOGIN`.
pub fn holds_password(text: &str) -> bool {
    let compact: String = text.to_lowercase().split_whitespace().collect();
    let has_value =
        |(at, key): (usize, &str)| !compact[at + key.len()..].starts_with([';', '?']) && at + key.len() < compact.len();
    ["password=", "pwd=", "accountkey="].iter().any(|key| compact.match_indices(key).any(has_value))
        || !rowpump_job::take_passwords(&mut text.to_owned()).is_empty()
}

/// Refuses SQL with a password in a string or a comment, or with a string given as one.
pub fn without_password(sql: &str) -> Converted<()> {
    let words = words(sql);
    let is_string = |word: &String| word.ends_with('\'') && word.len() > 2;
    let is_key = |word: &String| ["password", "pwd", "secret"].iter().any(|key| word.to_lowercase().ends_with(key));
    let is_given = words.windows(3).any(|three| {
        let [before, mark, value] = three else { return false };
        // OPENROWSET takes 'server';'user';'password'.
        is_string(value)
            && ((mark == "=" && is_key(before))
                || (mark == ";" && is_string(before))
                || mark.eq_ignore_ascii_case("BY") && before.eq_ignore_ascii_case("IDENTIFIED"))
    });
    let takes_one = keyword(sql, &["sp_addlinkedsrvlogin", "sp_addlogin", "sp_password"]).is_some();
    match is_given || takes_one || tokens(sql).any(|(token, text)| token != Token::Word && holds_password(text)) {
        true => Err("its SQL holds a password, so it was not copied; write it here without one".into()),
        false => Ok(()),
    }
}

/// With line ends as `\n`, no spaces before them, and a job's spelling of `${`. Strings stay as they are.
pub fn tidied(sql: &str) -> String {
    let mut tidy = String::new();
    for (token, text) in tokens(sql.trim()) {
        match token {
            Token::Space if text == "\n" => tidy = format!("{}\n", tidy.trim_end_matches([' ', '\t'])),
            Token::Space if text == "\r" => tidy.push(' '),
            Token::Space => tidy += &text.replace('\r', ""),
            Token::String | Token::Name => tidy += &Params::escape(text),
            _ => tidy += text,
        }
    }
    tidy
}

/// With each `?` replaced by the next of `values`.
pub fn with_markers(sql: &str, values: Vec<String>) -> Converted<String> {
    let mut values = values.into_iter();
    let filled = tokens(sql).map(|(_, text)| match text {
        "?" => values.next().ok_or("its SQL has a `?` that nothing is bound to".into()),
        _ => Ok(text.to_owned()),
    });
    filled.collect()
}

/// Refuses SQL that cannot run inside a job's transaction.
pub fn stays_in_transaction(sql: &str) -> Converted<()> {
    match keyword(sql, &["COMMIT", "ROLLBACK", "BACKUP", "RESTORE", "DATABASE", "RECONFIGURE"]) {
        Some(word) => {
            Err(format!("its SQL has {word}, and a job runs in one transaction; run it with the database's own client"))
        }
        None => Ok(()),
    }
}
