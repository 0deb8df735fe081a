//! Lists of names in messages.

const MOST_LISTED: usize = 12;

/// Names in backticks, for a message.
pub(super) fn listed(names: &[&str]) -> String {
    let shown: Vec<String> = names.iter().take(MOST_LISTED).map(|name| format!("`{name}`")).collect();
    shown.join(", ") + if names.len() > MOST_LISTED { " and more" } else { "" }
}
