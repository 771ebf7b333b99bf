//! Decrypts values with the keys of an API server's `EncryptionConfiguration`.

use aes::cipher::block_padding::Pkcs7;
use aes::cipher::{BlockModeDecrypt, KeyIvInit};
use aes::{Aes128, Aes192, Aes256};
use aes_gcm::AesGcm;
use aes_gcm::aead::consts::U12;
use aes_gcm::aead::{Aead, KeyInit, Payload};
use base64::prelude::{BASE64_STANDARD, Engine};
use crypto_secretbox::XSalsa20Poly1305;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::resources::{Fit, fit};
use crate::{Encoding, Encrypted, Malformed, ObjectKey, Provider};

/// One configuration file.
#[derive(Default)]
pub struct Keyring {
    rules: Vec<Rule>,
    text: String,
}

/// The providers for some resources.
#[derive(Default)]
struct Rule {
    resources: Vec<String>,
    keys: Vec<Key>,
    services: Vec<String>,
    reads_plain_text: bool,
}

/// Why an API server with this configuration fails on a well-formed value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("not encrypted, and the configuration has no identity provider for this resource")]
    PlainText,
    #[error("encrypted with {provider} key {name:?}, which the configuration does not have for this resource")]
    NoKey { provider: Provider, name: String },
    #[error("{provider} key {name:?} does not decrypt it: the secret is wrong, or the value is damaged")]
    WrongKey { provider: Provider, name: String },
    #[error("it decrypts, but {0}")]
    Malformed(Malformed),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    Read,
    /// Only a key management service, which the configuration names, could tell.
    Untried,
}

struct Key {
    provider: Provider,
    name: String,
    secret: Vec<u8>,
}

/// No variant quotes the file, which holds secrets.
#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("it is not an EncryptionConfiguration{}", line.map(|line| format!(" (line {line})")).unwrap_or_default())]
    Syntax { line: Option<u64> },
    #[error("the secret of {provider} key {name:?} is not a base64 key of the right length")]
    Secret { provider: Provider, name: String },
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecryptError {
    #[error("it is encrypted by {provider} provider {name:?}, and only that service can decrypt it")]
    External { provider: Provider, name: String },
    #[error("it is encrypted with {provider} key {name:?}; give an --encryption-config that has this key")]
    NoKey { provider: Provider, name: String },
    #[error("{provider} key {name:?} does not decrypt it: the secret is wrong, or the value is damaged")]
    Failed { provider: Provider, name: String },
}

#[derive(Deserialize)]
struct Config {
    resources: Vec<ResourceConfig>,
}

#[derive(Deserialize)]
struct ResourceConfig {
    #[serde(default)]
    resources: Vec<String>,
    providers: Vec<ProviderConfig>,
}

#[derive(Deserialize)]
struct ProviderConfig {
    aescbc: Option<KeysConfig>,
    aesgcm: Option<KeysConfig>,
    secretbox: Option<KeysConfig>,
    kms: Option<ServiceConfig>,
    identity: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct ServiceConfig {
    #[serde(default)]
    name: String,
}

#[derive(Deserialize)]
struct KeysConfig {
    keys: Vec<KeyConfig>,
}

#[derive(Deserialize)]
struct KeyConfig {
    name: String,
    secret: String,
}

impl Keyring {
    /// Reads the YAML or JSON that the API server takes as `--encryption-provider-config`.
    pub fn parse(text: &str) -> Result<Self, ConfigError> {
        let config: Config = serde_saphyr::from_str(text)
            .map_err(|error| ConfigError::Syntax { line: error.location().map(|at| at.line()) })?;
        let rules = config.resources.into_iter().map(Rule::new).collect::<Result<_, _>>()?;
        Ok(Self { rules, text: text.to_owned() })
    }

    /// It holds the secrets.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// With any key of the file. `etcd_key` is the key that the value was stored under: aesgcm binds the value to it.
    pub fn decrypt(&self, etcd_key: &[u8], value: &Encrypted) -> Result<Vec<u8>, DecryptError> {
        decrypt(&self.rules, etcd_key, value)
    }

    /// As the API server would, which has only the providers of the object's resource.
    pub fn try_object(&self, object: Option<&ObjectKey>, etcd_key: &[u8], value: &[u8]) -> Result<Reading, Unreadable> {
        let (rules, may_have_none) = self.rules_for(object);
        let Encoding::Encrypted(encrypted) = Encoding::of(value) else {
            let is_read = may_have_none || rules.iter().any(|rule| rule.reads_plain_text);
            return if is_read { Ok(Reading::Read) } else { Err(Unreadable::PlainText) };
        };
        let is_served = |service: &String| encrypted.payload_for(service.as_bytes()).is_some();
        match decrypt(rules.iter().copied(), etcd_key, &encrypted) {
            Ok(plain) => crate::verify(&plain).map(|_| Reading::Read).map_err(Unreadable::Malformed),
            Err(DecryptError::External { .. }) if rules.iter().flat_map(|rule| &rule.services).any(is_served) => {
                Ok(Reading::Untried)
            }
            Err(DecryptError::External { provider, name } | DecryptError::NoKey { provider, name }) => {
                Err(Unreadable::NoKey { provider, name })
            }
            Err(DecryptError::Failed { provider, name }) => Err(Unreadable::WrongKey { provider, name }),
        }
    }

