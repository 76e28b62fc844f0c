//! Sends a piece to a destination worker as a Flight DoPut. The rows have been encoded where they were, so
//! what travels is one binary column of the piece's bytes.

use std::io::{self, Write};
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, RecordBatch};
use arrow::buffer::OffsetBuffer;
use arrow_flight::FlightDescriptor;
use arrow_flight::encode::FlightDataEncoderBuilder;
use futures::StreamExt;
use prost::Message;
use rowpump_connector::{Stage, arrow_failure};
use rowpump_engine::Courier;
use rowpump_job::{Error, Result};
use rowpump_proto::{Delivery, Links, Piece, flight, from_status};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

const PARCEL_BYTES: usize = 512 << 10;
const PARCELS_IN_HAND: usize = 2;

pub struct FlightCourier(pub Links);

impl Courier for FlightCourier {
    fn stage_at(&self, url: &str, delivery: Delivery) -> Result<Box<dyn Stage>> {
        let mut client = flight::client(&self.0, url)?;
        let (parcels, mut waiting) = mpsc::channel(PARCELS_IN_HAND);
        let encoder = FlightDataEncoderBuilder::new()
            .with_flight_descriptor(Some(FlightDescriptor::new_cmd(delivery.encode_to_vec())));
        let data = encoder.build(futures::stream::poll_fn(move |context| waiting.poll_recv(context)).map(Ok));
        let url = url.to_owned();
        let put = async move {
            // If encoding fails, the stream ends short, and the sizes then differ.
            let mut answers =
                client.do_put(data.filter_map(async |data| data.ok())).await.map_err(from_status)?.into_inner();
            let answer =
                answers.message().await.map_err(from_status)?.ok_or_else(|| Error::passing("it did not answer"))?;
            Ok(rowpump_proto::decode::<Piece>(&answer.app_metadata)?.bytes)
        };
        let runtime = Handle::try_current().map_err(Error::internal)?;
        let call = AbortOnDropHandle::new(
            runtime.spawn(async move { put.await.map_err(|error: Error| error.within(format!("sending to {url}"))) }),
        );
        Ok(Box::new(RemoteStage { runtime, parcels: Some(parcels), call: Some(call), parcel: Vec::new(), sent: 0 }))
    }
}

struct RemoteStage {
    runtime: Handle,
    parcels: Option<mpsc::Sender<RecordBatch>>,
    call: Option<AbortOnDropHandle<Result<u64>>>,
    parcel: Vec<u8>,
    sent: u64,
}

impl RemoteStage {
    fn send(&mut self) -> Result<()> {
        let bytes = std::mem::take(&mut self.parcel);
        self.sent += bytes.len() as u64;
        let column: ArrayRef =
            Arc::new(BinaryArray::new(OffsetBuffer::from_lengths([bytes.len()]), bytes.into(), None));
        let batch = RecordBatch::try_from_iter([("bytes", column)]).map_err(arrow_failure)?;
        let (Some(parcels), Some(call)) = (&self.parcels, &mut self.call) else {
            return Err(Error::passing("the piece could not be sent"));
        };
        let refusal = self.runtime.block_on(async {
            tokio::select! {
                Ok(()) = parcels.send(batch) => None,
                ended = call => Some(ended),
            }
        });
        let Some(ended) = refusal else { return Ok(()) };
        self.call = None;
        ended.map_err(Error::internal)?.and(Err(Error::passing("the other worker stopped listening")))
    }
}

impl Write for RemoteStage {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = bytes.len().min(PARCEL_BYTES - self.parcel.len());
        self.parcel.extend_from_slice(&bytes[..taken]);
        if self.parcel.len() == PARCEL_BYTES {
            self.send().map_err(io::Error::other)?;
        }
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Stage for RemoteStage {
    fn finish(mut self: Box<Self>) -> Result<u64> {
        self.send()?;
        self.parcels = None;
        let call = self.call.take().ok_or_else(|| Error::passing("the piece could not be sent"))?;
        match self.runtime.block_on(call).map_err(Error::internal)?? {
            staged if staged == self.sent => Ok(staged),
            staged => Err(Error::passing(format!("{} bytes were sent, but {staged} arrived", self.sent))),
        }
    }
}
