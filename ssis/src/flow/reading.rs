//! What SSIS makes of the fields of a flat file.

use super::columns::Assignment;
use super::component::Component;
use super::layout::{Layout, Sample};
use super::stream::{Column, Disposition, Handling, Stream};
use crate::Converted;
use crate::expression::{Casting, Sql};
use crate::types::{Locale, Type};
use crate::xml::Element;
use crate::yaml::{Map, Node};

/// How a source's file is read.
pub struct Reading<'a> {
    pub layout: Layout<'a>,
    pub sample: Option<Sample>,
    locale: Locale,
    pub has_decimal_commas: bool,
    retains_nulls: bool,
    /// That of most columns, and so of the job's source.
    pub handling: Handling,
    /// Whether lines are read whole, because rowpump would refuse those with too few or too many fields.
    pub is_by_line: bool,
}

pub struct Fields {
    /// As the job's source gives them.
    pub rows: Stream,
    /// The source's `columns`.
    pub declared: Map,
    /// What makes SSIS's values of those.
    pub assignments: Vec<Assignment>,
    /// A row's line, put together again.
    pub line: Sql,
}

impl<'a> Reading<'a> {
    pub fn new(component: &Component, layout: Layout<'a>, sample: Option<Sample>, locale: Locale) -> Self {
        let columns = || component.outputs().flat_map(|output| output.all("outputColumn"));
        let locale = locale.inside(layout.settings);
        let handlings: Vec<_> = columns().map(Handling::of).collect();
        let commonest =
            handlings.iter().copied().max_by_key(|own| handlings.iter().filter(|other| *other == own).count());
        let is_ragged =
            |sample: &Sample| !sample.has_qualifiers && sample.rows.iter().any(|row| row.len() != layout.columns.len());
        Self {
            locale,
            has_decimal_commas: locale.has_decimal_comma()
                && columns().any(|column| Type::of(column).has_fraction() && !column.flag("FastParse")),
            retains_nulls: component.element.flag("RetainNulls"),
            handling: commonest.unwrap_or(Handling::FAIL),
            is_by_line: sample.as_ref().is_some_and(is_ragged),
            layout,
            sample,
        }
    }

    /// The punctuation that its values are seen to hold. A rejected line is a value too.
    pub fn marks_in_values(&self, rejects_are_read: bool) -> impl Iterator<Item = char> {
        let fields = self.sample.iter().flat_map(|sample| sample.rows.iter().flatten());
        let delimiter = self.layout.delimiter.as_ref().filter(|_| self.is_by_line || rejects_are_read);
        fields.chain(delimiter).flat_map(|text| text.chars()).filter(|letter| !letter.is_alphanumeric())
    }

    /// For the source `name`, whose columns are those of `output`.
    pub fn fields(&self, name: &str, output: Element) -> Converted<Fields> {
        let (mut rows, mut declared) = (Stream::new(name, true), Map::default());
        let line = Column { is_nullable: false, ..Column::unknown_to_ssis("line", Type::TEXT) };
        if self.is_by_line {
            declared.set(&rows.add(line.clone()), "text");
        }
        let (mut assignments, mut fields) = (Vec::new(), Vec::new());
        for (position, (stored, own)) in self.layout.mapped(output).into_iter().enumerate() {
            let column = own.map_or(Column::unknown_to_ssis(stored.name(), Type::TEXT), Column::declared);
            let handling = own.map_or(self.handling, Handling::of);
            let field = if self.is_by_line {
                self.cut(&line.sql(), position)
            } else {
                let kind = if self.reads_itself(position, column.kind, handling) { column.kind } else { Type::TEXT };
                let is_nullable = !kind.is_text() || !self.keeps_empty_text() || handling.error == Disposition::Ignore;
                let (name, written) =
                    (rows.add(Column { kind, is_nullable, ..column.clone() }), Node::from(&kind.in_job()));
                match self.width(position) {
                    Some(width) => declared.set(&name, Node::Short(Map::of("width", &width).with("type", written))),
                    None => declared.set(&name, written),
                }
                Sql::column(&name, kind, is_nullable)
            };
            let value = self.value(&field, position, column.kind, handling)?;
            if own.is_some() && (value.text != field.text || self.is_by_line) {
                assignments.push(Assignment { column, value, handling });
            }
            fields.push(field);
        }
        let delimiter = self.layout.delimiter.as_deref().unwrap_or_default();
        let line = if self.is_by_line { line.sql() } else { Sql::line(&fields, delimiter) };
        Ok(Fields { rows, declared, assignments, line })
    }

