//! Fills in templates.

use anyhow::{Context, Result};
use include_dir::Dir;
use minijinja::syntax::SyntaxConfig;
use minijinja::{AutoEscape, Environment, UndefinedBehavior};
use serde_json::Value;

/// For plain text.
pub(crate) fn fill_in(templates: &[&'static Dir], template: &str, values: &Value) -> Result<String> {
    let mut environment = Environment::new();
    let syntax =
        SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).keep_trailing_newline(true).build()?;
    environment.set_syntax(syntax);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    fill_in_with(environment, templates, template, values)
}

pub(crate) fn fill_in_with(
    mut environment: Environment,
    templates: &[&'static Dir],
    template: &str,
    values: &Value,
) -> Result<String> {
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    for file in templates.iter().flat_map(|folder| folder.files()) {
        let name = file.path().to_str().unwrap_or_default();
        environment.add_template(name, file.contents_utf8().unwrap_or_default())?;
    }
    let text = environment.get_template(template)?.render(minijinja::value::Serde(values));
    text.with_context(|| format!("cannot fill in the template {template}"))
}
