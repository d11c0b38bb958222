"""Writes compiled expressions as a model in a repository of Triton Inference Server."""

import importlib.resources
import os
import shutil
import tempfile
from pathlib import Path

from ... import _arguments, _native
from ..._errors import Error, InvalidError, StorageError
from . import _config, _digests, _ensemble, _tensors

_CONFIG = _digests.CONFIG
_CODE = "1/model.py"
_SAVED = "1/compiled.json"
# An ensemble needs a version's folder with nothing in it, which git and object stores would drop.
_PLACEHOLDER = "1/.keep"


def export(
    compiled: _native.Compiled,
    repository: object,
    name: str,
    *,
    max_batch_size: object,
    model: str | None,
    ensemble: str | None,
    overwrite: object,
) -> None:
    """Writes the model `name`, and the `ensemble` that feeds `model` with it. All is checked before any is written."""
    place = _arguments.path("repository", repository)
    overwrite = _arguments.flag("overwrite", overwrite)
    if "://" in place:
        raise InvalidError("the repository must be a local folder; export there, and then upload it")
    if model is None and ensemble is not None:
        raise InvalidError("ensemble= needs model=, the name of your model in the repository")
    exported = _config.Model(
        _model_name("name", name),
        _arguments.integer("max_batch_size", max_batch_size, most=_arguments.MAX_INT32),
        _tensors.of_schema(compiled.input_schema(), "input"),
        _tensors.of_schema(compiled.schema(), "output"),
    )
    folder = Path(place)
    try:
        others = {}
        if model is not None:
            model = _model_name("model", model)
            ensemble = _model_name("ensemble", f"{model}_ensemble" if ensemble is None else ensemble)
            # Some file systems take no notice of case.
            if len({each.casefold() for each in (name, model, ensemble)}) < 3:
                raise InvalidError(f"name, model and ensemble must differ, but are {name!r}, {model!r}, {ensemble!r}")
            consumer = _ensemble.read(folder / model)
            exported = _ensemble.fitted(exported, consumer)
            others[ensemble] = {_CONFIG: _config.of_ensemble(ensemble, exported, consumer), _PLACEHOLDER: ""}
        code = importlib.resources.files(__package__).joinpath("_model.py").read_text("utf-8")
        models = {name: {_CONFIG: _config.of_model(exported), _CODE: code}, **others}
        if not overwrite:
            for each in models:
                _require_replaceable(folder / each)
        _publish(folder, models, compiled)
    except Error:
        raise
    except OSError as error:
        raise StorageError(f"cannot export to {folder}: {error}", file=place) from error


def _model_name(what: str, value: object) -> str:
    name = _arguments.string(what, value)
    if not name.strip() or name.startswith(".") or not name.isprintable() or any(sign in name for sign in "/\\:"):
        raise InvalidError(
            f"{what} must be the name of one folder in the repository, with no leading dot and none of / \\ :, "
            f"not {name!r}"
        )
    return name


def _publish(repository: Path, models: dict[str, dict[str, str]], compiled: _native.Compiled) -> None:
    """Puts the models' folders in place by renaming, so that a server never sees part of one."""
    repository.mkdir(parents=True, exist_ok=True)
    # The draft lies within the repository, which may be a separate mount that renaming cannot reach.
    draft = Path(tempfile.mkdtemp(prefix=".arrowfeed-", dir=repository))
    try:
        (draft / "old").mkdir()
        for name, files in models.items():
            (draft / "new" / name / "1").mkdir(parents=True)
            for file, text in files.items():
                (draft / "new" / name / file).write_bytes(text.encode())
            if _CODE in files:
                compiled.save(str(draft / "new" / name / _SAVED))
            _digests.append(draft / "new" / name)
        moves = [(repository / name, draft / "old" / name) for name in models if os.path.lexists(repository / name)]
        _move_all([*moves, *((draft / "new" / name, repository / name) for name in models)])
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    """Makes all the moves, or none."""
    if moves:
        (source, target), *rest = moves
        source.rename(target)
        try:
            _move_all(rest)
        except BaseException:
            target.rename(source)
            raise


def _require_replaceable(folder: Path) -> None:
    """Fails if replacing `folder` would lose anything but what an export wrote."""
    if not os.path.lexists(folder):
        return
    is_folder = folder.is_dir() and not folder.is_symlink()
    if is_folder and not any(path.is_symlink() or not path.is_dir() for path in folder.rglob("*")):
        return
    config = folder / _CONFIG
    remedy = "choose another name, or pass overwrite=True to replace all of it"
    if not (is_folder and config.is_file() and _config.MARK.encode() in config.read_bytes()):
        raise InvalidError(f"{folder} exists, and is not a folder that was exported; {remedy}", file=str(folder))
    if change := _digests.first_change(folder):
        raise InvalidError(f"{folder} has {change}; {remedy}", file=str(folder))
