"""A model's folder. Replacing model.json is the one step that commits a save."""

import hashlib
import json
import os
from pathlib import Path

from safetensors.torch import load, save
from torch import Tensor

from orthogen.errors import InputError
from orthogen.storage.codec import decode, encode
from orthogen.storage.migrations import from_format_1
from orthogen.storage.schema import MODEL_FORMAT, SavedModel
from orthogen.system.files import atomic, digest, require_writable, write_text

MANIFEST = "model.json"
REPORT = "report.html"


def model_files(folder: Path) -> list[Path]:
    return [folder / MANIFEST, *folder.glob("tensors-????????????????.safetensors")]


def require_free(folder: Path, overwrite: bool) -> None:
    """Refuses a folder that a save would fail in, or whose model it would replace unasked."""
    if os.path.isfile(folder):  # noqa: PTH113 (Path.is_file raises where it may not look)
        raise InputError(f"{folder} is a file. A model is saved as a folder.")
    require_writable(folder / MANIFEST)
    if (folder / MANIFEST).exists() and not overwrite:
        raise InputError(f"{folder} already holds a model. Choose another folder, or ask to overwrite it.")


def tensors_name(content: bytes) -> str:
    return f"tensors-{hashlib.sha256(content).hexdigest()[:16]}.safetensors"


def write_folder(folder: Path, model: SavedModel, overwrite: bool) -> None:
    require_free(folder, overwrite)
    tensors: dict[str, Tensor] = {}
    body = encode(model, tensors)
    packed = save(tensors)
    name = tensors_name(packed)
    manifest = {"format": MODEL_FORMAT, "tensors": name, "checksum": digest(body), "model": body}
    old = model_files(folder)
    replacing = (folder / MANIFEST).exists()
    try:
        with atomic(folder / name, like=old[-1]) as temporary:
            temporary.write_bytes(packed)
        write_text(folder / MANIFEST, json.dumps(manifest, indent=1, allow_nan=False))
    except OSError as error:
        raise InputError(f"Cannot save to {folder}: {error.strerror or error}.") from error
    finally:  # also after a signal, which may come on either side of the commit
        if (folder / MANIFEST).is_file() and name.encode() in (folder / MANIFEST).read_bytes():
            stale = [path for path in old if path.name not in (MANIFEST, name)]
            stale += [folder / REPORT] if replacing else []
        else:
            stale = [] if folder / name in old else [folder / name]
        for path in stale:
            path.unlink(missing_ok=True)


def read_folder(folder: Path) -> SavedModel:
    if not (folder / MANIFEST).is_file():
        raise InputError(f"{folder} is not a model folder: it has no {MANIFEST}.")
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["format"] > MODEL_FORMAT:
            raise InputError(
                f"{folder} has format {manifest['format']}, from a newer OrthoGen; this one reads up to "
                f"{MODEL_FORMAT}. Upgrade to open it."
            )
        name = Path(manifest["tensors"]).name
        packed = (folder / name).read_bytes()
        if tensors_name(packed) != name:
            raise ValueError(f"{name} does not match its checksum")
        if digest(manifest["model"]) != manifest["checksum"]:
            raise ValueError(f"{MANIFEST} does not match its checksum")
        tensors = load(packed)
        body = manifest["model"]
        if manifest["format"] == 1:
            from_format_1(body, tensors)
        return decode(SavedModel, body, tensors)
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"The model in {folder} is damaged ({error}). Restore a copy, or fit it again."
        ) from error
