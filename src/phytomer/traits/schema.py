"""The definition of every table column, for `variables.csv` and `docs/traits.md`."""

from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

# For each scale: its exponent of length, and its name in cm and in the input's units.
SCALES = {
    "length": (1, "cm", "input unit"),
    "area": (2, "cm²", "input unit²"),
    "volume": (3, "cm³", "input unit³"),
    "density": (-1, "per cm", "per input unit"),
    "rate": (1, "cm per day", "input unit per day"),
    "position": (0, "input unit", "input unit"),
    **{kind: (0, kind, kind) for kind in ("degree", "count", "share", "text")},
    **{kind: (0, kind, kind) for kind in ("day", "per day", "0 to 255", "as in unit")},
}


class Variable(NamedTuple):
    """A column, as MIAPPE describes it: a trait, a method and a scale."""

    column: str
    trait: str
    scale: str
    method: str
    ontology_term: str = ""
    """The accession in the Plant Trait Ontology."""


_NAME = Variable(
    "plant",
    "Plant name",
    "text",
    "The input's path relative to the input directory, without its extension.",
)
_UNIT = Variable(
    "unit", "Unit of length", "text", "cm where the input's units are known; otherwise input."
)
_NOTE = Variable(
    "note",
    "Reason for empty traits",
    "text",
    "Names each trait that could not be measured, and why.",
)
_SUBJECT = Variable(
    "subject",
    "Subject",
    "text",
    "The physical plant, if the inputs have dates: its id, after any columns that tell equal ids apart.",
)

PLANT_VARIABLES = (
    _NAME,
    Variable("source", "Input file", "text", "The input's path, as passed to the command."),
    Variable("status", "State of the result", "text", "ok; check (has warnings); corrected (measured from an edited cloud); accepted (in the app); or failed."),
    Variable("message", "Reason for the status", "text", "The warnings, or the error."),
    _UNIT,
    *(Variable(f"base_{axis}", f"Stem base, {axis}", "position", "The lower end of the stem's axis, in the input's frame.") for axis in "xyz"),
    Variable("height", "Plant height", "length", "From the base to the plant's highest point, along the vertical.", "TO:0000207"),
    Variable("width", "Plant width", "length", "The greatest distance between two points of the plant, seen from above."),
    Variable("stem_diameter", "Stem diameter", "length", "The mean of both axes of an ellipse fitted between 5% and 35% of the stem's length, sheaths included. A circle if only one side was scanned.", "TO:0020083"),
    Variable("leaf_count", "Leaf number", "count", "Visible leaves, those in the whorl included; not ears or the tassel.", "TO:0000241"),
    Variable("leaf_area", "Total leaf area", "area", "The sum of the leaves' one-sided areas."),
    Variable("projected_area", "Projected area", "area", "The area of the fitted leaves and stem, projected onto the horizontal plane; overlaps count once."),
    Variable("hull_volume", "Hull volume", "volume", "The volume of the plant's convex hull."),
    Variable("stem_length", "Stem length", "length", "Along the stem's axis, from the base to the whorl or the tassel."),
    Variable("stem_diameter_major", "Stem diameter, major axis", "length", "The major axis of the fitted ellipse.", "TO:0020083"),
    Variable("stem_diameter_minor", "Stem diameter, minor axis", "length", "The minor axis of the fitted ellipse.", "TO:0020083"),
    Variable("ear_count", "Ear number", "count", "Organs labelled as ears."),
    Variable("tassel_count", "Tassel number", "count", "Organs labelled as a tassel."),
    Variable("vertical", "Source of the vertical", "text", "given (by --up), or stem (the straight line that best fits its axis)."),
    Variable("points", "Points", "count", "The finite points of the input."),
    Variable("dropped_points", "Dropped points", "count", "Input rows with a coordinate that is NaN or infinite."),
    _NOTE,
    _SUBJECT,
    Variable("confidence", "Confidence", "share", "The probability, from 0 to 1, that the plant's organs and their count are right. Empty for corrected labels and the published method."),
)  # fmt: skip

