//! Looking at a source a second time, to see that it is the one that was described.

use rowpump_job::Error;

use super::Run;

#[derive(Debug, PartialEq)]
pub enum Doubt {
    /// It may have changed while the job was not running.
    Resumed,
    /// Other workers may see other files than this one, which described it.
    SeenOnlyBy(String),
    /// This worker did see other files. They may just have arrived, in which case all will see them now.
    DisputedBy(String),
}

impl Doubt {
    pub fn rather_not(&self) -> Option<&str> {
        match self {
            Self::Resumed => None,
            Self::SeenOnlyBy(worker) | Self::DisputedBy(worker) => Some(worker),
        }
    }
}

impl Run {
    pub(super) fn compare(&mut self, family: usize, worker: &str, version: &str) {
        let is_same = self.families[family].as_ref().is_some_and(|splits| splits.description.version == version);
        let source = format!("the source of set `{}`", self.job.families[family].name);
        match (self.doubts.get(&family), is_same) {
            (Some(Doubt::Resumed), false) => {
                self.fail(
                    Error::environment(format!(
                        "{source} has changed since the job began; put it back, or cancel the job and submit it anew"
                    )),
                    None,
                );
            }
            (Some(Doubt::SeenOnlyBy(first)), false) if first != worker => {
                self.doubts.insert(family, Doubt::DisputedBy(worker.into()));
            }
            (Some(Doubt::DisputedBy(other)), true) if other != worker => {
                let cause = format!("`{worker}` and `{other}` do not see the same files");
                self.fail(Error::environment(format!("{source} differs from one worker to another: {cause}")), None);
            }
            _ => drop(self.doubts.remove(&family)),
        }
    }
}
