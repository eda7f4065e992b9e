//! Reads the PROXY header, in which a load balancer says who its client is.

use std::io;
use std::net::SocketAddr;

use lanemq_core::Name;
use ppp::{v1, v2};
use tokio::io::{AsyncRead, AsyncReadExt};

const MAX_V1_BYTES: usize = 107;
/// These bits of the SSL field say that the client has shown a certificate, on this connection or in its session.
const HAS_CERTIFICATE: u8 = 0x02 | 0x04;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct ProxyHeader {
    /// There is none if the proxy speaks for itself, as in a health check.
    pub address: Option<SocketAddr>,
    pub common_name: Option<Name>,
}

fn malformed(cause: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("the PROXY header is malformed: {cause}"))
}

/// Reads nothing beyond the header.
pub async fn read(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<ProxyHeader> {
    let mut bytes = vec![0; v2::PROTOCOL_PREFIX.len()];
    stream.read_exact(&mut bytes).await?;
    if bytes == v2::PROTOCOL_PREFIX {
        let [kind, family, high, low] = stream.read_u32().await?.to_be_bytes();
        bytes.extend([kind, family, high, low]);
        stream.take(u16::from_be_bytes([high, low]).into()).read_to_end(&mut bytes).await?;
        return version_2(&v2::Header::try_from(&bytes[..]).map_err(malformed)?);
    }
    if !bytes.starts_with(b"PROXY ") {
        let cause = "no PROXY header came first: the listener has proxy_protocol = true, so the proxy must send one";
        return Err(io::Error::new(io::ErrorKind::InvalidData, cause));
    }
    while !bytes.ends_with(b"\n") && bytes.len() < MAX_V1_BYTES {
        bytes.push(stream.read_u8().await?);
    }
    if !bytes.is_ascii() {
        return Err(malformed("it is not ASCII"));
    }
    let address = match v1::Header::try_from(&bytes[..]).map_err(malformed)?.addresses {
        v1::Addresses::Unknown => None,
        v1::Addresses::Tcp4(ends) => Some((ends.source_address, ends.source_port).into()),
        v1::Addresses::Tcp6(ends) => Some((ends.source_address.to_canonical(), ends.source_port).into()),
    };
    Ok(ProxyHeader { address, common_name: None })
}

fn version_2(header: &v2::Header) -> io::Result<ProxyHeader> {
    if header.command == v2::Command::Local {
        return Ok(ProxyHeader::default());
    }
    let address = match header.addresses {
        v2::Addresses::IPv4(ends) => Some((ends.source_address, ends.source_port).into()),
        v2::Addresses::IPv6(ends) => Some((ends.source_address.to_canonical(), ends.source_port).into()),
        v2::Addresses::Unspecified | v2::Addresses::Unix(_) => None,
    };
    let mut common_name = None;
    // The four zeros say that the proxy has verified the certificate.
    if let Some([client, 0, 0, 0, 0, details @ ..]) = field(header.tlvs(), v2::Type::SSL)?.as_deref()
        && client & HAS_CERTIFICATE != 0
        && let Some(name) = field(details.into(), v2::Type::SSLCommonName)?
    {
        common_name = Some(String::from_utf8(name).map_err(malformed)?.into());
    }
    Ok(ProxyHeader { address, common_name })
}

fn field(fields: v2::TypeLengthValues, kind: v2::Type) -> io::Result<Option<Vec<u8>>> {
    for field in fields {
        let field = field.map_err(malformed)?;
        if field.kind == u8::from(kind) {
            return Ok(Some(field.value.into()));
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    fn with_ssl(client: u8, verify: u8) -> Vec<u8> {
        let ssl = [&[0x20, 0, 11, client, 0, 0, 0, verify, 0x22, 0, 3][..], b"dev"].concat();
        [v2::PROTOCOL_PREFIX, &[0x21, 0x11, 0, 26, 10, 0, 0, 7, 10, 0, 0, 1, 0, 80, 7, 91], &ssl].concat()
    }

    #[tokio::test]
    async fn a_name_counts_only_from_a_certificate_that_the_proxy_has_verified() {
        for (client, verify, name) in [(7, 0, Some("dev")), (7, 1, None), (1, 0, None)] {
            let bytes = [with_ssl(client, verify), b"rest".into()].concat();
            let mut unread = &bytes[..];
            let expected = ProxyHeader { address: Some(([10, 0, 0, 7], 80).into()), common_name: name.map(Name::new) };
            assert_eq!((read(&mut unread).await.unwrap(), unread), (expected, &b"rest"[..]));
        }
    }

    #[tokio::test]
    async fn a_damaged_header_is_read_or_refused() {
        let random = &mut SmallRng::seed_from_u64(1);
        let mut refused = 0;
        for _ in 0..20_000 {
            let mut bytes = if random.random() { with_ssl(7, 0) } else { b"PROXY TCP6 ::1 ::2 1 2\r\n".into() };
            let at = random.random_range(6..bytes.len());
            bytes[at] = if random.random() { random.random() } else { b'\r' };
            refused += usize::from(read(&mut &bytes[..]).await.is_err());
        }
        assert!((1..20_000).contains(&refused));
    }
}
