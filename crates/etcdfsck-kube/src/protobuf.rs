//! Built-in objects: checks them against the schema, and turns them into the JSON that Go would write.

use base64::prelude::{BASE64_STANDARD, Engine};
use etcdfsck_format::proto::{Field as Slot, Fields, Value as Wire, first_fields};
use jiff::Timestamp;
use serde_json::{Map, Value};

use crate::schema::{Element, Field, Message, SCHEMA, Shape};
use crate::value::{PROTOBUF_MAGIC, verify_json};
use crate::{Coverage, Encoding, Malformed, cbor};

/// Some types contain themselves.
const MAX_DEPTH: usize = 64;

/// The wrapper that names an object's type: `runtime.Unknown`.
pub(crate) struct Envelope<'a> {
    pub api_version: &'a [u8],
    pub kind: &'a [u8],
    pub raw: &'a [u8],
    pub holds_json: bool,
}

impl<'a> Envelope<'a> {
    #[inline]
    pub fn parse(value: &'a [u8]) -> Result<Self, Malformed> {
        let body = value.strip_prefix(PROTOBUF_MAGIC).ok_or(Malformed::Protobuf)?;
        let [type_meta, raw, _, content_type] = first_fields(body)?.map(Slot::bytes);
        let [api_version, kind] = first_fields(type_meta?)?.map(Slot::bytes);
        let (api_version, kind, raw) = (api_version?, kind?, raw?);
        if [api_version, kind].iter().any(|name| name.is_empty() || !name.iter().all(u8::is_ascii_graphic)) {
            return Err(Malformed::Type);
        }
        if raw.is_empty() {
            return Err(Malformed::Protobuf);
        }
        Ok(Self { api_version, kind, raw, holds_json: content_type? == b"application/json" })
    }

    pub fn verify(&self) -> Result<(), Malformed> {
        match SCHEMA.kind(self.api_version, self.kind) {
            _ if self.holds_json => verify_json(self.raw),
            Some(message) => verify_message(message, self.raw, 0),
            None => Ok(first_fields::<0>(self.raw).map(drop)?),
        }
    }

    pub fn to_json(&self) -> Result<(Value, Coverage), Malformed> {
        if self.holds_json {
            return Ok((document(self.raw)?, Coverage::Whole));
        }
        let mut decoder = Decoder::default();
        let (mut object, coverage) = match SCHEMA.kind(self.api_version, self.kind) {
            Some(message) => {
                let object = decoder.members(message, self.raw)?;
                (object, if decoder.unknown == 0 { Coverage::Whole } else { Coverage::UnknownFields(decoder.unknown) })
            }
            None => {
                // Metadata comes first by convention only, so anything else there is no fault.
                let [metadata] = first_fields(self.raw)?;
                let metadata = decoder.members(SCHEMA.object_meta(), metadata.bytes().unwrap_or_default());
                (Map::from_iter([("metadata".into(), metadata.unwrap_or_default().into())]), Coverage::MetadataOnly)
            }
        };
        object.insert("apiVersion".into(), text(self.api_version).into());
        object.insert("kind".into(), text(self.kind).into());
        Ok((object.into(), coverage))
    }
}

fn verify_message(message: &Message, bytes: &[u8], depth: usize) -> Result<(), Malformed> {
    if depth > MAX_DEPTH {
        return Err(Malformed::TooDeep);
    }
    for field in Fields::new(bytes) {
        let (number, wire) = field?;
        match (message.field(number), wire) {
            (None, _) => {}
            (Some(field), _) if field.shape == Shape::Map => {
                let [name, value] = first_fields(wire.bytes()?)?;
                name.bytes()?;
                value.0.map_or(Ok(()), |value| verify_element(field.element, value, depth))?;
            }
            (Some(field), Wire::Bytes(_)) if is_list_of_numbers(field) => {}
            (Some(field), _) => verify_element(field.element, wire, depth)?,
        }
    }
    Ok(())
}

