import json
import os
import re
import shutil
import subprocess

import pytest
import yaml

from devkit.cluster.image_archive import write_image
from devkit.cluster.images import offline_build_options, python_files
from devkit.local import run
from support.chart import render
from support.needs import need_programs
from support.paths import ROOT
from warmstart_agent import __version__


@pytest.mark.parametrize("words", [[], ["https://r.example"], ["a|b"], ["r.example", "--psuh"]])
def test_a_mistake_gets_one_line_and_builds_nothing(words, tmp_path):
    variables = os.environ | {"OUT": str(tmp_path / "out")}
    done = subprocess.run([ROOT / "hack/release", *words], capture_output=True, env=variables)
    assert (done.returncode, done.stderr.count(b"\n"), list(tmp_path.iterdir())) == (2, 1, [])


def image_of(out):
    cache = render(chart=out / f"warmstart-{__version__}.tgz")["Deployment", "warmstart-cache"]
    return cache["spec"]["template"]["spec"]["containers"][0]["image"]


def test_the_chart_needs_no_python_and_names_an_image_that_cannot_be_stale(repository, tmp_path):
    need_programs("helm")
    shutil.copytree(repository, checkout := tmp_path / "checkout", symlinks=True)
    variables = os.environ | {"OUT": str(tmp_path / "out"), "PYTHON": "false", "BUILDER": "true"}

    def release():
        assert "wheel  none" in run(checkout / "hack/release", "localhost/team", env=variables)
        return image_of(tmp_path / "out")

    first, again = release(), release()
    (checkout / "operator/warmstart_operator/cli.py").write_text("")
    assert first == again != release()
    assert first.startswith(f"localhost/team/vllm-warmstart:{__version__}-")
    assert [path.suffix for path in (tmp_path / "out").iterdir()] == [".tgz"]


def test_the_version_is_the_same_everywhere_and_heads_the_changelog():
    chart = yaml.safe_load((ROOT / "charts/warmstart/Chart.yaml").read_text())
    newest = re.search(r"(?m)^## (.*)", (ROOT / "CHANGELOG.md").read_text())[1]
    assert {chart["version"], chart["appVersion"], newest} == {__version__}


@pytest.mark.full
def test_one_command_builds_the_wheel_the_image_and_the_chart(repository, tmp_path, monkeypatch):
    need_programs("buildah", "helm")
    storage = f'[storage]\ndriver="vfs"\ngraphroot="{tmp_path}/g"\nrunroot="{tmp_path}/r"\n'
    (tmp_path / "storage.conf").write_text(storage)
    monkeypatch.setenv("CONTAINERS_STORAGE_CONF", str(tmp_path / "storage.conf"))
    monkeypatch.setenv("BUILDER", "buildah")
    monkeypatch.setenv("OUT", str(out := tmp_path / "out"))
    write_image(python_files(), "localhost/python:1", "/usr/local/bin:/bin", tmp_path / "base.tar")
    options = offline_build_options(tmp_path / "base.tar")
    run(repository / "hack/release", "localhost/team", "--", *options)

    image = image_of(out)
    assert (out / f"vllm_warmstart-{__version__}-py3-none-any.whl").is_file()
    assert json.loads(run("buildah", "inspect", image))["OCIv1"]["config"]["User"] == "65532:65532"
    container = run("buildah", "from", image).strip()
    said = run("buildah", "run", "--isolation=chroot", container, "warmstart", "--version")
    assert said == f"warmstart {__version__}\n"
    run("buildah", "rm", container)
    run("buildah", "rmi", "--all", "--force")
