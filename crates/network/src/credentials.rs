//! A job has one Ed25519 key, made from its secret. Each end of a link proves that it has that key, and wants the same
//! proof (raw public keys, RFC 7250). So there are no names, dates or authorities to get wrong.

use std::sync::Arc;

use anyhow::{Context, Result};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{AlwaysResolvesClientRawPublicKeys, Resumption};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::{CertifiedKey, SigningKey};
use rustls::{ClientConfig, DigitallySignedStruct, DistinguishedName, Error, ServerConfig, SignatureScheme};

pub type Secret = [u8; 32];

/// What stands before the seed in an Ed25519 key in PKCS #8 (RFC 8410).
const KEY_HEADER: [u8; 16] = *b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

#[derive(Clone)]
pub struct Credentials {
    secret: Secret,
    key: Arc<dyn SigningKey>,
    peer: Arc<SameKey>,
}

/// Accepts the peer that has this public key, and no other.
#[derive(Debug)]
struct SameKey {
    public: CertificateDer<'static>,
    algorithms: WebPkiSupportedAlgorithms,
}

pub fn cryptography() -> CryptoProvider {
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds wherever Rust does")]
    rustls::crypto::ring::default_provider()
}

fn digest(parts: &[&[u8]]) -> String {
    hex::encode(&ring::digest::digest(&ring::digest::SHA256, &parts.concat()).as_ref()[..16])
}

impl Credentials {
    pub fn new_secret() -> Result<Secret> {
        let mut secret = Secret::default();
        cryptography().secure_random.fill(&mut secret).ok().context("the system gives no random numbers")?;
        Ok(secret)
    }

    pub fn new(secret: Secret) -> Result<Self> {
        let provider = cryptography();
        let encoded = PrivateKeyDer::Pkcs8([&KEY_HEADER[..], &secret].concat().into());
        let key = provider.key_provider.load_private_key(encoded)?;
        let public = key.public_key().context("the key has no public part")?.to_vec().into();
        let peer = SameKey { public, algorithms: provider.signature_verification_algorithms };
        Ok(Self { secret, key, peer: peer.into() })
    }

    pub fn secret(&self) -> Secret {
        self.secret
    }

    /// Tells jobs apart, and gives nothing away.
    pub fn fingerprint(&self) -> String {
        digest(&[&self.peer.public])
    }

    /// A name that nobody without the secret can foresee.
    pub fn name_for(&self, purpose: &[u8]) -> String {
        digest(&[&self.secret, purpose])
    }

    #[cfg(test)]
    pub(crate) fn posing_as(self, other: &Self) -> Self {
        Self { peer: other.peer.clone(), ..self }
    }

    fn proof(&self) -> Arc<CertifiedKey> {
        CertifiedKey::new(vec![self.peer.public.clone()], self.key.clone()).into()
    }

    pub(crate) fn for_dialling(&self) -> Result<Arc<ClientConfig>, Error> {
        let mut config = ClientConfig::builder_with_provider(cryptography().into())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(self.peer.clone())
            .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(self.proof())));
        config.resumption = Resumption::disabled();
        Ok(config.into())
    }

    pub(crate) fn for_accepting(&self) -> Result<Arc<ServerConfig>, Error> {
        let mut config = ServerConfig::builder_with_provider(cryptography().into())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_client_cert_verifier(self.peer.clone())
            .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(self.proof())));
        config.send_tls13_tickets = 0;
        Ok(config.into())
    }
}

impl SameKey {
    fn check(&self, shown: &CertificateDer) -> Result<(), Error> {
        (*shown == self.public).then_some(()).ok_or_else(|| rustls::CertificateError::UnknownIssuer.into())
    }
}

/// What the two traits have in common.
macro_rules! signature_checks {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(rustls::PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            _: &CertificateDer,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls13_signature_with_raw_key(message, &(*self.public).into(), signature, &self.algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for SameKey {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check(shown).map(|()| ServerCertVerified::assertion())
    }

    signature_checks!();
}

impl ClientCertVerifier for SameKey {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        shown: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check(shown).map(|()| ClientCertVerified::assertion())
    }

    signature_checks!();
}
