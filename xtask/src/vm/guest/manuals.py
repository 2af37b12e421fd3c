"""What the package installs for people to read, and for their shells and editors."""

import gzip
import json
from pathlib import Path

from machine import same, sh

COMPLETIONS = {
    "bash": "/usr/share/bash-completion/completions/pinfold",
    "zsh": "/usr/share/zsh/vendor-completions/_pinfold",
    "fish": "/usr/share/fish/vendor_completions.d/pinfold.fish",
}


def check_the_manuals_completions_and_schema_are_installed() -> None:
    sh("pinfold man /tmp/pages")
    pages = {page.name: page.read_bytes() for page in Path("/tmp/pages").iterdir()}
    assert "pinfold-run.1" in pages, list(pages)
    for name, text in pages.items():
        assert gzip.decompress(Path(f"/usr/share/man/man1/{name}.gz").read_bytes()) == text, name
    for shell, script in COMPLETIONS.items():
        assert sh(f"cat {script}", "alice").stdout == sh(f"pinfold completions {shell}").stdout, shell
    for name in ("api", "operations", "policy", "security"):
        same(sh(f"head -c 2 /usr/share/doc/pinfold/{name}.md", "alice").stdout, "#")
    schema = json.loads(sh("cat /usr/share/pinfold/policy.schema.json", "alice").stdout)
    assert "network" in schema["properties"], schema
