//! What a statement in the log does, as far as a reader of rows must know.

use rowpump_job::TableName;

use super::tokens::{self, Token, begins};

#[derive(Debug, PartialEq)]
pub enum Effect {
    Nothing,
    Begin,
    Commit,
    Rollback,
    Savepoint(String),
    RollbackTo(String),
    Truncates(TableName),
    /// Leaves the table's rows and columns as they are. It `cascades` if it adds a foreign key that changes rows.
    Extends {
        table: TableName,
        columns: Vec<String>,
        has_default: bool,
        cascades: bool,
    },
    /// May do anything to these.
    Replaces(Vec<TableName>),
    DropsSchema(String),
    /// Changes rows that the log does not have. These are all the names in it.
    Writes(Vec<TableName>),
}

const WRITING: [&str; 9] = ["INSERT", "UPDATE", "DELETE", "REPLACE", "LOAD", "SELECT", "WITH", "DO", "CALL"];
/// What the clauses of ALTER TABLE begin with that change neither rows nor columns.
const HARMLESS: &str = "ALGORITHM ALTER AUTO_INCREMENT AVG_ROW_LENGTH CHARACTER CHARSET CHECKSUM COLLATE COMMENT \
    COMPRESSION DEFAULT DISABLE ENABLE ENCRYPTED ENCRYPTION ENGINE FORCE KEY_BLOCK_SIZE LOCK MAX_ROWS MIN_ROWS \
    PAGE_COMPRESSED PARTITION REMOVE ROW_FORMAT STATS_AUTO_RECALC STATS_PERSISTENT STATS_SAMPLE_PAGES TABLESPACE WITH WITHOUT";
/// These go on with a list of partitions, or of columns.
const HARMLESS_LISTS: &str = "ANALYZE CHECK COALESCE OPTIMIZE ORDER REBUILD REORGANIZE";
/// What is added, dropped or renamed, if not a column. All are reserved words.
const NOT_COLUMNS: &str = "CHECK CONSTRAINT FOREIGN FULLTEXT INDEX KEY SPATIAL UNIQUE";

#[derive(Clone, Copy)]
struct Rest<'a> {
    tokens: &'a [Token],
    /// The one that was in use.
    schema: &'a str,
}

pub fn of(tokens: &[Token], schema: &str) -> Effect {
    let mut rest = Rest { tokens, schema };
    if rest.take(&["SET", "STATEMENT"]) {
        rest.tokens = &rest.tokens[rest.tokens.iter().position(|own| own.is("FOR")).map_or(0, |at| at + 1)..];
    }
    { rest }.effect().unwrap_or_else(|| Effect::Replaces(rest.tables()))
}

impl<'a> Rest<'a> {
    fn take(&mut self, words: &[&str]) -> bool {
        begins(self.tokens, words).then(|| self.tokens = &self.tokens[words.len()..]).is_some()
    }

    fn take_any(&mut self, words: &str) -> bool {
        words.split(' ').any(|word| self.take(&[word]))
    }

    fn take_name(&mut self) -> Option<String> {
        self.tokens.split_off_first()?.name().map(String::from)
    }

    fn take_table(&mut self) -> Option<TableName> {
        let first = self.take_name()?;
        Some(match self.take(&["."]) {
            true => TableName { schema: Some(first), name: self.take_name()? },
            false => TableName { schema: Some(self.schema.into()), name: first },
        })
    }

    /// All that could be the name of one.
    fn tables(mut self) -> Vec<TableName> {
        std::iter::from_fn(|| (!self.tokens.is_empty()).then(|| self.take_table())).flatten().collect()
    }

    /// The parts between commas, up to the end or to the `)` of a list that is open.
    fn parts(self) -> Vec<Self> {
        let (mut parts, mut depth, mut start) = (Vec::new(), 0, 0);
        for (at, token) in self.tokens.iter().enumerate() {
            depth += i32::from(token.is("(")) - i32::from(token.is(")"));
            if depth < 0 || (depth == 0 && token.is(",")) {
                parts.push(Self { tokens: &self.tokens[start..at], ..self });
                start = at + 1;
            }
            if depth < 0 {
                return parts;
            }
        }
        parts.push(Self { tokens: &self.tokens[start..], ..self });
        parts
    }

