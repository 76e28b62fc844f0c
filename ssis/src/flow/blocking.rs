//! The components that need all their rows, as `sql` steps.

use super::component::Component;
use super::stream::{Column, Handling, Stream};
use super::{Flow, Outputs};
use crate::Converted;
use crate::expression::Sql;
use crate::names::quoted;
use crate::types::Type;
use crate::yaml::Map;

const IGNORE_CASE: i32 = 1;
/// A longer list has a line for each item.
const LONGEST_LIST: usize = 90;

/// What rows are compared by.
struct Key {
    sql: String,
    is_text: bool,
    is_nullable: bool,
    ignores_case: bool,
    is_descending: bool,
}

impl Key {
    /// `table` is empty, or ends with its dot.
    fn new(table: &str, column: &Column) -> Converted<Self> {
        if column.kind.is_text() && column.comparison_flags & !IGNORE_CASE != 0 {
            return Err(format!("it ignores accents, symbols, kana or width in `{}`; write that in SQL", column.name));
        }
        Ok(Self {
            sql: format!("{table}{}", quoted(&column.name)),
            is_text: column.kind.is_text(),
            is_nullable: column.is_nullable,
            ignores_case: column.kind.is_text() && column.comparison_flags == IGNORE_CASE,
            is_descending: column.sort_position < 0,
        })
    }

    /// Those that the columns are marked as sorted by.
    fn all(table: &str, columns: &[Column]) -> Converted<Vec<Self>> {
        let mut sorted: Vec<_> = columns.iter().filter(|column| column.sort_position != 0).collect();
        sorted.sort_by_key(|column| column.sort_position.unsigned_abs());
        let keys = sorted.into_iter().map(|column| Self::new(table, column)).collect::<Converted<Vec<_>>>()?;
        if keys.is_empty() { Err("its rows are not marked as sorted by any column".into()) } else { Ok(keys) }
    }

    fn identity(&self) -> String {
        if self.ignores_case { format!("lower({})", self.sql) } else { self.sql.clone() }
    }

    /// Each with its direction. Windows puts `a` before `A`, and both before `b`; NULL is the least value.
    fn terms(&self) -> Vec<(String, &'static str)> {
        let direction = match (self.is_descending, self.is_nullable) {
            (false, false) => "",
            (false, true) => " NULLS FIRST",
            (true, false) => " DESC",
            (true, true) => " DESC NULLS LAST",
        };
        let first = if self.is_text { format!("lower({})", self.sql) } else { self.sql.clone() };
        let by_case = (self.is_text && !self.ignores_case)
            .then(|| (self.sql.clone(), if self.is_descending { "" } else { " DESC" }));
        [(first, direction)].into_iter().chain(by_case).collect()
    }
}

fn order_by(keys: &[Key]) -> String {
    clause("ORDER BY", keys.iter().flat_map(Key::terms).map(|(term, direction)| term + direction).collect())
}

fn clause(start: &str, items: Vec<String>) -> String {
    match items.join(", ") {
        line if line.len() <= LONGEST_LIST => format!("{start} {line}"),
        _ => format!("{start}\n  {}", items.join(",\n  ")),
    }
}

/// An item of a select list, which is added to `results`.
fn item(results: &mut Stream, column: Column, value: &str) -> String {
    let name = quoted(&results.add(column));
    let is_same = value.strip_suffix(&name).is_some_and(|table| ["", "input.", "l.", "r."].contains(&table));
    if is_same { value.into() } else { format!("{value} AS {name}") }
}

