"""Check that the pins and each extra can be installed beside the published, CUDA build of torch.

A machine that has a CPU build at hand never meets that build's requirements, so installing there
proves nothing. This reads only the packages' metadata. The arguments are installed with the pins.
"""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

PLATFORMS = ("x86_64-manylinux_2_28", "aarch64-manylinux_2_28")
PYTHON_VERSIONS = ("3.11", "3.13")


def problem(requirements: list[str], platform: str, python: str) -> str | None:
    """Why `requirements` cannot be installed together there, if they cannot."""
    command = [sys.executable, "-m", "uv", "pip", "compile", "-", "--quiet", "--no-config"]
    command += ["--python-platform", platform, "--python-version", python]
    done = subprocess.run(command, input="\n".join(requirements), capture_output=True, text=True)
    if done.returncode:
        return done.stderr
    (torch,) = (line for line in done.stdout.splitlines() if line.startswith("torch=="))
    return f"{torch} is not the published build." if "+" in torch else None


def main() -> int:
    os.chdir(Path(__file__).parents[1])
    project = tomllib.loads(Path("pyproject.toml").read_text("utf-8"))["project"]
    extras = list(project["optional-dependencies"])
    installs = {"the pins": ["-r requirements.txt", *sys.argv[1:]]}
    installs |= {f".[{chosen}]": [f"-e .[{chosen}]"] for chosen in [*extras, ",".join(extras)]}
    failed = False
    for name, requirements in installs.items():
        problems = [
            f"  Python {python} on {platform}: {found}"
            for platform in PLATFORMS
            for python in PYTHON_VERSIONS
            if (found := problem(requirements, platform, python))
        ]
        print(f"{name}: {'conflict' if problems else 'ok'}", *problems, sep="\n", flush=True)
        failed |= bool(problems)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
