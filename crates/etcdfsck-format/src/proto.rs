//! The protobuf wire format, read without copying.

/// Bytes that are not the message they should be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("a field runs past the end of its message")]
    Cut,
    #[error("illegal tag")]
    Tag,
    #[error("a field has the wrong wire type")]
    WireType,
    #[error("nested too deeply")]
    Depth,
    #[error("not the expected message")]
    Shape,
}

impl From<prost::DecodeError> for Malformed {
    fn from(_: prost::DecodeError) -> Self {
        Self::Shape
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value<'a> {
    Varint(u64),
    Bytes(&'a [u8]),
    Fixed(&'a [u8]),
}

impl<'a> Value<'a> {
    #[inline]
    pub fn uint(self) -> Result<u64, Malformed> {
        match self {
            Self::Varint(number) => Ok(number),
            _ => Err(Malformed::WireType),
        }
    }

    #[inline]
    pub fn int(self) -> Result<i64, Malformed> {
        self.uint().map(u64::cast_signed)
    }

    #[inline]
    pub fn flag(self) -> Result<bool, Malformed> {
        self.uint().map(|number| number != 0)
    }

    #[inline]
    pub fn bytes(self) -> Result<&'a [u8], Malformed> {
        match self {
            Self::Bytes(bytes) => Ok(bytes),
            _ => Err(Malformed::WireType),
        }
    }
}

/// The fields of a message as (number, value). Ends after the first error.
#[derive(Clone)]
pub struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    #[inline]
    pub fn new(message: &'a [u8]) -> Self {
        Self(message)
    }

    /// What has not been read yet.
    pub fn rest(&self) -> &'a [u8] {
        self.0
    }

    /// As `next`, with the bytes that the field takes up, from its tag on.
    pub fn next_with_bytes(&mut self) -> Option<(<Self as Iterator>::Item, &'a [u8])> {
        let before = self.0;
        let field = self.next()?;
        Some((field, &before[..before.len() - self.0.len()]))
    }

    /// Takes the next field if it is the bytes of this `number`, which must be under 16. Else gives none.
    #[inline(always)]
    pub(crate) fn bytes_if_next(&mut self, number: u8) -> Result<&'a [u8], Malformed> {
        if !self.take_tag(number << 3 | 2) {
            return Ok(&[]);
        }
        let length = self.varint()?;
        self.take(length)
    }

    /// The same for an integer, or 0.
    #[inline(always)]
    pub(crate) fn int_if_next(&mut self, number: u8) -> Result<i64, Malformed> {
        if self.take_tag(number << 3) { self.varint().map(u64::cast_signed) } else { Ok(0) }
    }

    #[inline(always)]
    fn take_tag(&mut self, tag: u8) -> bool {
        self.0.strip_prefix(&[tag]).inspect(|rest| self.0 = rest).is_some()
    }

    #[inline(always)]
    fn varint(&mut self) -> Result<u64, Malformed> {
        if let [byte @ ..0x80, rest @ ..] = self.0 {
            self.0 = rest;
            return Ok((*byte).into());
        }
        let mut number = 0_u64;
        let mut shift = 0_u32;
        while let [byte, rest @ ..] = self.0 {
            self.0 = rest;
            number |= u64::from(byte & 0x7f) << shift;
            if *byte < 0x80 {
                return Ok(number);
            }
            shift += 7;
            if shift > 63 {
                return Err(Malformed::Tag);
            }
        }
        Err(Malformed::Cut)
    }

    #[inline(always)]
    fn take(&mut self, length: u64) -> Result<&'a [u8], Malformed> {
        let length = usize::try_from(length).map_err(|_| Malformed::Cut)?;
        let (taken, rest) = self.0.split_at_checked(length).ok_or(Malformed::Cut)?;
        self.0 = rest;
        Ok(taken)
    }

    #[inline(always)]
    fn field(&mut self) -> Result<(u32, Value<'a>), Malformed> {
        let tag = u32::try_from(self.varint()?).ok().filter(|tag| *tag >= 8).ok_or(Malformed::Tag)?;
        let value = match tag & 7 {
            0 => Value::Varint(self.varint()?),
            2 => {
                let length = self.varint()?;
                Value::Bytes(self.take(length)?)
            }
            1 => Value::Fixed(self.take(8)?),
            5 => Value::Fixed(self.take(4)?),
            _ => return Err(Malformed::Tag),
        };
        Ok((tag >> 3, value))
    }
}

impl<'a> Iterator for Fields<'a> {
    type Item = Result<(u32, Value<'a>), Malformed>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.0.is_empty() {
            return None;
        }
        let field = self.field();
        if field.is_err() {
            self.0 = &[];
        }
        Some(field)
    }
}

/// A field that reads as zero or empty when absent.
#[derive(Clone, Copy)]
pub struct Field<'a>(pub Option<Value<'a>>);

impl<'a> Field<'a> {
    #[inline]
    pub fn uint(self) -> Result<u64, Malformed> {
        self.0.map_or(Ok(0), Value::uint)
    }

    #[inline]
    pub fn int(self) -> Result<i64, Malformed> {
        self.0.map_or(Ok(0), Value::int)
    }

    #[inline]
    pub fn bytes(self) -> Result<&'a [u8], Malformed> {
        self.0.map_or(Ok(&[]), Value::bytes)
    }
}

/// Fields 1 to `N` of a message.
#[inline(always)]
pub fn first_fields<const N: usize>(message: &[u8]) -> Result<[Field<'_>; N], Malformed> {
    let mut fields = [Field(None); N];
    for field in Fields::new(message) {
        let (number, value) = field?;
        if let Some(slot) = fields.get_mut(number as usize - 1) {
            slot.0 = Some(value);
        }
    }
    Ok(fields)
}

#[inline]
pub(crate) fn varint_len(number: u64) -> usize {
    prost::encoding::encoded_len_varint(number)
}

pub(crate) fn put_uint(out: &mut Vec<u8>, field: u32, number: u64) {
    prost::encoding::uint64::encode(field, &number, out);
}

pub(crate) fn put_bytes(out: &mut Vec<u8>, field: u32, bytes: &[u8]) {
    prost::encoding::encode_key(field, prost::encoding::WireType::LengthDelimited, out);
    prost::encoding::encode_varint(bytes.len() as u64, out);
    out.extend_from_slice(bytes);
}
