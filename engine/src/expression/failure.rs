//! What a DataFusion error means for a row, or for the whole unit.

use std::fmt;

use datafusion::common::DataFusionError;
use rowpump_connector::FaultCode;
use rowpump_job::Error;
use rowpump_proto::Failure;

use super::exact_cast::CastFault;

/// Why a value could not be worked out.
pub fn cause(error: &DataFusionError) -> (FaultCode, String) {
    match error.find_root() {
        DataFusionError::External(cause) if let Some(CastFault(code, message)) = cause.downcast_ref() => {
            (*code, message.clone())
        }
        DataFusionError::ArrowError(cause, _) if matches!(**cause, arrow::error::ArrowError::DivideByZero) => {
            (FaultCode::Expression, "division by zero".into())
        }
        root => (FaultCode::Expression, root.message().lines().next().unwrap_or_default().into()),
    }
}

/// One of our errors, which is no row's fault, on its way through DataFusion. Between workers only its
/// text travels, so that holds its kind.
#[derive(Debug)]
pub struct Fatal(pub Error);

const KIND_MARK: &str = "rowpump failure ";

impl Fatal {
    pub fn within(error: &DataFusionError) -> Option<Error> {
        let DataFusionError::External(cause) = error.find_root() else { return None };
        let text = cause.to_string();
        let (kind, message) = text.strip_prefix(KIND_MARK)?.split_once(": ")?;
        Some(Failure { kind: kind.parse().ok()?, message: message.into(), problems: Vec::new() }.into())
    }
}

impl From<Fatal> for DataFusionError {
    fn from(fatal: Fatal) -> Self {
        Self::External(fatal.into())
    }
}

impl fmt::Display for Fatal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Failure { kind, message, .. } = self.0.clone().into();
        write!(formatter, "{KIND_MARK}{kind}: {message}")
    }
}

impl std::error::Error for Fatal {}
