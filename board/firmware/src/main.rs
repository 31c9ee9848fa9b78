//! The firmware. `docs/reference/images.md` is its manual.

#[global_allocator]
static ALLOCATOR: tickwell_runtime::CountingAllocator = tickwell_runtime::CountingAllocator::new();

fn main() -> std::process::ExitCode {
    tickwell_firmware::main()
}
