//! Deciding whether a client's certificate counts.

use std::collections::HashSet;
use std::sync::Arc;

use lanemq_client::tls::{Signatures, check_dates, parse};
use lanemq_runtime::log_limit;
use tokio_rustls::rustls::client::danger::HandshakeSignatureValid;
use tokio_rustls::rustls::pki_types::{CertificateDer, UnixTime};
use tokio_rustls::rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use tokio_rustls::rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};
use x509_parser::certificate::X509Certificate;
use x509_parser::oid_registry::{OID_PKCS1_SHA1WITHRSA, OID_SHA1_WITH_RSA};
use x509_parser::x509::X509Version;

use super::revocations::{CertificateId, Revocations};

#[derive(Debug)]
pub(super) struct ClientVerifier {
    pub usual: Arc<dyn ClientCertVerifier>,
    pub authorities: Vec<CertificateDer<'static>>,
    pub keys_of_authorities: HashSet<CertificateId>,
    pub revocations: Revocations,
    pub signatures: Signatures,
}

impl ClientVerifier {
    fn issuers_of<'a>(&'a self, certificate: &X509Certificate) -> impl Iterator<Item = X509Certificate<'a>> {
        let authorities = self.authorities.iter().filter_map(|authority| parse(authority).ok());
        authorities.filter(|authority| authority.subject().as_raw() == certificate.issuer().as_raw())
    }

    /// A CA that replaces another often has the same name.
    fn signer_of<'a>(&'a self, certificate: &X509Certificate) -> Option<X509Certificate<'a>> {
        let is_clear = self.issuers_of(certificate).count() == 1;
        self.issuers_of(certificate)
            .find(|issuer| is_clear || certificate.verify_signature(Some(issuer.public_key())).is_ok())
    }

    /// Returns all whose revocation would end this client, and the keys in `client_ca` that it rests on. An intermediate CA
    /// in `client_ca` need not be in the chain.
    pub fn ids_of<'a>(&'a self, chain: impl Iterator<Item = &'a CertificateDer<'a>>) -> Box<[CertificateId]> {
        let mut ids = Vec::new();
        for certificate in chain.filter_map(|certificate| parse(certificate).ok()) {
            ids.push(CertificateId::of(&certificate));
            let is_root = |issuer: &X509Certificate| issuer.subject().as_raw() == issuer.issuer().as_raw();
            let above = |issuer: &X509Certificate| self.signer_of(issuer).filter(|_| !is_root(issuer));
            for issuer in std::iter::successors(self.signer_of(&certificate), above).take(self.authorities.len()) {
                ids.push(CertificateId::of_key(&issuer));
                ids.extend((!is_root(&issuer)).then(|| CertificateId::of(&issuer)));
            }
        }
        ids.into()
    }

    /// There are no ids before the handshake has ended.
    pub fn has_revoked(&self, ids: &[CertificateId]) -> bool {
        self.revocations.has_any(ids) || !(ids.is_empty() || ids.iter().any(|id| self.keys_of_authorities.contains(id)))
    }

    /// Plain `openssl x509 -req` makes these. They cannot say what they are for, so no chain may stand in between.
    fn verify_version_1(&self, certificate: &X509Certificate, now: UnixTime) -> Result<(), Error> {
        check_dates(certificate, now)?;
        if [OID_PKCS1_SHA1WITHRSA, OID_SHA1_WITH_RSA].contains(&certificate.signature_algorithm.algorithm) {
            return Err(Error::General("the client's certificate is signed with SHA-1".into()));
        }
        let has_signed = |issuer: X509Certificate| {
            issuer.name_constraints().is_ok_and(|constraints| constraints.is_none())
                && certificate.verify_signature(Some(issuer.public_key())).is_ok()
        };
        if self.issuers_of(certificate).any(has_signed) { Ok(()) } else { Err(CertificateError::UnknownIssuer.into()) }
    }
}

impl ClientCertVerifier for ClientVerifier {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.usual.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        own: &CertificateDer,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        let certificate = parse(own)?;
        if certificate.version() == X509Version::V1 {
            self.verify_version_1(&certificate, now)?;
        } else {
            self.usual.verify_client_cert(own, intermediates, now)?;
        }
        if !self.revocations.has_any(&self.ids_of(std::iter::once(own).chain(intermediates))) {
            return Ok(ClientCertVerified::assertion());
        }
        if log_limit::LOGINS.allows() {
            let (subject, serial) = (certificate.subject().to_string(), certificate.raw_serial_as_string());
            tracing::warn!(subject = log_limit::shortened(&subject), serial, "refusing a revoked certificate");
        }
        Err(CertificateError::Revoked.into())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.signatures.verify_tls12(message, certificate, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.signatures.verify_tls13(message, certificate, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}
