import json
import os
import subprocess
import sys
from dataclasses import dataclass
from unittest.mock import patch

from support.models import python_path
from support.paths import MODELS, PLUGINS
from warmstart_agent.engine import internals
from warmstart_agent.engine.answers import Answers
from warmstart_agent.key import LaunchKey
from warmstart_agent.key.software import Installation
from warmstart_agent.transfer.pack import pack
from warmstart_agent.transfer.restore import restore
from warmstart_agent.workspace import Workspace
from warmstart_agent.workspace.journal import ByContent, GraphDone, Unsupported
from warmstart_core.store.entries import BucketStore
from warmstart_core.store.folder import Folder
from warmstart_core.util.files import write_json

KEY = LaunchKey({"version": 1, "hardware": {}, "software": {}, "variables": {}})
# With no model, vLLM would turn on a pass that only its CUDA build has.
CONFIG = {"splitting_ops": ["aten::mm"], "pass_config": {"fuse_rope_kvcache_cat_mla": False}}
# The tensors are the CPU's under a CUDA build too, so the numbers are real.
ON_CUDA = {"splitting_ops": ["aten::mm"], "cudagraph_mode": "NONE"}


@dataclass
class Start:
    right: dict
    graphs: dict
    workspace: Workspace

    @property
    def wrong(self):
        return [path for path, right in self.right.items() if not right]

    @property
    def compiled(self):
        return {p: g.message for p, g in self.graphs.items() if g.was_compiled}


class Blocks:
    """Starts of run_blocks.py that share a store, each in a new process on an empty disk."""

    def __init__(self, folder, piecewise, variables, python=sys.executable):
        self.python, self.config = python, CONFIG if python == sys.executable else ON_CUDA
        self.folder, self.variables, self.count = folder, variables, 0
        self.store = BucketStore(Folder(folder / "store"), "default")
        self.path = [MODELS, *([PLUGINS / "piecewise"] if piecewise else [])]

    def start(
        self,
        variant=0,
        cases=(),
        config=None,
        variables=None,
        tamper=None,
        launch=None,
        folder=MODELS,
    ):
        self.count += 1
        workspace = Workspace(self.folder / f"start-{self.count}")
        workspace.slot.mkdir()
        workspace.reset()
        restore(self.store, KEY.digest, workspace, timeout=60)
        if tamper:
            tamper(workspace)
        given = python_path(*self.path) | self.variables
        with patch.dict(os.environ, given):
            found = Installation.of(self.python)
        launch = KEY.environment() | (launch or {})
        write_json(workspace.launch, {"prefix": found.prefix, "launch": launch})
        if why := internals.why_by_content(found.source):
            workspace.journal.record(ByContent(why))
            given |= internals.variables_by_content(os.environ, found.source)
        base = {
            **os.environ,
            "PYTHONHASHSEED": str(self.count),
            **given,
            **(variables or {}),
        }
        output = workspace.slot / "right.json"
        config = json.dumps(self.config | (config or {}))
        command = [self.python, folder / "run_blocks.py", output, str(variant), config, *cases]
        subprocess.run(command, env=workspace.hooked(base), check=True, timeout=900)
        assert not workspace.journal.events(Unsupported)
        graphs = {graph.prefix: graph for graph in workspace.journal.events(GraphDone)}
        return Start(json.loads(output.read_text()), graphs, workspace)

    def publish(self, start):
        pack(start.workspace, KEY, "default", Answers()).publish(self.store, timeout=60)
        start.workspace.reset()
        return start
