//! Writing all of a job's destinations in one database, in one transaction.

mod apply;
mod conform;
mod lanes;
pub mod ledger;
mod order;
mod shadow;
mod target;
mod writer;

use std::sync::Mutex;

use arrow::datatypes::SchemaRef;
use rowpump_connector::{self as connector, Apply, Bookmark, Load, Storage, TransactionPlan};
use rowpump_job::{DatabaseDestination, Error, Expression, Result, TableName, WriteMode};

use self::order::Relations;
use self::shadow::Shadow;
pub use self::shadow::prefix as shadow_prefix;
use self::target::Target;
use crate::column::Table;
use crate::endpoint::Endpoint;
use crate::session::Session;
use crate::{Databases, lock, sqlite, tables, user_sql};

pub struct Transaction {
    order: Vec<usize>,
    can_stream: bool,
    open: Mutex<Open>,
}

struct Open {
    session: Box<dyn Session>,
    plan: TransactionPlan,
    /// One for each destination, once it has started.
    targets: Vec<Target>,
    shadows: Vec<Shadow>,
    /// Those that rolling back would leave behind.
    created: Vec<TableName>,
    stage: Stage,
}

#[derive(PartialEq)]
enum Stage {
    Connected,
    Loading,
    Finished,
    /// Or failed.
    Ended,
}

pub fn examine(
    mut session: Option<&mut dyn Session>,
    destination: &DatabaseDestination,
    schema: &SchemaRef,
) -> Result<Storage> {
    let dialect = session.as_ref().map_or(&sqlite::DIALECT, |session| session.dialect());
    let mut scripts = destination.before_sql.iter().chain(&destination.after_sql);
    scripts.try_for_each(|script| user_sql::check_stays_in_transaction(script, dialect))?;
    let found = session.as_mut().zip(destination.table()).map(|(session, (name, _))| tables::find(*session, name));
    let mut table = found.transpose()?.flatten();
    table.iter_mut().for_each(|table| table.columns.extend(target::additions(destination, schema, table, dialect)));
    session.as_mut().zip(table.as_ref()).map(|(session, table)| session.check_destination(&table.name)).transpose()?;
    let (text_columns, json_columns) = match Target::new(destination, schema, table.as_ref(), dialect) {
        // The table may be another by the time that the rows come.
        Err(_) if table.is_some() && !destination.before_sql.is_empty() => Default::default(),
        target => target.map(|target| (target.text_columns(), target.json_columns(schema)))?,
    };
    Ok(Storage { database: dialect.name.into(), text_columns, json_columns })
}

pub fn fitting(
    endpoint: &Endpoint,
    destination: &DatabaseDestination,
    schema: &SchemaRef,
) -> Result<Option<connector::Fitting>> {
    let Some((mut session, (name, _))) = endpoint.connect_if_present()?.zip(destination.table()) else {
        return Ok(None);
    };
    let table = tables::find(session.as_mut(), name)?;
    // Rows that do not fit have been refused by `examine`, unless `before_sql` may yet change the table.
    let target = table.and_then(|table| Target::new(destination, schema, Some(&table), session.dialect()).ok());
    Ok(target.map(|target| Box::new(move |rows: &_| target.conform(rows)) as _))
}

/// A session that has ended the job's other writers there. `None` if there is no database yet.
pub fn take_over(endpoint: &Endpoint, job: &str) -> Result<Option<Box<dyn Session>>> {
    let tagged = |mut session: Box<dyn Session>| session.take_over(&endpoint.tag("writes", job)).map(|()| session);
    endpoint.connect_if_present()?.map(tagged).transpose()
}

impl Transaction {
    /// Takes no lock until there are rows.
    pub fn begin(databases: &Databases, plan: TransactionPlan) -> Result<Self> {
        let first = plan.destinations.first().ok_or_else(|| Error::internal("a transaction has no destination"))?;
        let endpoint = databases.endpoint(&first.destination.connection)?;
        let mut session = endpoint.connect_or_create()?;
        session.take_over(&endpoint.tag("writes", &plan.job))?;
        let tables = plan.destinations.iter().map(|intake| {
            intake
                .destination
                .table()
                .map(|(name, _)| Ok(tables::find(session.as_mut(), name)?.map(|table| table.name)))
                .transpose()
        });
        let tables: Vec<Option<Option<TableName>>> = tables.collect::<Result<_>>()?;
        // A table that is made for good must wait for the last word on its types.
        let must_wait = session.dialect().traits.ddl_commits && tables.contains(&Some(None));
        let relations = Relations::among(session.as_mut(), tables.into_iter().map(Option::flatten).collect())?;
        // Changes wait for each other, across tables too.
        let applies = plan.destinations.iter().any(|intake| intake.destination.applies());
        let open = Open {
            session,
            plan,
            targets: Vec::new(),
            shadows: Vec::new(),
            created: Vec::new(),
            stage: Stage::Connected,
        };
        Ok(Self {
            order: relations.order().0,
            can_stream: !must_wait && !applies && !relations.has_self_reference(),
            open: open.into(),
        })
    }

