"""SIGTERM ends a command with exit code 143, wherever in the program it arrives."""

import signal
import subprocess
import sys
import textwrap

import pytest

from pfb_airi.errors import InterruptError
from pfb_airi.signals import deferred_termination

# The real command line, with a stand-in for the work of `init`. It opens an output, meets SIGTERM in a
# chosen place, and would then work for ever.
PROGRAM = """
import contextlib, pathlib, signal, sys, time, types, weakref
from pfb_airi import cli, signals
from pfb_airi.resources import available_threads as work
signals.PATIENCE_SECONDS = 1

def terminate():
    signal.raise_signal(signal.SIGTERM)

def run(command, given):
    unfinished = pathlib.Path("unfinished")
    unfinished.touch()
    try:
{place}
        while True:
            work()
    finally:
        terminate()  # a second signal must not cut the tidying short
        time.sleep(0.3)
        work()
        unfinished.unlink()

cli.Command.run = run
cli.main(["init", "--ms", "obs.ms", "--vis", "obs.vis"])
"""
PLACES = {
    "finaliser": "weakref.finalize(set(), lambda: (terminate(), work()))",
    "library that catches everything": "with contextlib.suppress(BaseException): terminate(); work()",
    "library with its own errors": "try: terminate(); work()\nexcept BaseException: raise RuntimeError",
    "library that waits": "terminate(); time.sleep(1000)",
    "deferred, then caught": "with contextlib.suppress(Exception), signals.deferred_termination(): terminate()",
    "last line": "terminate(); return {}",
}


@pytest.mark.parametrize("place", PLACES)
def test_sigterm_is_never_lost(tmp_path, place):
    program = PROGRAM.format(place=textwrap.indent(PLACES[place], " " * 8))
    if place == "last line":
        program = program.replace("        work()\n        unfinished", "        unfinished")
    result = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, timeout=60
    )
    assert (result.returncode, result.stderr) == (143, "Error: stopped by a signal\n")
    assert not list(tmp_path.iterdir())


def test_a_signal_after_the_last_check_still_stops_the_run():
    before = signal.getsignal(signal.SIGTERM)
    with pytest.raises(InterruptError), deferred_termination():
        signal.raise_signal(signal.SIGTERM)
    assert signal.getsignal(signal.SIGTERM) is before


@pytest.mark.parametrize(("number", "saves"), [(signal.SIGTERM, True), (signal.SIGINT, False)])
def test_only_a_second_ctrl_c_gives_up_the_checkpoint(number, saves):
    saved = False
    with pytest.raises(InterruptError), deferred_termination() as stop:
        signal.raise_signal(number)
        signal.raise_signal(number)
        saved = stop.is_set()
    assert saved == saves
