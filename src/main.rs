/// glibc keeps freed buffers of up to 32 MiB for each thread, which doubles the peak under large requests.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    sshledger::main()
}
