//! Our links as the library's channels. A link's failure gets its kind here, where it is first seen, since
//! another hop would leave only its text.

use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use datafusion_distributed::{
    ChannelResolver, CoordinatorToWorkerMsg, ExecuteTaskRequest, GetWorkerInfoRequest, GetWorkerInfoResponse,
    SetPlanRequest, WorkerChannel, WorkerToCoordinatorMsg,
};
use futures::stream::{BoxStream, StreamExt, TryStreamExt};
use rowpump_job::Error;
use rowpump_proto::Links;
use tokio::runtime::Handle;
use tonic::codegen::http::HeaderMap;
use url::Url;

use crate::expression::Fatal;

pub struct Channels {
    links: Links,
    /// Where connections run. They are shared and must answer pings, so never on a query's threads.
    runtime: Handle,
}

impl Channels {
    pub fn new(links: Links, runtime: Handle) -> Self {
        Self { links, runtime }
    }
}

#[async_trait]
impl ChannelResolver for Channels {
    async fn get_worker_client_for_url(&self, url: &Url) -> Result<Box<dyn WorkerChannel>> {
        let _entered = self.runtime.enter();
        let link = self.links.to(url.as_str().trim_end_matches('/')).map_err(Fatal)?;
        Ok(Box::new(Channel(create_worker_client(BoxCloneSyncChannel::new(link)))))
    }
}

struct Channel(Box<dyn WorkerChannel>);

#[async_trait]
impl WorkerChannel for Channel {
    async fn coordinator_channel(
        &mut self,
        headers: HeaderMap,
        request: SetPlanRequest,
        messages: BoxStream<'static, CoordinatorToWorkerMsg>,
        metrics: ExecutionPlanMetricsSet,
        context: &Arc<TaskContext>,
    ) -> Result<BoxStream<'static, Result<WorkerToCoordinatorMsg>>> {
        let answers = self.0.coordinator_channel(headers, request, messages, metrics, context).await;
        Ok(answers.map_err(with_kind)?.map_err(with_kind).boxed())
    }

    async fn execute_task(
        &mut self,
        headers: HeaderMap,
        request: ExecuteTaskRequest,
        metrics: ExecutionPlanMetricsSet,
        context: &Arc<TaskContext>,
    ) -> Result<Vec<BoxStream<'static, Result<RecordBatch>>>> {
        let partitions = self.0.execute_task(headers, request, metrics, context).await.map_err(with_kind)?;
        Ok(partitions.into_iter().map(|batches| batches.map_err(with_kind).boxed()).collect())
    }

    async fn get_worker_info(&mut self, request: GetWorkerInfoRequest) -> Result<GetWorkerInfoResponse> {
        self.0.get_worker_info(request).await.map_err(with_kind)
    }
}

fn with_kind(error: DataFusionError) -> DataFusionError {
    match error.find_root() {
        DataFusionError::External(cause) if let Some(status) = cause.downcast_ref::<tonic::Status>() => {
            Fatal(rowpump_proto::from_status(status.clone())).into()
        }
        // The worker has been restarted, or the link that carried its plan was lost.
        DataFusionError::Execution(cause) if cause.contains("timed-out while waiting for the plan") => {
            Fatal(Error::passing("a worker did not get its part of the work")).into()
        }
        _ => error,
    }
}
