//! Lets serde fill the derived structs from nodes, with errors that point at the node.

use std::fmt::Display;

use schemars::JsonSchema;
use serde::de::value::MapDeserializer;
use serde::de::{self, DeserializeOwned, IntoDeserializer, Visitor};

use super::error::Problem;
use super::node::{Entry, Node};

/// The value of `key` as a `T`. A key with no value counts as absent, and a field of type [`Node`] stays as it is.
pub(super) fn read<T: DeserializeOwned>(key: &str, node: &Node) -> Result<T, Problem> {
    T::deserialize(Entry { key: key.into(), id: node.id, node })
}

/// The keys of a derived struct.
pub(super) fn keys<Section: JsonSchema>() -> Vec<String> {
    let schema = schemars::schema_for!(Section);
    schema.as_value()["properties"].as_object().into_iter().flat_map(|keys| keys.keys().cloned()).collect()
}

impl de::Error for Problem {
    fn custom<T: Display>(message: T) -> Self {
        Problem::of_file(message.to_string())
    }
}

impl<'de> de::Deserializer<'de> for Entry<'_> {
    type Error = Problem;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        visitor.visit_str(self.node.scalar().ok_or_else(Problem::default)?.trim())
    }

    /// Every field is an option, so this is where a scalar that says only what it expected gets its key and node.
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        let (key, node) = (self.key.clone(), self.node);
        let value = if node.is_null() { visitor.visit_none() } else { visitor.visit_some(self) };
        value.map_err(|error| if error.node.is_some() { error } else { node.mismatch(&key, &error.message) })
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        if name == "Node" {
            // serde has no way to hand a value over as it is.
            let copy = serde_json::to_value(self.node).and_then(|node| node.deserialize_any(visitor));
            return copy.map_err(de::Error::custom);
        }
        let entries = self.node.entries(&self.key)?;
        match entries.iter().find(|entry| !fields.contains(&entry.key.as_str())) {
            Some(entry) => Err(entry.unknown(fields)),
            None => visitor
                .visit_map(MapDeserializer::new(entries.into_iter().map(|entry| (entry.key.clone(), entry)))),
        }
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct newtype_struct
        seq tuple tuple_struct map enum identifier ignored_any
    }
}

impl IntoDeserializer<'_, Problem> for Entry<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
