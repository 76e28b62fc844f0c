//! A family's sources, with the snapshots and the positions that they start from.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{Fields, Schema, SchemaRef};
use rowpump_connector::{Bookmark, Outset, Source, schema};
use rowpump_job::{Family, Incremental, Job, Result};
use rowpump_proto::Layout;

use crate::Engine;
use crate::exchange::Unshared;

/// By [`snapshot_number`](rowpump_job::Source::snapshot_number).
pub type Snapshots = BTreeMap<u32, String>;

impl Engine {
    /// `bookmarks` are a layout's. Nothing is opened until a source is asked for something.
    pub(super) fn open_sources(
        &self,
        job: &Job,
        family: &Family,
        snapshots: &Snapshots,
        bookmarks: &BTreeMap<u32, u64>,
    ) -> Result<Vec<Box<dyn Source>>> {
        let wants_small_splits = self.links.is_none() && self.wants_small_pieces(job, family);
        let sources = family.sources().into_iter().zip(0..).map(|((_, source), index)| {
            let snapshot = source.snapshot_number().and_then(|number| snapshots.get(&number)).cloned();
            let position = source.incremental.as_ref().map(|Incremental { key, keeper, .. }| {
                let (registry, key, keeper) =
                    (self.registry.clone(), key.clone(), job.destinations[*keeper].kind.clone());
                let expected = bookmarks.get(&index).copied();
                Arc::new(move || match registry.bookmark(&keeper, &key)? {
                    found if found.as_ref().map(|found| found.number) != expected => Err(Bookmark::overtaken()),
                    found => Ok(found.map(|found| found.position).filter(|position| !position.is_empty())),
                }) as _
            });
            let opened = self.registry.source(source, &Outset { snapshot, position, wants_small_splits })?;
            Ok(if family.exchange.is_some() { Box::new(Unshared(opened)) } else { opened })
        });
        sources.collect()
    }

    fn wants_small_pieces(&self, job: &Job, family: &Family) -> bool {
        let is_for_rows = |&&index: &&usize| !job.takes_rejects(index) && Some(index) != family.exchange;
        family.destinations.iter().filter(is_for_rows).all(|&index| {
            self.registry.destination(&job.destinations[index].kind).is_ok_and(|own| own.wants_small_pieces())
        })
    }

    /// For a layout: the numbers of those that the family's keepers have now.
    pub(super) fn bookmarks(&self, job: &Job, family: &Family) -> Result<BTreeMap<u32, u64>> {
        let incrementals = family
            .sources()
            .into_iter()
            .zip(0..)
            .filter_map(|((_, source), index)| Some((index, source.incremental.as_ref()?)));
        let number = |(index, own): (u32, &Incremental)| {
            let found = self.registry.bookmark(&job.destinations[own.keeper].kind, &own.key);
            found.map(|found| Some((index, found?.number))).transpose()
        };
        incrementals.filter_map(number).collect()
    }
}

pub fn schemas(family: &Family, sources: &[Box<dyn Source>], layout: &Layout) -> Result<Vec<SchemaRef>> {
    let described = sources.iter().zip(&layout.sources).zip(family.sources()).map(|((source, layout), (_, spec))| {
        let columns = source.schema(layout)?;
        let plain = || columns.fields().iter().map(|field| schema::without_database_notes(field)).collect::<Fields>();
        Ok(spec
            .files()
            .map_or(columns.clone(), |_| Arc::new(Schema::new_with_metadata(plain(), columns.metadata().clone()))))
    });
    described.collect()
}