ORGAN_VARIABLES = (
    _NAME,
    Variable("instance", "Instance number", "count", "Its scalar_instance in the cloud: 1 is the stem."),
    Variable("organ", "Organ type", "text", "stem, leaf, ear or tassel."),
    _UNIT,
    Variable("length", "Leaf length", "length", "Along the curved midrib, from the collar (in the whorl, from where the leaf is visible) to the tip. The stem: along its axis. An ear or tassel: along its principal axis.", "TO:0000135"),
    Variable("width", "Leaf width", "length", "From edge to edge over the surface, as if pressed flat, where that is widest. The stem: its diameter.", "TO:0000370"),
    Variable("area", "Leaf area", "area", "Of one side: the width integrated along the midrib, so holes count as leaf.", "TO:0000540"),
    Variable("angle", "Leaf angle", "degree", "Between the stem at the collar and the chord of the midrib's first quarter; 0 is erect.", "TO:0000206"),
    Variable("rank", "Leaf rank", "count", "1 for the oldest leaf that is present. In a grass, the order of appearance as one scan shows it, in the whorl too; in a broad-leaved plant, by insertion height."),
    Variable("width_mid", "Leaf width at mid-length", "length", "As width, half way along the midrib.", "TO:0000370"),
    Variable("inclination", "Leaf inclination", "degree", "The chord of the midrib's first quarter above the horizontal; 90 is erect."),
    Variable("azimuth", "Leaf azimuth", "degree", "The direction from the stem to the centre of the midrib, anticlockwise from above, from 0 to 360. The oldest leaf that has one is 0. In a series, that of the first date is 0 on all dates."),
    Variable("insertion_height", "Insertion height", "length", "From the base to the collar, or to an ear's or tassel's lower end, along the vertical."),
    Variable("internode_length", "Internode length", "length", "Along the stem's axis, from the collar of the leaf below to this leaf's."),
    Variable("points", "Points", "count", "The organ's points in the cloud."),
    _NOTE,
    Variable("track_id", "Leaf number in the series", "count", "One number for one leaf on every date of a subject, from 1 in order of appearance."),
    _SUBJECT,
    *(Variable(name, f"Leaf colour, {name}", "0 to 255", "The mean over the leaf's points, if the scan has colours.") for name in ("red", "green", "blue")),
    Variable("senescent_fraction", "Senescent fraction", "share", "The fraction of the leaf's coloured points that are yellow, brown or red: a hue below 70 degrees."),
    Variable("confidence", "Confidence", "share", "The probability, from 0 to 1, that the organ is right: that its IoU with a true organ exceeds 0.5."),
)  # fmt: skip


def _select_variables(variables: tuple[Variable, ...], columns: str) -> tuple[Variable, ...]:
    """Return the `variables` named in the space-separated `columns`, in that order."""
    return tuple(next(v for v in variables if v.column == column) for column in columns.split())


_METADATA_VARIABLES = _select_variables(PLANT_VARIABLES, "plant source status message unit")
_BASE_AND_EXTENT_VARIABLES = _select_variables(PLANT_VARIABLES, "base_x base_y base_z height width")

