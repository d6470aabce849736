//! Which servers are trusted: those that the system vouches for, and those of the user's certificate file.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use rustls_platform_verifier::Verifier;

/// In DER: the object identifier of a common name.
const COMMON_NAME: [u8; 5] = [0x06, 0x03, 0x55, 0x04, 0x03];

/// `file` has certificates as PEM. It may also be a folder of such files.
pub fn config(provider: Arc<CryptoProvider>, file: Option<PathBuf>) -> ClientConfig {
    let check = ServerCheck { provider: provider.clone(), file, trusted: OnceLock::new() };
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.expect("the provider has the default versions").dangerous();
    builder.with_custom_certificate_verifier(Arc::new(check)).with_no_client_auth()
}

#[derive(Debug)]
struct ServerCheck {
    provider: Arc<CryptoProvider>,
    file: Option<PathBuf>,
    /// Read at the first handshake, so that plain HTTP needs no certificates.
    trusted: OnceLock<Result<Trusted, Error>>,
}

#[derive(Debug)]
struct Trusted {
    of_file: Vec<CertificateDer<'static>>,
    usual: Verifier,
}

impl ServerCheck {
    fn load(&self) -> Result<Trusted, Error> {
        let of_file = self.file.as_deref().map(read).unwrap_or_default();
        let usual = Verifier::new_with_extra_roots(of_file.clone(), self.provider.clone()).map_err(|error| {
            let empty = self.file.as_ref().map(|file| format!("{} holds no certificate as PEM", file.display()));
            empty.map_or(error, Error::General)
        })?;
        Ok(Trusted { of_file, usual })
    }
}

/// Leaves out what cannot be used, as a system's bundle may hold some of that.
fn read(path: &Path) -> Vec<CertificateDer<'static>> {
    let files = walkdir::WalkDir::new(path).max_depth(1).into_iter().flatten();
    let texts = files.filter_map(|file| std::fs::read(file.path()).ok());
    let certificates = texts.flat_map(|text| {
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text);
        Vec::from_iter(CertificateDer::pem_slice_iter(text).flatten())
    });
    certificates.filter(|certificate| RootCertStore::empty().add(certificate.clone()).is_ok()).collect()
}

impl ServerCertVerifier for ServerCheck {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Trusted { of_file, usual } = self.trusted.get_or_init(|| self.load()).as_ref().map_err(Error::clone)?;
        let refusal = match usual.verify_server_cert(certificate, intermediates, host, ocsp_response, now) {
            Err(Error::InvalidCertificate(refusal)) => refusal,
            outcome => return outcome,
        };
        // `openssl req -x509` marks a certificate as a CA and gives it only a common name, and curl takes that.
        // Both refusals come after the check of its dates.
        let is_about_name = matches!(refusal, CertificateError::NotValidForNameContext { .. });
        if of_file.contains(certificate) && (is_marked_as_ca(&refusal) || is_about_name) {
            return names(certificate, host).map(|()| ServerCertVerified::assertion());
        }
        if is_marked_as_ca(&refusal) {
            return Err(Error::General("the server's certificate is a CA's, and is not in SSL_CERT_FILE".to_owned()));
        }
        Err(refusal.into())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.provider.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.provider.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}

fn is_marked_as_ca(refusal: &CertificateError) -> bool {
    let CertificateError::Other(other) = refusal else { return false };
    matches!(other.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity))
}

/// Its common name counts only if it has no other names.
fn names(certificate: &CertificateDer<'_>, host: &ServerName<'_>) -> Result<(), Error> {
    match rustls::client::verify_server_name(&ParsedCertificate::try_from(certificate)?, host) {
        Err(Error::InvalidCertificate(CertificateError::NotValidForNameContext { presented, .. }))
            if presented.is_empty()
                && common_name(certificate).is_some_and(|name| name.eq_ignore_ascii_case(host.to_str().as_bytes())) =>
        {
            Ok(())
        }
        outcome => outcome,
    }
}

fn common_name(certificate: &CertificateDer<'_>) -> Option<Vec<u8>> {
    let parsed = webpki::EndEntityCert::try_from(certificate).ok()?;
    let subject = parsed.subject();
    let start = subject.windows(COMMON_NAME.len()).rposition(|bytes| bytes == COMMON_NAME)? + COMMON_NAME.len();
    // A common name has at most 64 bytes, so its length is one byte.
    let [_kind, length, text @ ..] = &subject[start..] else { return None };
    text.get(..usize::from(*length)).map(<[u8]>::to_vec)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// A CA's, for `site.test`, and valid for 30 days from `ISSUED`.
    const CERTIFICATE: &str = "-----BEGIN CERTIFICATE-----
MIIBPDCB76ADAgECAhQxXEtaIa2z3pkvW5RjrofQCYFp9jAFBgMrZXAwFDESMBAG
A1UEAwwJc2l0ZS50ZXN0MB4XDTI2MTIzMTA5MTYwM1oXDTI3MDEzMDA5MTYwM1ow
FDESMBAGA1UEAwwJc2l0ZS50ZXN0MCowBQYDK2VwAyEASOPZYutRqLbmzzOp38oU
D3CU3YhuNblBXEiRIcXjGaCjUzBRMB0GA1UdDgQWBBTD2rsFalRXnMEhUBnY6mo1
sCgeuDAfBgNVHSMEGDAWgBTD2rsFalRXnMEhUBnY6mo1sCgeuDAPBgNVHRMBAf8E
BTADAQH/MAUGAytlcANBAChRqf6eI4NkcqkCKzc/kDYEqKq+Y+yi96iF20ITgJt6
a6E2xgGaU11IdNl0EyHXSgBLt8Dkglui6ACr/WN2NAM=
-----END CERTIFICATE-----";
    const ISSUED: u64 = 1_798_708_563;
    const DAY: u64 = 86_400;

    #[test]
    fn a_certificate_of_the_file_is_held_to_its_dates() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs_err::write(&file, CERTIFICATE).unwrap();
        let provider = crate::fetch::cryptography().into();
        let check = ServerCheck { provider, file: Some(file.path().to_owned()), trusted: OnceLock::new() };
        let is_trusted_at = |seconds| {
            let now = UnixTime::since_unix_epoch(Duration::from_secs(seconds));
            check.verify_server_cert(&read(file.path())[0], &[], &"site.test".try_into().unwrap(), &[], now).is_ok()
        };
        assert_eq!([ISSUED - DAY, ISSUED + DAY, ISSUED + 31 * DAY].map(is_trusted_at), [false, true, false]);
    }
}
