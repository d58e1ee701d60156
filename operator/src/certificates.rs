//! The certificate authorities that the operator runs, and what they issue.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use paceline_rpc::Credentials;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};

const AUTHORITY_LIFE: Duration = Duration::from_secs(30 * 365 * 86_400);
/// Certificates start this far in the past, for machines whose clocks are behind.
const CLOCK_SLACK: Duration = Duration::from_secs(3600);

/// A certificate that signs others, with its key, both in PEM.
#[derive(Clone, PartialEq, Eq)]
pub struct Authority {
    pub certificate: String,
    pub key: String,
}

/// Whom a certificate is for. One with no host names serves only a client.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subject {
    pub common_name: String,
    pub hosts: BTreeSet<String>,
}

fn parameters(common_name: &str, hosts: Vec<String>, life: Duration) -> Result<CertificateParams, rcgen::Error> {
    let mut parameters = CertificateParams::new(hosts)?;
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, common_name);
    parameters.not_before = (SystemTime::now() - CLOCK_SLACK).into();
    parameters.not_after = (SystemTime::now() + life).into();
    Ok(parameters)
}

impl Authority {
    pub fn new(name: &str) -> Result<Self, rcgen::Error> {
        let key = KeyPair::generate()?;
        let mut parameters = parameters(name, Vec::new(), AUTHORITY_LIFE)?;
        parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        Ok(Self { certificate: parameters.self_signed(&key)?.pem(), key: key.serialize_pem() })
    }

    pub fn issue(&self, subject: &Subject, life: Duration) -> Result<Credentials, rcgen::Error> {
        let issuer = Issuer::from_ca_cert_pem(&self.certificate, KeyPair::from_pem(&self.key)?)?;
        let key = KeyPair::generate()?;
        let mut parameters = parameters(&subject.common_name, subject.hosts.iter().cloned().collect(), life)?;
        parameters.use_authority_key_identifier_extension = true;
        parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        if !subject.hosts.is_empty() {
            parameters.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
        }
        let certificate = parameters.signed_by(&key, &issuer)?.pem();
        Ok(Credentials { authorities: self.certificate.clone(), certificate, key: key.serialize_pem() })
    }

    /// Whether `credentials` are this authority's, name all of `subject`, and have a third of their life left.
    pub fn still_serves(&self, credentials: &Credentials, subject: &Subject, now: SystemTime) -> bool {
        let check = || {
            let (_, pem) = x509_parser::pem::parse_x509_pem(credentials.certificate.as_bytes()).ok()?;
            let certificate = pem.parse_x509().ok()?;
            let validity = certificate.validity();
            let start = validity.not_before.timestamp() + CLOCK_SLACK.as_secs() as i64;
            let end = validity.not_after.timestamp();
            let now = i64::try_from(now.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_secs()).ok()?;
            let names = certificate.subject_alternative_name().ok()?;
            let hosts: BTreeSet<_> =
                names.iter().flat_map(|names| &names.value.general_names).filter_map(host).collect();
            let common_name = certificate.subject().iter_common_name().next()?.as_str().ok()?;
            Some(
                now < end - (end - start) / 3
                    && common_name == subject.common_name
                    && hosts.is_superset(&subject.hosts),
            )
        };
        credentials.authorities == self.certificate && !credentials.key.is_empty() && check() == Some(true)
    }
}

fn host(name: &x509_parser::extensions::GeneralName) -> Option<String> {
    use x509_parser::extensions::GeneralName::{DNSName, IPAddress};
    let address: std::net::IpAddr = match *name {
        DNSName(name) => return Some(name.to_owned()),
        IPAddress(bytes) if bytes.len() == 4 => <[u8; 4]>::try_from(bytes).ok()?.into(),
        IPAddress(bytes) => <[u8; 16]>::try_from(bytes).ok()?.into(),
        _ => return None,
    };
    Some(address.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn certificate_is_renewed_when_old_or_short_of_a_name_or_from_another_authority() {
        let days = |count: u64| Duration::from_secs(count * 86_400);
        let authority = Authority::new("test").unwrap();
        let mut subject = Subject { common_name: "main".into(), hosts: ["a.svc".into(), "192.0.2.1".into()].into() };
        let issued = authority.issue(&subject, days(90)).unwrap();
        issued.server_config(true).unwrap();
        let now = SystemTime::now();
        assert!(authority.still_serves(&issued, &subject, now + days(59)));
        assert!(!authority.still_serves(&issued, &subject, now + days(61)));
        assert!(!Authority::new("test").unwrap().still_serves(&issued, &subject, now));
        subject.hosts.insert("b.svc".into());
        assert!(!authority.still_serves(&issued, &subject, now));
    }
}
