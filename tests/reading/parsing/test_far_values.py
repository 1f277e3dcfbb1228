import shlex

import numpy as np
import pandas as pd
import pytest

RANDOM = np.random.default_rng(0)
N = 240


def spread(low, high, digits=2, n=N):
    return RANDOM.uniform(low, high, n).round(digits)


def planted(values, *codes, rows=N // 5):
    values = values.astype(float)
    values[1 : 1 + rows] = np.resize(codes, rows)
    return pd.DataFrame({"x": values})


@pytest.mark.parametrize(
    ("values", "codes", "rows"),
    [
        (spread(0.5, 12), [-200], 48),
        (spread(0.15, 1.3), [-9.99], 48),
        (spread(2, 1500), [-200], 48),
        (spread(-30, 45), [-200], 48),
        (spread(0, 40), [1234.5], 4),
        (spread(18, 90, 0), [-7], 10),
        (spread(1, 5, 0), [77], 10),
        (spread(0, 17, 0), [98, 99], 20),
        (spread(0, 20), [-8888, 7777], 20),
        (spread(0, 1), [9999999999], 1),
        (spread(50, 90), [71_500.25], 1),
        (spread(0.5, 12, n=150_000), [-200], 3),
    ],
)
def test_a_value_far_from_the_rest_is_pointed_out_with_the_flag_that_blanks_it(read, values, codes, rows):
    frame = planted(values, *codes, rows=rows)

    flags = [shlex.split(note.message.rpartition("--read ")[2].rstrip(".")) for note in read(frame).warnings]

    assert len(flags) == len(codes)
    mended = read(frame, read={"blanks": [flag[0].removeprefix("blanks=") for flag in flags]})
    assert (mended.column("x").missing, mended.warnings) == (rows, [])


@pytest.mark.parametrize(
    "frame",
    [
        planted(spread(200, 260), 0),
        planted(RANDOM.lognormal(3, 1, N), 0),
        planted(spread(15_000, 500_000), 500_001),
        planted(spread(0, 20, 0), -1),
        planted(spread(0, 30), 40),
        pd.DataFrame({"x": [1, 10, 100, 1000] * 60}),
        pd.DataFrame({"x": RANDOM.lognormal(0, 2, N)}),
    ],
)
def test_a_true_spike_or_a_long_tail_is_left_alone(read, frame):
    assert not read(frame).warnings
