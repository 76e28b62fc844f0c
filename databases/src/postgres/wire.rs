//! Messages to and from PostgreSQL, as `postgres-protocol` spells them.
//!
//! The clients that are built on that crate allocate for each row of a COPY, and have the server answer each
//! statement of a pipeline by itself. That is a tenth of the time of a read, and half that of data-driven queries.

use std::cell::Cell;
use std::io;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use fallible_iterator::FallibleIterator;
use postgres_protocol::message::backend::{COPY_DATA_TAG, COPY_OUT_RESPONSE_TAG, ErrorResponseBody, Message};
use postgres_protocol::message::frontend;
use rowpump_job::{Error, ErrorKind};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::runtime::Runtime;

use crate::session::{Failure, Outcome};

const COPY_BOTH_RESPONSE_TAG: u8 = b'W';
const READ_BYTES: usize = 256 << 10;
/// The server sends this much at a time while it has more to say.
const SERVER_BUFFER_BYTES: usize = 8 << 10;
const PAUSE: Duration = Duration::from_micros(400);

pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

pub struct Wire {
    reader: ReadHalf<Box<dyn Socket>>,
    writer: WriteHalf<Box<dyn Socket>>,
    received: BytesMut,
    /// The first error since the server was last ready.
    refusal: Option<Failure>,
    runtime: Runtime,
}

pub enum Heard<'a, 'b> {
    /// As many of a COPY's as have arrived.
    Rows(&'a mut [&'b [u8]]),
    Message(Message),
}

/// One of `frontend`'s messages, or several.
pub fn request(write: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> Outcome<BytesMut> {
    let mut bytes = BytesMut::new();
    write(&mut bytes).map_err(Error::data)?;
    Ok(bytes)
}

/// One of those that cannot fail.
pub fn signal(write: fn(&mut BytesMut)) -> BytesMut {
    let mut bytes = BytesMut::new();
    write(&mut bytes);
    bytes
}

pub fn lost(error: io::Error) -> Failure {
    Error::passing(error).into()
}

impl Wire {
    pub fn new(runtime: Runtime, socket: Box<dyn Socket>) -> Self {
        let (reader, writer) = tokio::io::split(socket);
        Self { reader, writer, received: BytesMut::new(), refusal: None, runtime }
    }

    /// Sends requests while it passes on the answers, until the server is ready for more or `hear` has had enough.
    /// Both go on at once, or a server with much to say would stop listening.
    pub fn exchange(
        &mut self,
        requests: impl IntoIterator<Item = impl AsRef<[u8]>>,
        patience: Option<Duration>,
        hear: impl FnMut(Heard) -> Outcome<bool>,
    ) -> Outcome<()> {
        let ended = self.exchange_for(requests, patience.unwrap_or(Duration::MAX), hear);
        ended.unwrap_or_else(|| Err(Error::passing("it does not answer").into()))
    }

    /// `None` if it has not ended in that time. Another call goes on from there.
    pub fn exchange_for(
        &mut self,
        requests: impl IntoIterator<Item = impl AsRef<[u8]>>,
        time: Duration,
        mut hear: impl FnMut(Heard) -> Outcome<bool>,
    ) -> Option<Outcome<()>> {
        let (Self { reader, writer, received, refusal, runtime }, is_over) = (self, Cell::new(false));
        let send = async {
            for request in requests.into_iter().take_while(|_| !is_over.get()) {
                writer.write_all(request.as_ref()).await?;
            }
            writer.flush().await
        };
        let listen = async {
            let outcome = loop {
                match pass_on(received, refusal, &mut hear) {
                    Ok(true) => received.reserve(READ_BYTES),
                    ended => break ended.map(drop),
                }
                match reader.read_buf(received).await {
                    // To wake this thread for each few rows takes a tenth of the server's time.
                    Ok(count) if (SERVER_BUFFER_BYTES..READ_BYTES / 4).contains(&count) => std::thread::sleep(PAUSE),
                    Ok(1..) => {}
                    Ok(0) => break Err(Error::passing("the server has closed the connection").into()),
                    Err(error) => break Err(lost(error)),
                }
            };
            is_over.set(true);
            refusal.take().map_or(outcome, Err)
        };
        runtime.block_on(async {
            let (sent, heard) = tokio::time::timeout(time, futures::future::join(send, listen)).await.ok()?;
            Some(heard.and(sent.map_err(lost)))
        })
    }
}

/// Takes the whole messages off the front. Returns whether more are wanted.
fn pass_on(
    received: &mut BytesMut,
    refusal: &mut Option<Failure>,
    hear: &mut impl FnMut(Heard) -> Outcome<bool>,
) -> Outcome<bool> {
    loop {
        let (mut rows, mut rest) = (Vec::new(), &received[..]);
        while let Some((&[COPY_DATA_TAG, a, b, c, d], after)) = rest.split_first_chunk()
            && let Some((row, after)) =
                after.split_at_checked((u32::from_be_bytes([a, b, c, d]) as usize).wrapping_sub(4))
        {
            rows.push(row);
            rest = after;
        }
        let taken = received.len() - rest.len();
        let goes_on = rows.is_empty() || hear(Heard::Rows(&mut rows))?;
        received.advance(taken);
        if !goes_on {
            return Ok(false);
        }
        // The library lacks the start of a COPY that goes both ways, which is spelled as that of any other.
        if received.first() == Some(&COPY_BOTH_RESPONSE_TAG) {
            received[0] = COPY_OUT_RESPONSE_TAG;
        }
        match Message::parse(received).map_err(lost)? {
            None => return Ok(true),
            Some(Message::ReadyForQuery(_)) => return Ok(false),
            Some(Message::ErrorResponse(error)) => _ = refusal.get_or_insert(failure(&error)),
            Some(message) => {
                if !hear(Heard::Message(message))? {
                    return Ok(false);
                }
            }
        }
    }
}

fn failure(error: &ErrorResponseBody) -> Failure {
    let field = |tag: u8| {
        let found = error.fields().find(|field| Ok(field.type_() == tag)).ok()??;
        Some(String::from_utf8_lossy(found.value_bytes()).into_owned())
    };
    let (code, message) =
        (field(b'C').unwrap_or_default(), [b'M', b'D'].into_iter().filter_map(field).collect::<Vec<_>>().join(". "));
    let is = |classes: &[&str]| classes.iter().any(|class| code.starts_with(class));
    // Data, constraints, subqueries with too many rows, what triggers raise, views' checks, and values too large.
    if is(&["22", "23", "21", "27", "P0", "44", "54000"]) {
        let of_copy =
            |context: String| Some(context.lines().last()?.split_once(", column ")?.1.split(": ").next()?.into());
        return Failure::Refused { message, column: field(b'c').or_else(|| field(b'W').and_then(of_copy)) };
    }
    // Links, deadlocks and conflicts, restarts, too many sessions, and locks on tables and slots.
    Error::new(
        if is(&["08", "40", "57P", "53300", "55P03", "55006"]) { ErrorKind::Passing } else { ErrorKind::Environment },
        message,
    )
    .into()
}

/// Without a goodbye, the server logs a complaint.
impl Drop for Wire {
    fn drop(&mut self) {
        self.exchange([signal(frontend::terminate)], Some(Duration::ZERO), |_| Ok(false)).ok();
    }
}
