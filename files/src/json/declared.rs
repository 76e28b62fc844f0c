//! Where a source's declared `columns` are among its keys. A name such as `invoices.lines.price` leads
//! through objects, and through arrays of them.

use rowpump_job::{Column, Result, find_column, suggestion};
use serde::{Deserialize, Serialize};

use super::shape::{Member, Members, Place, Shape};

/// One for each of the source's `columns`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Declarations(Vec<Declaration>);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Declaration {
    keys: Vec<String>,
    /// `None` if the first rows lack it. It then stands last, since no reader reports where it turns up.
    first_seen: Option<Place>,
}

impl Declarations {
    pub fn find(columns: &[Column], sample: &mut Members, file: &str) -> Result<Self> {
        let (mut found, mut problems) = (Vec::<Declaration>::new(), Vec::new());
        let overlap = |one: &[String], other: &[String]| one.starts_with(other) || other.starts_with(one);
        for Column { name, .. } in columns {
            match locate(&name.text, sample, Vec::new(), columns) {
                Ok(new) if found.iter().any(|old| overlap(&old.keys, &new.keys)) => {
                    problems.push(name.at.problem(format!("`{}` is declared twice, whole or in part", name.text)))
                }
                Ok(new) => found.push(new),
                Err(cause) => problems.push(name.at.problem(format!("in the first rows of {file}, {cause}"))),
            }
        }
        if problems.is_empty() { Ok(Self(found)) } else { Err(problems.into()) }
    }

    /// Puts each into its object, if that has been seen, in place of anything inferred.
    pub fn apply(&self, columns: &mut Members) {
        for (index, Declaration { keys, first_seen }) in self.0.iter().enumerate() {
            let Some((name, parents)) = keys.split_last() else { continue };
            let object = parents.iter().try_fold(&mut *columns, |members, key| {
                let shape = &mut members.0.get_mut(key)?.shape;
                // Of a key that has only been NULL, there is no telling whether it would hold an array.
                if matches!(shape, Shape::Array(_)) && *shape.innermost() == Shape::Nothing {
                    *shape.innermost() = Shape::Object(Members::default());
                }
                if let Shape::Object(inner) = shape.innermost() { Some(inner) } else { None }
            });
            if let Some(object) = object {
                let first_seen = first_seen.unwrap_or(Place(Place::NO_FILE, index as u64));
                object.0.insert(name.clone(), Member { first_seen, shape: Shape::Declared(index) });
            }
        }
    }
}

/// Follows `path` from the object that `keys` lead to. A key may have dots of its own.
fn locate(path: &str, members: &mut Members, mut keys: Vec<String>, all: &[Column]) -> Result<Declaration, String> {
    let names: Vec<String> = members.0.keys().cloned().collect();
    let cuts = path.rmatch_indices('.').map(|(dot, _)| (&path[..dot], Some(&path[dot + 1..])));
    for (head, tail) in std::iter::once((path, None)).chain(cuts) {
        let Some(name) = find_column(head, &names).ok().map(|position| &names[position]) else { continue };
        let Some(member) = members.0.get_mut(name) else { continue };
        keys.push(name.clone());
        return match (tail, member.shape.innermost()) {
            (None, _) => Ok(Declaration { keys, first_seen: Some(member.first_seen) }),
            (Some(tail), Shape::Object(inner)) => locate(tail, inner, keys, all),
            (Some(tail), Shape::Nothing) => locate(tail, &mut Members::default(), keys, all),
            (Some(tail), _) => Err(format!("`{}` does not always hold objects, so it has no `{tail}`", keys.join("."))),
        };
    }
    // Any row may lack any key. So a name that is not there is a mistake only if it is nearly one that is.
    let head = path.split('.').next().unwrap_or(path);
    let is_declared = |name: &String| all.iter().any(|column| column.name.text.split('.').any(|key| key == name));
    let hint = suggestion(head, names.iter().filter(|name| !is_declared(name)));
    if hint.ends_with('?') {
        return Err(format!("there is no column `{head}`{hint} If later rows have it, declare both"));
    }
    keys.extend(path.split('.').map(String::from));
    Ok(Declaration { keys, first_seen: None })
}
