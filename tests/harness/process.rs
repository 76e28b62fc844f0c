//! A process that ends with its test.

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use rustix::process::{Pid, Signal, kill_process};

use super::{Outcome, Sandbox, eventually};

pub struct Process {
    child: Child,
    /// Where its standard output and error go, with `.out` and `.err` added.
    output: PathBuf,
}

impl Process {
    pub fn start(sandbox: &Sandbox, command: &mut Command) -> Self {
        static STARTED: AtomicU32 = AtomicU32::new(0);
        let output = sandbox.home().join(format!("process-{}", STARTED.fetch_add(1, Ordering::Relaxed)));
        let file = |ending| File::create(output.with_extension(ending)).unwrap();
        let child = command.stdin(Stdio::null()).stdout(file("out")).stderr(file("err")).spawn();
        Self {
            child: child
                .unwrap_or_else(|error| panic!("{:?}: {error}; scripts/test installs it", command.get_program())),
            output,
        }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.output.with_extension("err")).unwrap_or_default()
    }

    #[track_caller]
    pub fn wait(&mut self) -> Outcome {
        let code = eventually("a process to exit", || self.child.try_wait().unwrap()).code();
        Outcome { code, stdout: fs::read_to_string(self.output.with_extension("out")).unwrap(), stderr: self.log() }
    }

    pub fn kill(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            eprintln!(
                "--- {}\n{}",
                self.output.display(),
                &log[log.ceil_char_boundary(log.len().saturating_sub(2500))..]
            );
        }
    }
}

/// Below the ports that the kernel gives to outgoing connections, so that one stays free across a restart.
pub fn free_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let candidates = std::iter::repeat_with(|| {
        (12_000 + (std::process::id() % 40 * 400 + TAKEN.fetch_add(1, Ordering::Relaxed)) % 18_000) as u16
    });
    candidates.take(1000).find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).unwrap()
}
