//! Reads callers' objects a field at a time, so that an error can give the field's name, its value and what is allowed.

use js_sys::{Array, JSON, Object, Reflect, Symbol};
use serde::de::DeserializeOwned;
use std::fmt::Display;
use std::ops::RangeInclusive;
use wasm_bindgen::prelude::*;
use weft_graph::{Error, Result, error};

#[wasm_bindgen]
extern "C" {
    #[wasm_bindgen(js_name = String)]
    pub fn text_of(value: &JsValue) -> String;
}

/// The built-in class of a value, such as `Float32Array`. Unlike `instanceof`, it holds across frames and test realms.
pub fn class_of(value: &JsValue) -> JsValue {
    thread_local!(static TAG: Symbol = Symbol::to_string_tag());
    TAG.with(|tag| Reflect::get(value, tag)).unwrap_or_default()
}

/// A short description of any value.
pub fn show(value: &JsValue) -> String {
    const SHOWN_ITEMS: u32 = 8;
    let Some(array) = value.dyn_ref::<Array>() else { return show_flat(value) };
    let mut items: Vec<_> = (0..array.length().min(SHOWN_ITEMS)).map(|index| show_flat(&array.get(index))).collect();
    if array.length() > SHOWN_ITEMS {
        items.push("…".into());
    }
    format!("[{}]", items.join(", "))
}

fn show_flat(value: &JsValue) -> String {
    if value.is_string() {
        JSON::stringify(value).map(String::from).unwrap_or_default()
    } else if value.is_function() {
        "a function".into()
    } else if value.is_array() {
        "an array".into()
    } else if value.is_object() {
        class_of(value).as_string().map_or_else(|| "an object".into(), |class| format!("an object of class {class}"))
    } else {
        text_of(value)
    }
}

#[cold]
pub fn wrong(name: &dyn Display, value: &JsValue, allowed: &dyn Display) -> Error {
    error!("{name} must be {allowed}, but is {}.", show(value))
}

pub fn is_record(value: &JsValue) -> bool {
    value.is_object() && !value.is_array()
}

/// A value under the name that the caller knows it by. Null and undefined both mean that it was left out.
pub struct Field {
    pub name: String,
    pub value: JsValue,
}

impl Field {
    /// An object of options, whose own fields go by their bare names.
    pub fn options(value: &JsValue) -> Result<Field> {
        Field { name: "options".into(), value: value.clone() }.record()?;
        Ok(Field { name: String::new(), value: value.clone() })
    }

    pub fn is_given(&self) -> bool {
        !self.value.is_null_or_undefined()
    }

    pub fn wrong(&self, allowed: &str) -> Error {
        wrong(&self.name, &self.value, &allowed)
    }

    /// Passes a field that was left out.
    pub fn check(&self, is_right: bool, allowed: &str) -> Result<()> {
        if is_right || !self.is_given() { Ok(()) } else { Err(self.wrong(allowed)) }
    }

    pub fn record(&self) -> Result<()> {
        self.check(is_record(&self.value), "an object")
    }

    /// Every field of something that is not an object counts as left out.
    pub fn get(&self, key: &str) -> Field {
        self.child(key, Reflect::get(&self.value, &key.into()).unwrap_or_default())
    }

    fn child(&self, key: &str, value: JsValue) -> Field {
        Field { name: if self.name.is_empty() { key.into() } else { format!("{}.{key}", self.name) }, value }
    }

    pub fn entries(&self) -> Result<Vec<(String, Field)>> {
        self.record()?;
        if !self.is_given() {
            return Ok(Vec::new());
        }
        let entry = |key: JsValue| {
            let key = key.as_string().unwrap_or_default();
            let field = self.get(&key);
            (key, field)
        };
        Ok(Object::keys(self.value.unchecked_ref::<Object>()).iter().map(entry).collect())
    }

    pub fn items(&self) -> Result<Vec<Field>> {
        self.check(self.value.is_array(), "an array")?;
        let Some(array) = self.value.dyn_ref::<Array>() else { return Ok(Vec::new()) };
        let item = |(index, value)| Field { name: format!("{}[{index}]", self.name), value };
        weft_graph::try_collect(array.iter().enumerate().map(item))
    }

    pub fn parse<T: DeserializeOwned>(&self, allowed: &str) -> Result<Option<T>> {
        serde_wasm_bindgen::from_value(self.value.clone()).map_err(|_| self.wrong(allowed))
    }

    pub fn flag(&self) -> Result<Option<bool>> {
        self.parse("true or false")
    }

    pub fn text(&self) -> Result<Option<String>> {
        self.parse("a string")
    }

    pub fn integer(&self, range: RangeInclusive<u32>) -> Result<Option<usize>> {
        let allowed = match (range.start(), range.end()) {
            (0, &u32::MAX) => "a non-negative integer below 2^32".into(),
            (least, most) => format!("an integer from {least} to {most}"),
        };
        let number: Option<u32> = self.parse(&allowed)?;
        self.check(number.is_some_and(|number| range.contains(&number)), &allowed)?;
        Ok(number.map(|number| number as usize))
    }

    pub fn choice(&self, choices: &[&'static str]) -> Result<Option<&'static str>> {
        let allowed = format!("one of \"{}\"", choices.join("\", \""));
        let text: Option<String> = self.parse(&allowed)?;
        let chosen = choices.iter().copied().find(|&choice| Some(choice) == text.as_deref());
        self.check(chosen.is_some(), &allowed)?;
        Ok(chosen)
    }

    pub fn function(&self) -> Result<Option<js_sys::Function>> {
        self.check(self.value.is_function(), "a function")?;
        Ok(self.value.dyn_ref().cloned())
    }

    /// Knows a platform object by one of its methods, since its class does not exist where the platform lacks it.
    pub fn having(&self, method: &str, allowed: &str) -> Result<()> {
        self.check(self.get(method).value.is_function(), allowed)
    }
}
