"""From the latest release to this checkout, as the manual says, with the old image on the nodes."""

import os
import re

import pytest

from devkit.local import run
from support.paths import ROOT
from support.release import LATEST_RELEASE, released
from support.team import until
from warmstart_agent import __version__

pytestmark = pytest.mark.full


def chart_of(checkout, out, images):
    """hack/release names the image, which is then built offline and loaded."""
    variables = os.environ | {"OUT": str(out), "PYTHON": "false", "BUILDER": "true"}
    said = run(checkout / "hack/release", "localhost/team", env=variables)
    image = images.warmstart(checkout, re.search(r"(?m)^image +(\S+)", said)[1])
    return re.search(r"(?m)^chart +(\S+)", said)[1], image


def test_an_upgrade_runs_the_new_image_restarts_no_pod_and_keeps_the_entries(
    installation, team, tmp_path
):
    cluster, images = installation.cluster, installation.images
    old_chart, old_image = chart_of(released(tmp_path / "old", LATEST_RELEASE), tmp_path, images)
    new_chart, new_image = chart_of(ROOT, tmp_path, images)
    upgrade = ("upgrade", "warmstart", "-nwarmstart", "--wait")
    try:
        cluster.helm(
            *upgrade, old_chart, "--reset-values", f"--set=vllmImage={installation.standin}"
        )
        pods = team.serve()
        assert team.resource["status"]["images"]["agent"] == old_image

        cluster.kubectl("apply", "-f", ROOT / "crds")
        cluster.helm(*upgrade, new_chart, "--reset-then-reuse-values")
        # Its operator knows of no lease, and reconciles until it has gone.
        until(
            "the old pods to go",
            lambda: old_image not in str(cluster.find("warmstart", "pods", "")),
        )
        said = cluster.kubectl(
            "exec", "-nwarmstart", "deployment/warmstart-cache", "--", "warmstart", "--version"
        )
        assert said == f"warmstart {__version__}\n"
        team.patch(replicas=2)
        team.wait("Ready", "Available")
        assert (pods < team.names("pods", "serve"), team.jobs_made()) == (True, 1)

        team.kubectl("annotate", "vd", team.name, "warmstart.dev/retry=1")
        until("a second Job", lambda: team.jobs_made() == 2)
        team.wait("Prewarmed", "Published")
        (job,) = team.names("jobs", "prewarm")
        assert "is there already" in team.kubectl("logs", f"job/{job}")
        assert team.resource["status"]["images"]["agent"] == new_image
    finally:
        installation.install()
