//! Seeded property tests of the C scanner: source is put together from known pieces, which it must find again.

use kopt_harness::spec::{blank_comments, code_tokens, directive, directives, group_length, tokens, words};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

fn blank(text: &str) -> String {
    text.bytes().map(|byte| if byte == b'\n' { '\n' } else { ' ' }).collect()
}

/// A piece of source, and what is left of it without comments and the insides of literals.
fn pieces() -> impl Strategy<Value = (String, String)> {
    let literal = |open: &'static str, close| {
        move |inside: String| (format!("{open}{inside}{close}"), format!("{open}{}{close}", blank(&inside)))
    };
    prop_oneof![
        "[a-z_][a-z0-9_]{0,3} |[1-9]('[0-9]{3}){0,3} |0x[0-9a-f]'[a-f]{2} |[-+*/;{}()#<>\n] "
            .prop_map(|code| (code.clone(), code)),
        "//[a-z/*\"' é]{0,8}\n|/\\*/?([a-z\"' é\n]/{0,2}|\\*{1,2}[a-z]){0,5}\\*{1,2}/"
            .prop_map(|comment| (comment.clone(), blank(&comment))),
        r#"([a-z/*' é]|\\["\\n]){0,8}"#.prop_map(literal("\"", "\"")),
        r#"[a-z0-9/*"]|\\['\\n]"#.prop_map(literal("'", "' ")),
        "[a-z]".prop_map(literal("u8'", "' ")),
    ]
}

/// Code in balanced brackets. Inside round, square or curly ones, an angle may be a comparison.
fn groups() -> impl Strategy<Value = String> {
    let leaf = select(&["a", "b,", "(1 > 2)", "[i < n]"][..]).prop_map(String::from);
    leaf.prop_recursive(4, 16, 3, |inner| {
        (select(&["()", "[]", "{}", "<>"][..]), vec(inner, 0..3))
            .prop_map(|(pair, items)| format!("{}{}{}", &pair[..1], items.join(" "), &pair[1..]))
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 500,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn comments_and_literals_are_blanked_and_nothing_else(pieces in vec(pieces(), 0..12)) {
        let (source, code): (String, String) = pieces.into_iter().unzip();
        prop_assert_eq!(blank_comments(&source), code, "{}", source);
    }

    #[test]
    fn blanking_any_text_moves_nothing(text in "[a1/*\"'\\\\\n é😀]{0,24}") {
        let code = blank_comments(&text);
        prop_assert_eq!(code.len(), text.len());
        prop_assert!(code.bytes().zip(text.bytes()).all(|(new, old)| new == old || (new == b' ' && old != b'\n')));
    }

    #[test]
    fn tokens_are_found_at_their_offsets(parts in vec(("[ \t\n]{0,2}", "[a-z0-9_é]{1,4} |[-+*/;{}()<>]"), 0..12)) {
        let (mut code, mut expected) = (String::new(), Vec::new());
        for (space, token) in &parts {
            expected.push((token.trim_end(), code.len() + space.len()));
            code.extend([&**space, token]);
        }
        prop_assert_eq!(&tokens(&code).collect::<Vec<_>>(), &expected);
        let names = parts.iter().filter_map(|(_, token)| token.strip_suffix(' ')).collect::<Vec<_>>();
        prop_assert_eq!(&words(&code).collect::<Vec<_>>(), &names);
        let line = format!(" #{code}");
        prop_assert_eq!((directive(&line), directive(&code)), (Some(names), None));
    }

    #[test]
    fn a_group_ends_at_its_own_bracket(inside in groups(), pair in select(&["()", "{}", "<>"][..]), after in "[a)}>]{0,3}") {
        let group = format!("{}{inside}{}", &pair[..1], &pair[1..]);
        prop_assert_eq!(group_length(&code_tokens(&format!("{group}{after}"))), tokens(&group).count());
    }

    #[test]
    fn directives_and_code_share_out_the_lines(
        lines in vec(prop_oneof![" ?#[a-z{ ]{0,4}(\\\\\r?\n[a-z#} ]{0,4}){0,2}\n", "[a-z;][a-z#; ]{0,6}\n"], 0..8),
    ) {
        let source = lines.concat();
        let (expected, code): (Vec<&str>, Vec<&str>) =
            lines.iter().map(String::as_str).partition(|line| line.trim_start().starts_with('#'));
        prop_assert_eq!(Vec::from_iter(directives(&source).into_iter().map(|range| &source[range])), expected);
        let found: String = code_tokens(&source).into_iter().map(|(token, _)| token).collect();
        prop_assert_eq!(found, String::from_iter(code.concat().split_whitespace()));
    }
}
