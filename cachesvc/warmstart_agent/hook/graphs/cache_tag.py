"""The tag that torch puts into its caches' keys, by which we keep apart what it would mix."""

from contextlib import suppress

import torch


def retag(old: str, new: str) -> None:
    """Replaces the tag's end. torch has one for each thread, and vLLM loads pieces on several."""
    config = torch.compiler.config
    config.cache_key_tag = tag = config.cache_key_tag.removesuffix(old) + new
    with suppress(AttributeError, KeyError):  # those threads then tune their kernels again
        vars(config)["_config"]["cache_key_tag"].env_value_default = tag
