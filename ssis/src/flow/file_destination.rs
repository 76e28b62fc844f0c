//! The Flat File Destination.

use super::component::Component;
use super::layout::{Layout, NO_DELIMITER, NO_NULL};
use super::stream::Handling;
use super::{Flow, Outputs};
use crate::Converted;
use crate::expression::{Casting, Sql};
use crate::paths::without_ending;
use crate::types::Type;
use crate::yaml::{Map, Node};

impl<'a> Flow<'a> {
    pub fn flat_file_destination(&mut self, component: &Component<'a>) -> Converted<Outputs<'a>> {
        let ((input, rows), manager, name) = (component.input()?, self.manager(component)?, &component.name);
        if !component.element.text("Header").is_empty() {
            return Err("it writes text of its own above the rows; add that after the job".into());
        }
        let (layout, parts) = (Layout::of(manager)?, self.job.connection_parts(manager));
        let path = self.job.locate_destination(parts, "")?;
        let mut keys = layout.file_keys(&path);
        if !component.element.flag("Overwrite") {
            self.job
                .note(format!("`{name}` added to its file. It now adds a part to a folder of that name on each run."));
            keys = layout.file_keys(&format!("{}/", without_ending(&path))).with("write", "append");
        } else if self.job.scope.file_loop.is_some() {
            self.job.note(format!(
                "`{name}` gets the rows of all the loop's files, where SSIS left only those of the last."
            ));
        }
        if layout.encoding() != Some(encoding_rs::UTF_8) {
            self.job.note("Text files are written as UTF-8, whatever their connection's code page.");
        }
        if rows.is_late {
            self.job.note(format!("`{name}` gets the refused rows as they were sent, and three columns that say why."));
            self.destination(component, rows, keys.with("format", "csv"));
            return Ok(Vec::new());
        }

        let casting = Casting {
            locale: self.job.scope.locale.inside(layout.settings),
            ..self.casting(component, Handling::FAIL)
        };
        let (mut wanted, mut are_text) = (Vec::new(), Vec::new());
        for (stored, own) in layout.mapped(input) {
            let value = match own {
                Some(own) => rows.column(own)?.sql(),
                None => Sql::text(""),
            };
            are_text.push(value.kind.is_text());
            self.marks_in_values
                .extend((value.kind.has_fraction() && casting.locale.has_decimal_comma()).then_some(','));
            // SSIS pads numbers as it does text, on the right.
            let is_plain = matches!(value.kind, Type::Integer(_) | Type::Date) && layout.delimiter.is_some();
            let value = if is_plain || value.kind == Type::Binary { value } else { casting.spelled(value)? };
            wanted.push((stored.name().to_owned(), value));
        }
        let mut csv = Map::of("header", &layout.has_header());
        match &layout.delimiter {
            Some(delimiter) if layout.qualifier.is_some() => {
                csv = csv.and(layout.field_options(delimiter, Some("always")))
            }
            Some(delimiter) if delimiter.starts_with(|mark| self.marks_in_values.contains(&mark)) => {
                let (names, values): (Vec<String>, Vec<Sql>) = wanted.into_iter().unzip();

                let heading = if layout.has_header() { names.join(delimiter) } else { "line".into() };
                wanted = vec![(heading, Sql::line(&values, delimiter))];
                let comment =
                    "Values hold the delimiter, which SSIS writes without quotes, so lines are written whole.";
                csv = csv.commented(comment).and(layout.field_options(NO_DELIMITER, None)).with("null_text", NO_NULL);
            }
            Some(delimiter) => {
                csv = csv.and(layout.field_options(delimiter, None));
                self.job.note(
                    "A value that holds the delimiter fails a file with `quoting: never`; remove that to quote it.",
                );
                // Without quotes, a file can have empty strings or NULLs, but not both. The fewer give way.
                let nullable = wanted.iter().filter(|(_, value)| value.is_nullable()).count();
                let has_bytes = wanted.iter().any(|(_, value)| value.kind == Type::Binary);
                if nullable < are_text.iter().filter(|is_text| **is_text).count() && !has_bytes {
                    csv.set("null_text", NO_NULL);
                    for (_, value) in wanted.iter_mut().filter(|(_, value)| value.is_nullable()) {
                        *value = casting.spelled(value.clone())?.coalesce(&Sql::text(""), Type::TEXT);
                    }
                } else {
                    let texts = wanted.iter_mut().zip(are_text).filter(|(_, is_text)| *is_text);
                    texts.for_each(|((_, value), _)| *value = value.null_if_empty());
                }
            }
            None => {
                let width = |column| Node::Short(Map::default().with_some("width", layout.width(column).as_ref()));
                keys.set(
                    "columns",
                    layout.columns.iter().map(|column| (column.name(), width(*column))).collect::<Map>(),
                );
            }
        }
        let line_end = match &*layout.line_end {
            "" if layout.delimiter.is_none() => "none",
            "\n" => "lf",
            _ => "crlf",
        };
        let rows = self.project(name, rows, &wanted)?;
        self.destination(component, &rows, keys.with("csv", csv.with("line_end", line_end)));
        Ok(Vec::new())
    }
}