    /// Whatever fails leaves the transaction fit only to be dropped.
    fn advance(&self, to: Stage, work: impl FnOnce(&mut Open) -> Result<()>) -> Result<()> {
        let mut open = lock(&self.open);
        match (std::mem::replace(&mut open.stage, Stage::Ended), &to) {
            (Stage::Connected, Stage::Loading | Stage::Finished) => open.start()?,
            (Stage::Loading, Stage::Loading | Stage::Finished) | (Stage::Finished, Stage::Ended) => {}
            _ => return Err(Error::passing("the transaction has ended")),
        }
        work(&mut open).map(|()| open.stage = to)
    }
}

impl connector::Transaction for Transaction {
    fn can_stream(&self) -> bool {
        self.can_stream
    }

    fn order(&self) -> Vec<usize> {
        self.order.clone()
    }

    fn load(&self, load: Load) -> Result<()> {
        self.advance(Stage::Loading, |Open { session, plan, targets, shadows, .. }| {
            let (place, shadow) =
                (load.destination, shadows.iter_mut().find(|shadow| shadow.destination == load.destination));
            let sessions = shadow.map_or(std::slice::from_mut(session), |shadow| &mut shadow.sessions);
            lanes::load(sessions, &targets[place], load, &format!("destination `{}`", plan.destinations[place].name))
        })
    }

    fn apply(&self, apply: Apply) -> Result<()> {
        self.advance(Stage::Loading, |open| {
            let relations = open.relations()?;
            apply::apply(open.session.as_mut(), &open.plan, &open.targets, &relations, apply)
        })
    }

    fn finish(&self, bookmarks: &[(usize, Bookmark)]) -> Result<()> {
        self.advance(Stage::Finished, |open| open.finish(bookmarks))
    }

    fn commit(&self) -> Result<()> {
        self.advance(Stage::Ended, |open| {
            // A commit whose reply is lost may have filled them.
            open.created.clear();
            // SQLite keeps a transaction that it will not commit open, with its lock.
            Ok(open.session.run("COMMIT").inspect_err(|_| drop(open.session.run("ROLLBACK")))?)
        })
    }
}

impl Open {
    fn start(&mut self) -> Result<()> {
        let dialect = self.session.dialect();
        if dialect.traits.has_one_writer {
            self.session.run(dialect.begin)?;
        }
        // Outside the transaction if that can be, or two jobs' first runs would wait for each other.
        ledger::prepare(self.session.as_mut(), &self.plan)?;
        if dialect.traits.ddl_commits {
            self.find_targets()?;
        }
        if !dialect.traits.has_one_writer {
            self.session.run(dialect.begin)?;
        }
        ledger::mark(self.session.as_mut(), &self.plan)?;
        self.run_scripts("before_sql", |destination| &destination.before_sql)?;
        if !dialect.traits.ddl_commits {
            self.find_targets()?;
        }
        let relations = self.relations()?;
        let replaces = |place: usize| {
            self.plan.destinations[place].destination.table().is_some_and(|(_, write)| write == WriteMode::Replace)
                && self.shadows.iter().all(|shadow| shadow.destination != place)
        };
        relations.clear(self.session.as_mut(), replaces, false)?;
        let is_plain = |own: &DatabaseDestination| {
            own.table().is_some() && !own.applies() && own.before_sql.is_empty() && own.after_sql.is_empty()
        };
        // A constraint that waits for the commit could not say which row it refuses.
        if relations.order().1
            && !relations.has_self_reference()
            && self.plan.destinations.iter().all(|intake| is_plain(&intake.destination))
        {
            self.session.check_at_once()?;
        }
        for (place, target) in self.targets.iter_mut().enumerate() {
            if self.plan.destinations[place].destination.applies() {
                continue;
            }
            target.prepare(self.session.as_mut(), place, relations.refers_to_itself(place))?;
        }
        Ok(())
    }

