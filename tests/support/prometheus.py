"""A real Prometheus, and the dashboard's queries."""

import json
import re
import subprocess
import sys
from contextlib import contextmanager
from urllib.parse import urlencode

from devkit.cluster.kube import CHART
from devkit.local import CheckError, free_port, run, wait_for
from support.needs import need_programs

ALERTS, DASHBOARD = CHART / "files/alerts.yaml", CHART / "files/dashboard.json"
_FETCH = """import sys, urllib.request as r
print(r.build_opener(r.ProxyHandler({})).open(sys.argv[1]).read().decode())"""
_VARIABLES = {"__range": "1h", "window": "1h", "namespace": ".*", "resource": ".*"}


def panel_queries():
    return [
        (panel["title"], re.sub(r"\$(\w+)", lambda name: _VARIABLES[name[1]], target["expr"]))
        for panel in json.loads(DASHBOARD.read_text())["panels"]
        for target in panel["targets"]
    ]


class Prometheus:
    def __init__(self, url, enter):
        self._url, self._enter = url, enter

    def query(self, expression):
        """Each series' labels and value. NaN is no data."""
        url = f"{self._url}/api/v1/query?{urlencode({'query': expression})}"
        found = json.loads(run(*self._enter, sys.executable, "-Sc", _FETCH, url))
        series = found["data"]["result"]
        return [(s["metric"], float(s["value"][1])) for s in series if s["value"][1] != "NaN"]

    def value(self, expression):
        return sum(value for _, value in self.query(expression))

    def has_scraped(self, count):
        try:
            return self.value("up") == count
        except CheckError:
            return False


@contextmanager
def scraping(folder, targets, enter=()):
    """Once it has a first sample of each target."""
    need_programs("prometheus")
    job = {"job_name": "warmstart", "static_configs": [{"targets": targets}]}
    config = {"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}
    (folder / "prometheus.json").write_text(json.dumps(config | {"rule_files": [str(ALERTS)]}))
    address = f"127.0.0.1:{free_port()}"
    options = [f"--config.file={folder}/prometheus.json", f"--storage.tsdb.path={folder}/data"]
    # It ends with its standard input, since a signal does not pass through `enter`.
    script = 'prometheus "$@" & read -r _; kill $!; wait'
    command = [*enter, "sh", "-c", script, "sh", *options, f"--web.listen-address={address}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE):
        server = Prometheus(f"http://{address}", enter)
        wait_for("the first scrapes", lambda: server.has_scraped(len(targets)), 120, 0.5)
        yield server