CANOPY_VARIABLES = (
    *_METADATA_VARIABLES,
    *_BASE_AND_EXTENT_VARIABLES,
    Variable("stem_diameter", "Stem diameter", "length", "The mean of both axes of an ellipse fitted between 1% and 7% of the plant's height. A circle if only one side was scanned.", "TO:0020083"),
    Variable("silique_count", "Silique number", "count", "Every fruit on a pedicel, however small; not flowers, buds or bare pedicels."),
    Variable("silique_length", "Mean silique length", "length", "The mean of the siliques' lengths, beaks included."),
    Variable("silique_length_sd", "Standard deviation of silique length", "length", "The sample standard deviation of the siliques' lengths."),
    Variable("silique_length_total", "Total silique length", "length", "The sum of the siliques' lengths."),
    Variable("silique_width", "Mean silique width", "length", "The mean of the siliques' widths."),
    Variable("silique_angle", "Mean silique angle", "degree", "The mean of the siliques' angles to their branches."),
    Variable("lowest_silique", "Lowest silique", "length", "The minimum of the siliques' heights."),
    Variable("highest_silique", "Highest silique", "length", "The maximum of the siliques' heights."),
    *_select_variables(PLANT_VARIABLES, "hull_volume"),
    Variable("vertical", "Source of the vertical", "text", "given (by --up), or stem (the line from the base that the main stem follows most closely)."),
    *_select_variables(PLANT_VARIABLES, "points dropped_points note"),
    Variable("branch_count", "Branch number", "count", "The first-order branches: those on the main stem."),
    Variable("main_raceme_length", "Main raceme length", "length", "Along the main stem, from its lowest silique's pedicel to its highest's."),
    Variable("first_branch_height", "First branch height", "length", "From the base to the lowest first-order branch's junction, along the vertical."),
    _SUBJECT,
    Variable("confidence", "Confidence", "share", "The probability that at least 95% of the counted siliques are right. Only from the default method of count."),
)  # fmt: skip

SILIQUE_VARIABLES = (
    *_select_variables(ORGAN_VARIABLES, "plant instance"),
    Variable("organ", "Organ type", "text", "stem, silique, or leaf (one leaf, or several that touch)."),
    _UNIT,
    Variable("length", "Silique length", "length", "Along its curved axis, from the end of the pedicel to the tip: the beak is included."),
    Variable("width", "Silique width", "length", "The diameter of a circle fitted between 25% and 70% of its length; empty if a one-sided scan shows only a strip of it. The stem: its diameter."),
    Variable("area", "Area", "area", "Empty: only segment measures leaves."),
    Variable("angle", "Silique angle", "degree", "Between its chord and its branch just below the pedicel; 0 lies along the branch."),
    Variable("height", "Silique height", "length", "From the plant's base to the silique's, along the vertical."),
    *(Variable(axis, f"Position, {axis}", "position", "The midpoint of its axis, in the input's frame.") for axis in "xyz"),
    *_select_variables(ORGAN_VARIABLES, "points note"),
    Variable("branch", "Branch", "count", "The axis that bears its pedicel, as in branches.csv: 1 is the main stem."),
    Variable("internode_length", "Internode length", "length", "Along its branch, from the pedicel of the silique below to its own."),
    Variable("divergence_angle", "Divergence angle", "degree", "About its branch, from the pedicel of the silique below to its own: from 0 to 360, in the direction of that branch's spiral."),
    Variable("volume", "Silique volume", "volume", "Circular cross-sections summed along its axis, beak included."),
    Variable("confidence", "Confidence", "share", "The probability that it is right: that it shares over half of the union of their points with one true silique. Only from the default method of count."),
)  # fmt: skip

BRANCH_VARIABLES = (
    _NAME,
    Variable("branch", "Branch", "count", "Its scalar_branch in the cloud: 1 is the main stem, then each order from the base up."),
    Variable("parent", "Parent", "count", "The branch that bears it; empty for the main stem."),
    Variable("order", "Branch order", "count", "0 for the main stem, 1 for a branch on it, 2 for a branch on one of those."),
    _UNIT,
    Variable("length", "Branch length", "length", "Along its curved axis, from its parent's axis, or the plant's base, to its tip."),
    Variable("diameter", "Branch diameter", "length", "The mean diameter of a section fitted between 10% and 25% of its length."),
    Variable("angle", "Branch angle", "degree", "Between its parent's axis just above the junction and the branch where it leaves it."),
    Variable("insertion_height", "Insertion height", "length", "From the plant's base to the junction, along the vertical."),
    Variable("raceme_length", "Raceme length", "length", "Along its axis, from its lowest silique's pedicel to its highest's."),
    Variable("silique_count", "Silique number", "count", "The siliques on this axis, without those on its side branches."),
    Variable("silique_density", "Silique density", "density", "The silique number divided by the raceme length."),
    _NOTE,
)  # fmt: skip

