//! A `script` step.

use super::fields::Reader;
use crate::Script;
use crate::yaml::Yaml;

impl Reader {
    pub fn script(&mut self, yaml: &Yaml) -> Option<Script> {
        let mut fields = self.fields(yaml, "`script`")?;
        let columns = fields.take("columns").map_or(Some(Vec::new()), |columns| self.columns(columns));
        let code = self.required(&mut fields, "code", Self::expression);
        self.finish(fields);
        Some(Script { columns: columns?, code: code? })
    }
}
