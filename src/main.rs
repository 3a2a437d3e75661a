use mimalloc::{MiMalloc, sys};

/// glibc's allocator keeps what evicted entries leave free, so as the sizes of values change, a full
/// cache would take nearly three times its `memoryLimit`.
#[global_allocator]
static ALLOCATOR: MiMalloc = MiMalloc;

fn main() -> std::process::ExitCode {
    // By default it holds free memory for seconds, in which a cache can turn over several times. If it
    // held none, each bulk reply would fault its pages in anew. So it holds ranges under 2 MiB for 2 ms,
    // and looks for those whose time is up as often as it can.
    mimalloc::option_set(sys::mi_option_arena_purge_immediate_size, 2048);
    mimalloc::option_set(sys::mi_option_purge_delay, 2);
    mimalloc::option_set(sys::mi_option_arena_purge_mult, 1);
    mimalloc::option_set(sys::mi_option_generic_collect, 1000);
    dapr_cache_aside::cli::main()
}
