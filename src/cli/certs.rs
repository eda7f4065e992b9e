//! Runs `lanemq certs`. It never replaces a file, so running it again only adds what is missing.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use time::{Duration, OffsetDateTime};

const LOCAL_HOSTS: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

#[derive(Args)]
pub struct Certs {
    /// Where the files go
    #[arg(long, default_value = "certs")]
    dir: PathBuf,
    /// A name or address of the server, beside localhost; may be repeated
    #[arg(long = "host", value_name = "NAME")]
    hosts: Vec<String>,
    /// A user to make a client certificate for; may be repeated
    #[arg(long = "client", value_name = "USER", default_value = "client")]
    clients: Vec<String>,
    /// How long the server's and the clients' certificates are valid
    #[arg(long, default_value_t = 365, value_parser = clap::value_parser!(u16).range(1..=3650))]
    days: u16,
}

fn parameters(name: &str, hosts: Vec<String>, days: u16) -> Result<CertificateParams> {
    let mut parameters = CertificateParams::new(hosts)?;
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, name);
    // It is valid from yesterday, for devices whose clocks are behind.
    parameters.not_before = OffsetDateTime::now_utc() - Duration::days(1);
    parameters.not_after = OffsetDateTime::now_utc() + Duration::days(days.into());
    parameters.use_authority_key_identifier_extension = true;
    Ok(parameters)
}

impl Certs {
    pub fn run(self) -> Result<()> {
        for client in &self.clients {
            let is_file_name =
                !client.is_empty() && !client.contains(['/', '\0']) && !matches!(client.as_str(), "ca" | "server");
            ensure!(is_file_name, "{client:?} cannot name a client's files: choose another name");
        }
        let has_server = self.path("server.crt").exists();
        ensure!(
            !has_server || self.hosts.is_empty(),
            "{:?} exists: delete it and its key to make one for other hosts",
            self.path("server.crt")
        );
        fs::create_dir_all(&self.dir).with_context(|| format!("cannot create {:?}", self.dir))?;
        let authority = self.authority()?;
        let hosts = self.hosts.iter().map(String::as_str).chain(LOCAL_HOSTS).map(String::from).collect();
        let server = parameters(self.hosts.first().map_or(LOCAL_HOSTS[0], String::as_str), hosts, self.days)?;
        // A cluster's member is a client of the others too.
        self.issue("server", server, &[ServerAuth, ClientAuth], &authority)?;
        for client in &self.clients {
            self.issue(client, parameters(client, Vec::new(), self.days)?, &[ClientAuth], &authority)?;
        }
        println!(
            "Give a listener\n  tls = {{ cert = {:?}, key = {:?} }}",
            self.path("server.crt"),
            self.path("server.key")
        );
        println!(
            "and let its clients trust {:?}. Add client_ca = {0:?} to require their certificates.",
            self.path("ca.crt")
        );
        Ok(())
    }

    fn path(&self, file: &str) -> PathBuf {
        self.dir.join(file)
    }

    fn authority(&self) -> Result<Issuer<'static, KeyPair>> {
        if !self.path("ca.crt").exists() {
            let mut parameters = parameters("lanemq development CA", Vec::new(), 3650)?;
            parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
            parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
            let key = KeyPair::generate()?;
            self.write_pair("ca", &parameters.self_signed(&key)?.pem(), &key)?;
        }
        let read =
            |file| fs::read_to_string(self.path(file)).with_context(|| format!("cannot read {:?}", self.path(file)));
        let key =
            KeyPair::from_pem(&read("ca.key")?).with_context(|| format!("cannot use {:?}", self.path("ca.key")))?;
        Issuer::from_ca_cert_pem(&read("ca.crt")?, key).with_context(|| format!("cannot use {:?}", self.path("ca.crt")))
    }

    fn issue(
        &self,
        name: &str,
        mut parameters: CertificateParams,
        purposes: &[ExtendedKeyUsagePurpose],
        authority: &Issuer<KeyPair>,
    ) -> Result<()> {
        let certificate = self.path(&format!("{name}.crt"));
        if certificate.exists() {
            println!("Kept {certificate:?}");
            return Ok(());
        }
        parameters.is_ca = IsCa::ExplicitNoCa;
        parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        parameters.extended_key_usages = purposes.into();
        let key = KeyPair::generate()?;
        self.write_pair(name, &parameters.signed_by(&key, authority)?.pem(), &key)
    }

    fn write_pair(&self, name: &str, certificate: &str, key: &KeyPair) -> Result<()> {
        for (extension, text, mode) in [("key", key.serialize_pem().as_str(), 0o600), ("crt", certificate, 0o644)] {
            let path = self.path(&format!("{name}.{extension}"));
            let file = OpenOptions::new().write(true).create_new(true).mode(mode).open(&path);
            file.and_then(|mut file| file.write_all(text.as_bytes()))
                .with_context(|| format!("cannot write {path:?}"))?;
            println!("Wrote {path:?}");
        }
        Ok(())
    }
}
