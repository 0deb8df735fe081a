//! A profile, as the terminal shows it.

use indexmap::IndexSet;

use super::console::Console;
use crate::advice::words;
use crate::batch::{Part, Pass, Profile};
use crate::support::plain::one_line;

/// Besides those that became workloads.
const MORE_ROWS: usize = 5;
const MODULES_SHOWN: usize = 3;

pub(super) fn print(console: &Console, profile: &Profile) {
    let last = profile.parts.iter().rposition(|part| part.workload.is_some()).unwrap_or(0);
    let rows = profile.parts.iter().take(last + 1 + MORE_ROWS);
    let rows = rows.filter(|part| part.workload.is_some() || part.ms > 0.0).map(|part| {
        let is_unsaid = part.pass == Some(Pass::Backward) && !part.name.contains("backward");
        let backward = if is_unsaid { ", backward" } else { "" };
        vec![
            format!("{:.1}%", 100.0 * part.share),
            words::time(part.ms),
            part.floor_ms.map(words::time).unwrap_or_default(),
            part.count.to_string(),
            format!("{}{backward}", part.workload.as_ref().unwrap_or(&part.name)),
            match (&part.workload, part.has_kernel) {
                (None, _) => "",
                (_, true) => "yes",
                (_, false) => "no",
            }
            .into(),
            modules(part),
        ]
    });
    console.table(&["Share", "Time", "Floor", "Calls", "Part", "Kernel", "Modules"], rows.collect());

    let (kernels, device) = (words::time(profile.total_ms), &profile.device);
    let mut text = format!("\nUnder torch.compile on {device}, its graphs' kernels take {kernels}");
    let times = [
        (", and the whole job takes ", profile.job_ms),
        (", with the card idle for ", profile.host_ms),
        (". In eager PyTorch it takes ", profile.eager_ms),
    ];
    text.extend(times.into_iter().filter_map(|(words, ms)| Some(format!("{words}{}", words::time(ms?)))));
    let alone = words::times(profile.speedup_of(profile.total_ms));
    let job = match profile.job_ms.and(profile.best_speedup) {
        Some(best) => format!(", and the job at most {}", words::times(best)),
        None => ". The job was too short to be timed, so let it take ten steps or more".into(),
    };
    console.result(&format!(
        "{text}.\nWith each numbered part at its floor, the kernels would be {alone} as fast{job}."
    ));
    if profile.has_needless_mask {
        console.result(
            "Attention may gain besides: it is given a mask that it can do without, which a patch drops.",
        );
    }
}

fn modules(part: &Part) -> String {
    if part.modules.is_empty() { one_line(&part.operations.join(" "), 50) } else { short(&part.modules) }
}

/// Repeated layers become one, a parent gives way to its children, and each path leaves out what it shares with the one before.
fn short<'a>(paths: &'a [String]) -> String {
    let any_number = |step| if str::parse::<u32>(step).is_ok() { "*" } else { step };
    let steps = |path| Vec::from_iter(str::split(path, '.'));
    let pattern = |path: &'a str| match steps(path) {
        only if only.len() == 1 => only,
        several => several.into_iter().map(any_number).collect(),
    };
    let all: IndexSet<_> = paths.iter().map(|path| pattern(path)).collect();
    let is_parent =
        |each: &Vec<_>| all.iter().any(|other| other.len() > each.len() && other.starts_with(each));
    let patterns: Vec<_> = all.iter().filter(|each| !is_parent(each)).cloned().collect();
    let (mut shown, mut before) = (Vec::new(), Vec::new());
    for each in patterns.iter().take(MODULES_SHOWN) {
        let alike: Vec<_> = paths.iter().filter(|path| pattern(path) == *each).collect();
        let own = if let [only] = alike[..] { steps(only) } else { each.clone() };
        let shared = own.iter().zip(&before).take_while(|(a, b)| a == b).count().min(own.len() - 1);
        shown.push(own[shared..].join("."));
        before = own;
    }
    shown.extend(
        (patterns.len() > MODULES_SHOWN).then(|| format!("and {} more", patterns.len() - MODULES_SHOWN)),
    );
    shown.join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeated_layers_and_shared_beginnings_are_said_once() {
        let short = |paths: &str| short(&Vec::from_iter(paths.split(' ').map(String::from)));
        assert_eq!(short("net.3"), "net.3");
        assert_eq!(short("0 1"), "0, 1");
        assert_eq!(short("l.0.mlp.up l.0.mlp.gate l.1.mlp.up l.1.mlp.gate head"), "l.*.mlp.up, gate, head");
        assert_eq!(short("a.b a c d e"), "a.b, c, d, and 1 more");
    }
}
