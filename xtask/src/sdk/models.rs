//! Writes the client packages' types from the schemas of the OpenAPI document.

use std::collections::BTreeMap;

use serde_json::Value;

const NOTICE: &str = "The API's types. `cargo xtask sdk --write` makes this file from the OpenAPI document.";
const PYTHON_KEYWORDS: [&str; 6] = ["pass", "class", "from", "in", "is", "with"];

/// A type, in terms that both languages have.
enum Type {
    Any,
    Plain { python: &'static str, typescript: &'static str },
    Constant(String),
    Named(String),
    List(Box<Type>),
    Map(Box<Type>),
    Union(Vec<Type>),
}

struct Field {
    name: String,
    about: Option<String>,
    is_required: bool,
    of: Type,
}

#[derive(Default)]
pub struct Models {
    objects: BTreeMap<String, Vec<Field>>,
    aliases: BTreeMap<String, Type>,
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn capitalised(text: &str) -> String {
    text.split('_')
        .filter(|word| !word.is_empty())
        .map(|word| word[..1].to_uppercase() + &word[1..])
        .collect()
}

impl Models {
    pub fn of(document: &Value) -> Self {
        let mut models = Self::default();
        for (name, schema) in document["components"]["schemas"].as_object().into_iter().flatten() {
            let read = models.read(name, schema);
            if !models.objects.contains_key(name) {
                models.aliases.insert(name.clone(), read);
            }
        }
        models
    }

    /// `name` is for an object that has none of its own.
    fn read(&mut self, name: &str, schema: &Value) -> Type {
        if let Some(path) = schema["$ref"].as_str() {
            return Type::Named(path.rsplit('/').next().unwrap_or(path).into());
        }
        if schema["const"].is_string() {
            return Type::Constant(schema["const"].to_string());
        }
        if schema["enum"].is_array() {
            return Type::Union(
                items(&schema["enum"]).map(|value| Type::Constant(value.to_string())).collect(),
            );
        }
        let variants: Vec<_> = items(&schema["oneOf"]).chain(items(&schema["anyOf"])).collect();
        if !variants.is_empty() {
            let tag = |variant: &Value| variant["properties"]["type"]["const"].as_str().map(String::from);
            let is_tagged = variants.len() > 2;
            let read = variants.into_iter().map(|variant| {
                let own_tag = tag(variant).or(tag(&variant["oneOf"][0])).filter(|_| is_tagged);
                let word = own_tag.as_deref().or(variant["required"][0].as_str()).unwrap_or("object");
                self.read(&format!("{name}{}", capitalised(word)), variant)
            });
            return Type::Union(read.collect());
        }
        match &schema["type"] {
            Value::String(kind) => self.read_kind(name, kind, schema),
            Value::Array(kinds) => Type::Union(
                kinds
                    .iter()
                    .filter_map(Value::as_str)
                    .map(|kind| self.read_kind(name, kind, schema))
                    .collect(),
            ),
            _ => Type::Any,
        }
    }

    fn read_kind(&mut self, name: &str, kind: &str, schema: &Value) -> Type {
        let plain = |python, typescript| Type::Plain { python, typescript };
        match (kind, schema["properties"].as_object()) {
            ("string", _) => plain("str", "string"),
            ("integer", _) => plain("int", "number"),
            ("number", _) => plain("float", "number"),
            ("boolean", _) => plain("bool", "boolean"),
            ("null", _) => plain("None", "null"),
            ("array", _) => Type::List(self.read(&format!("{name}Item"), &schema["items"]).into()),
            (_, None) => {
                Type::Map(self.read(&format!("{name}Value"), &schema["additionalProperties"]).into())
            }
            (_, Some(properties)) => {
                let field = |(key, property): (&String, &Value)| Field {
                    name: key.clone(),
                    about: property["description"]
                        .as_str()
                        .map(|text| text.replace('\n', " ").replace("*/", "* /")),
                    is_required: items(&schema["required"]).any(|required| required == key),
                    of: self.read(&format!("{name}{}", capitalised(key)), property),
                };
                let fields = properties.iter().map(field).collect();
                self.objects.insert(name.into(), fields);
                Type::Named(name.into())
            }
        }
    }

    pub fn python(&self) -> String {
        let mut text = format!(
            "\"\"\"{NOTICE}\"\"\"\n\nfrom __future__ import annotations\n\nfrom typing import Any, Literal, NotRequired, TypeAlias, TypedDict\n"
        );
        for (name, fields) in &self.objects {
            let of = |field: &Field| {
                if field.is_required {
                    field.of.python()
                } else {
                    format!("NotRequired[{}]", field.of.python())
                }
            };
            if fields.iter().any(|field| PYTHON_KEYWORDS.contains(&&*field.name)) {
                let entries: Vec<_> =
                    fields.iter().map(|field| format!("{:?}: {:?}", field.name, of(field))).collect();
                text += &format!("\n\n{name} = TypedDict({name:?}, {{{}}})\n", entries.join(", "));
                continue;
            }
            text += &format!("\n\nclass {name}(TypedDict):\n");
            for field in fields {
                text.extend(field.about.iter().map(|about| format!("    # {about}\n")));
                text += &format!("    {}: {}\n", field.name, of(field));
            }
        }
        text += "\n\n";
        text.extend(self.aliases.iter().map(|(name, of)| format!("{name}: TypeAlias = '{}'\n", of.python())));
        text
    }

    pub fn typescript(&self) -> String {
        let mut text = format!("// {NOTICE}\n\n");
        text.extend(
            self.aliases.iter().map(|(name, of)| format!("export type {name} = {};\n", of.typescript())),
        );
        for (name, fields) in &self.objects {
            text += &format!("\nexport interface {name} {{\n");
            for Field { name, about, is_required, of } in fields {
                text.extend(about.iter().map(|about| format!("  /** {about} */\n")));
                text += &format!("  {name}{}: {};\n", if *is_required { "" } else { "?" }, of.typescript());
            }
            text += "}\n";
        }
        text
    }
}

impl Type {
    fn python(&self) -> String {
        match self {
            Self::Any => "Any".into(),
            Self::Plain { python, .. } => python.to_string(),
            Self::Constant(json) => format!("Literal[{json}]"),
            Self::Named(name) => name.clone(),
            Self::List(item) => format!("list[{}]", item.python()),
            Self::Map(value) => format!("dict[str, {}]", value.python()),
            Self::Union(all) => {
                all.iter().map(Self::python).collect::<Vec<_>>().join(" | ").replace("\"] | Literal[", "\", ")
            }
        }
    }

    fn typescript(&self) -> String {
        match self {
            Self::Any => "unknown".into(),
            Self::Plain { typescript, .. } => typescript.to_string(),
            Self::Constant(text) | Self::Named(text) => text.clone(),
            Self::List(item) => format!("Array<{}>", item.typescript()),
            Self::Map(value) => format!("Record<string, {}>", value.typescript()),
            Self::Union(all) => all.iter().map(Self::typescript).collect::<Vec<_>>().join(" | "),
        }
    }
}
