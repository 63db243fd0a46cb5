import json
import re

import numpy as np
import pytest

from fsl_jax.commands import report
from fsl_jax.commands.common import call
from fsl_jax.reporting.formats import as_markdown
from sweeps.results_page import read_table
from tests.reporting.scores import EPISODES


def test_seeds_share_a_row_and_rows_are_paired_with_the_first(write, rows):
    runs = [write(f"h{seed}", EPISODES + 2 * seed, fields={"seed": seed}) for seed in range(3)]
    runs.append(write("f", EPISODES + np.array([1, -1, 1, -1]), "method=feat"))
    assert rows(*runs, "--no-published") == {
        "": ["accuracy"],
        "HGNN": ["52.00 ± 25.30, σ 2.00"],
        "FEAT": ["50.00 ± 24.82 (−2.00 ± 1.13)"],
        "nearest_mean": ["40.00 ± 25.30"],
    }


def test_a_row_is_named_by_what_sets_it_apart_and_shots_are_columns(write, rows):
    five = {"train.steps": 7}
    runs = [write("a"), write("b", options="shots=5", fields=five)]
    runs.append(write("c", options="shots=5", fields=five | {"method.distance": "euclidean"}))
    table = rows(*runs, write("d", options="method=egnn,atrm=true"), "--no-published")
    assert table[""] == ["1-shot", "5-shot"]
    assert {label: [bool(cell) for cell in cells] for label, cells in table.items() if "GNN" in label} == {
        "HGNN, inductive": [True, True],
        "HGNN, inductive, distance=euclidean": [False, True],
        "EGNN + ATRM, transductive": [True, False],
    }


def test_two_runs_of_one_seed_are_not_pooled(write, rows):
    table = rows(write("a"), write("b", EPISODES + 1), "a/", "--no-published")
    assert [label for label in table if "HGNN" in label] == ["HGNN (a)", "HGNN (b)"]


def test_each_row_takes_the_baseline_above_it_or_its_own_control(write, rows):
    runs = [write(name, EPISODES + 2**i, f"method={name}") for i, name in enumerate(["hgnn", "pgnn", "ignn", "feat"])]

    def leads(*flags):
        return [re.findall(r"\((\S+)", cells[0]) for cells in rows(*runs, "--no-published", *flags).values()][1:5]

    assert leads("--against=hgnn", "--against=ignn/") == [[], ["+1.00"], [], ["+4.00"]]
    assert leads("--against=nearest_mean") == [["+11.00"], ["+12.00"], ["+14.00"], ["+18.00"]]


def test_a_control_has_no_row_where_features_differ(write, rows):
    assert "nearest_mean" not in rows(write("a"), write("b", options="method=feat", control=EPISODES[::-1]))


@pytest.mark.parametrize("options", ["method=feat", ""])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data_fingerprint": "bbbb"}, "data fingerprints, aaaa and bbbb"),
        ({"eval_seed": 1}, "eval.seed, 0 and 1"),
        ({"sampler_version": 2}, "sampler versions"),
        ({"scores": EPISODES[:3]}, "eval.episodes, 4 and 3"),
    ],
)
def test_other_data_or_episodes_are_not_paired(write, rows, options, changes, message):
    runs = [write("a"), write("b", options=options, fields={"seed": 1}, **changes)]
    with pytest.raises(SystemExit, match=f"a and b cannot be paired.*{message}"):
        rows(*runs)
    table = rows(*runs, "--unpaired", "--no-published")
    assert len(set(table[""])) == 2 and "(" not in str(table)


def test_the_evaluation_that_all_runs_share_is_taken(write, rows):
    write("a", EPISODES[:2])
    assert rows(write("a"), write("b", EPISODES[:2] + 1, "method=feat"))["FEAT"] == ["31.00 ± 19.60 (+1.00 ± 0.00)"]


def test_an_evaluation_of_earlier_weights_is_left_out(write, rows):
    write("a", outliers=0.2, checkpoint_step=1)
    assert rows(write("a"))[""] == ["accuracy"]


def test_published_figures_stand_beside_the_episodes_that_they_are_for(write, rows):
    table = rows(write(write("a"), outliers=0.2))
    assert table[""] == ["plain", "20% swapped"]
    assert table["*HGNN, Conv4 (HGNN's paper)*"] == ["55.63 ± 0.20", ""]
    assert table["*MAML, Conv4 (HGNN's paper; quoted only)*"] == ["48.70 ± 1.84", ""]
    assert not any("DeepEMD" in label or "FEAT" in label for label in table)
    assert not any("paper" in label for label in rows("a", "--only=0.2outliers"))
    assert not any("paper" in label for label in rows(write("b", split="val")))


@pytest.mark.parametrize("data", ["cub", "cub_feat"])
def test_hgnns_published_figure_stands_beside_either_split_of_cub(write, rows, data):
    assert rows(write("a", data=data))["*HGNN, Conv4 (HGNN's paper)*"] == ["69.02 ± 0.22"]


