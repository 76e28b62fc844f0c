//! The columns that come from a file's path: Hive-style `key=value` folders, and `file_column`.

use std::path::Path;

/// What Hive and Spark name the folder for NULL.
const NULL_FOLDER: &str = "__HIVE_DEFAULT_PARTITION__";

/// The keys and values of the folders between the one that the source names and a file.
pub fn partitions(source: &Path, file: &Path) -> Vec<(String, Option<String>)> {
    let shared = source.components().zip(file.components()).take_while(|(named, found)| named == found).count();
    let folders = file.parent().into_iter().flat_map(Path::components).skip(shared);
    let decode = |text: &str| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
    let pair = |folder: &str| {
        folder.split_once('=').map(|(key, value)| (decode(key), (value != NULL_FOLDER).then(|| decode(value))))
    };
    folders.filter_map(|folder| pair(&folder.as_os_str().to_string_lossy())).collect()
}
