"""A stand-in for squeue, which prints the fields that it is asked for as raw as the real one does."""

import json
import sys

_PROGRAM = """
import json, os, sys
columns = [column.partition(":") for column in os.environ["SQUEUE_FORMAT2"].split(",")]
for job in json.load(open(sys.argv[1])):
    line = "".join(job[field] + suffix for field, _, suffix in columns if field in job) + "\\n"
    sys.stdout.buffer.write(line.encode(errors="surrogateescape"))
"""


def job(JobID, **fields):
    plain = {"JobID": str(JobID), "JobArrayID": str(JobID), "UserName": "ann", "State": "PENDING", "Name": "wrap"}
    plain |= {"Partition": "cpu", "NodeList": "", "Reason": "Resources", "Account": "(null)", "MCSLabel": "(null)"}
    plain |= dict.fromkeys(("NumCPUs", "NumNodes", "BatchFlag", "Requeue"), "1")
    return plain | dict.fromkeys(("RestartCnt", "EligibleTime", "TimeUsed", "TimeLimit"), "0") | fields


def install(folder, jobs, then=""):
    """`then` is the rest of a pipeline, for spoiling the answer."""
    (folder.path / "squeue.py").write_text(_PROGRAM)
    (folder.path / "queue.json").write_text(json.dumps(jobs))
    folder.program("bin/squeue", f"{sys.executable} -IS {folder.path}/squeue.py {folder.path}/queue.json {then}")
