import re
import shutil
import sys

import pytest
from benchmark import tables
from benchmark.engines import Files
from benchmark.measure import Contest, Result
from support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_the_readme_links_to_every_page():
    links = re.findall(r"\]\(([^)#]+)", (ROOT / "README.md").read_text())
    assert set((ROOT / "docs").rglob("*.md")) <= {ROOT / link for link in links}


def contest_with(times):
    model = Files(name="net", folder="", weights="", is_trained=False, shape=[3, 32, 64], outputs=[])
    results = {
        engine: Result(seconds=seconds, start_seconds=1, peak_bytes=10**6, error=0)
        for engine, seconds in times.items()
    }
    return Contest(model=model, threads=2, results=results)


def test_the_benchmark_rewrites_the_readmes_table(tmp_path):
    readme = shutil.copy(ROOT / "README.md", tmp_path / "README.md")
    times = {"darknet": 0.2, "darknet-int8": 0.008, "openvino-int8": 0.012, "onnxruntime-int8": 0.03}
    tables.replace_region(readme, "headline", tables.headline([contest_with(times)]))
    rows = re.findall(r"^.* ms \|.*", readme.read_text(), re.MULTILINE)
    assert rows == ["| net 64x32 | 200 ms | 8.00 ms | OpenVINO, int8, 12.0 ms | 1.50x |"]


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmark runs only on Linux")
def test_the_performance_page_has_a_region_for_each_of_the_benchmarks_tables():
    contests = [contest_with({"darknet": 0.2})]
    written = {*tables.comparison_regions(contests, 1), *tables.precision_regions(contests, {}), "strain"}
    page = (ROOT / "docs/reference/performance.md").read_text()
    assert set(re.findall(r"<!-- bench (.*) -->", page)) == written
