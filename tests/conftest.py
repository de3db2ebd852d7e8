import gc
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from flows.runtime.collector import collect_rarely
from tests.reader import Reader
from tests.s3 import Bucket, s3_server

# The tests must reach none of the developer's own servers, and leave their history alone.
_prefect_home = tempfile.TemporaryDirectory(prefix="miv-prefect-", ignore_cleanup_errors=True)
for name in [name for name in os.environ if name.startswith(("PREFECT_", "MIV_DASK_"))]:
    del os.environ[name]
os.environ["PREFECT_HOME"] = _prefect_home.name

# They also share the cores with Dask workers, so an idle thread must sleep, not spin.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("OMP_NUM_THREADS", "1")

# These are long, and use none of the shared studies.
_OWN_LANES = {"tests-flows-runtime", "tests-flows-service"}
_WINDOW = {"width": 1366, "height": 768}

collect_rarely()
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Group the tests for `make test`, so that few clusters, studies and browsers are started.

    One process takes all that need the shared Dask cluster. Both share the rest, by folder.
    """
    for item in items:
        folder = "-".join(item.path.relative_to(item.config.rootpath).parts[:-1][:3])
        shares = "cluster" in item.fixturenames and folder not in _OWN_LANES
        item.add_marker(pytest.mark.xdist_group("studies" if shares else folder))
    items.sort(key=lambda item: item.get_closest_marker("xdist_group").args[0] != "studies")


def pytest_collection_finish():
    gc.freeze()  # The imported modules stay, so no collection need walk through them.


def need(present, reason):
    """Skip where something is missing, except in CI, which must run everything."""
    if not present:
        (pytest.fail if os.environ.get("MIV_REQUIRE_SHARED") == "1" else pytest.skip)(reason)


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).resolve().parents[2] / "shared"
    need(folder.is_dir(), "needs ../shared, with the real frames and reference vectors")
    return folder


@pytest.fixture(scope="session")
def cuda():
    """The GPU. `pytest -k cuda` runs the tests that need one, and none of them downloads."""
    import torch

    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return torch.device("cuda")


@pytest.fixture(scope="session")
def random_resnet(tmp_path_factory):
    """A file of ResNet-18 weights that are random, so that no test of a GPU needs a network."""
    import timm
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(0)
    file = tmp_path_factory.mktemp("random") / "resnet18.safetensors"
    save_file(timm.create_model("resnet18", zero_init_last=False).state_dict(), file)
    return file


@pytest.fixture(scope="session")
def s3():
    with s3_server() as variables:
        yield variables


@pytest.fixture
def bucket(s3):
    """A new bucket on a real S3 server."""
    return Bucket()


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    names = ("chromium-headless-shell", "chromium", "google-chrome")  # The first is the quickest.
    chromium = next(filter(None, map(shutil.which, names)), None)
    need(chromium, "needs chromium on PATH")
    with sync_playwright() as playwright:
        no_gpu = ["--disable-gpu", "--disable-software-rasterizer"]  # Emulating one is slow.
        yield playwright.chromium.launch(executable_path=chromium, args=no_gpu)


def _watched_page(browser):
    """Return a new page, and a list that collects its console errors and network requests."""
    page, faults = browser.new_context(viewport=_WINDOW).new_page(), []
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("console", lambda line: faults.append(line.text) if line.type == "error" else None)
    local = ("file:", "data:", "blob:")
    page.on("request", lambda sent: None if sent.url.startswith(local) else faults.append(sent.url))
    return page, faults


@pytest.fixture
def page(browser):
    """A page in real Chromium. The test fails on a console error or a network request."""
    page, faults = _watched_page(browser)
    yield page
    page.context.close()
    assert faults == []


@pytest.fixture
def visitor(browser, tmp_path):
    """Makes readers for `miv review`, each with a browser profile of their own.

    The test fails on an error in the script, on a breach of the content policy, or on a request
    that leaves this machine. A request that fails is no fault here: a server may be down.
    """
    contexts, faults = [], []

    def new_reader(beside=None):
        """With `beside`, it is another tab of that reader's browser."""
        if not beside:
            contexts.append(browser.new_context(viewport=_WINDOW))
        page = (beside.page.context if beside else contexts[-1]).new_page()
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
        local = ("http://127.0.0.1:", "file:", "data:", "blob:")
        page.on("request", lambda sent: sent.url.startswith(local) or faults.append(sent.url))
        return Reader(page, tmp_path)

    yield new_reader
    for context in contexts:
        context.close()
    assert faults == []


@pytest.fixture
def firefox(tmp_path_factory):
    """A page in real Firefox. The test fails on a console error."""
    from tests.firefox import firefox_page

    executable = shutil.which("firefox-esr") or shutil.which("firefox")
    need(executable, "needs firefox-esr on PATH")
    with firefox_page(executable, tmp_path_factory.mktemp("firefox")) as page:
        yield page
        assert page.errors == []


@pytest.fixture(scope="module")
def _shared_reader(browser):
    page, faults = _watched_page(browser)
    return Reader(page, None), faults


@pytest.fixture
def reader(_shared_reader, tmp_path):
    """A reader at a review page in Chromium, watched like `page`.

    A new tab would cost a third of each test, so a module's tests share one, which is emptied.
    """
    reader, faults = _shared_reader
    reader.downloads = tmp_path
    yield reader
    for other in reader.page.context.pages[1:]:
        other.close()
    reader.page.evaluate("location.protocol === 'file:' && localStorage.clear()")
    reader.page.set_viewport_size(_WINDOW)
    seen, faults[:] = faults.copy(), []
    assert seen == []
