//! Turns a launch's values into the arguments that its kernel's parameters take.

use anyhow::Context;

use crate::device::{Argument, Buffer};
use crate::lang::Parameter;
use crate::spec::{Instance, Resolved, ResolvedLaunch, ResolvedMap, Value};

const TENSOR_MAP_BYTES: usize = 128;

pub(super) struct Binder<'a> {
    pub(crate) instance: &'a Instance,
    pub(crate) resolved: &'a Resolved,
    pub(crate) buffers: &'a [Buffer],
}

impl Binder<'_> {
    pub(crate) fn arguments(
        &self,
        launch: &ResolvedLaunch,
        parameters: &[Parameter],
    ) -> anyhow::Result<Vec<Argument>> {
        let (kernel, given, taken) = (&launch.kernel, launch.arguments.len(), parameters.len());
        anyhow::ensure!(
            given == taken,
            "`{kernel}` takes {taken} arguments, but the launch line gives {given}"
        );
        let convert = |(position, (value, parameter))| {
            self.argument(value, parameter)
                .map_err(|cause| anyhow::anyhow!("argument {position} of `{kernel}`: {cause}"))
        };
        (1..).zip(launch.arguments.iter().zip(parameters)).map(convert).collect()
    }

    fn argument(&self, value: &Value, parameter: &Parameter) -> anyhow::Result<Argument> {
        let given = match (value, parameter) {
            (Value::Buffer(name), Parameter::Pointer { .. }) => {
                let (buffer, writable) = self.buffer(name)?;
                return Ok(Argument::Pointer { name: name.clone(), buffer, writable });
            }
            (Value::Null, Parameter::Pointer { .. }) => {
                return Ok(Argument::Value(0u64.to_le_bytes().into()));
            }
            (Value::Scalar(number), Parameter::Scalar(dtype)) => {
                return Ok(Argument::Value(number.convert(*dtype)?.to_bytes(*dtype)));
            }
            (Value::TensorMap(name), Parameter::TensorMap) => {
                let map = self.resolved.tensor_maps.iter().find(|map| map.name == *name);
                return map
                    .map_or(Ok(Argument::Value(vec![0; TENSOR_MAP_BYTES])), |map| self.tensor_map(map));
            }
            (Value::Struct(values), Parameter::Struct { bytes, fields }) => {
                let (given, taken) = (values.len(), fields.len());
                anyhow::ensure!(
                    given == taken,
                    "the struct has {taken} fields, counting those of inner structs and arrays, but the braces hold {given}"
                );
                let convert = |(position, (value, (offset, field))): (usize, (_, &(usize, _)))| {
                    let argument = self.argument(value, field);
                    argument
                        .map(|argument| (*offset, argument))
                        .map_err(|cause| anyhow::anyhow!("field {position}: {cause}"))
                };
                let fields =
                    (1..).zip(values.iter().zip(fields)).map(convert).collect::<anyhow::Result<_>>()?;
                return Ok(Argument::Struct { bytes: *bytes, fields });
            }
            (Value::Null, _) => "`nullptr`".into(),
            (Value::Struct(_), _) => "a struct".into(),
            (Value::Buffer(name), _) => format!("the tensor `{name}`"),
            (Value::TensorMap(name), _) => format!("the tensor map `{name}`"),
            (Value::Scalar(number), _) => format!("the number {number}"),
        };
        let wanted = match parameter {
            Parameter::Pointer { .. } => "a pointer; give a tensor, scratch or `nullptr`".into(),
            Parameter::Scalar(dtype) => format!("of type {dtype}"),
            Parameter::TensorMap => "a CUtensorMap".into(),
            Parameter::Struct { .. } => "a struct; list its fields in braces".into(),
            Parameter::Other => "of another type; a plan passes pointers, scalars, CUtensorMap, and \
                                 in braces a plain struct of pointers and scalars"
                .into(),
        };
        anyhow::bail!("it is {given}, but the parameter is {wanted}")
    }

    fn buffer(&self, name: &str) -> anyhow::Result<(Buffer, bool)> {
        let tensors = self.instance.tensors.iter().map(|tensor| (&tensor.name, tensor.output));
        let all = tensors.chain(self.resolved.scratch.iter().map(|scratch| (&scratch.name, true)));
        let found = all.zip(self.buffers).find(|((known, _), _)| *known == name);
        found
            .map(|((_, writable), buffer)| (*buffer, writable))
            .with_context(|| format!("no buffer is named `{name}`"))
    }

    fn tensor_map(&self, ResolvedMap { name, tensor, layout }: &ResolvedMap) -> anyhow::Result<Argument> {
        let (buffer, _) = self.buffer(tensor)?;
        let size = layout.dtype.size() as u64;
        let steps = layout.dims.iter().zip(std::iter::once(&size).chain(&layout.stride_bytes));
        let reach = steps.map(|(extent, stride)| u128::from(extent - 1) * u128::from(*stride)).sum::<u128>()
            + u128::from(size);
        anyhow::ensure!(
            reach <= buffer.bytes as u128,
            "the tensor map `{name}` spans {reach} bytes, but `{tensor}` has {}\nhelp: list `dims` innermost first, and `strides` in bytes",
            buffer.bytes
        );
        Ok(Argument::TensorMap { name: name.clone(), buffer, layout: layout.clone() })
    }
}
