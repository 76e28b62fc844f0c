//! The units that act on a destination's staging.

use rowpump_connector::{Piece, Reach, schema};
use rowpump_job::{Error, Job, Result, crash_point};
use rowpump_proto::commit::Step;
use rowpump_proto::{self as proto, Commit, Delivery, JobSpec, Move, Receipt, Storage};

use super::numbered;
use crate::{Courier, Engine};

pub fn piece(piece: &proto::Piece) -> Piece {
    Piece { name: piece.name.clone(), bytes: piece.bytes, rows: piece.rows }
}

impl Engine {
    pub(super) fn commit(&self, job: &Job, spec: &JobSpec, commit: &Commit) -> Result<Receipt> {
        let destination = numbered(&job.destinations, commit.destination)?;
        let staging = spec.staging(commit.destination);
        let pieces: Vec<Piece> = commit.pieces.iter().map(piece).collect();
        let mut receipt = Receipt::default();
        if commit.step() == Step::Close {
            self.tables.forget(&staging);
        }
        let mut act = || {
            let target = self.registry.destination(&destination.kind)?.target()?;
            match commit.step() {
                Step::Open => {
                    if let Some(database) = destination.database() {
                        let found = self.registry.databases()?.examine(database, &schema::decode(&commit.schema)?)?;
                        receipt.storage = Some(Storage {
                            database: found.database,
                            text_columns: found.text_columns,
                            json_columns: found.json_columns,
                        });
                    }
                    receipt.is_private = target.open(&staging)? == Reach::Private;
                    receipt.replaces = target.replaces().unwrap_or_default();
                }
                Step::Prepare => {
                    receipt.prepared = target.prepare(&staging, &schema::decode(&commit.schema)?, &pieces)?
                }
                Step::Publish => target.publish(&staging, &commit.prepared)?,
                Step::Close => target.close(&staging, &pieces)?,
            }
            Ok(())
        };
        let step = commit.step().as_str_name().to_lowercase();
        crash_point(&format!("before-{step}"));
        act().map_err(|error: Error| error.within(format!("destination `{}`", destination.name)))?;
        crash_point(&format!("after-{step}"));
        Ok(receipt)
    }

    pub(super) fn move_part(&self, spec: &JobSpec, attempt: &str, order: &Move) -> Result<Receipt> {
        let part = order.part.as_ref().ok_or_else(|| Error::internal("a move has no part"))?;
        let mut bytes = self.registry.outputs.fetch(&spec.staging(part.destination), &piece(part), 0..part.bytes)?;
        let name = format!("{}{attempt}", Piece::MOVED);
        let delivery =
            Delivery { job: Some(spec.clone()), destination: part.destination, piece: name.clone(), is_final: true };
        let mut stage = self.courier()?.stage_at(&order.receiver, delivery)?;
        std::io::copy(&mut bytes, &mut stage)?;
        if stage.finish()? != part.bytes {
            return Err(Error::internal("a part changed size on its way"));
        }
        Ok(Receipt { pieces: vec![proto::Piece { name, ..part.clone() }], ..Receipt::default() })
    }

    pub(super) fn courier(&self) -> Result<&dyn Courier> {
        self.courier.as_deref().ok_or_else(|| Error::internal("there are no other workers to send to"))
    }
}
