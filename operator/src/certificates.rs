//! The certificate authorities that the operator runs, and what they issue.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use paceline_rpc::Credentials;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use x509_parser::certificate::X509Certificate;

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
    /// Its organizational unit.
    pub unit: Option<String>,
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
    pub fn new(name: &str, life: Duration) -> Result<Self, rcgen::Error> {
        Self::with_key(name, &KeyPair::generate()?, life)
    }

    /// A new certificate for the same name and key, once less than a third of the life of this one is left. Whatever
    /// either has signed is valid under both. An authority that the operator did not make is left alone.
    pub fn extended(&self, name: &str, life: Duration, now: SystemTime) -> Result<Self, rcgen::Error> {
        let is_due = inspect(&self.certificate, |certificate| {
            let is_own = certificate.subject().to_string() == format!("CN={name}")
                && certificate.issuer() == certificate.subject();
            Some(is_own && is_old(certificate, now))
        });
        if is_due { Self::with_key(name, &KeyPair::from_pem(&self.key)?, life) } else { Ok(self.clone()) }
    }

    fn with_key(name: &str, key: &KeyPair, life: Duration) -> Result<Self, rcgen::Error> {
        let mut parameters = parameters(name, Vec::new(), life)?;
        parameters.serial_number = Some(uuid::Uuid::new_v4().as_bytes().to_vec().into());
        parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        Ok(Self { certificate: parameters.self_signed(key)?.pem(), key: key.serialize_pem() })
    }

    pub fn issue(&self, subject: &Subject, life: Duration) -> Result<Credentials, rcgen::Error> {
        let issuer = Issuer::from_ca_cert_pem(&self.certificate, KeyPair::from_pem(&self.key)?)?;
        let key = KeyPair::generate()?;
        let mut parameters = parameters(&subject.common_name, subject.hosts.iter().cloned().collect(), life)?;
        if let Some(unit) = &subject.unit {
            parameters.distinguished_name.push(DnType::OrganizationalUnitName, unit);
        }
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
        let is_good = inspect(&credentials.certificate, |certificate| {
            let names = certificate.subject_alternative_name().ok()?;
            let hosts: BTreeSet<_> =
                names.iter().flat_map(|names| &names.value.general_names).filter_map(host).collect();
            let common_name = certificate.subject().iter_common_name().next()?.as_str().ok()?;
            let unit = certificate.subject().iter_organizational_unit().next().and_then(|unit| unit.as_str().ok());
            let is_same = common_name == subject.common_name && unit == subject.unit.as_deref();
            Some(!is_old(certificate, now) && is_same && hosts.is_superset(&subject.hosts))
        });
        credentials.authorities == self.certificate && !credentials.key.is_empty() && is_good
    }
}

/// False if it cannot be read.
fn inspect(pem: &str, check: impl FnOnce(&X509Certificate<'_>) -> Option<bool>) -> bool {
    let parsed = x509_parser::pem::parse_x509_pem(pem.as_bytes()).ok();
    parsed.and_then(|(_, pem)| check(&pem.parse_x509().ok()?)) == Some(true)
}

/// Whether less than a third of its life is left.
fn is_old(certificate: &X509Certificate<'_>, now: SystemTime) -> bool {
    let validity = certificate.validity();
    let (start, end) = (validity.not_before.timestamp() + CLOCK_SLACK.as_secs() as i64, validity.not_after.timestamp());
    now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs() as i64 >= end - (end - start) / 3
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
    fn old_authority_is_extended_with_the_same_key_unless_it_is_someone_elses() {
        let (year, now) = (Duration::from_secs(365 * 86_400), SystemTime::now());
        let authority = Authority::new("own", year).unwrap();
        assert!(authority.extended("own", year, now + year / 2).unwrap() == authority);
        assert!(authority.extended("other", year, now + year).unwrap() == authority);
        let extended = authority.extended("own", year, now + year * 3 / 4).unwrap();
        assert!(extended.key == authority.key && extended.certificate != authority.certificate);
    }

    #[test]
    fn certificate_is_renewed_when_old_or_short_of_a_name_or_from_another_authority() {
        let days = |count: u64| Duration::from_secs(count * 86_400);
        let authority = Authority::new("test", days(900)).unwrap();
        let mut subject =
            Subject { common_name: "main".into(), hosts: ["a.svc".into(), "192.0.2.1".into()].into(), unit: None };
        let issued = authority.issue(&subject, days(90)).unwrap();
        issued.server_config(true).unwrap();
        let now = SystemTime::now();
        assert!(authority.still_serves(&issued, &subject, now + days(59)));
        assert!(!authority.still_serves(&issued, &subject, now + days(61)));
        assert!(!Authority::new("test", days(900)).unwrap().still_serves(&issued, &subject, now));
        subject.hosts.insert("b.svc".into());
        assert!(!authority.still_serves(&issued, &subject, now));
    }
}