fn verify_element(element: Element, wire: Wire, depth: usize) -> Result<(), Malformed> {
    match element {
        Element::Bool | Element::Int => wire.uint().map(drop)?,
        Element::String | Element::Bytes => wire.bytes().map(drop)?,
        Element::Message(index) => verify_message(SCHEMA.message(index), wire.bytes()?, depth + 1)?,
        _ => first_fields::<0>(wire.bytes()?).map(drop)?,
    }
    Ok(())
}

/// Kubernetes writes such lists one number to a field, and reads them packed too.
fn is_list_of_numbers(field: &Field) -> bool {
    field.shape == Shape::List && matches!(field.element, Element::Bool | Element::Int)
}

#[derive(Default)]
struct Decoder {
    /// Fields that a newer Kubernetes wrote.
    unknown: usize,
    depth: usize,
}

impl Decoder {
    fn members(&mut self, message: &Message, bytes: &[u8]) -> Result<Map<String, Value>, Malformed> {
        let mut members = Map::new();
        for field in Fields::new(bytes) {
            let (number, wire) = field?;
            match message.field(number) {
                Some(field) => self.add(&mut members, field, wire)?,
                None => self.unknown += 1,
            }
        }
        // A nil pointer, list or map is absent from protobuf and null in JSON. A plain field is always written, so
        // one that is absent was unknown to the writer.
        for field in message.fields() {
            let nullable = field.shape != Shape::Plain || field.element == Element::Bytes;
            if nullable && !field.omit_empty && !field.omit_zero && !field.name.is_empty() {
                members.entry(field.name).or_insert(Value::Null);
            }
        }
        Ok(members)
    }

    fn add(&mut self, members: &mut Map<String, Value>, field: &Field, wire: Wire) -> Result<(), Malformed> {
        match field.shape {
            Shape::List => {
                let Value::Array(list) = members.entry(field.name).or_insert(Value::Array(Vec::new())) else {
                    return Err(Malformed::Protobuf);
                };
                match wire {
                    Wire::Bytes(mut packed) if is_list_of_numbers(field) => {
                        while !packed.is_empty() {
                            let number = prost::encoding::decode_varint(&mut packed).or(Err(Malformed::Protobuf))?;
                            list.push(self.element(field.element, Wire::Varint(number))?);
                        }
                    }
                    _ => list.push(self.element(field.element, wire)?),
                }
            }
            Shape::Map => {
                let Value::Object(map) = members.entry(field.name).or_insert(Map::new().into()) else {
                    return Err(Malformed::Protobuf);
                };
                let [name, value] = first_fields(wire.bytes()?)?;
                let absent = match field.element {
                    Element::Bool | Element::Int => Wire::Varint(0),
                    _ => Wire::Bytes(&[]),
                };
                map.insert(text(name.bytes()?), self.element(field.element, value.0.unwrap_or(absent))?);
            }
            Shape::Plain | Shape::Pointer => match self.element(field.element, wire)? {
                Value::Object(inlined) if field.name.is_empty() => members.extend(inlined),
                value if is_omitted(field, &value) => {}
                value => drop(members.insert(field.name.into(), value)),
            },
        }
        Ok(())
    }

    fn element(&mut self, element: Element, wire: Wire) -> Result<Value, Malformed> {
        Ok(match element {
            Element::Bool => wire.flag()?.into(),
            Element::Int => wire.int()?.into(),
            Element::String => text(wire.bytes()?).into(),
            Element::Bytes => BASE64_STANDARD.encode(wire.bytes()?).into(),
            Element::Time => time(wire.bytes()?, 0)?,
            Element::MicroTime => time(wire.bytes()?, 6)?,
            Element::Duration => go_duration(only_field(wire)?.int()?).into(),
            Element::Quantity => only_field(wire)?.0.map_or(Ok(&b"0"[..]), Wire::bytes).map(text)?.into(),
            Element::IntOrString => match first_fields(wire.bytes()?)? {
                [form, number, _] if form.int()? == 0 => number.int()?.into(),
                [_, _, string] => text(string.bytes()?).into(),
            },
            Element::Document => document(only_field(wire)?.bytes()?)?,
            Element::Message(_) if self.depth >= MAX_DEPTH => return Err(Malformed::TooDeep),
            Element::Message(index) => {
                let message = SCHEMA.message(index);
                self.depth += 1;
                let mut members = self.members(message, wire.bytes()?)?;
                self.depth -= 1;
                match message.field(1) {
                    Some(field) if field.unwrapped => members.remove(field.name).unwrap_or_default(),
                    _ => members.into(),
                }
            }
        })
    }
}

