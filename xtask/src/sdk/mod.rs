//! `cargo xtask sdk`: builds the client packages, installs them outside the checkout, and tests them there. It also has
//! two stock generators make clients from the OpenAPI document.

mod models;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};
use serde_json::json;

use self::models::Models;
use crate::{
    host::{self, read, run},
    scratch::Scratch,
    test, venv,
};

const PYTHON_TOOLS: &str = "mypy==2.5.0 ruff==0.17.8 pytest==9.* hatchling==1.33.0 openai-agents==0.30.0 openapi-python-client==0.29.1";
const NODE_TOOLS: [&str; 6] = [
    "typescript@5.9.3",
    "@types/node@20.19.43",
    "oxlint@1.100.0",
    "openapi-typescript@7.13.0",
    "openapi-fetch@0.17.0",
    "undici@6",
];
const QUIETLY: [&str; 5] =
    ["--ignore-scripts", "--prefer-offline", "--no-audit", "--no-fund", "--loglevel=error"];

#[derive(clap::Args)]
pub struct Args {
    /// Bring the packages' types up to date, in place of checking them
    #[arg(long)]
    write: bool,
}

pub fn main(args: Args) -> Result<()> {
    host::install(&[
        ("node", "nodejs"),
        ("npm", "npm"),
        ("curl", "curl"),
        ("bwrap", "bubblewrap"),
        ("git", "git"),
    ])?;
    // The tests' own build, which has other features than `cargo build` would.
    test::end_to_end_tests()?;
    let binary = host::target_dir().join("debug/pinfold");
    let (stage, packages) = (test::stage()?, host::target_dir().join("sdk"));
    let stage = stage.path();
    fs::create_dir_all(&packages)?;

    let daemon = Scratch::new(&binary)?;
    read(daemon.pinfold().arg("status"))?;
    let document = read(
        Command::new("curl")
            .args(["-fsS", "http://pinfold/api/openapi.json", "--unix-socket"])
            .arg(daemon.socket()),
    )?;
    drop(daemon);
    fs::write(stage.join("openapi.json"), &document)?;
    let models = Models::of(&document.parse()?);
    for (path, text) in [
        ("sdk/python/src/pinfold/model.py", models.python()),
        ("sdk/typescript/src/model.ts", models.typescript()),
    ] {
        if args.write {
            fs::write(path, &text)?;
        }
        ensure!(fs::read_to_string(path)? == text, "{path} is out of date; run `cargo xtask sdk --write`");
    }

    run(Command::new("cp").args(["--recursive", "examples/.", "sdk/tests/.", "sdk/typescript"]).arg(stage))?;
    let tools = venv::with(PYTHON_TOOLS)?.join("bin");
    python(&tools, stage, &packages)?;
    typescript(stage, &packages)?;
    run(Command::new(tools.join("pytest"))
        .args(["--quiet", "--tb=short", "-p", "no:cacheprovider", "test_python.py", "test_programs.py"])
        .current_dir(stage)
        .env("PINFOLD_TEST_BINARY", binary)
        .env("PINFOLD_TEST_PROGRAMS", stage))?;
    eprintln!("xtask: the packages are in {}", packages.display());
    Ok(())
}

fn python(tools: &Path, stage: &Path, packages: &Path) -> Result<()> {
    let tool = |name: &str| Command::new(tools.join(name));
    run(tool("ruff").args([
        "format",
        "--quiet",
        "--diff",
        "--no-cache",
        "--exclude",
        "model.py",
        "sdk",
        "examples",
    ]))?;
    run(tool("ruff").args(["check", "--quiet", "--no-cache", "sdk", "examples"]))?;
    run(tool("pip")
        .args(["wheel", "--quiet", "--no-deps", "--no-build-isolation", "sdk/python/", "--wheel-dir"])
        .arg(packages))?;
    run(tool("pip")
        .args(["install", "--quiet", "--no-deps", "--force-reinstall"])
        .arg(packages.join(format!("pinfold-{}-py3-none-any.whl", env!("CARGO_PKG_VERSION")))))?;
    let cache = host::target_dir().join("tmp/mypy-sdk");
    run(tool("mypy").args(["--strict", "sdk/python/src", "examples", "--cache-dir"]).arg(cache))?;

    // Its hooks would only format what it makes. It cannot stream lines of JSON, and so reads them as bytes.
    let config = json!({"post_hooks": [], "content_type_overrides": {"application/x-ndjson": "application/octet-stream"}});
    fs::write(stage.join("generator.json"), config.to_string())?;
    run(tool("openapi-python-client")
        .args([
            "generate",
            "--fail-on-warning",
            "--meta=none",
            "--path=openapi.json",
            "--config=generator.json",
            "--output-path=pinfold_client",
        ])
        .current_dir(stage))
}

fn typescript(stage: &Path, packages: &Path) -> Result<()> {
    let within = |program: PathBuf, directory: &Path| {
        let mut command = Command::new(program);
        command.current_dir(directory);
        command
    };
    let tool = |name: &str| within(stage.join("node_modules/.bin").join(name), stage);
    fs::write(stage.join("package.json"), json!({"type": "module"}).to_string())?;
    read(within("npm".into(), stage).arg("install").args(QUIETLY).args(NODE_TOOLS))?;
    run(tool("oxlint")
        .arg("--deny-warnings")
        .args(["sdk", "examples", "src/ui/assets"].map(|path| host::root().join(path))))?;
    read(
        within("npm".into(), &stage.join("typescript"))
            .args(["pack", "--loglevel=error", "--pack-destination"])
            .arg(packages),
    )?;
    let tarball = packages.join(format!("pinfold-{}.tgz", env!("CARGO_PKG_VERSION")));
    read(within("npm".into(), stage).arg("install").args(QUIETLY).arg(tarball))?;
    read(tool("openapi-typescript").args(["openapi.json", "--output", "api.ts"]))?;
    let config = json!({"extends": "./typescript/tsconfig.json", "compilerOptions": {"outDir": "dist", "declaration": false}, "include": ["*.ts"]});
    fs::write(stage.join("tsconfig.json"), config.to_string())?;
    run(&mut tool("tsc"))
}
