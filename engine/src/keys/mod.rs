//! Keys, for `relate` and `lookup`. They compare exactly, and NULL matches nothing.

mod common_type;
mod index;

use arrow::array::{ArrayRef, RecordBatch, make_comparator};
use arrow::buffer::NullBuffer;
use arrow::compute::SortOptions;
use arrow::datatypes::{FieldRef, Schema};
use datafusion::common::hash_utils::{RandomState, create_hashes};
use rowpump_connector::{arrow_failure, schema};
use rowpump_job::{Error, Name, Problem, Result, find_column};

pub use self::common_type::{as_type, common_type, has_no_values};
pub use self::index::Index;

/// How one side's key is found in its rows.
#[derive(Clone, Default)]
pub struct Key {
    /// Each column's position and field, and the type that it shares with the other side's.
    pub columns: Vec<(usize, FieldRef, FieldRef)>,
}

/// The keys of a batch.
pub struct Keys {
    columns: Vec<ArrayRef>,
    /// The same on every worker.
    pub hashes: Vec<u64>,
    nulls: Option<NullBuffer>,
}

impl Key {
    /// `sides` says what to call each, in a message.
    pub fn pair(pairs: &[(Name, Name)], sides: [(&str, &Schema); 2]) -> Result<[Self; 2], Vec<Problem>> {
        let (mut keys, mut problems) = (<[Self; 2]>::default(), Vec::new());
        for (left, right) in pairs {
            let find = |name: &Name, (side, columns): (&str, &Schema)| match find_column(
                &name.text,
                &schema::names(columns),
            ) {
                Ok(position) => Ok((position, columns.fields()[position].clone())),
                Err(_) if columns.fields().is_empty() => Err(name.at.problem(format!(
                    "{side} has no columns; since it may be empty, declare `{}` under its `columns`",
                    name.text
                ))),
                Err(message) => Err(name.at.problem(format!("in {side}, {message}"))),
            };
            match (find(left, sides[0]), find(right, sides[1])) {
                (Ok(one), Ok(other)) => {
                    match common_type(&one.1, &other.1).filter(|shared| !shared.data_type().is_nested()) {
                        Some(shared) => {
                            keys[0].columns.push((one.0, one.1, shared.clone()));
                            keys[1].columns.push((other.0, other.1, shared));
                        }
                        None => problems.push(left.at.problem(format!(
                            "`{}` is {} and `{}` is {}, which cannot be compared exactly; declare one type for both \
                         under `columns`",
                            left.text,
                            schema::type_name(&one.1),
                            right.text,
                            schema::type_name(&other.1)
                        ))),
                    }
                }
                (one, other) => problems.extend(one.err().into_iter().chain(other.err())),
            }
        }
        if problems.is_empty() { Ok(keys) } else { Err(problems) }
    }

    /// Its columns' positions, and the key of rows that have only those.
    pub fn alone(&self) -> (Vec<usize>, Self) {
        let columns =
            self.columns.iter().enumerate().map(|(index, (_, own, shared))| (index, own.clone(), shared.clone()));
        (self.columns.iter().map(|(position, ..)| *position).collect(), Self { columns: columns.collect() })
    }

    pub fn names(&self) -> impl Iterator<Item = String> {
        self.columns.iter().map(|(_, field, _)| field.name().clone())
    }

    pub fn of(&self, rows: &RecordBatch) -> Result<Keys> {
        let mut columns = Vec::new();
        for (position, field, shared) in &self.columns {
            // What does not fit the shared type cannot equal anything that the other side has.
            let (values, misfits) = as_type(field, rows.column(*position), shared)?;
            let mut is_misfit = vec![false; if misfits.is_empty() { 0 } else { values.len() }];
            misfits.iter().for_each(|misfit| is_misfit[misfit.row] = true);
            columns.push(match is_misfit.is_empty() {
                true => values,
                false => arrow::compute::nullif(&values, &is_misfit.into()).map_err(Error::internal)?,
            });
        }
        let mut hashes = vec![0; rows.num_rows()];
        create_hashes(&columns, &RandomState::with_seed(0), &mut hashes).map_err(Error::internal)?;
        // DataFusion's hash leaves patterns in some bits, and both the highest and the lowest are used.
        hashes.iter_mut().for_each(|hash| *hash = mix(*hash));
        let nulls = columns
            .iter()
            .fold(None, |nulls, column| NullBuffer::union(nulls.as_ref(), column.logical_nulls().as_ref()));
        Ok(Keys { columns, hashes, nulls })
    }
}

impl Keys {
    /// Compares one of its rows with one of the other's. Here NULL equals NULL.
    pub fn equality(&self, other: &Keys) -> Result<impl Fn(usize, usize) -> bool + use<>> {
        let pairs = self.columns.iter().zip(&other.columns);
        let comparators = pairs.map(|(own, other)| make_comparator(own, other, SortOptions::default()));
        let comparators = comparators.collect::<Result<Vec<_>, _>>().map_err(arrow_failure)?;
        Ok(move |own, other| comparators.iter().all(|compare| compare(own, other).is_eq()))
    }

    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }
}

/// Which of so many partitions a hash is in. Tables go by its lowest bits, so this goes by the highest.
pub fn partition_of(hash: u64, count: u32) -> u32 {
    (((hash >> 32) * u64::from(count)) >> 32) as u32
}

/// Spreads each bit of a number over all 64, one to one.
pub fn mix(value: u64) -> u64 {
    let spread = (value ^ value >> 32).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    spread ^ spread >> 29
}
