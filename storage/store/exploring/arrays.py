"""Embeddings as a labelled array. xarray is slow to import, so this is imported on first use."""

from typing import Any

import xarray

from storage.store.exploring.showing import PicturedTable, with_pictures


class PicturedArray(xarray.DataArray):
    """Embeddings as (frame, channel). A notebook shows the pictures of a selection above them."""

    # xarray leaves this unset in the arrays that it derives, whose frames may be others.
    __slots__ = ("_rows",)

    def showing(self, rows: PicturedTable) -> "PicturedArray":
        self._rows = rows
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        # Saved as a plain array, which opens without polyp-miv.
        return xarray.DataArray, (xarray.DataArray(self),)

    def _repr_html_(self) -> str | None:
        html = super()._repr_html_()
        return with_pictures(html, self._rows) if hasattr(self, "_rows") else html
