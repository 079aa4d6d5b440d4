//! The kinds of value that keys and options take. The key decides, never the look of the text.

use std::borrow::Cow;

use jiff::SignedDuration;
use rankscope_history::{Better, Scaling, Timing};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Serialize;
use serde::de::{self, Deserialize, Deserializer};

pub(super) const LAUNCHER_NAMES: &[&str] = &["srun", "mpirun", "torchrun", "none"];

/// How much GPU work to record.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GpuDetail {
    /// Only the kernels that communicate, which is enough to name a late rank.
    Light,
    /// All of it, or none.
    #[serde(untagged)]
    All(bool),
}

/// Each is `Name(value): what is expected, how it is read, its JSON Schema;`.
macro_rules! scalars {
    ($($name:ident($value:ty): $expected:literal, $parse:expr, $schema:tt;)*) => {$(
        #[derive(Clone, PartialEq)]
        pub(super) struct $name(pub $value);

        impl $name {
            #[allow(dead_code, reason = "some are only described")]
            pub fn value(self) -> $value {
                self.0
            }
        }

        impl std::str::FromStr for $name {
            type Err = &'static str;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                let parse: fn(&str) -> Option<$value> = $parse;
                parse(text).map($name).ok_or($expected)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(node: D) -> Result<Self, D::Error> {
                let value = String::deserialize(node).ok().and_then(|text| text.parse().ok());
                value.ok_or_else(|| de::Error::custom($expected))
            }
        }

        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                or_placeholder(serde_json::json!($schema))
            }
        }
    )*};
}

scalars! {
    LauncherWord(()): "a launcher", |_| None, {"enum": LAUNCHER_NAMES};
    Text(String): "text", |text| Some(text.into()), {"type": ["string", "number", "boolean"]};
    Switch(bool): "`true` or `false`", boolean, {"enum": [true, false, 1, 0, "true", "false", "yes", "no", "on", "off", "1", "0"]};
    Count(u32): "a whole number from 1 to 4294967295", |text| text.parse().ok().filter(|&count| count > 0),
        {"type": ["integer", "string"], "minimum": 1, "pattern": "^0*[1-9][0-9]*$"};
    Number(u32): "a whole number from 0", |text| text.parse().ok(), {"type": "integer", "minimum": 0};
    LargeNumber(u64): "a whole number", |text| text.parse().ok(), {"type": ["integer", "string"], "minimum": 0};
    Size(u64): "a size above zero, like `500MiB` or `2G`", bytes, {"type": ["string", "number"]};
    RingSize(u64): "a size from 64KiB to 1GiB", |text| bytes(text).filter(|size| (64 << 10..=1 << 30).contains(size)),
        {"type": ["string", "number"]};
    Seconds(f64): "a time above zero, like `90s`, `10m` or `1h`", seconds, {"type": ["string", "number"]};
    Delay(f64): "a time, like `0`, `90s` or `10m`", |text| seconds(text).or(["0", "0s"].contains(&text).then_some(0.0)),
        {"type": ["string", "number"]};
    Percentage(f64): "a percentage with its sign, like `2%`", percentage, {"type": "string", "pattern": "^[0-9.]+ *%$"};
    JobName(String): "text that can be part of a file name, with no `/` or control character",
        |text| (!text.is_empty() && !text.contains(|c: char| c == '/' || c.is_control())).then(|| text.into()),
        {"type": ["string", "number", "boolean"]};
    RangeName(String): "the name of an NVTX range, of 1 to 200 bytes", |text| (1..=200).contains(&text.len()).then(|| text.into()),
        {"type": ["string", "number", "boolean"]};
    Detail(GpuDetail): "`true`, `false` or `light`",
        |text| boolean(text).map(GpuDetail::All).or(one_of(text, [("light", GpuDetail::Light)])),
        {"anyOf": [{"enum": ["light"]}, {"$ref": "#/definitions/Switch"}]};
    TimingWord(Timing): "`wall` or `window`", |text| one_of(text, [("wall", Timing::Wall), ("window", Timing::Window)]),
        {"enum": ["wall", "window"]};
    ScalingWord(Scaling): "`strong` or `weak`", |text| one_of(text, [("strong", Scaling::Strong), ("weak", Scaling::Weak)]),
        {"enum": ["strong", "weak"]};
    BetterWord(Better): "`higher` or `lower`", |text| one_of(text, [("higher", Better::Higher), ("lower", Better::Lower)]),
        {"enum": ["higher", "lower"]};
}

/// For the schema: either form will do.
#[derive(JsonSchema)]
#[schemars(untagged, inline)]
#[expect(dead_code, reason = "it is described, never built")]
pub(super) enum Or<A, B> {
    First(A),
    Second(B),
}

pub(super) type Texts = Or<Text, Vec<Text>>;

fn or_placeholder(schema: serde_json::Value) -> Schema {
    // An editor sees an unquoted `{{ name }}` as a mapping with one key and no value.
    json_schema!({"anyOf": [schema, {
        "type": ["string", "object"], "pattern": r"\{\{.+\}\}", "maxProperties": 1, "additionalProperties": {"type": "null"},
    }]})
}

fn one_of<T, const N: usize>(text: &str, words: [(&str, T); N]) -> Option<T> {
    words.into_iter().find(|(word, _)| word.eq_ignore_ascii_case(text)).map(|(_, value)| value)
}

/// Takes YAML 1.1's words too, since Ansible and PyYAML have taught them to many.
pub(super) fn boolean(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Some(true),
        "false" | "no" | "off" | "0" => Some(false),
        _ => None,
    }
}

/// Every unit is a power of 1024, as in Slurm's `--mem`, which may stand in the same file.
fn bytes(text: &str) -> Option<u64> {
    parse_size::Config::new().with_binary().parse_size(text).ok().filter(|&size| size > 0)
}

fn seconds(text: &str) -> Option<f64> {
    let duration = match text.parse() {
        Ok(seconds) => SignedDuration::try_from_secs_f64(seconds),
        Err(_) => text.to_lowercase().parse(),
    };
    duration.ok().filter(SignedDuration::is_positive).map(|duration| duration.as_secs_f64())
}

/// The sign is needed, since `0.5` may mean a half or half a percent.
fn percentage(text: &str) -> Option<f64> {
    let number: f64 = text.strip_suffix('%')?.trim_end().parse().ok()?;
    (number.is_finite() && number >= 0.0).then_some(number / 100.0)
}
