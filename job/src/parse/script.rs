//! A `script` step.

use super::all;
use super::fields::Reader;
use crate::yaml::{Value, Yaml};
use crate::{Initial, Name, Script};

impl Reader {
    pub fn script(&mut self, yaml: &Yaml) -> Option<Script> {
        let mut fields = self.fields(yaml, "`script`")?;
        let columns = fields.take("columns").map_or(Some(Vec::new()), |columns| self.columns(columns));
        let state = fields.take("state").map_or(Some(None), |state| self.initials(state).map(Some));
        let code = self.required(&mut fields, "code", Self::expression);
        self.finish(fields);
        Some(Script { columns: columns?, state: state?, code: code? })
    }

    fn initials(&mut self, yaml: &Yaml) -> Option<Vec<(Name, Initial)>> {
        all(self.entries(yaml, "`state`")?.iter().map(|entry| Some((entry.name(), self.initial(&entry.value)?))))
    }

    fn initial(&mut self, yaml: &Yaml) -> Option<Initial> {
        match &yaml.value {
            Value::Missing => Some(Initial::Null),
            Value::Text { quoted: true, .. } => self.text(yaml).map(Initial::Text),
            Value::Text { text, .. } if text.eq_ignore_ascii_case("null") => Some(Initial::Null),
            Value::Text { .. } => self.text(yaml).map(Initial::Plain),
            Value::List(items) => all(items.iter().map(|item| self.initial(item))).map(Initial::List),
            Value::Map(_) => self.initials(yaml).map(Initial::Map),
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::{Job, JobText, StepKind};

    #[test]
    fn a_script_is_serial_if_one_row_can_bear_on_the_next() {
        for (script, is_serial) in [
            ("code: SKIP_FETCH | SKIP_ROW", false),
            ("code: OK, state: {}", true),
            ("code: let s = SKIP_INSERT; s", true),
            ("code: OK | NO_MORE_ROWS", true),
        ] {
            let text = format!("source: {{file: a.csv}}\nsteps: [script: {{{script}}}]\ndestination: {{file: b.csv}}");
            let job = Job::parse(&JobText::new("job.yaml", &text)).unwrap();
            let StepKind::Script(parsed) = &job.sets().next().unwrap().steps[0].kind else { panic!("{script}") };
            assert_eq!(parsed.is_serial(), is_serial, "{script}");
        }
    }
}
