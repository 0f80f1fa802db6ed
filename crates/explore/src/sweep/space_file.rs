//! A sweep's parameters and cost formula in a TOML file.

use std::fs::File;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use toml_edit::{Document, Key, TableLike, Value};
use whyslow_manners::read_settings;

use super::{Kind, Parameter, values};

/// What the file of `--space` says.
#[derive(Debug, Default)]
pub struct SpaceFile {
    /// In the order of their lines.
    pub parameters: Vec<Parameter>,
    /// The formula, and its file and line.
    pub cost: Option<(String, String)>,
}

impl SpaceFile {
    pub fn read(path: &Path) -> Result<Self> {
        let text = File::open(path).and_then(read_settings).map_err(|cause| {
            anyhow!("cannot read {}: {cause}; give --space the path of a TOML file saved as UTF-8", path.display())
        })?;
        let start = |span: Option<Range<usize>>| span.map_or(0, |span| span.start);
        let origin = |offset: usize| {
            format!("{}:{}", path.display(), 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count())
        };
        let document = Document::parse(&*text)
            .map_err(|error| anyhow!("{}: not valid TOML: {}", origin(start(error.span())), error.message()))?;

        let mut entries = Vec::new();
        let mut pending: Vec<(String, &dyn TableLike)> = vec![(String::new(), document.as_table())];
        while let Some((prefix, table)) = pending.pop() {
            for (name, item) in table.iter() {
                match item.as_table_like() {
                    Some(inner) => pending.push((format!("{prefix}{name}."), inner)),
                    None => entries.push((start(table.key(name).and_then(Key::span)), format!("{prefix}{name}"), item)),
                }
            }
        }
        entries.sort_by_key(|(offset, ..)| *offset);

        let mut file = Self::default();
        for (offset, key, item) in entries {
            let origin = origin(offset);
            match (key.strip_prefix("vary."), item.as_value()) {
                (None, _) if key == "cost" => {
                    let formula = item.as_str().with_context(|| format!("{origin}: put the formula in quotes"))?;
                    file.cost = Some((formula.to_owned(), origin));
                }
                (Some("cost"), _) => bail!("{origin}: `cost` belongs above the line [vary]; move it there"),
                (Some(key), Some(value)) => {
                    let mut parameter = parameter(key, value, &text, origin)?;
                    if parameter.kind() == Kind::Machine {
                        parameter.values.iter_mut().for_each(|name| look_beside(path, name));
                    }
                    file.parameters.push(parameter);
                }
                _ => bail!("{origin}: unknown key `{key}`; the file has `cost`, and lists of values under [vary]"),
            }
        }
        Ok(file)
    }
}

/// A list has a value or a range in each place. A string is a list as `--vary` takes it.
fn parameter(key: &str, value: &Value, text: &str, origin: String) -> Result<Parameter> {
    let items = match value {
        Value::Array(list) => list.iter().map(|value| written(value, text)).collect(),
        Value::String(list) => values::split(list.value()).with_context(|| origin.clone())?,
        _ => vec![written(value, text)],
    };
    Parameter::new(key, items, origin)
}

fn written<'a>(value: &'a Value, text: &'a str) -> &'a str {
    value.as_str().or_else(|| text.get(value.span()?)).unwrap_or_default()
}

fn look_beside(file: &Path, name: &mut String) {
    let beside = file.with_file_name(&*name);
    if name.contains(['.', '/']) && beside.is_file() {
        *name = beside.to_string_lossy().into_owned();
    }
}
