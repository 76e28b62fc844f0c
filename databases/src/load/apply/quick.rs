//! Many changes, sent in the hope that none is refused: only those that leave a trace, under one savepoint, and with
//! the next set made ready while the database works.

use std::sync::mpsc::{SyncSender, sync_channel};

use rowpump_connector::Apply;
use rowpump_job::{Error, Result};

use super::commands::{Command, Commands};
use super::set::Set;
use super::shapes::Shapes;
use super::stream::Stream;
use super::{Applier, Feed, superseded};
use crate::session::Failure;

/// Returns whether that went without a fault or a truncate. If not, it has been undone.
pub fn try_all<'a, 'b: 'a>(applier: &mut Applier<'_, 'b>, feeds: &'a [Feed<'a>]) -> Result<bool> {
    let Applier { session, apply, shapes, .. } = applier;
    let [save, release, undo] = session.dialect().savepoint;
    session.run(save)?;
    let (outbox, inbox) = sync_channel::<Vec<Command>>(0);
    let (is_whole, sent) = std::thread::scope(|scope| {
        let sender = scope.spawn(|| inbox.into_iter().flatten().try_for_each(|command| command.run(*session)));
        (make_commands(apply, feeds, shapes, outbox), sender.join())
    });
    let is_done = match sent.map_err(|_| Error::internal("sending changes has failed"))? {
        Err(Failure::Other(error)) => return Err(error),
        sent => is_whole? && sent.is_ok(),
    };
    if !is_done {
        shapes.forget_temporaries();
        session.run(undo)?;
    }
    Ok(session.run(release).map(|()| is_done)?)
}

/// Returns whether all the changes have been handed over.
fn make_commands<'a, 'b: 'a>(
    apply: &Apply<'b>,
    feeds: &'a [Feed<'a>],
    shapes: &mut Shapes,
    outbox: SyncSender<Vec<Command>>,
) -> Result<bool> {
    let needed = if apply.are_netted { Vec::new() } else { superseded::needed(feeds, apply)? };
    let mut stream = Stream::open(feeds, apply, needed)?;
    while let window @ [_, ..] = &stream.window(apply.memory)?[..] {
        let mut rest = window;
        while !rest.is_empty() {
            let set = Set::of(rest.iter(), shapes)?;
            let Commands { all, faults } = Commands::of(&set, shapes)?;
            if set.count == 0 || !faults.is_empty() || outbox.send(all).is_err() {
                return Ok(false);
            }
            rest = &rest[set.count..];
        }
    }
    Ok(true)
}
