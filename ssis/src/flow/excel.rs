//! The Excel source and destination.

use super::component::{Component, externals};
use super::{Flow, Outputs};
use crate::connection::ConnectionString;
use crate::expression::Sql;
use crate::paths::without_ending;
use crate::types::Type;
use crate::variables::Part;
use crate::xml::Element;
use crate::yaml::{Map, Node};
use crate::{Converted, names, statement};

pub fn is_workbook(manager: Element) -> bool {
    manager.text("CreationName") == "EXCEL" || properties(manager).contains("excel")
}

/// Such as `excel 12.0;hdr=yes`.
fn properties(manager: Element) -> String {
    let string = ConnectionString::parse(manager.settings().text("ConnectionString"));
    string.get(&["extended properties"]).unwrap_or_default().to_lowercase()
}

impl<'a> Flow<'a> {
    /// An OLE DB connection can lead to one too.
    pub fn is_workbook(&self, component: &Component) -> bool {
        self.manager(component).is_ok_and(is_workbook)
    }

    pub fn excel_source(&mut self, component: &Component<'a>) -> Converted<Outputs<'a>> {
        let (manager, mode) = (self.manager(component)?, component.element.number("AccessMode"));
        let parts = self.workbook(manager)?;
        let (located, sheet) = (self.locate_source(parts)?, self.sheet(component, mode)?);
        let externals = externals(component.output()?);
        let has_header = !properties(manager).contains("hdr=no");
        // The driver calls a column without a heading `F3`, and writes `#` for a dot.
        let is_made_up = |name: &str| {
            name.contains('#') || name.strip_prefix('F').is_some_and(|number| number.parse::<u16>().is_ok())
        };
        let is_by_place =
            !has_header || (mode < 2 && externals.iter().any(|(external, _)| is_made_up(external.name())));

        let kind = |external: &Element| {
            Some(Type::of(*external)).filter(|kind| !kind.is_text()).unwrap_or(Type::TEXT).in_job()
        };
        let declared = externals.iter().filter(|(_, own)| own.is_some() || is_by_place);
        let csv = Map::of("header", "false").with_some("skip_rows", has_header.then_some("1"));
        let keys = Map::of("file", &located.path)
            .with("sheet", Node::text(&sheet))
            .with_some("allow_empty", located.is_looped.then_some("true"))
            .with_some("csv", is_by_place.then_some(csv))
            .with(
                "columns",
                declared.map(|(external, _)| (external.name(), Node::from(&kind(external)))).collect::<Map>(),
            );
        self.typed_source(component, keys)
    }

    pub fn excel_destination(&mut self, component: &Component<'a>) -> Converted<Outputs<'a>> {
        let ((input, rows), manager) = (component.input()?, self.manager(component)?);
        let (parts, sheet) =
            (self.workbook(manager)?, self.sheet(component, component.element.number("AccessMode") % 3)?);
        let path = self.job.locate_destination(parts, &sheet)?;
        self.job.note(format!("`{}` added rows to its sheet. It now replaces the whole workbook.", component.name));
        let mut wanted = Vec::new();
        for (external, own) in externals(input) {
            let value = own.map(|own| rows.column(own)).transpose()?;
            wanted.push((external.name().into(), value.map_or(Sql::null(Type::TEXT), |column| column.sql())));
        }
        let rows = if rows.is_late { rows.clone() } else { self.project(&component.name, rows, &wanted)? };
        let keys = Map::of("file", &path)
            .with_some("format", (!path.ends_with(".xlsx")).then_some("xlsx"))
            .with("sheet", Node::text(&sheet));
        self.refusing_destination(component, input, &rows, keys)
    }

    /// Its path.
    fn workbook(&mut self, manager: Element) -> Converted<Vec<Part>> {
        let stored = ConnectionString::parse(manager.settings().text("ConnectionString"));
        let (what, stored) =
            (format!("the connection `{}`", manager.name()), stored.get(&["data source"]).unwrap_or_default());
        let mut parts = match manager.expression_of("ConnectionString") {
            Some(_) => data_source(self.job.connection_parts(manager)),
            None => self.job.property(
                &what,
                manager.expression_of("ExcelFilePath").or(manager.expression_of("ServerName")),
                stored,
            ),
        };
        if let Some(Part::Text(end)) = parts.last_mut()
            && end.to_lowercase().ends_with(".xls")
        {
            self.job.note(format!(
                "Rowpump has no .xls, so `{}` is an .xlsx file. Save any source in that format.",
                manager.name()
            ));
            *end = format!("{}.xlsx", without_ending(end));
        }
        Ok(parts)
    }

    /// `mode` says whether a name or a query gives it, and whether that is in a variable.
    fn sheet(&mut self, component: &Component, mode: i32) -> Converted<String> {
        let parts =
            self.property_or_variable(component, if mode < 2 { "OpenRowset" } else { "SqlCommand" }, mode % 2 == 1)?;
        let mut name = self.job.settled(&parts)?;
        if mode >= 2 {
            let words: Vec<_> = statement::words(&name).into_iter().filter(|word| word != ";").collect();
            let is_list = |list: &[String]| list.iter().skip(1).step_by(2).all(|comma| comma == ",");
            name = match &words[..] {
                [_, list @ .., from, sheet] if names::alike(from, "FROM") && is_list(list) => sheet.clone(),
                _ => {
                    return Err(
                        "it runs a query on the workbook; read the sheet, and put the query in a `sql` step".into()
                    );
                }
            };
        }
        let name = name.trim_matches(['\'', '`', '[', ']']);
        let is_source = component.inputs.is_empty();
        match name.strip_suffix('$') {
            Some(sheet) => Ok(sheet.replace("''", "'").replace('#', ".")),
            None if name.is_empty() || (is_source && name.contains('$')) => {
                Err("it reads a range of cells; use `skip_rows`, `last_row` and a `select`".into())
            }
            None => {
                self.job.notes.extend(
                    is_source.then(|| format!("The named range `{name}` is taken to be the sheet of that name.")),
                );
                Ok(name.into())
            }
        }
    }
}

/// What lies between `Data Source=` and the next `;`.
fn data_source(parts: Vec<Part>) -> Vec<Part> {
    const KEY: &str = "data source=";
    let mut path = None;
    for part in parts {
        let Part::Text(text) = &part else {
            match &mut path {
                Some(path) => Vec::push(path, part),
                None if let Some(inner) = ConnectionString::parse(part.value()).get(&["data source"]) => {
                    return vec![Part::Text(inner.into())];
                }
                None => {}
            }
            continue;
        };
        let start = if path.is_some() { Some(0) } else { text.to_ascii_lowercase().find(KEY).map(|at| at + KEY.len()) };
        let Some(rest) = start.map(|start| &text[start..]) else { continue };
        let own = rest.split(';').next().filter(|own| !own.is_empty());
        path.get_or_insert_with(Vec::new).extend(own.map(|own| Part::Text(own.into())));
        if rest.contains(';') {
            break;
        }
    }
    path.unwrap_or_default()
}
