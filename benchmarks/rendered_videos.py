"""Counts, traits and surfaces from rendered videos, by seeds that were not used in development."""

import json
from dataclasses import replace
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import numpy as np

import phytomer
from benchmarks.common import print_table
from benchmarks.reconstruction import compare_with_ground_truth
from phytomer.api.plant import Plant
from phytomer.reconstruction.capture.decoding import Video
from phytomer.reconstruction.pipeline import Reconstruction
from phytomer.settings.reconstruction import VideoSettings
from phytomer.simulate.video import get_ground_truth_paths, write_video

SEEDS = (201, 202, 203)
SHORT_HD = VideoSettings(siliques=40, size=1920, seconds=12, fps=8, blurred=0.05)
CONDITIONS = {
    "Cloth": SHORT_HD,
    "Turntable in a room": replace(SHORT_HD, background="room", turntable=True),
    "Hedge, neighbours and wind": replace(
        SHORT_HD,
        background="foliage",
        neighbors=3,
        wind=0.05,
        distortion=0.03,
        rolling_shutter=0.01,
        defocus=1.5,
    ),
}
MAIZE = replace(SHORT_HD, plant="maize", background="room", landscape=True)
MAIZE_SEEDS = (*SEEDS, 204, 205, 206, 207, 208)
POT_CONDITIONS = {
    "Green pot": {"pot": "green"},
    "Touching neighbour": {"neighbors": 1, "neighbor_distance": 0.45},
}
POT_SEEDS = (211, 212)
BRANCHED_4K = VideoSettings(seed=103)
# A messenger app's long side in pixels, and its bits per frame: 1.5 Mbit/s at 30 frames a second.
MESSENGER_SIDE, MESSENGER_BITS = 848, 50_000


def render_video(directory: Path, name: str, settings: VideoSettings) -> Path:
    """Return the video for `settings` in `directory`, which is rendered unless it exists."""
    if not (path := directory / f"{name} {settings.seed}.mp4").exists():
        write_video(path, settings)
    return path


def encode_clip(source: Path, path: Path, frames: slice, long_side: int, frame_bits: int) -> Path:
    """Encode the `frames` of the video `source` to `path`, at `frame_bits` bits for each."""
    decoded = [*Video(source).decode_frames()][frames]
    size = np.array([decoded[0].width, decoded[0].height])
    width, height = (2 * (size * long_side / size.max() / 2).round().astype(int)).tolist()
    with av.open(str(path), "w") as container:
        stream = container.add_stream("h264", 30, {"preset": "veryfast"})
        stream.cctx.width, stream.cctx.height, stream.cctx.bit_rate = width, height, 30 * frame_bits
        for frame in decoded:
            rgb = frame.to_ndarray(width=width, height=height, format="rgb24", interpolation="AREA")
            container.mux(stream.encode(av.VideoFrame.from_ndarray(rgb)))
        container.mux(stream.encode())
    return path


def get_status(cloud: Reconstruction, plant: Plant) -> str:
    return "check" if cloud.doubts or plant.warnings else "ok"


def print_silique_counts(directory: Path, condition: str) -> None:
    rows, errors = [], []
    for seed in SEEDS:
        settings = replace(CONDITIONS[condition], seed=seed)
        cloud = phytomer.reconstruct(video := render_video(directory, condition, settings))
        plant, scores = phytomer.count_siliques(cloud), compare_with_ground_truth(cloud, video)
        errors.append(abs(plant.silique_count / settings.siliques - 1))
        cells = (f"{score:.3f}" for score in scores.values())
        rows.append([seed, get_status(cloud, plant), plant.silique_count, *cells])
    title = f"{condition}: mean count error {np.mean(errors):.1%}"
    print_table(title, ["Seed", "Status", f"Count of {settings.siliques}", *scores], rows)


def print_maize_traits(directory: Path) -> None:
    rows = []
    for seed in MAIZE_SEEDS:
        video = render_video(directory, "Maize", replace(MAIZE, seed=seed))
        plant = phytomer.segment(cloud := phytomer.reconstruct(video))
        expected = phytomer.measure(phytomer.read(get_ground_truth_paths(video)[0]), up="z").traits
        errors = (f"{plant.traits[k] / expected[k] - 1:+.1%}" for k in ("height", "leaf_area"))
        leaves = f"{plant.leaf_count} of {MAIZE.leaves}"
        rows.append([seed, get_status(cloud, plant), leaves, *errors])
    print_table("Maize in a room", ["Seed", "Status", "Leaves", "Height", "Leaf area"], rows)


def print_careless_filming(directory: Path) -> None:
    video, rows = render_video(directory, "Cloth", replace(SHORT_HD, seed=SEEDS[0])), []
    (clips := directory / "clips").mkdir(exist_ok=True)
    for name, frames in (("a.mp4", slice(50)), ("b.mp4", slice(None, 45, -1))):
        encode_clip(video, clips / name, frames, SHORT_HD.size, 400_000)
    sent = encode_clip(video, directory / "sent.mp4", slice(None), MESSENGER_SIDE, MESSENGER_BITS)
    for name, source in (("Two clips, in opposite directions", clips), ("Messenger app", sent)):
        plant = phytomer.count_siliques(cloud := phytomer.reconstruct(source))
        rows.append([name, get_status(cloud, plant), plant.silique_count, "; ".join(cloud.doubts)])
    header = ["Footage", "Status", f"Count of {SHORT_HD.siliques}", "Message"]
    print_table("Careless filming", header, rows)


def print_pot_conditions(directory: Path) -> None:
    rows = []
    for condition, base, seed in product(POT_CONDITIONS, (MAIZE, SHORT_HD), POT_SEEDS):
        settings = replace(base, seed=seed, **POT_CONDITIONS[condition])
        video = render_video(directory, f"{condition} {base.plant}", settings)
        expected = json.loads(get_ground_truth_paths(video)[1].read_text())
        is_maize, cloud = base.plant == "maize", phytomer.reconstruct(video)
        plant = (phytomer.segment if is_maize else phytomer.count_siliques)(cloud)
        key = "leaf_count" if is_maize else "silique_count"
        cells = [get_status(cloud, plant), f"{plant.traits[key]} of {expected[key]}"]
        height_error = cloud.facts["height"] / expected["height"] - 1
        rows.append([condition, base.plant, *cells, f"{height_error:+.1%}"])
    header = ["Video", "Plant", "Status", "Leaves or siliques", "Height of the cloud"]
    print_table("Green pots and touching neighbours", header, rows)


def print_branch_counts(directory: Path) -> None:
    cloud = phytomer.reconstruct(video := render_video(directory, "Branched", BRANCHED_4K))
    plant, scores = phytomer.count_siliques(cloud), compare_with_ground_truth(cloud, video)
    expected = json.loads(get_ground_truth_paths(video)[1].read_text())["axis_silique_counts"]
    row = [get_status(cloud, plant), f"{plant.silique_count} of {sum(expected)}"]
    row.append(f"{plant.traits['branch_count']} of {len(expected) - 1}")
    row.append(f"{plant.branches[0]['silique_count']} of {expected[0]}")
    header = ["Status", "Siliques", "Branches", "On the main raceme", *scores]
    print_table("Branched, 4K", header, [row + [f"{score:.3f}" for score in scores.values()]])


def main() -> None:
    with TemporaryDirectory() as directory:
        for condition in CONDITIONS:
            print_silique_counts(Path(directory), condition)
        for print_section in (
            print_maize_traits,
            print_careless_filming,
            print_pot_conditions,
            print_branch_counts,
        ):
            print_section(Path(directory))
