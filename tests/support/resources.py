from warmstart_operator.model.resource import Resource, Settings

SETTINGS = Settings("http://cache:8470", "agent:1", "vllm:1")


def resource(settings=SETTINGS, retry="", **spec):
    defaults = {
        "model": "m",
        "cache": {"mode": "ReadWrite"},
        "prewarm": {"timeoutSeconds": 3600},
        "gpus": 1,
    }
    metadata = {"name": "qwen", "namespace": "team", "uid": "1"}
    metadata["annotations"] = {"warmstart.dev/retry": retry}
    return Resource({"metadata": metadata, "spec": defaults | spec}, settings)


def with_container(**fields):
    return {"spec": {"containers": [{"name": "vllm", **fields}]}}
