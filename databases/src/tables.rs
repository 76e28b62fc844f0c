//! Finding tables by the names and the patterns that people write, and making them.

use rowpump_job::{Error, Listing, Result, TableName, suggestion};

use crate::column::{Column, Table};
use crate::session::Session;

/// What the names begin with of the tables that rowpump keeps for itself.
pub const OWN_PREFIX: &str = "rowpump_";

fn is_alike(first: Option<&String>, second: Option<&String>) -> bool {
    first.map(|name| name.to_lowercase()) == second.map(|name| name.to_lowercase())
}

/// By its exact name, and failing that without regard to case.
pub fn find(session: &mut dyn Session, name: &TableName) -> Result<Option<Table>> {
    if let Some(exact) = session.table(name)? {
        return Ok(Some(exact));
    }
    let schema = name.schema.clone().map_or_else(|| session.own_schema(), |schema| Ok(Some(schema)))?;
    let mut alike = session.tables()?.into_iter().map(|(other, _)| other);
    let mut next = || {
        alike.find(|other| {
            is_alike(Some(&other.name), Some(&name.name)) && is_alike(other.schema.as_ref(), schema.as_ref())
        })
    };
    match (next(), next()) {
        (Some(first), Some(second)) => {
            Err(Error::invalid(format!("`{name}` could be `{first}` or `{second}`; write it with the same capitals")))
        }
        (only, _) => only.map_or(Ok(None), |only| session.table(&only)),
    }
}

pub fn require(session: &mut dyn Session, name: &TableName) -> Result<Table> {
    find(session, name)?.ok_or_else(|| missing(session, name))
}

fn missing(session: &mut dyn Session, name: &TableName) -> Error {
    let (own_schema, mut others) = (session.own_schema().unwrap_or_default(), session.tables().unwrap_or_default());
    others.retain(|(other, _)| !other.name.starts_with(OWN_PREFIX));
    let is_bare = |other: &TableName| name.schema.is_none() && other.schema == own_schema;
    let others = others.into_iter().map(|(other, _)| if is_bare(&other) { other.name } else { other.to_string() });
    Error::environment(format!("there is no table `{name}`{}", suggestion(&name.to_string(), others)))
}

/// In the order of the patterns, and then of their names. A wildcard matches no view.
pub fn matching(session: &mut dyn Session, listing: &Listing) -> Result<Vec<TableName>> {
    let (mut all, own_schema, mut found) = (session.tables()?, session.own_schema()?, Vec::new());
    all.retain(|(table, holds_rows)| *holds_rows && !table.name.starts_with(OWN_PREFIX));
    all.sort();
    for pattern in &listing.patterns {
        let schema = pattern.schema.as_ref().or(own_schema.as_ref());
        let matches = |table: &TableName| {
            fits(&pattern.name, &table.name)
                && schema.zip(table.schema.as_ref()).is_none_or(|(pattern, own)| fits(pattern, own))
        };
        let tables: Vec<TableName> = match pattern.to_string().contains(['*', '?']) {
            true => all.iter().map(|(table, _)| table.clone()).filter(matches).collect(),
            false => vec![require(session, pattern)?.name],
        };
        if tables.is_empty() {
            return Err(Error::environment(format!("no table of `{}` matches `{pattern}`", listing.connection.name)));
        }
        found.extend(tables.into_iter().filter(|table| !found.contains(table)).collect::<Vec<_>>());
    }
    Ok(found)
}

fn fits(pattern: &str, name: &str) -> bool {
    let pattern = glob::Pattern::new(&pattern.to_lowercase().replace('[', "[[]"));
    pattern.is_ok_and(|pattern| pattern.matches(&name.to_lowercase()))
}

/// The name for a new table, in a schema that exists under other capitals if there is one.
pub fn place_for(session: &mut dyn Session, name: &TableName) -> Result<TableName> {
    let schemas = name.schema.as_ref().map(|_| session.tables()).transpose()?.into_iter().flatten();
    let schemas: Vec<String> = schemas.filter_map(|(table, _)| table.schema).collect();
    let exact = schemas.iter().find(|&schema| Some(schema) == name.schema.as_ref());
    let known = exact.or_else(|| schemas.iter().find(|&schema| is_alike(Some(schema), name.schema.as_ref())));
    Ok(TableName { schema: known.or(name.schema.as_ref()).cloned(), name: name.name.clone() })
}

/// `key` has the positions of the primary key's columns. Without `declares_key` they are only fit to be one.
pub fn create(
    session: &mut dyn Session,
    name: &TableName,
    columns: &[Column],
    key: &[usize],
    declares_key: bool,
) -> Result<Table> {
    let dialect = session.dialect();
    name.schema.iter().try_for_each(|schema| session.create_schema(schema))?;
    let (mut parts, mut fitted) = (Vec::new(), columns.to_vec());
    session.fit(&mut fitted, key);
    for (position, column) in fitted.iter().enumerate() {
        let (is_key, name) = (key.contains(&position), dialect.quote(&column.name));
        let nulls = if column.is_required || (is_key && !dialect.traits.is_loosely_typed) { " NOT NULL" } else { "" };
        parts.push(format!("{name} {}{nulls}", session.type_for(column, is_key)?));
    }
    parts.extend(primary_key(session, columns, key).filter(|_| declares_key));
    let made = session.run(&format!("CREATE TABLE {} ({})", dialect.table(name), parts.join(", ")));
    made.map_err(|failure| Error::from(failure).within(format!("cannot create `{name}`")))?;
    let is_whole = |table: &Table| table.columns.iter().map(|own| &own.name).eq(columns.iter().map(|own| &own.name));
    let cut = || Error::invalid(format!("the database cuts a name short in `{name}` or its columns; `rename` it"));
    session
        .table(name)?
        .filter(|table| is_whole(table) && is_alike(Some(&table.name.name), Some(&name.name)))
        .ok_or_else(cut)
}

pub fn add_column(session: &mut dyn Session, table: &TableName, column: &Column) -> Result<()> {
    let (dialect, kind) = (session.dialect(), session.type_for(column, false)?);
    let added =
        session.run(&format!("ALTER TABLE {} ADD {} {kind}", dialect.table(table), dialect.quote(&column.name)));
    added.map_err(|failure| Error::from(failure).within(format!("cannot add `{}` to `{table}`", column.name)))
}

pub fn primary_key(session: &dyn Session, columns: &[Column], key: &[usize]) -> Option<String> {
    (!key.is_empty()).then(|| format!("PRIMARY KEY ({})", session.dialect().list(key.iter().map(|&at| &columns[at]))))
}
