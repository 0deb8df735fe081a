//! Confinement cannot be undone, so each test runs again in a child and confines that.
#![cfg(target_os = "linux")]

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::net::UdpSocket;
use std::os::fd::FromRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io, thread};

use kopt_harness::support::confine;
use kopt_harness::support::confine::{Confinement, Policy};

/// Runs `body` in a child, on a folder that holds `secret`, `read/file` and an empty `write/`.
fn in_child(body: impl FnOnce(&Path)) {
    if let Some(folder) = env::var_os("CONFINED_FOLDER") {
        return body(Path::new(&folder));
    }
    assert_eq!(confine::available(), Confinement::Full, "this test needs Landlock and seccomp");
    let folder = tempfile::tempdir().unwrap();
    for name in ["read", "write"] {
        fs::create_dir(folder.path().join(name)).unwrap();
    }
    fs::write(folder.path().join("secret"), "hunter2 hunter2\n").unwrap();
    fs::write(folder.path().join("read/file"), "public").unwrap();
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--exact", thread::current().name().unwrap()]).env("CONFINED_FOLDER", folder.path());
    let output = child.output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains("1 passed"), "{report}{}", String::from_utf8_lossy(&output.stderr));
}

fn enter(folder: &Path, mut read: Vec<PathBuf>, spawn: bool) {
    read.extend([folder.join("read"), folder.join("absent")]);
    let policy = Policy { read, write: vec![folder.join("write")], spawn };
    assert_eq!(confine::this_process(&policy), Confinement::Full);
}

#[track_caller]
fn denied<T>(result: io::Result<T>) {
    assert_eq!(result.err().map(|error| error.kind()), Some(ErrorKind::PermissionDenied));
}

fn last_error(status: i64) -> io::Result<()> {
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Compiles `source` to `write/out.so`, and returns the log if that fails.
fn gpp(folder: &Path, source: &str) -> Result<PathBuf, String> {
    let work = folder.join("write");
    fs::write(work.join("in.cc"), source).unwrap();
    let mut command = Command::new("g++");
    command.args(["-shared", "-fPIC", "in.cc", "-o", "out.so"]).current_dir(&work).env("TMPDIR", &work);
    // SAFETY: the hook does nothing. It makes `Command` fork, which is its most demanding way to spawn.
    let output = unsafe { command.pre_exec(|| Ok(())) }.output().unwrap();
    let log = String::from_utf8_lossy(&output.stderr).into_owned();
    output.status.success().then(|| work.join("out.so")).ok_or(log)
}

#[test]
fn asking_what_is_available_confines_nothing() {
    confine::available();
    assert!(File::open(env::current_exe().unwrap()).is_ok() && UnixStream::pair().is_ok());
}

#[test]
fn only_the_listed_files_can_be_reached() {
    in_child(|folder| {
        enter(folder, vec![], false);
        assert_eq!(fs::read_to_string(folder.join("read/file")).unwrap(), "public");
        fs::write(folder.join("write/new"), "made").unwrap();
        assert_eq!(fs::read_to_string(folder.join("write/new")).unwrap(), "made");
        fs::write("/dev/null", "gone").unwrap();
        std::os::unix::fs::symlink(folder.join("secret"), folder.join("write/link")).unwrap();

        for path in ["secret", "read/../secret", "write/link", "/proc/self/environ"] {
            denied(fs::read(folder.join(path)));
        }
        denied(fs::read_dir(folder));
        denied(fs::write(folder.join("read/file"), ""));
        denied(fs::remove_file(folder.join("secret")));
        assert!(fs::hard_link(folder.join("secret"), folder.join("write/hard")).is_err());
    });
}

#[test]
fn threads_work_but_sockets_programs_and_signals_do_not() {
    in_child(|folder| {
        enter(folder, vec!["/usr".into(), "/bin".into(), "/lib".into()], false);
        let secret = folder.join("secret");
        denied(thread::spawn(|| fs::read(secret)).join().unwrap());
        denied(UdpSocket::bind("127.0.0.1:0"));
        denied(UnixStream::pair());
        denied(Command::new("/bin/true").status());
        denied(Err::<(), _>(Command::new("/bin/false").exec()));
        // SAFETY: signal 0 only asks for permission, and io_uring is given nothing to set up.
        unsafe {
            denied(last_error(libc::kill(libc::getppid(), 0).into()));
            last_error(libc::kill(libc::getpid(), 0).into()).unwrap();
            denied(last_error(libc::syscall(libc::SYS_io_uring_setup, 0, 0)));
        }
    });
}

#[test]
fn a_confined_compiler_works_but_cannot_quote_a_secret() {
    in_child(|folder| {
        enter(folder, [confine::system_libraries(), vec!["/usr".into(), "/bin".into()]].concat(), true);
        assert!(gpp(folder, "int f() { return 1; }").is_ok());
        denied(UdpSocket::bind("127.0.0.1:0"));
        let sources = [
            "#include \"../secret\"",
            "#define FILE \"../secret\"\n#include FILE",
            "#line 1 \"../secret\"\noops",
            "asm(\".incbin \\\"../secret\\\"\");",
            "asm(\".include \\\"../secret\\\"\");",
            "#include \"/proc/self/environ\"",
        ];
        for source in sources {
            let log = gpp(folder, source).unwrap_err();
            assert!(!log.contains("hunter2") && !log.contains("CONFINED_FOLDER"), "{log}");
        }
    });
}

#[test]
fn a_library_in_memory_loads_with_its_runtimes() {
    in_child(|folder| {
        let source = "extern \"C\" double cbrt(double);\n\
                      extern \"C\" double root(double x) { \
                      try { throw x; } catch (double y) { return cbrt(y); } }";
        let library = fs::read(gpp(folder, source).unwrap()).unwrap();
        enter(folder, confine::system_libraries(), false);
        // SAFETY: the descriptor is new and owned here, and the library and signature are the ones above.
        let root = unsafe {
            let descriptor = libc::memfd_create(c"kernel".as_ptr(), 0);
            let mut file = File::from_raw_fd(descriptor);
            file.write_all(&library).unwrap();
            let library = libloading::Library::new(format!("/proc/self/fd/{descriptor}")).unwrap();
            library.get::<extern "C" fn(f64) -> f64>("root").unwrap()(8.0)
        };
        assert_eq!(root, 2.0);
    });
}
