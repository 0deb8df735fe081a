//! NVRTC's C interface, loaded from a chosen file.
//!
//! cudarc's loader searches by name and panics when it fails, so the few functions are bound here.

use std::ffi::{CStr, CString, c_char, c_int};
use std::mem::ManuallyDrop;
use std::path::Path;
use std::ptr;

use anyhow::{Context, Result, bail};
use cudarc::nvrtc::sys::{nvrtcProgram, nvrtcResult};
use libloading::Library;

/// An integer, not cudarc's enum, because a newer NVRTC may return a code that the enum lacks.
type Status = c_int;
type Strings = *const *const c_char;
type Size = unsafe extern "C" fn(nvrtcProgram, *mut usize) -> Status;
type Read = unsafe extern "C" fn(nvrtcProgram, *mut c_char) -> Status;

/// `#include "x"` looks beside the program, so it is put in a folder that cannot exist rather than in
/// the working directory. `--no-source-include` would also stop CUDA's headers from finding each other.
const PROGRAM: &CStr = c"/dev/null/kernel.cu";

pub(super) struct Api {
    version: unsafe extern "C" fn(*mut c_int, *mut c_int) -> Status,
    error_string: unsafe extern "C" fn(Status) -> *const c_char,
    architecture_count: unsafe extern "C" fn(*mut c_int) -> Status,
    architectures: unsafe extern "C" fn(*mut c_int) -> Status,
    create: unsafe extern "C" fn(
        *mut nvrtcProgram,
        *const c_char,
        *const c_char,
        c_int,
        Strings,
        Strings,
    ) -> Status,
    destroy: unsafe extern "C" fn(*mut nvrtcProgram) -> Status,
    add_name: unsafe extern "C" fn(nvrtcProgram, *const c_char) -> Status,
    compile: unsafe extern "C" fn(nvrtcProgram, c_int, Strings) -> Status,
    lowered_name: unsafe extern "C" fn(nvrtcProgram, *const c_char, *mut *const c_char) -> Status,
    log: (Size, Read),
    ptx: (Size, Read),
    cubin: (Size, Read),
}

pub(super) struct Built {
    pub(super) cubin: Vec<u8>,
    pub(super) ptx: String,
    /// One for each name expression.
    pub(super) lowered: Vec<String>,
}

struct Program<'a> {
    api: &'a Api,
    handle: nvrtcProgram,
}

impl Api {
    pub(super) fn load(library: &Path, builtins: Option<&Path>) -> Result<Self> {
        // NVRTC asks for its builtins by bare name, which finds a library that is already loaded.
        builtins.map(open).transpose()?;
        let library = open(library)?;
        macro_rules! bind {
            ($name:literal) => {
                // SAFETY: each field's type is the function's signature in nvrtc.h, and the library
                // is never unloaded.
                *unsafe { library.get($name) }.context(concat!("it has no ", $name))?
            };
        }
        Ok(Self {
            version: bind!("nvrtcVersion"),
            error_string: bind!("nvrtcGetErrorString"),
            architecture_count: bind!("nvrtcGetNumSupportedArchs"),
            architectures: bind!("nvrtcGetSupportedArchs"),
            create: bind!("nvrtcCreateProgram"),
            destroy: bind!("nvrtcDestroyProgram"),
            add_name: bind!("nvrtcAddNameExpression"),
            compile: bind!("nvrtcCompileProgram"),
            lowered_name: bind!("nvrtcGetLoweredName"),
            log: (bind!("nvrtcGetProgramLogSize"), bind!("nvrtcGetProgramLog")),
            ptx: (bind!("nvrtcGetPTXSize"), bind!("nvrtcGetPTX")),
            cubin: (bind!("nvrtcGetCUBINSize"), bind!("nvrtcGetCUBIN")),
        })
    }

    pub(super) fn version(&self) -> (u32, u32) {
        let (mut major, mut minor) = (0, 0);
        // SAFETY: both pointers are to live integers.
        unsafe { (self.version)(&mut major, &mut minor) };
        (major as u32, minor as u32)
    }

    /// As numbers: 90 for `sm_90`.
    pub(super) fn architectures(&self) -> Vec<u32> {
        let mut count = 0;
        // SAFETY: the pointer is to a live integer.
        unsafe { (self.architecture_count)(&mut count) };
        let mut numbers = vec![0; count.max(0) as usize];
        // SAFETY: the buffer has the length that NVRTC just gave.
        unsafe { (self.architectures)(numbers.as_mut_ptr()) };
        numbers.into_iter().map(|number| number as u32).collect()
    }

