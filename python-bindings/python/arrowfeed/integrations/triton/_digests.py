"""Digests of an exported folder's files, by which a later export knows that nobody has edited them.

They are comments at the end of config.pbtxt, so that they go wherever the model is copied.
"""

import hashlib
import re
from pathlib import Path

CONFIG = "config.pbtxt"
_LINE = re.compile(rb"^# sha256 ([0-9a-f]{64}) (\S+)\n", re.MULTILINE)


def append(folder: Path) -> None:
    """Records the files that were just exported to `folder`."""
    lines = [f"# sha256 {_digest(folder, name)} {name}\n" for name in _files(folder)]
    with (folder / CONFIG).open("ab") as config:
        config.write("".join(lines).encode())


def first_change(folder: Path) -> str | None:
    """Describes a file in `folder` that is not as an export left it, if there is one."""
    recorded = {
        name.decode(errors="replace"): digest.decode() for digest, name in _LINE.findall(_read(folder / CONFIG))
    }
    if not recorded:
        return f"{CONFIG}, which has no digests to show that it is unedited"
    for name in _files(folder):
        if name not in recorded:
            return f"{name}, which was not exported"
        if (folder / name).is_symlink() or _digest(folder, name) != recorded[name]:
            return f"{name}, which was edited after the export"
    return None


def _files(folder: Path) -> list[str]:
    paths = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    # The server's interpreter leaves bytecode there.
    kept = (path for path in paths if (path.parent.name, path.suffix) != ("__pycache__", ".pyc"))
    return sorted(path.relative_to(folder).as_posix() for path in kept)


def _digest(folder: Path, name: str) -> str:
    content = _read(folder / name)
    return hashlib.sha256(_LINE.sub(b"", content) if name == CONFIG else content).hexdigest()


def _read(path: Path) -> bytes:
    # Git may change the line ends, which is no edit.
    return path.read_bytes().replace(b"\r\n", b"\n")
