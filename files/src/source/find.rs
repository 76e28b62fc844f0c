//! The files that a path names.

use std::path::Path;

use glob::{MatchOptions, Pattern};
use rowpump_job::{Error, Result};

use crate::store::{Entry, Store};

/// Also ends the descent into a folder that links back to itself.
const DEEPEST_FOLDER: usize = 64;

/// In the order of their paths.
pub fn files(store: &dyn Store, path: &Path) -> Result<Vec<Entry>> {
    // A name such as `sales [2027].csv` is taken as it is before it is tried as a pattern.
    if let Some(file) = store.entry(path)? {
        return Ok(vec![file]);
    }
    let is_plain = |folder: &&Path| !folder.to_string_lossy().contains(['*', '?', '[']) || folder.is_dir();
    let folder = path.ancestors().find(is_plain).unwrap_or(path);
    let mut files =
        if folder == path { store.list(folder, DEEPEST_FOLDER, false)? } else { matching(store, folder, path)? };
    files.sort_by(|left, right| left.path.cmp(&right.path));
    Ok(files)
}

fn matching(store: &dyn Store, folder: &Path, glob: &Path) -> Result<Vec<Entry>> {
    let below = glob.strip_prefix(folder).map_err(Error::internal)?.to_string_lossy();
    let pattern = Pattern::new(&below)
        .map_err(|error| Error::invalid(format!("{} is not a valid glob: {}", glob.display(), error.msg)))?;
    let depth = if below.contains("**") { DEEPEST_FOLDER } else { below.matches('/').count() };
    let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
    let asks_for_hidden = below.split('/').any(|name| name.starts_with(['.', '_']));
    let mut files = store.list(folder, depth, asks_for_hidden)?;
    files.retain(|file| file.path.strip_prefix(folder).is_ok_and(|name| pattern.matches_path_with(name, options)));
    Ok(files)
}
