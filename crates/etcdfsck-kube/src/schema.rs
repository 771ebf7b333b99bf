//! The built-in types, from `schema/types.txt`.
//!
//! A line is `package.Type[=apiVersion]` and then its fields, each `number:jsonName:type[:flags]`. A type may begin
//! with `*` (pointer), `[]` (list) or `{}` (map from strings). A field without a name is inlined. The flags are
//! `e` for Go's `omitempty`, `z` for `omitzero`, and `w` for the only field of a message that JSON does not show.

use std::collections::HashMap;
use std::sync::LazyLock;

pub(crate) static SCHEMA: LazyLock<Schema> = LazyLock::new(|| Schema::parse(include_str!("../schema/types.txt")));

pub(crate) struct Schema {
    messages: Vec<Message>,
    kinds: HashMap<(&'static [u8], &'static [u8]), usize>,
    object_meta: usize,
}

pub(crate) struct Message {
    /// Indexed by field number.
    slots: Vec<Option<Field>>,
}

#[derive(Clone, Copy)]
pub(crate) struct Field {
    pub name: &'static str,
    pub shape: Shape,
    pub element: Element,
    pub omit_empty: bool,
    pub omit_zero: bool,
    pub unwrapped: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Shape {
    Plain,
    Pointer,
    List,
    Map,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Element {
    Bool,
    Int,
    String,
    Bytes,
    Time,
    MicroTime,
    Duration,
    Quantity,
    IntOrString,
    /// A message whose first field holds a JSON or CBOR document.
    Document,
    Message(usize),
}

impl Schema {
    /// The text is compiled in, so a fault in it is a bug that every test shows.
    fn parse(text: &'static str) -> Self {
        let lines = || text.lines().filter(|line| !line.starts_with('#')).map(|line| line.split(' '));
        let mut indexes = HashMap::new();
        let mut kinds = HashMap::new();
        for (index, head) in lines().filter_map(|mut words| words.next()).enumerate() {
            let (name, api_version) = head.split_once('=').unwrap_or((head, ""));
            indexes.insert(name, index);
            if let Some((_, kind)) = name.rsplit_once('.').filter(|_| !api_version.is_empty()) {
                kinds.insert((api_version.as_bytes(), kind.as_bytes()), index);
            }
        }
        let messages = lines().map(|words| Message::parse(words.skip(1), &indexes)).collect();
        Self { messages, kinds, object_meta: indexes["meta/v1.ObjectMeta"] }
    }

    pub fn kind(&self, api_version: &[u8], kind: &[u8]) -> Option<&Message> {
        self.kinds.get(&(api_version, kind)).map(|index| self.message(*index))
    }

    pub fn message(&self, index: usize) -> &Message {
        &self.messages[index]
    }

    pub fn object_meta(&self) -> &Message {
        self.message(self.object_meta)
    }
}

impl Message {
    fn parse(words: impl Iterator<Item = &'static str>, indexes: &HashMap<&str, usize>) -> Self {
        let mut slots = Vec::new();
        for word in words {
            let mut parts = word.split(':');
            let [number, name, typ, flags] = [(); 4].map(|()| parts.next().unwrap_or_default());
            let (shape, element) = [("*", Shape::Pointer), ("[]", Shape::List), ("{}", Shape::Map)]
                .into_iter()
                .find_map(|(mark, shape)| Some((shape, typ.strip_prefix(mark)?)))
                .unwrap_or((Shape::Plain, typ));
            let element = match element {
                "bool" => Element::Bool,
                "int" => Element::Int,
                "string" => Element::String,
                "bytes" => Element::Bytes,
                "time" => Element::Time,
                "microtime" => Element::MicroTime,
                "duration" => Element::Duration,
                "quantity" => Element::Quantity,
                "intorstring" => Element::IntOrString,
                "json" => Element::Document,
                message => Element::Message(indexes[message]),
            };
            let [omit_empty, omit_zero, unwrapped] = ['e', 'z', 'w'].map(|flag| flags.contains(flag));
            slots.resize(number.parse().expect("the schema's field numbers are decimal"), None);
            slots.push(Some(Field { name, shape, element, omit_empty, omit_zero, unwrapped }));
        }
        Self { slots }
    }

    pub fn field(&self, number: u32) -> Option<&Field> {
        self.slots.get(number as usize)?.as_ref()
    }

    pub fn fields(&self) -> impl Iterator<Item = &Field> {
        self.slots.iter().flatten()
    }
}
