//! Kubernetes keys and values.
//!
//! [`ObjectKey`], [`Encoding`] and [`verify`] are cheap enough for every key of a store. [`decode`] gives the object
//! as it was stored, and [`Object::into_served`] as an API server would return it.

mod cbor;
mod encryption;
mod key;
mod manifest;
mod object;
mod prefixes;
mod protobuf;
mod resources;
mod schema;
mod served;
mod value;

pub use encryption::{ConfigError, DecryptError, Keyring, Reading, Unreadable};
pub use key::ObjectKey;
pub use object::{Coverage, DecodeError, Object, decode, to_yaml};
pub use prefixes::Prefixes;
pub use value::{Encoding, Encrypted, Malformed, Provider, verify};
