fn main() -> std::process::ExitCode {
    dapr_cache_aside::cli::main()
}
