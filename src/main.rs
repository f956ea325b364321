/// musl's own maps and unmaps memory a hundred times in a boot, which is a sixth of its time.
#[global_allocator]
static ALLOCATOR: dlmalloc::GlobalDlmalloc = dlmalloc::GlobalDlmalloc;

fn main() -> std::process::ExitCode {
    nodeboot::main()
}