    /// The log, and the output unless the source has errors. `headers` pairs names with contents.
    pub(super) fn compile(
        &self,
        source: &str,
        headers: &[(&str, &str)],
        names: &[String],
        options: &[String],
    ) -> Result<(String, Option<Built>)> {
        let program = self.create(source, headers)?;
        let names = c_strings(names.iter().map(String::as_str))?;
        for name in &names {
            // SAFETY: the program is live, and the name outlives its compilation.
            self.check(unsafe { (self.add_name)(program.handle, name.as_ptr()) })?;
        }
        let options = c_strings(options.iter().map(String::as_str))?;
        // SAFETY: the program is live, and the array holds as many live strings as it is said to.
        let status =
            unsafe { (self.compile)(program.handle, options.len() as c_int, pointers(&options).as_ptr()) };
        let log = program.text(self.log)?;
        if status == nvrtcResult::NVRTC_ERROR_COMPILATION as Status {
            return Ok((log, None));
        }
        self.check(status).with_context(|| log.trim().to_owned())?;
        let lowered = names.iter().map(|name| program.lowered(name)).collect::<Result<_>>()?;
        Ok((log, Some(Built { cubin: program.bytes(self.cubin)?, ptx: program.text(self.ptx)?, lowered })))
    }

    fn create(&self, source: &str, headers: &[(&str, &str)]) -> Result<Program<'_>> {
        let source = CString::new(source)?;
        let names = c_strings(headers.iter().map(|(name, _)| *name))?;
        let contents = c_strings(headers.iter().map(|(_, content)| *content))?;
        let (count, names, contents) = (headers.len() as c_int, pointers(&names), pointers(&contents));
        let mut handle = ptr::null_mut();
        // SAFETY: both arrays hold `count` live strings, which NVRTC copies.
        self.check(unsafe {
            (self.create)(
                &mut handle,
                source.as_ptr(),
                PROGRAM.as_ptr(),
                count,
                contents.as_ptr(),
                names.as_ptr(),
            )
        })?;
        Ok(Program { api: self, handle })
    }

    fn check(&self, status: Status) -> Result<()> {
        if status != nvrtcResult::NVRTC_SUCCESS as Status {
            // SAFETY: NVRTC returns a static string for every code, known or not.
            bail!("{}", unsafe { CStr::from_ptr((self.error_string)(status)) }.to_string_lossy());
        }
        Ok(())
    }
}

impl Program<'_> {
    fn bytes(&self, (size, read): (Size, Read)) -> Result<Vec<u8>> {
        let mut length = 0;
        // SAFETY: the program is live, and the pointer is to a live integer.
        self.api.check(unsafe { size(self.handle, &mut length) })?;
        let mut bytes = vec![0u8; length.max(1)];
        // SAFETY: the buffer is as long as NVRTC just asked for.
        self.api.check(unsafe { read(self.handle, bytes.as_mut_ptr().cast()) })?;
        Ok(bytes)
    }

    fn text(&self, output: (Size, Read)) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes(output)?).replace('\0', ""))
    }

    fn lowered(&self, expression: &CStr) -> Result<String> {
        let mut name = ptr::null();
        // SAFETY: the program is live and compiled, and the expression is a live string.
        self.api.check(unsafe { (self.api.lowered_name)(self.handle, expression.as_ptr(), &mut name) })?;
        // SAFETY: on success `name` is a string that lives as long as the program.
        Ok(unsafe { CStr::from_ptr(name) }.to_string_lossy().into_owned())
    }
}

impl Drop for Program<'_> {
    fn drop(&mut self) {
        // SAFETY: the handle came from `nvrtcCreateProgram` and is not used again.
        unsafe { (self.api.destroy)(&mut self.handle) };
    }
}

/// The library stays loaded for the life of the process, since NVRTC keeps global state.
fn open(path: &Path) -> Result<ManuallyDrop<Library>> {
    // SAFETY: this runs the initialisers of NVIDIA's library, which the user installed to be run.
    Ok(ManuallyDrop::new(unsafe { Library::new(path) }?))
}

fn c_strings<'a>(texts: impl Iterator<Item = &'a str>) -> Result<Vec<CString>> {
    Ok(texts.map(CString::new).collect::<Result<_, _>>()?)
}

fn pointers(strings: &[CString]) -> Vec<*const c_char> {
    strings.iter().map(|string| string.as_ptr()).collect()
}
