//! Kubernetes keys and values.
//!
//! [`ObjectKey`], [`Encoding`] and [`verify`] are cheap enough for every key of a store. [`decode`] gives the object
//! as it was stored, and [`Object::into_served`] as an API server would return it.

mod cbor;
mod encryption;
mod key;
mod kind;
mod manifest;
mod object;
mod prefixes;
mod protobuf;
mod resources;
mod schema;
mod served;
mod stamps;
mod value;

pub use encryption::{ConfigError, DecryptError, Keyring, Reading, Unreadable};
pub use key::ObjectKey;
pub use kind::Kind;
pub use object::{Coverage, DecodeError, Object, decode, to_yaml};
pub use prefixes::Prefixes;
pub use stamps::{Report, Stamps};
pub use value::{Encoding, Encrypted, Malformed, Provider, verify};
