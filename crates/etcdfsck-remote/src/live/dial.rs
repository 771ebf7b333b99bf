//! Opens the channel to a member: TCP or a Unix socket, with or without TLS.

use std::io;
use std::sync::Arc;

use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsConnector;
use tonic::codegen::http::Uri;
use tonic::transport::Channel;

use super::address::{Address, Socket};
use super::{Connection, LiveError, tls};

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub(super) async fn channel(address: Address, connection: &Connection) -> Result<Channel, LiveError> {
    let tls = if address.uses_tls { Some(TlsConnector::from(Arc::new(tls::client(connection)?))) } else { None };
    let authority = address.authority();
    let uri = |scheme: &str| format!("{scheme}://{authority}").parse::<Uri>();
    let invalid = |_| LiveError::Usage("not a valid URL");
    // Given https, tonic would add TLS of its own, which takes no certificate of version 1.
    let target = Channel::builder(uri("http").map_err(invalid)?)
        .origin(uri(if address.uses_tls { "https" } else { "http" }).map_err(invalid)?)
        .http2_adaptive_window(true);
    let address = Arc::new(address);
    let connector = tower::service_fn(move |_| open(Arc::clone(&address), tls.clone()));
    match tokio::time::timeout(connection.dial_timeout, target.connect_with_connector(connector)).await {
        Ok(channel) => channel.map_err(|error| LiveError::connect(&error)),
        Err(_) => Err(LiveError::Connect(format!("no answer within {:?} (--dial-timeout)", connection.dial_timeout))),
    }
}

async fn open(address: Arc<Address>, tls: Option<TlsConnector>) -> io::Result<TokioIo<Box<dyn Stream>>> {
    let mut stream: Box<dyn Stream> = match &address.socket {
        Socket::Tcp { port } => {
            let stream = TcpStream::connect((address.host.as_str(), *port)).await?;
            stream.set_nodelay(true)?;
            Box::new(stream)
        }
        Socket::Unix(path) => Box::new(UnixStream::connect(path).await?),
    };
    if let Some(tls) = tls {
        let name = ServerName::try_from(address.host.clone()).map_err(io::Error::other)?;
        stream = Box::new(tls.connect(name, stream).await?);
    }
    Ok(TokioIo::new(stream))
}
