//! Learns from the compiler what a kernel's struct parameters hold, so that a plan can fill them in.

use crate::lang::image::Parameter;
use crate::spec::Plan;

const MAX_FIELDS: usize = 64;
/// As in `include/kopt_structs.h`. The struct's size, its alignment and its fields follow `OPEN`.
const OPEN: u32 = 300;
const CLOSE: u32 = 301;

/// What must follow `kopt_parameters.h`. Only a plan that passes a struct pays for it.
pub(crate) fn describer_for(source: &str) -> String {
    let unpacker = |count: usize| {
        let list = |item: &dyn Fn(usize) -> String| (0..count).map(item).collect::<Vec<_>>().join(",");
        let (braces, names) = (list(&|_| "{}".into()), list(&|field| format!("f{field}")));
        let types = list(&|field| format!("decltype(f{field})"));
        format!("KOPT_FIELDS({count}, ({braces}), ({names}), ({types}))\n")
    };
    match Plan::passes_struct(source) {
        true => include_str!("include/kopt_structs.h")
            .replace("KOPT_MAX_FIELDS", &MAX_FIELDS.to_string())
            .replace("KOPT_EVERY_COUNT\n", &(1..=MAX_FIELDS).map(unpacker).collect::<String>()),
        false => String::new(),
    }
}

/// Reads the numbers that those headers give for a kernel.
pub(crate) fn decode_parameters(mut codes: impl Iterator<Item = u32>) -> Vec<Parameter> {
    std::iter::from_fn(|| next(&mut codes)).map(|(parameter, ..)| parameter).collect()
}

/// A parameter or a field, with its size and alignment. `None` at the end of the list or of the struct.
fn next(codes: &mut dyn Iterator<Item = u32>) -> Option<(Parameter, usize, usize)> {
    let code = codes.next().filter(|code| *code != CLOSE)?;
    if code != OPEN {
        let parameter = Parameter::from_code(code);
        let size = if let Parameter::Scalar(dtype) = parameter { dtype.size() } else { 8 };
        return Some((parameter, size, size));
    }
    let (bytes, align) = (codes.next()? as usize, codes.next()?.max(1) as usize);
    let (mut fields, mut end) = (Vec::new(), 0usize);
    while let Some((field, size, align)) = next(codes) {
        let offset = end.next_multiple_of(align);
        match field {
            Parameter::Struct { fields: inner, .. } if !inner.is_empty() => {
                fields.extend(inner.into_iter().map(|(at, field)| (offset + at, field)))
            }
            field => fields.push((offset, field)),
        }
        end = offset + size;
    }
    // Bit-fields, packing and a member's own `alignas` all show as another size.
    let is_plain =
        |(_, field): &(usize, Parameter)| matches!(field, Parameter::Scalar(_) | Parameter::Pointer { .. });
    let is_known = end.max(1).next_multiple_of(align) == bytes && fields.iter().all(is_plain);
    Some((if is_known { Parameter::Struct { bytes, fields } } else { Parameter::Other }, bytes, align))
}
