"""Warmstart's image, and stand-ins for the public images that a sealed cluster cannot pull."""

import re
import shutil
import sys
import sysconfig
import uuid
from collections.abc import Callable
from pathlib import Path

from devkit.cluster.image_archive import Files, write_image
from devkit.local import ROOT, TOOLS, CheckError, run

MODEL_PATH = "/models/demo"

_PATH = "/opt/venv/bin:/usr/local/bin:/usr/bin:/bin"
_PYTHON = Path(sys.executable).resolve()
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")).resolve()
_HEADERS = Path(sysconfig.get_path("include")).resolve()
# Not needed to serve a language model on a CPU, or no part of a stock image.
_NOT_IN_A_VLLM_IMAGE = re.compile(
    r"(triton|cv2|opencv|kubernetes|kopf|boto|mypy|.*__mypyc|.*warmstart)[^/]*|torch/test"
)


class Images:
    """Each method builds an image, hands its archive to `load`, and returns its name."""

    def __init__(self, scratch: Path, load: Callable[[Path], None]) -> None:
        self._scratch, self._load = scratch, load
        self._tag = uuid.uuid4().hex[:12]  # a user's cluster may hold an earlier run's images

    def warmstart(self, checkout: Path = ROOT, name: str = "") -> str:
        """From images/Dockerfile, on this machine's Python and the wheels of hack/setup."""
        name, base, built = name or self._name("vllm-warmstart"), *self._archives("base", "built")
        write_image(python_files(), self._name("python"), _PATH, base)
        storage = self._scratch / "buildah"
        buildah = (
            "buildah",
            f"--root={storage}",
            f"--runroot={storage}-run",
            "--storage-driver=vfs",
        )
        try:
            run(
                *buildah,
                "build",
                *offline_build_options(base),
                f"--file={checkout / 'images/Dockerfile'}",
                f"--tag={name}",
                checkout,
            )
            run(*buildah, "push", name, f"docker-archive:{built}:{name}")
        finally:
            run(*buildah, "rmi", "--all", "--force")
        return self._loaded(name, built)

    def vllm(self, model: Path, plugin: Path | None = None) -> str:
        """As a stock image: vLLM, a compiler, and nothing of Warmstart's. It holds the weights."""
        files = python_files()
        files.entrypoint = ["vllm", "serve"]
        if plugin:
            files.add_tree(plugin, Path("/app"), lambda _: True)
            files.variables.append("PYTHONPATH=/app")
        for path in _files_of_packages("g++", "openssl", "libnuma1", "util-linux"):
            files.add(path)
        files.add_tree(_HEADERS, _HEADERS, lambda _: True)
        packages = Path(sysconfig.get_path("purelib"))
        files.add_tree(
            packages,
            Path("/opt/venv") / packages.relative_to(sys.prefix),
            lambda path: not _NOT_IN_A_VLLM_IMAGE.fullmatch(str(path)),
        )
        files.add_tree(model, Path(MODEL_PATH), lambda _: True)
        files.entries |= {
            Path("/opt/venv/pyvenv.cfg"): b"home = /usr/local/bin\n",
            Path("/opt/venv/bin/python3"): "/usr/local/bin/python3",
            Path("/opt/venv/bin/vllm"): b"#!/opt/venv/bin/python3\n"
            b"from vllm.entrypoints.cli.main import main\n"
            b"if __name__ == '__main__':\n    main()\n",
        }
        return self.of("vllm-cpu", files)

    def servers(self) -> str:
        """MinIO and Redis."""
        files = _shell_files()
        for program in ("minio", "redis-server"):
            files.add_program(TOOLS / program)
            files.entries[Path("/usr/local/bin", program)] = str((TOOLS / program).resolve())
        return self.of("servers", files)

    def of(self, name: str, files: Files) -> str:
        (archive,) = self._archives(name)
        write_image(files, self._name(name), _PATH, archive)
        return self._loaded(self._name(name), archive)

    def _name(self, repository: str) -> str:
        return f"localhost/{repository}:{self._tag}"

    def _archives(self, *names: str) -> list[Path]:
        return [self._scratch / f"{name}.tar" for name in names]

    def _loaded(self, name: str, archive: Path) -> str:
        self._load(archive)
        archive.unlink()
        return name


def offline_build_options(base: Path) -> list[str]:
    """For buildah: a base image from an archive, and the wheels of hack/setup."""
    arguments = (f"BASE_IMAGE=docker-archive:{base}", "PIP_NO_INDEX=1", "PIP_FIND_LINKS=/wheels")
    wheels = f"--volume={TOOLS.parent / 'wheels'}:/wheels:ro"
    return ["--isolation=chroot", wheels, *(f"--build-arg={one}" for one in arguments)]


def _shell_files() -> Files:
    files = Files()
    for program in ("sh", "cat", "ls", "mkdir", "rm", "sleep"):
        files.add_program(f"/bin/{program}")
    files.entries[Path("/etc/passwd")] = b"root:x:0:0::/root:/bin/sh\n"
    files.entries[Path("/etc/group")] = b"root:x:0:\n"
    return files


def python_files() -> Files:
    files = _shell_files()
    files.add_program(_PYTHON)
    files.add_tree(
        _STANDARD_LIBRARY,
        _STANDARD_LIBRARY,
        lambda path: (
            not re.fullmatch(r"test|idlelib|site-packages|config-.*|.*\.opt-.\.pyc", str(path))
        ),
    )
    for extension in _STANDARD_LIBRARY.glob("lib-dynload/*.so"):
        files.add_program(extension)
    for wheel in Path(sysconfig.get_config_var("WHEEL_PKG_DIR") or "/nowhere").glob("*.whl"):
        files.add(wheel)  # where Debian's Python keeps pip
    # Wheels may take these from any Linux.
    libraries = run(shutil.which("ldconfig") or "/sbin/ldconfig", "-p")
    for library in re.findall(
        r"\slib(?:stdc\+\+|gcc_s|pthread|dl|rt|util)\.so.* => (.*)", libraries
    ):
        files.add_program(library)
    # As in the public images, Python's prefix is /usr/local.
    files.entries[Path("/usr/local/bin/python3")] = _PYTHON
    for kind, folder in {"lib": _STANDARD_LIBRARY, "include": _HEADERS}.items():
        if (place := Path("/usr/local", kind, folder.name)) != folder:
            files.entries[place] = str(folder)
    return files


def _files_of_packages(*names: str) -> list[str]:
    """The files of these Debian packages and of all that they depend on, less documentation."""
    if not shutil.which("dpkg-query"):
        raise CheckError("the stand-in for vLLM's image can be made only on Debian or Ubuntu")
    listing = run("dpkg-query", "-Wf", "${db:Status-Status} ${Package} ${Depends} ${Pre-Depends}\n")
    rows = (re.findall(r"[\w+.-]+", re.sub(r"\(.*?\)", "", line)) for line in listing.splitlines())
    needs = {row[1]: row[2:] for row in rows if row[0] == "installed"}
    found: set[str] = set()
    pending = list(names)
    while pending:
        if (name := pending.pop()) in needs and name not in found:
            found.add(name)
            pending += needs[name]
    paths = run("dpkg-query", "-L", *found).splitlines()
    return [path for path in paths if path.startswith("/") and not path.startswith("/usr/share/")]
