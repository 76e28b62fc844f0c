//! Gives values their column's type before they are sent, since databases round and cut without a word.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, ListArray, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Int64Type, TimeUnit};
use rowpump_connector::values::{Reading, Renderer, convert};
use rowpump_connector::{Fault, FaultCode, arrow_failure, excerpt, schema, special};
use rowpump_job::{Result, Type};

use crate::column::{Column, Kind};
use crate::dialect::Dialect;

/// A field that keeps its notes has been left as its source had it.
pub fn conform(
    field: &Field,
    array: &ArrayRef,
    column: &Column,
    dialect: &Dialect,
    faults: &mut Vec<Fault>,
) -> Result<(Field, ArrayRef)> {
    let is_verbatim = field.metadata().contains_key(schema::VERBATIM);
    let is_own_type =
        || Column::for_field(field, dialect.name).declared == column.declared && !column.declared.is_empty();
    // A script can have given them more digits than their old column had.
    let may_round = column.fraction.is_some() || matches!(column.kind, Kind::WideDecimal(Some(_)));
    let has_same_layout = field.data_type() == column.kind.field("").data_type();
    let is_same = has_same_layout && !may_round;
    let takes_text = dialect.traits.is_loosely_typed || matches!(column.kind, Kind::List(_) | Kind::Any);
    if (is_verbatim && takes_text) || ((is_verbatim || is_same) && !dialect.traits.is_loosely_typed && is_own_type()) {
        return Ok((field.clone().with_nullable(true), array.clone()));
    }
    let (text, specials) = (schema::field(field.name(), Type::Text), special::find(field, array));
    if !specials.is_empty() && has_same_layout {
        let cut = column.fraction.map(|digits| cut_fraction(field, array, column, digits, faults));
        return Ok((field.clone().with_nullable(true), cut.transpose()?.unwrap_or(array.clone())));
    }
    let spelled = (!specials.is_empty()).then(|| special::spelled(field, array, &specials)).transpose()?;
    let spelled = spelled.map(|texts| Arc::new(texts) as ArrayRef);
    let (field, array) = spelled.as_ref().map_or((field, array), |spelled| (&text, spelled));
    let (first_fault, as_type) = (faults.len(), |kind| Reading::new(field.name(), kind));
    let kind = match (column.kind, Kind::of(field)) {
        (Kind::List(item), _) if matches!(array.data_type(), DataType::List(_) | DataType::LargeList(_)) => {
            return Ok((column.kind.field(field.name()), list(field, array, item, faults)?));
        }
        (Kind::Plain(own), _) | (Kind::Any, Kind::Plain(own)) => own,
        _ => Type::Text,
    };
    let is_instant = matches!(array.data_type(), DataType::Timestamp(_, Some(_)))
        || (is_verbatim && Column::for_field(field, dialect.name).kind == Kind::Plain(Type::TimestampTz));
    let values = match kind {
        Type::Timestamp | Type::TimestampTz if is_instant && !dialect.traits.has_instants => {
            let instants = cast(&convert(field, array, &as_type(Type::TimestampTz), faults)?, &DataType::Int64);
            cast(&instants.map_err(arrow_failure)?, &DataType::Timestamp(TimeUnit::Microsecond, None))
                .map_err(arrow_failure)?
        }
        _ => stored_as(field, array, &as_type(kind), faults)?,
    };
    let shaped = schema::field(field.name(), kind).with_data_type(values.data_type().clone());
    let values = match (column.kind, column.fraction) {
        (Kind::WideDecimal(Some((_, scale))), _) => check_scale(field, values, column, scale, faults),
        (_, Some(digits @ ..6)) => cut_fraction(&shaped, &values, column, digits, faults)?,
        _ => values,
    };
    if faults.len() == first_fault {
        return Ok((shaped, values));
    }
    // What rowpump's types cannot hold, the column still may.
    let shown = Renderer::new(field, array)?;
    let word = |fault: &Fault| {
        let word =
            dialect.special_words.iter().find(|word| excerpt(word).eq_ignore_ascii_case(&shown.excerpt(fault.row)));
        word.map(|word| (fault.row, *word))
    };
    let words: Vec<(usize, &str)> =
        faults.extract_if(first_fault.., |fault| word(fault).is_some()).filter_map(|fault| word(&fault)).collect();
    if words.is_empty() {
        Ok((shaped, values))
    } else {
        Ok((text.clone(), Arc::new(special::spelled(&shaped, &values, &words)?)))
    }
}

