//! Named values, each with the way that it is written and read.

use std::collections::BTreeMap;
use std::fmt::Debug;

use bytes::Bytes;
use paceline_protocol::encoding::kinds::CONTROL_MESSAGE;
use paceline_wire::internal::Stored;
use rmpv::Value;
use serde::de::{self, DeserializeOwned, Visitor};
use serde::{Deserializer, Serialize};

use crate::frames::{self, Down, Up};

/// How a sample is laid out.
#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    Message,
    Handshake,
    Frame,
    Record,
}

/// Asserts that bytes decode to a sample's value.
type Check = Box<dyn Fn(&[u8])>;

pub struct Sample {
    pub layout: Layout,
    /// As today's code writes it. Frames and handshakes are without their length.
    pub written: Vec<u8>,
    pub check: Check,
}

#[derive(Default)]
pub struct Samples {
    pub by_name: BTreeMap<String, Sample>,
    /// `ENUM::VARIANT` for every variant of each enum that has a sample.
    pub declared_variants: Vec<String>,
}

impl Samples {
    fn add<T: Debug + PartialEq + 'static>(
        &mut self,
        name: &str,
        layout: Layout,
        written: Vec<u8>,
        value: T,
        read: fn(&[u8]) -> T,
    ) {
        let shown = name.to_owned();
        let check = Box::new(move |bytes: &[u8]| assert_eq!(read(bytes), value, "{shown}"));
        assert!(self.by_name.insert(name.to_owned(), Sample { layout, written, check }).is_none(), "{name} is twice");
    }

    pub fn message<T: Message>(&mut self, name: &str, value: T) {
        let written = CONTROL_MESSAGE.seal_message(&value).unwrap();
        self.add(name, Layout::Message, written, value, |bytes| CONTROL_MESSAGE.unseal(bytes).unwrap());
    }

    /// Values of one enum. Each is named as its variant is stored.
    pub fn variants<T: Message>(&mut self, name: &str, values: impl IntoIterator<Item = T>) {
        let mut declared = VariantNames::default();
        T::deserialize(&mut declared).unwrap_err();
        assert!(!declared.0.is_empty(), "{name} is no enum");
        self.declared_variants.extend(declared.0.iter().map(|variant| format!("{name}::{variant}")));
        for value in values {
            let tree: Value = CONTROL_MESSAGE.unseal(&CONTROL_MESSAGE.seal_message(&value).unwrap()).unwrap();
            let variant = tree.as_map().map_or(&tree, |entries| &entries[0].0).as_str().unwrap();
            self.message(&format!("{name}::{variant}"), value);
        }
    }

    pub fn handshake<T: Message>(&mut self, name: &str, value: T) {
        let mut out = Vec::new();
        frames::put_handshake(&mut out, &value).unwrap();
        self.add(name, Layout::Handshake, out.split_off(4), value, |bytes| frames::get_handshake(bytes).unwrap());
    }

    pub fn up(&mut self, name: &str, frame: Up) {
        let mut out = Vec::new();
        match frame {
            Up::Ping => frames::put_ping(&mut out),
            Up::Report(partition, message) => frames::put_report(&mut out, partition, message),
            Up::Damaged(partition, offset) => frames::put_damaged(&mut out, partition, offset),
        }
        let read = |bytes: &[u8]| Up::decode(Bytes::copy_from_slice(bytes)).unwrap();
        self.add(&format!("Up::{name}"), Layout::Frame, out.split_off(4), frame, read);
    }

    pub fn down(&mut self, name: &str, frame: Down) {
        let mut out = Vec::new();
        match &frame {
            Down::Ping => frames::put_ping(&mut out),
            Down::Response(partition, message, batches) => {
                frames::put_response(&mut out, *partition, *message, batches.len());
                out.extend_from_slice(batches);
            }
        }
        let read = |bytes: &[u8]| Down::decode(Bytes::copy_from_slice(bytes)).unwrap();
        self.add(&format!("Down::{name}"), Layout::Frame, out.split_off(4), frame, read);
    }

    pub fn record<T: Stored + Debug + PartialEq + 'static>(&mut self, name: &str, value: T) {
        self.add(name, Layout::Record, value.to_bytes(), value, |bytes| T::from_bytes(bytes).unwrap());
    }
}

pub trait Message: Serialize + DeserializeOwned + Debug + PartialEq + 'static {}

impl<T: Serialize + DeserializeOwned + Debug + PartialEq + 'static> Message for T {}

/// Holds no value, and notes the variants that an enum offers to read.
#[derive(Default)]
struct VariantNames(&'static [&'static str]);

impl<'de> Deserializer<'de> for &mut VariantNames {
    type Error = de::value::Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
        Err(de::Error::custom("there is no value"))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Self::Error> {
        self.0 = variants;
        self.deserialize_any(visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct seq tuple tuple_struct map struct identifier ignored_any
    }
}
