//! The `pinfold` binary. All of it is in the library.

fn main() -> std::process::ExitCode {
    pinfold::cli::main()
}
