//! The only place where connections are configured. tonic's defaults suit small calls: no keepalive, no
//! timeouts, and windows too narrow for a shuffle.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;

use tenon_model::{Cannot, Failure, Result, quoted};
use tokio::sync::mpsc;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;
use tonic::service::Routes;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Server};

use crate::convert::errors::{explain, status_of};
use crate::tls::Identity;
use crate::token::Token;

/// The size of the messages that carry a file.
pub const CHUNK_BYTES: usize = 256 << 10;
/// For the messages that may list a million files, or hold a bit for each row of a table.
pub const MAX_MESSAGE_BYTES: usize = 1 << 30;

/// A peer that is frozen or cut off is given up after about the sum of these two.
const PING_EVERY: Duration = Duration::from_secs(2);
const PING_TIMEOUT: Duration = Duration::from_secs(8);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const STREAM_WINDOW: u32 = 4 << 20;
/// Far wider than a stream's, or one unread stream would block the others on its connection.
const CONNECTION_WINDOW: u32 = 1 << 30;
const FRAME_BYTES: u32 = 512 << 10;
const MAX_HANDSHAKES: usize = 1024;

/// A channel that signs its requests.
pub type Connection = InterceptedService<Channel, Token>;

/// A server to connect to.
#[derive(Clone)]
pub struct Remote {
    endpoint: Endpoint,
    pub url: String,
}

impl Remote {
    /// An `https` server must show a certificate that `trusted` (PEM), or else the system, vouches for.
    /// It must be for `name`, or else for the URL's host.
    pub fn new(url: &str, trusted: Option<&str>, name: Option<&str>) -> Result<Remote> {
        let url = if url.contains("://") {
            url.to_owned()
        } else {
            format!("{}://{url}", if trusted.is_some() { "https" } else { "http" })
        };
        let endpoint = Endpoint::from_shared(url.clone())
            .ok()
            .filter(|_| url.starts_with("http://") || url.starts_with("https://"));
        let mut endpoint = endpoint
            .ok_or_else(|| Failure::usage(format!("{} is not a URL such as http://127.0.0.1:7070", quoted(&url))))?
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(PING_EVERY)
            .keep_alive_timeout(PING_TIMEOUT)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_frame_size(FRAME_BYTES);
        if url.starts_with("https://") {
            let tls = ClientTlsConfig::new().timeout(CONNECT_TIMEOUT);
            let tls = match trusted {
                Some(pem) => tls.ca_certificate(Certificate::from_pem(pem)),
                None => tls.with_native_roots(),
            };
            let tls = name.into_iter().fold(tls, ClientTlsConfig::domain_name);
            endpoint = endpoint
                .tls_config(tls)
                .map_err(|error| Failure::usage(format!("cannot use TLS: {}", explain(&error))))?;
        } else if trusted.is_some() {
            return Err(Failure::usage(format!("--tls-ca is given, but {url} is not an https:// URL")));
        }
        Ok(Remote { endpoint, url })
    }

    /// How much a stream may send ahead of its reader. It bounds both memory and, at high latency, throughput.
    pub fn with_window(self, bytes: u32) -> Remote {
        Remote { endpoint: self.endpoint.initial_stream_window_size(bytes), ..self }
    }

    pub fn is_loopback(&self) -> bool {
        let host = self.endpoint.uri().host().unwrap_or_default().trim_matches(['[', ']']);
        host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    }

    pub fn uses_tls(&self) -> bool {
        self.url.starts_with("https://")
    }

    /// Connects when first used, and again whenever the connection has broken.
    pub fn channel(&self) -> Channel {
        self.endpoint.connect_lazy()
    }

    pub fn connection(&self, token: &Token) -> Connection {
        InterceptedService::new(self.channel(), token.clone())
    }
}

/// A bound socket, ready to serve.
pub struct Listener {
    incoming: TcpIncoming,
    server: Server,
    /// tonic's own TLS offers only HTTP/2, which shuts out the clients of the web page that offer only HTTP/1.1.
    tls: Option<ServerConfig>,
    pub address: SocketAddr,
}

impl Listener {
    /// Without an identity, only loopback is allowed, unless `plaintext` says otherwise.
    pub fn bind(address: SocketAddr, identity: Option<&Identity>, plaintext: bool) -> Result<Listener> {
        let server = Server::builder()
            .http2_keepalive_interval(Some(PING_EVERY))
            .http2_keepalive_timeout(Some(PING_TIMEOUT))
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_frame_size(FRAME_BYTES);
        let mut tls = identity.map(Identity::server_config).transpose()?;
        if let Some(tls) = &mut tls {
            tls.alpn_protocols.push(b"h2".to_vec());
        } else if !address.ip().is_loopback() && !plaintext {
            return Err(Failure::usage(format!(
                "listening on {address} would expose the token and the data; give --tls-cert and --tls-key, or --plaintext on a trusted network"
            )));
        }
        // The server's own nodelay setting does not reach sockets that it is handed.
        let incoming = TcpIncoming::bind(address).cannot("listen on", address)?.with_nodelay(Some(true));
        Ok(Listener { address: incoming.local_addr().cannot("listen on", address)?, incoming, server, tls })
    }

    /// For browsers, probes and scrapers.
    pub fn with_http1(mut self) -> Listener {
        if let Some(tls) = &mut self.tls {
            tls.alpn_protocols.push(b"http/1.1".to_vec());
        }
        Listener { server: self.server.accept_http1(true), ..self }
    }

    pub async fn serve(mut self, routes: Routes) -> Result<()> {
        let router = self.server.add_routes(routes);
        let served = match self.tls.map(Arc::new).map(TlsAcceptor::from) {
            None => router.serve_with_incoming(self.incoming).await,
            Some(acceptor) => {
                let handshakes = self.incoming.map(move |socket| {
                    let handshake = socket.map(|socket| acceptor.accept(socket));
                    async { tokio::time::timeout(CONNECT_TIMEOUT, handshake.ok()?).await.ok()?.ok() }
                });
                // A client whose handshake fails is told why by TLS itself.
                let streams = handshakes.buffer_unordered(MAX_HANDSHAKES).filter_map(std::future::ready);
                router.serve_with_incoming(streams.map(std::io::Result::Ok)).await
            }
        };
        served.map_err(|error| Failure::io(format!("cannot serve: {}", explain(&error))))
    }
}

pub type Sender<'a, T> = dyn FnMut(T) -> Result<()> + Send + 'a;
pub type Streamed<T> = ReceiverStream<Result<T, Status>>;

/// Streams what blocking code produces, holding it back while the receiver is slow. Sending fails once the
/// receiver has gone.
pub fn stream_from_thread<T: Send + 'static>(
    produce: impl FnOnce(&mut Sender<T>) -> Result<()> + Send + 'static,
) -> Streamed<T> {
    let (sender, receiver) = mpsc::channel(2);
    tokio::task::spawn_blocking(move || {
        if let Err(failure) = produce(&mut |item| sender.blocking_send(Ok(item)).map_err(|_| Failure::cancelled())) {
            let _ = sender.blocking_send(Err(status_of(failure)));
        }
    });
    ReceiverStream::new(receiver)
}
