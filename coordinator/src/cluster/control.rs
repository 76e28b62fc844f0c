//! The calls of `submit`, `status` and the other cluster commands.

use std::time::Duration;

use rowpump_job::Result;
use rowpump_proto::control_client::ControlClient;
use rowpump_proto::control_server::Control;
use rowpump_proto::{
    DrainRequest, JobId, JobList, JobSpec, JobStatus, Link, MOST_MESSAGE_BYTES, Nothing, StatusRequest, WorkerList,
    from_status, to_status,
};
use tonic::{Request, Response, Status};

use super::{Front, Role};
use crate::Handle;

const LONGEST_WAIT: Duration = Duration::from_secs(5);

type Answer<T> = Result<Response<T>, Status>;

impl Front {
    /// Answers as the leader, or asks it.
    async fn answer<Q: Clone, T>(
        &self,
        request: Request<Q>,
        lead: impl AsyncFnOnce(Handle, Q) -> Result<T>,
        ask: impl AsyncFnOnce(&mut ControlClient<Link>, Q) -> Answer<T> + Copy,
    ) -> Answer<T> {
        let request = request.into_inner();
        loop {
            let leader = match self.role().await.map_err(to_status)? {
                Role::Leading(handle) => return lead(handle, request).await.map(Response::new).map_err(to_status),
                Role::Following(leader) => leader,
            };
            let mut client = ControlClient::new(self.links.to(&leader).map_err(to_status)?)
                .max_decoding_message_size(MOST_MESSAGE_BYTES);
            // A frozen leader never answers, and by the time that the link gives up there is a new one.
            tokio::select! {
                answer = ask(&mut client, request.clone()) => return passed_on(answer),
                () = self.stops_following(&leader) => {}
            }
        }
    }

    async fn stops_following(&self, leader: &str) {
        self.role.clone().wait_for(|role| !matches!(role, Some(Role::Following(url)) if url == leader)).await.ok();
    }
}

/// A failure of the link to the leader becomes one of this coordinator's own, so the client knows it is here.
fn passed_on<T>(answer: Answer<T>) -> Answer<T> {
    answer.map(|answer| Response::new(answer.into_inner())).map_err(|status| to_status(from_status(status)))
}

#[tonic::async_trait]
impl Control for Front {
    async fn submit(&self, request: Request<JobSpec>) -> Answer<JobStatus> {
        let lead = async |handle: Handle, spec| handle.call(|scheduler, now| scheduler.submit(spec, now)).await;
        self.answer(request, lead, async |leader, spec| leader.submit(spec).await).await
    }

    async fn status(&self, request: Request<StatusRequest>) -> Answer<JobStatus> {
        let lead = async |handle: Handle, asked: StatusRequest| {
            handle.status(&asked.id, Duration::from_millis(asked.wait_millis.into()).min(LONGEST_WAIT)).await
        };
        self.answer(request, lead, async |leader, asked| leader.status(asked).await).await
    }

    async fn jobs(&self, request: Request<Nothing>) -> Answer<JobList> {
        let lead = async |handle: Handle, _| {
            handle.call(|scheduler, now| Ok(JobList { jobs: scheduler.jobs(false, now) })).await
        };
        self.answer(request, lead, async |leader, nothing| leader.jobs(nothing).await).await
    }

    async fn cancel(&self, request: Request<JobId>) -> Answer<JobStatus> {
        let lead =
            async |handle: Handle, job: JobId| handle.call(move |scheduler, now| scheduler.cancel(&job.id, now)).await;
        self.answer(request, lead, async |leader, job| leader.cancel(job).await).await
    }

    async fn resume(&self, request: Request<JobId>) -> Answer<JobStatus> {
        let lead =
            async |handle: Handle, job: JobId| handle.call(move |scheduler, now| scheduler.resume(&job.id, now)).await;
        self.answer(request, lead, async |leader, job| leader.resume(job).await).await
    }

    async fn workers(&self, request: Request<Nothing>) -> Answer<WorkerList> {
        let lead =
            async |handle: Handle, _| handle.call(|scheduler, _| Ok(WorkerList { workers: scheduler.workers() })).await;
        self.answer(request, lead, async |leader, nothing| leader.workers(nothing).await).await
    }

    async fn drain(&self, request: Request<DrainRequest>) -> Answer<WorkerList> {
        let lead = async |handle: Handle, asked: DrainRequest| {
            handle
                .call(move |scheduler, _| {
                    Ok(WorkerList { workers: scheduler.drain(&asked.name, &asked.incarnation)?.into_iter().collect() })
                })
                .await
        };
        self.answer(request, lead, async |leader, asked| leader.drain(asked).await).await
    }
}
