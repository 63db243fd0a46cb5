"""Ravi's `{train,val,test}.csv` and a flat `images/`. FEAT keeps the lists in `split/`."""

from collections.abc import Iterator

from fsl_jax.data.sources.label_csv import listed
from fsl_jax.data.sources.parts import matching, one_per_split
from fsl_jax.data.sources.sample import SPLITS, Sample
from fsl_jax.data.tables import Row, read_table
from fsl_jax.data.trees import Tree
from fsl_jax.errors import UserError, some

NAME = "Ravi's csv files and images"
FILES = r"{split}\.csv"


def recognise(tree: Tree) -> bool:
    lists = set(matching(tree, FILES).values())
    return len(lists) == len(SPLITS) and any("images" in name.split("/")[-3:-1] for name in tree.names)


def read(tree: Tree) -> Iterator[Sample]:
    table: dict[str, Row] = {}
    for split, name in one_per_split(tree, matching(tree, FILES)).items():
        own = read_table(tree, name)
        if twice := sorted(own.keys() & table.keys()):
            raise UserError(f"{name} in {tree.path} lists images of another split: {some(twice)}.\nKeep each in one.")
        table |= {file: Row(row.label, split) for file, row in own.items()}
    return listed(tree, table)
