"""Encoding of the organ meshes as binary glTF and as Wavefront OBJ."""

import numpy as np

from phytomer.export.meshes import build_organ_meshes
from phytomer.export.model import PlantModel

MATERIAL_COLORS = {
    "stem": (90, 130, 45),
    "leaf": (30, 110, 25),
    "silique": (70, 130, 30),
    "ear": (170, 170, 60),
    "tassel": (180, 150, 60),
}


def encode_glb(model: PlantModel) -> bytes:
    """Return a GLB with a named node for each organ: y up, and in metres if the unit is known."""
    import trimesh

    scale = 0.01 if model.unit == "cm" else 1
    materials = {
        organ: trimesh.visual.material.PBRMaterial(
            organ, baseColorFactor=(*color, 255), metallicFactor=0, doubleSided=True
        )
        for organ, color in MATERIAL_COLORS.items()
    }
    scene = trimesh.Scene()
    for name, organ, vertices, faces in build_organ_meshes(model):
        visual = trimesh.visual.TextureVisuals(material=materials[organ])
        vertices = vertices[:, [0, 2, 1]] * np.array([scale, scale, -scale])
        mesh = trimesh.Trimesh(vertices, faces, visual=visual, process=False)
        scene.add_geometry(mesh, node_name=name, geom_name=name)
    return bytes(trimesh.exchange.gltf.export_glb(scene))


def encode_obj(model: PlantModel) -> bytes:
    """Return an OBJ with an object and a group for each organ: z up, in the unit of the tables."""
    lines, first_index = [f"# phytomer organ meshes; unit: {model.unit}; up: z"], 1
    for name, _, vertices, faces in build_organ_meshes(model):
        lines += [f"o {name}", f"g {name}"]
        lines += [f"v {x:.7g} {y:.7g} {z:.7g}" for x, y, z in vertices.tolist()]
        lines += [f"f {a} {b} {c}" for a, b, c in (faces + first_index).tolist()]
        first_index += len(vertices)
    return "\n".join([*lines, ""]).encode()
