//! Sorts arrays. Rhai's own functions know no decimals, and take one type of number at a time.

use std::cmp::Ordering::Equal;

use rhai::{Array, Dynamic, Engine};

use super::arithmetic::{double, exact};
use super::data::Outcome;

pub fn register(engine: &mut Engine) {
    for (suffix, descends) in [("", false), ("_desc", true)] {
        engine.register_fn(format!("sort{suffix}"), move |items: &mut Array| sort(items, descends));
        engine
            .register_fn(format!("order{suffix}"), move |mut items: Array| sort(&mut items, descends).map(|()| items));
    }
}

fn sort(items: &mut Array, descends: bool) -> Outcome<()> {
    let all = |is: fn(&Dynamic) -> bool| items.iter().all(is);
    if all(|item| exact(item).is_some()) {
        items.sort_by(|left, right| exact(left).zip(exact(right)).map_or(Equal, |(left, right)| left.compare(right)));
    } else if all(|item| exact(item).is_some() || item.is_float()) {
        items.sort_by(|left, right| {
            let (left, right) = (double(left), double(right));
            left.partial_cmp(&right).unwrap_or_else(|| left.is_nan().cmp(&right.is_nan()))
        });
    } else if all(Dynamic::is_string) || all(Dynamic::is_char) || all(Dynamic::is_bool) || all(Dynamic::is_unit) {
        items.sort_by_cached_key(Dynamic::to_string);
    } else if items.len() > 1 {
        return Err("an array is sorted only if it is all numbers, all text or all Booleans, with no NULL".into());
    }
    if descends {
        items.reverse();
    }
    Ok(())
}
