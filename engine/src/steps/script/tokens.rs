//! Cuts Rhai into tokens. Rhai keeps its own tokens and its syntax tree to itself.

#[derive(Debug, Clone, Copy)]
pub struct Token<'a> {
    /// A string keeps its quotes.
    pub text: &'a str,
    /// Its offset in the code.
    pub start: usize,
}

const LONG_SYMBOLS: [&str; 24] = [
    "**=", "<<=", ">>=", "..=", "..", "?.", "?[", "==", "!=", "<=", ">=", "=>", "+=", "-=", "*=", "/=", "%=", "|=",
    "&=", "^=", "??", "**", "<<", ">>",
];

/// Comments and spaces are left out. `code` is known to be valid.
pub fn tokens(code: &str) -> Vec<Token<'_>> {
    let (mut tokens, mut start) = (Vec::new(), 0);
    // For each open brace, whether it belongs to a `${` in a string.
    let mut braces = Vec::new();
    while let Some(first) = code[start..].chars().next() {
        let rest = &code[start..];
        let is_blank = first.is_whitespace() || rest.starts_with("//") || rest.starts_with("/*");
        let resumes_string = first == '}' && braces.pop() == Some(true);
        let length = match first {
            '/' if rest.starts_with("//") => rest.find('\n').unwrap_or(rest.len()),
            '/' if rest.starts_with("/*") => comment_length(rest),
            '"' | '\'' => string_length(rest, first),
            '#' if rest.trim_start_matches('#').starts_with('"') => raw_string_length(rest),
            '0'..='9' => number_length(rest),
            _ if first == '`' || resumes_string => template_length(rest),
            _ if is_in_word(first) => word_length(rest),
            _ => LONG_SYMBOLS
                .iter()
                .find(|symbol| rest.starts_with(**symbol))
                .map_or(first.len_utf8(), |long| long.len()),
        };
        let text = &rest[..length];
        if !is_blank {
            braces.extend(text.ends_with('{').then_some(text != "{"));
            tokens.push(Token { text, start });
        }
        start += length;
    }
    tokens
}

pub fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

fn word_length(code: &str) -> usize {
    code.find(|character| !is_in_word(character)).unwrap_or(code.len())
}

fn number_length(code: &str) -> usize {
    let whole = word_length(code);
    match code.as_bytes()[whole..] {
        [b'.', b'0'..=b'9', ..] => whole + 1 + number_length(&code[whole + 1..]),
        [b'+' | b'-', b'0'..=b'9', ..] if code[..whole].ends_with(['e', 'E']) && !code.starts_with("0x") => {
            whole + 1 + word_length(&code[whole + 1..])
        }
        _ => whole,
    }
}

/// Comments nest.
fn comment_length(code: &str) -> usize {
    let (mut length, mut depth) = (2, 1);
    while depth > 0 && length < code.len() {
        let (step, change) = match code.as_bytes()[length..] {
            [b'/', b'*', ..] => (2, 1),
            [b'*', b'/', ..] => (2, -1),
            _ => (1, 0),
        };
        (length, depth) = (length + step, depth + change);
    }
    length
}

fn string_length(code: &str, quote: char) -> usize {
    let mut characters = code.char_indices().skip(1);
    while let Some((offset, character)) = characters.next() {
        match character {
            '\\' => _ = characters.next(),
            _ if character == quote => return offset + 1,
            _ => {}
        }
    }
    code.len()
}

fn raw_string_length(code: &str) -> usize {
    let hashes = code.len() - code.trim_start_matches('#').len();
    let closing = format!("\"{}", &code[..hashes]);
    code[hashes + 1..].find(&closing).map_or(code.len(), |inside| inside + 2 * closing.len())
}

/// To the closing backtick, or through the next `${`.
fn template_length(code: &str) -> usize {
    let ends = |offset: usize| match code.as_bytes()[offset - 1..] {
        [_, b'`', ..] => Some(offset + 1),
        [before, b'$', b'{', ..] if before != b'\\' => Some(offset + 2),
        _ => None,
    };
    (1..code.len()).find_map(ends).unwrap_or(code.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_is_told_from_strings_and_comments() {
        for (code, expected) in [
            ("a.b+=1.5 // row.c\n/* /* é */ 2.5 */x", "a . b += 1.5 x"),
            (r##""a\"1.5" '"' #"b"c"# #{}"##, r##""a\"1.5" '"' #"b"c"# # { }"##),
            (r"`1.5${if a {b}}\${c}${`d`}`+e", r"`1.5${ if a { b } }\${c}${ `d` }` + e"),
            ("1..2.abs()+1.5e-3-0x1e-1_0.5.f()", "1 .. 2 . abs ( ) + 1.5e-3 - 0x1e - 1_0.5 . f ( )"),
        ] {
            assert_eq!(tokens(code).iter().map(|token| token.text).collect::<Vec<_>>().join(" "), expected);
        }
    }
}
