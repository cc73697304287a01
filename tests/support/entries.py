from warmstart_agent.answers import Answers
from warmstart_agent.key import LaunchKey
from warmstart_agent.publish import pack
from warmstart_agent.workspace import Workspace

KEY = LaunchKey({"model": "example"})


def empty_workspace(folder):
    folder.mkdir(parents=True)
    workspace = Workspace(folder)
    workspace.reset()
    return workspace


def workspace_with(folder, files):
    workspace = empty_workspace(folder)
    for name, content in files.items():
        (workspace.root / name).parent.mkdir(parents=True, exist_ok=True)
        (workspace.root / name).write_bytes(content)
    return workspace


def draft_of(folder, files, key=KEY, namespace="default"):
    return pack(workspace_with(folder, files), key, namespace, Answers())


def files_in(workspace):
    paths = (path for path in workspace.root.rglob("*") if path.is_file())
    return {str(path.relative_to(workspace.root)): path.read_bytes() for path in paths}
