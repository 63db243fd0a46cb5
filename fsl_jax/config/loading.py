"""From `--config=FILE:OPTIONS` and `--config.FIELD=VALUE` to a config."""

import difflib
import runpy
import traceback
from collections.abc import Mapping
from pathlib import Path

from ml_collections import ConfigDict

from fsl_jax.config.fields import default_config, flatten
from fsl_jax.config.values import parse_value
from fsl_jax.errors import UserError, unknown

PACKAGE = Path(__file__).parents[1]
# A wheel holds the configs inside the package, a checkout beside it.
SHIPPED = PACKAGE / "configs" if (PACKAGE / "configs").is_dir() else PACKAGE.parent / "configs"


def load_config(spec: str, overrides: Mapping[str, object] | None = None) -> ConfigDict:
    """Runs a config file's `get_config`, then sets the dotted fields in `overrides`.

    Args:
        spec: `FILE` or `FILE:OPTIONS`, as in `configs/hgnn_mini.py:shots=5`. The shipped configs
            are found from any folder.
    """
    file, options = split_spec(spec)
    config = _run(_find(Path(file).expanduser()), options)
    for field, value in (overrides or {}).items():
        _override(config, field, str(value))
    return config


def split_spec(spec: str) -> tuple[str, str]:
    file, suffix, options = spec.partition(".py:")
    return (f"{file}.py", options) if suffix else (spec, "")


def _find(file: Path) -> Path:
    if file.is_file():
        return file
    shipped = {f"configs/{path.name}": path for path in sorted(SHIPPED.glob("*.py"))}
    for name in (file.as_posix(), f"configs/{file.as_posix()}"):
        if name in shipped:
            return shipped[name]
    raise unknown("config file", str(file), shipped)


def _run(file: Path, options: str) -> ConfigDict:
    if file.suffix != ".py":
        raise UserError(f"{file} is not a Python file.\nGive --config a file that defines get_config(options).")
    try:
        return runpy.run_path(str(file))["get_config"](options).lock()
    except UserError:
        raise
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)]
        where = f"{file}, line {lines[-1]}" if lines else str(file)
        raise UserError(
            f"{where}: {type(error).__name__}: {error}\nMend the file; its get_config(options) must return a config."
        ) from error


def _override(config: ConfigDict, field: str, text: str) -> None:
    known = flatten(config)
    if field not in known:
        nearest = difflib.get_close_matches(field, known, n=1, cutoff=0)[0]
        raise unknown("field", field, (name for name in known if name.split(".")[0] == nearest.split(".")[0]))
    parent, _, name = field.rpartition(".")
    section = config[parent] if parent else config
    unset = text.lower() == "none" and flatten(default_config()).get(field, 0) is None
    section[name] = None if unset else parse_value(field, text, section.get_type(name))
