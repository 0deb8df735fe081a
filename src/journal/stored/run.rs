//! The stored names of events, and of what they say of workloads, calls and candidates.

use anyhow::Result;
use serde_json::{Value, json};

use super::form::{self, Stored};
use crate::journal::event::{
    Bottleneck, CandidateResult, Conclusion, Event, Move, Part, Proposal, Refutation, Stamp, Start, Topic,
    Turn,
};
use crate::model::{Terms, Usage};
use crate::workload::{Brief, CasesFile, Frozen, Origin, TensorFile};

variants! { Event {
    Started { format, kopt_version, settings, brief } as "started",
    Settings(settings) as "settings",
    Device(machine) as "device",
    Asked { call, topic, prompt, prefix_bytes } as "asked",
    Sent { call, terms } as "sent",
    Unanswered { call, billed, usage, #[optional] most_output_tokens } as "unanswered",
    Replied { call, reply, author, usage, defect } as "replied",
    Refused { call, reason } as "refused",
    Drafted { call, text } as "drafted",
    Frozen(workload) as "frozen",
    Baselines(baselines) as "gauged",
    Proposed(proposal) as "proposed",
    Answered { call, answer } as "answered",
    Stopped { call, reason } as "stopped",
    Stalled { from_iteration } as "stalled",
    Evaluated { candidate, result } as "evaluated",
    Concluded(conclusion) as "concluded",
    Refuted(refutation) as "refuted",
} }
object! { Refutation { candidate, reason, #[optional] failed_check, #[optional] verdict } }
object! { Stamp { unix, running } }

object! { Start { #[inline] brief, inherited } }
object! { Brief { description, signature, cases, reference, initial, vendor, builtin, library, one_file } }
object! { TensorFile { hash, bytes, dtype, shape } }
object! { Frozen {
    description, problem, reference, reference_origin, initial, initial_origin, vendor, warnings,
} }
variants! { Origin { User as "user", Library as "library", Model as "model" } }

/// A run does not keep the user's paths, so the file's name is not stored.
impl Stored for CasesFile {
    fn to_json(&self) -> Result<Value> {
        let Self { name: _, json, files } = self;
        Ok(json!({"json": json, "files": files.to_json()?}))
    }

    fn from_json(stored: &Value) -> Result<Self> {
        let (json, files) = (form::read_field(stored, "json")?, form::read_field(stored, "files")?);
        Ok(Self { name: "input_cases.json".into(), json, files })
    }
}

variants! { Topic { Draft(part) as "draft", Research as "research", Kernel(turn) as "kernel" } }
variants! { Part {
    Signature as "signature",
    Cases as "cases",
    Reference as "reference",
    Initial as "initial",
} }
object! { Turn { iteration, attempt, parent, proposer, bottleneck, suggested, #[optional] language } }
object! { Terms { most_input_tokens, most_output_tokens, most_searches, cache_write_factor } }
object! { Usage { input_tokens, cached_input_tokens, cache_write_tokens, output_tokens, reasoning_tokens } }

object! { Proposal {
    candidate, iteration, attempt, parent, call, origin, source, change, idea, expectation, proposer,
    made as "move", untuned, #[optional] language,
} }
object! { CandidateResult { device, evaluation, challenge, promoted, tuned, findings, sweep, profile } }
object! { Conclusion {
    device, best_candidate, baseline_candidate, best, baseline, vendor, reference, warnings,
} }
variants! { Bottleneck {
    Memory as "memory",
    Arithmetic as "arithmetic",
    Latency as "latency",
    Unknown as "unknown",
} }
variants! { Move {
    Coalesce as "coalesce",
    Vectorize as "vectorize",
    Tile as "tile",
    Stage as "stage",
    FuseOrSplit as "fuse_or_split",
    TensorCores as "tensor_cores",
    Unroll as "unroll",
    WarpReduce as "warp_reduce",
    Prefetch as "prefetch",
    Pipeline as "pipeline",
    Reshape as "reshape",
    StartAfresh as "start_afresh",
} }
