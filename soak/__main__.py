"""Long runs with random faults. Each takes --help.

`stories` is on the simulator, and `lab` on real Slurm. `sabotage` shows which broken rules the stories would notice.
"""

import sys
from importlib import import_module

if __name__ == "__main__":
    if sys.argv[1:2] not in (["stories"], ["sabotage"], ["lab"]):
        print(f"Usage: scripts/soak stories|sabotage|lab [OPTIONS]\n\n{__doc__}")
        sys.exit(0 if sys.argv[1:] in (["-h"], ["--help"]) else 2)
    sys.exit(import_module(f"soak.{sys.argv[1]}").main(sys.argv[2:]))