    fn relations(&mut self) -> Result<Relations> {
        Relations::among(self.session.as_mut(), self.targets.iter().map(|target| target.table().cloned()).collect())
    }

    fn find_targets(&mut self) -> Result<()> {
        for place in 0..self.plan.destinations.len() {
            let target = self.find_target(place);
            self.targets.push(
                target
                    .map_err(|error| error.within(format!("destination `{}`", self.plan.destinations[place].name)))?,
            );
        }
        Ok(())
    }

    fn find_target(&mut self, place: usize) -> Result<Target> {
        let (session, intake) = (self.session.as_mut(), &self.plan.destinations[place]);
        let (dialect, destination, schema) = (session.dialect(), &intake.destination, &intake.schema);
        let Some((name, _)) = destination.table() else { return Target::new(destination, schema, None, dialect) };
        // Two names that differ only in case are two tables.
        let mut names = self.plan.destinations.iter().filter_map(|other| other.destination.table());
        let is_own =
            |found: &Table| found.name.name == name.name || !names.any(|(other, _)| other.name == found.name.name);
        let mut table = tables::find(session, name)?.filter(is_own);
        table.iter().try_for_each(|table| session.check_destination(&table.name))?;
        if let Some(found) = &mut table
            && let added @ [_, ..] = &target::additions(destination, schema, found, dialect)[..]
        {
            added.iter().try_for_each(|column| tables::add_column(session, &found.name, column))?;
            *found = tables::require(session, &found.name)?;
        }
        if let Some((shadow, made)) = Shadow::make(session, &self.plan, place, table.as_ref())? {
            self.shadows.push(shadow);
            table = Some(made);
        } else if table.is_none() && !schema.fields().is_empty() {
            let (name, (columns, key)) =
                (tables::place_for(session, name)?, target::new_table(destination, schema, dialect)?);
            table = Some(tables::create(session, &name, &columns, &key, true)?);
            self.created.extend(dialect.traits.ddl_commits.then_some(name));
        }
        Target::new(destination, schema, table.as_ref(), dialect)
    }

    /// The same script of several destinations, as `tables` makes them, runs once.
    fn run_scripts(&mut self, key: &str, of: fn(&DatabaseDestination) -> &Vec<Expression>) -> Result<()> {
        let (dialect, mut done) = (self.session.dialect(), Vec::new());
        for (intake, script) in self
            .plan
            .destinations
            .iter()
            .flat_map(|intake| of(&intake.destination).iter().map(move |script| (intake, script)))
        {
            if done.contains(&script.at) {
                continue;
            }
            done.push(script.at);
            user_sql::check_stays_in_transaction(script, dialect)?;
            let sql = user_sql::with_params(script, &intake.destination.params, dialect)?;
            // Letting go of the savepoint fails if a procedure has ended the transaction.
            let [set, release, _] = dialect.savepoint;
            let context = format!("destination `{}`, `{key}`", intake.name);
            [set, &sql]
                .into_iter()
                .try_for_each(|sql| self.session.run(sql))
                .map_err(|failure| Error::from(failure).within(&context))?;
            let ended = "it has ended the job's transaction, so what was done up to there may have been committed";
            self.session.run(release).map_err(|failure| Error::from(failure).within(ended).within(&context))?;
        }
        Ok(())
    }

    fn finish(&mut self, bookmarks: &[(usize, Bookmark)]) -> Result<()> {
        std::mem::take(&mut self.shadows).into_iter().try_for_each(|shadow| shadow.swap(self.session.as_mut()))?;
        self.targets.iter().try_for_each(|target| target.advance_identities(self.session.as_mut()))?;
        self.run_scripts("after_sql", |destination| &destination.after_sql)?;
        for (keeper, bookmark) in bookmarks {
            ledger::store(self.session.as_mut(), &self.plan.destinations[*keeper].destination, bookmark)?;
        }
        Ok(self.session.check_at_once()?)
    }
}

/// Closing the session would roll back too, but would leave those tables.
impl Drop for Open {
    fn drop(&mut self) {
        let dialect = self.session.dialect();
        if !self.created.is_empty() && self.session.run("ROLLBACK").is_ok() {
            for table in self
                .created
                .iter()
                .filter(|table| order::has_rows(self.session.as_mut(), table) == Ok(false))
                .collect::<Vec<_>>()
            {
                self.session.run(&format!("DROP TABLE {}", dialect.table(table))).ok();
            }
        }
    }
}