def test_files_hold_the_table_and_names_stay_text(write, tmp_path, capsys):
    runs = [write("a", method="[$\\frac{|_<b>"), write("b", EPISODES + 1)]
    call(report, [*runs, "--plot=lead", *(f"--save=out/t{suffix}" for suffix in report.SUFFIXES)])
    printed, out = capsys.readouterr().out, tmp_path / "out"
    stored = json.loads((out / "t.json").read_bytes())
    assert printed == (out / "t.md").read_text("utf-8").partition("\n<!--")[0] == as_markdown(read_table(stored))
    assert r"| \[\$\\frac{\|\_\<b\> | 50.00" in printed
    latex = (out / "t.tex").read_text()
    assert r"{[}\${\textbackslash}frac\{\textbar{}\_\ensuremath{<}b\ensuremath{>} &" in latex
    assert r"\label{tab:t}" in latex
    assert (out / "t.caption.txt").read_text().startswith("Paired lead over [$")
    assert stored["runs"]["b"]["changed_fields"]["pretrain.steps"] == 150_000
    assert (out / "t.png").read_bytes().startswith(b"\x89PNG") and (out / "t.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "nowhere is not a workdir"),
        (["training"], "no results yet"),
        (["cut"], "not a whole evaluation"),
        (["newer"], "newer fsl_jax"),
        (["--only=dirichlet"], "There are test-1shot"),
        (["--against=b"], "no row for b"),
        (["--against=sinkhorn"], "do not score sinkhorn"),
        (["--against=a", "--unpaired"], "Leave one out"),
        (["--save=t.md", "--save=t.doc"], "Unknown kind of file '.doc'"),
        (["--plot=lead", "--save=t.md"], "no lead to plot"),
        (["--plot=method.temprature", "--save=t.md"], "Did you mean 'method.temperature'"),
        (["--plot=method.dropout"], "is 0.5 in every run"),
        (["--plot=method.layers"], "No run's training depends on"),
        (["--label=a}b", "--save=t.md"], "cannot be a LaTeX label"),
        (["--name=b=Ours"], "Unknown row or column 'b'"),
        (["--name=Ours"], "gives no new name"),
        (["--name=a=nearest_mean"], "Two rows would be named"),
        (["--controls=tim"], "Unknown control 'tim'"),
    ],
)
def test_mistakes_are_named(write, tmp_path, arguments, message):
    write("newer", format_version=2)
    (tmp_path / write("training") / "results.json").unlink()
    next((tmp_path / write("cut")).glob("evaluations/*")).write_text('{"accuracy"')
    with pytest.raises(SystemExit, match=message):
        call(report, [write("a"), *arguments])
    assert not (tmp_path / "t.md").exists()


def test_a_caption_tells_images_per_class_from_queries_per_class(write, capsys):
    call(report, [write("a", data_title="CIFAR-FS, 40 images per class", queries=1)])
    assert re.search("40 images per class, .*, 1 query per class", capsys.readouterr().out)


@pytest.mark.parametrize("damage", ["deleted", "truncated", "zeroed", "emptied"])
@pytest.mark.parametrize("name", ["config.json", "results.json", "evaluations/*.json"])
def test_a_damaged_file_is_named(write, tmp_path, name, damage):
    file = next((tmp_path / write("a")).glob(name))
    content = file.read_bytes()
    file.unlink()
    if damage != "deleted":
        damaged = {"truncated": content[:200], "zeroed": bytes(len(content)), "emptied": b'{"format_version": 1}'}
        file.write_bytes(damaged[damage])
    real_name = "test-5way-1shot-0unlabelled-15query-balanced-4episodes-seed0.json"
    with pytest.raises(SystemExit, match=real_name if (name[0], damage) == ("e", "deleted") else file.name):
        call(report, ["a"])


def test_each_folder_of_images_has_its_own_column(write, rows):
    def folder(name, path, title, fingerprint, options=""):
        fields = {"data.name": "folder", "data.path": path}
        return write(
            name, options=options, fields=fields, data="folder", data_title=title, data_fingerprint=fingerprint
        )

    runs = [folder("released", "/data/birds", "your images", "1"), folder("copy", "/b", "b", "1", "method=feat")]
    runs += [folder("c", "/cars/test", "test", "2"), folder("d", "/dogs/test", "test", "3")]
    table = rows(*runs)
    assert table[""] == ["birds", "cars/test", "dogs/test"]
    assert all(table["HGNN"]) and "(" in table["FEAT"][0]


def test_imported_episodes_pair_only_with_the_same_list(write, rows):
    runs = [write("a"), write("b", options="method=feat", imported_episodes="abc")]
    runs.append(write("c", options="method=pgnn", imported_episodes="abc", eval_seed=3))
    table = rows(*runs, "--against=b")
    assert table[""] == ["plain", "episode list abc"]
    assert table["HGNN"] == ["50.00 ± 25.30", ""] and table["PGNN"] == ["", "50.00 ± 25.30 (+0.00 ± 0.00)"]
    assert table["*HGNN, Conv4 (HGNN's paper)*"][1] == ""


def test_a_method_without_weights_serves_as_a_control(write, rows):
    scored = {"method": list(EPISODES), "nearest_mean": list(EPISODES - 10), "tim": list(EPISODES - 3)}
    run = write("a", per_episode=scored, controls={"nearest_mean": {}, "tim": {"image_ci95": 30}}, image_ci95=31)
    table = rows(run, "--against=tim", "--controls=tim", "--no-published")
    assert table["HGNN"] == ["50.00 ± 25.30 [± 31.00] (+3.00 ± 0.00)"]
    assert table["tim"] == ["47.00 ± 25.30 [± 30.00]"] and "nearest_mean" not in table
    assert "tim" not in rows(run, write("b", options="method=feat", control=EPISODES))
