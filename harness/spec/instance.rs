//! A case with every shape and fill worked out.

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};

use super::{Case, DType, Data, Fill, Number, Operand, Problem, Role, Scalars, TensorSpec, suggestion};

/// Far past any card, and low enough that sums of sizes cannot overflow.
const MAX_TENSOR_BYTES: usize = 1 << 44;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Instance {
    pub scalars: Scalars,
    /// In the signature's order.
    pub tensors: Vec<Tensor>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Tensor {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub output: bool,
    /// Absent for an output that is not in-out.
    pub data: Option<Data>,
    pub rtol: Option<f64>,
    pub atol: Option<f64>,
    pub probe: bool,
}

impl Tensor {
    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn bytes(&self) -> usize {
        self.elements() * self.dtype.size()
    }
}

impl Instance {
    pub fn bytes(&self) -> usize {
        self.tensors.iter().map(Tensor::bytes).sum()
    }
}

/// The value of an integer scalar, for an expression.
pub(super) fn integer(scalars: &Scalars, name: &str) -> Result<i64> {
    match scalars.get(name) {
        Some(Number::Float(_)) => bail!("`{name}` is a float, and expressions hold integers only"),
        Some(value) => value.as_i64().with_context(|| format!("`{name}` does not fit in 64 signed bits")),
        None => bail!("unknown name `{name}`{}", suggestion(name, scalars.keys())),
    }
}

impl Problem {
    pub fn instance(&self, case: &Case) -> Result<Instance> {
        let mut scalars = Scalars::new();
        for Operand { name, dtype, .. } in self.signature.scalars() {
            let value =
                case.scalars.get(name).with_context(|| format!("`scalars` needs a value for `{name}`"))?;
            scalars
                .insert(name.clone(), value.convert(*dtype).map_err(|cause| anyhow!("`{name}`: {cause}"))?);
        }
        let tensor = |operand: &Operand| {
            self.tensor(operand, case, &scalars)
                .map_err(|cause| anyhow!("tensor `{}`: {cause}", operand.name))
        };
        let tensors = self.signature.tensors().map(tensor).collect::<Result<_>>()?;
        Ok(Instance { scalars, tensors })
    }

    /// The case's arithmetic, if the workload states it.
    pub fn flops_of(&self, instance: &Instance) -> Result<Option<i64>> {
        self.flops.as_ref().map(|flops| flops.eval(&|name| integer(&instance.scalars, name))).transpose()
    }

    fn tensor(&self, operand: &Operand, case: &Case, scalars: &Scalars) -> Result<Tensor> {
        let Operand { name, dtype, role } = operand;
        let specs: Vec<&TensorSpec> =
            [case.tensors.get(name), self.tensors.get(name)].into_iter().flatten().collect();
        let lookup = |name: &str| integer(scalars, name);

        let extents = specs.iter().find_map(|spec| spec.shape.as_ref());
        let (mut shape, mut bytes) = (Vec::new(), dtype.size());
        for extent in extents.context("it needs a `shape` under `tensors`, such as [\"rows\", \"cols\"]")? {
            let value = extent.eval(&lookup)?;
            let value =
                usize::try_from(value).ok().with_context(|| format!("its extent `{extent}` is {value}"))?;
            bytes = bytes.saturating_mul(value.max(1));
            ensure!(bytes <= MAX_TENSOR_BYTES, "it is larger than 16 TiB; use smaller scalars");
            shape.push(value);
        }

        let blob = case.blobs().find(|(tensor, _)| tensor == name);
        let data = match (blob, specs.iter().find_map(|spec| spec.fill.as_ref())) {
            (Some((_, hash)), _) => Some(Data::Blob(hash.into())),
            (None, Some(fill)) => Some(fill.resolve(*dtype, &lookup)?),
            (None, None) if *role == Role::Output => None,
            (None, None) if dtype.is_float() => {
                Some(Fill::Normal { mean: 0.0, std: 1.0 }.resolve(*dtype, &lookup)?)
            }
            (None, None) => bail!("an integer input needs a `fill`, such as \"integers(0, 256)\""),
        };
        Ok(Tensor {
            name: name.clone(),
            dtype: *dtype,
            shape,
            output: *role == Role::Output,
            data,
            rtol: specs.iter().find_map(|spec| spec.rtol),
            atol: specs.iter().find_map(|spec| spec.atol),
            probe: specs.iter().find_map(|spec| spec.probe).unwrap_or(true),
        })
    }
}
