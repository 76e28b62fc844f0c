//! How a flat file connection lays its file out.

use std::io::Read;
use std::path::Path;

use encoding_rs::Encoding;

use super::component::externals;
use crate::Converted;
use crate::xml::Element;
use crate::yaml::{Map, Node};

/// So much of a file in the data folder is looked at.
const SAMPLE_BYTES: u64 = 4 << 20;
/// A delimiter that text does not have, for taking lines whole.
pub const NO_DELIMITER: &str = "\u{1F}";
/// With this for NULL, an empty field is the empty string.
pub const NO_NULL: &str = "<null>";

pub struct Layout<'a> {
    pub settings: Element<'a>,
    pub columns: Vec<Element<'a>>,
    /// `None` for fixed widths.
    pub delimiter: Option<String>,
    pub qualifier: Option<char>,
    /// Empty if rows follow one another with nothing between.
    pub line_end: String,
}

impl<'a> Layout<'a> {
    pub fn of(manager: Element<'a>) -> Converted<Self> {
        let settings = manager.settings();
        let mut columns: Vec<_> = settings.all("FlatFileColumn").collect();
        let mut delimiters: Vec<_> = columns.iter().map(|column| column.unescaped("ColumnDelimiter")).collect();
        let line_end = delimiters.pop().ok_or("its connection has no columns")?;
        if !["", "\n", "\r", "\r\n"].contains(&&*line_end) {
            return Err("its rows end in something other than a line end; describe the file another way".into());
        }
        delimiters.dedup();
        let delimiter = match (settings.text("Format"), &delimiters[..]) {
            ("FixedWidth" | "RaggedRight", [_, ..]) => None,
            ("FixedWidth", []) => None,
            (_, []) => Some(NO_DELIMITER.into()),
            (_, [only]) if !only.is_empty() && !only.contains(['\r', '\n']) => Some(only.clone()),
            _ => {
                return Err(
                    "its columns have different delimiters; read whole lines, and cut them in a `derive`".into()
                );
            }
        };
        if delimiter.is_none() {
            columns.pop_if(|last| last.name() == "Row delimiter column");
        }
        let qualifier = match &settings.unescaped("TextQualifier").chars().collect::<Vec<_>>()[..] {
            &[mark] => Some(mark),
            // `<none>`, in the designer's language.
            [] | ['<', .., '>'] => None,
            _ => return Err("its text qualifier has several characters".into()),
        };
        Ok(Self { settings, columns, delimiter, qualifier, line_end })
    }

    /// Each of its columns, with the one of a component's input or output that maps to it.
    pub fn mapped<'p>(&self, port: Element<'p>) -> Vec<(Element<'a>, Option<Element<'p>>)> {
        let externals = externals(port);
        let own = |position: usize, stored: Element| {
            let by_name = externals.iter().find(|(external, _)| external.name() == stored.name());
            by_name.or(externals.get(position)).and_then(|(_, own)| *own)
        };
        self.columns.iter().enumerate().map(|(position, stored)| (*stored, own(position, *stored))).collect()
    }

    pub fn has_header(&self) -> bool {
        self.settings.flag("ColumnNamesInFirstDataRow")
    }

    /// The lines above the rows.
    pub fn skipped(&self) -> usize {
        let count = |name| usize::try_from(self.settings.number(name)).unwrap_or_default();
        count("HeaderRowsToSkip") + usize::from(self.has_header()) + count("DataRowsToSkip")
    }

    /// `None` for a last column that ends with its line.
    pub fn width(&self, column: Element) -> Option<i32> {
        Some(column.number("ColumnWidth")).filter(|&width| width > 0 && column.text("ColumnType") != "Delimited")
    }

    pub fn encoding(&self) -> Option<&'static Encoding> {
        let label = match self.settings.number("CodePage") {
            _ if self.settings.flag("Unicode") => "utf-16le".into(),
            0 | 20127 | 65001 => "utf-8".into(),
            866 => "ibm866".into(),
            932 => "shift_jis".into(),
            936 => "gbk".into(),
            949 => "euc-kr".into(),
            950 => "big5".into(),
            1200 => "utf-16le".into(),
            page @ 28591..=28606 => format!("iso-8859-{}", page - 28590),
            page => format!("windows-{page}"),
        };
        Encoding::for_label(label.as_bytes())
    }

    /// A job's `file`, with a `format` if its ending would give another.
    pub fn file_keys(&self, path: &str) -> Map {
        let is_text = [".csv", ".txt", ".tsv"].iter().any(|ending| path.to_lowercase().ends_with(ending));
        Map::of("file", path)
            .with_some("format", (!is_text).then_some(if self.delimiter.is_some() { "csv" } else { "fixed" }))
    }

    /// The `csv` options for fields that `delimiter` parts. `quoting` is for a file with a qualifier.
    pub fn field_options(&self, delimiter: &str, quoting: Option<&str>) -> Map {
        let qualifier = self.qualifier.filter(|_| delimiter != NO_DELIMITER || self.columns.len() == 1);
        Map::of("delimiter", Node::text(if delimiter == "\t" { "tab" } else { delimiter }))
            .with_some("quote", qualifier.as_ref().filter(|mark| **mark != '"'))
            .with_some("quoting", if qualifier.is_some() { quoting } else { Some("never") })
    }
}

/// The first rows of a file in the data folder.
pub struct Sample {
    pub rows: Vec<Vec<String>>,
    /// Whether it is UTF-8, and more than ASCII.
    pub is_utf8: bool,
    pub has_qualifiers: bool,
}

impl Sample {
    pub fn read(path: &Path, layout: &Layout) -> Option<Self> {
        let mut bytes = Vec::new();
        std::fs::File::open(path).ok()?.take(SAMPLE_BYTES).read_to_end(&mut bytes).ok()?;
        if bytes.len() as u64 == SAMPLE_BYTES {
            bytes.truncate(bytes.iter().rposition(|byte| *byte == b'\n')?);
        }
        let is_utf8 = !bytes.is_ascii() && str::from_utf8(&bytes).is_ok();
        let (text, ..) = layout.encoding().filter(|_| !is_utf8).unwrap_or(encoding_rs::UTF_8).decode(&bytes);
        let lines = text.lines().skip(layout.skipped()).filter(|line| !line.is_empty());
        let has_qualifiers = layout.qualifier.is_some_and(|mark| text.contains(mark));
        Some(Self { rows: lines.map(|line| fields(line, layout)).collect(), is_utf8, has_qualifiers })
    }
}

fn fields(line: &str, layout: &Layout) -> Vec<String> {
    let Some(delimiter) = &layout.delimiter else {
        let mut letters = line.chars();
        let width = |column: &Element| layout.width(*column).map_or(usize::MAX, |width| width as usize);
        return layout.columns.iter().map(|column| letters.by_ref().take(width(column)).collect()).collect();
    };
    let (mut fields, mut is_open) = (Vec::<String>::new(), false);
    for piece in line.split(delimiter) {
        let bare = piece.replace(|letter| Some(letter) == layout.qualifier, "");
        match fields.last_mut().filter(|_| is_open) {
            Some(field) => field.extend([delimiter, &bare].map(String::as_str)),
            None => fields.push(bare),
        }
        is_open ^= piece.matches(|letter| Some(letter) == layout.qualifier).count() % 2 == 1;
    }
    fields
}
