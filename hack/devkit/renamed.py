"""A vLLM of the future, which has renamed one of its private names."""

from pathlib import Path

from warmstart_agent.key.software import Installation

NEEDED_FOR_SIGNATURES = ("compilation/decorators.py", "_try_load_aot_compiled_fn")


def with_renamed(python: str, folder: Path, file: str, name: str) -> Path:
    """Fills a folder for PYTHONPATH with links to that Python's vLLM, but for that file."""
    real = Installation.of(python).roots["vllm"] / "vllm"
    for inside in reversed(Path(file).parents):
        (folder / "vllm" / inside).unlink(missing_ok=True)
        (folder / "vllm" / inside).mkdir(parents=True)
        for path in (real / inside).iterdir():
            if path.name != "__pycache__":
                (folder / "vllm" / inside / path.name).symlink_to(path)
    (folder / "vllm" / file).unlink()
    (folder / "vllm" / file).write_text((real / file).read_text().replace(name, "renamed"))
    return folder
