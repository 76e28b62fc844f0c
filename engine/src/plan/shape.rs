//! Where a rowset's rows lie in its parent's, in the source and in the destination.

use std::sync::Arc;

use arrow::datatypes::{Field, Fields, Schema, SchemaRef};
use rowpump_connector::schema;
use rowpump_job::{Family, Result, RowsetPath, Set, find_column};

use super::{Action, SetPlan};
use crate::join::Carried;
use crate::rows::{chapter_field, chapter_fields};

pub struct Shape {
    /// Its columns as its source has them, chapters too.
    pub stored: SchemaRef,
    /// The positions of those that are not chapters.
    pub own: Vec<usize>,
    /// The column of its parent's rows that holds its rows. Unset if they come by themselves.
    pub column: Option<usize>,
    /// Set if its rows come through a join.
    pub carried: Option<Carried>,
    /// The file that its rows are from unless they say otherwise, as messages show it.
    pub usual_file: String,
}

/// The chapters of a tree's files, in the order of a recursive descent.
pub fn chapters(family: &Family, sources: &[SchemaRef]) -> Vec<RowsetPath> {
    fn descend(path: &RowsetPath, fields: &Fields, found: &mut Vec<RowsetPath>) {
        for (field, columns) in fields.iter().filter_map(|field| Some((field, chapter_fields(field)?))) {
            let path = [&path[..], std::slice::from_ref(field.name())].concat();
            found.push(path.clone());
            descend(&path, columns, found);
        }
    }
    let mut found = Vec::new();
    for ((set, source), columns) in family.sources().into_iter().zip(sources) {
        if let Some(rowset) = family.sets[set].rowset.as_ref().filter(|_| !source.is_reference) {
            descend(&rowset.path, columns.fields(), &mut found);
        }
    }
    found
}

impl Shape {
    pub(super) fn of(set: &Set, sources: &[SchemaRef], earlier: &[SetPlan]) -> Self {
        let chapter = set.rowset.as_ref().filter(|rowset| !rowset.has_source).and_then(|rowset| {
            let (position, field) = earlier[rowset.parent?].shape.stored.column_with_name(&rowset.name)?;
            Some((position, schema::nullable(&Schema::new(chapter_fields(field)?.clone()))))
        });
        let (column, stored) = chapter.unzip();
        let stored = stored.or(sources.first().cloned()).unwrap_or_else(|| Arc::new(Schema::empty()));
        let own = (0..stored.fields().len()).filter(|&position| chapter_fields(stored.field(position)).is_none());
        let file = set
            .sources
            .first()
            .map(|source| source.file.path.strip_prefix(&source.file.base).unwrap_or(&source.file.path));
        let usual_file = file.map(|file| file.display().to_string()).unwrap_or_default();
        Self { own: own.collect(), stored, column, carried: None, usual_file }
    }

    pub fn own_schema(&self) -> SchemaRef {
        Arc::new(Schema::new(
            self.own.iter().map(|&position| self.stored.fields()[position].clone()).collect::<Fields>(),
        ))
    }
}

/// Adds to what each set writes to the job's own `destination`: keys from its parent, and then its chapters.
pub fn fit_together(family: &Family, sets: &mut [SetPlan]) -> Result<()> {
    (0..sets.len()).try_for_each(|set| give_keys(sets, set))?;
    (0..sets.len()).rev().try_for_each(|set| give_chapters(family, sets, set))
}

fn give_keys(sets: &mut [SetPlan], set: usize) -> Result<()> {
    let Some(rowset) = &sets[set].set.rowset else { return Ok(()) };
    let (Some(placing), Some(parent)) = (&rowset.placing, rowset.parent.and_then(|parent| sets[parent].placed()))
    else {
        return Ok(());
    };
    let parent = parent.schema.clone();
    let Some(Action::Write(write)) = sets[set].actions.last_mut() else { return Ok(()) };
    let mut fields = write.schema.fields().to_vec();
    for (theirs, own) in &placing.relate {
        let position = find_column(&theirs.text, &schema::names(&parent))
            .map_err(|message| theirs.at.problem(format!("in what the parent's set writes, {message}")))?;
        if find_column(&own.text, &schema::names(&write.schema)).is_err() {
            fields.push(Field::clone(parent.field(position)).with_name(&own.text).into());
            write.keys.push(position);
        }
    }
    write.schema = Arc::new(Schema::new(fields));
    write.without_chapters = write.schema.clone();
    Ok(())
}

/// A chapter stands before the first of the columns that followed it in the source and are still there.
fn give_chapters(family: &Family, sets: &mut [SetPlan], set: usize) -> Result<()> {
    let Some(write) = sets[set].placed() else { return Ok(()) };
    let (stored, own) = (&sets[set].shape.stored, write.schema.clone());
    let mut nested = Vec::new();
    for (child, rowset) in family.children(set) {
        let (Some(placing), Some(written)) = (&rowset.placing, sets[child].placed()) else { continue };
        let mut followers = stored.fields().iter().skip(sets[child].shape.column.unwrap_or(usize::MAX));
        let before = followers.find_map(|field| own.index_of(field.name()).ok()).unwrap_or(own.fields().len());
        nested
            .extend(placing.is_nested.then(|| (before, child, chapter_field(&placing.name, written.schema.fields()))));
    }
    nested.sort_by_key(|&(before, child, _)| (before, child));
    let (mut fields, mut chapters) = (own.fields().to_vec(), Vec::new());
    for (before, child, field) in nested {
        if fields.iter().any(|other| other.name() == field.name()) {
            let at = sets[child].set.steps.last().map(|step| step.component.at).unwrap_or_default();
            let (name, parent) = (field.name(), &sets[set].set.name);
            let advice = "rename that, or give the chapter another `name` under the destination's `children`";
            return Err(at.problem(format!("the rows of `{parent}` already have a column `{name}`; {advice}")).into());
        }
        fields.insert(before + chapters.len(), field);
        chapters.push((before + chapters.len(), child));
    }
    if let Some(Action::Write(write)) = sets[set].actions.last_mut() {
        (write.schema, write.chapters) = (Arc::new(Schema::new(fields)), chapters);
    }
    Ok(())
}
