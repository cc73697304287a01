"""Asks a URL ten times a second until the end of its input, and prints each result."""

import select
import sys
import urllib.request

direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
while not select.select([sys.stdin], [], [], 0.1)[0]:
    try:
        print(direct.open(sys.argv[1], timeout=1).status, flush=True)
    except OSError as error:
        print(error, flush=True)
