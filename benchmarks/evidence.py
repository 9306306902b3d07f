"""What the evidence of 1,000 failed machines costs a real Slurm. It runs itself again inside the lab."""

import json
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import labs
from benchmarks.figures import Table
from nodeward.core.problem import Problem
from nodeward.daemon.evidence.folder import EvidenceFolder
from nodeward.daemon.loaded_config import LoadedConfig
from nodeward.daemon.store.sqlite import SqliteStore
from nodeward.lab.layout import Options
from tests.daemon import wave
from tests.daemon.records import machine

_MACHINES = 1000
_CASES = {"In one pass": 1, "Over 20 passes, in 5 s": 20}
_MOST_COMMANDS = 16
_MOST_CONSOLES = 80


def tables() -> list[Table]:
    columns = ("1,000 machines fail", "Slurm commands", "Console calls", "Processor time", "Done after the last pass")
    table = Table("Evidence of a failed wave", columns)
    for case, passes in _CASES.items():
        with labs.temporary(Options(nodes=_MACHINES, daemon=False)) as lab:
            program = ("env", f"--chdir={Path(__file__).parents[1]}", sys.executable, "-m", "benchmarks.evidence")
            commands, consoles, cpu, took, views = json.loads(
                labs.output(lab, *program, str(lab.layout.config), str(passes))
            )
        if views != _MACHINES:
            raise Problem(f"Slurm's view was saved for only {views} of {_MACHINES} machines")
        met = commands <= _MOST_COMMANDS and consoles <= _MOST_CONSOLES
        target = f"{_MOST_COMMANDS} commands, {_MOST_CONSOLES} calls"
        table.add(case, f"{commands:,}", f"{consoles:,}", f"{cpu:.1f} s", f"{took:.1f} s", target=target, met=met)
    return [table]


def _measure(config: Path, passes: int) -> tuple[int, int, float, float, int]:
    loaded, consoles = LoadedConfig.load(config), wave.Consoles(takes=0.1)
    machines = [machine(number) for number in range(1, _MACHINES + 1)]
    commands: list[object] = []
    sys.addaudithook(lambda event, facts: commands.append(facts) if event == "subprocess.Popen" else None)
    began = time.process_time()
    with tempfile.TemporaryDirectory() as folder:
        took = wave.fail(
            loaded, SqliteStore(Path(folder, "state.db")), machines, passes=passes, every=0.25, console=consoles
        )
    cpu = time.process_time() - began
    saved = (
        (m.node, EvidenceFolder(loaded.config).read(m.node, m.id)["files"].get("scheduler.txt", "")) for m in machines
    )
    views = sum(view.startswith(f"NodeName={node} ") for node, view in saved)
    return len(commands), len(consoles.asked), cpu, took, views


if __name__ == "__main__":
    print(json.dumps(_measure(Path(sys.argv[1]), int(sys.argv[2]))))
