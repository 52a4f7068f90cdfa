//! The option `extra`: a nested object of settings, which stands for a list of dotted keys.

use crate::fields::{Field, class_of, is_record, text_of};
use wasm_bindgen::JsValue;
use weft_graph::{Result, ensure};

const MAX_DEPTH: usize = 32;
/// Counts objects too: a few that share their children unfold into very many.
const MAX_ENTRIES: usize = 10_000;

pub type Settings = Vec<(String, String)>;

#[derive(Default)]
struct Walk {
    ancestors: Vec<JsValue>,
    entries: usize,
    settings: Settings,
}

pub fn flatten(extra: &Field) -> Result<Settings> {
    let mut walk = Walk::default();
    walk.visit(extra, "")?;
    Ok(walk.settings)
}

impl Walk {
    fn visit(&mut self, object: &Field, prefix: &str) -> Result<()> {
        ensure!(
            !self.ancestors.contains(&object.value),
            "{} is a circular reference, which extra cannot hold.",
            object.name
        );
        ensure!(self.ancestors.len() < MAX_DEPTH, "extra is nested deeper than the limit of {MAX_DEPTH} levels.");
        self.ancestors.push(object.value.clone());
        for (key, field) in object.entries()? {
            self.entries += 1;
            ensure!(self.entries <= MAX_ENTRIES, "extra has more than the limit of {MAX_ENTRIES} entries.");
            let (key, value) = (format!("{prefix}{key}"), &field.value);
            // Bytes and other built-in objects hold no settings, and may have millions of keys.
            if is_record(value) && class_of(value).is_undefined() {
                self.visit(&field, &format!("{key}."))?;
            } else if let Some(flag) = value.as_bool() {
                self.settings.push((key, u8::from(flag).to_string()));
            } else if field.is_given() {
                field.check(
                    value.is_string() || value.as_f64().is_some(),
                    "a string, a number, a boolean or a plain object",
                )?;
                self.settings.push((key, text_of(value)));
            }
        }
        self.ancestors.pop();
        Ok(())
    }
}
