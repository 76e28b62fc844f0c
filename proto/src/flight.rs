//! Arrow Flight, cut down to the calls that rowpump answers.

use arrow_flight::flight_service_client::FlightServiceClient;
use arrow_flight::flight_service_server::{FlightService, FlightServiceServer};
use arrow_flight::{
    Action, ActionType, Criteria, Empty, FlightData, FlightDescriptor, FlightInfo, HandshakeRequest, HandshakeResponse,
    PollInfo, PutResult, SchemaResult,
};
use futures::stream::{self, BoxStream, StreamExt};
use prost::Message;
use rowpump_job::{Error, Result};
use tonic::{Request, Response, Status, Streaming};

use crate::{Links, MOST_MESSAGE_BYTES, Ticket, decode, from_status, to_status};

pub type Stream<T> = BoxStream<'static, Result<T, Status>>;

#[tonic::async_trait]
pub trait Flights: Send + Sync + 'static {
    async fn get(&self, ticket: Ticket) -> Result<Stream<FlightData>>;

    async fn list(&self) -> Result<Vec<FlightInfo>> {
        Err(ask_a_coordinator())
    }

    async fn info(&self, _descriptor: FlightDescriptor) -> Result<FlightInfo> {
        Err(ask_a_coordinator())
    }

    async fn put(&self, _data: Streaming<FlightData>) -> Result<PutResult> {
        Err(Error::invalid("rows are put only by workers, on workers"))
    }
}

fn ask_a_coordinator() -> Error {
    Error::invalid("this is a worker; ask a coordinator for outputs")
}

pub fn server<F: Flights>(flights: F) -> FlightServiceServer<Service<F>> {
    FlightServiceServer::new(Service(flights)).max_decoding_message_size(MOST_MESSAGE_BYTES)
}

pub fn client(links: &Links, url: &str) -> Result<FlightServiceClient<crate::Link>> {
    Ok(FlightServiceClient::new(links.to(url)?).max_decoding_message_size(MOST_MESSAGE_BYTES))
}

pub async fn get(links: &Links, url: &str, ticket: &Ticket) -> Result<Stream<FlightData>> {
    let answer = client(links, url)?.do_get(arrow_flight::Ticket::new(ticket.encode_to_vec())).await;
    Ok(answer.map_err(from_status)?.into_inner().boxed())
}

/// A server's URL as Flight clients spell it.
pub fn location(url: &str) -> String {
    url.replacen("https://", "grpc+tls://", 1).replacen("http://", "grpc+tcp://", 1)
}

pub struct Service<F>(F);

type Answer<T> = Result<Response<T>, Status>;

fn listed<T: Send + 'static>(items: Vec<T>) -> Answer<Stream<T>> {
    Ok(Response::new(stream::iter(items).map(Ok).boxed()))
}

#[tonic::async_trait]
impl<F: Flights> FlightService for Service<F> {
    type HandshakeStream = Stream<HandshakeResponse>;
    type ListFlightsStream = Stream<FlightInfo>;
    type DoGetStream = Stream<FlightData>;
    type DoPutStream = Stream<PutResult>;
    type DoExchangeStream = Stream<FlightData>;
    type DoActionStream = Stream<arrow_flight::Result>;
    type ListActionsStream = Stream<ActionType>;

    async fn list_flights(&self, _: Request<Criteria>) -> Answer<Self::ListFlightsStream> {
        listed(self.0.list().await.map_err(to_status)?)
    }

    async fn get_flight_info(&self, request: Request<FlightDescriptor>) -> Answer<FlightInfo> {
        self.0.info(request.into_inner()).await.map(Response::new).map_err(to_status)
    }

    async fn get_schema(&self, request: Request<FlightDescriptor>) -> Answer<SchemaResult> {
        Ok(self.get_flight_info(request).await?.map(|info| SchemaResult { schema: info.schema }))
    }

    async fn do_get(&self, request: Request<arrow_flight::Ticket>) -> Answer<Self::DoGetStream> {
        let ticket = decode(&request.get_ref().ticket).map_err(to_status)?;
        self.0.get(ticket).await.map(Response::new).map_err(to_status)
    }

    async fn do_put(&self, request: Request<Streaming<FlightData>>) -> Answer<Self::DoPutStream> {
        listed(vec![self.0.put(request.into_inner()).await.map_err(to_status)?])
    }

    async fn list_actions(&self, _: Request<Empty>) -> Answer<Self::ListActionsStream> {
        listed(Vec::new())
    }

    async fn handshake(&self, _: Request<Streaming<HandshakeRequest>>) -> Answer<Self::HandshakeStream> {
        Err(Status::unimplemented("there is no handshake; send the token with each call"))
    }

    async fn poll_flight_info(&self, _: Request<FlightDescriptor>) -> Answer<PollInfo> {
        Err(Status::unimplemented("use GetFlightInfo"))
    }

    async fn do_exchange(&self, _: Request<Streaming<FlightData>>) -> Answer<Self::DoExchangeStream> {
        Err(Status::unimplemented("use DoGet"))
    }

    async fn do_action(&self, _: Request<Action>) -> Answer<Self::DoActionStream> {
        Err(Status::unimplemented("there are no actions"))
    }
}