fn only_field(message: Wire<'_>) -> Result<Slot<'_>, Malformed> {
    let [field] = first_fields(message.bytes()?)?;
    Ok(field)
}

/// Go's `omitempty` drops no struct, and neither option drops a pointer that is set.
fn is_omitted(field: &Field, value: &Value) -> bool {
    let scalar = matches!(field.element, Element::Bool | Element::Int | Element::String | Element::Bytes);
    field.shape == Shape::Plain && (field.omit_zero || (field.omit_empty && scalar)) && is_zero(value)
}

fn is_zero(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(set) => !set,
        Value::Number(number) => number.as_i64() == Some(0),
        Value::String(string) => string.is_empty(),
        Value::Array(list) => list.is_empty(),
        Value::Object(members) => members.values().all(is_zero),
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

pub(crate) fn document(bytes: &[u8]) -> Result<Value, Malformed> {
    match Encoding::of(bytes) {
        _ if bytes.is_empty() => Ok(Value::Null),
        Encoding::Cbor => cbor::to_json(bytes),
        _ => serde_json::from_slice(bytes).map_err(|error| {
            if error.to_string().starts_with("recursion limit") { Malformed::TooDeep } else { Malformed::Json }
        }),
    }
}

fn time(message: &[u8], digits: usize) -> Result<Value, Malformed> {
    if message.is_empty() {
        return Ok(Value::Null);
    }
    let [seconds, nanos] = first_fields(message)?.map(Slot::int);
    let nanos = i32::try_from(nanos?).or(Err(Malformed::Time))?;
    let time = Timestamp::new(seconds?, nanos).or(Err(Malformed::Time))?;
    Ok(format!("{time:.digits$}").into())
}

/// As Go's `time.Duration` prints itself: `1h0m0s`, `1.5s`, `20ms`.
fn go_duration(nanos: i64) -> String {
    const SECOND: u64 = 1_000_000_000;
    let decimal = |amount: u64, digits: u32| {
        let (unit, width) = (10u64.pow(digits), digits as usize);
        let number = format!("{}.{:0width$}", amount / unit, amount % unit);
        number.trim_end_matches('0').trim_end_matches('.').to_owned()
    };
    let (sign, nanos) = (if nanos < 0 { "-" } else { "" }, nanos.unsigned_abs());
    let (minutes, seconds) = (nanos / (60 * SECOND), decimal(nanos % (60 * SECOND), 9));
    match nanos {
        1..1_000 => format!("{sign}{nanos}ns"),
        1_000..1_000_000 => format!("{sign}{}µs", decimal(nanos, 3)),
        1_000_000..SECOND => format!("{sign}{}ms", decimal(nanos, 6)),
        _ if minutes == 0 => format!("{sign}{seconds}s"),
        _ if minutes < 60 => format!("{sign}{minutes}m{seconds}s"),
        _ => format!("{sign}{}h{}m{seconds}s", minutes / 60, minutes % 60),
    }
}

#[cfg(test)]
mod tests {
    use super::go_duration;

    #[test]
    fn durations_print_as_in_go() {
        let cases = [
            (0, "0s"),
            (7, "7ns"),
            (1_500, "1.5µs"),
            (-20_000_000, "-20ms"),
            (90_500_000_000, "1m30.5s"),
            (3_600_000_000_000, "1h0m0s"),
            (i64::MIN, "-2562047h47m16.854775808s"),
        ];
        for (nanos, text) in cases {
            assert_eq!(go_duration(nanos), text);
        }
    }
}
