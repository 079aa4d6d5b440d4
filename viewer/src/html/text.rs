//! A run's texts, made fit to be shown.

use rankscope_report::{printable, shortened};
use serde_json::Value;

/// With control characters spelled out, and cut to so many characters.
pub fn fit(text: &str, most: usize) -> String {
    shortened(&printable(text), most)
}

/// The same for every text within a value.
pub fn fit_all(value: &mut Value, most: usize) {
    match value {
        Value::String(text) => *text = fit(text, most),
        Value::Array(items) => items.iter_mut().for_each(|item| fit_all(item, most)),
        Value::Object(fields) => fields.values_mut().for_each(|field| fit_all(field, most)),
        _ => {}
    }
}
