//! A decoded object.

use serde_json::Value;

use crate::manifest::remove;
use crate::protobuf::{Envelope, document};
use crate::{DecryptError, Encoding, Keyring, Malformed};

#[derive(Clone, Debug)]
pub struct Object {
    pub json: Value,
    pub coverage: Coverage,
}

/// How much of the stored object the JSON shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coverage {
    Whole,
    /// This many fields are newer than the built-in schema, and left out.
    UnknownFields(usize),
    /// A protobuf type that the schema lacks.
    MetadataOnly,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("it is not a Kubernetes object")]
    NotAnObject,
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error(transparent)]
    Encrypted(#[from] DecryptError),
}

/// The object that `value`, stored under `key`, holds. It has no `resourceVersion`: see [`Object::set_revision`].
pub fn decode(key: &[u8], value: &[u8], keyring: &Keyring) -> Result<Object, DecodeError> {
    match Encoding::of(value) {
        Encoding::Encrypted(encrypted) => decode_plain(&keyring.decrypt(key, &encrypted)?),
        _ => decode_plain(value),
    }
}

fn decode_plain(value: &[u8]) -> Result<Object, DecodeError> {
    let (json, coverage) = match Encoding::of(value) {
        Encoding::Protobuf => Envelope::parse(value)?.to_json()?,
        Encoding::Json | Encoding::Cbor => (document(value)?, Coverage::Whole),
        Encoding::Encrypted(_) | Encoding::Other => return Err(DecodeError::NotAnObject),
    };
    let object = Object { json, coverage };
    if object.api_version().is_empty() || object.kind().is_empty() {
        return Err(DecodeError::NotAnObject);
    }
    Ok(object)
}

impl Object {
    pub fn api_version(&self) -> &str {
        self.text("/apiVersion")
    }

    pub fn kind(&self) -> &str {
        self.text("/kind")
    }

    pub fn name(&self) -> &str {
        self.text("/metadata/name")
    }

    /// An API server reports the key's `mod_revision` as the `resourceVersion`.
    pub fn set_revision(&mut self, mod_revision: i64) {
        if let Some(Value::Object(metadata)) = self.json.get_mut("metadata") {
            metadata.insert("resourceVersion".into(), mod_revision.to_string().into());
        }
    }

    /// As `kubectl get` does unless asked for them.
    pub fn hide_managed_fields(&mut self) {
        remove(&mut self.json, "/metadata/managedFields");
    }

    fn text(&self, pointer: &str) -> &str {
        self.json.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }
}

/// YAML that `kubectl` reads back as the same document.
pub fn to_yaml(document: &Value) -> std::io::Result<String> {
    serde_saphyr::to_string(document).map_err(std::io::Error::other)
}
