//! Our own operators on their way to a worker.

use std::sync::Arc;

use datafusion::common::{Result, internal_datafusion_err, internal_err};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use prost::Message;
use rowpump_proto::Unit;

use crate::query::{AheadExec, ScanExec, ScanSpec, WindowRunsExec};
use crate::unit_exec::UnitExec;

/// The first byte says which operator follows.
const UNIT: u8 = 1;
const SCAN: u8 = 2;
const AHEAD: u8 = 3;
const WINDOW_RUNS: u8 = 4;

#[derive(Debug)]
pub struct Codec;

impl PhysicalExtensionCodec for Codec {
    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let damaged = |error| internal_datafusion_err!("{error}");
        match (bytes, inputs) {
            ([UNIT, unit @ ..], []) => Ok(Arc::new(UnitExec::new(Unit::decode(unit).map_err(damaged)?))),
            ([SCAN, spec @ ..], []) => Ok(Arc::new(ScanExec::from_spec(ScanSpec::decode(spec).map_err(damaged)?)?)),
            ([AHEAD], [input]) => Ok(AheadExec::over(input.clone())),
            ([WINDOW_RUNS], [window]) => Ok(WindowRunsExec::over(window.clone())),
            _ => internal_err!("the plan has an operator that this worker does not know"),
        }
    }

    fn try_encode(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        bytes: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let (tag, body) = match plan {
            _ if let Some(unit) = plan.downcast_ref::<UnitExec>() => (UNIT, unit.unit.encode_to_vec()),
            _ if let Some(scan) = plan.downcast_ref::<ScanExec>() => (SCAN, scan.spec()?.encode_to_vec()),
            _ if plan.is::<AheadExec>() => (AHEAD, Vec::new()),
            _ if plan.is::<WindowRunsExec>() => (WINDOW_RUNS, Vec::new()),
            _ => return internal_err!("{} cannot be sent to a worker", plan.name()),
        };
        bytes.push(tag);
        bytes.extend(body);
        Ok(())
    }
}
