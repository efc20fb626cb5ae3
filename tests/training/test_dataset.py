"""The dataset that both training commands share."""

import numpy as np

from phytomer.simulate.surfaces import LabelledPoints
from phytomer.training.augmentation import scale_and_translate
from phytomer.training.dataset import MAX_COPIES_PER_JOB, Dataset, ExampleFiles, TrainingSample


def test_copies_are_distinct_and_independent_of_the_job_order(tmp_path):
    dataset = Dataset(
        None,
        lambda seed: TrainingSample(LabelledPoints(np.full((1, 3), seed), np.ones(1), np.ones(1))),
        lambda sample, rng: sample.cloud._replace(
            points=scale_and_translate(sample.cloud.points, rng)
        ),
        unaugmented_count=1,
    )
    copy_count, runs = MAX_COPIES_PER_JOB + 3, []

    def map_reversed(function, *columns):
        return map(function, *map(reversed, columns), strict=True)

    for map_jobs in (map, map_reversed):
        (directory := tmp_path / map_jobs.__name__).mkdir()
        stems = dataset.write_examples(
            {7: copy_count, 8: 0, 9: 2},
            lambda sample, _: {"network": tuple(sample.cloud.points[0])},
            directory,
            map_jobs,
        )
        runs.append({seed: list(ExampleFiles("network", stems[seed])) for seed in stems})
    assert runs[0] == runs[1]
    assert [len(set(examples)) for examples in runs[0].values()] == [copy_count, 0, 2]
    assert (runs[0][7][0], runs[0][9][0]) == ((7, 7, 7), (9, 9, 9))