    /// Those that may apply, and whether it may be that none does.
    fn rules_for(&self, object: Option<&ObjectKey>) -> (Vec<&Rule>, bool) {
        let Some(object) = object else { return (self.rules.iter().collect(), true) };
        let fitting = |how: Fit| {
            let fits = move |rule: &&Rule| rule.resources.iter().any(|pattern| fit(pattern, object) == Some(how));
            self.rules.iter().filter(fits)
        };
        let mut rules: Vec<&Rule> = fitting(Fit::Perhaps).collect();
        for how in [Fit::Name, Fit::Group, Fit::Everything] {
            if fitting(how).next().is_some() {
                rules.extend(fitting(how));
                return (rules, false);
            }
        }
        (rules, true)
    }
}

impl Rule {
    fn new(config: ResourceConfig) -> Result<Self, ConfigError> {
        let mut rule = Self { resources: config.resources, ..Self::default() };
        for entry in config.providers {
            rule.reads_plain_text |= entry.identity.is_some();
            rule.services.extend(entry.kms.map(|service| service.name));
            let lists = [
                (Provider::AesCbc, entry.aescbc),
                (Provider::AesGcm, entry.aesgcm),
                (Provider::Secretbox, entry.secretbox),
            ];
            for (provider, list) in lists {
                for KeyConfig { name, secret } in list.into_iter().flat_map(|list| list.keys) {
                    let secret = BASE64_STANDARD.decode(secret.trim()).unwrap_or_default();
                    if secret.len() != 32 && (provider == Provider::Secretbox || !matches!(secret.len(), 16 | 24)) {
                        return Err(ConfigError::Secret { provider, name });
                    }
                    rule.keys.push(Key { provider, name, secret });
                }
            }
        }
        Ok(rule)
    }
}

fn decrypt<'k>(
    rules: impl IntoIterator<Item = &'k Rule>,
    etcd_key: &[u8],
    value: &Encrypted,
) -> Result<Vec<u8>, DecryptError> {
    let (provider, name) = (value.provider, String::from_utf8_lossy(value.key_name).into_owned());
    if matches!(provider, Provider::KmsV1 | Provider::KmsV2) {
        return Err(DecryptError::External { provider, name });
    }
    let mut error = DecryptError::NoKey { provider, name };
    // Two resources may each have a key of the same name.
    for key in rules.into_iter().flat_map(|rule| &rule.keys).filter(|key| key.provider == provider) {
        let Some(payload) = value.payload_for(key.name.as_bytes()) else { continue };
        match key.open(etcd_key, payload) {
            Some(plain) => return Ok(plain),
            None => error = DecryptError::Failed { provider, name: key.name.clone() },
        }
    }
    Err(error)
}

impl Key {
    fn open(&self, etcd_key: &[u8], payload: &[u8]) -> Option<Vec<u8>> {
        let secret = self.secret.as_slice();
        match (self.provider, secret.len()) {
            (Provider::AesCbc, 16) => open_cbc::<cbc::Decryptor<Aes128>>(secret, payload),
            (Provider::AesCbc, 24) => open_cbc::<cbc::Decryptor<Aes192>>(secret, payload),
            (Provider::AesCbc, _) => open_cbc::<cbc::Decryptor<Aes256>>(secret, payload),
            (Provider::AesGcm, 16) => open_gcm::<AesGcm<Aes128, U12>>(secret, etcd_key, payload),
            (Provider::AesGcm, 24) => open_gcm::<AesGcm<Aes192, U12>>(secret, etcd_key, payload),
            (Provider::AesGcm, _) => open_gcm::<AesGcm<Aes256, U12>>(secret, etcd_key, payload),
            (Provider::Secretbox, _) => open_secretbox(secret, payload),
            (Provider::KmsV1 | Provider::KmsV2, _) => None,
        }
    }
}

fn open_cbc<C: KeyIvInit + BlockModeDecrypt>(secret: &[u8], payload: &[u8]) -> Option<Vec<u8>> {
    let (iv, ciphertext) = payload.split_at_checked(16)?;
    let plain = C::new_from_slices(secret, iv).ok()?.decrypt_padded_vec::<Pkcs7>(ciphertext).ok()?;
    // CBC has no authentication, and one wrong key in 256 leaves valid padding.
    crate::verify(&plain).is_ok_and(|encoding| encoding != Encoding::Other).then_some(plain)
}

fn open_gcm<C: KeyInit + Aead>(secret: &[u8], aad: &[u8], payload: &[u8]) -> Option<Vec<u8>> {
    let (nonce, msg) = payload.split_at_checked(12)?;
    C::new_from_slice(secret).ok()?.decrypt(nonce.try_into().ok()?, Payload { msg, aad }).ok()
}

fn open_secretbox(secret: &[u8], payload: &[u8]) -> Option<Vec<u8>> {
    use crypto_secretbox::aead::{Aead, KeyInit};
    let (nonce, ciphertext) = payload.split_first_chunk::<24>()?;
    XSalsa20Poly1305::new_from_slice(secret).ok()?.decrypt(nonce.into(), ciphertext).ok()
}
