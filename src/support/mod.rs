//! Files as people save them, secrets, and safe ways to write and show text. It knows nothing of kernels.

pub(crate) mod address;
mod blobs;
mod clean_json;
mod dir_lock;
mod env;
mod env_file;
mod failure;
mod json;
mod json_fields;
mod links;
pub(crate) mod owned;
pub(crate) mod plain;
mod secrets;
mod template;
mod text;

pub(crate) use blobs::{Blobs, PARTIAL, create_folder, write_atomically};
pub(crate) use clean_json::clean_json;
pub(crate) use dir_lock::DirLock;
pub(crate) use env::Env;
pub(crate) use failure::{BadInput, Cause, Failure, bad_input};
pub(crate) use json::{parse_json, read_json};
pub(crate) use json_fields::{SEE_FIELDS, from_json};
pub(crate) use links::refuse_links;
pub(crate) use secrets::Secrets;
pub(crate) use template::{fill_in, fill_in_with};
pub(crate) use text::{decode, read_text, unreadable};
