//! A kernel's library, loaded once for each worker so that every worker has its own globals.

use std::ffi::OsStr;
use std::io::Write;

use anyhow::Context;

use super::abi::Run;
use super::layout::Layout;
use crate::lang::{Image, Kernel};

pub(super) struct Program {
    pub layout: Layout,
    pub kernels: Vec<Kernel>,
    pub copies: Vec<Library>,
    bytes: Vec<u8>,
}

impl Program {
    pub(super) fn load(image: &Image) -> anyhow::Result<Self> {
        let (library, layout) = Layout::detach(&image.bytes)?;
        let mut program =
            Self { layout, kernels: image.kernels.clone(), copies: Vec::new(), bytes: library.to_vec() };
        program.ensure_copies(1)?;
        Ok(program)
    }

    pub(super) fn ensure_copies(&mut self, count: usize) -> anyhow::Result<()> {
        while self.copies.len() < count {
            self.copies
                .push(Library::load(&self.bytes).context("cannot load the kernel into the CPU emulator")?);
        }
        Ok(())
    }
}

pub(super) struct Library {
    pub run: Run,
    // The loader knows a library by its path. So the file outlives the library, and its path is not
    // reused until the loader has forgotten it.
    _library: libloading::Library,
    _file: Backing,
}

impl Library {
    fn load(bytes: &[u8]) -> anyhow::Result<Self> {
        anyhow::ensure!(cfg!(unix), super::NEEDS_UNIX);
        // Makes this program depend on libm: a confined process cannot open it for the kernel.
        std::hint::black_box(std::hint::black_box(1.0_f64).exp());
        let (mut file, path) = backing()?;
        file.write_all(bytes)?;
        // SAFETY: running the kernel's code is the purpose, in a process that is confined and expendable.
        let library = unsafe { libloading::Library::new(OsStr::new(&path)) }?;
        // SAFETY: `runtime.cpp` defines `kopt_run` with this type, and the pointer is kept beside its library.
        let run = *unsafe { library.get::<Run>("kopt_run") }?;
        Ok(Self { run, _library: library, _file: file })
    }

    /// The address of a [`Layout`]'s offset in this copy.
    pub(super) fn address(&self, offset: u64) -> u64 {
        (self.run as usize as u64).wrapping_add(offset)
    }
}

#[cfg(target_os = "linux")]
type Backing = std::fs::File;

#[cfg(target_os = "linux")]
fn backing() -> std::io::Result<(Backing, std::path::PathBuf)> {
    use std::os::fd::FromRawFd;
    // SAFETY: the name is a C string.
    let descriptor = unsafe { libc::memfd_create(c"kernel".as_ptr(), libc::MFD_CLOEXEC) };
    if descriptor < 0 {
        return Err(std::io::Error::last_os_error());
    }
    // SAFETY: the descriptor is open, and nothing else owns it.
    Ok((unsafe { Backing::from_raw_fd(descriptor) }, format!("/proc/self/fd/{descriptor}").into()))
}

#[cfg(not(target_os = "linux"))]
type Backing = tempfile::NamedTempFile;

#[cfg(not(target_os = "linux"))]
fn backing() -> std::io::Result<(Backing, std::path::PathBuf)> {
    let file = Backing::with_prefix("kopt-kernel-")?;
    let path = file.path().to_owned();
    Ok((file, path))
}
