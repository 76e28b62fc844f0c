//! Connections between processes: the token, TLS, and the settings that notice a frozen peer.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use http::header::{AUTHORIZATION, HeaderValue};
use rowpump_job::{Error, Result};
use subtle::ConstantTimeEq;
use tonic::body::Body;
use tonic::service::{Interceptor, InterceptorLayer, Routes};
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity, Server, ServerTlsConfig};
use tonic::{Request, Status};

/// Room for a batch that holds the longest row.
pub const MOST_MESSAGE_BYTES: usize = 512 << 20;
const PING_EVERY: Duration = Duration::from_secs(1);
const PING_PATIENCE: Duration = Duration::from_secs(4);
const STREAM_WINDOW: u32 = 4 << 20;
const CONNECTION_WINDOW: u32 = 64 << 20;

/// PEM texts.
#[derive(Clone, Default)]
pub struct Tls {
    /// Unset, the system's authorities are trusted.
    pub authority: Option<Vec<u8>>,
    /// A certificate and its key.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
}

impl Tls {
    pub(crate) fn client(&self) -> ClientTlsConfig {
        let config = match &self.authority {
            Some(authority) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(authority)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        self.identity
            .iter()
            .fold(config, |config, (certificate, key)| config.identity(Identity::from_pem(certificate, key)))
    }
}

/// All of a process's links, and what it needs to make one.
#[derive(Clone)]
pub struct Links {
    bearer: HeaderValue,
    tls: Tls,
    /// Whether links without TLS may leave the machine.
    pub(crate) insecure: bool,
    channels: Arc<Mutex<HashMap<String, Channel>>>,
}

impl Links {
    pub fn new(token: &str, tls: Tls, insecure: bool) -> Result<Self> {
        let bearer =
            HeaderValue::try_from(format!("Bearer {token}")).ok().filter(|_| !token.is_empty() && token.is_ascii());
        let mut bearer = bearer.ok_or_else(|| Error::invalid("the token must be one line of ASCII, and not empty"))?;
        bearer.set_sensitive(true);
        Ok(Self { bearer, tls, insecure, channels: Arc::default() })
    }

    /// Connects when it is first used, and again when it has to.
    pub fn to(&self, url: &str) -> Result<Link> {
        const MOST_REMEMBERED: usize = 4096;
        let mut channels = self.channels.lock().unwrap_or_else(PoisonError::into_inner);
        if !channels.contains_key(url) {
            if channels.len() == MOST_REMEMBERED {
                channels.clear();
            }
            channels.insert(url.into(), self.endpoint(url)?.connect_lazy());
        }
        Ok(Link { channel: channels[url].clone(), bearer: self.bearer.clone() })
    }

    fn endpoint(&self, url: &str) -> Result<Endpoint> {
        let (url, has_tls) = checked_url(url, self.tls.authority.is_some(), self.insecure)?;
        let endpoint = Endpoint::from_shared(url)
            .map_err(Error::invalid)?
            .connect_timeout(PING_PATIENCE)
            .http2_keep_alive_interval(PING_EVERY)
            .keep_alive_timeout(PING_PATIENCE)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW);
        if has_tls {
            endpoint.tls_config(self.tls.client().timeout(PING_PATIENCE)).map_err(tls_failure)
        } else {
            Ok(endpoint)
        }
    }

