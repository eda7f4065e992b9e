//! Reading certificates and keys, with a remedy for each way in which a file can be wrong.

use std::path::Path;

use lanemq_runtime::without_bom;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

pub fn read(path: &Path) -> Result<String, String> {
    let bytes = std::fs::read(path)
        .map_err(|error| format!("cannot read {path:?}: {error}; check the path, or make files with `lanemq certs`"))?;
    let not_text = |_| {
        format!(
            "{path:?} is not PEM text: convert DER with `openssl x509 -inform der`, `openssl pkey -inform der` or `openssl crl -inform der`, and PKCS #12 with `openssl pkcs12 -nodes`"
        )
    };
    // Files that were joined together may each bring a BOM.
    let lines: Vec<_> = bytes.split_inclusive(|&byte| byte == b'\n').map(without_bom).collect();
    String::from_utf8(lines.concat()).map_err(not_text)
}

pub fn certificates(path: &Path, text: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let certificates: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
    match certificates.map_err(|error| format!("{path:?} is broken PEM ({error}): copy or export it again"))? {
        none if none.is_empty() => {
            Err(format!("{path:?} has no BEGIN CERTIFICATE line: name a certificate in PEM form here"))
        }
        certificates => Ok(certificates),
    }
}

pub fn key(path: &Path, text: &str) -> Result<PrivateKeyDer<'static>, String> {
    if text.contains("ENCRYPTED") {
        return Err(format!("{path:?} is encrypted: take the passphrase off with `openssl pkey -in FILE -out NEW`"));
    }
    PrivateKeyDer::from_pem_slice(text.as_bytes()).map_err(|error| {
        format!("{path:?} has no private key ({error}): name a PKCS #8, RSA or EC key in PEM form here")
    })
}
