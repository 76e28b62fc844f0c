//! A worker's Flight service: DoPut stages another worker's piece, and DoGet serves a kept part or a
//! parcel of an exchange.

use std::io::{Read, Write};
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{Schema, SchemaRef};
use arrow::ipc::reader::StreamReader;
use arrow_flight::decode::FlightRecordBatchStream;
use arrow_flight::encode::{DictionaryHandling, FlightDataEncoderBuilder};
use arrow_flight::error::FlightError;
use arrow_flight::{FlightData, PutResult};
use futures::{StreamExt, TryStreamExt, stream};
use prost::Message;
use rowpump_connector::{Piece, Shelf};
use rowpump_engine::Engine;
use rowpump_job::{Error, Result, crash_point};
use rowpump_proto::flight::{Flights, Stream};
use rowpump_proto::{Delivery, Parcel, Ticket, from_status, to_status};
use tonic::Streaming;

pub struct WorkerFlights(pub Arc<Engine>);

/// A kept part's columns and rows. The rows end in an error unless they are all there.
pub fn read_part(
    shelf: &dyn Shelf,
    ticket: &Ticket,
) -> Result<(SchemaRef, impl Iterator<Item = Result<RecordBatch>> + Send + use<>)> {
    let part = rowpump_engine::piece(
        ticket.part.as_ref().ok_or_else(|| Error::invalid("this ticket is for the coordinator"))?,
    );
    let damaged = |cause: &dyn std::fmt::Display| Error::data(format!("a part of this output is damaged: {cause}"));
    let mut batches = StreamReader::try_new_buffered(shelf.fetch(&ticket.staging, &part, 0..part.bytes)?, None)
        .map_err(|error| damaged(&error))?;
    let (schema, mut rows_left) = (batches.schema(), part.rows);
    let checked = std::iter::from_fn(move || match batches.next() {
        Some(batch) => Some(
            batch
                .inspect(|batch| rows_left = rows_left.wrapping_sub(batch.num_rows() as u64))
                .map_err(|error| damaged(&error)),
        ),
        None => {
            (std::mem::take(&mut rows_left) != 0).then(|| Err(damaged(&"it does not have the rows that were written")))
        }
    });
    Ok((schema, checked))
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(Error::internal)?
}

impl WorkerFlights {
    /// The bytes go as they are stored, so that they are decoded once, and no row is too large for a message.
    async fn send_parcel(&self, parcel: Parcel) -> Result<Stream<FlightData>> {
        const MESSAGE_BYTES: u64 = 512 << 10;
        let engine = self.0.clone();
        let bytes = blocking(move || engine.stored_parcel(&parcel)).await?;
        let messages = stream::try_unfold(bytes, |mut bytes| {
            blocking(move || {
                let mut body = Vec::with_capacity(MESSAGE_BYTES as usize);
                bytes.by_ref().take(MESSAGE_BYTES).read_to_end(&mut body)?;
                Ok((!body.is_empty()).then(|| (FlightData::new().with_data_body(body), bytes)))
            })
        });
        Ok(messages.map_err(to_status).boxed())
    }
}

#[tonic::async_trait]
impl Flights for WorkerFlights {
    async fn get(&self, ticket: Ticket) -> Result<Stream<FlightData>> {
        if let Some(parcel) = ticket.parcel {
            return self.send_parcel(parcel).await;
        }
        let shelf = self.0.registry.outputs.clone();
        let (schema, batches) = blocking(move || read_part(shelf.as_ref(), &ticket)).await?;
        let batches = stream::try_unfold(batches, |mut batches| {
            blocking(move || Ok(batches.next().transpose()?.map(|batch| (batch, batches))))
        });
        let encoder =
            FlightDataEncoderBuilder::new().with_dictionary_handling(DictionaryHandling::Resend).with_schema(schema);
        Ok(encoder.build(batches.map_err(|error| to_status(error).into())).map_err(tonic::Status::from).boxed())
    }

    async fn put(&self, mut data: Streaming<FlightData>) -> Result<PutResult> {
        let first = data.message().await.map_err(from_status)?.unwrap_or_default();
        let delivery: Delivery = rowpump_proto::decode(
            &first.flight_descriptor.as_ref().map(|descriptor| descriptor.cmd.clone()).unwrap_or_default(),
        )?;
        let spec = delivery.job.clone().ok_or_else(|| Error::invalid("rows are put only by workers"))?;
        let (registry, staging) = (self.0.registry.clone(), spec.staging(delivery.destination));
        let (name, staging_to_open) = (delivery.piece.clone(), staging.clone());
        let (target, mut stage) = blocking(move || {
            let job = spec.parse()?;
            let destination = job
                .destinations
                .get(delivery.destination as usize)
                .ok_or_else(|| Error::invalid("the job has no such destination"))?;
            let target = registry.destination(&destination.kind)?.target()?;
            let stage = target.stage(&staging_to_open, &name)?;
            Ok((target, stage))
        })
        .await?;
        let mut parcels = FlightRecordBatchStream::new_from_flight_data(
            stream::iter([Ok(first)]).chain(data.map_err(FlightError::from)),
        );
        while let Some(parcel) = parcels.try_next().await.map_err(Error::passing)? {
            stage = blocking(move || {
                let bytes = parcel.columns().first().and_then(|column| column.as_binary_opt::<i32>());
                bytes
                    .ok_or_else(|| Error::invalid("a piece travels as one binary column"))?
                    .iter()
                    .flatten()
                    .try_for_each(|bytes| stage.write_all(bytes))?;
                Ok(stage)
            })
            .await?;
            crash_point("while-receiving");
        }
        let bytes = blocking(move || {
            let piece = Piece { name: delivery.piece, bytes: stage.finish()?, rows: 0 };
            if delivery.is_final {
                target.prepare(&staging, &Arc::new(Schema::empty()), std::slice::from_ref(&piece))?;
            }
            Ok(piece.bytes)
        });
        Ok(PutResult {
            app_metadata: rowpump_proto::Piece { bytes: bytes.await?, ..Default::default() }.encode_to_vec().into(),
        })
    }
}
