from argparse import ArgumentTypeError

import pytest

from warmstart_agent.commands.options import parse_settings
from warmstart_core.flags import duration, positive_duration
from warmstart_server.options import parse

TIMES = [("90", 90), ("2m", 120), ("0.5", 0.5), ("1.5h", 5400), ("7.776e+06", 7776000)]


@pytest.mark.parametrize(("text", "seconds"), TIMES)
def test_every_duration_takes_seconds_or_a_unit(text, seconds):
    names = ("transfer_timeout", "hang_timeout", "republish_after", "drain_timeout")
    of_the_service = ("max_age", "grace", "gc_interval")

    def flags(names):
        return [f"--{name.replace('_', '-')}={text}" for name in names]

    agent, service = parse_settings("run", [*flags(names), "--", "x"]), parse(flags(of_the_service))
    assert {getattr(agent, name) for name in names} == {seconds}
    assert {getattr(service, name) for name in of_the_service} == {seconds}


@pytest.mark.parametrize("text", ["", "m", "-1", "nan", "inf", "2ms", "2M", "1h30m", "soon"])
def test_what_is_no_duration_is_refused(text):
    with pytest.raises(ArgumentTypeError, match="such as 90, 45s, 2m"):
        duration(text)


def test_zero_means_no_limit_only_where_that_is_offered():
    assert duration("0") == duration("0s") == 0
    with pytest.raises(ArgumentTypeError, match="above 0"):
        positive_duration("0m")