RECONSTRUCTION_VARIABLES = (
    *_METADATA_VARIABLES,
    *_select_variables(PLANT_VARIABLES, "height width"),
    Variable("frames", "Frames", "count", "The video's frames, or the directory's photos."),
    Variable("keyframes", "Keyframes", "count", "The frames that were selected for the reconstruction."),
    Variable("placed_share", "Fraction of keyframes registered", "share", "The fraction of keyframes with an estimated camera pose, from 0 to 1."),
    Variable("scale_source", "Source of the scale", "text", "marker, plant height or pot diameter; empty if there is none."),
    *_select_variables(PLANT_VARIABLES, "points note subject"),
)  # fmt: skip

PLOT_VARIABLES = (
    *_METADATA_VARIABLES,
    *_BASE_AND_EXTENT_VARIABLES,
    Variable("plot", "Plot name", "text", "The plot's path relative to the input directory, without its extension."),
    Variable("row", "Row", "count", "The row that the plant stands in, from 1."),
    Variable("place", "Index in the row", "count", "Counted along the row, from 1."),
    Variable("plot_x", "Position along the rows", "length", "Of the base, from the centre of the plot."),
    Variable("plot_y", "Position across the rows", "length", "Of the base, from the centre of the plot."),
    Variable("vertical", "Source of the vertical", "text", "given (by --up), ground (its normal), or stem (the stems' direction, where there is no ground)."),
    *_select_variables(PLANT_VARIABLES, "points note subject"),
)  # fmt: skip

GROWTH_VARIABLES = (
    _SUBJECT,
    *_select_variables(ORGAN_VARIABLES, "track_id unit"),
    Variable("appearance_day", "Leaf appearance", "day", "Its first length extrapolated to zero at elongation_rate, but not before the last scan that lacks it."),
    Variable("elongation_rate", "Leaf elongation rate", "rate", "The least-squares slope of its length, from its first date until it reaches its final length. In a grass, the scatter of insertion_height between dates is first taken out of length."),
    Variable("tip_elongation_rate", "Tip elongation rate", "rate", "As elongation_rate, but in a grass of insertion_height plus length: the rate at which the tip is pushed out, sheath included. It does not depend on where the labels start the blade."),
    Variable("final_length", "Final leaf length", "length", "The last value of a non-decreasing fit to its lengths."),
    Variable("elongating", "Still elongating", "text", "yes if it has an elongation rate and gained over 4% between its last two dates, so that final_length is a lower bound."),
    Variable("first_day", "First day", "day", "Of the first scan that has it."),
    Variable("date_count", "Dates", "count", "The scans that its traits are fitted to."),
    _NOTE,
)  # fmt: skip

SUBJECT_VARIABLES = (
    _SUBJECT,
    _UNIT,
    Variable("phyllochron", "Phyllochron", "day", "The least-squares slope of appearance_day on track_id: the days between successive leaves."),
    Variable("height_growth_rate", "Height growth rate", "rate", "The least-squares slope of height."),
    Variable("relative_growth_rate", "Relative growth rate", "per day", "The least-squares slope of the natural logarithm of leaf_area."),
    *_select_variables(GROWTH_VARIABLES, "first_day"),
    Variable("last_day", "Last day", "day", "Of the last scan."),
    *_select_variables(GROWTH_VARIABLES, "date_count note"),
)  # fmt: skip

