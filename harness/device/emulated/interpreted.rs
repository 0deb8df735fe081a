//! A Triton file on the emulator. Another process interprets its launches, on copies of their tensors.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};

use anyhow::{Context, Result, anyhow, bail};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::abi::Counts;
use super::survey::launches;
use crate::device::{Argument, Buffer, Call, Device, Launch};
use crate::lang::triton::Interpreted;
use crate::lang::{Image, Kernel, Unit};
use crate::spec::Outcome;

/// A tensor keeps its alignment up to this.
const ALIGN: u64 = 256;
const NO_ROOM: &str = "cannot pass tensors to Triton's interpreter; check TMPDIR";

/// The way to that process, which a confined one cannot start.
pub(crate) trait InterpreterLink {
    fn interpret(&self, request: Value) -> Outcome<Interpreted>;
    /// The file that tensors pass through.
    fn arena(&self) -> &File;
}

pub(super) struct TritonProgram {
    unit: Unit,
    kernels: Vec<Kernel>,
}

#[derive(Serialize)]
struct Passed<'a> {
    name: &'a str,
    offset: u64,
    bytes: usize,
    writable: bool,
    #[serde(skip)]
    buffer: Buffer,
}

#[derive(Default)]
struct Arena<'a> {
    tensors: Vec<Passed<'a>>,
    bytes: u64,
}

impl<'a> Arena<'a> {
    /// Returns the tensor's index.
    fn place(&mut self, name: &'a str, buffer: Buffer, writable: bool) -> usize {
        self.tensors.iter().position(|known| known.name == name).unwrap_or_else(|| {
            let offset = self.bytes + buffer.address % ALIGN;
            self.bytes = (offset + buffer.bytes as u64).next_multiple_of(ALIGN);
            self.tensors.push(Passed { name, offset, bytes: buffer.bytes, writable, buffer });
            self.tensors.len() - 1
        })
    }
}

impl TritonProgram {
    /// `None` for an image of CUDA.
    pub(super) fn load(image: &Image) -> Result<Option<Self>> {
        let load =
            || Ok(Self { unit: serde_json::from_slice(&image.bytes)?, kernels: image.kernels.clone() });
        (!Kernel::conventions(&image.kernels).is_empty()).then(load).transpose()
    }

    /// False if the programs cannot run backwards, because one waits for an earlier one.
    pub(super) fn run(
        &self,
        call: &Call,
        backwards: bool,
        device: &dyn Device,
        link: &dyn InterpreterLink,
    ) -> Outcome<bool> {
        let (mut request, arena) = self.request(call)?;
        (request["backwards"], request["finds_races"]) = (backwards.into(), call.finds_races.into());
        let mut file = link.arena();
        // It never shrinks, since PyTorch's tensors pass through it too.
        let held = file.metadata().context(NO_ROOM)?.len();
        file.set_len(held.max(arena.bytes)).context(NO_ROOM)?;
        for tensor in &arena.tensors {
            let bytes = device.contents(tensor.buffer)?;
            file.seek(SeekFrom::Start(tensor.offset))
                .and_then(|_| file.write_all(&bytes))
                .context(NO_ROOM)?;
        }
        match link.interpret(request)? {
            Interpreted::Rejected(rejection) => return Err(rejection.into()),
            Interpreted::Stuck => return Ok(false),
            _ => {}
        }
        for tensor in arena.tensors.iter().filter(|tensor| tensor.writable) {
            let mut bytes = vec![0; tensor.bytes];
            file.seek(SeekFrom::Start(tensor.offset))
                .and_then(|_| file.read_exact(&mut bytes))
                .context(NO_ROOM)?;
            device.write(tensor.buffer, &bytes)?;
        }
        Ok(true)
    }

    /// Of one program of each launch that has any.
    pub(super) fn trace(&self, call: &Call, link: &dyn InterpreterLink) -> Outcome<Vec<Counts>> {
        let (mut request, _) = self.request(call)?;
        (request["surveys"], request["arena_bytes"]) = (true.into(), 0.into());
        match link.interpret(request)? {
            Interpreted::Counts(counts) => {
                Ok(Vec::deserialize(counts).context("cannot read the interpreter's counts")?)
            }
            Interpreted::Rejected(rejection) => Err(rejection.into()),
            other => Err(anyhow!("expected the interpreter's counts, and got {other:?}").into()),
        }
    }

    fn request<'a>(&self, call: &'a Call) -> Result<(Value, Arena<'a>)> {
        let mut arena = Arena::default();
        let launches =
            launches(call).map(|launch| self.launch(launch, &mut arena)).collect::<Result<Vec<_>>>()?;
        let request = json!({
            "source": self.unit.source.text,
            "launches": launches,
            "tensors": arena.tensors,
            "arena_bytes": arena.bytes,
            "surveys": false,
        });
        Ok((request, arena))
    }

    fn launch<'a>(&self, launch: &'a Launch, arena: &mut Arena<'a>) -> Result<Value> {
        let value = |argument: &'a Argument| match argument {
            Argument::Pointer { name, buffer, writable } => {
                Ok(json!({"tensor": arena.place(name, *buffer, *writable)}))
            }
            Argument::Value(bytes) => Ok(json!({"bytes": bytes})),
            _ => bail!("a Triton kernel for the emulator takes only pointers and scalars"),
        };
        let (entry, kernel) = (self.unit.entries.get(launch.kernel).zip(self.kernels.get(launch.kernel)))
            .context("the launch names no kernel of its image")?;
        Ok(json!({
            "entry": entry,
            "grid": launch.geometry.grid,
            "threads": launch.geometry.threads_per_block(),
            "parameters": kernel.parameters,
            "slots": kernel.convention.as_ref().map(|convention| &convention.slots),
            "values": launch.arguments.iter().map(value).collect::<Result<Vec<_>>>()?,
        }))
    }
}
