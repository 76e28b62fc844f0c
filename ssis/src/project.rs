//! From the files of a project to those of its jobs.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use rowpump_job::{Error, Job, JobText, Result};

use crate::control::{Plan, Task};
use crate::draft::add_once;
use crate::package::Package;
use crate::paths::{DataFolder, files_under, last_name};
use crate::report::{Import, ImportedJob, ImportedPackage};
use crate::types::Locale;
use crate::variables::{Scope, Variable};
use crate::xml::{self, Element};
use crate::{Converted, names};

const LARGEST_FILE: u64 = 256 << 20;

/// Converts a package, or all those under a folder. With `data`, their files are looked for in that folder.
pub fn import(path: &Path, data: Option<&Path>) -> Result<Import> {
    let unreadable = |path: &Path, error| Error::invalid(format!("cannot read {}: {error}", path.display()));
    let data = data.map(|folder| DataFolder::open(folder).map_err(|error| unreadable(folder, error))).transpose()?;
    let convert = |file: &Path| Project::beside(file)?.convert_with(&stem(file), &read(file)?, data.as_ref());
    let folder = if has_ending(path, "dtproj") && path.is_file() { folder_of(path) } else { path };
    if !folder.is_dir() {
        let package =
            convert(path).map_err(|reason| Error::invalid(format!("cannot import {}: {reason}", path.display())))?;
        return Ok(Import { packages: vec![ImportedPackage { path: last_name(path), ..package }] });
    }
    let mut packages: Vec<ImportedPackage> = Vec::new();
    for file in files_under(folder).map_err(|error| unreadable(folder, error))? {
        let inner = file.strip_prefix(folder).unwrap_or(&file);
        // A build leaves copies of the packages there.
        if !has_ending(inner, "dtsx") || inner.iter().any(|part| part == "bin" || part == "obj") {
            continue;
        }
        let wanted = names::joined(&stem(inner), "-").to_lowercase();
        let own = names::free(&wanted, '-', |name| packages.iter().any(|package| package.folder == name));
        let package = convert(&file)
            .unwrap_or_else(|reason| ImportedPackage { error: Some(reason), ..ImportedPackage::default() });
        packages.push(ImportedPackage { path: inner.display().to_string(), folder: own, ..package });
    }
    match packages.is_empty() {
        true => Err(Error::invalid(format!("there is no .dtsx file under {}", folder.display()))),
        false => Ok(Import { packages }),
    }
}

/// The text of the files that a project's packages share: its connection managers and its parameters.
#[derive(Default)]
pub struct Project(Vec<(PathBuf, String)>);

impl Project {
    fn beside(package: &Path) -> Converted<Self> {
        let entries = std::fs::read_dir(folder_of(package)).map_err(|error| error.to_string())?;
        let mut files: Vec<PathBuf> = entries.flatten().map(|entry| entry.path()).collect();
        files.retain(|file| has_ending(file, "conmgr") || last_name(file).eq_ignore_ascii_case("Project.params"));
        files.sort();
        let with_text = |file: PathBuf| read(&file).map_err(|reason| within(&file, reason)).map(|text| (file, text));
        files.into_iter().map(with_text).collect::<Converted<_>>().map(Self)
    }

    /// Converts the text of one of its packages. The error says why that is none.
    pub fn convert(&self, name: &str, text: &str) -> Converted<ImportedPackage> {
        self.convert_with(name, text, None)
    }

    fn convert_with(&self, name: &str, text: &str, data: Option<&DataFolder>) -> Converted<ImportedPackage> {
        if text.starts_with("PK") {
            return Err("it is an archive; unzip it, and import the folder".into());
        }
        let document = xml::parse(text)?;
        let root = Element::root(&document);
        match root.tag() {
            "Executable" => {}
            "EncryptedData" => {
                return Err("it is encrypted; save it with the protection level DontSaveSensitive".into());
            }
            _ => return Err("it is not an SSIS package".into()),
        }
        let parsed = self.0.iter().map(|(file, text)| (file, xml::parse(text)));
        let (mut shared, mut notes) = (Vec::new(), Vec::new());
        for (file, document) in parsed {
            document.map_or_else(
                |reason| notes.push(format!("{}.", within(file, reason))),
                |document| shared.push(document),
            );
        }
        let roots = || shared.iter().map(Element::root);
        let variables = roots().flat_map(|root| root.all("Parameter")).map(Variable::of_project).map(Rc::new).collect();
        let package = Package::new(name, root, roots().filter(|root| root.tag() == "ConnectionManager"), data);
        let mut plan = Plan::of(&package, &Scope { variables, file_loop: None, locale: Locale::US });
        notes.append(&mut plan.notes);
        for advice in plan.tasks.iter().flat_map(|task| &task.job.connections).flat_map(|database| &database.advice) {
            add_once(&mut notes, advice.clone());
        }
        let digits = plan.tasks.len().to_string().len().max(2);
        let jobs = plan.tasks.into_iter().zip(1..).map(|(task, number)| finish(task, &format!("{number:0digits$}")));
        Ok(ImportedPackage { jobs: jobs.collect(), notes, ..ImportedPackage::default() })
    }
}

/// A job that the parser would refuse has not been converted, whatever the cause.
fn finish(Task { mut job, is_data_flow, .. }: Task, number: &str) -> ImportedJob {
    let [package, task] = [job.package.name, job.task.name()].map(|name| names::joined(name, "-").to_lowercase());
    let (file, name) = (format!("{number}-{task}.yaml"), format!("{package}-{task}"));
    if job.sources.is_empty() && job.obstacles.is_empty() {
        job.obstruct("It has no source.");
    }
    if job.todos().is_empty()
        && let Err(error) = Job::parse(&JobText::new(&file, job.text(&name)))
    {
        error
            .problems
            .iter()
            .for_each(|problem| job.obstruct(format!("The job has a mistake to mend: {}.", problem.message)));
    }
    ImportedJob {
        file,
        task: job.task.name().into(),
        is_data_flow,
        todo: job.todos(),
        text: job.text(&name),
        notes: job.notes,
    }
}

fn read(file: &Path) -> Converted<String> {
    match std::fs::metadata(file).map_err(|error| error.to_string())? {
        found if !found.is_file() => Err("it is not a file".into()),
        found if found.len() > LARGEST_FILE => Err(format!("it has more than {} MiB", LARGEST_FILE >> 20)),
        _ => std::fs::read(file).map(|bytes| xml::decode(&bytes)).map_err(|error| error.to_string()),
    }
}

fn within(file: &Path, reason: String) -> String {
    format!("`{}` cannot be read: {reason}", last_name(file))
}

fn stem(file: &Path) -> String {
    file.file_stem().unwrap_or_default().to_string_lossy().into()
}

fn has_ending(path: &Path, ending: &str) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(ending))
}

fn folder_of(file: &Path) -> &Path {
    file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
