import subprocess
import sys


def test_status_loads_neither_the_other_commands_nor_the_daemon():
    program = "import sys, nodeward.cli.main as cli; cli.application('status'); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    unwanted = ("aiohttp", "nodeward.core.decide", "nodeward.schedulers", "nodeward.doctor", "nodeward.lab")
    assert "nodeward.cli.report.status" in loaded
    assert [name for name in loaded if name.startswith(unwanted)] == []
