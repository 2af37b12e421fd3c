//! pinfold's development tasks: `cargo xtask --help`.

mod agents;
mod api;
mod bench;
mod cluster;
mod conformance;
mod darwin;
mod deny;
mod fuzz;
mod host;
mod load;
mod package;
mod parity;
mod processes;
mod released;
mod scratch;
mod sdk;
mod soak;
mod test;
mod types;
mod venv;
mod vm;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about = "pinfold's development tasks")]
enum Task {
    /// Check formatting, lints and types, and run the tests; installs the system packages that it lacks
    Test(test::Args),
    /// Run the unit tests and the main end-to-end tests, with no lints
    Quick,
    /// Check the types of the Python, TypeScript and JavaScript
    Types,
    /// Build the client packages, and test them as they are installed, with the examples and two generated clients
    Sdk(sdk::Args),
    /// Install the real agent CLIs from npm, and drive each through pinfold against a scripted model
    Agents(agents::Args),
    /// Install npm, pip, cargo, Go, Maven and other tools, and compare real builds inside pinfold with those outside
    Parity(parity::Args),
    /// Type-check and lint for macOS, and for Linux on aarch64; installs the Rust targets that it lacks
    Darwin,
    /// Check the licences and sources of all dependencies; installs cargo-deny if that is missing
    Deny,
    /// Fuzz the parsers, one after another; installs cargo-fuzz if that is missing
    Fuzz(fuzz::Args),
    /// Measure launches, throughput and memory beside raw bwrap, srt and codex, and work inside beside work outside
    Bench(bench::Args),
    /// Hold 1,000 runs and make 20,000 more, and check that none fails and that the daemon lets go of all
    Load(load::Args),
    /// Kill the daemon and keepers at random moments under load, and check that nothing is lost or left
    Soak(soak::Args),
    /// Run a Nomad cluster in namespaces of its own, and check it while parts are killed; installs Nomad
    Cluster(cluster::Args),
    /// Build the last release, and check that this version takes over its state, its live runs and its client
    Upgrade,
    /// Check that the library still serves programs written against the last release; installs cargo-semver-checks
    Semver,
    /// Fuzz the API against its OpenAPI description, and check the metrics with promtool
    Conformance(conformance::Args),
    /// Build the .deb
    Package(package::Args),
    /// Install the .deb in Debian guests, and check it under systemd
    Vm(vm::Args),
}

fn main() -> anyhow::Result<()> {
    std::env::set_current_dir(host::root())?;
    match Task::parse() {
        Task::Test(args) => test::main(args),
        Task::Quick => test::quick(),
        Task::Types => types::check(),
        Task::Sdk(args) => sdk::main(args),
        Task::Agents(args) => agents::main(args),
        Task::Parity(args) => parity::main(args),
        Task::Darwin => darwin::main(),
        Task::Deny => deny::main(),
        Task::Fuzz(args) => fuzz::main(args),
        Task::Bench(args) => bench::main(args),
        Task::Load(args) => load::main(args),
        Task::Soak(args) => soak::main(args),
        Task::Cluster(args) => cluster::main(args),
        Task::Upgrade => released::upgrade(),
        Task::Semver => released::semver(),
        Task::Conformance(args) => conformance::main(args),
        Task::Package(args) => package::main(args),
        Task::Vm(args) => vm::main(args),
    }
}
