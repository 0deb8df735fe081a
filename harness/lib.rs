//! Answers one question: is this kernel right, and how fast?
//!
//! **This library is internal to kopt** and changes without notice. kopt's stable interface is its
//! commands and the files that they write.

mod base64_bytes;
pub mod blob;
pub mod cancel;
pub mod check;
pub mod child;
pub mod compile;
pub mod confine;
pub mod device;
pub mod evaluation;
pub mod measure;
pub mod random;
pub mod scratch;
pub mod spec;
pub mod tls;
pub mod torch;
pub mod tune;
pub mod verdict;
pub mod worker;
