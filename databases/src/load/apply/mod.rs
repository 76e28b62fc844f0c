//! `write: apply`: brings tables to the state that changes describe.
//!
//! The changes of all tables are taken in log order, in runs that are collapsed by key and sent as sets. A set that
//! the database refuses is tried again in shorter runs, down to single changes, which is how the source had them.

mod careful;
mod commands;
mod quick;
mod set;
mod shapes;
mod stream;
mod superseded;

use rowpump_connector::{Apply, Fault, FaultCode, TransactionPlan};
use rowpump_job::{Error, Result, Type};

use self::commands::Commands;
use self::set::Set;
use self::shapes::Shapes;
use self::stream::{Change, Row, gather};
use super::order::Relations;
use super::target::Target;
use crate::column::{Column, Filling, Kind};
use crate::session::{Failure, Session};

/// With fewer changes, the quick way takes longer than it saves.
const LEAST_FOR_QUICK: u64 = 1 << 16;

/// One destination's way into its table.
pub struct Feed<'a> {
    /// Its place among the feeds, and among the transaction's destinations.
    number: usize,
    destination: usize,
    /// Is the same for the feeds of one table, and lower for a parent than for its children.
    rank: usize,
    target: &'a Target,
    key_target: Target,
    /// Quoted.
    table: String,
    /// For the messages of errors.
    context: String,
    has_children: bool,
    /// Whether keys that differ are sure to differ to the database.
    has_exact_key: bool,
    /// Whether its key cannot be updated, so that a row can only be deleted and inserted again.
    has_fixed_key: bool,
    /// Whether it writes every column that its table's other feeds do.
    covers_others: bool,
    /// Whether its table refuses a row that is there already, or has no key.
    is_guarded: bool,
    refers_to_itself: bool,
}

struct Applier<'a, 'b> {
    session: &'a mut dyn Session,
    relations: &'a Relations,
    apply: Apply<'b>,
    shapes: Shapes,
    has_written: bool,
}

pub fn apply(
    session: &mut dyn Session,
    plan: &TransactionPlan,
    targets: &[Target],
    relations: &Relations,
    apply: Apply,
) -> Result<()> {
    let feeds = feeds(session, plan, targets, relations, &apply.destinations)?;
    let mut applier = Applier { session, relations, shapes: Shapes::new(&feeds), apply, has_written: false };
    let count: u64 = feeds.iter().map(|feed| (applier.apply.count)(feed.destination)).sum();
    if count >= LEAST_FOR_QUICK && quick::try_all(&mut applier, &feeds)? {
        return Ok(());
    }
    careful::apply(&mut applier, &feeds)
}

/// By rank.
fn feeds<'a>(
    session: &mut dyn Session,
    plan: &TransactionPlan,
    targets: &'a [Target],
    relations: &Relations,
    destinations: &[usize],
) -> Result<Vec<Feed<'a>>> {
    let (mut order, mut feeds) = (relations.order().0, Vec::new());
    order.retain(|own| destinations.contains(own));
    let rank_of =
        |destination: usize| order.iter().position(|&other| targets[other].table() == targets[destination].table());
    let mut ranked: Vec<(usize, usize)> = order.iter().filter_map(|&own| Some((rank_of(own)?, own))).collect();
    ranked.sort_unstable();
    for &(rank, destination) in &ranked {
        let (target, context) =
            (&targets[destination], format!("destination `{}`", plan.destinations[destination].name));
        let (table, key_target) = (target.table().cloned().unwrap_or_default(), target.narrowed(target.keys()));
        let mut others = ranked.iter().filter(|&&(own, _)| own == rank).map(|&(_, other)| &targets[other]);
        if others.clone().any(|other| !other.keys().iter().map(|&key| &other.columns[key]).eq(&key_target.columns)) {
            return Err(
                Error::invalid(format!("the destinations that write `{table}` need the same `keys`")).within(context)
            );
        }
        let is_exact = |key: &Column| key.kind.is_whole_number() || key.kind == Kind::Plain(Type::Uuid);
        let identities = key_target.columns.iter().filter(|key| key.filling == Filling::Identity);
        let movable = identities.map(|key| session.updates_identity(&table, key));
        let has_fixed_key = movable.collect::<Result<Vec<_>>>()?.contains(&false);
        let is_guarded = target.has_primary_key || target.keys().is_empty();
        feeds.push(Feed {
            number: feeds.len(),
            destination,
            rank,
            target,
            table: session.dialect().table(&table),
            context,
            has_children: relations.has_children(destination),
            has_exact_key: key_target.columns.iter().all(is_exact),
            has_fixed_key,
            covers_others: others.all(|other| other.columns.iter().all(|column| target.columns.contains(column))),
            is_guarded: is_guarded && session.takes_bulk(&table)?,
            refers_to_itself: relations.refers_to_itself(destination),
            key_target,
        });
    }
    Ok(feeds)
}

impl Applier<'_, '_> {
    /// Sends a set under a savepoint. Returns why, if it has been refused and undone.
    fn try_set(&mut self, set: &Set) -> Result<Option<Fault>> {
        let (commands, [save, release, undo]) = (Commands::of(set, &self.shapes)?, self.session.dialect().savepoint);
        if let Some(misfit) = commands.misfit(self.apply.ignores) {
            return Ok(Some(misfit.clone()));
        }
        commands.all.iter().try_for_each(|command| command.prepare(self.session).map(drop))?;
        self.session.run(save)?;
        self.has_written = true;
        let (refusal, ignored) = match commands.all.iter().try_for_each(|command| command.run(self.session)) {
            Ok(()) => (None, commands.faults),
            Err(Failure::Other(error)) => return Err(error),
            Err(Failure::Refused { message, column }) => {
                self.session.run(undo).map_err(|failure| Error::from(failure).within(&message))?;
                (Some(Fault { row: 0, code: FaultCode::Refused, column, message }), Vec::new())
            }
        };
        self.session.run(release)?;
        self.report(ignored).map(|()| refusal)
    }

    /// Carries out the truncates that the changes begin with, and returns how many those are.
    fn truncate(&mut self, changes: &[Change]) -> Result<usize> {
        let truncates = changes.iter().take_while(|change| change.is_truncate());
        let destinations: Vec<usize> = truncates.map(|change| change.row.feed().destination).collect();
        self.relations.clear(self.session, |destination| destinations.contains(&destination), self.has_written)?;
        Ok(destinations.len())
    }

    fn report(&mut self, mut faults: Vec<(&Row, Fault)>) -> Result<()> {
        faults.sort_by_key(|(row, _)| row.feed().number);
        for of_feed in faults.chunk_by(|(left, _), (right, _)| left.feed().number == right.feed().number) {
            let (rows, first): (Vec<&Row>, _) = (of_feed.iter().map(|&(row, _)| row).collect(), &of_feed[0].0.batch);
            let whole = gather(&rows, &(0..first.rows.num_columns()).collect::<Vec<_>>())?;
            let faults = of_feed.iter().enumerate().map(|(row, (_, fault))| Fault { row, ..fault.clone() });
            (self.apply.on_faults)(first.feed.destination, &whole, faults.collect())?;
        }
        Ok(())
    }
}
