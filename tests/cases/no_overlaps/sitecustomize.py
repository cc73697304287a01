"""For `hack/bench --parts`: the hook with nothing in its overlaps module."""

import sys
import types

overlaps = sys.modules["warmstart_agent.hook.overlaps"] = types.ModuleType("overlaps")
overlaps.hash_triton_meanwhile = overlaps.load_tokenizer_meanwhile = lambda *_: None
