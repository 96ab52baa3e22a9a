from xml.etree import ElementTree

from bench import report
from bench.cases import TENSORWELD, Check, Result, load, save


def timed(model, runner, microseconds, error=0.0):
    checks = [Check("output 0", error, 1e-3)]
    return Result(model, 1, "float16", runner, "card", "2.11", checks=checks, microseconds=microseconds)


def test_a_ratio_comes_from_one_run_and_its_fastest_peer():
    first = [timed("resnet50", TENSORWELD, 100), timed("resnet50", "eager", 900), timed("resnet50", "default", 400)]
    [row] = report.merge([first, [timed("resnet50", TENSORWELD, 50)]])
    assert (row.speedup, row.peer.runner) == (4, "default")


def test_a_wrong_answer_has_no_speedup():
    run = [timed("resnet50", TENSORWELD, 100, error=float("nan")), timed("resnet50", "default", 400)]
    [row] = report.merge([run])
    assert row.speedup is None
    assert "WRONG" in report.summary(run)


def test_publishing_replaces_only_the_results(tmp_path):
    page = tmp_path / "performance.md"
    page.write_text(f"before\n{report.BEGIN}\nstale\n{report.END}\nafter\n")
    times = {"timm:<a>": (100, 200), "timm:b": (100, 800)}
    for name, (ours, peer) in times.items():
        save(tmp_path / f"{peer}.json", [timed(name, TENSORWELD, ours), timed(name, "default", peer)])
    report.publish([load(path) for path in tmp_path.glob("*.json")], page)

    text = page.read_text(encoding="utf-8")
    assert text.startswith("before\n")
    assert text.endswith("\nafter\n")
    assert "stale" not in text
    assert "**4.00x**, over 2 of 2" in text
    assert {"timm:<a>", "8.00x"} <= set(ElementTree.parse(page.with_suffix(".svg")).getroot().itertext())
