import os
import pathlib
import shutil

import pytest
from hypothesis.internal.conjecture import providers

from lockstep._report import html
from worker_tools import Cluster

# Hypothesis also draws the constants that it finds in whichever local modules are loaded. Then a seeded test's examples
# would depend on the other tests in its process, and on every edit. It has no setting for this.
if hasattr(providers, "_get_local_constants"):
    providers._get_local_constants = lambda: providers._local_constants


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as running:
        yield running


@pytest.fixture
def hostile():
    return "</script><img src=x onerror=\"document.title='run'\">]]>&amp;\x00\x1b[2J\u202e\udcff{{7*7}}"


@pytest.fixture(scope="module")
def browser():
    webdriver = pytest.importorskip("selenium.webdriver")
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("needs Debian's chromium and chromium-driver")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    flags = ["--headless=new", "--window-size=1100,900", "--disable-dev-shm-usage", "--disable-gpu"]
    flags.append("--host-resolver-rules=MAP * ~NOTFOUND")  # The page is offline, and so is the browser.
    if os.geteuid() == 0:
        flags.append("--no-sandbox")  # Chromium has none for root, as in a container.
    for flag in flags:
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report, and returns a function that finds elements. Nothing may be logged, blocked or fetched."""

    def open_page(report, render=html.render):
        (tmp_path / "report.html").write_text(render(report), encoding="utf-8")
        browser.get((tmp_path / "report.html").as_uri())
        return lambda selector: browser.find_elements("css selector", selector)

    yield open_page
    assert browser.get_log("browser") == []
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []


ENTRY_POINTS = """
[lockstep.runtimes]
moody = faulty_runtimes:Moody
echo = faulty_runtimes:Echo
wordy = faulty_runtimes:Wordy
sharing = faulty_runtimes:Sharing
racy = faulty_runtimes:Racy
by-evaluator = faulty_runtimes:by_evaluator
saturating = faulty_runtimes:saturating
growing = faulty_runtimes:Growing
broken = faulty_runtimes:absent
"""


@pytest.fixture(scope="session")
def plug_in_folder(tmp_path_factory):
    """A folder that holds an installed distribution of plug-ins."""
    folder = tmp_path_factory.mktemp("site")
    shutil.copy(pathlib.Path(__file__).parent / "runtimes" / "faulty_runtimes.py", folder)
    metadata = folder / "faulty_runtimes-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: faulty-runtimes\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(ENTRY_POINTS)
    return folder


@pytest.fixture
def faults(plug_in_folder, monkeypatch):
    """Installs the plug-ins, and returns their module."""
    monkeypatch.syspath_prepend(plug_in_folder)
    import faulty_runtimes

    return faulty_runtimes
