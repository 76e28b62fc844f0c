//! A worker on a cluster: it registers in etcd, runs the plans that it is sent, takes pieces from other
//! workers over Flight, and serves the outputs that it keeps.

mod courier;
mod flights;
mod membership;

use std::sync::Arc;
use std::time::Duration;

use rowpump_engine::Engine;
use rowpump_job::Result;
use rowpump_proto::etcd::Etcd;
use rowpump_proto::{Links, Listener, WorkerInfo, flight};
use tokio_util::sync::CancellationToken;

use self::courier::FlightCourier;
pub use self::flights::read_part;

/// How long calls under way, such as a client's read, may delay the exit.
const LAST_CALLS: Duration = Duration::from_secs(5);

pub struct Worker {
    /// Its URL and its incarnation are filled in when it registers.
    pub info: WorkerInfo,
    pub engine: Engine,
    pub etcd: Etcd,
    pub links: Links,
    /// How long it waits to be relieved of its work once it has been told to stop.
    pub grace: Duration,
}

impl Worker {
    /// Serves until the coordinator lets it go, which `stop` asks for.
    pub async fn serve(self, listener: Listener, stop: CancellationToken) -> Result<()> {
        let courier = Arc::new(FlightCourier(self.links.clone()));
        let (links, url) = (Some(self.links), listener.url.clone());
        let engine = Arc::new(Engine { courier: Some(courier), links, url, ..self.engine });
        let routes = rowpump_engine::worker_routes(engine.clone())
            .add_service(flight::server(flights::WorkerFlights(engine.clone())));
        let info = WorkerInfo { url: listener.url.clone(), ..self.info };
        let has_left = CancellationToken::new();
        let take_part = async {
            membership::keep(&self.etcd, info, &stop, &engine.dismissed, self.grace).await?;
            has_left.cancel();
            tokio::time::sleep(LAST_CALLS).await;
            Ok(())
        };
        tokio::select! {
            served = listener.serve(routes, has_left.cancelled()) => served,
            left = take_part => left,
        }
    }
}
