//! Takes out the reasoning that a server or a command leaves in a reply.

use std::sync::LazyLock;

use regex_lite::Regex;

use super::pattern;

const TAGS: &str = "(?:seed:)?think|thinking|thoughts?|reasoning|analysis|reflection|scratchpad";

/// Besides tags, there are the marks of gpt-oss with and without its special tokens, Gemma, Mistral, Kimi,
/// Cohere and `ollama run`.
static MARK: LazyLock<Regex> = LazyLock::new(|| {
    let opens = r"<\|channel\|>(?:analysis|commentary)|<\|channel>thought|\[THINK\]|◁think▷|<\|START_THINKING\|>|^Thinking\.\.\.\r?$";
    let closes = r"<\|channel\|>final[^\n]*?<\|message\|>|assistantfinal|<channel\|>|\[/THINK\]|◁/think▷|<\|END_THINKING\|>|^\.\.\.done thinking\.";
    pattern(&format!(r"(?m)(?P<opens><(?i:{TAGS})>|{opens})|</(?i:{TAGS})>|{closes}"))
});
static TURN_MARK: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"<\|start\|>assistant|<\|(?:return|end|START_RESPONSE|END_RESPONSE)\|>"));

/// Reasoning that was never opened began with the reply, and reasoning that is never closed ends with it.
pub(super) fn without_reasoning(text: &str) -> String {
    // The answer so far, where its next part starts, and where reasoning began, if it is open.
    let (mut answer, mut from, mut open) = (String::new(), 0, None);
    let mut unclosed = None;
    for found in MARK.captures_iter(text) {
        let Some(mark) = found.get(0) else { continue };
        let before = &text[from..mark.start()];
        let before = before.rsplit_once('\n').map_or(before, |(_, line)| line);
        let is_named = before.ends_with(['`', '"']) && text[mark.end()..].starts_with(['`', '"']);
        if (is_named && !before.ends_with("```")) || (open.is_none() && before.contains("//")) {
            continue;
        }
        if found.name("opens").is_none() {
            match open.take() {
                Some(start) => answer += &text[from..start],
                None => answer.clear(),
            }
            answer.push('\n');
            (from, unclosed) = (mark.end(), None);
        } else if before.trim().is_empty() || mark.as_str().starts_with("<|") {
            open.get_or_insert(mark.start());
            unclosed.get_or_insert(mark.start());
        } else if before.ends_with([' ', '.']) {
            // Within a sentence, a tag that nothing closes is only being spoken of.
            open.get_or_insert(mark.start());
        }
    }
    answer += &text[from..unclosed.unwrap_or(text.len())];
    TURN_MARK.replace_all(&answer, "\n").into()
}
