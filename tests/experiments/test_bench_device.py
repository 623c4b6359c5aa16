"""`make bench-device`, on simulated devices."""

from tests.support import ROOT, finish, read_csv, start

SMALL = ["--encoders=compact", "--members", "1", "2", "--precisions=float32", "--image_size=16"]


def bench(out, *more):
    arguments = ("-m", "experiments.benchmark.device", *SMALL, f"--out={out}", *more)
    arguments += ("--no_photographs",)
    finish(start(*arguments, devices=2, cwd=ROOT))
    return read_csv(out)


def test_members_are_spread_over_the_devices(tmp_path):
    rows = bench(tmp_path / "table.csv")
    assert [(row["members"], row["member_map"], row["devices"]) for row in rows] == [
        (count, way, count) for count in "12" for way in ("loop", "vmap")
    ]
    assert all(float(row["member_steps_a_second"]) > 0 and not row["left_out"] for row in rows)


def test_rows_that_there_is_no_time_for_say_so(tmp_path):
    rows = bench(tmp_path / "table.csv", "--minutes=0")
    assert [row["left_out"] for row in rows] == ["out of time"] * 4
