//! The test's end of `tests/testbed/root/usr/lib/testbed/agent`, which describes the protocol.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Mutex;
use std::time::Duration;

use super::PATIENCE;
use crate::testbed::process::Output;

/// How long after a script's own deadline its reply may come.
const GRACE: Duration = Duration::from_secs(30);

pub struct Agent(Mutex<BufReader<UnixStream>>);

impl Agent {
    pub fn new(stream: UnixStream) -> Self {
        Self(Mutex::new(BufReader::new(stream)))
    }

    pub fn await_greeting(&self) -> io::Result<()> {
        let greeting = read_line(&mut self.0.lock().unwrap(), PATIENCE)?;
        assert_eq!(greeting, "ready\n");
        Ok(())
    }

    pub fn run(&self, script: &str, input: &[u8], timeout: Duration) -> io::Result<Output> {
        let mut port = self.0.lock().unwrap();
        let header = format!("{} {} {}\n", timeout.as_secs(), script.len(), input.len());
        let request = [header.as_bytes(), script.as_bytes(), input].concat();
        port.get_ref().set_write_timeout(Some(timeout))?;
        port.get_mut().write_all(&request)?;

        let header = read_line(&mut port, timeout + GRACE)?;
        let numbers: Vec<usize> = header.split_whitespace().flat_map(str::parse).collect();
        let [code, stdout, stderr] = numbers[..] else {
            return Err(io::Error::other(format!("unexpected reply {header:?}")));
        };
        let mut read_text = |length| {
            let mut bytes = vec![0; length];
            port.read_exact(&mut bytes)?;
            io::Result::Ok(String::from_utf8_lossy(&bytes).into_owned())
        };
        Ok(Output {
            code: code as i32,
            stdout: read_text(stdout)?,
            stderr: read_text(stderr)?,
        })
    }
}

fn read_line(port: &mut BufReader<UnixStream>, timeout: Duration) -> io::Result<String> {
    port.get_ref().set_read_timeout(Some(timeout))?;
    let mut line = String::new();
    match port.read_line(&mut line)? {
        0 => Err(io::Error::other("it has powered off")),
        _ => Ok(line),
    }
}
