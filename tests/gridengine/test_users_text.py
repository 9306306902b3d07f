"""No text of a user's changes what is read of another job or of a host."""

import json
import re
import sys
from xml.sax.saxutils import escape

import pytest

from nodeward.core.model.reasons import Cause
from tests import hostile
from tests.gridengine.replay import Replay, sample

pytestmark = pytest.mark.slow
GRANTED = '<granted_slots  queue_instance="all.q@{}" slots="1"/>'
JOB = "</job_list><job_list><JB_job_number>999</JB_job_number><state>qw</state>"
READ = """
import json
from nodeward.core.ports.snapshot import Focus
from nodeward.daemon.loaded_config import LoadedConfig
from pathlib import Path
import sys
scheduler = LoadedConfig.load(Path(sys.argv[1])).scheduler
print(json.dumps([sorted(scheduler.read(Focus()).jobs), scheduler.describe(["cpu-1", "nodeward-gpu", "cpu-8"])]))
"""


@pytest.fixture
def cell(folder):
    return Replay(folder)


def pending(number, text):
    """A waiting job with the text in each free field, and in one of its requests."""
    text = escape(text, {'"': "&quot;"})
    requests = (
        *(f'<hard_request name="{name}">{text}</hard_request>' for name in ("arch", "hostname", "h_vmem", "h_rt")),
        f"<hard_req_queue>{text}</hard_req_queue>",
        f'<requested_pe name="{text}">2</requested_pe>',
        f'<requested_pe name="mpi">{text}</requested_pe>',
        f'<requested_pe name="mpi">2</requested_pe><master_hard_req_queue>{text}</master_hard_req_queue>',
    )
    free = "".join(f"<{tag}>{text}</{tag}>" for tag in ("JB_name", "predecessor_jobs_req", "soft_request"))
    own = f"<JB_job_number>{number}</JB_job_number><JB_owner>eve</JB_owner><state>qw</state><slots>1</slots>"
    return f'<job_list state="pending">{own}{free}{requests[number % len(requests)]}</job_list>'


@pytest.mark.parametrize("seed", range(3))
def test_no_text_forges_hides_or_changes_a_job(cell, seed):
    before = cell.read()
    texts = hostile.texts(seed, 400, JOB, "n1|", "all.q@", "@@gpu", "1-", "G", "0x", "1:2:3")
    theirs = "".join(pending(1000 + number, text) for number, text in enumerate(texts))
    cell.edit("listing", "  </job_info>\n</job_info>", f"{theirs}</job_info></job_info>")
    reading = cell.read()
    assert {key: reading.jobs[key] for key in before.jobs} == before.jobs
    assert reading.jobs.keys() - before.jobs.keys() == {str(1000 + number) for number in range(len(texts))}
    assert not reading.set_aside


def test_no_text_in_a_reservation_frees_or_keeps_a_host(folder):
    for number, text in enumerate(hostile.texts(0, 12, GRANTED.format("n4"), GRANTED.format("n5"), "</qrstat>")):
        cell = Replay(folder)
        cell.edit("listing", "</queue_info>", "<Queue-List><name>all.q@n5</name></Queue-List></queue_info>")
        name = re.sub(r"[\n/]", "", text)
        cell.show(reservations=sample("qrstat.xml").replace("<owner>", f"<name>{name}</name>\n<owner>"), plain=text)
        cell.edit("granted", "<granted_slots_list>", f'<resource name="h" type="{text}"/>\n<granted_slots_list>')
        hosts = cell.scheduler.look().hosts
        assert (hosts["n4"].busy, hosts["n5"].busy) == (True, False), number


def test_a_reservation_that_ends_between_two_commands_fails_no_reading(cell):
    cell.show(reservations=sample("qrstat.xml"), granted="<qrstat>\n<ar_unknown>\n<id>1</id>\n</ar_unknown>\n</qrstat>")
    cell.program("qrstat", '[ "$2" = -u ] && exec cat reservations; cat granted; exit 1')
    assert not cell.read().hosts["n4"].busy


def test_a_job_with_no_number_keeps_its_host_and_is_named(cell):
    cell.edit("listing", "<JB_job_number>30<", "<JB_job_number>?<")
    cell.edit("listing", "<JB_job_number>28<", "<JB_job_number>?<")
    reading = cell.read()
    assert reading.hosts["n2"].busy and not reading.jobs_on("n2") and "26" in reading.jobs
    assert any("of user" in words and "n2 counts as busy" in words for words in reading.set_aside)


def test_a_job_that_crashes_qstat_costs_only_its_own_details(cell):
    cell.program(
        "qstat",
        'case "$*," in *" -j"*[\\ ,]39,*) kill -KILL $$ ;; *" -j "*) cat details ;; *" ha,") cat timed ;; '
        "*) cat listing ;; esac",
    )
    jobs = cell.read().jobs
    assert (jobs["39"].reason.cause, jobs["40"].count) == (Cause.UNREADABLE, 5)


def test_on_a_real_cell_no_text_in_a_job_or_a_reservation_blinds_the_daemon_or_keeps_a_machine(lab):
    cluster = lab()
    forged = "\n" + GRANTED.format("cpu-1")
    # The reservations are far off, and on a placeholder.
    later = ("qrsub", "-a", "203501010000", "-d", "60")
    cluster.run(*later, "-N", 'a<b>&"<!--', "-A", "<c>&")
    cluster.run(*later, "-M", f"a{forged}@b")
    cluster.run(*later, "-l", "h=*|a\n</qrstat>")
    held = ("qsub", "-terse", "-h", "-b", "y", "-w", "n")
    theirs = [
        cluster.run(*held, *flags, "true").strip()
        for flags in (("-l", f"arch={JOB}"), ("-q", "*|<x>&a"), ("-hold_jid", "a<b>&c"), ("-ac", "a<b>=<!--\x1b"))
    ]
    (job,) = cluster.submit(
        """-N 'a<b>&"<!--' -A '<c>&' -v 'A=</element>' -soft -l 'arch=</job_list>' -hard""", until="seen"
    )
    cluster.wait_running(job)
    jobs, views = json.loads(cluster.run(sys.executable, "-c", READ, str(cluster.lab.layout.config)))
    assert jobs == sorted([*theirs, job])
    assert re.search(rf"(?s)all.q@cpu-1 .* {job} .*hostname +cpu-1.*mem_total", views["cpu-1"])
    assert "gpu=2" in views["nodeward-gpu"] and "cpu-1" not in views["nodeward-gpu"]
    assert views["cpu-8"] == "cpu-8 is in no queue\n"
    cluster.finish("seen")
    cluster.wait_completed(job)
    cluster.wait_at_rest()
