//! A job's `sets`.

use super::all;
use super::fields::{Fields, Reader};
use crate::yaml::Yaml;
use crate::{Name, Set};

impl Reader {
    /// The sets, and the epochs in which they run.
    pub fn sets(&mut self, yaml: &Yaml, job_has_errors: bool) -> Option<(Vec<Set>, Vec<Vec<usize>>)> {
        let items = self.items(yaml);
        if items.is_empty() {
            return self.refuse(yaml.at, "`sets` needs at least one set");
        }
        let (mut names, mut afters) = (Vec::new(), Vec::new());
        let sets = all(items.iter().enumerate().map(|(index, item)| {
            let mut fields = self.fields(item, "a set")?;
            let name = self.optional(&mut fields, "name", Self::name);
            let name = name.unwrap_or_else(|| Name { text: format!("set_{}", index + 1), at: item.at });
            let after = fields.take("after").map(|after| self.items(after)).unwrap_or_default();
            afters.push(after.iter().filter_map(|other| self.name(other)).collect());
            let errors = fields.take("errors");
            let max_errors = self.optional(&mut fields, "max_errors", Self::error_limit);
            let set = self.set(&mut fields, name.text.clone(), job_has_errors || errors.is_some());
            let errors = errors.and_then(|errors| self.exception_file(errors));
            self.finish(fields);
            names.push(name);
            Some(Set { errors, max_errors, ..set? })
        }));
        self.check_unique("a set", &names);
        let epochs = self.epochs(&names, &afters);
        sets.zip(epochs)
    }

    /// The keys that a set has whether it stands in `sets` or at the top of the job.
    pub fn set(&mut self, fields: &mut Fields, name: String, has_exception_file: bool) -> Option<Set> {
        let source = self.required(fields, "source", Self::source);
        let steps = fields.take("steps").map(|steps| self.items(steps)).unwrap_or_default();
        let steps = all(steps.iter().map(|step| self.step(step)));
        let (_, destinations) = self.one_of(fields, &["destination", "destinations"])?;
        let writes = match self.items(destinations) {
            [] => self.refuse(destinations.at, "a set needs at least one destination"),
            items => all(items.iter().map(|item| self.write_step(item))),
        };
        self.wire(name, source?, [steps?, writes?].concat(), has_exception_file)
    }
}
