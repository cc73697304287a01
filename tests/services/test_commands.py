"""The commands that need an extra."""

import pytest


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["server", "--store", "gs://bucket"], "neither a folder nor s3://"),
        (["server", "--store", "/proc/store"], "cannot write to the store /proc/store"),
        (["server", "--redis", "http://redis"], "the Redis address is malformed"),
        (["operator", "--cache=http://cache"], "--agent-image is required"),
    ],
)
def test_bad_input_gets_one_line_that_names_the_cause(arguments, said, agent):
    done = agent.ask(*arguments)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, said in line) == (2, True)
