fn main() -> std::process::ExitCode {
    sshledger::main()
}
