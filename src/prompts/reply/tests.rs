//! Scripted replies in the forms that models use, and the replies that are recorded in `results/`.

use kopt_harness::lang::{CUDA, TRITON};
use proptest::prelude::*;

use super::*;

const KERNEL: &str =
    "// Two at once.\n// kopt: launch k<<<1, 1>>>()\n__global__ void k() {\n    fast();\n}\n";
const PARENT: &str = "// kopt: launch k<<<1, 1>>>()\n__global__ void k() {\n    slow();\n}\n";

fn edit(old: &str, new: &str) -> String {
    format!("```\r\n<<<<<<< SEARCH\r\n{old}=======\n{new}>>>>>>> REPLACE\n```\n")
}

/// NEW, OLD and DRAFT stand for fenced kernels, and EDIT and TRY for edits that give NEW's code and DRAFT's.
fn spelled(reply: &str) -> String {
    let fenced = |source: &str| format!("\n```cuda\n{source}```\n");
    reply
        .replace("NEW", &fenced(KERNEL))
        .replace("OLD", &fenced(PARENT))
        .replace("NOTED", &fenced(&PARENT.replace("slow();", "slow(); // here")))
        .replace("DRAFT", &fenced(&PARENT.replace("slow", "draft")))
        .replace("EDIT", &format!("\n{}", edit("slow();\n", "    fast();\n")))
        .replace("TRY", &format!("\n{}", edit("slow();\n", "    draft();\n")))
        .replace("BARE", KERNEL)
}

fn read(reply: &str) -> Result<Intent> {
    Reply::parse(&spelled(reply), &spelled("The best so far: OLD Propose a kernel."), &CUDA)?.intent(PARENT)
}

#[track_caller]
fn assert_all_give_the_new_kernel(replies: &[&str]) {
    let is_new = |reply: &str| match read(reply) {
        Ok(Intent::Kernel { source, .. }) => code::Gist::of(&source, &CUDA) == code::Gist::of(KERNEL, &CUDA),
        _ => false,
    };
    let misses: Vec<_> =
        replies.iter().filter(|reply| !is_new(reply)).map(|reply| (reply, read(reply))).collect();
    assert!(misses.is_empty(), "{misses:#?}");
}

#[test]
fn kernels_are_found_however_they_are_dressed() {
    let (plan, code) = KERNEL.split_at(KERNEL.find("__global__").unwrap());
    assert_all_give_the_new_kernel(&[
        "BARE",
        "Move: unroll\nChange: twice\n\nBARE\nThat should help.",
        "Here it is: ```cuda\nBARE```",
        &format!("```cuda\n{}```", KERNEL.trim_end()),
        "```cuda BARE``` Done.",
        "NEW Done.\n```\n",
        "```\nNEW",
        "```cuda\nBARE",
        "```CUDA\nBARE\nThis should be faster, it's simple.\n",
        &format!("```cuda\n{} // k\nIt halves the loads (I think).\n\nExpect: 2x", KERNEL.trim_end()),
        "```cuda\nBARE``\nDone.",
        "````cuda\nBARE```\nDone.",
        "~~~cuda\nBARE```",
        "'''cuda\nBARE'''",
        "<code>\nBARE</code>",
        "1. The file:\n   ```cuda title=\"k.cu\"\nBARE   ```",
        "```cuda\n#include <vector>\n#include <unistd.h>\n#define CHECK(call) if (call) exit(1)\nBARE\
         static void fill(std::vector<float>& v) { v[0] = rand(); }\nstruct Timer { cudaEvent_t start; };\n\
         int main() { std::vector<float> v(1); fill(v); k<<<1, 1>>>(); CHECK(cudaDeviceSynchronize()); }\n```",
        "```cuda\n#include <torch/extension.h>\nBAREtorch::Tensor run(torch::Tensor x) { k<<<1, 1>>>(); return x; }\n\
         PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def(\"run\", &run); }\n```",
        "```markdown\nChange: twice NEW```",
        "````c++\nBARE// ```\n````",
        &format!("~~~cpp\r\n{}~~~\r\n", KERNEL.replace('\n', "\r\n")),
        &format!("The plan:\n```\n{plan}```\nThe code:\n```cuda\n{code}```"),
        "```cuda\nBAREvoid run(int n)\n{\n    k<<<1, 1>>>();\n}\n\nint main() { run(1); }\n```",
        "The best so far: OLD Propose a kernel.\nBARE",
        "I use no <think> tags, nor `</think>`. NEW You can ignore that warning.",
        "```cuda\nBARE// </think>\n```",
        "For example: NEW",
        "NEW Once more: NEW",
    ]);
}

