//! Removing all that Unicode calls white space, where `trim` knows only the space.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{AsArray, StringArray};
use arrow::datatypes::DataType;
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf};

pub fn functions() -> [ScalarUDF; 2] {
    [
        on_text("trim_whitespace", |text| text.trim().into()),
        on_text("remove_whitespace", |text| match text.contains(char::is_whitespace) {
            true => text.replace(char::is_whitespace, "").into(),
            false => text.into(),
        }),
    ]
}

fn on_text(name: &str, change: fn(&str) -> Cow<str>) -> ScalarUDF {
    let apply = move |arguments: &[ColumnarValue]| {
        let texts = ColumnarValue::values_to_arrays(arguments)?;
        let changed: StringArray = texts[0].as_string::<i32>().iter().map(|text| text.map(change)).collect();
        Ok(ColumnarValue::Array(Arc::new(changed)))
    };
    create_udf(name, vec![DataType::Utf8], DataType::Utf8, Volatility::Immutable, Arc::new(apply))
}
