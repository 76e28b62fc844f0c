//! A batch's way down a tree of rowsets, and back up into nested rows.

use arrow::array::{Array, ArrayRef, BooleanBufferBuilder, RecordBatch};
use arrow::buffer::BooleanBuffer;
use rowpump_connector::schema;
use rowpump_job::{Mode, Result, StepKind};

use super::Stop;
use super::flow::Flow;
use super::level::{Level, Places};
use super::pass::Pass;
use crate::rows::{self, NO_ROW};

/// What the levels above say about each of a level's rows.
pub struct Standing {
    /// Whether it is there at all, and not under a rejected source row or a copy that was passed over.
    pub is_reachable: BooleanBuffer,
    /// Whether this is the first time that it appears.
    pub is_first: BooleanBuffer,
    pub has_copied_parent: BooleanBuffer,
}

impl Standing {
    pub fn of_top(is_reachable: BooleanBuffer) -> Self {
        let all = BooleanBuffer::new_set(is_reachable.len());
        Self { is_reachable, is_first: all.clone(), has_copied_parent: all }
    }
}

/// What a set has written to the job's own `destination`, before it has its chapters.
pub struct Written {
    pub rows: Option<RecordBatch>,
    /// For each of the level's rows, the first that was written for it, or `NO_ROW`.
    pub positions: Vec<u32>,
}

impl Pass<'_, '_> {
    /// Takes a level through its set, and those below through theirs. Returns the rows for its parents' chapters.
    pub fn descend(
        mut self,
        Standing { mut is_reachable, mut is_first, has_copied_parent }: Standing,
    ) -> Result<Option<Flow>, Stop> {
        let (plan, level, count) = (self.plan, self.level, is_reachable.len());
        let mut is_real = BooleanBuffer::new_set(count);
        if let Some(carried) = plan.shape.carried {
            is_first = &is_first & &!&carried.repeats(&level.columns);
            is_real = carried.real_rows(&level.columns);
        }
        let is_flattened = plan.set.rowset.as_ref().is_some_and(|rowset| rowset.mode != Mode::Hierarchical);
        if is_flattened {
            is_reachable = &is_reachable & &is_first;
        }
        let present = &is_reachable & &is_real;
        let taken = if is_flattened { present.clone() } else { &present & &has_copied_parent };
        self.counts().read += present.count_set_bits() as u64;
        self.counts().dropped += (present.count_set_bits() - taken.count_set_bits()) as u64;

        let own: Vec<ArrayRef> = plan.shape.own.iter().map(|&position| level.columns[position].clone()).collect();
        let all = Flow::new(schema::batch(&schema::nullable(&plan.schemas[0]), own, count)?);
        self.send(0, all.choose(all.rows.columns(), &plan.schemas[0], Some(&taken))?)?;
        self.finish()?;

        let copied = if plan.set.steps.is_empty() { taken } else { self.copied_rows(count) };
        let placed = self.placed.first().map(|first| Flow::merge(first.rows.schema_ref(), &self.placed)).transpose()?;
        let written = Written::new(placed.as_ref(), count);
        let mut chapters = Vec::new();
        for (child, rowset) in self.pump.plan.family.children(self.set) {
            let below = &self.pump.plan.sets[child];
            let Some(column) = below.shape.column.map(|position| &level.columns[position]) else { continue };
            if rowset.is_empty {
                let kept = placed.as_ref().filter(|_| rowset.is_nested()).map(|placed| placed.origins.values());
                let kept = kept.map(|rows| rows::take(std::slice::from_ref(column), rows)).transpose()?;
                chapters.extend(kept.into_iter().flatten().map(|column| (child, column)));
                continue;
            }
            let (columns, parents) = rows::open_chapters(column)?;
            let of_parent = |rows: &BooleanBuffer| match rows.count_set_bits() == rows.len() {
                true => BooleanBuffer::new_set(parents.len()),
                false => BooleanBuffer::collect_bool(parents.len(), |row| rows.value(parents[row] as usize)),
            };
            let has_chapter =
                column.nulls().map_or_else(|| is_reachable.clone(), |nulls| nulls.inner() & &is_reachable);
            let standing = Standing {
                is_reachable: of_parent(&has_chapter),
                is_first: of_parent(&is_first),
                has_copied_parent: of_parent(&copied),
            };
            let inner =
                Level { columns, places: Places::Rowset(&below.shape), above: Some((level, parents)), changes: None };
            let mut pass = Pass::new(self.pump, child, &inner);
            pass.parents = Some(&written);
            let items = pass.descend(standing)?;
            if let (true, Some(placed), Some(write)) = (rowset.is_nested(), &placed, below.placed()) {
                let items = items.unwrap_or_else(|| Flow::new(RecordBatch::new_empty(write.schema.clone())));
                chapters.push((child, written.chapters(placed, column, &inner, items, rowset.mode)?));
            }
        }
        let (Some(Flow { rows, origins, choices }), Some(write)) = (placed, plan.placed()) else { return Ok(None) };
        let mut columns = rows.columns().to_vec();
        for &(position, set) in &write.chapters {
            columns.splice(position..position, chapters.extract_if(.., |(of, _)| *of == set).map(|(_, column)| column));
        }
        let rows = schema::batch(&write.schema, columns, origins.len())?;
        if let Some(StepKind::Write(destination)) =
            plan.set.steps.last().map(|step| &step.kind).filter(|_| !write.chapters.is_empty())
        {
            self.pump.writers.write(*destination, &rows)?;
        }
        Ok(Some(Flow { rows, origins, choices }))
    }

    fn copied_rows(&self, count: usize) -> BooleanBuffer {
        let mut copied = BooleanBufferBuilder::new(count);
        copied.append_n(count, false);
        self.copied.iter().flat_map(|origins| origins.values()).for_each(|&row| copied.set_bit(row as usize, true));
        copied.finish()
    }
}

impl Written {
    fn new(placed: Option<&Flow>, count: usize) -> Self {
        let mut positions = vec![NO_ROW; count];
        for (row, &origin) in placed.iter().flat_map(|placed| placed.origins.values().iter().enumerate().rev()) {
            positions[origin as usize] = row as u32;
        }
        Self { rows: placed.map(|placed| placed.rows.clone()), positions }
    }

    /// A column of `items` for the `placed` rows. It is NULL where the source's was.
    fn chapters(&self, placed: &Flow, stored: &ArrayRef, inner: &Level, items: Flow, mode: Mode) -> Result<ArrayRef> {
        let parents = inner.above.as_ref().map_or(&[][..], |(_, parents)| parents);
        let mut counts = vec![0; placed.count()];
        items
            .origins
            .values()
            .iter()
            .for_each(|&item| counts[self.positions[parents[item as usize] as usize] as usize] += 1);
        let origins = placed.origins.values();
        let nulls = stored.nulls().map(|nulls| origins.iter().map(|&origin| nulls.is_valid(origin as usize)).collect());
        let column = rows::chapters(items.rows, counts.into_iter(), nulls)?;
        // Of a parent that its set made several rows from, each has the chapter.
        if mode == Mode::Hierarchical && origins.windows(2).any(|pair| pair[0] == pair[1]) {
            let firsts: Vec<u32> = origins.iter().map(|&origin| self.positions[origin as usize]).collect();
            return Ok(rows::take(&[column], &firsts)?.remove(0));
        }
        Ok(column)
    }
}
