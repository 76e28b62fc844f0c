//! Names that a job, a file system and SQL can all take.

/// `wanted`, or that with the least number that makes it free.
pub fn free(wanted: &str, separator: char, is_taken: impl Fn(&str) -> bool) -> String {
    let numbered = (2..).map(|number| format!("{wanted}{separator}{number}"));
    [wanted.to_owned()].into_iter().chain(numbered).find(|name| !is_taken(name)).unwrap_or_default()
}

/// The name's words, joined by `separator`.
pub fn joined(name: &str, separator: &str) -> String {
    const LONGEST: usize = 60;
    let start: String = name.chars().take(LONGEST).collect();
    let words: Vec<_> = start.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
    if words.is_empty() { "unnamed".into() } else { words.join(separator) }
}

/// For a step or an output, where `.` parts the two and braces hold parameters.
pub fn of_component(name: &str) -> String {
    let name = name.replace(|letter: char| letter.is_control() || ".{}".contains(letter), "_");
    if name.trim().is_empty() { "unnamed".into() } else { name.trim().into() }
}

/// Rowpump's columns may not differ in case alone.
pub fn alike(first: &str, second: &str) -> bool {
    first.trim().to_lowercase() == second.trim().to_lowercase()
}

/// As an identifier in SQL.
pub fn quoted(name: &str) -> String {
    const KEYWORDS: &str = "all and any array as asc at between both by case cast ceil collate convert cross cube \
        current_catalog current_date current_time current_timestamp current_user default desc distinct div else end \
        except exclude exists extract false fetch filter floor for from full group grouping having ilike in inner \
        intersect interval into is join lateral leading left like limit localtime localtimestamp map match minus \
        natural not null offset on or order outer over overlay partition position prior qualify regexp returning right \
        rlike rollup select session_user set similar some sort struct substr substring table then to top trailing trim \
        true union unnest user using values view when where window with xor";
    let is_bare = name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
        && !KEYWORDS.split(' ').any(|keyword| keyword.eq_ignore_ascii_case(name));
    if is_bare { name.into() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}
