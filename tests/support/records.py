"""RECORD files, so that made-up packages count as installed. Run this to write the kept ones."""

import hashlib
from base64 import urlsafe_b64encode

from support.paths import PLUGINS, STANDIN

KEPT = [STANDIN / "standin-0.dist-info", PLUGINS / "piecewise/piecewise-0.dist-info"]


def record_of(root):
    def row(path):
        hashed = urlsafe_b64encode(hashlib.sha256(path.read_bytes()).digest()).decode()
        return f"{path.relative_to(root)},sha256={hashed.rstrip('=')},{path.stat().st_size}\n"

    return "".join(map(row, sorted([*root.rglob("*.py"), *root.rglob("*.jinja")])))


def install(root, name, files, entry_points=""):
    for file, text in files.items():
        (root / file).parent.mkdir(parents=True, exist_ok=True)
        (root / file).write_text(text)
    (about := root / f"{name}.dist-info").mkdir()
    (about / "RECORD").write_text(record_of(root))
    (about / "entry_points.txt").write_text(entry_points)
    return about


if __name__ == "__main__":
    for about in KEPT:
        (about / "RECORD").write_text(record_of(about.parent))
