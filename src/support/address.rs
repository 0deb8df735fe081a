//! The parts of a URL or a command that can hold a key.

use std::path::Path;
use std::sync::LazyLock;

use regex_lite::Regex;

pub(crate) const REDACTED: &str = "[redacted]";
const MIN_KEY_CHARS: usize = 16;
/// Between digits, small letters and capitals. A name such as `layernorm_bf16_v2` has few.
const MIN_KEY_CHANGES: usize = 6;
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

pub(super) fn looks_like_a_key(value: &str) -> bool {
    let is_change = |pair: &&[u8]| {
        pair.iter().all(u8::is_ascii_alphanumeric)
            && (pair[0].is_ascii_digit() != pair[1].is_ascii_digit()
                || (pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase()))
    };
    // Kernels are full of 64-bit constants.
    let is_constant = value.starts_with("0x") && value.len() <= "0x0123456789abcdefULL".len();
    let changes = value.as_bytes().windows(2).filter(is_change).count();
    value.len() >= MIN_KEY_CHARS && !is_constant && (value.starts_with("sk-") || changes >= MIN_KEY_CHANGES)
}

/// A value that its label gives away, as in `API_KEY=`, `--token`, `"api_key":`, `Bearer`, `-u me:` or `me:…@host`.
/// One that starts with `$` names a variable.
static LABELLED: LazyLock<Regex> = LazyLock::new(|| {
    let (name, value) = ("(?:key|token|secret|password)", r#"([^\s'"$][^\s'"]{5,})"#);
    let label =
        format!(r#"{name}\\?"?(?:=|: *)|--[a-z-]*{name} +|bearer +|sshpass -p *|(?:-u|--user) +\S+?:"#);
    Regex::new(&format!(r#"(?i)(?:{label})\\?['"]?{value}|\w:([^\s'"$/@]+)@"#)).expect("the pattern is valid")
});

/// What a command line holds that may be a credential.
pub(crate) fn credentials_in(line: &str) -> Vec<&str> {
    let words = || line.split(|c: char| c.is_whitespace() || "'\"".contains(c));
    let is_url = |word: &&str| word.contains("://");
    let in_urls =
        words().filter(is_url).flat_map(pieces).filter(|(_, is_secret)| *is_secret).map(|(piece, _)| piece);
    let labelled =
        LABELLED.captures_iter(line).filter_map(|found| Some(found.get(1).or(found.get(2))?.as_str()));
    let is_file = |word: &str| Path::new(word).ancestors().take(2).any(Path::exists);
    let parts = words()
        .filter(|word| !is_file(word))
        .flat_map(|word| word.split(|c: char| !c.is_alphanumeric() && !"-_".contains(c)));
    let all = in_urls.chain(labelled).chain(parts.filter(|part| looks_like_a_key(part)));
    all.filter(|part| !part.is_empty()).collect()
}

/// A command line as it may be shown and stored.
pub(crate) fn public_in(line: &str) -> String {
    let start_of = |part: &str| part.as_ptr().addr() - line.as_ptr().addr();
    let (mut hidden, mut text, mut done) = (credentials_in(line), String::new(), 0);
    hidden.sort_by_key(|part| start_of(part));
    for part in hidden {
        if start_of(part) >= done {
            text.extend([&line[done..start_of(part)], REDACTED]);
        }
        done = done.max(start_of(part) + part.len());
    }
    text + &line[done..]
}

/// A message without the user and the query of any URL that it quotes.
pub(super) fn without_queries(message: &str) -> String {
    static PARTS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(://)[^\s/@]+(@)|(://[^\s?]+\?)[^\s'"`)]+"#).expect("the pattern is valid")
    });
    PARTS.replace_all(message, format!("${{1}}${{3}}{REDACTED}${{2}}")).into()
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
        for line in [
            "curl -u me:SECRET",
            "curl me:SECRET@host/v1",
            "curl host/SECRET-1a2b3c4d5e/v1",
            "llm -k sk-SECRET-1234567890",
            "sshpass -p SECRET ssh",
            r#"curl -d '{"api_key":"SECRET"}'"#,
        ] {
            let stored = public_in(line);
            assert!(!stored.contains("SECRET") && public_in(&stored) == stored, "{stored}");
        }
        assert_eq!(
            without_queries("401 for http://a/Path?key=one (http://me:two@b)"),
            "401 for http://a/Path?[redacted] (http://[redacted]@b)"
        );
        assert_eq!(public("a.example/v1?key=one"), "a.example/v1?[redacted]");
        assert_eq!(
            public_in("curl -d @- 'http://a.example/v1?key=one' | jq .a?"),
            "curl -d @- 'http://a.example/v1?[redacted]' | jq .a?"
        );
    }
}
