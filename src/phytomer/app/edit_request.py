"""An edit as the page sends it, and its translation to the operations of `editing`."""

from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat, NonNegativeInt

from phytomer.cloud import Organ
from phytomer.editing.lasso import select_lasso_points
from phytomer.editing.operations import LabelEditor, Labels
from phytomer.errors import CloudError

type Vector = tuple[FiniteFloat, FiniteFloat, FiniteFloat]
type ClassName = Literal["not_plant", "stem", "leaf", "silique", "ear", "tassel"]


class Lasso(BaseModel):
    """The arguments of `select_lasso_points`, in the cloud's own frame."""

    origin: Vector
    axes: tuple[Vector, Vector]
    polygon: list[tuple[FiniteFloat, FiniteFloat]] = Field(min_length=3)
    within: list[NonNegativeInt] = []
    """If there are any, only the organs of these points are selected from."""


class EditRequest(BaseModel):
    """One edit of the plant `plant`, which the page shows at `version`."""

    plant: str
    version: str
    kind: Literal["merge", "split", "add", "class", "lasso", "track", "undo", "redo", "revert"]
    points: list[NonNegativeInt] = []
    """Indices into the full cloud: the clicks, or one point of each selected organ."""
    organ_class: ClassName | None = None
    """For `class`, and for a `lasso` unless it adds to the organ of `points`."""
    lasso: Lasso | None = None
    track_id: Annotated[int, Field(gt=0)] | None = None
    """For `track`: the track to join, or None to start a new one."""
    includes_later_dates: bool = False

    def check_points(self, point_count: int) -> None:
        """Raise `CloudError` unless the indices suit `kind` and a cloud of `point_count` points."""
        indices = self.points + (self.lasso.within if self.lasso else [])
        if max(indices, default=0) >= point_count:
            raise CloudError(f"the point {max(indices)} is not among the {point_count} points")
        needs_one = self.kind in ("add", "track") or (self.kind == "lasso" and not self.organ_class)
        if needs_one and len(self.points) != 1:
            raise CloudError(f"{self.kind} needs one point, not {len(self.points)}")

    def apply_to_labels(self, editor: LabelEditor) -> Labels:
        """Return `editor`'s labels after this edit."""
        organ_class = Organ[self.organ_class.upper()] if self.organ_class else None
        match self.kind:
            case "merge":
                return editor.merge_organs(self.points)
            case "split":
                return editor.split_organ(self.points)
            case "add":
                return editor.add_organ(self.points[0])
            case "class" if organ_class is not None:
                return editor.set_class(self.points, organ_class)
            case "lasso" if lasso := self.lasso:
                view = map(np.array, (lasso.origin, lasso.axes, lasso.polygon))
                mask, instance = select_lasso_points(editor.points, *view), editor.labels.instance
                if lasso.within:
                    mask &= np.isin(instance, instance[lasso.within])
                target = self.points[0] if organ_class is None else organ_class
                return editor.relabel_points(mask, target)
        raise CloudError(f"the edit {self.kind} lacks its organ_class or its lasso")
