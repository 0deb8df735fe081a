//! Settings from the process environment and from a `.env` file.
//!
//! The file never enters the process environment, so child processes do not inherit its keys.

use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;

use super::env_file::{canonical, parse};
use super::{Secrets, read_text};

const FILE_LIMIT_BYTES: u64 = 1 << 20;

/// Has no `Debug`, because it holds keys.
#[derive(Clone, Default)]
pub(crate) struct Env {
    process: HashMap<String, String>,
    file: HashMap<String, String>,
}

impl Env {
    /// Takes a snapshot of the process environment and reads `dir/.env` if it is there.
    pub(crate) fn load(dir: &Path) -> Result<Self> {
        let process = std::env::vars_os()
            .filter_map(|(name, value)| Some((canonical(name.to_str()?), value.into_string().ok()?)))
            .collect();
        let path = dir.join(".env");
        // A folder called .env is a Python virtual environment.
        let text =
            if path.exists() && !path.is_dir() { read_text(&path, FILE_LIMIT_BYTES)? } else { String::new() };
        Ok(Self { process, file: parse(&text, &path)? })
    }

    /// The process environment comes first. An empty value counts as unset.
    pub(crate) fn get(&self, name: &str) -> Option<String> {
        self.find(name).map(|(value, _)| value.to_owned())
    }

    /// Where `get` finds the variable: `"environment"` or `".env"`.
    pub(crate) fn origin(&self, name: &str) -> Option<&'static str> {
        self.find(name).map(|(_, origin)| origin)
    }

    pub(crate) fn is_from_file(&self, name: &str) -> bool {
        self.origin(name) == Some(".env")
    }

    /// The values of all variables named like credentials, including overridden ones.
    pub(crate) fn secrets(&self) -> Secrets {
        let is_secret = |name: &str| {
            let name = name.to_ascii_uppercase();
            ["_KEY", "_TOKEN", "_SECRET", "_PASSWORD"].iter().any(|suffix| name.ends_with(suffix))
        };
        let variables = self.process.iter().chain(&self.file);
        Secrets::named(variables.filter(|(name, _)| is_secret(name)).map(|(name, value)| (&**name, &**value)))
    }

    fn find(&self, name: &str) -> Option<(&str, &'static str)> {
        [(&self.process, "environment"), (&self.file, ".env")].into_iter().find_map(|(variables, origin)| {
            let value = variables.get(&canonical(name))?;
            (!value.trim().is_empty()).then_some((value.as_str(), origin))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn variables(text: &str) -> HashMap<String, String> {
        parse(text, Path::new(".env")).unwrap()
    }

    #[test]
    fn the_environment_wins_unless_it_is_empty() {
        let env = Env { process: variables("A=1\nB="), file: variables("A=2\nB=3\nC=") };
        assert_eq!(env.find("A"), Some(("1", "environment")));
        assert_eq!((env.get("B").as_deref(), env.origin("B")), (Some("3"), Some(".env")));
        assert_eq!(env.get("C"), None);
    }

    #[test]
    fn a_powershell_file_loads_without_touching_the_process() {
        let dir = tempfile::tempdir().unwrap();
        assert_eq!(Env::load(dir.path()).unwrap().get("KOPT_TEST_NAME"), None);
        let bytes: Vec<u8> =
            "\u{FEFF}KOPT_TEST_NAME=x\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        std::fs::write(dir.path().join(".env"), bytes).unwrap();
        assert_eq!(Env::load(dir.path()).unwrap().get("KOPT_TEST_NAME").as_deref(), Some("x"));
        assert!(std::env::var_os("KOPT_TEST_NAME").is_none());
    }

    #[test]
    fn long_credentials_are_redacted() {
        let file = variables("A_KEY=12345678-more\nB_TOKEN=short\nMODEL=some-model");
        let secrets = Env { process: variables("A_KEY=12345678"), file }.secrets();
        assert_eq!(
            secrets.redact("12345678-more 12345678 short some-model"),
            "[redacted] [redacted] short some-model"
        );
    }
}
