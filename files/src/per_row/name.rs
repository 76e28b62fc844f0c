//! The names that a row may give its file.

use rowpump_connector::excerpt;

use crate::store::{LONGEST_NAME, STAGING_START};

const LONGEST_PATH: usize = 1024;

/// The name, if it is that of a file in the folder or below it. Where links lead is seen later.
pub fn check(name: &[u8]) -> Result<&str, String> {
    let name = str::from_utf8(name).map_err(|error| error.to_string())?;
    let has_part = |is_bad: fn(&str) -> bool| name.split('/').any(is_bad);
    let cause = match name {
        "" => "it is empty".into(),
        _ if name.starts_with('/') || has_part(|part| part == "..") => "it must stay inside the folder".into(),
        _ if matches!(name.rsplit('/').next(), Some("" | ".")) => "it names a folder".into(),
        _ if name.contains(char::is_control) => "it has a control character".into(),
        _ if has_part(|part| part.starts_with(STAGING_START)) => format!("`{STAGING_START}` marks rowpump's staging"),
        _ if name.len() > LONGEST_PATH || has_part(|part| part.len() > LONGEST_NAME) => {
            format!("it may have {LONGEST_PATH} bytes, and {LONGEST_NAME} between slashes")
        }
        _ => return Ok(name),
    };
    Err(format!("{} cannot name a file: {cause}", excerpt(name)))
}
