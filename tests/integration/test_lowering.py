"""What TPUs and GPUs would be given to compile. It needs neither, nor libtpu."""

import json
import re
import subprocess
import sys

from fsl_jax.methods import METHODS
from tests.integration.commands import ROOT

WEIGHTLESS = ",".join(name for name, kind in METHODS.items() if not kind.has_weights)
FROZEN = "pretrain.steps=0 train.frozen_fraction=1"
SEVERAL = "data.more_sets=cub= eval.more_sets=cifar_fs="
# Each size that variable episodes are padded to is a program of its own.
FEW = "eval.episodes=2 validation.episodes=2"
CONFIGS = [
    f"hgnn_mini.py eval.hard=true eval.controls={WEIGHTLESS}",
    "hgnn_tiered.py:backbone=resnet12,method=feat",  # Streamed, since its images fill too much of a chip.
    "hgnn_cifar_fs.py:budget=best,shots=5 eval.finetune_steps=2",
    "egnn_mini.py:atrm=true",
    "dpgn_mini.py:atrm=true",
    f"egnn_cifar_fs.py:budget=best {FROZEN}",
    f"dpgn_cifar_fs.py:budget=cpu,transductive=false {FROZEN}",
    "hgnn_cifar_fs.py:backbone=dinov2_small,method=gnn",
    "hgnn_cifar_fs.py:backbone=dinov2_small,tune=lora eval.finetune_steps=2 eval.finetune_weights=norms",
    "hgnn_cifar_fs.py:backbone=dinov2_small,tune=all,method=cosine backbone.remat=false",
    f"hgnn_cifar_fs.py:budget=cpu,method=tpn {FROZEN}",
    f"hgnn_mini.py:protocol=variable pretrain.steps=0 {SEVERAL} {FEW}",
    f"egnn_cifar_fs.py:budget=best,atrm=true,protocol=variable {FROZEN} {FEW} eval.controls={WEIGHTLESS}",
]
# The CPU's own rewrites are marked by their barriers, and its linear algebra by LAPACK.
CPU_ONLY = re.compile("lapack|cpu|callback|python", re.IGNORECASE)
HOST_OPERATIONS = {"send", "recv", "infeed", "outfeed"}


def test_no_program_holds_a_cpu_operation_a_host_callback_or_float64():
    command = [sys.executable, "-m", "tests.integration.lower_for_accelerators", *CONFIGS]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    programs = list(map(json.loads, done.stdout.splitlines()))
    for program in programs:
        assert not list(filter(CPU_ONLY.search, program["calls"])), program
        assert not HOST_OPERATIONS & {*program["operations"]} and "f64" not in program["types"], program
        if program["name"].startswith(("pretrain_step", "joint_step", "embed_stored", "finetune")):
            # Rematerialisation has barriers of its own, and so has the masked pool, which NVIDIA's GPUs take.
            remat = "tune=" in program["config"] and not program["name"].startswith("embed_stored")
            barrier = "optimization_barrier" in program["operations"]
            assert "bf16" in program["types"], program
            assert barrier == remat or (barrier and program["platform"] == "cuda"), program
    steps = {"pretrain_step", "frozen_step", "joint_step", "of_features", "of_images", "finetune_and_count"}
    wanted = {*steps, "embed_stored", "extract_stored", "fit", "sample_chunk", "count_correct_in_batches"}
    for platform in ("tpu", "cuda"):
        assert {x["name"].partition(",")[0] for x in programs if x["platform"] == platform} >= wanted
    assert len({program["config"] for program in programs}) == len(CONFIGS)
