"""Stage 5: separate the plant and its pot from the scene, and give them a metric frame.

`pipeline.complete_cloud` turns a `DenseCloud` into a `PlantCloud`, and `pipeline.extract_plant`
turns that into a `ScaledPlant`.
"""
