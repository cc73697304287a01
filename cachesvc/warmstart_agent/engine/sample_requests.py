"""Varied requests, so that an entry has served and has the kernels that compile on first use."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Any

from warmstart_agent.engine import samples
from warmstart_agent.engine.answers import Answers, noise
from warmstart_agent.engine.client import Endpoint, RequestError, Upload
from warmstart_core.util.errors import CacheError, Reason
from warmstart_core.util.log import say

_NEW_TOKENS = 12
_PROBE_TOKENS = 2  # the second comes from the graphs that decode
_TOP_TOKENS = 5
_LONG_PROMPT = 600  # past the first blocks of the KV cache, and past small graphs' sizes
_KEPT_DIMENSIONS = 256
_DECLINED = (400, 404, 405, 422, 501)
_GREEDY = {"temperature": 0, "return_token_ids": True, "return_tokens_as_token_ids": True}
_MEDIA = {"image": "an image", "audio": "audio"}


def exercise(endpoint: Endpoint, media: set[str], *, on_cpu: bool, thorough: bool) -> Answers:
    """Raises RequestError if the server fails a request. `media` is what the model takes.

    A server that has users is asked little: a rare kind of request may stall or crash its engine.
    """
    try:
        cards = endpoint.request("/v1/models")["data"]
        requests = _Requests(endpoint, cards[0], on_cpu)
        hearing = [requests.transcribe] if "audio" in media else []
        answers = _first(partial(requests.generate, thorough), requests.pool, *hearing)
        if answers is None:
            message = (
                "the server declines to complete, pool and transcribe, so it cannot be verified"
            )
            raise CacheError(Reason.UNSUPPORTED_COMMAND, message)
        if answers.transcripts or not thorough:
            return answers
        more = {_MEDIA[name]: partial(requests.describe, name) for name in _MEDIA if name in media}
        for adapter in [card["id"] for card in cards if card.get("parent")][:1]:
            more["an adapter"] = partial(requests.adapt, adapter)
        others = {what: _optional(what, send, endpoint) for what, send in more.items()}
    except (LookupError, TypeError, AttributeError) as error:
        raise RequestError(f"an answer is malformed: {error!r}") from None
    return replace(answers, others={what: other for what, other in others.items() if other})


def probe(endpoint: Endpoint, media: set[str], *, on_cpu: bool) -> Answers | None:
    """The beginning of what `exercise` records. None if that is not for us to ask.

    Raises RequestError if the server fails.
    """
    try:
        requests = _Requests(endpoint, endpoint.request("/v1/models")["data"][0], on_cpu)
        hearing = [requests.transcribe] if "audio" in media else []
        return _first(requests.begin, requests.embed, *hearing)
    except RequestError as error:
        is_refusal = error.status is not None and (error.status < 500 or error.status == 503)
        if is_refusal and not _is_about_a_nan(error):
            return None
        raise
    except (LookupError, TypeError, AttributeError):  # a middleware may word answers its own way
        return None


def _first(*ways: Callable[[], Answers]) -> Answers | None:
    for send in ways:
        with _unless_declined():
            return send()
    return None


def _optional(what: str, send: Callable[[], Answers | None], endpoint: Endpoint) -> Answers | None:
    """A server may lack a chat template, or the packages that decode audio, and serve its users."""
    try:
        answers, why = send(), "it declines the request"
    except RequestError as error:
        if _is_about_a_nan(error) or not endpoint.is_healthy():
            raise
        answers, why = None, str(error)
    if answers is None:
        say(f"could not try the model with {what}: {why}")
    return answers


@contextmanager
def _unless_declined() -> Iterator[None]:
    """A healthy server may decline a kind of request."""
    try:
        yield
    except RequestError as error:
        if error.status not in _DECLINED or _is_about_a_nan(error):
            raise


def _is_about_a_nan(error: RequestError) -> bool:
    return "Out of range float" in str(error)  # vLLM answers 400 for it


class _Requests:
    def __init__(self, endpoint: Endpoint, card: dict[str, Any], on_cpu: bool) -> None:
        self._endpoint, self._model, command = endpoint, card["id"], endpoint.command
        length = card.get("max_model_len") or 128
        self._new_tokens = min(_NEW_TOKENS, length // 2)
        self._room = length - self._new_tokens
        self._has_tokenizer = not command.options.get("skip-tokenizer-init")
        # The text takes at most one token for each character.
        as_text = self._has_tokenizer and self._room > len(samples.TEXT)
        self._fixed = samples.TEXT if as_text else self._tokens(32)
        limit = str(command.options.get("max-logprobs", ""))
        self._most_top = int(limit) if limit.isdecimal() else 20
        # With adapters on, scoring a prompt beside another request kills the CPU back end's engine.
        self._may_score = not command.options.get("enable-lora")
        # So does top_k with speculative decoding, whose sampler there reads unset memory.
        speculates = any(name.startswith("spec") for name in command.options)
        self._only_greedy = {"temperature": 0} if speculates and on_cpu else {}
        self._top = min(_TOP_TOKENS, self._most_top)

    def begin(self) -> Answers:
        return self._fixed_text(max_tokens=min(_PROBE_TOKENS, self._new_tokens))[0]

    def embed(self) -> Answers:
        return self._pool(input=self._fixed)

    def _fixed_text(self, **more: object) -> tuple[Answers, dict[str, object]]:
        """With the fields that made the server score the prompt."""
        scoring: dict[str, object] = {"prompt_logprobs": 0} if self._may_score else {}
        answers = _first(partial(self._greedy, self._fixed, **scoring, **more))
        if answers is None:  # some settings rule out scoring a prompt
            return self._greedy(self._fixed, **more), {}
        return answers, scoring

    def generate(self, thorough: bool) -> Answers:
        answers, scoring = self._fixed_text()
        for prompt in (self._tokens(1), self._tokens(_LONG_PROMPT), self._batch()):
            with _unless_declined():
                self._complete(prompt, temperature=0)
        self._sample(samples.USUAL_SAMPLING)
        if not thorough:
            return answers
        self._sample(samples.RARE_SAMPLING + (samples.CONSTRAINTS if self._has_tokenizer else []))
        with _unless_declined():
            self._complete(self._batch(), **{"temperature": 0.8} | self._only_greedy)
        beside = ([answers.prompt, *others] for others in ([], self._batch()))
        repeats = (_first(partial(self._greedy, prompts, **scoring)) for prompts in beside)
        moved = noise(answers, filter(None, repeats))
        return replace(answers, noise=max(moved, self._rescoring_noise(answers) if scoring else 0))

    def pool(self) -> Answers:
        answers, repeats = self.embed(), []
        other = samples.TEXT[:20] if isinstance(self._fixed, str) else self._tokens(9)
        with _unless_declined():
            repeats.append(self._pool(input=[self._fixed, other]))
        for given in (self._tokens(_LONG_PROMPT), self._batch()):
            with _unless_declined():
                self._pool(input=given)
        return replace(answers, noise=noise(answers, repeats))

    def transcribe(self) -> Answers:
        fields = {"model": self._model, "temperature": 0, "max_completion_tokens": 4}
        sounds = (Upload(fields, "sound.wav", samples.sound(pitch)) for pitch in samples.PITCHES)
        heard = [self._endpoint.request("/v1/audio/transcriptions", sound) for sound in sounds]
        return Answers(transcripts=[one["text"] for one in heard])

    def describe(self, medium: str) -> Answers | None:
        messages = samples.conversation(medium)
        ways = [partial(self._chat, messages), partial(self._pool, messages=messages)]
        return _first(*ways, *([self.transcribe] if medium == "audio" else []))

    def adapt(self, adapter: str) -> Answers | None:
        return _first(
            partial(self._greedy, self._fixed, model=adapter),
            partial(self._pool, input=self._fixed, model=adapter),
        )

    def _sample(self, ways: list[dict[str, Any]]) -> None:
        for way in ways:
            if way.get("logprobs", 0) <= self._most_top:
                with _unless_declined():
                    self._complete(self._tokens(7), max_tokens=2, **way | self._only_greedy)

    def _rescoring_noise(self, answers: Answers) -> float:
        """In a prompt, the generated tokens go through other kernels, which round otherwise."""
        whole = answers.prompt + answers.tokens[:-1]
        again = _first(partial(self._greedy, whole, prompt_logprobs=0, max_tokens=1))
        if again is None or again.prompt != whole:
            return 0.0
        scored = again.prompt_logprobs[len(answers.prompt) - 1 :]
        steps = zip(answers.tokens, answers.top_logprobs, scored, strict=False)
        return fmean([abs(top[str(token)] - logprob) for token, top, logprob in steps] or [0])

    def _greedy(self, prompt: object, **more: object) -> Answers:
        choice = self._complete(prompt, logprobs=self._top, **_GREEDY, **more)
        scored = zip(choice["prompt_token_ids"], choice.get("prompt_logprobs") or (), strict=False)
        return Answers(
            prompt=choice["prompt_token_ids"],
            prompt_logprobs=[top[str(token)]["logprob"] for token, top in scored if top],
            tokens=choice["token_ids"],
            top_logprobs=[_by_id(top) for top in choice["logprobs"]["top_logprobs"]],
        )

    def _chat(self, messages: object) -> Answers:
        body = {"messages": messages, "logprobs": True, "top_logprobs": self._top, **_GREEDY}
        choice = self._choice("/v1/chat/completions", body)
        steps = ([step, *step["top_logprobs"]] for step in choice["logprobs"]["content"])
        tops = [_by_id({one["token"]: one["logprob"] for one in step}) for step in steps]
        return Answers(tokens=choice["token_ids"], top_logprobs=tops)

    def _complete(self, prompt: object, **sampling: object) -> Any:
        return self._choice("/v1/completions", {"prompt": prompt, **sampling})

    def _choice(self, path: str, body: dict[str, Any]) -> Any:
        usual = {"model": self._model, "max_tokens": self._new_tokens, "ignore_eos": True}
        return self._endpoint.request(path, usual | body)["choices"][0]

    def _pool(self, **body: object) -> Answers:
        output = self._endpoint.request("/pooling", {"model": self._model} | body)["data"][0][
            "data"
        ]
        while isinstance(output[-1], list):  # a row for each token
            output = output[-1]
        return Answers(vector=output[:_KEPT_DIMENSIONS])

    def _batch(self) -> list[list[int]]:
        return [self._tokens(size) for size in (3, 9, 20, 45)]

    def _tokens(self, count: int) -> list[int]:
        """Ids that any vocabulary has. Each length starts differently, to miss the prefix cache."""
        return [5 + (count + 7 * index) % 89 for index in range(min(count, self._room))]


def _by_id(top: dict[str, float]) -> dict[str, float]:
    return {name.removeprefix("token_id:"): logprob for name, logprob in top.items()}