    /// `None` if it may do anything to any table that it names.
    fn effect(mut self) -> Option<Effect> {
        Some(if self.take(&["BEGIN"]) || self.take(&["XA", "START"]) {
            Effect::Begin
        } else if self.take(&["COMMIT"]) {
            Effect::Commit
        } else if self.take(&["SAVEPOINT"]) {
            Effect::Savepoint(self.take_name()?.to_lowercase())
        } else if self.take(&["ROLLBACK", "TO"]) {
            Effect::RollbackTo(self.take_name()?.to_lowercase())
        } else if self.take(&["ROLLBACK"]) {
            Effect::Rollback
        } else if self.take(&["TRUNCATE"]) {
            self.take(&["TABLE"]);
            Effect::Truncates(self.take_table()?)
        } else if WRITING.iter().any(|word| self.take(&[word])) {
            Effect::Writes(self.tables())
        } else if self.take(&["ALTER"]) {
            self.take(&["ONLINE"]);
            // It drops the rows that do not fit.
            let ignores = self.take(&["IGNORE"]);
            if self.take(&["TABLE"]) { self.alteration(ignores)? } else { Effect::Nothing }
        } else if self.take(&["RENAME"]) {
            if self.take_any("TABLE TABLES") { Effect::Replaces(self.tables()) } else { Effect::Nothing }
        } else if self.take(&["DROP"]) {
            self.removal(|rest| Some(rest.tables()))?
        } else if self.take(&["CREATE", "OR", "REPLACE"]) {
            self.removal(|mut rest| Some(vec![rest.take_table()?]))?
        } else {
            // A table that is made under a followed one's name has been dropped or renamed before.
            Effect::Nothing
        })
    }

    fn removal(mut self, tables: fn(Self) -> Option<Vec<TableName>>) -> Option<Effect> {
        if self.take_any("DATABASE SCHEMA") {
            self.take(&["IF", "EXISTS"]);
            return self.take_name().map(Effect::DropsSchema);
        }
        Some(if self.take_any("TABLE TABLES") { Effect::Replaces(tables(self)?) } else { Effect::Nothing })
    }

    fn alteration(mut self, ignores: bool) -> Option<Effect> {
        self.take(&["IF", "EXISTS"]);
        let (table, mut columns) = (self.take_table()?, Vec::new());
        let _ = self.take(&["NOWAIT"]) || (self.take(&["WAIT"]) && self.take_name().is_some());
        let mut engines = self.tokens.windows(3).filter(|three| three[0].is("ENGINE") && three[1].is("="));
        let leaves_innodb = engines.any(|three| three[2].name().is_none_or(|own| !own.eq_ignore_ascii_case("InnoDB")));
        let mut clauses = self.parts().into_iter().take_while(|clause| !{ *clause }.take_any(HARMLESS_LISTS));
        if !ignores && !leaves_innodb && clauses.all(|clause| clause.is_extension(&mut columns)) {
            let has_default = self.tokens.windows(2).any(|two| two[0].is("DEFAULT") && !two[1].is("NULL"));
            return Some(Effect::Extends { table, columns, has_default, cascades: tokens::cascades(self.tokens) });
        }
        // It may take another's name, or exchange a partition with another.
        let others = self.parts().into_iter().filter(|clause| { *clause }.take_any("RENAME EXCHANGE CONVERT"));
        let others = others.filter(|clause| !begins(clause.tokens, &["RENAME", "COLUMN"]));
        Some(Effect::Replaces(others.flat_map(Self::tables).chain([table]).collect()))
    }

