//! The catalogue of kept outputs. Each part is an endpoint on the worker that serves it; a client that
//! cannot reach that worker may bring the same ticket here.

use arrow_flight::encode::{DictionaryHandling, FlightDataEncoderBuilder};
use arrow_flight::{Criteria, FlightData, FlightDescriptor, FlightEndpoint, FlightInfo};
use futures::{StreamExt, TryStreamExt};
use prost::Message;
use rowpump_job::{Error, Result};
use rowpump_proto::flight::{self, Flights, Stream};
use rowpump_proto::{JobStatus, KeptOutput, State, Ticket, VERSION, WorkerInfo, find_output, from_status};

use super::{Front, Role};
use crate::Handle;

struct Catalogue {
    jobs: Vec<JobStatus>,
    workers: Vec<WorkerInfo>,
}

impl Catalogue {
    async fn of(handle: &Handle) -> Result<Self> {
        handle.call(|scheduler, now| Ok(Self { jobs: scheduler.jobs(true, now), workers: scheduler.workers() })).await
    }

    /// The workers that can serve a part, best first.
    fn servers(&self, kept: &KeptOutput, number: usize) -> Result<Vec<&WorkerInfo>> {
        let part = &kept.parts[number];
        let mut able: Vec<&WorkerInfo> = self
            .workers
            .iter()
            .filter(|worker| if kept.is_private { worker.name == part.worker } else { worker.version == VERSION })
            .collect();
        if able.is_empty() {
            let cause = match kept.is_private {
                true => format!(
                    "it is kept by worker `{}`, which is gone; start that worker again, or run the job again",
                    part.worker
                ),
                false => "there is no worker to serve it".into(),
            };
            return Err(Error::data(format!(
                "part {} of {} of the output `{}` cannot be read: {cause}",
                number + 1,
                kept.parts.len(),
                kept.name
            )));
        }
        let turn = number % able.len();
        able.rotate_left(turn);
        able.sort_by_key(|worker| worker.draining || worker.stopping);
        Ok(able)
    }

    /// Fails if any part is lost, so that nobody reads less than the whole.
    fn info(&self, job: &JobStatus, kept: &KeptOutput, descriptor: FlightDescriptor) -> Result<FlightInfo> {
        let endpoint = |number| {
            FlightEndpoint::new().with_ticket(arrow_flight::Ticket::new(kept.ticket(&job.id, number).encode_to_vec()))
        };
        let located = (0..kept.parts.len())
            .map(|number| Ok(endpoint(number).with_location(flight::location(&self.servers(kept, number)?[0].url))));
        // An output without rows has one endpoint, here, so that a client still gets a stream with its columns.
        let endpoints = if kept.parts.is_empty() { vec![endpoint(0)] } else { located.collect::<Result<_>>()? };
        Ok(summary(kept, descriptor).with_endpoints(endpoints))
    }
}

fn summary(kept: &KeptOutput, descriptor: FlightDescriptor) -> FlightInfo {
    let info = FlightInfo { schema: kept.schema.clone().into(), ..FlightInfo::new() }
        .with_descriptor(descriptor)
        .with_ordered(true);
    info.with_total_records(kept.parts.iter().map(|part| part.rows as i64).sum())
        .with_total_bytes(kept.parts.iter().map(|part| part.bytes as i64).sum())
}

#[tonic::async_trait]
impl Flights for Front {
    /// The outputs of each job's latest run that succeeded. One with a lost part has no endpoints.
    async fn list(&self) -> Result<Vec<FlightInfo>> {
        let catalogue = match self.role().await? {
            Role::Leading(handle) => Catalogue::of(&handle).await?,
            Role::Following(leader) => {
                let listed = flight::client(&self.links, &leader)?
                    .list_flights(Criteria::default())
                    .await
                    .map_err(from_status)?;
                return listed.into_inner().try_collect().await.map_err(from_status);
            }
        };
        let mut names = std::collections::HashSet::new();
        let latest = catalogue.jobs.iter().filter(|job| job.state() == State::Succeeded && names.insert(&job.name));
        let infos = latest.flat_map(|job| job.kept.iter().map(move |kept| (job, kept))).map(|(job, kept)| {
            let descriptor = FlightDescriptor::new_path(vec![job.name.clone(), kept.name.clone()]);
            catalogue.info(job, kept, descriptor.clone()).unwrap_or_else(|_| summary(kept, descriptor))
        });
        Ok(infos.collect())
    }

    async fn info(&self, descriptor: FlightDescriptor) -> Result<FlightInfo> {
        let catalogue = match self.role().await? {
            Role::Leading(handle) => Catalogue::of(&handle).await?,
            Role::Following(leader) => {
                return Ok(flight::client(&self.links, &leader)?
                    .get_flight_info(descriptor)
                    .await
                    .map_err(from_status)?
                    .into_inner());
            }
        };
        let [job, output] = &descriptor.path[..] else {
            return Err(Error::invalid("ask for the path [job name or id, output name]"));
        };
        let (job, kept) = find_output(catalogue.jobs.iter(), job, output)?;
        catalogue.info(job, kept, descriptor)
    }

    async fn get(&self, ticket: Ticket) -> Result<Stream<FlightData>> {
        let catalogue = match self.role().await? {
            Role::Leading(handle) => Catalogue::of(&handle).await?,
            Role::Following(leader) => return flight::get(&self.links, &leader, &ticket).await,
        };
        let outputs = catalogue.jobs.iter().filter(|job| job.id == ticket.job).flat_map(|job| &job.kept);
        let kept = outputs
            .into_iter()
            .find(|kept| kept.destination == ticket.destination && (ticket.number as usize) < kept.parts.len().max(1));
        let kept = kept.ok_or_else(|| Error::environment("the output of this ticket has expired"))?;
        if kept.parts.is_empty() {
            let schema = arrow_flight::IpcMessage(kept.schema.clone().into())
                .try_into()
                .map(std::sync::Arc::new)
                .map_err(Error::internal)?;
            let encoder = FlightDataEncoderBuilder::new()
                .with_dictionary_handling(DictionaryHandling::Resend)
                .with_schema(schema);
            return Ok(encoder.build(futures::stream::empty()).map_err(tonic::Status::from).boxed());
        }
        let current = kept.ticket(&ticket.job, ticket.number as usize);
        let mut failure = Error::internal("a part has no server");
        for worker in catalogue.servers(kept, ticket.number as usize)? {
            match flight::get(&self.links, &worker.url, &current).await {
                Ok(rows) => return Ok(rows),
                Err(error) => failure = error.within(format!("worker `{}`", worker.name)),
            }
        }
        Err(failure)
    }
}
