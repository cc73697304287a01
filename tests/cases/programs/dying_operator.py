"""Runs the operator over and over, and kills it after each change. Prints what it wrote."""

import logging
import os
import select
import signal
import sys
import threading
from contextlib import suppress

from warmstart_operator import cli
from warmstart_operator.kube import client

request, one_write = client.Cluster._request, threading.Lock()


def last_request(self, method, kind, *arguments, **options):
    if method == "get" or kind == "Lease":  # which it renews all the time
        return request(self, method, kind, *arguments, **options)
    with one_write:
        before = None
        with suppress(client.ApiError):  # a patch may also make the object
            before = request(self, "get", kind, *arguments) if method == "patch" else None
        if request(self, method, kind, *arguments, **options) == before:
            return before  # repeating a write that it had not yet recorded changes nothing
        print(method, kind, flush=True)
        return os.kill(os.getpid(), signal.SIGKILL)


client.Cluster._request = last_request
logging.disable(logging.WARNING)
while True:
    if not (child := os.fork()):
        os._exit(cli.main(sys.argv[1:], {}))
    while not os.waitpid(child, os.WNOHANG)[0]:
        if select.select([sys.stdin], [], [], 0.05)[0]:  # the test has closed it
            os.kill(child, signal.SIGKILL)
            sys.exit()
