//! What a run has used. A total is unknown unless every request gave its part.

use indexmap::IndexSet;
use serde_json::{Value, json};

use crate::journal::State;
use crate::model::Usage;

pub(super) fn of(state: &State) -> Value {
    let replies = || state.calls.iter().filter_map(|call| call.reply.as_ref());
    let tokens = |kind: fn(&Usage) -> Option<u64>| state.tokens(kind).map(grouped);
    let money = |dollars: f64| format!("${dollars:.*}", if 0.0 < dollars && dollars < 1.0 { 4 } else { 2 });
    let bill = state.bill();
    let timeline = &state.timeline;
    json!({
        "calls": replies().count(),
        "authors": replies().map(|reply| &reply.author).collect::<IndexSet<_>>(),
        "input": tokens(|usage| usage.input_tokens),
        "cached": tokens(|usage| usage.cached_input_tokens),
        "output": tokens(|usage| usage.output_tokens),
        "dollars": bill.dollars.map(money),
        "most_dollars": bill.most_dollars.filter(|_| bill.dollars.is_none()).map(money),
        "used": state.has_used_a_model(),
        "running": timeline.unix.map(|_| duration(timeline.now.seconds)),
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
