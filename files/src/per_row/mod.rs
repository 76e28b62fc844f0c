//! A destination that writes one file for each row.

mod name;
mod piece;
mod target;

use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use rowpump_connector::values::Renderer;
use rowpump_connector::{Destination, Encoder, Fault, FaultCode, Stage, Target, arrow_failure, schema};
use rowpump_job::{self as job, Error, Name, Result, Type, find_column};

use self::target::FolderTarget;
use crate::store::Store;

pub fn destination(folder: &job::File, columns: &job::FilePerRow, store: Arc<dyn Store>) -> Box<dyn Destination> {
    Box::new(FilePerRow { folder: folder.clone(), columns: columns.clone(), store })
}

struct FilePerRow {
    folder: job::File,
    columns: job::FilePerRow,
    store: Arc<dyn Store>,
}

impl Destination for FilePerRow {
    fn accepts(&self, schema: &SchemaRef) -> Result<()> {
        // A source that may be empty, and is, has no columns.
        if schema.fields().is_empty() {
            return Ok(());
        }
        position(&self.columns.content, schema)?;
        let name = schema.field(position(&self.columns.name, schema)?);
        if is_binary(name) || name.data_type().is_nested() {
            let cause = format!("`{}` is {}, which cannot name a file", name.name(), schema::type_name(name));
            return Err(self.columns.name.at.problem(cause).into());
        }
        Ok(())
    }

    fn writes_text(&self) -> bool {
        true
    }

    fn refusals(&self, rows: &RecordBatch) -> Result<Vec<Fault>> {
        let mut faults = Vec::new();
        for_each_file(&self.columns, rows, |file| {
            faults.extend(file.err());
            Ok(())
        })?;
        Ok(faults)
    }

    fn encoder(&self, _: &SchemaRef, _: usize, stage: Box<dyn Stage>) -> Result<Box<dyn Encoder>> {
        Ok(Box::new(FileEncoder { columns: self.columns.clone(), stage }))
    }

    fn target(&self) -> Result<Box<dyn Target>> {
        Ok(Box::new(FolderTarget::new(&self.folder, self.store.clone())?))
    }
}

struct FileEncoder {
    columns: job::FilePerRow,
    stage: Box<dyn Stage>,
}

impl Encoder for FileEncoder {
    fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        for_each_file(&self.columns, rows, |file| {
            let (name, content) = file.map_err(|fault| Error::data(fault.message))?;
            Ok(piece::write(name, content, &mut self.stage)?)
        })
    }

    fn finish(self: Box<Self>) -> Result<u64> {
        self.stage.finish()
    }
}

fn position(column: &Name, schema: &Schema) -> Result<usize> {
    find_column(&column.text, &schema::names(schema)).map_err(|cause| column.at.problem(cause).into())
}

fn is_binary(field: &Field) -> bool {
    let values = if let DataType::Dictionary(_, values) = field.data_type() { values } else { field.data_type() };
    values.is_binary() && schema::type_of(field) != Some(Type::Uuid)
}

/// Visits each row's name and content, or the reason why it cannot be a file.
fn for_each_file(
    columns: &job::FilePerRow,
    rows: &RecordBatch,
    mut visit: impl FnMut(Result<(&str, &[u8]), Fault>) -> Result<()>,
) -> Result<()> {
    let schema = rows.schema_ref();
    let column = |name| position(name, schema).map(|position| (schema.field(position), rows.column(position)));
    let ((name_field, names), (content_field, contents)) = (column(&columns.name)?, column(&columns.content)?);
    let bytes = is_binary(content_field).then(|| cast(contents, &DataType::LargeBinary));
    let bytes = bytes.transpose().map_err(arrow_failure)?;
    let (names, texts) = (Renderer::new(name_field, names)?, Renderer::new(content_field, contents)?);
    let (mut name, mut text) = (Vec::new(), Vec::new());
    (0..rows.num_rows()).try_for_each(|row| {
        let refusal = |field: &Field, message| Fault {
            row,
            code: FaultCode::Refused,
            column: Some(field.name().clone()),
            message,
        };
        let name = render(&names, row, &mut name).and_then(name::check).map_err(|cause| refusal(name_field, cause));
        let content = match &bytes {
            Some(bytes) if bytes.is_valid(row) => Ok(bytes.as_binary::<i64>().value(row)),
            _ => render(&texts, row, &mut text).map_err(|cause| refusal(content_field, cause)),
        };
        visit(name.and_then(|name| Ok((name, content?))))
    })
}

fn render<'a>(values: &Renderer, row: usize, text: &'a mut Vec<u8>) -> Result<&'a [u8], String> {
    if values.is_null(row) {
        return Err("a file needs a name and content, and this is NULL".into());
    }
    text.clear();
    values.write(row, text).map(|()| text.as_slice()).map_err(|error| error.message)
}
