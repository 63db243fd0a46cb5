"""Writes the package's models from the runs of sweeps/long.txt: python sweeps/ship_models.py runs/long"""

import dataclasses
import sys
from pathlib import Path

import numpy as np

import fsl_jax
from fsl_jax.pretrained import MODELS_FOLDER
from fsl_jax.runtime.files import HALVED, read_arrays, write_arrays

MODELS = ("hgnn_mini", "hgnn_cub", "hgnn_cifar_fs", "egnn_atrm_cifar_fs", "dpgn_atrm_cifar_fs")
# Larger models keep their kernels in float16, so that all fit in 12 MB.
LARGEST_EXACT = 1_000_000


def ship(workdir: Path, file: Path) -> None:
    model = fsl_jax.load(workdir)
    model.save(file)
    arrays, metadata = read_arrays(file)
    # The hashes of single images would take 400 kB. Those of the classes and of their names stay.
    record = dataclasses.replace(model.record, seen=dataclasses.replace(model.record.seen, images=()))
    if sum(x.nbytes for x in arrays.values()) > LARGEST_EXACT:
        arrays = {name: x.astype(np.float16) if name.endswith("kernel") else x for name, x in arrays.items()}
        metadata[HALVED] = "kernels"
    write_arrays(file, arrays, metadata | {"record": record.to_json()})


if __name__ == "__main__":
    for name in (f"{model}_{shots}shot" for model in MODELS for shots in (1, 5)):
        ship(Path(sys.argv[1], name), MODELS_FOLDER / f"{name}.safetensors")