    /// Binds `address`. Others are told to connect to `advertise`, or else to that address.
    pub fn listen(&self, address: SocketAddr, advertise: Option<&str>) -> Result<Listener> {
        let has_tls = self.tls.identity.is_some();
        if !has_tls && !self.insecure && !address.ip().is_loopback() {
            return Err(Error::invalid(format!(
                "{address} can be reached from other machines, and without TLS the token and the rows would \
                 travel in the clear; give `--tls-cert` and `--tls-key`, or `--insecure`"
            )));
        }
        if advertise.is_none() && address.ip().is_unspecified() {
            return Err(Error::invalid(format!(
                "nobody can connect to {address}; give `--advertise` the URL that they should use"
            )));
        }
        let mut server = Server::builder()
            .http2_keepalive_interval(Some(PING_EVERY))
            .http2_keepalive_timeout(Some(PING_PATIENCE * 5))
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_concurrent_streams(None);
        if let Some((certificate, key)) = &self.tls.identity {
            server = server
                .tls_config(ServerTlsConfig::new().identity(Identity::from_pem(certificate, key)))
                .map_err(tls_failure)?;
        }
        let incoming = TcpIncoming::bind(address)
            .map_err(|error| Error::environment(format!("cannot listen on {address}: {error}")))?;
        let bound = incoming.local_addr()?.to_string();
        let (url, _) = checked_url(advertise.unwrap_or(&bound), has_tls, self.insecure)?;
        Ok(Listener { url, server, incoming: incoming.with_nodelay(Some(true)), guard: Guard(self.bearer.clone()) })
    }
}

/// The URL with an HTTP scheme, and whether that is TLS. Fails if it would leave the machine in the clear.
pub(crate) fn checked_url(written: &str, defaults_to_tls: bool, insecure: bool) -> Result<(String, bool)> {
    let (has_tls, address) = match written.split_once("://") {
        Some(("https" | "grpc+tls", address)) => (true, address),
        Some(("http" | "grpc" | "grpc+tcp", address)) => (false, address),
        Some((scheme, _)) => {
            return Err(Error::invalid(format!("a server's URL starts with http:// or https://, not {scheme}://")));
        }
        None => (defaults_to_tls, written),
    };
    let url = format!("{}://{}", if has_tls { "https" } else { "http" }, address.trim_end_matches('/'));
    let parsed = url.parse::<http::Uri>().ok().filter(|_| !address.contains('@'));
    let host = parsed
        .as_ref()
        .and_then(http::Uri::host)
        .ok_or_else(|| Error::invalid("a server's URL is a scheme, a host and a port"))?;
    let is_loopback =
        host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    if has_tls || insecure || is_loopback {
        return Ok((url, has_tls));
    }
    Err(Error::invalid(format!(
        "{url} is on another machine and has no TLS; use https://, or allow it with `--insecure`"
    )))
}

fn tls_failure(error: tonic::transport::Error) -> Error {
    Error::invalid(format!("the TLS files cannot be used: {}", std::error::Error::source(&error).unwrap_or(&error)))
}

/// A channel that sends the token with every call.
#[derive(Clone)]
pub struct Link {
    channel: Channel,
    bearer: HeaderValue,
}

impl tower::Service<http::Request<Body>> for Link {
    type Response = http::Response<Body>;
    type Error = tonic::transport::Error;
    type Future = <Channel as tower::Service<http::Request<Body>>>::Future;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.channel.poll_ready(context)
    }

    fn call(&mut self, mut request: http::Request<Body>) -> Self::Future {
        request.headers_mut().insert(AUTHORIZATION, self.bearer.clone());
        self.channel.call(request)
    }
}

pub struct Listener {
    pub url: String,
    server: Server,
    incoming: TcpIncoming,
    guard: Guard,
}

impl Listener {
    /// Serves until `stop`, and then until the calls under way have ended. No route is open without the token.
    pub async fn serve(self, routes: Routes, stop: impl Future<Output = ()>) -> Result<()> {
        let router = self.server.layer(InterceptorLayer::new(self.guard)).add_routes(routes);
        router.serve_with_incoming_shutdown(self.incoming, stop).await.map_err(Error::environment)
    }
}

#[derive(Clone)]
struct Guard(HeaderValue);

impl Interceptor for Guard {
    fn call(&mut self, request: Request<()>) -> Result<Request<()>, Status> {
        match request.metadata().get(AUTHORIZATION.as_str()) {
            Some(given) if given.as_bytes().ct_eq(self.0.as_bytes()).into() => Ok(request),
            Some(_) => Err(Status::unauthenticated("that is not the cluster's token; set ROWPUMP_TOKEN to it")),
            None => Err(Status::unauthenticated("this call needs the cluster's token, as `authorization: Bearer …`")),
        }
    }
}
