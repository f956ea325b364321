//! The NVMe Identify Controller command, whose vendor area sysfs does not show.
#![allow(unsafe_code)]

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::Path;

use anyhow::{Result, ensure};

pub type Reply = [u8; 4096];

/// The kernel's `struct nvme_admin_cmd`.
#[repr(C)]
#[derive(Default)]
struct AdminCommand {
    opcode: u8,
    flags: u8,
    reserved: u16,
    namespace: u32,
    words_2_to_3: [u32; 2],
    metadata: u64,
    address: u64,
    metadata_length: u32,
    data_length: u32,
    word_10: u32,
    words_11_to_15: [u32; 5],
    timeout_ms: u32,
    result: u32,
}

const _: () = assert!(size_of::<AdminCommand>() == 72);
const IDENTIFY: u8 = 0x06;
const CONTROLLER: u32 = 1;

nix::ioctl_readwrite!(admin_command, b'N', 0x41, AdminCommand);

/// `None` for an image file, which has no controller to ask.
pub fn identify_controller(node: &Path) -> Result<Option<Reply>> {
    let device = File::open(node)?;
    if device.metadata()?.is_file() {
        return Ok(None);
    }
    let mut reply: Reply = [0; 4096];
    let mut command = AdminCommand {
        opcode: IDENTIFY,
        address: reply.as_mut_ptr() as u64,
        data_length: size_of::<Reply>() as u32,
        word_10: CONTROLLER,
        ..AdminCommand::default()
    };
    // SAFETY: `command` has the kernel's layout, and the buffer that it points to is as long as
    // it says and outlives the call. The kernel's own admin timeout bounds the wait.
    let status = unsafe { admin_command(device.as_raw_fd(), &mut command) }?;
    ensure!(status == 0, "the controller gave status {status:#x}");
    Ok(Some(reply))
}
