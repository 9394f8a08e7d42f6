"""Holds each symbol that our wheel for macOS looks up against TensorFlow's."""

import argparse
import re
import sys
import tempfile
import zipfile
from pathlib import Path

import lief

# These two libraries are opened, and a lookup also searches those that they load.
OPENED = re.compile(r"tensorflow/libtensorflow_framework\.|tensorflow/python/_pywrap_tfe\.so$")
# core/tf/api.h: not every wheel exports these, and we can do without.
OPTIONAL = re.compile("TF_.*Variable")
# core/tf/variable.c puts these together around Abseil's namespace.
ABSEIL = [
    r"_ZN4absl\w*5Mutex(10ReaderLock|11lock_shared)Ev",
    r"_ZN4absl\w*5Mutex(12ReaderUnlock|13unlock_shared)Ev",
    r"_ZN4absl\w*5Mutex4[Ll]ockEv",
    r"_ZN4absl\w*5Mutex6[Uu]nlockEv",
    r"_ZN10tensorflow26TF_TensorFromTensorShallowERKNS_6TensorEPN4absl\w*6StatusE",
]


def wanted(wheel: Path) -> list[str]:
    """As patterns. The names that we look up are strings in our library."""
    library = zipfile.ZipFile(wheel).read("stepfuse/libstepfuse.so")
    names = {it.decode() for it in re.findall(rb"(?<=\0)(?:TFE?_|_Z)\w{4,}(?=\0)", library)}
    return sorted(it for it in names if not (OPTIONAL.match(it) or it.endswith("EPN"))) + ABSEIL


def exported(wheel: Path) -> set[str]:
    archive, names = zipfile.ZipFile(wheel), set()
    by_name = {Path(name).name: name for name in archive.namelist()}
    pending = [*filter(OPENED.match, archive.namelist())]
    seen = set()
    while pending:
        if (member := pending.pop()) in seen:
            continue
        seen.add(member)
        with tempfile.TemporaryDirectory() as folder:
            binary = lief.parse(archive.extract(member, folder))
        names.update(symbol.name.removeprefix("_") for symbol in binary.exported_symbols)
        loaded = (Path(it.name).name for it in binary.libraries)
        pending += [by_name[name] for name in loaded if name in by_name]
    return names


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ours", type=Path)
    parser.add_argument("tensorflows", type=Path)
    options = parser.parse_args()
    patterns, names = wanted(options.ours), "\n".join(exported(options.tensorflows))
    missing = [it for it in patterns if not re.search(f"(?m)^{it}$", names)]
    print(
        f"{options.tensorflows.name} has {len(patterns) - len(missing)} of {len(patterns)}",
        *missing,
    )
    return int(bool(missing) or len(patterns) == len(ABSEIL))


if __name__ == "__main__":
    sys.exit(main())
