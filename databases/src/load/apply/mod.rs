//! `write: apply`: brings tables to the state that changes describe.
//!
//! The changes of all tables are taken in log order, in runs that are collapsed by key and sent as sets. A set that
//! the database refuses is tried again in shorter runs, down to single changes, which is how the source had them.

mod careful;
mod send;
mod set;
mod shapes;
mod stream;
mod superseded;

use std::cell::Cell;

use rowpump_connector::{Apply, Fault, FaultCode, TransactionPlan};
use rowpump_job::{Error, Result, Type};

use self::send::Sender;
use self::set::Set;
use self::shapes::Shapes;
use self::stream::{Change, Row, Stream, gather};
use super::order::Relations;
use super::target::Target;
use crate::column::{Column, Filling, Kind};
use crate::session::{Failure, Session};

/// With fewer changes, looking ahead for those that are superseded takes longer than it saves.
const LEAST_TO_LOOK_AHEAD: u64 = 1 << 16;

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
    /// Cleared once an insert has been refused, since its row may have been there.
    trusts_inserts: Cell<bool>,
}

struct Applier<'a, 'b> {
    session: &'a mut dyn Session,
    relations: &'a Relations,
    apply: Apply<'b>,
    shapes: Shapes,
}

pub fn apply(
    session: &mut dyn Session,
    plan: &TransactionPlan,
    targets: &[Target],
    relations: &Relations,
    apply: Apply,
) -> Result<()> {
    let feeds = feeds(session, plan, targets, relations, &apply.destinations)?;
    let mut applier = Applier { session, relations, shapes: Shapes::new(&feeds), apply };
    if applier.apply.count >= LEAST_TO_LOOK_AHEAD && applier.try_survivors(&feeds)? {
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
            trusts_inserts: (is_guarded && session.takes_bulk(&table)?).into(),
            key_target,
        });
    }
    Ok(feeds)
}

impl Applier<'_, '_> {
    /// Sends only what the last changes leave. Returns whether that went without a fault; if not, it is undone.
    fn try_survivors<'c>(&mut self, feeds: &'c [Feed<'c>]) -> Result<bool>
    where
        Self: 'c,
    {
        let superseded = superseded::find(Stream::open(feeds, &self.apply)?, self.apply.memory)?;
        if superseded.count_set_bits() == 0 {
            return Ok(false);
        }
        let [set, release, undo] = self.session.dialect().savepoint;
        self.session.run(set)?;
        let (mut stream, mut is_superseded) = (Stream::open(feeds, &self.apply)?, superseded.iter());
        while let window @ [_, ..] = &self.window(&mut stream, || is_superseded.next() == Some(false))?[..] {
            let mut rest = window;
            while let Some(first) = rest.first() {
                if first.is_truncate() {
                    rest = &rest[self.truncate(rest)?..];
                    continue;
                }
                let set = Set::of(rest.iter(), &mut self.shapes)?;
                let mut sender = self.sender();
                match sender.prepare(&set).map_err(Failure::from).and_then(|()| sender.send(&set)) {
                    Ok(()) if sender.ignored.is_empty() => rest = &rest[set.count..],
                    Err(Failure::Other(error)) => return Err(error),
                    _ => {
                        self.shapes.forget_temporaries();
                        return Ok([undo, release]
                            .into_iter()
                            .try_for_each(|sql| self.session.run(sql))
                            .map(|()| false)?);
                    }
                }
            }
        }
        Ok(self.session.run(release).map(|()| true)?)
    }

    /// As many of the next changes as can be held, but for those that are not wanted.
    fn window<'c>(&self, stream: &mut Stream<'c>, mut is_wanted: impl FnMut() -> bool) -> Result<Vec<Change<'c>>> {
        const MOST_BYTES: usize = 64 << 20;
        let (mut window, mut bytes) = (Vec::new(), 0);
        while (window.is_empty() || bytes < self.apply.memory.min(MOST_BYTES))
            && let Some(change) = stream.next()?
        {
            // The others' batches are held too, from the first that is wanted on.
            window.extend(is_wanted().then_some(change));
            bytes += window.last().map_or(0, |last: &Change| last.row.bytes());
        }
        Ok(window)
    }

    fn sender<'c, 'd>(&mut self) -> Sender<'_, 'c, 'd> {
        let (session, shapes, ignores) = (&mut *self.session, &mut self.shapes, self.apply.ignores);
        Sender { session, shapes, ignores, ignored: Vec::new(), misfit: None }
    }

    /// Sends a set under a savepoint. Returns why, if it has been refused and undone.
    fn try_set(&mut self, set: &Set) -> Result<Option<Fault>> {
        let mut sender = self.sender();
        let [save, release, undo] = sender.session.dialect().savepoint;
        sender.prepare(set)?;
        sender.session.run(save)?;
        let (refusal, faults) = match sender.send(set) {
            Ok(()) => (None, sender.ignored),
            Err(Failure::Other(error)) => return Err(error),
            Err(Failure::Refused { message, column }) => {
                sender.session.run(undo).map_err(|failure| Error::from(failure).within(&message))?;
                (sender.misfit.or(Some(Fault { row: 0, code: FaultCode::Refused, column, message })), Vec::new())
            }
        };
        self.session.run(release)?;
        self.report(faults).map(|()| refusal)
    }

    /// Carries out the truncates that the changes begin with, and returns how many those are.
    fn truncate(&mut self, changes: &[Change]) -> Result<usize> {
        let truncates = changes.iter().take_while(|change| change.is_truncate());
        let destinations: Vec<usize> = truncates.map(|change| change.row.feed().destination).collect();
        self.relations.clear(self.session, |destination| destinations.contains(&destination))?;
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
