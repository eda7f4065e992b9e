//! The certificates that `tls.crl` revokes.
//!
//! rustls can read such lists too, but not those of version 1, which `openssl ca -gencrl` makes by default. Nor could it
//! tell cheaply which open connections a new list ends.

use std::collections::HashSet;
use std::path::Path;

use lanemq_client::tls::parse;
use lanemq_runtime::Certificate;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, CertificateRevocationListDer};
use x509_parser::certificate::X509Certificate;
use x509_parser::num_bigint::BigUint;
use x509_parser::x509::X509Name;
use xxhash_rust::xxh3::xxh3_128;

/// Stands for an issuer and a serial number, or for a CA's key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CertificateId(u128);

impl CertificateId {
    fn new(issuer: &X509Name, serial: &BigUint) -> Self {
        Self(xxh3_128(&[issuer.as_raw(), &serial.to_bytes_be()].concat()))
    }

    pub(super) fn of_key(authority: &X509Certificate) -> Self {
        Self(xxh3_128(authority.public_key().raw))
    }

    pub(super) fn of(certificate: &X509Certificate) -> Self {
        Self::new(certificate.issuer(), &certificate.serial)
    }
}

#[derive(Debug, Default)]
pub(super) struct Revocations {
    revoked: HashSet<CertificateId>,
    /// These say when each list is due to be renewed.
    pub expiries: Vec<Certificate>,
}

impl Revocations {
    /// The list of another CA would revoke nothing, and nobody would notice.
    pub fn read(path: &Path, text: &str, authorities: &[CertificateDer]) -> Result<Self, String> {
        let broken = |error: &dyn std::fmt::Display| format!("{path:?} is broken ({error}): copy or export it again");
        let mut revocations = Self::default();
        let mut has_list = false;
        for der in CertificateRevocationListDer::pem_slice_iter(text.as_bytes()) {
            let der = der.map_err(|error| broken(&error))?;
            let (_, list) = x509_parser::parse_x509_crl(&der).map_err(|error| broken(&error))?;
            let mut authorities = authorities.iter().filter_map(|authority| parse(authority).ok());
            let has_signed = |authority: X509Certificate| {
                authority.subject().as_raw() == list.issuer().as_raw()
                    && list.verify_signature(authority.public_key()).is_ok()
            };
            let subject = list.issuer().to_string();
            if !authorities.any(has_signed) {
                let remedy = "use the list of that CA, or add the intermediate CA that has signed it to client_ca";
                return Err(format!(
                    "{path:?} has a list of {subject:?}, which no certificate in client_ca has signed: {remedy}"
                ));
            }
            has_list = true;
            let revoked = list.iter_revoked_certificates();
            revocations.revoked.extend(revoked.map(|each| CertificateId::new(list.issuer(), each.serial())));
            let file = path.display().to_string();
            revocations.expiries.extend(list.next_update().map(|at| Certificate {
                file,
                subject,
                expires_at: at.timestamp(),
            }));
        }
        if has_list {
            Ok(revocations)
        } else {
            Err(format!("{path:?} has no BEGIN X509 CRL line: name a list in PEM form here"))
        }
    }

    pub fn has_any(&self, ids: &[CertificateId]) -> bool {
        ids.iter().any(|id| self.revoked.contains(id))
    }
}
