//! Kubernetes' dialect of CBOR, in which strings are byte strings and real bytes carry a tag.

use base64::prelude::{BASE64_STANDARD, Engine};
use minicbor::Decoder;
use minicbor::data::Type;
use serde_json::{Map, Value};

use crate::Malformed;

/// The tag that asks for base64 in JSON.
const BASE64_TAG: u64 = 22;
const MAX_DEPTH: usize = 128;

impl From<minicbor::decode::Error> for Malformed {
    fn from(_: minicbor::decode::Error) -> Self {
        Malformed::Cbor
    }
}

pub(crate) fn verify(bytes: &[u8]) -> Result<(), Malformed> {
    let mut decoder = Decoder::new(bytes);
    decoder.tag()?;
    if !matches!(decoder.datatype()?, Type::Map | Type::MapIndef) {
        return Err(Malformed::Cbor);
    }
    decoder.skip()?;
    at_end(&decoder)
}

pub(crate) fn to_json(bytes: &[u8]) -> Result<Value, Malformed> {
    let mut decoder = Decoder::new(bytes);
    let value = item(&mut decoder, 0)?;
    at_end(&decoder).map(|()| value)
}

fn at_end(decoder: &Decoder) -> Result<(), Malformed> {
    if decoder.position() == decoder.input().len() { Ok(()) } else { Err(Malformed::Cbor) }
}

fn item(decoder: &mut Decoder, depth: usize) -> Result<Value, Malformed> {
    if depth > MAX_DEPTH {
        return Err(Malformed::TooDeep);
    }
    Ok(match decoder.datatype()? {
        Type::Null => decoder.null().map(|()| Value::Null)?,
        Type::Bool => decoder.bool()?.into(),
        Type::U8 | Type::U16 | Type::U32 | Type::U64 => decoder.u64()?.into(),
        Type::I8 | Type::I16 | Type::I32 | Type::I64 => decoder.i64()?.into(),
        Type::F16 => number(half_float(decoder)?),
        Type::F32 | Type::F64 => number(decoder.f64()?),
        Type::Tag => match decoder.tag()?.as_u64() {
            BASE64_TAG => BASE64_STANDARD.encode(decoder.bytes()?).into(),
            _ => item(decoder, depth + 1)?,
        },
        Type::Array | Type::ArrayIndef => {
            let mut left = decoder.array()?;
            let mut items = Vec::new();
            while has_more(decoder, &mut left)? {
                items.push(item(decoder, depth + 1)?);
            }
            items.into()
        }
        Type::Map | Type::MapIndef => {
            let mut left = decoder.map()?;
            let mut members = Map::new();
            while has_more(decoder, &mut left)? {
                members.insert(text(decoder)?, item(decoder, depth + 1)?);
            }
            members.into()
        }
        _ => text(decoder)?.into(),
    })
}

/// minicbor reads these only with a large dependency. Objects hold no infinity and no NaN.
fn half_float(decoder: &mut Decoder) -> Result<f64, Malformed> {
    let Some(&[_, high, low, ..]) = decoder.input().get(decoder.position()..) else { return Err(Malformed::Cbor) };
    decoder.set_position(decoder.position() + 3);
    let fraction = f64::from(u16::from_be_bytes([high & 0x03, low]));
    let magnitude = match i32::from(high >> 2 & 0x1f) {
        0 => fraction * 2f64.powi(-24),
        31 => return Err(Malformed::Cbor),
        exponent => (1024.0 + fraction) * 2f64.powi(exponent - 25),
    };
    Ok(if high & 0x80 == 0 { magnitude } else { -magnitude })
}

/// Go writes a whole float without a fraction.
fn number(float: f64) -> Value {
    const EXACT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
    if float.fract() == 0.0 && float.abs() <= EXACT { (float as i64).into() } else { float.into() }
}

fn text(decoder: &mut Decoder) -> Result<String, Malformed> {
    Ok(match decoder.datatype()? {
        Type::Bytes => String::from_utf8_lossy(decoder.bytes()?).into_owned(),
        _ => decoder.str()?.to_owned(),
    })
}

/// Counts off one element of a collection; one of unknown length ends at a break mark.
fn has_more(decoder: &mut Decoder, left: &mut Option<u64>) -> Result<bool, Malformed> {
    match left {
        Some(0) => return Ok(false),
        Some(left) => *left -= 1,
        None if decoder.datatype()? == Type::Break => {
            decoder.set_position(decoder.position() + 1);
            return Ok(false);
        }
        None => {}
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn reads_byte_strings_tagged_bytes_and_short_floats() {
        let stored = b"\xd9\xd9\xf7\xa3\x41a\x9f\xf9\xbe\x00\xf9\x40\x00\x20\xff\x41b\xd6\x42hi\x61c\x42hi";
        assert_eq!(verify(stored), Ok(()));
        assert_eq!(to_json(stored), Ok(json!({"a": [-1.5, 2, -1], "b": "aGk=", "c": "hi"})));
        for length in 0..stored.len() {
            assert!(verify(&stored[..length]).is_err() && to_json(&stored[..length]).is_err(), "{length}");
        }
    }

    #[test]
    fn bounds_depth_and_claimed_lengths() {
        assert_eq!(to_json(&[0x81; 100_000]), Err(Malformed::TooDeep));
        assert_eq!(to_json(b"\x9b\xff\xff\xff\xff\xff\xff\xff\xff"), Err(Malformed::Cbor));
    }
}