    /// Whether a clause of ALTER TABLE at most adds columns, and which.
    fn is_extension(mut self, columns: &mut Vec<String>) -> bool {
        if self.take_any("DROP RENAME") {
            return self.take_any(NOT_COLUMNS);
        }
        if !self.take(&["ADD"]) {
            return self.tokens.is_empty() || self.take_any(HARMLESS);
        }
        if self.take(&["SYSTEM", "VERSIONING"]) || tokens::has(self.tokens, &["PRIMARY", "KEY"]) {
            return false;
        }
        if self.take_any(NOT_COLUMNS)
            || [&["PARTITION"][..], &["VECTOR", "INDEX"], &["PERIOD", "FOR"]].iter().any(|words| self.take(words))
        {
            return true;
        }
        self.take(&["COLUMN"]);
        self.take(&["IF", "NOT", "EXISTS"]);
        let added = if self.take(&["("]) { self.parts() } else { vec![self] };
        let mut added = added.into_iter().filter(|own| !{ *own }.take_any(NOT_COLUMNS));
        added.all(|mut own| own.take_name().map(|name| columns.push(name)).is_some())
    }
}

#[cfg(test)]
mod tests {
    use super::super::tokens::Quoting;
    use super::*;

    fn effect(sql: &str) -> Effect {
        of(&tokens::of(sql, Quoting::default()), "d")
    }

    fn t() -> TableName {
        TableName { schema: Some("d".into()), name: "t".into() }
    }

    #[test]
    fn a_table_is_known_however_it_is_written() {
        for sql in [
            "truncate t",
            "/* TRUNCATE u */ TRUNCATE -- u\n TABLE # u\n `d` . `t`",
            "/*!40000 TRUNCATE*/ /*M!100100 d.t */",
            "SET STATEMENT lock_wait_timeout = 1 FOR TRUNCATE t",
        ] {
            assert_eq!(effect(sql), Effect::Truncates(t()), "{sql}");
        }
    }

    #[test]
    fn only_what_keeps_rows_and_columns_is_an_extension() {
        for (clauses, added) in [
            ("ADD a int FIRST, ADD COLUMN `b,` enum('x', 'it\\'s, DROP c') AFTER a, LOCK = NONE", "a b,"),
            ("WAIT 5 ADD COLUMN IF NOT EXISTS (a decimal(5, 2), KEY (a), engine text)", "a engine"),
            ("ADD UNIQUE (a, b), DROP INDEX i, RENAME KEY j TO k, ALTER a SET DEFAULT 1, ENGINE = InnoDB", ""),
            ("REBUILD PARTITION p, q", ""),
        ] {
            let columns = added.split_whitespace().map(String::from).collect();
            let extension =
                Effect::Extends { table: t(), columns, has_default: clauses.contains("DEFAULT"), cascades: false };
            assert_eq!(effect(&format!("ALTER TABLE t {clauses}")), extension, "{clauses}");
        }
        for sql in [
            "ALTER TABLE t ADD a int, DROP b",
            "ALTER TABLE t MODIFY a int FIRST",
            "ALTER TABLE t TRUNCATE PARTITION p",
            "ALTER TABLE t CONVERT TO CHARACTER SET latin1",
            "ALTER TABLE t COMMENT 'x' ENGINE = BLACKHOLE",
            "ALTER IGNORE TABLE t ADD UNIQUE (a)",
            "ALTER TABLE u EXCHANGE PARTITION p WITH TABLE t",
            "ALTER TABLE e.u RENAME TO d.t",
            "RENAME TABLE a TO b, u TO t",
            "DROP TABLE IF EXISTS `u`, `t` /* generated by server */",
            "CREATE OR REPLACE TABLE t (a int)",
            "TRUNCATE [t]",
        ] {
            assert!(matches!(effect(sql), Effect::Replaces(tables) if tables.contains(&t())), "{sql}");
        }
    }

    #[test]
    fn what_only_names_a_table_leaves_it_alone() {
        for sql in [
            "CREATE TABLE u LIKE t",
            "CREATE OR REPLACE TABLE u LIKE t",
            "DROP TABLE e.t",
            "DROP TEMPORARY TABLE t",
            "ALTER TABLE u DROP t, RENAME COLUMN a TO t",
            "CREATE TRIGGER r BEFORE DELETE ON t FOR EACH ROW DELETE FROM t",
        ] {
            let effect = effect(sql);
            assert!(
                effect == Effect::Nothing || matches!(effect, Effect::Replaces(own) if !own.contains(&t())),
                "{sql}"
            );
        }
    }
}
