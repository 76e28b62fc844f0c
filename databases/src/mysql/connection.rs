//! A client that blocks, and what its errors mean.

use std::time::Duration;

use mysql_async::prelude::Queryable;
use mysql_async::{BinlogStream, BinlogStreamRequest, Conn, DriverError, IoError, OptsBuilder, ServerError, SslOpts};
use rowpump_job::{Error, ErrorKind, Result};
use tokio::runtime::Runtime;
use tokio::time::timeout;

use crate::blocking;
use crate::endpoint::Server;
use crate::session::{Failure, Outcome};

/// The protocol's own limit. The server's is for each value, and a row has many.
const MOST_ROW_BYTES: usize = 1 << 30;

/// By SQLSTATE: data, constraints, subqueries with too many rows, truncations, views' checks, and what triggers signal.
const REFUSING_STATES: [&str; 6] = ["22", "23", "21000", "01", "44", "45"];
/// The same where the state says nothing: a row too large, a bad string, a value too large, no default, a bad value,
/// a view's check, a bad argument, no partition, a signal, another SRID, a check, and two of character sets.
const REFUSING_CODES: [u16; 13] = [1118, 1300, 1301, 1364, 1366, 1369, 1411, 1526, 1644, 3643, 3819, 3854, 3988];
/// Links and deadlocks.
const PASSING_STATES: [&str; 2] = ["08", "40"];
/// A conflict, too many sessions, a lock's timeout, an interruption, a table that is newer than the snapshot, a
/// session that has been killed, a deadlock of named locks, and a session that was idle.
const PASSING_CODES: [u16; 9] = [1020, 1040, 1203, 1205, 1317, 1412, 1927, 3058, 4031];

pub struct Connection {
    /// Taken only to say goodbye.
    client: Option<Conn>,
    runtime: Runtime,
    pub id: u32,
}

impl Connection {
    pub fn open(server: &Server) -> Result<Self> {
        let authorities = server.authorities()?.into_iter().map(|certificate| certificate.to_vec().into());
        let tls = SslOpts::default().with_disable_built_in_roots(true).with_root_certs(authorities.collect());
        let options = OptsBuilder::default()
            .ip_or_hostname(&server.host)
            .tcp_port(server.port.unwrap_or(3306))
            .socket(Some(&server.host).filter(|host| host.starts_with('/')))
            .prefer_socket(false)
            .tcp_keepalive(Some(Duration::from_secs(30)))
            .user(server.user.as_ref())
            .pass(server.password.as_ref())
            .db_name(server.database.as_ref())
            .ssl_opts(server.has_tls.then_some(tls))
            .max_allowed_packet(Some(MOST_ROW_BYTES))
            .connect_attribute("program_name", "rowpump");
        let runtime = blocking::runtime()?;
        let connected = runtime.block_on(async { timeout(server.timeout, Conn::new(options)).await });
        let client = connected.map_err(|_| Error::passing("it does not answer"))?.map_err(|error| {
            let is_tls = match &error {
                mysql_async::Error::Io(IoError::Io(cause)) => {
                    cause.get_ref().is_some_and(|cause| cause.is::<rustls::Error>())
                }
                other => matches!(
                    other,
                    mysql_async::Error::Io(_) | mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer)
                ),
            };
            let error = Error::from(failure(error));
            if is_tls { Error::environment(format!("{error}; {}", Server::TLS_ADVICE)) } else { error }
        })?;
        Ok(Self { id: client.id(), client: Some(client), runtime })
    }

    pub fn wait<T>(&mut self, call: impl AsyncFnOnce(&mut Conn) -> mysql_async::Result<T>) -> Outcome<T> {
        let client = self.client.as_mut().ok_or_else(|| Error::internal("the session has ended"))?;
        self.runtime.block_on(call(client)).map_err(failure)
    }

    /// After this, the connection is only good for [`wait_for`](Self::wait_for).
    pub fn replicate(&mut self, settings: &str, request: BinlogStreamRequest) -> Outcome<BinlogStream> {
        self.wait(async |client| client.query_drop(settings).await)?;
        let client = self.client.take().ok_or_else(|| Error::internal("the session has ended"))?;
        self.wait_for(client.get_binlog_stream(request))
    }

    pub fn wait_for<T>(&self, call: impl Future<Output = mysql_async::Result<T>>) -> Outcome<T> {
        self.runtime.block_on(call).map_err(failure)
    }
}

/// The server logs a session that just goes away.
impl Drop for Connection {
    fn drop(&mut self) {
        const PATIENCE: Duration = Duration::from_millis(20);
        if let Some(client) = self.client.take() {
            self.runtime.block_on(async { timeout(PATIENCE, client.disconnect()).await.ok() });
        }
    }
}

fn failure(error: mysql_async::Error) -> Failure {
    let (kind, message) = match error {
        mysql_async::Error::Server(ServerError { code, message, state }) => {
            let is = |states: &[&str], codes: &[u16]| {
                states.iter().any(|class| state.starts_with(class)) || codes.contains(&code)
            };
            if is(&REFUSING_STATES, &REFUSING_CODES) {
                return refusal(message);
            }
            (if is(&PASSING_STATES, &PASSING_CODES) { ErrorKind::Passing } else { ErrorKind::Environment }, message)
        }
        mysql_async::Error::Io(IoError::Io(cause)) => (ErrorKind::Passing, cause.to_string()),
        mysql_async::Error::Driver(cause @ (DriverError::ConnectionClosed | DriverError::PacketOutOfOrder)) => {
            (ErrorKind::Passing, cause.to_string())
        }
        other => (ErrorKind::Environment, other.to_string()),
    };
    Error::new(kind, message).into()
}

/// The server counts rows from the start of a statement, which would mislead.
pub fn refusal(message: String) -> Failure {
    let is_number = |text: &str| text.trim_end_matches('.').parse::<u64>().is_ok();
    let message = message.rsplit_once(" at row ").filter(|(_, row)| is_number(row)).map_or(&*message, |(own, _)| own);
    let column = message.rsplit_once("olumn '").and_then(|(_, rest)| Some(rest.rsplit_once('\'')?.0));
    // MariaDB has `database`.`table`.`column` in some.
    let column = column.or_else(|| message.rsplit_once("`.`")?.1.strip_suffix('`'));
    Failure::Refused { column: column.map(String::from), message: message.into() }
}
