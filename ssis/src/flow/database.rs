//! The OLE DB and ADO.NET sources and destinations, and the OLE DB Command.

use super::columns::Assignment;
use super::component::{Component, error_output, externals};
use super::stream::{Column, Disposition, Handling, Stream};
use super::{ErrorCodes, Flow, Outputs};
use crate::Converted;
use crate::draft::Load;
use crate::expression::{Casting, Sql};
use crate::names::quoted;
use crate::statement::{self, Table};
use crate::types::Type;
use crate::variables::Part;
use crate::xml::Element;
use crate::yaml::Map;

const READING_FAILED: ErrorCodes = (-1071607689, -1071607690);
const WRITING_FAILED: ErrorCodes = (-1071607685, -1071607685);
/// A source may only read.
const WRITING_WORDS: [&str; 10] =
    ["EXEC", "EXECUTE", "INSERT", "UPDATE", "DELETE", "INTO", "CREATE", "DROP", "ALTER", "TRUNCATE"];

impl<'a> Flow<'a> {
    pub fn database_source(&mut self, component: &Component<'a>) -> Converted<Outputs<'a>> {
        if self.is_workbook(component) {
            return self.excel_source(component);
        }
        let keys = match component.element.number("AccessMode") {
            mode @ (2 | 3) => {
                let query = self.property_or_variable(component, "SqlCommand", mode == 3)?;
                self.query(component, &query)?
            }
            mode => {
                let table = self.table(component, mode == 1)?;
                self.query(component, &[Part::Text(format!("SELECT * FROM {}", table.in_sql()))])?
            }
        };

        self.typed_source(component, keys)
    }

    /// A source whose values come with their types.
    pub fn typed_source(&mut self, component: &Component<'a>, keys: Map) -> Converted<Outputs<'a>> {
        let output = component.output()?;
        let (mut rows, mut conversions) = (Stream::new(&component.name, false), Vec::new());
        for (external, own) in externals(output) {
            let stored = Column::unknown_to_ssis(external.name(), Type::of(external));
            let Some(own) = own else {
                rows.add(stored);
                continue;
            };
            let (column, handling) = (Column::declared(own), Handling::of(own));
            let value = self.casting(component, handling).cast(stored.sql(), column.kind)?;
            if value.text != stored.sql().text {
                conversions.push(Assignment { column: column.clone(), value, handling });
            }
            rows.add(Column { name: stored.name, ..column });
        }
        self.add_file_column(&mut rows);
        self.source(component, keys.with_some("file_column", rows.find(Column::FILE).map(|file| &file.name)));
        if conversions.is_empty() && !component.rejects_are_read {
            return Ok(vec![(output, rows)]);
        }
        // SSIS redirects only what it cannot convert, and gives those rows their columns.
        let redirects = conversions.iter().any(|conversion| conversion.handling.redirects());
        let name = self.free_name(&format!("{} types", component.element.name()));
        let (rows, mut rejects) = self.compute(&name, &rows, conversions, component.rejects_are_read)?;
        for own in error_output(component.element).into_iter().flat_map(|output| output.all("outputColumn")) {
            let same = rejects
                .columns
                .iter_mut()
                .find(|column| column.original == own.name() && own.number("specialFlags") == 0);
            same.into_iter().for_each(|column| column.id = own.text("lineageId").into());
        }
        Ok([vec![(output, rows)], self.rejects(component, rejects, redirects, READING_FAILED)?].concat())
    }

    /// The keys of a source that reads a query.
    pub fn query(&mut self, component: &Component, parts: &[Part]) -> Converted<Map> {
        let database = self.job.database(component.connection())?;
        let sql = self.job.statement(parts)?;
        if let Some(word) = statement::keyword(&sql, &WRITING_WORDS) {
            return Err(format!("its SQL has {word}, and a source may only read; write it as a query or a view"));
        }
        if !statement::mentions(&sql, "SELECT") {
            return Err("its SQL is not a query; write it as a query or a view".into());
        }
        let mappings =
            component.element.text("ParameterMapping").split(';').filter_map(|mapping| mapping.rsplit_once(','));
        let has_markers = statement::tokens(&sql).any(|(_, text)| text == "?");
        let values =
            mappings.filter(|_| has_markers).map(|(_, variable)| self.job.bound(variable)).collect::<Converted<_>>()?;
        let sql = statement::with_markers(&sql, values)?;
        let keys = match Table::selected(&sql).filter(|table| table.0.len() <= 2) {
            Some(table) => Map::of("table", &table.in_job()),
            None => Map::of("query", &sql),
        };
        let keys = Map::of("connection", &database.name).and(keys);
        self.job.reads.push((database, sql));
        Ok(keys)
    }

    fn table(&mut self, component: &Component, is_variable: bool) -> Converted<Table> {
        let property =
            if component.element.get("TableOrViewName").is_some() { "TableOrViewName" } else { "OpenRowset" };
        let parts = self.property_or_variable(component, property, is_variable)?;
        let written = self.job.settled(&parts)?;
        let whole = || (!written.trim().is_empty()).then(|| Table(vec![written.clone()]));
        Table::parse(&written).or_else(whole).ok_or("it names no table".into())
    }

    pub fn database_destination(&mut self, component: &Component<'a>) -> Converted<Outputs<'a>> {
        if self.is_workbook(component) {
            return self.excel_destination(component);
        }
        let ((input, rows), database) = (component.input()?, self.job.database(component.connection())?);
        let mut table = match component.element.number("AccessMode") {
            2 => Table::selected(component.element.text("SqlCommand")).ok_or("it writes to a query; name its table")?,
            mode => self.table(component, matches!(mode, 1 | 4))?,
        };
        if table.0.len() == 3 && table.0[0].eq_ignore_ascii_case(&database.catalog) {
            table.0.remove(0);
        }
        let (handling, mut wanted) = (refusals(input), Vec::new());
        for (external, own) in externals(input) {
            let Some(own) = own else { continue };
            let value = rows.column(own)?.sql();
            let stored = stored(value.clone(), Type::of(external), self.casting(component, Handling::FAIL))?;
            // A step's bad rows could not join those that the table refuses.
            let is_left = stored.text != value.text && (rows.is_late || (handling.redirects() && value.kind.is_text()));
            if is_left && !rows.is_late {
                self.job.note(format!(
                    "`{}` refuses text for `{}` unless it is spelled the plain way.",
                    component.name,
                    external.name()
                ));
            }
            let is_lineage_id = rows.is_late && value.text == "error_column" && !Type::of(external).is_text();
            wanted.push((
                external.name().to_owned(),
                if is_lineage_id {
                    Sql::number("0", Type::INT)
                } else if is_left {
                    value
                } else {
                    stored
                },
            ));
        }
        if wanted.is_empty() {
            return Err("it maps no column".into());
        }
        if rows.is_late || table.0.len() > 2 {
            let columns: Vec<_> = wanted.iter().map(|(name, _)| Table(vec![name.clone()]).in_sql()).collect();
            let rows = if rows.is_late { rows.clone() } else { self.project(&component.name, rows, &wanted)? };
            let value = |(name, value): &(String, Sql)| match rows.is_late {
                true if value.text == "0" => value.text.clone(),
                true => format!(":{value}"),
                false => format!(":{}", quoted(name)),
            };
            let values: Vec<_> = wanted.iter().map(value).collect();
            let sql =
                format!("INSERT INTO {} ({})\nVALUES ({})", table.in_sql(), columns.join(", "), values.join(", "));
            return self.load(component, &rows, Map::of("query", &sql), None);
        }
        let rows = self.project(&component.name, rows, &wanted)?;
        self.load(component, &rows, Map::of("table", &table.in_job()), Some(table))
    }

    pub fn command(&mut self, component: &Component<'a>) -> Converted<Outputs<'a>> {
        let ((input, rows), output) = (component.input()?, component.output()?);
        if input.all("inputColumn").any(|column| column.text("usageType") == "readWrite") {
            return Err("it brings values back from the database; read those with a `lookup`".into());
        }
        let mut parameters = externals(input);
        parameters.retain(|(external, _)| !external.name().eq_ignore_ascii_case("@RETURN_VALUE"));
        parameters.sort_by_key(|(external, _)| {
            external.name().strip_prefix("Param_").and_then(|number| number.parse::<u32>().ok())
        });
        let value = |(external, own): (Element, Option<Element>)| {
            let own = own.ok_or_else(|| format!("no column is mapped to `{}`", external.name()))?;
            Ok(format!(":{}", rows.column(own)?.sql()))
        };
        let values = parameters.into_iter().map(value).collect::<Converted<_>>()?;
        let parts = self.property(component, "SqlCommand");
        let sql = statement::with_markers(&self.job.statement(&parts)?, values)?;
        statement::stays_in_transaction(&sql)?;
        let mut outputs = self.load(component, rows, Map::of("query", &sql), None)?;
        if self.is_read(output) {
            if Handling::of(input).redirects() {
                return Err("only the rows whose statement succeeds go on; write those in a later job".into());
            }
            self.job
                .note(format!("`{}` runs for all its rows before any of them is written elsewhere.", component.name));
            outputs.push((output, rows.clone()));
        }
        Ok(outputs)
    }

    fn load(
        &mut self,
        component: &Component<'a>,
        rows: &Stream,
        keys: Map,
        table: Option<Table>,
    ) -> Converted<Outputs<'a>> {
        let (database, (input, _)) = (self.job.database(component.connection())?, component.input()?);
        let keys = Map::of("connection", &database.name).and(keys);
        self.job.loads.push(Load { destination: self.job.destinations.len(), database, table });
        self.refusing_destination(component, input, rows, keys)
    }

    /// A destination that has an error output.
    pub fn refusing_destination(
        &mut self,
        component: &Component<'a>,
        input: Element,
        rows: &Stream,
        keys: Map,
    ) -> Converted<Outputs<'a>> {
        let handling = refusals(input);
        self.destination(component, rows, keys.and(handling.keys(component.rejects_are_read)));
        let rejects = Stream { is_late: true, ..rows.rejected_by(&component.name) };
        if Handling::of(input).error == Disposition::Ignore && !component.rejects_are_read {
            self.discard(&rejects, "SSIS ignored the rows that are refused.");
            return Ok(Vec::new());
        }
        self.rejects(component, rejects, handling.redirects(), WRITING_FAILED)
    }
}

/// A row whose failure is ignored is not written, and so must go somewhere.
fn refusals(input: Element) -> Handling {
    Handling::always(if Handling::of(input).error == Disposition::Fail {
        Disposition::Fail
    } else {
        Disposition::Redirect
    })
}

/// The value for a table's column. Rowpump converts by itself, but neither rounds nor follows a locale.
fn stored(value: Sql, kind: Type, casting: Casting) -> Converted<Sql> {
    let scale = |kind: Type| kind.digits().map_or(u8::MAX, |(_, scale)| scale);
    match (value.kind, kind) {
        (Type::Text(_) | Type::Integer(_) | Type::Date | Type::Binary, Type::Text(_)) => Ok(value),
        (_, Type::Text(_)) => casting.spelled(value),
        (Type::Text(_), Type::Date | Type::Timestamp(_) | Type::Money { .. } | Type::Numeric { .. })
        | (Type::Timestamp(_) | Type::Zoned, Type::Date | Type::Time)
        | (Type::Double, Type::Real) => casting.cast(value, kind),
        (Type::Text(_), Type::Real | Type::Double) if casting.locale.has_decimal_comma() => casting.cast(value, kind),
        (from, _) if from.is_number() && kind.is_number() && scale(from) > scale(kind) => casting.cast(value, kind),
        _ => Ok(value),
    }
}
