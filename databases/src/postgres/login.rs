//! Reaching PostgreSQL, and being let in.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::backend::Message;
use postgres_protocol::message::frontend;
use rowpump_job::{Error, Result};
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsConnector;

use super::wire::{Heard, Socket, Wire, request, signal};
use crate::blocking;
use crate::endpoint::Server;

const PORT: u16 = 5432;
const KEEP_ALIVE_AFTER: Duration = Duration::from_secs(30);

pub fn log_in(server: &Server, options: &[(&str, &str)]) -> Result<Wire> {
    let runtime = blocking::runtime()?;
    let socket = runtime.block_on(async { tokio::time::timeout(server.timeout, reach(server)).await });
    let mut wire = Wire::new(runtime, socket.map_err(|_| Error::passing("it does not answer"))??);
    let user = server.user.clone().or_else(|| std::env::var("USER").ok()).unwrap_or("postgres".into());
    let settings = [
        ("user", &*user),
        ("database", server.database.as_deref().unwrap_or(&user)),
        ("client_encoding", "UTF8"),
        ("application_name", "rowpump"),
    ];
    let mut next = Some(request(|bytes| frontend::startup_message(settings.iter().chain(options).copied(), bytes))?);
    let mut login = Login { user: &user, password: server.password.as_deref(), scram: None };
    while let Some(message) = next.take() {
        wire.exchange([message], Some(server.timeout), |heard| {
            if let Heard::Message(message) = heard {
                next = login.answer(message).map_err(Error::environment)?;
            }
            Ok(next.is_none())
        })?;
    }
    Ok(wire)
}

struct Login<'a> {
    user: &'a str,
    password: Option<&'a str>,
    /// Set until the server has shown that it knows the password too.
    scram: Option<ScramSha256>,
}

impl Login<'_> {
    fn answer(&mut self, message: Message) -> io::Result<Option<BytesMut>> {
        let password = || self.password.map(str::as_bytes).ok_or(io::Error::other("the server asks for a password"));
        let mut bytes = BytesMut::new();
        match (message, &mut self.scram) {
            (Message::AuthenticationCleartextPassword, None) => frontend::password_message(password()?, &mut bytes)?,
            (Message::AuthenticationMd5Password(body), None) => frontend::password_message(
                md5_hash(self.user.as_bytes(), password()?, body.salt()).as_bytes(),
                &mut bytes,
            )?,
            (Message::AuthenticationSasl(_), scram @ None) => {
                let scram = scram.insert(ScramSha256::new(password()?, ChannelBinding::unsupported()));
                frontend::sasl_initial_response(SCRAM_SHA_256, scram.message(), &mut bytes)?
            }
            (Message::AuthenticationSaslContinue(body), Some(scram)) => {
                scram.update(body.data())?;
                frontend::sasl_response(scram.message(), &mut bytes)?
            }
            (Message::AuthenticationSaslFinal(body), Some(scram)) => {
                scram.finish(body.data()).map(|()| self.scram = None)?
            }
            (Message::AuthenticationOk | Message::ParameterStatus(_) | Message::BackendKeyData(_), None)
            | (Message::NoticeResponse(_), _) => {}
            _ => return Err(io::Error::other("the server asks for another proof than a password")),
        }
        Ok(Some(bytes).filter(|bytes| !bytes.is_empty()))
    }
}

async fn reach(server: &Server) -> Result<Box<dyn Socket>> {
    let port = server.port.unwrap_or(PORT);
    if server.host.starts_with('/') {
        return Ok(Box::new(
            UnixStream::connect(format!("{}/.s.PGSQL.{port}", server.host)).await.map_err(Error::passing)?,
        ));
    }
    let mut socket = TcpStream::connect((&*server.host, port)).await.map_err(Error::passing)?;
    socket.set_nodelay(true)?;
    SockRef::from(&socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEP_ALIVE_AFTER))?;
    if !server.has_tls {
        return Ok(Box::new(socket));
    }
    let refusal = |cause: &dyn std::fmt::Display| Error::environment(format!("{cause}; {}", Server::TLS_ADVICE));
    socket.write_all(&signal(frontend::ssl_request)).await.map_err(Error::passing)?;
    if socket.read_u8().await.map_err(Error::passing)? != b'S' {
        return Err(refusal(&"the server has no TLS"));
    }
    let name = ServerName::try_from(server.host.clone()).map_err(Error::invalid)?;
    Ok(Box::new(TlsConnector::from(tls(server)?).connect(name, socket).await.map_err(|error| refusal(&error))?))
}

fn tls(server: &Server) -> Result<Arc<ClientConfig>> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(server.authorities()?);
    let builder =
        ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into()).with_safe_default_protocol_versions();
    Ok(builder.map_err(Error::internal)?.with_root_certificates(roots).with_no_client_auth().into())
}
