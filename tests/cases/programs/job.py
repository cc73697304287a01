"""A user's script: the model comes from a variable, and with --ray the engine is in an actor."""

import json
import os
import sys
import time


class Job:
    def tokens(self):
        from vllm import LLM, SamplingParams

        if cache := os.environ.get("JOB_ENABLES"):  # as in a notebook that is open already
            import warmstart

            assert warmstart.enable(cache=cache)

        engine = LLM(
            os.environ["JOB_MODEL"],
            dtype="float32",
            max_num_batched_tokens=512,
            kv_cache_memory_bytes=64 << 20,
            max_num_seqs=16,
            skip_tokenizer_init=True,
        )
        greedy = SamplingParams(temperature=0, max_tokens=8, ignore_eos=True, detokenize=False)
        (answer,) = engine.generate({"prompt_token_ids": [5, 17, 99, 3, 250]}, greedy)
        return list(answer.outputs[0].token_ids)


if __name__ == "__main__":
    if "--ray" in sys.argv:
        import ray

        small = {"num_cpus": 1, "object_store_memory": 100 << 20, "include_dashboard": False}
        ray.init(_node_ip_address="127.0.0.1", **small)
        actor = ray.remote(Job).remote()
        tokens = ray.get(actor.tokens.remote())
        time.sleep(float(os.environ.get("JOB_SERVES_FOR", 0)))  # Ray kills its workers at the end
    else:
        tokens = Job().tokens()
    with open(os.environ["JOB_OUTPUT"], "w") as output:
        json.dump(tokens, output)