    pub fn keeps_empty_text(&self) -> bool {
        !self.retains_nulls && self.layout.delimiter.is_some()
    }

    /// A connection of fixed widths may count the line end as part of its last column.
    pub fn has_line_ends(&self) -> bool {
        self.sample.as_ref().is_some_and(|sample| sample.rows.len() > 1)
    }

    fn width(&self, position: usize) -> Option<i32> {
        let layout = &self.layout;
        let ends_line = position + 1 == layout.columns.len() && layout.line_end.is_empty() && self.has_line_ends();
        layout.width(layout.columns[position]).filter(|_| layout.delimiter.is_none() && !ends_line)
    }

    /// Whether the source can give a column its type. Otherwise it is read as text, for a step to convert.
    fn reads_itself(&self, position: usize, kind: Type, handling: Handling) -> bool {
        let all = |fits: &dyn Fn(&str) -> bool| {
            let rows = self.sample.as_ref().map(|sample| sample.rows.iter().filter_map(|row| row.get(position)));
            rows.map(|mut values| values.all(|value| value.trim().is_empty() || fits(value.trim())))
        };
        let is_iso = |value: &str| value.find('-') == Some(4) && value.len() >= 10 && value.rfind('-') == Some(7);
        handling == self.handling
            && match (kind, kind.digits()) {
                (Type::Date, _) => all(&|value| is_iso(value) && value.len() == 10).unwrap_or(false),
                (Type::Timestamp(_), _) => {
                    all(&|value| is_iso(value) && [10, 19, 23].contains(&value.len())).unwrap_or(false)
                }
                (Type::Money { .. } | Type::Numeric { .. }, Some((_, scale))) => {
                    all(&|value| value.rsplit_once(['.', ',']).is_none_or(|(_, places)| places.len() <= scale.into()))
                        .unwrap_or(true)
                }
                (Type::Boolean, _) => all(&|value| value != "-1").unwrap_or(true),
                _ => true,
            }
    }

    /// A field of a whole line. The last takes all that is left, as in SSIS.
    fn cut(&self, line: &Sql, position: usize) -> Sql {
        let delimiter = self.layout.delimiter.as_deref().unwrap_or_default();
        let (mark, after) = (Sql::text(delimiter), delimiter.chars().count() + 1);
        let text = match position + 1 == self.layout.columns.len() {
            true => format!("substr({line}, length(substr_index({line}, {mark}, {position})) + {after})"),
            false => format!("split_part({line}, {mark}, {})", position + 1),
        };
        line.then(text, Type::TEXT)
    }

    /// What SSIS makes of a field: it keeps padding, and has no NULL unless it is told to.
    fn value(&self, field: &Sql, position: usize, kind: Type, handling: Handling) -> Converted<Sql> {
        let locale = if kind.has_fraction() && !self.has_decimal_commas { Locale::US } else { self.locale };
        let casting = Casting { locale, shortens: handling.truncation == Disposition::Ignore };
        let (layout, mut field) = (&self.layout, field.clone());
        if kind.is_text() && layout.delimiter.is_none() {
            field = field.coalesce(&Sql::text(""), field.kind);
            field = self
                .width(position)
                .map_or(field.clone(), |width| field.then(format!("rpad({field}, {width})"), field.kind));
        } else if kind.is_text() && self.retains_nulls && (layout.qualifier.is_some() || self.is_by_line) {
            field = field.null_if_empty();
        }
        let value = casting.cast(field, kind)?;
        Ok(match kind {
            _ if self.retains_nulls || handling.error == Disposition::Ignore => value,
            Type::Boolean => value.coalesce(&Sql::constant("false", kind), kind),
            _ if kind.is_number() => value.coalesce(&Sql::number("0", kind), kind),
            _ => value,
        })
    }
}
