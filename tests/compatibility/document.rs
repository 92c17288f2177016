//! Reading an OpenAPI document.

use crate::harness::*;

pub fn todays() -> Value {
    serde_json::from_str(include_str!("../../openapi/openapi.json")).unwrap()
}

/// An object's members, or none if it is absent.
pub fn members(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

/// A list's elements, or none if it is absent.
pub fn elements(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// One of the forms that a schema allows.
pub struct Form<'a> {
    /// A type of JSON Schema, or `any`.
    pub json_type: &'a str,
    /// The `kind` that tells it from the other objects of a union, as `local` does a launcher.
    pub tag: Option<&'a str>,
    /// That of the last reference that led to it.
    pub name: Option<&'a str>,
    pub schema: &'a Value,
}

/// Follows references, and takes unions and lists of types apart.
pub fn forms<'a>(document: &'a Value, schema: &'a Value) -> Vec<Form<'a>> {
    if let Some(reference) = schema["$ref"].as_str() {
        let target = document.pointer(&reference[1..]).unwrap_or_else(|| panic!("{reference} leads nowhere"));
        let name = reference.rsplit('/').next();
        return forms(document, target)
            .into_iter()
            .map(|form| Form { name: form.name.or(name), ..form })
            .collect();
    }
    if let Some(union) = schema.get("oneOf").or(schema.get("anyOf")) {
        return elements(union).iter().flat_map(|member| forms(document, member)).collect();
    }
    let types = match &schema["type"] {
        Value::Null => vec!["any"],
        Value::Array(types) => types.iter().map(text).collect(),
        one => vec![text(one)],
    };
    let tag = match elements(&schema["properties"]["kind"]["enum"]) {
        [only] => only.as_str(),
        _ => None,
    };
    types.into_iter().map(|json_type| Form { json_type, tag, name: None, schema }).collect()
}
