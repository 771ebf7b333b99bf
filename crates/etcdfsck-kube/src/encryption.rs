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

use crate::{Encoding, Encrypted, Provider};

/// Every local key of one configuration file.
#[derive(Default)]
pub struct Keyring {
    keys: Vec<Key>,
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
    #[error("{provider} key {name:?} does not decrypt it: the secret is another one, or the value is damaged")]
    Failed { provider: Provider, name: String },
}

#[derive(Deserialize)]
struct Config {
    resources: Vec<ResourceConfig>,
}

#[derive(Deserialize)]
struct ResourceConfig {
    providers: Vec<ProviderConfig>,
}

#[derive(Deserialize)]
struct ProviderConfig {
    aescbc: Option<KeysConfig>,
    aesgcm: Option<KeysConfig>,
    secretbox: Option<KeysConfig>,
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
        let mut keys = Vec::new();
        for entry in config.resources.into_iter().flat_map(|resource| resource.providers) {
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
                    keys.push(Key { provider, name, secret });
                }
            }
        }
        Ok(Self { keys })
    }

    /// `etcd_key` is the key that the value was stored under: aesgcm binds the value to it.
    pub fn decrypt(&self, etcd_key: &[u8], value: &Encrypted) -> Result<Vec<u8>, DecryptError> {
        let (provider, name) = (value.provider, String::from_utf8_lossy(value.key_name).into_owned());
        if matches!(provider, Provider::KmsV1 | Provider::KmsV2) {
            return Err(DecryptError::External { provider, name });
        }
        let mut error = DecryptError::NoKey { provider, name };
        // Two resources may each have a key of the same name.
        for key in self.keys.iter().filter(|key| key.provider == provider) {
            let Some(payload) = value.payload_for(key.name.as_bytes()) else { continue };
            match key.open(etcd_key, payload) {
                Some(plain) => return Ok(plain),
                None => error = DecryptError::Failed { provider, name: key.name.clone() },
            }
        }
        Err(error)
    }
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
