//! kopt words its advice for a command line, and a client has only the tools' arguments.

use regex_lite::{Captures, Regex};
use serde_json::Value;

use crate::engine::OUT_OF_TRIES;

pub(super) const START_AGAIN: &str = "help: call open_workload with the first arguments, and not this run's folder, \
    for a new run with new tries. It asks for no part that you give: `input_cases`, `signature`, or files with launch lines";
const NOT_YOURS: &str = "(Only the user can run a command, or give `kopt mcp` a flag.)";
/// The flags that a tool has an argument for.
const FLAGS: &str = "allclose|arch|baseline|define|description|fix|function|include-dir|initial-kernel|input-cases|\
    language|name|out|reference|signature|sm-count|source|to|top|train|workload";
/// Where a result has advice.
const LISTS: [&str; 4] = ["/notices", "/warnings", "/profile/warnings", "/profile/findings"];

pub(super) fn reword(message: &str) -> String {
    let text = message.replace(OUT_OF_TRIES, START_AGAIN).replace("-I and -D", "--include-dir and --define");
    // The flags of a whole command stay as they are.
    let Ok(words) = Regex::new(&format!(r"`kopt [^`]*`|(^|[\s`(])--({FLAGS})([^\w-]|$)")) else {
        return text;
    };
    let text =
        words.replace_all(&text, |found: &Captures| match found.get(2).map(|flag| argument(flag.as_str())) {
            Some(name) if &found[1] == "`" => format!("`{name}{}", &found[3]),
            Some(name) => format!("{}`{name}`{}", &found[1], &found[3]),
            None if found[0].starts_with("`kopt resume ") && found[0].split(' ').count() == 3 => {
                "open_workload on the run's folder".into()
            }
            None => found[0].into(),
        });
    let needs_user = (text.contains(" --") || text.contains("`kopt ")) && !text.contains("have the user");
    if needs_user { format!("{text}\n{NOT_YOURS}") } else { text.into() }
}

fn argument(flag: &str) -> String {
    let is_list = matches!(flag, "define" | "function" | "include-dir");
    flag.replace('-', "_") + if is_list { "s" } else { "" }
}

pub(super) fn reword_lists(result: &mut Value) {
    for list in LISTS {
        for line in result.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            if let Value::String(text) = line {
                *text = reword(text);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rmcp::schemars::schema_for;

    use super::super::arguments::{Export, Open, ProfileModel};
    use super::*;

    #[test]
    fn flags_become_arguments_or_are_said_to_be_the_users() {
        let cases = [
            ("give them with -I and -D", "give them with `include_dirs` and `defines`"),
            ("--fix n: as in --fix n=3", "`fix` n: as in `fix` n=3"),
            ("give it as `--workload a--to`", "give it as `workload a--to`"),
            ("`kopt resume RUN` judges the edit", "open_workload on the run's folder judges the edit"),
            (OUT_OF_TRIES, START_AGAIN),
        ];
        cases.into_iter().for_each(|(message, reworded)| assert_eq!(reword(message), reworded));
        for message in ["raise --timeout", "start with `kopt --workload RUN`"] {
            assert_eq!(reword(message), format!("{message}\n{NOT_YOURS}"));
        }
    }

    #[test]
    fn each_flag_has_its_argument() {
        let tools = [schema_for!(Open), schema_for!(Export), schema_for!(ProfileModel)];
        for name in FLAGS.split('|').map(argument) {
            assert!(tools.iter().any(|tool| tool.as_value()["properties"].get(&name).is_some()), "{name}");
        }
    }
}
