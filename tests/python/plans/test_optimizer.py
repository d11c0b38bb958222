"""What the optimizer's rules do is shown by `explain`, and changes no row."""

import io
import re
from datetime import datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import arrowfeed as af
import numpy as np
import pytest
from arrowfeed import col, lit
from PIL import Image


def plans(dataset):
    """The verbs of the plan as written and as optimized, last first, and the text that follows them."""
    written, _, rest = dataset.explain(plans=True).partition("Plan as written:\n")[2].partition("Optimized plan:\n")
    optimized, _, queries = rest.partition("Optimized plan of the query")
    return *([line.split()[0].rstrip(":()") for line in plan.splitlines()] for plan in (written, optimized)), queries


def test_a_filter_is_shown_above_a_shuffle_and_then_beneath_it():
    dataset = af.from_dict({"a": range(10)}).shuffle(1).filter("a > 3")
    written, optimized, _ = plans(dataset)
    assert (written, optimized) == (["Filter", "Shuffle", "Scan"], ["Shuffle", "Filter", "Scan"])
    assert "Plan as written" not in dataset.explain()


def test_every_filter_of_one_pass_is_shown():
    dataset = af.from_dict({"a": range(10)}).filter("a > 3").shuffle(1).filter("a < 7")
    optimized = dataset.explain(plans=True).partition("Optimized plan:")[2]
    assert ("(a > 3)" in optimized, "(a < 7)" in optimized) == (True, True)


def test_steps_and_types_are_shown():
    start = af.image.decode("i")
    dataset = af.from_dict({"i": [b""], "a": [1]}).map(x=start.resize(64).random_flip(), b=col("a").cast("float32"))
    for shown in (dataset.explain(), dataset.map(y=start.resize(32)).explain()):
        assert re.search(r"image\.decode\(i.*\)\.resize\(size=64.*\)\.random_flip\(", shown)
        assert "cast(a, Float32)" in shown


def test_the_plan_of_a_query_is_shown():
    rows = af.from_dict({"a": range(10), "unread": range(10)})
    _, _, query = plans(af.sql("select a % 2 as odd, count(*) as n from rows group by 1", rows=rows))
    assert "Aggregate" in query
    assert "unread" not in query


def test_a_common_subexpression_is_computed_once():
    root = (col("a") + 1).sqrt()
    dataset = af.from_dict({"a": [3.0, 8.0]}).map(b=root + 1, c=root * 2)
    assert dataset.explain(plans=True).partition("Optimized plan:")[2].count("square_root") == 1
    assert list(dataset) == [{"a": 3, "b": 3, "c": 4}, {"a": 8, "b": 4, "c": 6}]


def test_a_common_subexpression_stays_under_its_guard():
    guarded = "case when a <> 0 then 6 / a {} end"
    dataset = af.from_dict({"a": [0, 2]}).map(b=guarded.format("+ 1"), c=guarded.format("* 2"))
    assert list(dataset.drop("a")) == [{"b": None, "c": None}, {"b": 4, "c": 6}]


def test_one_instant_in_two_zones_is_not_a_common_subexpression():
    start = datetime(2024, 1, 1, tzinfo=timezone.utc)
    zones = {"utc": start, "tokyo": start.astimezone(ZoneInfo("Asia/Tokyo"))}
    hours = {name: (lit(instant) + col("d")).dt.hour() for name, instant in zones.items()}
    assert af.from_dict({"d": [timedelta(hours=1)]}).map(**hours).drop("d")[0] == {"utc": 1, "tokyo": 10}


def test_equal_random_expressions_draw_apart():
    rows = af.from_dict({"a": range(20)}).map(b=af.random.uniform(), c=af.random.uniform()).to_arrow()
    assert set(rows["b"].to_pylist()).isdisjoint(rows["c"].to_pylist())


@pytest.mark.parametrize("format", ["jpeg", "png", "webp"])
def test_crops_that_share_a_decode_have_the_pixels_of_each_alone(format):
    file = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (96, 128, 3), np.uint8)).save(file, format)
    crops = {f"crop{nth}": af.image.decode("file").random_resized_crop(16) for nth in range(10)}
    dataset = af.from_dict({"file": [file.getvalue()] * 4}).map(**crops).drop("file")
    assert len(plans(dataset)[1]) > len(plans(dataset.select("crop0"))[1])
    together = dataset.to_arrow()
    assert all(dataset.select(name).to_arrow()[name] == together[name] for name in crops)
    assert together["crop0"] != together["crop1"]
