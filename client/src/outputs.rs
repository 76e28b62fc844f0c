//! Reading a Flight output.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow_flight::decode::FlightRecordBatchStream;
use arrow_flight::error::FlightError;
use arrow_flight::{FlightDescriptor, FlightEndpoint};
use futures::stream::{self, LocalBoxStream, StreamExt, TryStreamExt};
use rowpump_job::{Error, Result};
use rowpump_proto::{flight, from_status, to_status};

use crate::Client;

impl Client {
    /// An output's columns, and its rows in source order.
    pub async fn read(&self, job: &str, output: &str) -> Result<(SchemaRef, LocalBoxStream<'_, Result<RecordBatch>>)> {
        let descriptor = FlightDescriptor::new_path(vec![job.into(), output.into()]);
        let info = self
            .persist(async |url| {
                flight::client(&self.links, url).map_err(to_status)?.get_flight_info(descriptor.clone()).await
            })
            .await?
            .into_inner();
        let endpoints = stream::iter(info.endpoint.clone());
        let batches = endpoints.then(|endpoint| self.read_part(endpoint)).try_flatten();
        Ok((Arc::new(info.try_decode_schema().map_err(Error::internal)?), batches.boxed_local()))
    }

    /// From the worker if it can be reached, and otherwise through a coordinator.
    async fn read_part(
        &self,
        endpoint: FlightEndpoint,
    ) -> Result<impl futures::Stream<Item = Result<RecordBatch>> + use<>> {
        let ticket = endpoint.ticket.unwrap_or_default();
        let get = async |url: &str| flight::client(&self.links, url).map_err(to_status)?.do_get(ticket.clone()).await;
        let direct = match endpoint.location.first() {
            Some(worker) => get(&worker.uri).await.ok(),
            None => None,
        };
        let data = match direct {
            Some(data) => data,
            None => self.persist(get).await?,
        };
        Ok(FlightRecordBatchStream::new_from_flight_data(data.into_inner().map_err(FlightError::from)).map_err(
            |error| match error {
                FlightError::Tonic(status) => from_status(*status).within("the output was cut off"),
                other => Error::data(other),
            },
        ))
    }
}
