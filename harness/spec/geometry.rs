//! The shape of a launch and of a tensor map, with every expression already evaluated.

use serde::{Deserialize, Serialize};

use super::DType;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Geometry {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// Dynamic shared memory only.
    pub shared_memory_bytes: u32,
    pub cluster: Option<[u32; 3]>,
    pub cooperative: bool,
    /// The percentage of L1 to prefer as shared memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub carveout: Option<u32>,
}

impl Geometry {
    /// Blocks along x, with nothing more.
    pub fn line(blocks: u32, threads: u32) -> Self {
        Self {
            grid: [blocks, 1, 1],
            block: [threads, 1, 1],
            shared_memory_bytes: 0,
            cluster: None,
            cooperative: false,
            carveout: None,
        }
    }

    pub fn threads_per_block(&self) -> u64 {
        self.block.iter().map(|&n| u64::from(n)).product()
    }

    pub fn blocks(&self) -> u64 {
        self.grid.iter().map(|&n| u64::from(n)).product()
    }
}

/// A tiled TMA descriptor. Every list starts at the innermost dimension, as CUDA's do.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TensorMapLayout {
    pub dtype: DType,
    pub dims: Vec<u64>,
    /// One for each dimension but the innermost.
    pub stride_bytes: Vec<u64>,
    pub tile: Vec<u32>,
    /// 0, 32, 64 or 128.
    pub swizzle_bytes: u32,
}