SUMMARY_VARIABLES = (
    Variable("group", "Group", "text", "The values of your columns that group subjects, joined by slashes; all if there are none."),
    Variable("day", "Day", "day", "Of the scans. Empty for a trait of the whole series."),
    Variable("trait", "Trait", "text", "A column of plants.csv or subjects.csv, or one of a tracked leaf, as in leaf_3_length and leaf_3_elongation_rate."),
    Variable("unit", "Unit of the trait", "text", "Plants without a scale have rows of their own."),
    Variable("subject_count", "Subjects", "count", "The subjects of the group that have a value."),
    Variable("mean", "Mean", "as in unit", "Over those subjects."),
    Variable("standard_error", "Standard error", "as in unit", "The sample standard deviation over the square root of subject_count. Empty for one subject."),
)  # fmt: skip


class TableSchema(NamedTuple):
    """The columns of the tables of plants, organs and branches, and those that the report shows."""

    plants: tuple[Variable, ...]
    organs: tuple[Variable, ...]
    report_plant_columns: tuple[str, ...]
    report_organ_columns: tuple[str, ...] = ()
    branches: tuple[Variable, ...] = ()


SCHEMAS = {
    "shoot": TableSchema(
        PLANT_VARIABLES,
        ORGAN_VARIABLES,
        ("leaf_count", "height", "width", "leaf_area", "projected_area", "hull_volume", "stem_length", "stem_diameter"),
        ("length", "width", "area", "angle", "azimuth", "insertion_height", "internode_length"),
    ),
    "canopy": TableSchema(
        CANOPY_VARIABLES,
        SILIQUE_VARIABLES,
        ("silique_count", "height", "width", "silique_length", "silique_width", "silique_angle", "lowest_silique", "stem_diameter", "branch_count", "main_raceme_length", "first_branch_height"),
        ("length", "width", "angle", "height", "branch", "confidence"),
        BRANCH_VARIABLES,
    ),
    "footage": TableSchema(RECONSTRUCTION_VARIABLES, (), ("height", "width", "keyframes", "placed_share")),
    "plot": TableSchema(PLOT_VARIABLES, (), ("height", "width", "row", "place")),
}  # fmt: skip


def merge_schemas(kinds: Iterable[str]) -> TableSchema:
    """Merge the `SCHEMAS` of `kinds`. If several have a column, the first defines it."""
    schemas = [SCHEMAS[kind] for kind in dict.fromkeys(kinds)]

    def merge_variables(tables: Iterable[tuple[Variable, ...]]) -> tuple[Variable, ...]:
        by_name: dict[str, Variable] = {}
        for variable in chain(*tables):
            by_name.setdefault(variable.column, variable)
        return tuple(by_name.values())

    return TableSchema(
        merge_variables(schema.plants for schema in schemas),
        merge_variables(schema.organs for schema in schemas)
        or _select_variables(ORGAN_VARIABLES, "plant instance organ unit"),
        tuple(dict.fromkeys(chain(*(schema.report_plant_columns for schema in schemas)))),
        tuple(dict.fromkeys(chain(*(schema.report_organ_columns for schema in schemas)))),
        merge_variables(schema.branches for schema in schemas),
    )


def drop_input_columns(variables: tuple[Variable, ...]) -> list[Variable]:
    """Return `variables` without the columns that name the input, which only a batch run has."""
    return [v for v in variables if v.column not in ("plant", "source", "plot", "subject")]


def describe_variables(
    tables: dict[str, tuple[Variable, ...]], units: set[str]
) -> list[dict[str, str]]:
    """Return the rows of `variables.csv` for `tables`, by file name.

    `units` are the `unit` column's values.
    """
    return [
        {
            "table": table,
            "variable": variable.column,
            "trait": variable.trait,
            "trait_accession": variable.ontology_term,
            "method": variable.method,
            "scale": " or ".join(
                dict.fromkeys(get_scale_name(variable, unit) for unit in sorted(units))
            ),
        }
        for table, variables in tables.items()
        for variable in variables
    ]


def get_scale_name(variable: Variable, unit: str) -> str:
    """Return the name of `variable`'s scale in a row whose `unit` is `cm` or `input`."""
    _, name_in_cm, name_in_input_units = SCALES[variable.scale]
    return name_in_cm if unit == "cm" else name_in_input_units
