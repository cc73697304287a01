import pytest

from warmstart_core.formats.key_diff import changes, distance, summary


@pytest.mark.parametrize(
    ("part", "old", "new", "phrase"),
    [
        ("software", {"torch": "2.13.0 aa"}, {"torch": "2.14.1 bb"}, "torch 2.13.0 -> 2.14.1"),
        ("software", {"torch": "2.1 aa"}, {"torch": "2.1 bb"}, "torch 2.1 is another build"),
        ("software", {}, {"ray": "2.0 aa"}, "ray absent -> 2.0"),
        ("arguments", {"seed": "1"}, {}, "--seed 1 -> unset"),
        ("arguments", {}, {"cc": {"mode": 3}}, "--cc.mode unset -> 3"),
        ("arguments", {}, {"cc": {}}, "--cc unset -> {}"),
        ("variables", {"VLLM_A": "0"}, {"VLLM_A": ""}, 'VLLM_A 0 -> ""'),
        ("hardware", {"cpu": {"flags": "a b"}}, {"cpu": {"flags": "b c"}}, "CPU flags +c -a"),
        ("hardware", {"gpus": ["A"]}, {"gpus": ["H"]}, 'hardware gpus ["A"] -> ["H"]'),
        ("model", {"name": "a"}, {"name": "b"}, "model a -> b"),
        ("model", {"config": "1"}, {"config": "2"}, "the model's config.json differs"),
    ],
)
def test_a_change_is_one_phrase(part, old, new, phrase):
    assert changes({part: old, "same": 1}, {part: new, "same": 1}) == [phrase]


def image(version):
    return dict.fromkeys(["aiohttp", "boto", "click", "torch", "vllm", "zmq"], version)


def test_a_new_image_is_told_by_its_leading_packages():
    assert summary(changes({"software": image("1")}, {"software": image("2")})) == (
        "vllm 1 -> 2, torch 1 -> 2, aiohttp 1 -> 2, boto 1 -> 2 and 2 more"
    )


def test_the_same_model_on_an_older_image_is_nearer_than_another_model():
    def launch(model, version):
        return {"model": {"name": model}, "software": image(version)}

    now = launch("a", "2")
    assert distance(launch("a", "1"), now) < distance(launch("b", "2"), now)
