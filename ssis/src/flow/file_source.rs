//! The Flat File Source.

use super::component::{Component, error_output};
use super::layout::{Layout, NO_DELIMITER, NO_NULL, Sample};
use super::reading::{Fields, Reading};
use super::stream::{Column, Stream};
use super::{ErrorCodes, Flow, Outputs};
use crate::Converted;
use crate::expression::Sql;
use crate::package::connection_name;
use crate::paths::Located;
use crate::types::Type;
use crate::variables::Part;
use crate::xml::Element;
use crate::yaml::{Map, Node};

const PARSING_FAILED: ErrorCodes = (-1071607676, -1071607675);

impl<'a> Flow<'a> {
    pub fn manager(&self, component: &Component) -> Converted<Element<'a>> {
        let called = Some(component.connection()).filter(|called| !called.is_empty()).ok_or("it has no connection")?;
        self.job.package.connection(called).ok_or_else(|| {
            format!(
                "its connection `{}` is neither in the package nor in a .conmgr file beside it",
                connection_name(called)
            )
        })
    }

    pub fn locate_source(&mut self, parts: Vec<Part>) -> Converted<Located> {
        let located = self.job.locate_source(parts)?;
        self.looped_sources += usize::from(located.is_looped);
        Ok(located)
    }

    /// Adds a column for the path of each row's file, if the flow needs to tell the files of its loop apart.
    pub fn add_file_column(&self, rows: &mut Stream) {
        let mut properties = self.job.task.settings().within("property");
        let needs_it = |property: Element| match property.name() {
            "Expression" => property.content().contains('@'),
            other => other == "EliminateDuplicates",
        };
        if self.looped_sources > 0 && properties.any(needs_it) {
            rows.add(Column {
                id: Column::FILE.into(),
                is_nullable: false,
                ..Column::unknown_to_ssis("source_file", Type::TEXT)
            });
        }
    }

    pub fn flat_file_source(&mut self, component: &Component<'a>) -> Converted<Outputs<'a>> {
        let (manager, output) = (self.manager(component)?, component.output()?);
        let parts = self.job.connection_parts(manager);
        let (located, layout) = (self.locate_source(parts)?, Layout::of(manager)?);
        let sample = located.example.as_ref().and_then(|file| Sample::read(file, &layout));
        let reading = Reading::new(component, layout, sample, self.job.scope.locale);
        self.marks_in_values.extend(reading.marks_in_values(component.rejects_are_read));
        let Fields { mut rows, declared, assignments, line } = reading.fields(&component.name, output)?;
        match output.all("outputColumn").find(|own| own.name() == component.element.text("FileNameColumnName")) {
            Some(own) => drop(rows.add(Column { is_nullable: false, ..Column::declared(own) })),
            None => self.add_file_column(&mut rows),
        }
        let keys = (reading.layout.file_keys(&located.path))
            .with_some("allow_empty", located.is_looped.then_some("true"))
            .with_some("file_column", rows.columns.get(declared.entries.len()).map(|column| &column.name))
            .with("csv", self.csv_options(&reading)?)
            .with("columns", declared);
        let adds_rejects = assignments.iter().any(|own| own.handling.redirects());
        self.source(component, keys.and(reading.handling.keys(component.rejects_are_read || adds_rejects)));

        let mut rejects = Stream::default();
        for raw in error_output(component.element).iter().flat_map(|output| output.all("outputColumn").next()) {
            rejects.add(Column { name: "raw".into(), ..Column::declared(raw) });
        }
        rejects = rejects.rejected_by(&component.name);
        if !assignments.is_empty() {
            let name = self.free_name(&format!("{} values", component.element.name()));
            let unfit;
            (rows, unfit) = self.compute(&name, &rows, assignments, false)?;
            if adds_rejects {
                let wanted = [("raw".into(), line), ("error_code".into(), Sql::column("error_code", Type::INT, false))];
                let (lines, union) = (self.project(&name, &unfit, &wanted)?, Map::of("union", Map::default()));
                rejects.from = self.helper(&format!("{name} rejects"), &[&rejects, &lines], union)?;
            }
        }
        let redirects = adds_rejects || reading.handling.redirects();
        Ok([vec![(output, rows)], self.rejects(component, rejects, redirects, PARSING_FAILED)?].concat())
    }

    fn csv_options(&mut self, reading: &Reading) -> Converted<Map> {
        let (layout, page) = (&reading.layout, reading.layout.settings.number("CodePage"));
        let mut encoding = layout
            .encoding()
            .ok_or_else(|| format!("rowpump lacks the code page {page}; convert the file to UTF-8"))?;
        if encoding != encoding_rs::UTF_8 && reading.sample.as_ref().is_some_and(|sample| sample.is_utf8) {
            self.job.note(format!("A file is read as UTF-8, which it is, and not by the code page {page}."));
            encoding = encoding_rs::UTF_8;
        }
        let (delimiter, comment) = match &layout.delimiter {
            Some(_) if reading.is_by_line => {
                (Some(NO_DELIMITER), "Lines have too few or too many fields, so they are read whole.")
            }
            other => (other.as_deref(), "Columns go by their places, whatever a header calls them."),
        };
        if delimiter.is_none() {
            self.job.note("Text of fixed width loses the spaces before it.");
        }
        Ok(Map::of("header", "false")
            .commented(comment)
            .with_some("skip_rows", (layout.skipped() > 0).then(|| Node::from(&layout.skipped())))
            .and(delimiter.map(|delimiter| layout.field_options(delimiter, None)).unwrap_or_default())
            .with_some(
                "line_end",
                (delimiter.is_none() && layout.line_end.is_empty() && !reading.has_line_ends()).then_some("none"),
            )
            .with_some("null_text", (reading.keeps_empty_text() || reading.is_by_line).then_some(NO_NULL))
            .with_some("decimal", reading.has_decimal_commas.then_some(","))
            .with_some(
                "encoding",
                (encoding != encoding_rs::UTF_8).then(|| Node::from(&encoding.name().to_lowercase())),
            ))
    }
}
