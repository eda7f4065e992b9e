//! The byte streams that connections run over.

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

pub trait Transport: AsyncRead + AsyncWrite + Unpin + Send + 'static {
    /// The client has logged in, and may be trusted with more memory.
    fn raise_limits(&mut self) {}

    /// Only a stream that has no state beside its socket can be without a task while it is idle.
    fn is_plain_tcp() -> bool
    where
        Self: Sized,
    {
        false
    }

    fn into_tcp(self) -> Option<TcpStream>
    where
        Self: Sized,
    {
        None
    }
}

impl Transport for TcpStream {
    fn is_plain_tcp() -> bool {
        true
    }

    fn into_tcp(self) -> Option<TcpStream> {
        Some(self)
    }
}

impl Transport for tokio::io::DuplexStream {}

impl Transport for tokio_rustls::server::TlsStream<TcpStream> {}

impl Transport for tokio_rustls::client::TlsStream<TcpStream> {}

impl<T: Transport + ?Sized> Transport for Box<T> {
    fn raise_limits(&mut self) {
        T::raise_limits(self);
    }
}

/// Plain TCP is kept apart, so that its reads and writes need no virtual call.
pub enum Stream {
    Tcp(TcpStream),
    Other(Box<dyn Transport>),
}

impl Stream {
    pub fn boxed(self) -> Box<dyn Transport> {
        match self {
            Self::Tcp(stream) => Box::new(stream),
            Self::Other(stream) => stream,
        }
    }
}
