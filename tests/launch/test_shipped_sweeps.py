from pathlib import Path

import pytest

from fsl_jax import load_config
from fsl_jax.commands import common, train
from fsl_jax.config.checks import check_config
from fsl_jax.methods import METHODS
from fsl_jax.pretrained import SHIPPED_MODELS
from fsl_jax.reporting.comparing import BACKBONES, read_published
from launch.sweep import read_runs

TITLES = {name: method.title for name, method in METHODS.items()}
SWEEPS = sorted(Path(__file__).parents[2].glob("sweeps/*.txt"))


def configs(file):
    for run in read_runs(file, "root"):
        flags = common.parse(train, run)
        yield flags.workdir, load_config(flags.config, flags.fields)


@pytest.mark.parametrize("file", SWEEPS, ids=lambda file: file.stem)
def test_every_line_can_run_after_those_above_it(file):
    earlier = {}
    for workdir, config in configs(file):
        check_config(config)
        if config.backbone.init.startswith("root"):
            source = earlier[config.backbone.init]
            assert (source.data.name, source.backbone.name) == (config.data.name, config.backbone.name)
        else:
            init = config.backbone.init
            assert not init or init in (*SHIPPED_MODELS, "feat_conv4_mini.pth") or Path(file.parents[1], init).is_file()
        earlier[workdir] = config


@pytest.mark.parametrize("file", [file for file in SWEEPS if "table" in file.stem], ids=lambda file: file.stem)
def test_a_tables_sweep_has_the_runs_behind_its_rows(file):
    paper, table = file.stem.upper().split("_TABLE")
    fields = ("method", "backbone", "transductive", "data", "shots", "unlabelled")
    wanted = {
        (*(row[field] for field in fields), row["variant"].removeprefix("rerun"))
        for row in (x | {"data": x["data"].split()[0]} for x in read_published())
        if (row["paper"], row["table"]) == (paper, table) and row["method"].split(" + ")[0] in TITLES.values()
    }
    if file.stem == "atrm_table4":  # Its first and last rows repeat two of Table 1.
        wanted |= {(method, "ConvNet", "0", "mini_imagenet", "1", "0", "") for method in ("EGNN", "EGNN + ATRM")}
    found = {
        (
            TITLES[config.method.name] + " + ATRM" * config.method.atrm,
            BACKBONES[config.backbone.name],
            str(int(config.method.transductive)),
            config.data.name,
            str(check_config(config).eval_shape.shots),
            str(check_config(config).eval_shape.unlabelled),
            "".join(f"layer {layer}" for layer in config.method.atrm_layers),
        )
        for _, config in configs(file)
    }
    assert found == wanted
