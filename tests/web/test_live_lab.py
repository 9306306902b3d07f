"""The page in Chromium, outside the namespaces of a real lab."""

import re
import shutil
import tempfile
from functools import partial
from pathlib import Path

import pytest
from playwright.sync_api import expect

from nodeward.lab.layout import Options
from nodeward.web import chart_file
from tests.lab.cluster import Cluster
from tests.waiting import wait_for
from tests.web.support import get, listens

HOSTILE = "=1+1 <img src=x onerror=alert(1)><b id=planted>bold</b>"
TYPED = 'Disk "sdb" failed: کار نمی\u200cکند 👩\u200d🔧'


@pytest.fixture
def lab(real_slurm):
    folder = Path(tempfile.mkdtemp(prefix="lab-"))
    config = '[budget]\nhourly = 50.0\n[policy]\nmax_probe = "5s"\n[pools.cpu]\nkeep_failed = 0'
    cluster = Cluster(folder, Options(boot=1.5, boot_timeout=60.0, idle=600.0, config=config))
    yield cluster
    print(cluster.account())
    cluster.close()
    shutil.rmtree(folder)


def test_the_page_follows_a_scale_up_and_a_breaker_and_shows_hostile_text_as_text(lab, page):
    address = lab.lab.page()
    origin, _, token = address.partition("#token=")
    asked, loads = [], []
    page.on("request", lambda request: asked.append(request.url))
    page.on("load", lambda _: loads.append(page.url))
    page.goto(address)
    expect(page.locator("#attention")).to_have_text("Nothing needs a person")
    expect(page.locator("#nodes .node.off")).to_have_count(12)
    assert page.url == origin

    first = lab.submit("-N2", "--exclusive", until="done")
    expect(page.locator("#nodes .node.busy")).to_have_text(["cpu-1", "cpu-2"])
    expect(page.locator("#pool-cpu .machines")).to_have_text("2")
    expect(page.locator("#plot")).to_have_attribute("aria-label", re.compile("2 machines, 2 needed, 0 jobs waiting"))
    expect(page.locator("#spend tbody tr").first).to_contain_text("0.60 of 50.00")
    expect(page.locator("#spend")).to_contain_text("estimates")
    expect(page.locator("#events")).to_contain_text(f"job {first} needs it")

    lab.drain("cpu-2", TYPED)
    expect(page.locator("#nodes .node.draining")).to_have_text(["cpu-2"])
    expect(page.locator("#pool-cpu")).to_contain_text("1 busy · 1 draining")
    assert TYPED in page.locator("#nodes .causes").text_content()
    lab.undrain("cpu-2")
    expect(page.locator("#nodes .node.busy")).to_have_count(2)

    lab.fault("low-memory")
    waiting = [lab.submit() for _ in range(3)]
    expect(page.locator("#pool-cpu .head .badge")).to_have_text("breaker open")
    expect(page.locator("#attention.unwell")).to_contain_text("cpu: breaker open after 3 failed machines")
    expect(page.locator("#jobs li b")).to_have_text(waiting)
    expect(page.locator("#jobs")).to_contain_text("breaker open")

    lab.nodeward("hold", "cpu-1", "--reason", f"{HOSTILE} {TYPED}", "--for", "2h")
    expect(page.locator("#events")).to_contain_text(HOSTILE)
    expect(page.locator("#nodes .causes")).to_contain_text(HOSTILE)
    expect(page.locator("#nodes .causes")).to_contain_text("for another 2 h")
    assert TYPED in page.locator("#nodes .causes").text_content()
    wait_for(lambda: "Disk 'sdb' failed" in lab.reasons().get("cpu-1", ""), "the hold's reason in Slurm")
    assert page.locator("main img, #planted").count() == 0
    page.locator("#nodes .node", has_text="cpu-1").click()
    for section in ("#node", "#timeline", "#logs"):
        expect(page.locator(section)).to_contain_text(HOSTILE)
    assert page.locator("main img, #planted").count() == 0
    page.locator("#back").click()

    bare = get(origin, "/api/overview")[1]
    assert '"cause":"breaker"' in bare
    assert not re.search(r'"text"|"price"|"user"|planted|job \d', bare)

    lab.fault("clear")
    expect(page.locator("#pool-cpu .head .badge")).to_have_text("breaker closed")
    expect(page.locator("#attention")).to_have_text("Nothing needs a person")
    expect(page.locator("#jobs")).to_contain_text("No job is waiting")

    saved = partial(chart_file.read, lab.folder / "state")
    wait_for(lambda: any(count.busy for _, count in saved().points.get(600, ())), "the chart to be saved")
    lab.lab.ask("kill-daemon")
    expect(page.locator("#outage")).to_contain_text("The daemon does not answer")
    expect(page.locator("#pulse")).to_contain_text("No answer from the daemon")
    lab.lab.ask("start-daemon")
    expect(page.locator("#pulse")).to_contain_text("live")
    expect(page.locator("#events")).to_contain_text("breaker closed")
    gap = page.locator("#plot rect.gap").last
    expect(gap).to_be_visible()
    assert 0 < page.locator("#plot path.busy").evaluate("path => path.getBBox().x") < float(gap.get_attribute("x"))

    assert len(loads) == 1
    assert [url for url in asked if not url.startswith(origin)] == []
    assert token not in (lab.folder / "log/nodeward.log").read_text()
    lab.finish("done")
    lab.wait_completed(first, *waiting)
    lab.nodeward("release", "cpu-1")
    lab.check_promises()
    lab.close()
    wait_for(lambda: not listens(origin), "the lab's port to close")
