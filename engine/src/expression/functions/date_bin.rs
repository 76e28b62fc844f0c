//! `date_bin` that fails where DataFusion's gives NULL, which is wherever nanoseconds overflow.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{Result, exec_err};
use datafusion::functions::datetime::date_bin;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature};

pub fn function() -> ScalarUDF {
    DateBin(date_bin()).into()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct DateBin(Arc<ScalarUDF>);

impl ScalarUDFImpl for DateBin {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.0.inner().return_type(arguments)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let rows = call.number_rows;
        let nulls = |values: &ColumnarValue| match values {
            ColumnarValue::Array(values) => values.logical_null_count(),
            ColumnarValue::Scalar(value) => rows * usize::from(value.is_null()),
        };
        // Only one argument can differ from row to row.
        let given = call.args.iter().map(nulls).max().unwrap_or_default();
        let bins = self.0.invoke_with_args(call)?;
        if nulls(&bins) > given {
            return exec_err!("a moment is out of range for date_bin, which takes the years 1678 to 2261");
        }
        Ok(bins)
    }
}
