//! Matching the names that people type with the names that exist.

const MOST_NAMES_LISTED: usize = 24;

/// The end of a message about a name that does not exist: the likely intended one, or the choices.
pub fn suggestion(name: &str, choices: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let choices: Vec<String> = choices.into_iter().map(|choice| choice.as_ref().to_owned()).collect();
    let typed = name.to_lowercase();
    let distance = |choice: &String| strsim::osa_distance(&typed, &choice.to_lowercase());
    let close_enough = (typed.chars().count() / 3).max(1);
    match choices.iter().min_by_key(|choice| distance(choice)) {
        Some(nearest) if distance(nearest) <= close_enough => format!("; did you mean `{nearest}`?"),
        Some(_) => {
            let listed: Vec<_> = choices.iter().take(MOST_NAMES_LISTED).map(|choice| format!("`{choice}`")).collect();
            let more = if choices.len() > listed.len() { ", …" } else { "" };
            format!("; the choices are {}{more}", listed.join(", "))
        }
        None => String::new(),
    }
}

/// Finds a column by its exact name, and failing that without regard to case or to spaces around it.
pub fn find_column(name: &str, columns: &[impl AsRef<str>]) -> Result<usize, String> {
    if let Some(exact) = columns.iter().position(|column| column.as_ref() == name) {
        return Ok(exact);
    }
    let lowered = name.trim().to_lowercase();
    let mut alike = (0..columns.len()).filter(|&index| columns[index].as_ref().trim().to_lowercase() == lowered);
    match (alike.next(), alike.next()) {
        (Some(only), None) => Ok(only),
        (Some(first), Some(second)) => Err(format!(
            "`{name}` could be `{}` or `{}`; write it with the same capitals",
            columns[first].as_ref(),
            columns[second].as_ref()
        )),
        (None, _) => Err(format!("there is no column `{name}`{}", suggestion(name, columns))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exact_name_wins_over_another_case() {
        assert_eq!(find_column("id", &["ID", "id"]), Ok(1));
        assert_eq!(find_column("total", &["ID", "Total"]), Ok(1));
        assert!(find_column("Id", &["ID", "id"]).unwrap_err().contains("could be `ID` or `id`"));
    }

    #[test]
    fn a_near_name_is_suggested_and_a_far_one_gets_the_choices() {
        assert_eq!(suggestion("totla", ["id", "total"]), "; did you mean `total`?");
        assert_eq!(suggestion("zebra", ["id", "total"]), "; the choices are `id`, `total`");
    }
}
