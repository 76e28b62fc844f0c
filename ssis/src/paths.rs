//! Where a job finds the files that a package names.

use std::path::{Path, PathBuf};

use crate::draft::Draft;
use crate::statement::holds_password;
use crate::variables::{Naming, Part};
use crate::{Converted, names};

/// The folder that stands for all of a package's.
pub struct DataFolder {
    root: PathBuf,
    files: Vec<PathBuf>,
}

impl DataFolder {
    pub fn open(folder: &Path) -> std::io::Result<Self> {
        Ok(Self { root: std::path::absolute(folder)?, files: files_under(&std::path::absolute(folder)?)? })
    }

    /// A file whose name fits, as Windows would have it. One in a folder named `folder` is preferred.
    fn find(&self, folder: &str, name: &str) -> Option<&Path> {
        let pattern = glob::Pattern::new(&name.replace('[', "[[]")).ok()?;
        let options = glob::MatchOptions { case_sensitive: false, ..glob::MatchOptions::new() };
        let fits = |file: &&PathBuf| pattern.matches_with(&last_name(file), options);
        let is_elsewhere = |file: &Path| !file.parent().is_some_and(|own| last_name(own).eq_ignore_ascii_case(folder));
        let found = self.files.iter().filter(fits).min_by_key(|file| (is_elsewhere(file), file.iter().count()));
        found.map(PathBuf::as_path)
    }
}

pub fn last_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

/// In the order of their paths. Links to folders are not followed.
pub fn files_under(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let (mut files, mut folders) = (Vec::new(), vec![folder.to_owned()]);
    while let Some(folder) = folders.pop() {
        for entry in std::fs::read_dir(folder)? {
            let entry = entry?;
            if !entry.file_name().to_string_lossy().starts_with('.') {
                if entry.file_type()?.is_dir() { &mut folders } else { &mut files }.push(entry.path());
            }
        }
    }
    files.sort();
    Ok(files)
}

pub struct Located {
    /// As a job's `file`.
    pub path: String,
    /// A file of the data folder that it stands for.
    pub example: Option<PathBuf>,
    /// Whether it stands for the files of the loop around the task.
    pub is_looped: bool,
}

impl Draft<'_> {
    pub fn locate_source(&mut self, parts: Vec<Part>) -> Converted<Located> {
        without_password(&parts)?;
        let is_looped = self.is_looped(&parts);
        let parts: Vec<Part> = parts.into_iter().flat_map(|part| self.with_pattern(part)).collect();
        let (folder, name) = folder_and_name(&parts);
        let is_written = self.package.written.borrow().iter().any(|(own, _)| own.eq_ignore_ascii_case(&name));
        let Some(data) = self.package.data.filter(|_| !is_written) else {
            return Ok(Located { path: self.locate(&parts, None)?, example: None, is_looped });
        };
        let example = data.find(&folder, &name);
        let path = match example {
            Some(file) if matches!(parts[..], [Part::Text(_)]) && !is_looped => escaped(file),
            Some(file) => self.locate(&parts, file.parent())?,
            None => {
                self.note(format!("The data folder has no `{name}`."));
                self.locate(&parts, None)?
            }
        };
        Ok(Located { path, example: example.map(Path::to_owned), is_looped })
    }

    /// `sheet` is empty unless the file is a workbook.
    pub fn locate_destination(&mut self, parts: Vec<Part>, sheet: &str) -> Converted<String> {
        without_password(&parts)?;
        if self.is_looped(&parts) {
            return Err("it writes a file for each file of the loop; write a folder with `partition_by`".into());
        }
        let (mut path, (_, name)) = (self.locate(&parts, None)?, folder_and_name(&parts));
        let mut written = self.package.written.borrow_mut();
        if written.iter().find(|(own, _)| own.eq_ignore_ascii_case(&name)).is_some_and(|(_, first)| first != sheet) {
            path = format!("{}-{}.xlsx", without_ending(&path), names::joined(sheet, "-"));
            self.note(format!(
                "A workbook is written with one sheet, so the sheet `{sheet}` of `{name}` gets its own."
            ));
        }
        written.push((name, sheet.into()));
        Ok(path)
    }

    fn is_looped(&self, parts: &[Part]) -> bool {
        parts.iter().filter_map(Part::variable).any(|variable| self.scope.loop_of(variable).is_some())
    }

    /// With the variable of a loop as the pattern that all its values fit.
    fn with_pattern(&self, part: Part) -> Vec<Part> {
        let Some(file_loop) = part.variable().and_then(|variable| self.scope.loop_of(variable)) else {
            return vec![part];
        };
        let (_, pattern) = folder_and_name(&file_loop.files);
        match file_loop.naming {
            Naming::Path => file_loop.files.clone(),
            Naming::Name => vec![Part::Text(pattern)],
            Naming::Stem => vec![Part::Text(without_ending(&pattern).into())],
        }
    }

    /// With a data folder, `folder` is the place in it, if that is not its top.
    fn locate(&mut self, parts: &[Part], folder: Option<&Path>) -> Converted<String> {
        let whole: String = parts.iter().map(Part::value).collect();
        if whole.is_empty() && !matches!(parts, [Part::Variable(_)]) {
            return Err("its connection names no file; give it one".into());
        }
        let Some(data) = self.package.data else {
            if whole.starts_with("\\\\") || whole.get(1..2) == Some(":") {
                self.note("Its files have Windows paths: change them, or import with `--data`.");
            }
            return Ok(self.with_params(parts, |value| value.replace('\\', "/")).replace("//", "/"));
        };
        let folder = folder.unwrap_or(&data.root);
        let file_name = |value: &str| value.rsplit(['\\', '/']).next().unwrap_or_default().to_owned();
        let last_folder = parts.iter().rposition(|part| part.value().contains(['\\', '/']));
        Ok(match (parts, last_folder) {
            ([Part::Variable(_)], _) => {
                self.with_params(parts, |value| folder.join(file_name(value)).display().to_string())
            }
            (_, None) => format!("{}/{}", escaped(folder), self.with_params(parts, str::to_owned)),
            (_, Some(last)) => {
                let name = [&[Part::Text(file_name(parts[last].value()))], &parts[last + 1..]].concat();
                format!("{}/{}", escaped(folder), self.with_params(&name, str::to_owned))
            }
        })
    }
}

fn without_password(parts: &[Part]) -> Converted<()> {
    match parts.iter().any(Part::is_sensitive) || holds_password(&parts.iter().map(Part::value).collect::<String>()) {
        true => Err("its path is sensitive, so it was not copied; give it a `file`".into()),
        false => Ok(()),
    }
}

fn escaped(path: &Path) -> String {
    rowpump_job::Params::escape(path.to_string_lossy().trim_end_matches('/'))
}

fn folder_and_name(parts: &[Part]) -> (String, String) {
    let whole: String = parts.iter().map(Part::value).collect();
    let mut names = whole.rsplit(['\\', '/']).map(str::to_owned);
    let name = names.next().unwrap_or_default();
    (names.find(|folder| !folder.is_empty() && folder != "**").unwrap_or_default(), name)
}

pub fn without_ending(path: &str) -> &str {
    path.rsplit_once('.').filter(|(_, ending)| !ending.contains(['/', '}'])).map_or(path, |(stem, _)| stem)
}
