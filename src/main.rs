//! The `arrowfeed` command.

fn main() -> std::process::ExitCode {
    arrowfeed::host::run_command_line(std::env::args_os()).into()
}
