import io
from pathlib import Path

from nodeward.doctor import examine
from nodeward.doctor.evidence import Evidence
from nodeward.doctor.inputs import reading

AT = "[2025-06-02T10:00:00.123] "
SAMPLES = Path(__file__).parents[1] / "slurm/samples"


def log(*lines):
    return "".join(f"{AT}{line}\n" for line in lines)


def diagnose(text, name="-"):
    evidence = Evidence()
    assert reading.read(evidence, io.BytesIO(text.encode()), name), "not recognised"
    examine.check_config(evidence)
    return examine.conclude(evidence)


def named(found):
    return {finding.cause: ",".join(finding.nodes) for finding in found}


def causes(text, name="-"):
    return named(diagnose(text, name))


def commands(finding):
    return [step for step in finding.fix if not step.startswith("#")]
