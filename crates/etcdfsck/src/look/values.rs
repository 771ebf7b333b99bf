//! Stored values made readable.

use std::io::{self, Read, Write};
use std::path::PathBuf;

use anyhow::Context;
use etcdfsck_check::json::named;
use etcdfsck_check::words::{count, defuse, escape};
use etcdfsck_kube::{Coverage, DecodeError, Encoding, Keyring, Malformed, Object, Prefixes, Stamps};
use etcdfsck_source::open_pipe;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

#[derive(clap::Args)]
pub struct EncryptionFlag {
    /// The API server's --encryption-provider-config, to decrypt Kubernetes objects
    #[arg(long, value_name = "FILE")]
    encryption_config: Option<PathBuf>,
}

impl EncryptionFlag {
    pub fn keyring(&self) -> anyhow::Result<Keyring> {
        Ok(self.given()?.unwrap_or_default())
    }

    pub fn given(&self) -> anyhow::Result<Option<Keyring>> {
        const LARGEST: u64 = 1 << 20;
        let Some(path) = &self.encryption_config else { return Ok(None) };
        let read = || anyhow::Ok(Keyring::parse(&io::read_to_string(open_pipe(path)?.take(LARGEST))?)?);
        read().map(Some).with_context(|| path.display().to_string())
    }
}

#[derive(clap::Args)]
pub struct DecodeFlags {
    /// Show values in readable form: Kubernetes objects as kubectl shows them, other values escaped
    #[arg(long)]
    pub decode: bool,

    /// Keep metadata.managedFields, which says who set each field
    #[arg(long, requires = "decode")]
    show_managed_fields: bool,

    #[command(flatten)]
    encryption: EncryptionFlag,
}

impl DecodeFlags {
    /// `raw` asks for values even without `--decode`.
    pub fn reader(&self, raw: bool) -> anyhow::Result<Reader> {
        let keyring = self.encryption.keyring()?;
        let prefixes = Prefixes::default();
        Ok(Reader { raw, decode: self.decode, managed_fields: self.show_managed_fields, keyring, prefixes })
    }
}

pub struct Reader {
    raw: bool,
    decode: bool,
    managed_fields: bool,
    keyring: Keyring,
    prefixes: Prefixes,
}

/// What is shown of a value. To be flattened into its item.
#[derive(Default, Serialize, JsonSchema)]
pub struct Shown<'a> {
    #[serde(flatten)]
    pub value: Option<named::Value<'a>>,
    /// With `--decode`, the Kubernetes object.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "serde_json::Map<String, Value>")]
    pub object: Option<Value>,
    /// Why an object is not shown, or is only partly shown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub undecoded: Option<String>,
}

impl Reader {
    /// Under these, a broken value is a broken object and not some other program's text.
    pub fn with_prefixes(self, prefixes: Prefixes) -> Self {
        Self { prefixes, ..self }
    }

    pub fn keyring(&self) -> &Keyring {
        &self.keyring
    }

    /// For comparing: an object as YAML, whatever the flags say, and any other value escaped.
    pub fn as_text(&self, key: &[u8], value: &[u8]) -> String {
        let shown = match decode(key, value, &self.keyring, &self.prefixes) {
            None => Shown { value: Some(named::Value(value)), ..Shown::default() },
            Some(Err(error)) => {
                return format!("# {} not decoded: {}\n", count(value.len(), "byte"), defuse(&error.to_string()));
            }
            Some(Ok(mut object)) => {
                if !self.managed_fields {
                    object.hide_managed_fields();
                }
                Shown { undecoded: shortfall(&object), object: Some(object.json), value: None }
            }
        };
        let mut text = Vec::new();
        // Writing to memory cannot fail.
        let _ = shown.write_text(&mut text, "");
        text.extend(shown.undecoded.iter().flat_map(|why| format!("# not decoded: {}\n", defuse(why)).into_bytes()));
        String::from_utf8_lossy(&text).into_owned()
    }

    pub fn show<'a>(&self, key: &[u8], value: &'a [u8], mod_revision: Option<i64>) -> Shown<'a> {
        let raw = Some(named::Value(value));
        if !self.decode {
            return Shown { value: raw.filter(|_| self.raw), ..Shown::default() };
        }
        match decode(key, value, &self.keyring, &self.prefixes) {
            None => Shown { value: raw, ..Shown::default() },
            Some(Err(error)) => {
                Shown { value: raw.filter(|_| self.raw), object: None, undecoded: Some(error.to_string()) }
            }
            Some(Ok(mut object)) => {
                mod_revision
                    .into_iter()
                    .filter(|revision| *revision > 0)
                    .for_each(|revision| object.set_revision(revision));
                if !self.managed_fields {
                    object.hide_managed_fields();
                }
                Shown { value: raw.filter(|_| self.raw), undecoded: shortfall(&object), object: Some(object.json) }
            }
        }
    }
}

/// The Kubernetes field manager that wrote `value`. The value before it, where known, tells that more surely.
pub fn field_manager(key: &[u8], value: &[u8], previous: Option<&[u8]>, keyring: &Keyring) -> Option<String> {
    let previous = previous.and_then(|previous| Stamps::of(key, previous, keyring));
    Stamps::of(key, value, keyring)?.manager(previous.as_ref()).map(String::from)
}

/// None for a value that is not meant to be a Kubernetes object.
pub fn decode(key: &[u8], value: &[u8], keyring: &Keyring, prefixes: &Prefixes) -> Option<Result<Object, DecodeError>> {
    match etcdfsck_kube::decode(key, value, keyring) {
        Err(DecodeError::NotAnObject) if !Encoding::of(value).is_distinctive() => None,
        Err(DecodeError::Malformed(Malformed::Json | Malformed::Cbor)) if prefixes.parse(key).is_none() => None,
        decoded => Some(decoded.map(Object::into_served)),
    }
}

pub fn shortfall(object: &Object) -> Option<String> {
    match object.coverage {
        Coverage::Whole => None,
        Coverage::UnknownFields(fields) => {
            Some(format!("it has {} that this version of etcdfsck does not know", count(fields, "field")))
        }
        Coverage::MetadataOnly => {
            Some(format!("only the metadata of {} {} can be decoded", object.api_version(), object.kind()))
        }
    }
}

impl Shown<'_> {
    /// Writes the object as YAML, or else the value with its line breaks kept and other controls escaped.
    pub fn write_text(&self, out: &mut impl Write, indent: &str) -> io::Result<()> {
        match (&self.object, self.value) {
            (Some(object), _) => {
                etcdfsck_kube::to_yaml(object)?.lines().try_for_each(|line| writeln!(out, "{indent}{line}"))
            }
            (None, Some(named::Value(value))) => {
                let lines = value.strip_suffix(b"\n").unwrap_or(value).split(|byte| *byte == b'\n');
                // Backslashes are escaped only where they could be taken for the start of an escape.
                let line = |line| {
                    str::from_utf8(line)
                        .ok()
                        .filter(|text| defuse(text) == *text)
                        .map_or_else(|| escape(line), str::to_owned)
                };
                lines.map(line).try_for_each(|line| writeln!(out, "{indent}{line}"))
            }
            (None, None) => Ok(()),
        }
    }

    /// As part of a listing: indented, with the reason for any shortfall.
    pub fn write_below(&self, out: &mut impl Write) -> io::Result<()> {
        self.write_text(out, "    ")?;
        self.undecoded.iter().try_for_each(|reason| writeln!(out, "    # not decoded: {}", defuse(reason)))
    }
}
