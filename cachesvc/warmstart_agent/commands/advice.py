"""What each reason means, and what to do. The manual's table is made from this one."""

from warmstart_core.util.errors import Reason

_REPLACED = "Nothing: the next publish replaces it."
_ADDED = "Nothing: this start adds it, unless the cache mode is ReadOnly."
_ALIKE = "Make the starts alike, or let the entry keep both variants."

ADVICE: dict[str, tuple[str, str]] = {
    Reason.RESTORED: ("Every graph and kernel came from the cache.", "Nothing."),
    Reason.NO_ENTRY: (
        "Nothing is stored for this launch key or these graphs.",
        "Prewarm with the same image, arguments and hardware, or undo the difference.",
    ),
    Reason.CACHE_UNAVAILABLE: (
        "The folder or the service failed, or took too long.",
        "Check the address, the CA and any network policy, and read the service's log.",
    ),
    Reason.ACCESS_DENIED: (
        "The service refused the token, or there is none.",
        "Give --token-file a token for this --namespace, with the role that is needed.",
    ),
    Reason.LIMIT_EXCEEDED: (
        "The entry is past one of the service's limits.",
        "Raise the limit that the message names.",
    ),
    Reason.UNTRUSTED: (
        "The manifest's signature is missing or wrong, or a stranger may have written it.",
        "Find out who wrote to the store, or where the signing key went. A publish replaces it.",
    ),
    Reason.UNVERIFIED: (
        "No prewarm has verified the entry, and this start has other weights or is a prewarm.",
        "Nothing: this start compiles, and records its answer. A verified entry fits any weights.",
    ),
    Reason.CORRUPT_ENTRY: ("A manifest or a blob is missing or damaged.", _REPLACED),
    Reason.NEWER_FORMAT: ("A later Warmstart wrote the entry.", "Upgrade Warmstart."),
    Reason.QUARANTINED: (
        "The entry broke an earlier start, or the launch key's entries have given wrong answers.",
        "If the message names the launch key, run a prewarm. Otherwise the next publish mends it.",
    ),
    Reason.RESTORE_FAILED: (
        "The entry could not be unpacked.",
        "Free space in the work directory.",
    ),
    Reason.RESTORED_START_FAILED: (
        "vLLM failed with the entry and started without it.",
        "Read vLLM's first error, above in the log.",
    ),
    Reason.NO_GRAPH: ("The entry has no graph for this module.", _ADDED),
    Reason.SIGNATURE_CHANGED: ("The stored graph is for other settings or inputs.", _ALIKE),
    Reason.FACT_CHANGED: ("A value that tracing relied on is different.", _ALIKE),
    Reason.LOAD_FAILED: ("vLLM could not load the graph.", "Read vLLM's warning in the log."),
    Reason.RANKS_DISAGREE: (
        "Another rank had to compile, so this one did.",
        "See that rank's reason.",
    ),
    Reason.UNSHAREABLE: (
        "The graph depends on something that cannot be checked.",
        "Remove what the message names, or accept a compile at each start.",
    ),
    Reason.KERNELS_BUILT: (
        "Every graph was loaded, but a compiler ran or the model information was missing.",
        "If the next start says so too, run a prewarm: it names the folder for --extra-caches.",
    ),
    Reason.DISABLED: (
        "The cache mode is Disabled.",
        "Turn the cache on, if you want it.",
    ),
    Reason.UNSUPPORTED_COMMAND: (
        "The command started no vLLM that the agent could find or read.",
        "Name the model first, and have scripts keep PYTHONPATH and the WARMSTART_ variables.",
    ),
    Reason.UNSUPPORTED_VLLM: (
        "The hook does not recognise this vLLM, or did not reach its workers.",
        "Run warmstart doctor, and use a tested version of vLLM.",
    ),
    Reason.HOOKED_START_FAILED: (
        "vLLM failed under the hook with no entry in use, so it was started as stock vLLM.",
        "Read vLLM's first error, above in the log. If it recurs, run warmstart doctor.",
    ),
    Reason.WORK_DIR_UNUSABLE: (
        "The work directory is full or cannot be written, so vLLM was started as stock vLLM.",
        "Free space there, or name another with --work-dir.",
    ),
    Reason.START_FAILED: (
        "vLLM exited, or was stopped, before it was ready.",
        "Read vLLM's first error. If a probe stopped it, give the start more time.",
    ),
    Reason.AGENT_FAILED: (
        "The agent refused its options or failed, so vLLM was started as stock vLLM.",
        "Correct the WARMSTART_ variable or the argument that the message names.",
    ),
}
