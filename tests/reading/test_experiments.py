import pytest

from foldwise.core.errors import InputError
from foldwise.reading.experiments import is_experiment_file, load_experiment, parse_value

PLAIN = "source: ../data/t.csv\ntarget: größe\nscore: {source: new.csv, out: out/p.csv}\n"


def test_the_name_and_paths_come_from_the_file(save, tmp_path):
    path = save(PLAIN, "experiments/my test.YML")

    experiment = load_experiment(path, {"folds": 3})

    assert is_experiment_file(path) and not is_experiment_file("t.csv")
    assert (experiment.name, experiment.folds, experiment.source) == (
        "my_test",
        3,
        str(tmp_path / "data/t.csv"),
    )
    assert experiment.score.out == str(tmp_path / "experiments/out/p.csv")


@pytest.mark.parametrize(
    "content",
    [
        *(PLAIN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")),
        PLAIN.replace("\n", "  # why\r\n"),
        PLAIN.replace(": ", ":\xa0"),
        f"---\n{PLAIN}name:\nfeatures:\n",
    ],
)
def test_a_file_as_people_save_it_equals_its_clean_twin(save, content):
    assert load_experiment(save(content, "e.yaml")) == load_experiment(save(PLAIN, "e.yaml"))


def test_names_stay_as_typed_and_settings_become_values(save):
    text = """
source: ${SALES}
target: on
positive: yes
features: [no, 010, 1.10, 2024-01-01, null]
kinds: {off: category}
read: {sheet: 01, blanks: [-999, NULL], day_first: Yes, separator: "\\t"}
params: {alpha: [1e-3, 1_000, .inf], standardize: FALSE, batch_size: all, label: "1"}
seed: 010
thresholds:
  performance: &limits {warn: 0.4, fail: 0.2}
  generalization: {<<: *limits, fail: 0.5}
"""
    experiment = load_experiment(save(text, "e.yaml"))

    assert (experiment.source, experiment.target, experiment.positive) == ("${SALES}", "on", "yes")
    assert experiment.features == ("no", "010", "1.10", "2024-01-01", "null")
    assert (experiment.kinds, experiment.seed) == ({"off": "category"}, 10)
    assert experiment.read.model_dump(exclude_none=True) == {
        "sheet": "01",
        "blanks": ("-999", "NULL"),
        "day_first": True,
        "separator": "\t",
    }
    assert experiment.params == {
        "alpha": [0.001, 1000, "inf"],
        "standardize": False,
        "batch_size": "all",
        "label": "1",
    }
    assert experiment.thresholds["generalization"].model_dump() == {"warn": 0.4, "fail": 0.5}


def test_a_flags_value_is_read_as_the_file_would_read_it():
    texts = ["1e-3", "no", "[1, 2.5]", "auto", "{x: log}", "a: b", "[oops"]

    assert list(map(parse_value, texts)) == [0.001, False, [1, 2.5], "auto", {"x": "log"}, "a: b", "[oops"]


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
FAULTS = {
    "is empty": "# nothing\n",
    "key: value": "- source\n",
    "line 3: the key 'target' is given twice": "source: t.csv\ntarget: a\ntarget: b\n",
    "line 3: .*not tabs": "source: t.csv\nparams:\n\talpha: 1\n",
    "line 1: .*single quotes": "source: *.csv\n",
    "Did you mean 'target'": "source: t.csv\ntraget: a\n",
    "'source' is required": "target: a\n",
    "up to 1 MB": "source: t.csv\n" + "#" * 2**20,
    "aliases": LAUGHS,
    "refers to itself": "params: &p {a: *p}\n",
    "nested too deeply": "params: " + "[" * 600,
    "letters, digits": "source: t.csv\nname: ../outside\n",
    "source is": "source: !!python/object/apply:print [1]\n",
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_faulty_file_says_why(save, message):
    with pytest.raises(InputError, match=f"e.yaml.*{message}"):
        load_experiment(save(FAULTS[message], "e.yaml"))
