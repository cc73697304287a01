import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from devkit.local import wait_for
from support.paths import WARMSTART

REPORT_SIGNALS = """
import signal, sys
signals = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1}
assert not signal.pthread_sigmask(signal.SIG_BLOCK, signals)
print("up", flush=True)
received = [signal.sigwait(signals)]
while more := signal.sigtimedwait(signals, 0.2):
    received.append(more.si_signo)
sys.exit(received[0] if len(received) == 1 else 99)
"""


def python(code):
    return [WARMSTART, "run", "--", sys.executable, "-c", code]


def test_output_input_and_the_exit_code_come_through_unchanged():
    code = "import os; os.write(1, os.read(0, 9)); os.write(2, b'\\xff'); os._exit(7)"
    done = subprocess.run(python(code), input=b"a\r\n\0b", capture_output=True)
    assert (done.returncode, done.stdout) == (7, b"a\r\n\0b")
    assert done.stderr == b"\xff"


def test_death_by_a_signal_gives_the_shells_code():
    assert subprocess.run(python("import os; os.kill(os.getpid(), 9)")).returncode == 137


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1"])
def test_signals_reach_the_program(name):
    with subprocess.Popen(python(REPORT_SIGNALS), stdout=subprocess.PIPE) as agent:
        assert agent.stdout.readline() == b"up\n"
        agent.send_signal(signal.Signals[name])
        assert agent.wait(30) == signal.Signals[name]


def test_control_c_at_a_terminal_arrives_once():
    terminal, side = pty.openpty()
    command = ["setsid", "--ctty", *python(REPORT_SIGNALS)]
    with subprocess.Popen(command, stdin=side, stdout=subprocess.PIPE) as agent:
        assert agent.stdout.readline() == b"up\n"
        os.write(terminal, b"\x03")
        assert agent.wait(30) == signal.SIGINT
    os.close(terminal)
    os.close(side)


def test_no_process_is_left_behind_not_even_a_stubborn_daemon():
    script = "trap '' TERM; setsid sleep 60 >/dev/null 2>&1 & echo $!"
    done = subprocess.run([WARMSTART, "run", "--", "sh", "-c", script], capture_output=True)
    assert not Path("/proc", done.stdout.decode().strip()).exists()


def test_orphans_are_reaped_while_the_program_runs():
    script = "(true & echo $!); read line"
    command = [WARMSTART, "run", "--", "sh", "-c", script]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as agent:
        orphan = Path("/proc", agent.stdout.readline().decode().strip())
        assert wait_for("the orphan to be reaped", lambda: not orphan.exists(), 10)


def test_the_program_ends_if_the_agent_is_killed():
    with subprocess.Popen(python(REPORT_SIGNALS), stdout=subprocess.PIPE) as agent:
        agent.stdout.readline()
        agent.kill()
        assert agent.communicate(timeout=30)[0] == b""  # the pipe closes when the program has ended


def test_stopping_a_serving_vllm_gives_its_own_exit_code(agent):
    with agent.serving() as process:
        process.terminate()
        assert process.wait(30) == 0


def test_the_agents_own_request_does_not_hold_up_a_shutdown(agent):
    with agent.serving(STANDIN_ABORT="1") as process:
        agent.wait_for("has a request")
        process.terminate()
        assert process.wait(10) == 0
    assert agent.manifests == []


OTHER_THREADS_PROGRAM = """
import os, subprocess, threading, time
from warmstart_agent.engine.child import Child, hold_signals
hold_signals()
child = Child(["sleep", "60"], os.environ)
def helper():
    process = subprocess.Popen(["sh", "-c", "exit 7"])
    time.sleep(0.5)  # for the main thread to have had its SIGCHLD
    print(process.wait(), flush=True)
    child.stop()
threading.Thread(target=helper).start()
child.wait()
"""


def test_reaping_leaves_another_thread_its_programs_exit_code():
    assert subprocess.check_output([sys.executable, "-c", OTHER_THREADS_PROGRAM]) == b"7\n"


def test_a_stop_just_after_ready_still_publishes_or_says_why_not(agent):
    with agent.serving(STANDIN_ABORT="1") as process:
        agent.wait_for("stand-in: has a request")
        process.send_signal(signal.SIGTERM)
        process.wait(30)
    assert "warmstart: not published" in agent.log


def test_a_stop_during_a_compile_has_a_line_of_ours(agent):
    with agent.running(STANDIN_TUNE="30") as process:
        agent.wait_for("stand-in: tuning")
        process.send_signal(signal.SIGINT)
        process.wait(30)
    assert "stopped by a signal before it was ready; the next start keeps" in agent.log
    assert "Traceback" not in agent.log
