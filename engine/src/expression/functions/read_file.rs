//! `read_file` and `read_text`. A path that comes from a row cannot leave the folder that the job names.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use arrow::array::{AsArray, BinaryBuilder, StringArray};
use arrow::datatypes::DataType;
use datafusion::common::{Result, exec_datafusion_err, exec_err, internal_err, plan_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use rowpump_connector::{Registry, excerpt};
use rowpump_job::{Error, ErrorKind, is_s3};

use crate::expression::Fatal;

const MOST_FILE_BYTES: usize = 64 << 20;
/// Half of what the offsets of an array can reach, which leaves room for encoding the bytes as text.
const MOST_BATCH_BYTES: usize = 1 << 30;
const LONGEST_NAME: usize = 255;
const LONGEST_PATH: usize = 1024;

/// For the planner. A call can run only once it has been [bound](JobFiles::bind).
pub fn functions() -> [ScalarUDF; 2] {
    [false, true].map(|is_text| ReadFile::function(is_text, None, false))
}

/// The files that a job can reach, and where its relative paths start.
#[derive(Clone)]
pub struct JobFiles {
    pub registry: Registry,
    pub folder: PathBuf,
}

impl JobFiles {
    pub fn bind(&self, function: &str, arguments: Vec<Expr>, starts_with_constant: bool) -> Result<Expr> {
        let is_confined = match arguments.len() {
            1 => !starts_with_constant,
            2 if starts_with_constant => true,
            _ => return plan_err!("`{function}` takes a path, or a constant folder and a name"),
        };
        Ok(ReadFile::function(function == "read_text", Some(self.clone()), is_confined).call(arguments))
    }
}

/// Within one job they are all the same.
impl PartialEq for JobFiles {
    fn eq(&self, other: &Self) -> bool {
        self.folder == other.folder
    }
}

impl Eq for JobFiles {}

impl Hash for JobFiles {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.folder.hash(hasher);
    }
}

impl fmt::Debug for JobFiles {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.folder.fmt(formatter)
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct ReadFile {
    is_text: bool,
    files: Option<JobFiles>,
    is_confined: bool,
    signature: Signature,
}

impl ReadFile {
    fn function(is_text: bool, files: Option<JobFiles>, is_confined: bool) -> ScalarUDF {
        // Volatile, so that planning reads nothing.
        Self { is_text, files, is_confined, signature: Signature::variadic_any(Volatility::Volatile) }.into()
    }

    fn read(&self, files: &JobFiles, folder: &str, name: &str) -> Result<Vec<u8>> {
        let folder = starting_at(&files.folder, folder);
        let path = starting_at(&folder, name);
        if name.len() > LONGEST_PATH || name.contains('\0') || name.split('/').any(|part| part.len() > LONGEST_NAME) {
            return exec_err!("{} cannot be the name of a file", excerpt(name));
        }
        if self.is_confined && !is_within(&path, &folder) {
            return exec_err!("{} leads out of {}", excerpt(name), folder.display());
        }
        match files.registry.content(&path, MOST_FILE_BYTES as u64) {
            Ok(Some(bytes)) if self.is_text => as_utf8(bytes).ok_or_else(|| {
                exec_datafusion_err!("{} is not text in UTF-8, or in UTF-16 with a byte order mark", path.display())
            }),
            Ok(Some(bytes)) => Ok(bytes),
            Ok(None) => exec_err!("there is no file {}", path.display()),
            Err(Error { kind: ErrorKind::Data | ErrorKind::Invalid, message, .. }) => exec_err!("{message}"),
            // A store that is down, or a worker that may not look, says nothing about the row.
            Err(error) => Err(Fatal(error).into()),
        }
    }
}

fn starting_at(folder: &Path, path: &str) -> PathBuf {
    if is_s3(Path::new(path)) { path.into() } else { folder.join(path) }
}

fn is_within(path: &Path, folder: &Path) -> bool {
    path.strip_prefix(folder).is_ok_and(|rest| rest.components().all(|part| part != Component::ParentDir))
}

fn as_utf8(bytes: Vec<u8>) -> Option<Vec<u8>> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, []) = bytes.as_chunks() else { return None };
        char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>().ok()
    };
    let text = match &bytes[..] {
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xEF, 0xBB, 0xBF, rest @ ..] => String::from_utf8(rest.into()).ok(),
        _ => String::from_utf8(bytes).ok(),
    };
    text.map(String::into_bytes)
}

impl ScalarUDFImpl for ReadFile {
    fn name(&self) -> &str {
        if self.is_text { "read_text" } else { "read_file" }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(if self.is_text { DataType::Utf8 } else { DataType::Binary })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let arguments: Vec<_> =
            call.args.iter().map(|values| values.to_array(call.number_rows)).collect::<Result<_>>()?;
        let (Some(files), [folders @ .., names]) = (&self.files, &arguments[..]) else {
            return internal_err!("`{}` has no files to read", self.name());
        };
        let folder = folders.first().map_or(Some(""), |folders| folders.as_string::<i32>().iter().next().flatten());
        let mut contents = BinaryBuilder::new();
        for name in names.as_string::<i32>() {
            let content = folder.zip(name).map(|(folder, name)| self.read(files, folder, name)).transpose()?;
            if contents.values_slice().len() + content.as_ref().map_or(0, Vec::len) > MOST_BATCH_BYTES {
                let message = format!("the files of {} neighbouring rows hold more than 1 GiB", call.number_rows);
                return Err(Fatal(Error::data(message)).into());
            }
            contents.append_option(content);
        }
        Ok(ColumnarValue::Array(match self.is_text {
            true => Arc::new(StringArray::try_from_binary(contents.finish())?),
            false => Arc::new(contents.finish()),
        }))
    }
}
