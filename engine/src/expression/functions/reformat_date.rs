//! `reformat_date(value, input_format, output_format [, cutoff])`, and `reformat_date(date, output_format)`.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{ArrayRef, AsArray, StringBuilder, downcast_temporal_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef};
use chrono::NaiveDateTime;
use datafusion::common::{DataFusionError, Result, ScalarValue, exec_datafusion_err, exec_err, plan_err};
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use rowpump_connector::{excerpt, schema};

use super::date_format::{DateFormat, Part};

/// As in DTS, `29` is 2029 and `30` is 1930.
const DEFAULT_CUTOFF: u32 = 30;
const USAGE: &str = "`reformat_date` takes a value, an input format, an output format and optionally a cutoff from 0 \
                     to 100, all but the first constant; a date or a timestamp needs only the output format";

pub fn function() -> ScalarUDF {
    ReformatDate(Signature::variadic_any(Volatility::Immutable)).into()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct ReformatDate(Signature);

struct Formats<'a> {
    /// As it was written, and compiled. Unset for values that are dates already.
    input: Option<(&'a str, DateFormat)>,
    output: DateFormat,
    cutoff: u32,
}

impl<'a> Formats<'a> {
    /// `options` are the arguments after the value, where they are constants.
    fn new(value: &Field, options: &[Option<&'a ScalarValue>]) -> Result<Self> {
        let text = |option: &Option<&'a ScalarValue>| option.and_then(ScalarValue::try_as_str).flatten();
        let (input, output, cutoff) = match options {
            [output] => (None, text(output), Some(DEFAULT_CUTOFF)),
            [input, output] => (text(input), text(output), Some(DEFAULT_CUTOFF)),
            [input, output, Some(ScalarValue::Int64(Some(cutoff @ 0..=100)))] => {
                (text(input), text(output), Some(*cutoff as u32))
            }
            _ => (None, None, None),
        };
        let (Some(output), Some(cutoff)) = (output, cutoff) else { return plan_err!("{USAGE}") };
        let output = DateFormat::new(output).map_err(DataFusionError::Plan)?;
        let kind = match value.data_type() {
            DataType::Dictionary(_, values) => values,
            plain => plain,
        };
        let input = match (kind, input) {
            // The file's text was taken for ISO 8601, and the format says that it is something else.
            (DataType::Date32 | DataType::Timestamp(..), Some(format))
                if schema::inference(value).is_some() && !format.starts_with("yyyy-M") =>
            {
                return plan_err!("its values are written as yyyy-MM-dd, which does not fit '{format}'");
            }
            (DataType::Date32 | DataType::Date64 | DataType::Timestamp(..) | DataType::Null, _) => None,
            (_, Some(format)) if kind.is_string() || kind.is_integer() => {
                Some((format, input_format(format, &output)?))
            }
            _ => return plan_err!("{USAGE}"),
        };
        Ok(Self { input, output, cutoff })
    }

    fn moments(&self, values: &ArrayRef) -> Result<Vec<Option<NaiveDateTime>>> {
        let Some((written, format)) = &self.input else { return local_moments(values) };
        let parse = |text: &str| match format.parse(text, self.cutoff) {
            Some(moment) => Ok(moment),
            None => exec_err!("{} is not a date of the form '{written}'", excerpt(text)),
        };
        cast(values, &DataType::Utf8)?.as_string::<i32>().iter().map(|text| text.map(parse).transpose()).collect()
    }
}

/// A missing time is midnight, but no part of a date is made up.
fn input_format(written: &str, output: &DateFormat) -> Result<DateFormat> {
    let input = DateFormat::new(written).map_err(DataFusionError::Plan)?;
    for (part, name) in [(Part::Year, "year"), (Part::Month, "month"), (Part::Day, "day")] {
        if !input.has(part) && (output.has(part) || output.has(Part::Weekday)) {
            return plan_err!("the output format needs the {name}, and '{written}' has none");
        }
    }
    Ok(input)
}

/// What a clock shows in the values' own zone.
fn local_moments(values: &ArrayRef) -> Result<Vec<Option<NaiveDateTime>>> {
    let zone: Tz = match values.data_type() {
        DataType::Dictionary(_, plain) => return local_moments(&cast(values, plain)?),
        DataType::Timestamp(_, Some(zone)) => zone.parse()?,
        _ => "+00:00".parse()?,
    };
    let values = values.as_ref();
    downcast_temporal_array! {
        values => {
            let moment = |row| {
                let moment = values.value_as_datetime_with_tz(row, zone).map(|moment| moment.naive_local());
                moment.ok_or_else(|| exec_datafusion_err!("the date is out of range"))
            };
            values.iter().enumerate().map(|(row, value)| value.map(|_| moment(row)).transpose()).collect()
        }
        _ => Ok(vec![None; values.len()]),
    }
}

impl ScalarUDFImpl for ReformatDate {
    fn name(&self) -> &str {
        "reformat_date"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Utf8)
    }

    /// A mistake in a format is one in the job, and not in every row.
    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let ([value, ..], [_, options @ ..]) = (call.arg_fields, call.scalar_arguments) else {
            return plan_err!("{USAGE}");
        };
        Formats::new(value, options)?;
        Ok(Field::new(self.name(), DataType::Utf8, true).into())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let options = call.args[1..].iter().map(|option| match option {
            ColumnarValue::Scalar(constant) => Some(constant),
            ColumnarValue::Array(_) => None,
        });
        let formats = Formats::new(&call.arg_fields[0], &options.collect::<Vec<_>>())?;
        let mut texts = StringBuilder::new();
        for moment in formats.moments(&call.args[0].to_array(call.number_rows)?)? {
            moment.iter().try_for_each(|moment| formats.output.write(moment, &mut texts))?;
            texts.append_option(moment.map(|_| ""));
        }
        Ok(ColumnarValue::Array(Arc::new(texts.finish())))
    }
}
