"""Varied requests, so that an entry has served and has the kernels that compile on first use."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from warmstart_agent.answers import Answers
from warmstart_agent.endpoint import Endpoint, RequestError
from warmstart_agent.errors import CacheError, Reason
from warmstart_agent.process import Child
from warmstart_agent.serve_command import ServeCommand

_TEXT = (
    "The lighthouse keeper climbed the stairs at dusk, lit the lamp, and wrote the weather in his "
    "log. Three ships passed before midnight, and the wind turned to the north."
)
_NEW_TOKENS = 12
_TOP_TOKENS = 5
_LONG_PROMPT = 600  # past the first blocks of the KV cache, and past small graphs' sizes
_KEPT_DIMENSIONS = 256
_DECLINED = (400, 404, 405, 422, 501)


def exercise(command: ServeCommand, child: Child) -> Answers:
    """Raises RequestError if the server fails a request."""
    endpoint = Endpoint(command, is_ending=lambda: child.interrupted)
    try:
        card = endpoint.request("/v1/models")["data"][0]
        requests = _Requests(endpoint, command, card["id"], card.get("max_model_len") or 128)
        for send in (requests.generate, requests.pool):
            with _unless_declined():
                return send()
    except (LookupError, TypeError, AttributeError) as error:
        raise RequestError(f"an answer is malformed: {error!r}") from None
    message = "the server declines /v1/completions and /pooling, so it cannot be verified"
    raise CacheError(Reason.UNSUPPORTED_COMMAND, message)


@contextmanager
def _unless_declined() -> Iterator[None]:
    """A healthy server may decline a kind of request. But vLLM also answers 400 for a NaN."""
    try:
        yield
    except RequestError as error:
        if error.status not in _DECLINED or "Out of range float" in str(error):
            raise


class _Requests:
    def __init__(self, endpoint: Endpoint, command: ServeCommand, model: str, length: int) -> None:
        self._endpoint, self._model = endpoint, model
        self._new_tokens = min(_NEW_TOKENS, length // 2)
        self._room = length - self._new_tokens
        # The text takes at most one token for each character.
        as_text = not command.options.get("skip-tokenizer-init") and self._room > len(_TEXT)
        self._fixed = _TEXT if as_text else self._tokens(32)
        limit = str(command.options.get("max-logprobs", ""))
        self._top = min(_TOP_TOKENS, int(limit)) if limit.isdecimal() else _TOP_TOKENS

    def generate(self) -> Answers:
        greedy = {
            "temperature": 0,
            "logprobs": self._top,
            "return_token_ids": True,
            "return_tokens_as_token_ids": True,
        }
        choice = None
        with _unless_declined():  # some settings rule out scoring a prompt
            choice = self._complete(self._fixed, prompt_logprobs=0, **greedy)
        choice = choice or self._complete(self._fixed, **greedy)
        varied: list[tuple[object, dict[str, float]]] = [
            (self._tokens(1), {"temperature": 0}),
            (self._tokens(_LONG_PROMPT), {"temperature": 0}),
            (self._batch(), {"temperature": 0.8}),
            (self._tokens(7), {"temperature": 1, "top_p": 0.9, "top_k": 20, "seed": 1}),
            (self._tokens(7), {"repetition_penalty": 1.1, "presence_penalty": 0.5}),
        ]
        for prompt, sampling in varied:
            with _unless_declined():
                self._complete(prompt, **sampling)
        scored = zip(choice["prompt_token_ids"], choice.get("prompt_logprobs") or (), strict=False)
        return Answers(
            prompt=choice["prompt_token_ids"],
            prompt_logprobs=[top[str(token)]["logprob"] for token, top in scored if top],
            tokens=choice["token_ids"],
            top_logprobs=[
                {name.removeprefix("token_id:"): logprob for name, logprob in top.items()}
                for top in choice["logprobs"]["top_logprobs"]
            ],
        )

    def pool(self) -> Answers:
        output = self._pool(self._fixed)
        for given in (self._tokens(_LONG_PROMPT), self._batch()):
            with _unless_declined():
                self._pool(given)
        while isinstance(output[-1], list):  # a row for each token
            output = output[-1]
        return Answers(vector=output[:_KEPT_DIMENSIONS])

    def _complete(self, prompt: object, **sampling: object) -> Any:
        body = {"prompt": prompt, "max_tokens": self._new_tokens, "ignore_eos": True, **sampling}
        return self._endpoint.request("/v1/completions", {"model": self._model, **body})["choices"][
            0
        ]

    def _pool(self, given: object) -> Any:
        body = {"model": self._model, "input": given}
        return self._endpoint.request("/pooling", body)["data"][0]["data"]

    def _batch(self) -> list[list[int]]:
        return [self._tokens(size) for size in (3, 9, 20, 45)]

    def _tokens(self, count: int) -> list[int]:
        """Ids that any vocabulary has. Each length starts differently, to miss the prefix cache."""
        return [5 + (count + 7 * index) % 89 for index in range(min(count, self._room))]
