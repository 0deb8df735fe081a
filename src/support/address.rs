//! The parts of a URL that can hold a key: its user and password, its query, its fragment, and most of its path.

use std::sync::LazyLock;

use regex_lite::Regex;

use super::secrets::REDACTED;

/// The longest word in the paths that servers document, which is `compatible`, `deployments` or `completions`.
const MAX_WORD_BYTES: usize = 11;

/// A word such as `openai` or `compatible-mode`, or a version such as `v1beta`.
fn is_plain(segment: &str) -> bool {
    let version = segment.strip_prefix('v').map(|rest| rest.trim_start_matches(|c: char| c.is_ascii_digit()));
    let is_word = |word: &str| word.len() <= MAX_WORD_BYTES && word.bytes().all(|c| c.is_ascii_lowercase());
    version.is_some_and(|rest| ["", "beta", "alpha"].contains(&rest) && segment.len() <= MAX_WORD_BYTES)
        || (segment.splitn(2, '-').all(is_word) && segment.len() <= MAX_WORD_BYTES + 4)
}

/// The text in order, each piece with whether it must be hidden. It need not be a valid URL.
fn pieces(url: &str) -> Vec<(&str, bool)> {
    let (scheme, rest) = url.split_at(url.find("://").map_or(0, |at| at + 3));
    let (place, query) = rest.split_at(rest.find(['?', '#']).map_or(rest.len(), |at| at));
    let (user, place) = place.rsplit_once('@').map_or((None, place), |(user, place)| (Some(user), place));
    let mut segments = place.split('/');
    let mut pieces = vec![(scheme, false)];
    pieces.extend(user.into_iter().flat_map(|user| [(user, true), ("@", false)]));
    pieces.extend(segments.next().map(|host| (host, false)));
    pieces.extend(segments.flat_map(|segment| [("/", false), (segment, !is_plain(segment))]));
    pieces
        .extend(query.split_at_checked(1).into_iter().flat_map(|(mark, rest)| [(mark, false), (rest, true)]));
    pieces
}

/// The URL as it may be shown and stored.
pub(crate) fn public(url: &str) -> String {
    pieces(url.trim())
        .into_iter()
        .map(|(piece, is_secret)| if is_secret { REDACTED } else { piece })
        .collect()
}

/// A value after `API_KEY=`, `--token`, `x-api-key:` or `Bearer`. One that starts with `$` names a variable.
static CREDENTIAL: LazyLock<Regex> = LazyLock::new(|| {
    let name = "(?:key|token|secret|password)";
    Regex::new(&format!(r#"(?i)((?:{name}(?:=|: *)|--[a-z-]*{name} +|bearer +)['"]?)[^\s'"$][^\s'"]{{7,}}"#))
        .expect("the pattern is valid")
});

/// A command line with each of its URLs made [`public`], and without the credentials that it spells out.
pub(crate) fn public_in(line: &str) -> String {
    let is_end = |c: char| c.is_whitespace() || "'\"".contains(c);
    let word = |word: &str| {
        let (text, end) = word.split_at(word.trim_end_matches(is_end).len());
        if text.contains("://") { public(text) + end } else { word.into() }
    };
    let line: String = line.split_inclusive(is_end).map(word).collect();
    CREDENTIAL.replace_all(&line, format!("${{1}}{REDACTED}")).into()
}

/// What to take out of anything that a server at this URL says.
pub(crate) fn secret_parts(url: &str) -> Vec<&str> {
    let hidden = pieces(url.trim()).into_iter().filter(|(_, is_secret)| *is_secret);
    hidden.flat_map(|(piece, _)| piece.split(['&', '=', ':', '#'])).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_host_and_ordinary_words_are_public() {
        for url in [
            "http://localhost:11434/v1",
            "https://a.example/v1beta/openai/",
            "http://[::1]/compatible-mode/v1",
        ] {
            assert_eq!((public(url).as_str(), secret_parts(url)), (url, vec![]));
        }
        let url = "https://me:pass@a.example/v1/T0ken/openai?key=one&b=two#three";
        assert_eq!(public(url), "https://[redacted]@a.example/v1/[redacted]/openai?[redacted]");
        assert_eq!(secret_parts(url), ["me", "pass", "T0ken", "key", "one", "b", "two", "three"]);
        assert_eq!(
            public_in("A_KEY=12345678 llm --token '12345678' --key $KEY_NAME_1 -i my_key me@a.example"),
            "A_KEY=[redacted] llm --token '[redacted]' --key $KEY_NAME_1 -i my_key me@a.example"
        );
        assert_eq!(public("a.example/v1?key=one"), "a.example/v1?[redacted]");
        assert_eq!(
            public_in("curl -d @- 'http://a.example/v1?key=one' | jq .a?"),
            "curl -d @- 'http://a.example/v1?[redacted]' | jq .a?"
        );
    }
}
