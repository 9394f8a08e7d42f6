"""Builds the wheels for Linux and macOS on any Linux, with the compiler of the ziglang package."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import ziglang

ROOT = Path(__file__).parents[1]


class Target(NamedTuple):
    triple: str
    system: str
    processor: str
    tag: str


# The oldest glibc and macOS are those of TensorFlow's own wheels.
TARGETS = {
    "x86_64": Target("x86_64-linux-gnu.2.27", "Linux", "x86_64", "manylinux_2_27_x86_64"),
    "aarch64": Target("aarch64-linux-gnu.2.27", "Linux", "aarch64", "manylinux_2_27_aarch64"),
    "macos": Target("aarch64-macos.12.0", "Darwin", "arm64", "macosx_12_0_arm64"),
}


def build(target: Target, destination: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        compiler = Path(folder, "cc")
        compiler.write_text(f'#!/bin/sh\nexec "$ZIG" cc -target {target.triple} -g0 "$@"\n')
        compiler.chmod(0o700)
        definitions = {
            "CMAKE_C_COMPILER": compiler,
            "CMAKE_SYSTEM_NAME": target.system,
            "CMAKE_SYSTEM_PROCESSOR": target.processor,
            "CMAKE_TRY_COMPILE_TARGET_TYPE": "STATIC_LIBRARY",
            "CMAKE_INSTALL_NAME_TOOL": "true",
            "CMAKE_LINK_DEPENDS_USE_LINKER": "OFF",
        }
        settings = [f"-Ccmake.define.{name}={value}" for name, value in definitions.items()]
        settings += ["-Cinstall.strip=false", f"-Cwheel.tags=py3-none-{target.tag}"]
        command = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", *settings]
        environment = os.environ | {"ZIG": str(Path(ziglang.__file__).with_name("zig"))}
        subprocess.run([*command, "--wheel-dir", destination, ROOT], env=environment, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"some of {', '.join(TARGETS)}; by default all")
    parser.add_argument("--into", type=Path, default=ROOT / "dist")
    options = parser.parse_args()
    for name in options.targets or TARGETS:
        build(TARGETS[name], options.into)


if __name__ == "__main__":
    main()
