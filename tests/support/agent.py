import json
import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from devkit.local import free_port, running, wait_for
from support.entries import quarantined_in
from support.paths import STANDIN, STANDIN_PYTHON, WARMSTART
from warmstart_agent.commands.install import bundle
from warmstart_agent.engine.client import Endpoint, RequestError
from warmstart_agent.engine.command import parse_serve_command
from warmstart_agent.workspace import Workspace


class Agent:
    """The real `warmstart` command and hook around the stand-in for vLLM."""

    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.store, self.report_file = folder / "store", folder / "report.json"
        self.program = [WARMSTART]
        self.wrapper = []  # words before the command
        self.launch = lambda words: ["vllm", "serve", *words]
        self.variables = {
            "PATH": f"{STANDIN / 'bin'}:{STANDIN_PYTHON.parent}:{os.environ['PATH']}",
            "PYTHONPATH": str(STANDIN),
            "HOME": str(folder),  # a start borrows the kernels that are there
            "USER": folder.name,  # and those in /tmp under this name
            "LOGNAME": folder.name,
            "XDG_CACHE_HOME": str(folder / "home"),
            "WARMSTART_CACHE": str(self.store),
            "WARMSTART_REPORT": str(self.report_file),
            "STANDIN_MISHAPS": str(folder / "mishaps"),
            "STANDIN_STARTS": str(folder / "starts"),
        }

    def replica(self, name):
        """With the same cache, and its own port, report and log."""
        (self.folder / name).mkdir()
        other = Agent(self.folder / name)
        other.store = self.store
        shared = ("WARMSTART_CACHE", "WARMSTART_NAMESPACE")
        other.variables |= {name: self.variables[name] for name in shared if name in self.variables}
        return other

    def label(self):
        """As in a labelled pod. PYTHONPATH stands in for the mount."""
        self.mounted, self.program = mount_agent(self.folder / "python3.zip"), []
        self.variables["PYTHONPATH"] = f"{self.mounted}:{self.variables['PYTHONPATH']}"
        self.variables |= {"WARMSTART_INJECT": "run", "WARMSTART_POD_DIR": str(self.folder)}

    def befall(self, *mishaps):
        """One for each of the stand-in's next starts."""
        (self.folder / "mishaps").write_text("\n".join(mishaps))

    def command(self, name, arguments=(), model="m"):
        address = ["--host=127.0.0.1", f"--port={self.port}"]
        ours = [*self.program, name, "--"] if self.program else []
        return [*ours, *self.launch([model, *address, *arguments])]

    def in_shell(self, script):
        """The script gets the arguments of `vllm serve`."""
        self.launch = lambda words: ["bash", "-c", script, "-", *words]

    def environment(self, variables):
        return {**os.environ, **self.variables, **variables}

    def finish(self, name, *arguments, **variables):
        command, environment = self.command(name, arguments), self.environment(variables)
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)

    def ask(self, *arguments, given=None, **variables):
        """Runs one of the commands that start no vLLM."""
        options = {"env": self.environment(variables), "capture_output": True, "text": True}
        return subprocess.run(
            [WARMSTART, *map(str, arguments)], input=given, timeout=120, **options
        )

    def install(self, package, version):
        """Makes the stand-in's Python seem to have it."""
        site = self.folder / "site"
        for old in site.glob(f"{package}-*"):
            old.rmdir()
        (site / f"{package}-{version}.dist-info").mkdir(parents=True)
        self.variables["PYTHONPATH"] = f"{site}:{STANDIN}"

    @contextmanager
    def running(self, *arguments, name="run", model="m", **variables):
        self.report_file.unlink(missing_ok=True)
        (self.folder / "log").unlink(missing_ok=True)
        command = [*self.wrapper, *self.command(name, arguments, model)]
        with running(command, self.folder / "log", env=self.environment(variables)) as process:
            self.pid = process.pid
            yield process

    @contextmanager
    def serving(self, *arguments, **options):
        with self.running(*arguments, **options) as process:
            wait_for("the report", lambda: self.report_file.exists() or process.poll(), 30, 0.02)
            assert self.report_file.exists(), self.log
            yield process

    def serve(self, *arguments, until="ready in", **options):
        with self.serving(*arguments, **options):
            self.wait_for(until)
        return self.report

    def wait_for(self, text):
        wait_for(f"{text!r} in the log", lambda: text in self.log, 30, 0.02)

    def tokens(self, **more):
        command = parse_serve_command(["vllm", "serve", "m", f"--port={self.port}"])
        answer = Endpoint(command, is_agents=False).request(
            "/v1/completions", {"max_tokens": 2, **more}
        )
        return answer["choices"][0]["token_ids"]

    def fill(self, *arguments, **options):
        return self.serve(*arguments, until="warmstart: published", **options)

    @property
    def log(self):
        return (self.folder / "log").read_text()

    @property
    def report(self):
        return json.loads(self.report_file.read_text())

    @property
    def manifests(self):
        paths = sorted(self.store.glob("v1/*/entries/*/manifest.json"), key=os.path.getmtime)
        return [json.loads(path.read_text()) for path in paths]

    @property
    def quarantined(self):
        return quarantined_in(self.store)

    @property
    def workspace(self):
        return Workspace(next(self.folder.glob("home/warmstart/work/*/warmstart-0")))

    def take_starts(self):
        starts = self.folder / "starts"
        lines = starts.read_text().splitlines() if starts.exists() else []
        starts.unlink(missing_ok=True)
        return [json.loads(line) for line in lines]


def mount_agent(folder):
    folder.mkdir(parents=True)
    for name, content in bundle().items():
        (folder / name).write_bytes(content)
    return folder


@contextmanager
def impatient_client(ask):
    """Asks without pause from before the server is up. Gives the list of its answers."""
    answers, stop = [], threading.Event()

    def keep_asking():
        while not stop.wait(0.02):
            with suppress(RequestError):
                answers.append(ask())

    with ThreadPoolExecutor() as other:
        asking = other.submit(keep_asking)
        try:
            yield answers
        finally:
            stop.set()
        asking.result()


def with_startup_code(agent, folder, code):
    """Runs `code` in the stand-in, once the restore has ended."""
    (folder / "vllm").mkdir(parents=True, exist_ok=True)
    standin = agent.variables["PYTHONPATH"]
    (folder / "vllm/__init__.py").write_text(
        f"__path__.append({standin + '/vllm'!r})\nimport vllm.plugins, os, pathlib\n"
        f"vllm.plugins.load_general_plugins()\n{code}"
    )
    return {"PYTHONPATH": str(folder)}
