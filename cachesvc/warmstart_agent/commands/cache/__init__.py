"""`warmstart cache`: its options, and how results and errors come out."""

import json
from argparse import Namespace

from warmstart_agent.commands.cache import subcommands
from warmstart_agent.commands.options import add_cache_options
from warmstart_core.admin import Admin
from warmstart_core.admin.admins import BucketAdmin, ServiceAdmin
from warmstart_core.flags import Parser, duration, namespace, path, size
from warmstart_core.store.address import locate
from warmstart_core.store.http import HttpClient
from warmstart_core.util.errors import CacheError, CommandError
from warmstart_core.util.log import progress
from warmstart_core.util.text import table

COMMANDS = {
    "ls": (subcommands.ls, "List entries, the last used first.", "--namespace team-a"),
    "show": (subcommands.show_entry, "Describe an entry.", "3f9c21"),
    "rm": (subcommands.rm, "Remove entries at once, pinned or not.", "3f9c21 --dry-run"),
    "gc": (subcommands.gc, "Remove what is old, over the size or abandoned.", "--max-size 20Gi"),
    "verify": (subcommands.verify, "Read entries whole; exit with 1 if one is damaged.", "--json"),
    "audit": (subcommands.audit, "List the entries that may hold a secret.", "--json"),
    "export": (subcommands.export, "Write entries, by default the current, to a file.", "all.tar"),
    "import": (subcommands.bring_in, "Publish the entries of an exported file.", "all.tar"),
}
_IDS: dict[str, int | str] = {"show": 1, "rm": "+", "verify": "*", "audit": "*", "export": "*"}


def main(arguments: list[str]) -> int:
    name = arguments[0] if arguments else ""
    if name in ("-h", "--help"):
        print("usage: warmstart cache COMMAND [--help] ...\n")
        print(table(("", known, summary) for known, (_, summary, _) in COMMANDS.items()))
        print("\nexample:\n  warmstart cache ls --cache https://cache.example:8470 --token-file t")
        return 0
    if name not in COMMANDS:
        problem = f"unknown command {name!r}" if name else "no command"
        raise CommandError(f"{problem}: choose one of {', '.join(COMMANDS)}")
    options = _parser(name).parse_intermixed_args(arguments[1:])
    try:
        with progress() as show:
            show("reading the cache")
            result = COMMANDS[name][0](_admin(options, may_be_new=name == "import"), options, show)
    except CacheError as error:
        raise CommandError(f"{error} ({error.reason})", subcommands.FAILED) from None
    print(json.dumps(result.document, indent=2) if options.json else result.text)
    return result.code


def _parser(name: str) -> Parser:
    _, summary, example = COMMANDS[name]
    parser = Parser(f"cache {name}", f"{summary}\n\nexample:\n  warmstart cache {name} {example}")
    if name in ("export", "import"):
        parser.add_argument("file", metavar="FILE", type=path)
    if name in _IDS:
        parser.add_argument("ids", metavar="ID", nargs=_IDS[name], help="an id, or its beginning")
    add_cache_options(parser)
    if name == "import":
        parser.option("--to-namespace", "NAME", "put every entry there", type=namespace)
    elif name == "gc":
        parser.option("--max-age", "TIME", "remove what was not used for this long", type=duration)
        parser.option("--max-size", "SIZE", "cut compiled entries to this, by last use", type=size)
        parser.option("--weights-max-size", "SIZE", "the same for weights", type=size)
        parser.option("--grace", "TIME", "keep whatever was used this lately", type=duration)
        parser.switch("--sign-again", "sign all that an older key signed with the newest key")
    if name != "import":
        parser.option("--namespace", "NAME", "only this one; by default, all", type=namespace)
    if name in ("rm", "gc"):
        parser.switch("--dry-run", "say what would be removed, and remove nothing")
    parser.switch("--json", "print JSON")
    return parser


def _admin(options: Namespace, may_be_new: bool) -> Admin:
    place = locate(options.cache, options.token_file, options.ca_file)
    if isinstance(place, HttpClient):
        return ServiceAdmin(place)
    if not may_be_new and not place.root.is_dir():
        raise CommandError(f"there is no cache in {place.root}: name one with --cache")
    return BucketAdmin(place)
