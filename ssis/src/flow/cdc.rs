//! The CDC Source and the CDC Splitter.

use rowpump_job::CdcMode;

use super::component::Component;
use super::stream::Handling;
use super::{Flow, Outputs};
use crate::Converted;
use crate::statement::Table;
use crate::yaml::Map;

const REPROCESSING: &str = "__$reprocessing";
const FIRST_RUN: &str = "The first run only marks where changes begin, and knows nothing of SSIS's state. Make it \
                         before the package's last run, or before a first load.";

impl<'a> Flow<'a> {
    pub fn cdc_source(&mut self, component: &Component<'a>) -> Converted<Outputs<'a>> {
        let mode =
            usize::try_from(component.element.number("CDCProcessingMode")).ok().and_then(|mode| CdcMode::ALL.get(mode));
        let parts = self.property(component, "CaptureInstance");
        let (instance, database) = (self.job.settled(&parts)?, self.job.database(component.connection())?);
        let table = Table(instance.splitn(2, '_').map(String::from).collect());
        self.job
            .note(format!("The capture instance `{instance}` is taken to be that of the table `{}`.", table.in_job()));
        self.job.note(FIRST_RUN);
        let cdc = Map::of("mode", mode.ok_or("it has no known mode")?.name())
            .with("initial_load", "false")
            .commented(FIRST_RUN);
        let keys = Map::of("connection", &database.name).with("table", &table.in_job()).with("cdc", cdc);
        self.job.reads.push((database, table.in_sql()));
        let mut outputs = self.typed_source(component, keys)?;
        let Some((_, rows)) = outputs.first_mut() else { return Ok(outputs) };
        if rows.columns.iter().any(|column| column.name == REPROCESSING) {
            let keys = Map::of("derive", Map::of(REPROCESSING, "false")).commented("No change comes twice.");
            rows.from = self.helper("Reprocessing", &[rows], keys)?;
        }
        Ok(outputs)
    }

    /// SSIS's destinations only add rows, which a job that reads changes must say.
    pub fn append_changes(&mut self) {
        if self.job.reads_changes() {
            for load in self.job.loads.iter().filter(|load| load.table.is_some()) {
                self.job.destinations[load.destination].keys.set("write", "append");
            }
        }
    }

    pub fn cdc_splitter(&mut self, component: &Component<'a>) -> Converted<Outputs<'a>> {
        let ((input, rows), name) = (component.input()?, &component.name);
        let handling = Handling::always(Handling::of(input).error);
        self.step(name, &[rows], Map::of("cdc_split", Map::default()).and(handling.keys(component.rejects_are_read)))?;
        let mut outputs = Vec::new();
        for (code, operation) in (0..).zip(["insert", "update", "delete"]) {
            let output = component.outputs().find(|output| output.number("OutputType") == code);
            outputs.push((output.ok_or("it lacks an output")?, rows.at(&format!("{name}.{operation}"))));
        }
        Ok([outputs, self.rejects(component, rows.rejected_by(name), handling.redirects(), (1, 1))?].concat())
    }
}