#[test]
fn reasoning_is_never_the_answer() {
    assert_all_give_the_new_kernel(&[
        "<think>DRAFT</think>NEW",
        "```\nDRAFT</think>NEW",
        "<Thinking>TRY</Thinking>EDIT",
        "NEW<reasoning>DRAFT</reasoning>",
        "NEW<think>Or else DRAFT",
        "<think>a</think>NEW<think>DRAFT</think>Done.",
        "<think>\nStop: no\n</think>BARE",
        "<|channel|>analysis<|message|>DRAFT<|end|><|start|>assistant<|channel|>final<|message|>BARE<|return|>",
        "analysisWe try DRAFTassistantfinalNEW",
        "[THINK]DRAFT[/THINK]NEW",
        "Thinking...\nDRAFT\n...done thinking.\nNEW",
    ]);
    for reply in
        ["<think>DRAFT", "<thinking>DRAFT</thinking>", "<|channel|>analysis<|message|>TRY", "DRAFT</think>"]
    {
        assert!(read(reply).unwrap_err().to_string().contains("all reasoning"), "{reply}");
    }
}

#[test]
fn what_is_quoted_abandoned_or_only_shown_is_passed_over() {
    assert_all_give_the_new_kernel(&[
        "OLD becomes NEW",
        "NEW replaces OLD",
        "NEW replaces NOTED",
        "OLD needs EDIT",
        "EDIT changes OLD",
        "NEW For comparison, a simpler way: DRAFT",
        "NEW The old kernel was: DRAFT",
        "**Before:** DRAFT **After:** NEW",
        "The current kernel is slow, so: NEW It was: OLD",
        "TRY Actually, ignore that; here is the whole file: NEW",
        "DRAFT Actually, ignore that. This edit is enough: EDIT",
        "TRY Scratch that edit. EDIT",
        "NEW TRY Please disregard the edit above.",
        "DRAFT EDIT Ignore the file above, and use the edit.",
        "DRAFT Wait, that has a race. Here is the corrected version: NEW",
        "```\n<<<<<<< SEARCH\nslow();\n```\nNo. NEW",
        "```cuda\n__global__ void k() {\n    dra\nLet me see. NEW",
        "Let me think. DRAFT That is slow.\nChange: twice\nIdea: faster NEW",
        "EDIT which gives NEW",
        "NEW which is EDIT",
        "NEW The heart of it:\n```cuda\n__global__ void k() { other(); }\n```",
        "NEW In short:\n```cuda\n// kopt: launch k<<<1, 1>>>()\n__global__ void k() {\n    // ... as before\n}\n```",
        "NEW\n```diff\n // kopt: launch k<<<1, 1>>>()\n __global__ void k() {\n-    slow();\n+    fast();\n }\n```",
    ]);
    let Intent::Kernel { change, .. } =
        read("Change: first DRAFT Ignore that.\n**Change:** second NEW").unwrap()
    else {
        panic!()
    };
    assert_eq!(change, "second");
    assert!(matches!(read("OLD").unwrap(), Intent::Kernel { source, .. } if source == PARENT));
}