impl<'a> Flow<'a> {
    pub fn sort(&mut self, component: &Component<'a>) -> Converted<Outputs<'a>> {
        let ((input, rows), output) = (component.input()?, component.output()?);
        let mut marked = Vec::new();
        for own in input.all("inputColumn") {
            let (sort_position, comparison_flags) =
                (own.number("NewSortKeyPosition"), own.number("NewComparisonFlags"));
            marked.push(Column { sort_position, comparison_flags, ..rows.column(own)?.clone() });
        }
        let (mut results, mut items, mut table) = (Stream::new(&component.name, true), Vec::new(), "");
        for own in output.all("outputColumn") {
            let column = rows.column_of(own.reference("SortColumnId"))?;
            // A new name could hide a key.
            table = if own.name() == column.name { table } else { "input." };
            items.push(item(
                &mut results,
                Column { is_nullable: column.is_nullable, ..Column::declared(own) },
                &column.sql().text,
            ));
        }
        let mut keys = Key::all(table, &marked)?;
        if let Some(file) = rows.find(Column::FILE) {
            items.push(item(&mut results, file.clone(), &file.sql().text));
            keys.insert(0, Key { is_text: false, ..Key::new(table, file)? });
        }
        let select = match component.element.flag("EliminateDuplicates") {
            true => format!(
                "SELECT DISTINCT ON ({})",
                keys.iter().flat_map(Key::terms).map(|(term, _)| term).collect::<Vec<_>>().join(", ")
            ),
            false => "SELECT".into(),
        };
        let sql = format!("{}\nFROM input\n{}", clause(&select, items), order_by(&keys));
        self.step(&component.name, &[rows], Map::of("sql", &sql))?;
        Ok(vec![(output, results)])
    }

    pub fn merge(&mut self, component: &Component<'a>) -> Converted<Outputs<'a>> {
        let name = self.free_name(&format!("{} inputs", component.name));
        let united = self.union(component, &name)?;
        let sql = format!("SELECT * FROM input\n{}", order_by(&Key::all("", &united.columns)?));
        self.step(&component.name, &[&united], Map::of("sql", &sql))?;
        Ok(vec![(component.output()?, united.at(&component.name))])
    }

    pub fn merge_join(&mut self, component: &Component<'a>) -> Converted<Outputs<'a>> {
        self.refuse_in_loop()?;
        let [(left_input, left), (right_input, right)] = &component.inputs[..] else {
            return Err("it needs two inputs".into());
        };
        let (element, output) = (component.element, component.output()?);
        let (join, outer_sides) = match element.number("JoinType") {
            0 => ("FULL JOIN", [true, true]),
            1 => ("LEFT JOIN", [false, true]),
            _ => ("JOIN", [false, false]),
        };
        let sides = [(left_input, left, "l.", outer_sides[0]), (right_input, right, "r.", outer_sides[1])];
        let (mut results, mut items) = (Stream::new(&component.name, true), Vec::new());
        for own in output.all("outputColumn") {
            let found = sides.iter().find_map(|side| {
                Some((side, side.0.all("inputColumn").find(|column| column.id() == own.reference("InputColumnID"))?))
            });
            let ((_, rows, table, is_outer), column) =
                found.ok_or_else(|| format!("`{}` comes from neither input", own.name()))?;
            let column = rows.column(column)?;
            let result = Column { is_nullable: column.is_nullable || *is_outer, ..Column::declared(own) };
            items.push(item(&mut results, result, &format!("{table}{}", column.sql())));
        }
        let pairs = Key::all("l.", &left.columns)?.into_iter().zip(Key::all("r.", &right.columns)?);
        let (mut conditions, mut keys) = (Vec::new(), Vec::new());
        for (left, right) in pairs.take(element.number("NumKeyColumns").max(1) as usize) {
            conditions.push(match element.flag("TreatNullsAsEqual") && left.is_nullable && right.is_nullable {
                true => format!("({} IS NOT DISTINCT FROM {})", left.identity(), right.identity()),
                false => format!("{} = {}", left.identity(), right.identity()),
            });
            keys.push(if outer_sides[0] {
                Key { sql: format!("coalesce({}, {})", left.sql, right.sql), is_nullable: true, ..left }
            } else {
                left
            });
        }
        let tables = format!(
            "FROM {} AS l\n{join} {} AS r ON {}",
            quoted(&left.from),
            quoted(&right.from),
            conditions.join(" AND ")
        );
        let sql = format!("{}\n{tables}\n{}", clause("SELECT", items), order_by(&keys));
        self.step(&component.name, &[left, right], Map::of("sql", &sql))?;
        Ok(vec![(output, results)])
    }

    pub fn aggregate(&mut self, component: &Component<'a>) -> Converted<Outputs<'a>> {
        self.refuse_in_loop()?;
        let ((_, rows), casting) = (component.input()?, self.casting(component, Handling::FAIL));
        let mut outputs = Vec::new();
        for output in component.outputs() {
            let name = if outputs.is_empty() { component.name.clone() } else { self.free_name(output.name()) };
            let (mut results, mut items, mut groups) = (Stream::new(&name, true), Vec::new(), Vec::new());
            for own in output.all("outputColumn") {
                let result = Column::declared(own);
                if own.number("AggregationType") == 2 {
                    items.push(item(&mut results, Column { is_nullable: false, ..result }, "count(*)"));
                    continue;
                }
                let column = rows.column_of(own.reference("AggregationColumnId"))?;
                let key = Key::new(
                    "",
                    &Column { comparison_flags: own.number("AggregationComparisonFlags"), ..column.clone() },
                )?;
                let (sql, exact_scale) = (&key.sql, column.kind.digits().map(|(_, scale)| scale));
                let (value, kind) = match own.number("AggregationType") {
                    0 => {
                        groups.push(key.identity());
                        (if key.ignores_case { format!("min({sql})") } else { sql.clone() }, column.kind)
                    }
                    1 => (format!("count({sql})"), result.kind),
                    3 => (format!("count(DISTINCT {})", key.identity()), result.kind),
                    4 if column.kind == Type::Real => (format!("sum({sql})"), Type::Double),
                    4 => (format!("sum({sql})"), result.kind),
                    5 => match (column.kind, exact_scale) {
                        (Type::Integer(_), _) | (_, None) => (format!("avg({sql})"), Type::Double),
                        (_, Some(scale)) => (format!("avg({sql})"), Type::numeric(38, scale + 4)),
                    },
                    6 => (format!("min({sql})"), column.kind),
                    7 => (format!("max({sql})"), column.kind),
                    other => return Err(format!("there is no aggregation {other}")),
                };
                let value = casting.cast(Sql::constant(value, kind), result.kind)?;
                items.push(item(&mut results, result, &value.text));
            }
            let grouping = if groups.is_empty() { String::new() } else { format!("\n{}", clause("GROUP BY", groups)) };
            self.step(&name, &[rows], Map::of("sql", &format!("{}\nFROM input{grouping}", clause("SELECT", items))))?;
            outputs.push((output, results));
        }
        Ok(outputs)
    }
}
