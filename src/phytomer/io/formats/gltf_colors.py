"""The base colour of glTF primitives: from vertex colours, a texture or the material's factor."""

import io
import logging
from typing import Any

import numpy as np

from phytomer.errors import ReadError
from phytomer.io.formats.gltf_buffers import GltfAsset

CLAMP_TO_EDGE, MIRRORED_REPEAT = 33071, 33648
# Excludes decoders that start external programs; glTF allows no other formats.
IMAGE_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF")


def read_vertex_colors(asset: GltfAsset, primitive: dict[str, Any]) -> np.ndarray | None:
    """Return sRGB uint8 colours: (N, 3) from `COLOR_0`, else (1, 3) from the material, or None."""
    if (index := primitive["attributes"].get("COLOR_0")) is not None:
        values = asset.read_accessor(index, normalize=False)[:, :3]
        # The specification says linear, but 8 bits are too coarse for that: scanners store sRGB.
        if values.dtype == np.uint8:
            return values
        return _encode_srgb(values if values.dtype.kind == "f" else values / 65_535)
    factor = _get_material(asset, primitive).get("baseColorFactor")
    return None if factor is None else _encode_srgb(np.array([factor[:3]]))


def read_texture_coordinates(
    asset: GltfAsset, primitive: dict[str, Any]
) -> tuple[int, np.ndarray] | None:
    """Return the index of the base colour texture and the (N, 2) UV coordinates, if both exist."""
    if not (texture := _get_material(asset, primitive).get("baseColorTexture")):
        return None
    transform = texture.get("extensions", {}).get("KHR_texture_transform", {})
    attribute = f"TEXCOORD_{transform.get('texCoord', texture.get('texCoord', 0))}"
    if attribute not in primitive["attributes"]:
        return None
    uv = asset.read_accessor(primitive["attributes"][attribute])
    if transform:
        cosine, sine = np.cos(transform.get("rotation", 0)), np.sin(transform.get("rotation", 0))
        uv = (uv * transform.get("scale", 1)) @ np.array([[cosine, -sine], [sine, cosine]])
        uv += transform.get("offset", 0)
    return texture["index"], uv


def sample_texture(asset: GltfAsset, index: int, u: np.ndarray, v: np.ndarray) -> np.ndarray | None:
    """Return the (N, 3) nearest texels of texture `index` at (`u`, `v`).

    Traits do not depend on colour, so an unreadable image logs a warning and returns None.
    """
    from PIL import Image

    texture = asset.document["textures"][index]
    # WebP and AVIF images are referenced from an extension.
    sources = [item.get("source") for item in (texture, *texture.get("extensions", {}).values())]
    image = asset.document["images"][next(source for source in sources if source is not None)]
    try:
        is_external = "uri" in image
        data = (
            asset.read_uri(image["uri"])
            if is_external
            else asset.read_buffer_view(image["bufferView"])
        )
        with Image.open(io.BytesIO(data), formats=IMAGE_FORMATS) as decoded:
            texels = np.asarray(decoded if decoded.mode == "RGB" else decoded.convert("RGB"))
    except (ReadError, OSError, Image.DecompressionBombError) as error:
        logging.getLogger("phytomer").warning(f"glTF texture {index} is ignored: {error}")
        return None
    sampler = asset.document["samplers"][texture["sampler"]] if "sampler" in texture else {}
    rows = _wrap_coordinates(v, texels.shape[0], sampler.get("wrapT"))
    columns = _wrap_coordinates(u, texels.shape[1], sampler.get("wrapS"))
    return texels.reshape(-1, 3).take(rows * texels.shape[1] + columns, axis=0)


def _get_material(asset: GltfAsset, primitive: dict[str, Any]) -> dict[str, Any]:
    """Return the primitive's metallic-roughness properties, or their specular-glossiness form."""
    if "material" not in primitive:
        return {}
    material = asset.document["materials"][primitive["material"]]
    legacy = material.get("extensions", {}).get("KHR_materials_pbrSpecularGlossiness", {})
    defaults = {"baseColorTexture": legacy.get("diffuseTexture")}
    return defaults | material.get("pbrMetallicRoughness", {})


def _wrap_coordinates(values: np.ndarray, size: int, wrap_mode: int | None) -> np.ndarray:
    """Convert texture coordinates to texel indices in `range(size)`, by the sampler's wrap mode."""
    if not 0 <= values.min() <= values.max() <= 1:
        values = np.nan_to_num(values, posinf=0, neginf=0)
        if wrap_mode == MIRRORED_REPEAT:
            values = 1 - np.abs(values % 2 - 1)
        elif wrap_mode == CLAMP_TO_EDGE:
            values = values.clip(0, 1)
        else:
            values = np.where(values == 1, 1, values % 1)
    return np.minimum((values * size).astype(np.intp), size - 1)


def _encode_srgb(linear: np.ndarray) -> np.ndarray:
    """Apply the sRGB transfer function to `linear` values in 0..1, and return uint8."""
    linear = np.fmin(np.fmax(linear, 0), 1)
    encoded = np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    return np.rint(255 * encoded).astype(np.uint8)
