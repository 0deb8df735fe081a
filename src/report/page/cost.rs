//! What a run has used. A total is unknown unless every reply gave its part.

use indexmap::IndexSet;
use serde_json::{Value, json};

use crate::model::Usage;
use crate::run::State;

pub(super) fn of(state: &State) -> Value {
    let replies = || state.calls.iter().filter_map(|call| call.reply.as_ref());
    let tokens = |of: fn(&Usage) -> Option<u64>| {
        replies().try_fold(0u64, |sum, reply| Some(sum.saturating_add(of(&reply.usage)?))).map(grouped)
    };
    let dollars = state.bill().dollars;
    let timeline = &state.timeline;
    json!({
        "calls": replies().count(),
        "authors": replies().map(|reply| &reply.author).collect::<IndexSet<_>>(),
        "input": tokens(|usage| usage.input_tokens),
        "cached": tokens(|usage| usage.cached_input_tokens),
        "output": tokens(|usage| usage.output_tokens),
        "dollars": dollars.map(|dollars| format!("${dollars:.*}", if 0.0 < dollars && dollars < 1.0 { 4 } else { 2 })),
        "running": timeline.unix.filter(|_| !timeline.estimated).map(|_| duration(timeline.now.seconds)),
        "checking": (timeline.device_seconds > 0.0).then(|| duration(timeline.device_seconds)),
    })
}

fn grouped(count: u64) -> String {
    match count {
        ..1000 => count.to_string(),
        _ => format!("{},{:03}", grouped(count / 1000), count % 1000),
    }
}

fn duration(seconds: f64) -> String {
    match seconds {
        ..100.0 => format!("{seconds:.1} s"),
        ..6000.0 => format!("{:.1} min", seconds / 60.0),
        _ => format!("{:.1} h", seconds / 3600.0),
    }
}
