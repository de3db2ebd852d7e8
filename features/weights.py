"""Weights files: fetching them from the Hugging Face Hub, reading, hashing and checking them."""

import hashlib
import json
import tempfile
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Literal

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from storage.errors import InputError

Hub = Literal["cached", "if missing", "latest"]
"""When to use the network: never; for a file that is not cached; or to find the latest commit."""

SUPPLY = "or give a local safetensors file as `weights` in the feature set's settings"
_LOG_IN = "log in with `hf auth login`, or set HF_TOKEN"
_WEIGHTS = "model.safetensors"


class HubError(InputError):
    """A file cannot be downloaded from the Hub, or checked against it."""


class MisfitError(InputError):
    """The weights do not match the architecture."""


def read_weights(file: Path) -> dict[str, torch.Tensor]:
    try:
        with safe_open(file, framework="pt") as tensors:
            return {name: tensors.get_tensor(name) for name in tensors.keys()}  # noqa: SIM118
    except FileNotFoundError:
        raise InputError(f"The weights {file} do not exist. Correct the path.") from None
    except (SafetensorError, OSError) as error:
        raise InputError(
            f"{file} is not a whole safetensors file ({error}). Pickled weights (.pt, .pth, .bin) "
            "are never loaded: save them with safetensors.torch.save_file."
        ) from None


def hash_tensors(tensors: Mapping[str, torch.Tensor]) -> str:
    """Hash tensor names, types, shapes and values, so that re-saving weights keeps their hash."""
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()[:32]


def hash_weights(file: Path) -> str:
    """Return `hash_tensors` of a safetensors file."""
    return hash_tensors(read_weights(file))


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the tensors whose names have this prefix, without it."""
    return {n.removeprefix(prefix): own for n, own in tensors.items() if n.startswith(prefix)}


def misfits(model: nn.Module, weights: Mapping[str, Tensor]) -> tuple[set[str], ...]:
    """Return the names of the tensors that are missing, of another shape, and unknown."""
    expected = model.state_dict()
    reshaped = {
        n for n in expected.keys() & weights.keys() if expected[n].shape != weights[n].shape
    }
    missing = {n for n in expected.keys() - weights.keys() if not n.endswith("num_batches_tracked")}
    return missing, reshaped, weights.keys() - expected.keys()


def refuse_misfits(model: str, *found: Collection[str]) -> None:
    faults = [
        f"{len(names)} tensors {fault} (such as {min(names)})"
        for names, fault in zip(found, ("missing", "of another shape", "unknown"), strict=False)
        if names
    ]
    if faults:
        raise MisfitError(
            f"the weights do not fit {model}: {'; '.join(faults)}. "
            "Set `model` to the architecture that they were saved from."
        )


class HubFiles:
    """Fetches models' files, all those of one repository from one commit.

    That is the one in `revisions`, or else the one that its first file is found at.
    """

    def __init__(self, hub: Hub, revisions: Mapping[str, str]) -> None:
        self._hub, self._revisions = hub, revisions
        self.commits: dict[str, str] = {}
        """The commit of each repository that a file has come from."""

    def weights(self, source: str) -> Path:
        """Return the weights of a Hub model or a folder, as one file even if they are sharded."""
        with suppress(HubError):
            if (file := self.fetch(source, _WEIGHTS)).is_file():
                return file
        try:
            index = self.fetch(source, f"{_WEIGHTS}.index.json").read_text(encoding="utf-8")
        except (HubError, FileNotFoundError):
            return self.fetch(source, _WEIGHTS)  # Its error is the one that the user should see.
        shards = (self.fetch(source, n) for n in set(json.loads(index)["weight_map"].values()))
        return temporary_file({n: t for shard in shards for n, t in read_weights(shard).items()})

    def fetch(self, repository: str, name: str) -> Path:
        """Return a file of a Hub repository, or of a folder that is given by its absolute path."""
        if Path(repository).is_absolute():
            return Path(repository, name)
        from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

        commit = self.commits.get(repository) or self._revisions.get(repository)
        try:
            file = self._download(repository, name, commit)
        except HubError:
            raise
        except GatedRepoError as error:
            raise HubError(
                f"{repository} is a gated model. Accept its terms at "
                f"https://huggingface.co/{repository}, then {_LOG_IN}."
            ) from error
        except RepositoryNotFoundError as error:
            raise HubError(
                f"The Hugging Face Hub has no model {repository}. Check the name. If it is "
                f"private, {_LOG_IN}."
            ) from error
        except Exception as error:  # The client raises its HTTP library's errors, which change.
            where = f"{repository} at revision {commit}" if commit else repository
            raise HubError(
                f"Cannot get {name} of {where} from the Hugging Face Hub ({_first_line(error)}). "
                f"Check the name and the network, {SUPPLY}."
            ) from error
        self.commits[repository] = commit or file.parent.name  # It lies in snapshots/COMMIT/.
        return file

    def _download(self, repository: str, name: str, commit: str | None) -> Path:
        import huggingface_hub as hf

        cached = hf.try_to_load_from_cache(repository, name, revision=commit)
        if isinstance(cached, str) and (commit or self._hub != "latest"):
            return Path(cached)
        if self._hub == "cached":
            raise HubError(f"{name} of {repository} has not been downloaded yet.")
        # A download quietly returns the cached file when the Hub is out of reach; this does not.
        hf.get_hf_file_metadata(hf.hf_hub_url(repository, name, revision=commit))
        return Path(hf.hf_hub_download(repository, name, revision=commit))


def pinned_weights(repository: str, revision: str, hub: Hub) -> Path:
    """Return the weights of a Hub model at one commit. Once downloaded, they need no network."""
    import huggingface_hub as hf

    try:
        return Path(
            hf.hf_hub_download(
                repository, _WEIGHTS, revision=revision, local_files_only=hub == "cached"
            )
        )
    except Exception as error:  # As in `HubFiles.fetch`.
        raise HubError(
            f"Cannot get {repository} from the Hugging Face Hub ({_first_line(error)}). Check the "
            f"network. Or run `hf download {repository} {_WEIGHTS} --revision {revision}` on "
            f"another machine, and copy its Hub cache to {hf.constants.HF_HUB_CACHE}."
        ) from error


def temporary_file(tensors: Mapping[str, Tensor]) -> Path:
    """Save tensors in a file that lasts as long as this process."""
    file = Path(_temporary_folder().name, f"{hash_tensors(tensors)}.safetensors")
    if not file.exists():
        save_file({name: tensor.contiguous().clone() for name, tensor in tensors.items()}, file)
    return file


@cache
def _temporary_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="miv-weights-")


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
