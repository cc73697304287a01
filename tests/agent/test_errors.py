import subprocess

import pytest

from support.paths import WARMSTART

SERVE = ["--", "vllm", "serve", "m"]


@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [
        ([], 2, "no command: choose one of run"),
        (["walk"], 2, "unknown command 'walk'"),
        (["run"], 2, "no command to start"),
        (["prewarm", "--"], 2, "no command to start"),
        (["run", "vllm", "serve", "m"], 2, "give it after --"),
        (["run", "--cahce", "x", *SERVE], 2, "unknown argument --cahce"),
        (["run", "--", "no-such-program"], 127, "command not found: no-such-program"),
        (["prewarm", "--", "/no/vllm", "serve", "m"], 127, "command not found: /no/vllm"),
        (["prewarm", "--work-dir", "/dev/null", *SERVE], 10, "work directory /dev/null"),
        (["run", "--report", "/dev/null", *SERVE], 2, "not a plain file"),
        (["run", "--cache", "htp://cache", *SERVE], 2, "starts with http://"),
        (["run", "--cache", "http:/cache", *SERVE], 2, "names no host"),
        (["run", "--cache", "http//cache", *SERVE], 2, "starts with http://"),
        (["run", "--cache", "cache:8470", *SERVE], 2, "starts with http://"),
        (["run", "--cache", "http://cache:port", *SERVE], 2, "'http://cache:port' is malformed"),
        (["run", "--cache", "http://[::1", *SERVE], 2, "is malformed"),
        (["run", "--cache", "http://a b", *SERVE], 2, "it has a space"),
        (["run", "--cache", "s3://bucket", *SERVE], 2, "through `warmstart server`"),
        (["run", "--cache", "http://me:s3cr3t@cache", *SERVE], 2, "'http://***@cache'"),
        (["run", "--namespace", "../x", *SERVE], 2, "--namespace: '../x'"),
        (["run", "--hang-timeout", "soon", *SERVE], 2, "not a time such as 90"),
        (["run", *SERVE, "--config", "/no.yaml"], 2, "cannot read the --config file /no.yaml"),
        (["run", *SERVE, "-cc", "{oops"], 2, "takes one JSON object or Python dictionary"),
        (["explain", "a.json", *SERVE], 2, "a report or a command, not both"),
        (["explain", "/no.json"], 2, "cannot read the report /no.json: No such file"),
        (["doctor", "--", "no-such-vllm"], 127, "command not found"),
        (["install", "/proc/agent"], 2, "cannot copy the agent into /proc/agent"),
    ],
)
def test_bad_input_gets_one_line_that_names_the_cause(arguments, code, said, agent):
    done = subprocess.run(
        [WARMSTART, *arguments],
        env=agent.environment({}),
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert done.returncode == code
    (line,) = done.stderr.splitlines()
    assert line.startswith("warmstart: error: ")
    assert said in line


@pytest.mark.parametrize("line", ['hf-token: "s3cr3t', "hf-token: *s3cr3t", "a: !!int s3cr3t"])
def test_bad_yaml_in_a_config_is_named_by_its_place_and_never_quoted(agent, tmp_path, line):
    (tmp_path / "c.yaml").write_text(f"seed: 1\n{line}\n")
    done = agent.ask("run", *SERVE, "--config", tmp_path / "c.yaml")
    assert (done.returncode, "bad YAML" in done.stderr, "s3cr3t" in done.stderr) == (2, True, False)
