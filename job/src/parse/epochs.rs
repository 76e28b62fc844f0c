//! The order that `after` gives to a job's sets.

use super::all;
use super::fields::Reader;
use crate::{Name, suggestion};

impl Reader {
    /// Sets that wait for nothing share the first epoch. Each of the others has its own.
    pub fn epochs(&mut self, names: &[Name], afters: &[Vec<Name>]) -> Option<Vec<Vec<usize>>> {
        let waits = all(afters.iter().map(|after| all(after.iter().map(|other| self.set_index(names, other)))))?;
        let mut done: Vec<bool> = waits.iter().map(Vec::is_empty).collect();
        let mut epochs = vec![(0..waits.len()).filter(|&set| done[set]).collect()];
        while let Some(waiting) = done.iter().position(|done| !done) {
            let Some(ready) = (0..waits.len()).find(|&set| !done[set] && waits[set].iter().all(|&other| done[other]))
            else {
                let message =
                    format!("the set `{}` can never start: `after` goes round in a circle", names[waiting].text);
                return self.refuse(afters[waiting][0].at, message);
            };
            done[ready] = true;
            epochs.push(vec![ready]);
        }
        Some(epochs)
    }

    fn set_index(&mut self, names: &[Name], wanted: &Name) -> Option<usize> {
        names.iter().position(|name| name.text == wanted.text).or_else(|| {
            let hint = suggestion(&wanted.text, names.iter().map(|name| &name.text));
            self.refuse(wanted.at, format!("there is no set `{}`{hint}", wanted.text))
        })
    }
}
