fn main() -> std::process::ExitCode {
    nodeboot::cli::main()
}
