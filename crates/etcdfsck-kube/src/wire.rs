//! Protobuf fields, borrowed.

use prost::encoding::{WireType, decode_key, decode_varint};

use crate::Malformed;

#[derive(Clone, Copy)]
pub(crate) enum Wire<'a> {
    Varint(u64),
    Bytes(&'a [u8]),
    Fixed,
}

impl<'a> Wire<'a> {
    pub fn varint(self) -> Result<u64, Malformed> {
        if let Wire::Varint(number) = self { Ok(number) } else { Err(Malformed::Protobuf) }
    }

    pub fn bytes(self) -> Result<&'a [u8], Malformed> {
        if let Wire::Bytes(bytes) = self { Ok(bytes) } else { Err(Malformed::Protobuf) }
    }
}

pub(crate) fn fields(mut bytes: &[u8]) -> impl Iterator<Item = Result<(u32, Wire<'_>), Malformed>> {
    std::iter::from_fn(move || (!bytes.is_empty()).then(|| field(&mut bytes).ok_or(Malformed::Protobuf)))
}

fn field<'a>(bytes: &mut &'a [u8]) -> Option<(u32, Wire<'a>)> {
    let (number, wire_type) = decode_key(bytes).ok()?;
    let wire = match wire_type {
        WireType::Varint => Wire::Varint(decode_varint(bytes).ok()?),
        WireType::LengthDelimited => {
            let length = usize::try_from(decode_varint(bytes).ok()?).ok()?;
            Wire::Bytes(bytes.split_off(..length)?)
        }
        WireType::SixtyFourBit => bytes.split_off(..8).map(|_| Wire::Fixed)?,
        WireType::ThirtyTwoBit => bytes.split_off(..4).map(|_| Wire::Fixed)?,
        WireType::StartGroup | WireType::EndGroup => return None,
    };
    Some((number, wire))
}

/// Fields 1 to `N` of a message that repeats none of them.
pub(crate) fn first<const N: usize>(message: &[u8]) -> Result<[Option<Wire<'_>>; N], Malformed> {
    let mut found = [None; N];
    for field in fields(message) {
        let (number, wire) = field?;
        if let Some(slot) = found.get_mut((number as usize).wrapping_sub(1)) {
            *slot = Some(wire);
        }
    }
    Ok(found)
}

pub(crate) fn bytes_or_empty(field: Option<Wire<'_>>) -> Result<&[u8], Malformed> {
    field.map_or(Ok(&[]), Wire::bytes)
}

pub(crate) fn int_or_zero(field: Option<Wire>) -> Result<i64, Malformed> {
    field.map_or(Ok(0), Wire::varint).map(u64::cast_signed)
}