#[test]
fn a_reply_in_doubt_is_told_what_the_doubt_is() {
    let two_edits = edit("slow();\n", "a();\n") + &edit("a();\n", "b();\n");
    let cases = [
        ("DRAFT NEW", "2 different kernels"),
        ("NEW Alternatively: DRAFT", "2 different kernels"),
        ("TRY NEW", "both edits and a whole kernel"),
        ("NEW TRY", "both edits and a whole kernel"),
        ("TRY Wait, that is wrong. EDIT", "words between its edits"),
        (
            &format!("NEW Later we could try:\n{}", edit("fast();\n", "a();\n")),
            "both edits and a whole kernel",
        ),
        ("DRAFT Actually, that is wrong; ignore it.\nStop: nothing better", "calls its own code wrong"),
        ("DRAFT It gains nothing.\nStop: nothing better", "also stops or asks"),
        ("TRY\nAsk: device", "also stops or asks"),
        ("Nutzungslimit erreicht (7)", ONLY_WORDS),
        (r#"{"fehler": "Nutzungslimit"}"#, ONLY_WORDS),
        (
            &"I would tile it. ".repeat(200),
            "no kernel; put the whole file, with its `// kopt:` lines and nothing left out, in one ```cuda block",
        ),
        (&format!("{two_edits} Ignore that. EDIT"), "without saying which"),
        ("DRAFT NEW Ignore that.", "without saying which"),
        ("DRAFT That fails. The final version: OLD", "only quoted"),
        ("OLD DRAFT Ignore that.", "only quoted"),
        ("DRAFT Actually, ignore that.", "no kernel"),
        ("OLD Use\n```cuda\nfast();\n```", "a snippet or a diff"),
        ("DRAFT Oops, the call should be:\n```cuda\nfast();\n```", "a snippet or a diff"),
        ("OLD\n```diff\n-    slow();\n+    fast();\n```", "a snippet or a diff"),
        ("```diff\nBARE```", "no kernel"),
        ("```cuda\nBARE// ... rest unchanged\n```", "nothing left out"),
        ("I would use a __global__ function.", "no kernel"),
        ("```cuda\nBARE__global__ void other() {", "cut off"),
        ("```cuda\n// kopt: launch other<<<1, 1>>>()\nBARE", "cut off"),
        ("```cuda\nBARE\nfloat other(int a,\n    int b", "cut off"),
        ("```cuda\nBARE// kopt: launch oth", "cut off"),
        ("DRAFT Better:\n```cuda\n", "cut off"),
        ("Stop: done\nAsk: device", "both stops and asks"),
    ];
    for (reply, hint) in cases {
        let found = read(reply).map_err(|fault| format!("{fault:#}"));
        assert!(found.as_ref().is_err_and(|fault| fault.contains(hint)), "{reply}: {found:?}");
    }
}

#[test]
fn edits_with_any_words_between_them_are_not_one_set() {
    let (first, second) = (edit("slow();\n", "a();\n"), edit("}\n", "b(); }\n"));
    assert!(read(&format!("Two edits.\n{first}\nkernel.cu\n{second}That is all.")).is_ok());
    for words in [
        "I also considered the following, but rejected it:",
        "But it doubles the threads for nothing. A better edit:",
        "That does not help. Keep the launch as it was; only this is needed:",
        "Next iteration we could try:",
        "Besser:",
        "更好",
        "For comparison:",
        "Idea: a better one",
        "Better is\n```cuda\nb();\n```",
    ] {
        let fault = read(&format!("{first}{words}\n{second}")).unwrap_err();
        assert!(fault.to_string().contains("words between its edits"), "{words}: {fault}");
    }
}

#[test]
fn only_a_replys_own_line_stops_or_asks() {
    let stops = [
        "Stop: done",
        "**Stop:** done",
        "```\nStop: done\n```",
        "OLD is the best.\nStop: done",
        "DRAFT Scratch that.\nStop: done",
    ];
    for reply in stops {
        assert_eq!(read(reply).unwrap(), Intent::Stop("done".into()), "{reply}");
    }
    assert_eq!(read("OLD\nAsk: device").unwrap(), Intent::Ask("device".into()));
    let quoted = [
        "You said:\n> Stop: done",
        "I could send\n```\nStop: done\n```",
        "`Stop: done` is too early.\nI will tile it.",
        "I might say:\nAsk: device\nBut I will not.",
        "My options:\n- Stop: done\n- Tile it",
        "Stop: your reason",
        "__device__ void f() {\nstop: return;\n}",
    ];
    for reply in quoted {
        assert!(read(reply).is_err(), "{reply}");
    }
}

#[test]
fn edits_apply_in_order_or_say_what_is_wrong() {
    let apply = |reply: &str| Reply::parse(reply, "", &CUDA).unwrap().intent("a();\n    b();\nc();\nb();\n");
    let both = edit("a();\nb();\n", "  d();\n") + "\n**Edit 2:**\n" + &edit("b();\n", "");
    assert!(matches!(apply(&both).unwrap(), Intent::Kernel { source, .. } if source == "  d();\nc();\n"));
    let faults = [
        (edit("b();\n", ""), "edit 1: the lines from `b();` on are in 2 places"),
        (edit("a();\n", "") + &edit("a();\n", ""), "edit 2: the file has no such lines"),
        (edit("", "x\n"), "searches for nothing"),
        ("<<<<<<< SEARCH\na();\n=======\n".into(), "not whole"),
    ];
    for (reply, hint) in faults {
        assert!(format!("{:#}", apply(&reply).unwrap_err()).contains(hint), "{hint}");
    }
}

#[test]
fn no_kernel_of_the_examples_is_altered_or_refused() {
    let folders = std::fs::read_dir("examples").unwrap().flatten();
    let files: Vec<_> =
        folders.flat_map(|each| std::fs::read_dir(each.path().join("kernels"))).flatten().flatten().collect();
    assert!(files.len() > 10);
    for file in files {
        let source = std::fs::read_to_string(file.path()).unwrap();
        for reply in [format!("```cuda\n{source}```"), source.clone()] {
            assert!(Reply::parse(&reply, "", &CUDA).unwrap().kernel().unwrap() == source, "{file:?}");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn prose_never_changes_the_kernel(before in "[^`~<◁]*", after in "[^`~<◁]*") {
        let Intent::Kernel { source, .. } = read(&format!("{before}\n```cuda\n{KERNEL}```\n{after}")).unwrap() else { panic!() };
        prop_assert_eq!(source, KERNEL);
    }

    #[test]
    fn whatever_is_accepted_is_a_kernel_or_a_stop(text in "(```|~~~|\n|\r|cuda|Stop:|Change:|é|\u{1b}|</think>|<think>|<<<<<<< SEARCH|=======|>>>>>>> REPLACE|ignore that|\\{|__global__| ){0,30}") {
        if let Ok(Intent::Kernel { source, change, .. }) = read(&text) {
            prop_assert!(source.contains("__global__") && !change.contains(char::is_control));
        }
    }
}

const IN_TRITON: &str = "# kopt: launch k<<<1>>>(y)\nimport triton\n\n@triton.jit\ndef k(y):\n    if y:\n        a = 1\n    b = 2\n";

fn read_in_triton(reply: &str) -> Result<String> {
    match Reply::parse(reply, "", &TRITON)?.intent(IN_TRITON)? {
        Intent::Kernel { source, .. } => Ok(source),
        other => bail!("{other:?}"),
    }
}

#[test]
fn a_triton_kernel_keeps_its_indentation() {
    let in_list: String = IN_TRITON.lines().map(|line| format!("   {line}\n")).collect();
    for reply in
        [format!("Change: x\n```python\n{IN_TRITON}```"), format!("1. It is:\n   ```py\n{in_list}   ```")]
    {
        assert_eq!(read_in_triton(&reply).unwrap(), IN_TRITON);
    }
    let wanted = IN_TRITON.replace("a = 1\n", "for i in y:\n            a = 3\n");
    for depth in ["", "        "] {
        let edit = format!(
            "<<<<<<< SEARCH\n{depth}a = 1\n=======\n{depth}for i in y:\n{depth}    a = 3\n>>>>>>> REPLACE"
        );
        assert_eq!(read_in_triton(&edit).unwrap(), wanted);
    }
}

#[test]
fn a_kernel_in_the_other_language_is_refused_for_that() {
    for (code, asked, words) in [
        (KERNEL, &TRITON, "is in CUDA, and it must be in Triton"),
        (IN_TRITON, &CUDA, "is in Triton, and it must be in CUDA"),
    ] {
        let reply = Reply::parse(&format!("```\n{code}\n```"), "", asked).unwrap();
        let error = reply.intent("").unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn cuda_or_a_part_of_a_file_is_no_triton_kernel() {
    let gaps = ["# ...", "...", "# the rest is unchanged"]
        .map(|gap| IN_TRITON.replace("b = 2", &format!("{gap}\n    b = 2")));
    for code in gaps.iter().map(String::as_str).chain([KERNEL]) {
        let error = read_in_triton(&format!("```\n{code}\n```")).unwrap_err().to_string();
        assert!(error.contains("`# kopt:` lines") && error.contains("```python"), "{code}: {error}");
    }
}
