//! Edits to a protobuf message that leave it well formed.

use etcdfsck_format::proto::{Fields, Value};
use prost::encoding::{bytes, uint64};

use crate::Input;

#[derive(Clone)]
enum Content {
    Number(u64),
    Bytes(Vec<u8>),
}

/// Changes one field at any depth. What is no message is changed as bytes.
pub fn edit(message: &mut Vec<u8>, input: &mut Input) {
    let Some(mut fields) = parse(message) else { return input.splice(message) };
    match input.byte() % 16 {
        0 => return input.splice(message),
        1 => input.shuffle(&mut fields),
        2 => fields.push((field_number(input), Content::Number(input.number(0)))),
        3 => fields.push((field_number(input), Content::Bytes(input.bytes().to_vec()))),
        kind => match input.pick(&mut fields) {
            Some((number, _)) if kind == 4 => *number = field_number(input),
            Some((_, Content::Number(number))) => *number = input.number(*number),
            Some((_, Content::Bytes(inner))) => edit(inner, input),
            None => {}
        },
    }
    message.clear();
    for (number, content) in &fields {
        match content {
            Content::Number(value) => uint64::encode(*number, value, message),
            Content::Bytes(value) => bytes::encode(*number, value, message),
        }
    }
}

fn parse(message: &[u8]) -> Option<Vec<(u32, Content)>> {
    let own = |(number, value)| match value {
        Value::Varint(value) => Some((number, Content::Number(value))),
        Value::Bytes(value) => Some((number, Content::Bytes(value.to_vec()))),
        Value::Fixed(_) => None,
    };
    Fields::new(message).map(|field| own(field.ok()?)).collect()
}

/// One of the numbers that etcd's messages use, or a neighbour.
fn field_number(input: &mut Input) -> u32 {
    let choice = u32::from(input.byte());
    [1, 1, 1, 64, 1000, 1100, 1200, 1300][choice as usize / 32] + choice % 16
}
