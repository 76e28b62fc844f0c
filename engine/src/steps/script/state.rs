//! `state`, and the maps directly in it.
//!
//! Rhai copies a map to look into it and measures all of it at every change, which would make each row cost
//! as much as the whole state. So these maps are shared, and keep their own count of bytes.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use rhai::{Array, Dynamic, Engine, EvalAltResult, ImmutableString, Map, Position};
use rowpump_job::{Initial, Name, Problem, suggestion};

use super::code::Uses;
use super::data::{self, Outcome};
use super::decimal::Decimal;

const MOST_BYTES: usize = 256 << 20;
/// About what a key takes besides its text.
const KEY_BYTES: usize = 96;

#[derive(Clone)]
pub struct Table(Rc<Shelf>);

#[derive(Default)]
struct Shelf {
    /// Each value with the bytes that it counts for.
    entries: RefCell<HashMap<ImmutableString, (Dynamic, usize)>>,
    /// The bytes of all of a script's tables.
    total: Rc<Cell<usize>>,
    /// For `state` itself, its keys. If it declares none, it takes any.
    declared: Option<Vec<String>>,
}

impl Table {
    /// Makes `state`, and teaches the engine its keys.
    pub fn state(initials: &[(Name, Initial)], uses: &Uses, engine: &mut Engine, problems: &mut Vec<Problem>) -> Self {
        let declared = Some(initials.iter().map(|(name, _)| name.text.clone()).collect());
        let state = Self(Rc::new(Shelf { declared, entries: RefCell::default(), total: Rc::default() }));
        for (name, initial) in initials {
            let stored = state.set((&name.text).into(), value_of(initial));
            problems.extend(stored.err().map(|error| name.at.problem(error.to_string())));
        }
        for name in uses.members.iter().map(|member| &member.name) {
            problems.extend(state.check(&name.text).err().map(|cause| name.at.problem(cause)));
            let (read, written) = (ImmutableString::from(&name.text), ImmutableString::from(&name.text));
            engine.register_get(&name.text, move |table: &mut Self| table.get(&read));
            engine.register_set(&name.text, move |table: &mut Self, value: Dynamic| table.set(written.clone(), value));
        }
        register(engine);
        state
    }

    fn check(&self, key: &str) -> Result<(), String> {
        match &self.0.declared {
            Some(keys) if !keys.is_empty() && !keys.iter().any(|declared| declared == key) => {
                Err(format!("the script's `state` has no `{key}`{}", suggestion(key, keys)))
            }
            _ => Ok(()),
        }
    }

    pub fn get(&self, key: &str) -> Outcome<Dynamic> {
        match self.0.entries.borrow().get(key) {
            Some((value, _)) => Ok(value.clone()),
            None => Ok(self.check(key).map(|()| Dynamic::UNIT)?),
        }
    }

    pub fn set(&self, key: ImmutableString, mut value: Dynamic) -> Outcome<()> {
        let shelf = |value: &Dynamic| value.read_lock::<Self>().map(|table| Rc::as_ptr(&table.0));
        let old = self.0.entries.borrow().get(&key).map(|(old, bytes)| (shelf(old), *bytes));
        match old {
            // Rhai stores a table again after changing it.
            Some((Some(old), _)) if shelf(&value) == Some(old) => return Ok(()),
            Some(_) => {}
            None => self.check(&key)?,
        }
        let mut bytes = data::detach(&mut value)?;
        if self.0.declared.is_some() && value.is_map() {
            (value, bytes) = (Dynamic::from(self.table_of(value.cast())?), 0);
        }
        bytes += KEY_BYTES + key.len();
        let total = self.0.total.get() + bytes - old.map_or(0, |(_, bytes)| bytes);
        if total > MOST_BYTES {
            let what = format!("`state` may hold {} MiB", MOST_BYTES >> 20);
            return Err(EvalAltResult::ErrorTerminated(what.into(), Position::NONE).into());
        }
        self.0.total.set(total);
        self.0.entries.borrow_mut().insert(key, (value, bytes));
        Ok(())
    }

    fn table_of(&self, map: Map) -> Outcome<Self> {
        let table = Self(Rc::new(Shelf { total: self.0.total.clone(), entries: RefCell::default(), declared: None }));
        map.into_iter().try_for_each(|(key, value)| table.set(key.into(), value)).map(|()| table)
    }

    fn remove(&self, key: &str) -> Dynamic {
        let (value, bytes) = self.0.entries.borrow_mut().remove(key).unwrap_or_default();
        self.0.total.update(|total| total - bytes);
        value
    }

    pub fn to_map(&self) -> Map {
        self.0.entries.borrow().iter().map(|(key, (value, _))| (key.as_str().into(), value.clone())).collect()
    }
}

impl Shelf {
    fn clear(&self) {
        let bytes: usize = self.entries.take().values().map(|(_, bytes)| bytes).sum();
        self.total.update(|total| total - bytes);
    }
}

impl Drop for Shelf {
    fn drop(&mut self) {
        self.clear();
    }
}

fn value_of(initial: &Initial) -> Dynamic {
    match initial {
        Initial::Null => Dynamic::UNIT,
        Initial::Plain(text) => data::plain(text),
        Initial::Text(text) => text.as_str().into(),
        Initial::List(items) => items.iter().map(value_of).collect::<Array>().into(),
        Initial::Map(entries) => {
            entries.iter().map(|(name, item)| (name.text.as_str().into(), value_of(item))).collect::<Map>().into()
        }
    }
}

/// Keys are text, and other single values stand for their text, which is the same for equal numbers.
fn key(value: Dynamic) -> Outcome<ImmutableString> {
    match value {
        _ if value.is_string() => Ok(value.cast()),
        _ if value.is_int() || value.is_bool() || value.is_char() => Ok(value.to_string().into()),
        _ if value.is::<Decimal>() => Ok(value.cast::<Decimal>().shortest().to_string().into()),
        _ => Err(format!("a key is text, a Boolean or an exact number, and this is {}", value.type_name()).into()),
    }
}

fn register(engine: &mut Engine) {
    let get = |table: &mut Table, name: Dynamic| table.get(&key(name)?);
    let set = |table: &mut Table, name: Dynamic, value: Dynamic| table.set(key(name)?, value);
    engine
        .register_type_with_name::<Table>("map of `state`")
        .register_indexer_get(get)
        .register_indexer_set(set)
        .register_fn("get", get)
        .register_fn("set", set)
        .register_fn("contains", |table: &mut Table, name: Dynamic| {
            key(name).map(|key| table.0.entries.borrow().contains_key(&key))
        })
        .register_fn("remove", |table: &mut Table, name: Dynamic| key(name).map(|key| table.remove(&key)))
        .register_fn("clear", |table: &mut Table| table.0.clear())
        .register_fn("len", |table: &mut Table| table.0.entries.borrow().len() as i64)
        .register_fn("is_empty", |table: &mut Table| table.0.entries.borrow().is_empty())
        .register_fn("keys", |table: &mut Table| table.to_map().into_keys().map(Dynamic::from).collect::<Array>())
        .register_fn("values", |table: &mut Table| table.to_map().into_values().collect::<Array>())
        .register_fn("to_map", |table: &mut Table| table.to_map());
    for name in ["to_string", "to_debug"] {
        engine.register_fn(name, |table: Table| data::to_json(Dynamic::from(table)));
    }
}
