//! A component's properties and expressions, in the scope of its flow.

use super::Flow;
use super::component::Component;
use super::stream::{Column, Disposition, Handling, Stream};
use crate::Converted;
use crate::expression::{Casting, Reference, Sql, parse, translate};
use crate::variables::Part;
use crate::xml::Element;

impl Flow<'_> {
    pub fn casting(&self, component: &Component, handling: Handling) -> Casting {
        Casting {
            locale: self.job.scope.locale.inside(component.element),
            shortens: handling.truncation == Disposition::Ignore,
        }
    }

    /// The expression that a column or an output has.
    pub fn expression(&mut self, owner: Element, rows: &Stream, casting: Casting) -> Converted<Sql> {
        let file = rows.find(Column::FILE).map(Column::sql);
        let mut translated = |text: &str| {
            translate(&parse(text)?, casting, &mut |reference| match reference {
                Reference::Lineage(id) => rows.column_of(id).map(Column::sql),
                Reference::Column(name) => {
                    let found = rows.columns.iter().find(|column| column.original == *name && !column.id.is_empty());
                    found.map_or_else(|| rows.column_of(name), Ok).map(Column::sql)
                }
                Reference::Variable(called) => self.job.variable(called, casting, file.as_ref(), 0),
            })
        };
        // A package that was edited by hand or upgraded may have stale ids, which its names outlive.
        translated(owner.text("Expression"))
            .or_else(|reason| translated(owner.text("FriendlyExpression")).map_err(|_| reason))
            .map_err(|reason| format!("in `{}`, {reason}", owner.name()))
    }

    /// A component's property, which an expression on the data flow may override.
    pub fn property(&mut self, component: &Component, property: &str) -> Vec<Part> {
        let name = format!("[{}].[{property}]", component.element.name());
        let parts = self.job.property(&name, self.job.task.expression_of(&name), component.element.text(property));
        self.applied.push(name);
        parts
    }

    /// The same, or the text of the variable that `variable` names, if `is_variable`.
    pub fn property_or_variable(
        &mut self,
        component: &Component,
        property: &str,
        is_variable: bool,
    ) -> Converted<Vec<Part>> {
        if !is_variable {
            return Ok(self.property(component, property));
        }
        let called = component.element.text(&format!("{property}Variable"));
        let variable = self.job.scope.find(called)?;
        Ok(self.job.property(
            &format!("the variable `{called}`"),
            Some(&format!("@[{called}]")),
            if variable.is_sensitive { "" } else { &variable.value },
        ))
    }

    /// SSIS would do this for each file, and a job does it for all at once.
    pub fn refuse_in_loop(&self) -> Converted<()> {
        match self.job.scope.file_loop {
            Some(_) => {
                Err("it worked on each file of the loop alone; write a `sql` step that goes by `file_column`".into())
            }
            None => Ok(()),
        }
    }
}
