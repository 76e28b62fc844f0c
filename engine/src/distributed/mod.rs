//! Every call into datafusion-distributed, which carries units and the parts of queries to workers.

mod channels;
mod codec;
mod query;
mod travel;
mod unit;

use std::sync::Arc;

use datafusion_distributed::{DistributedExt, Worker, WorkerQueryContext};
use rowpump_proto::MOST_MESSAGE_BYTES;
use tonic::service::Routes;

use self::codec::Codec;
pub use self::query::spread;
pub use self::unit::run_remotely;
use crate::Engine;

/// The service by which a worker takes plans.
pub fn worker_routes(engine: Arc<Engine>) -> Routes {
    let worker = Worker::from_session_builder(move |WorkerQueryContext { mut builder, headers }| {
        let builder = if headers.contains_key(query::HEADER) {
            query::task_session(builder, &engine)
        } else {
            builder.config().get_or_insert_default().set_extension(engine.clone());
            // A unit compiles its own expressions, and registering every function for each one is slow.
            builder.scalar_functions().take();
            Ok(builder)
        };
        std::future::ready(builder.map(|builder| builder.with_distributed_user_codec(Codec).build()))
    });
    Routes::new(worker.into_worker_server().max_decoding_message_size(MOST_MESSAGE_BYTES))
}
