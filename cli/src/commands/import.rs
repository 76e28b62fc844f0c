//! `import`: job files from SSIS packages.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use clap::Args;
use rowpump_job::{Error, Result};
use rowpump_ssis::Import as Imported;
use serde_json::json;

use crate::console::{Console, Exit};
use crate::setup::blocking;

#[derive(Args)]
pub struct Import {
    /// A .dtsx file, or a project's folder
    package: PathBuf,
    /// The folder to write the jobs and the report to
    #[arg(long, short, env = "ROWPUMP_OUTPUT", value_name = "DIR")]
    output: PathBuf,
    /// A folder that stands for those which the package names; files are found in it by name
    #[arg(long, env = "ROWPUMP_DATA", value_name = "DIR")]
    data: Option<PathBuf>,
}

pub async fn import(Import { package, output, data }: Import, console: &Console) -> Result<Exit> {
    let imported = blocking(move || rowpump_ssis::import(&package, data.as_deref())).await?;
    let files: Vec<_> = imported.files().into_iter().map(|(path, text)| (output.join(path), text)).collect();
    // A job that is there may have been finished by hand.
    if let Some((path, _)) = files.iter().find(|(path, text)| fs::read(path).is_ok_and(|old| old != text.as_bytes())) {
        return Err(Error::invalid(format!(
            "{} is there already; remove it, or name another `--output`",
            path.display()
        )));
    }
    for (path, text) in &files {
        write(path, text).map_err(|error| Error::environment(format!("cannot write {}: {error}", path.display())))?;
    }
    let report = output.join(Imported::REPORT);
    console.show(&json!({"complete": imported.is_complete(), "report": report, "packages": imported.packages}), || {
        let mut lines = Vec::new();
        for package in &imported.packages {
            lines.extend(package.error.iter().map(|reason| format!("{}: not imported: {reason}", package.path)));
            for job in &package.jobs {
                lines.push(output.join(&package.folder).join(&job.file).display().to_string());
                lines.extend(job.todo.iter().map(|todo| format!("  to do: {}", todo.replace(char::is_control, " "))));
            }
        }
        format!("{}\n\n{} Read {} before you run them.", lines.join("\n"), imported.summary(), report.display())
    });
    Ok(if imported.is_complete() { Exit::Done } else { Exit::Failed })
}

fn write(path: &Path, text: &str) -> std::io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(path, text)?;
    if text.starts_with("#!") { fs::set_permissions(path, fs::Permissions::from_mode(0o755)) } else { Ok(()) }
}
