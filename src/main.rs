use std::alloc::System;

use spin::Yield;
use spin::mutex::SpinMutex;
use talc::TalcLock;
use talc::source::GlobalAllocSource;

/// musl's own maps and unmaps memory a hundred times in a boot, which is a sixth of its time.
/// A thread that finds the lock taken yields, since its holder may need the only processor.
#[global_allocator]
static ALLOCATOR: TalcLock<SpinMutex<(), Yield>, GlobalAllocSource<System>> =
    TalcLock::new(GlobalAllocSource::new(System));

fn main() -> std::process::ExitCode {
    nodeboot::main()
}
