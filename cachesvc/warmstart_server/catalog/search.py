"""Finding the entry that is most like a launch that missed."""

import threading
from functools import partial

from cachetools import TTLCache, cached

from warmstart_core.formats.key_diff import Inputs
from warmstart_core.formats.manifest import Manifest
from warmstart_core.store.bucket import Bucket
from warmstart_core.store.entries import if_there
from warmstart_core.store.nearest import nearest_key, newest_keys
from warmstart_server.catalog.admin import Admin
from warmstart_server.catalog.surveys import candidates

_INPUTS_BYTES, _INPUTS_SECONDS = 8 << 20, 3600


class Search:
    def __init__(self, bucket: Bucket, admin: Admin) -> None:
        self._bucket, self._admin = bucket, admin
        known: TTLCache[object, Inputs] = TTLCache(
            _INPUTS_BYTES, _INPUTS_SECONDS, getsizeof=lambda inputs: len(str(inputs))
        )
        self._inputs = cached(known, condition=threading.Condition())(self._read_inputs)

    def nearest(self, namespace: str, inputs: Inputs) -> tuple[Manifest, int]:
        if (rows := self._admin.surveys.at_hand(namespace)) is None:
            keys = newest_keys(self._bucket, namespace, partial(self._inputs, namespace))
        else:
            keys = candidates(rows)
        while True:  # neither knows of a quarantine
            launch_key, alike = nearest_key(namespace, inputs, keys)
            if found := if_there(self._admin.store(namespace).lookup, launch_key):
                return found, alike
            del keys[launch_key]

    def _read_inputs(self, namespace: str, launch_key: str, _version: str) -> Inputs:
        return self._admin.store(namespace).named_by(launch_key).inputs
