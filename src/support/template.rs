//! Fills in templates of plain text.

use anyhow::{Context, Result};
use include_dir::Dir;
use minijinja::{Environment, UndefinedBehavior};
use serde_json::Value;

pub(crate) fn fill_in(templates: &Dir, template: &str, values: &Value) -> Result<String> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_syntax(
        minijinja::syntax::SyntaxConfig::builder()
            .trim_blocks(true)
            .lstrip_blocks(true)
            .keep_trailing_newline(true)
            .build()?,
    );
    environment.set_auto_escape_callback(|_| minijinja::AutoEscape::None);
    for file in templates.files() {
        environment.add_template(
            file.path().to_str().unwrap_or_default(),
            file.contents_utf8().unwrap_or_default(),
        )?;
    }
    let text = environment.get_template(template)?.render(minijinja::value::Serde(values));
    text.with_context(|| format!("cannot fill in the template {template}"))
}
