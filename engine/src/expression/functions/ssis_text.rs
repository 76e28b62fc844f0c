//! `ssis_text(value)` and `ssis_money(decimal)`: values as SSIS spells them in a file or a cast.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, TimeUnit, TimestampMicrosecondType};
use chrono::DateTime;
use datafusion::common::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};

pub fn functions() -> [ScalarUDF; 2] {
    [false, true].map(|is_money| SsisText { is_money, signature: Signature::any(1, Volatility::Immutable) }.into())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct SsisText {
    is_money: bool,
    signature: Signature,
}

impl ScalarUDFImpl for SsisText {
    fn name(&self) -> &str {
        if self.is_money { "ssis_money" } else { "ssis_text" }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Utf8)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let values = ColumnarValue::values_to_arrays(&call.args)?;
        Ok(ColumnarValue::Array(Arc::new(self.spell(&values[0])?)))
    }
}

impl SsisText {
    fn spell(&self, values: &ArrayRef) -> Result<StringArray> {
        Ok(match values.data_type() {
            DataType::Boolean => {
                values.as_boolean().iter().map(|value| Some(if value? { "True" } else { "False" })).collect()
            }
            kind @ (DataType::Float32 | DataType::Float64) => {
                let (doubles, digits) =
                    (cast(values, &DataType::Float64)?, if *kind == DataType::Float32 { 7 } else { 15 });
                doubles.as_primitive::<Float64Type>().iter().map(|value| Some(float(value?, digits))).collect()
            }
            DataType::Timestamp(_, zone) => {
                let moments = cast(values, &DataType::Timestamp(TimeUnit::Microsecond, zone.clone()))?;
                moments.as_primitive::<TimestampMicrosecondType>().iter().map(|micros| moment(micros?)).collect()
            }
            DataType::FixedSizeBinary(16) => {
                values.as_fixed_size_binary().iter().map(|bytes| Some(guid(bytes?))).collect()
            }
            kind => {
                let texts = cast(values, &DataType::Utf8)?;
                let spelled = |text: &str| if kind.is_numeric() { self.decimal(text) } else { text.into() };
                texts.as_string::<i32>().iter().map(|text| text.map(spelled)).collect()
            }
        })
    }

    /// Money has no zeros at its end, and other decimals have none before the point.
    fn decimal(&self, text: &str) -> String {
        match text.split_once('.') {
            Some(_) if self.is_money => without_trailing_zeros(text).into(),
            Some((whole @ ("0" | "-0"), places)) => format!("{}.{places}", whole.trim_end_matches('0')),
            _ => text.into(),
        }
    }
}

fn without_trailing_zeros(number: &str) -> &str {
    if number.contains('.') { number.trim_end_matches('0').trim_end_matches('.') } else { number }
}

/// As C's `%G` with so many digits.
fn float(value: f64, digits: i32) -> String {
    let scientific = format!("{value:.*e}", digits as usize - 1);
    match scientific.split_once('e').and_then(|(mantissa, exponent)| Some((mantissa, exponent.parse::<i32>().ok()?))) {
        Some((_, exponent)) if (-4..digits).contains(&exponent) => {
            without_trailing_zeros(&format!("{value:.*}", (digits - 1 - exponent) as usize)).into()
        }
        Some((mantissa, exponent)) => format!("{}E{exponent:+03}", without_trailing_zeros(mantissa)),
        None => scientific,
    }
}

fn moment(micros: i64) -> Option<String> {
    let format = if micros % 1_000_000 == 0 { "%Y-%m-%d %H:%M:%S" } else { "%Y-%m-%d %H:%M:%S%.9f" };
    Some(
        DateTime::from_timestamp_micros(micros)
            .map_or_else(|| micros.to_string(), |moment| moment.format(format).to_string()),
    )
}

fn guid(bytes: &[u8]) -> String {
    let digits: String = bytes.iter().map(|byte| format!("{byte:02X}")).collect();
    format!("{{{}}}", [0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &digits[group]).join("-"))
}
