"""A search for texts in every byte of a folder, and in every array and table decoded from it."""

import pandas as pd
import zarr
from safetensors.numpy import load_file


def places_holding(folder, patient, hashes):
    """List the files and arrays that hold the id, or the start of one of these frame hashes."""
    texts = [patient, *(frame[:12] for frame in hashes)]
    found = []
    for path in sorted(folder.rglob("*")):
        contents = [str(path.relative_to(folder)).encode(), *_contents(path)]
        if any(text.encode() in content for content in contents for text in texts):
            found.append(str(path.relative_to(folder)))
    return found


def _contents(path):
    if not path.is_file():
        return
    yield path.read_bytes()
    if path.suffix == ".parquet":
        yield pd.read_parquet(path).to_csv().encode()
    elif path.name == "zarr.json" and b'"array"' in path.read_bytes():
        values = zarr.open_array(path.parent, mode="r")[:]
        yield values.tobytes() if values.dtype.kind == "f" else repr(values.tolist()).encode()
    elif path.suffix == ".safetensors":
        for array in load_file(path).values():
            if array.dtype == "int64":  # A matcher keeps its frames' hashes as numbers.
                yield " ".join(f"{number:015x}" for number in array.ravel().tolist()).encode()
