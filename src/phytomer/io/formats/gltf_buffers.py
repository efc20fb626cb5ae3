"""The storage layer of glTF 2.0: the GLB container, buffers, buffer views and accessors."""

import base64
import codecs
import json
import struct
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import numpy as np

from phytomer.errors import ReadError
from phytomer.io.columns import check_point_count

COMPONENT_TYPES = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
COMPONENT_COUNTS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4}
GLB_HEADER = struct.Struct("<4sIII4x")  # Magic, version, file length and JSON chunk length.
CHUNK_HEADER_BYTES = 8
# Required extensions that change how geometry is stored, by a substring of their names.
COMPRESSION_EXTENSIONS = {"draco": "Draco", "meshopt": "meshopt", "compression_spz": "SPZ"}


class GltfAsset:
    """A glTF or GLB file: its JSON `document`, and lazy access to its binary data."""

    def __init__(self, path: Path) -> None:
        self._directory = path.parent
        self._buffers: dict[int, memoryview] = {}
        data = memoryview(path.read_bytes())
        self._binary_chunk = data[:0]
        if bytes(data[:4]) == b"glTF":
            _, version, length, json_length = GLB_HEADER.unpack_from(data)
            if version != 2:
                raise ReadError(f"glTF version {version} is not supported; export glTF 2.0")
            if length > len(data):
                raise ReadError(f"the file is truncated: it has {len(data):,} of {length:,} bytes")
            json_end = GLB_HEADER.size + json_length
            data, self._binary_chunk = (
                data[GLB_HEADER.size : json_end],
                data[json_end + CHUNK_HEADER_BYTES :],
            )
        text = bytes(data).removeprefix(codecs.BOM_UTF8).rstrip(b"\0").decode(errors="replace")
        self.document: dict[str, Any] = json.loads(text, parse_float=_parse_number)
        if isinstance(self.document.get("meshes"), dict):
            raise ReadError("glTF version 1 is not supported; export glTF 2.0")
        for extension in self.document.get("extensionsRequired", []):
            for substring, name in COMPRESSION_EXTENSIONS.items():
                if substring in extension:
                    raise ReadError(
                        f"it uses {name} compression ({extension}), which is not supported; "
                        "export it again without compression, or as PLY or OBJ"
                    )

    def read_uri(self, uri: str) -> bytes:
        """Return the bytes of a `data:` URI, or of a file in or below the asset's directory."""
        if uri.startswith("data:"):
            return base64.b64decode(uri.partition(",")[2])
        relative_path = Path(unquote(uri).replace("\\", "/"))
        if urlsplit(uri).scheme or relative_path.anchor or ".." in relative_path.parts:
            raise ReadError(
                f"it refers to {uri[:80]!r}, outside its own directory; export a single GLB file"
            )
        if not (path := self._directory / relative_path).is_file():
            raise ReadError(f"it needs the file {relative_path.as_posix()!r} beside it")
        return path.read_bytes()

    def read_buffer_view(self, index: int) -> memoryview:
        """Return the bytes of buffer view `index`."""
        view = self.document["bufferViews"][index]
        if view["buffer"] not in self._buffers:
            uri = self.document["buffers"][view["buffer"]].get("uri")
            buffer = self._binary_chunk if uri is None else memoryview(self.read_uri(uri))
            self._buffers[view["buffer"]] = buffer
        start = view.get("byteOffset", 0)
        data = self._buffers[view["buffer"]][start : start + view["byteLength"]]
        if len(data) < view["byteLength"]:
            raise ReadError(f"the file is truncated: buffer view {index} exceeds its buffer")
        return data

    def read_accessor(self, index: int, normalize: bool = True) -> np.ndarray:
        """Return accessor `index` as a (count, components) array.

        With `normalize`, integers that the accessor marks as normalised become floats in -1..1.
        """
        accessor = self.document["accessors"][index]
        shape = accessor["count"], COMPONENT_COUNTS[accessor["type"]]
        dtype = np.dtype(COMPONENT_TYPES[accessor["componentType"]])
        sparse = accessor.get("sparse")
        if "bufferView" in accessor:
            values = self._read_strided(accessor, dtype, shape)
        elif sparse:
            check_point_count(shape[0])
            values = np.zeros(shape, dtype)
        else:
            raise ReadError(f"accessor {index} has no data; export it again without compression")
        if sparse:
            index_type = np.dtype(COMPONENT_TYPES[sparse["indices"]["componentType"]])
            rows = self._read_strided(sparse["indices"], index_type, (sparse["count"], 1))[:, 0]
            values = values.copy()
            values[rows] = self._read_strided(sparse["values"], dtype, (len(rows), shape[1]))
        if normalize and accessor.get("normalized") and dtype.kind != "f":
            return np.maximum(values / np.iinfo(dtype).max, -1)
        return values

    def _read_strided(
        self, source: dict[str, Any], dtype: np.dtype, shape: tuple[int, int]
    ) -> np.ndarray:
        """View the buffer view that `source` names as an array. NumPy checks the bounds."""
        row_bytes = shape[1] * dtype.itemsize
        stride = max(
            self.document["bufferViews"][source["bufferView"]].get("byteStride", 0), row_bytes
        )
        data = self.read_buffer_view(source["bufferView"])
        return np.ndarray(shape, dtype, data, source.get("byteOffset", 0), (stride, dtype.itemsize))


def _parse_number(token: str) -> float:
    """Parse a JSON number. An index may be written as `1.0`, so whole numbers become integers."""
    number = float(token)
    return int(number) if number.is_integer() and abs(number) < 2**32 else number