/// Other text that goes to a JSON column is a document, but what was a string in JSON is a string again.
fn stored_as(field: &Field, array: &ArrayRef, to: &Reading, faults: &mut Vec<Fault>) -> Result<ArrayRef> {
    let was_string = schema::type_of(field).is_some_and(|own| own == Type::Text || own.is_temporal());
    if !(to.kind == Type::Json && was_string && schema::is_from_json(field)) {
        return convert(field, array, to, faults);
    }
    let texts = convert(field, array, &Reading::new(&to.name, Type::Text), faults)?;
    let strings = texts.as_string::<i32>().iter().map(|text| Some(serde_json::Value::from(text?).to_string()));
    Ok(Arc::new(strings.collect::<StringArray>()))
}

fn list(field: &Field, array: &ArrayRef, item: Type, faults: &mut Vec<Fault>) -> Result<ArrayRef> {
    let (DataType::List(own) | DataType::LargeList(own)) = array.data_type() else { return Ok(array.clone()) };
    let lists = cast(array, &DataType::List(own.clone())).map_err(arrow_failure)?;
    let ((_, ends, items, nulls), mut of_items) = (lists.as_list::<i32>().clone().into_parts(), Vec::new());
    let items = stored_as(own, &items, &Reading::new(field.name(), item), &mut of_items)?;
    let in_row = |fault: Fault| {
        Some(Fault { row: ends.partition_point(|&end| end as usize <= fault.row).checked_sub(1)?, ..fault })
    };
    faults.extend(of_items.into_iter().filter_map(in_row).filter(|fault| fault.row < array.len()));
    Ok(Arc::new(ListArray::try_new(schema::field("item", item).into(), ends, items, nulls).map_err(arrow_failure)?))
}

fn truncation(field: &Field, row: usize, value: String, column: &Column) -> Fault {
    let message = format!("{value} would be cut short by {}", column.declared);
    Fault { row, code: FaultCode::Truncation, column: Some(field.name().clone()), message }
}

/// If that is ignored, the database rounds.
fn check_scale(field: &Field, values: ArrayRef, column: &Column, scale: i32, faults: &mut Vec<Fault>) -> ArrayRef {
    let places = |text: &str| {
        let (digits, exponent) = text.trim().split_once(['e', 'E']).unwrap_or((text.trim(), "0"));
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
        let all = [whole.trim_start_matches(['-', '+']), fraction].concat();
        let significant = Some(all.trim_end_matches('0').len())
            .filter(|&count| count > 0 && all.bytes().all(|byte| byte.is_ascii_digit()))?;
        Some(significant as i64 - (all.len() - fraction.len()) as i64 - exponent.parse::<i32>().ok().map(i64::from)?)
    };
    let texts = values.as_string::<i32>().iter().enumerate().filter_map(|(row, text)| Some((row, text?)));
    let cut = texts.filter(|(_, text)| places(text).is_some_and(|places| places > scale.into()));
    faults.extend(cut.map(|(row, text)| truncation(field, row, excerpt(text), column)));
    values
}

fn cut_fraction(
    field: &Field,
    values: &ArrayRef,
    column: &Column,
    digits: u8,
    faults: &mut Vec<Fault>,
) -> Result<ArrayRef> {
    let (unit, shown) = (10_i64.pow(6 - u32::from(digits)), Renderer::new(field, values)?);
    let micros = cast(values, &DataType::Int64).map_err(arrow_failure)?;
    let micros = micros.as_primitive::<Int64Type>();
    // The ends of the range stand for infinities.
    let rest = |micros: i64| if micros == i64::MIN || micros == i64::MAX { 0 } else { micros.rem_euclid(unit) };
    let cut = micros.iter().enumerate().filter(|(_, micros)| micros.is_some_and(|micros| rest(micros) != 0));
    faults.extend(cut.map(|(row, _)| truncation(field, row, shown.excerpt(row), column)));
    let whole: Int64Array = micros.unary(|micros| micros.saturating_sub(rest(micros)));
    cast(&whole, values.data_type()).map_err(arrow_failure)
}
