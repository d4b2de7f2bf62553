"""`whylift plan`."""

from pathlib import Path
from typing import Literal

from whylift.cli.display import progress_bars
from whylift.cli.options import Reading, Repeated, names
lazy from whylift.averages.planning import plan_trial


def plan(
    file: Path,
    /,
    *,
    treatment: str,
    outcome: str,
    margin: float,
    features: Repeated = None,
    level: float = 0.95,
    segment_share: float = 1.0,
    control_share: float | None = None,
    control: str | None = None,
    ignore: Repeated = None,
    categorical: Repeated = None,
    weight: str | None = None,
    blank_outcome: Literal["zero", "missing"] | None = None,
    reading: Reading = Reading(),
) -> None:
    """From a log, work out how many rows a trial needs.

    Parameters
    ----------
    file
        The log: CSV, Excel or Parquet.
    treatment
        The column that says which offer each row got.
    outcome
        What happened.
    margin
        Half the width of the wanted interval, in the outcome's units.
    features
        Required: columns measured before treatment, separated by commas. Patterns such as "*" work.
    level
        The interval's confidence level.
    segment_share
        To reach the margin within a segment, its share of the rows.
    control_share
        The control's share of the trial. By default all arms are of equal size.
    control
        The arm to compare with, unless it is 0, false, "control" or "none".
    ignore
        Columns to leave out of the features.
    categorical
        Features whose numbers are labels.
    weight
        A column of sampling weights.
    blank_outcome
        What a blank outcome means, if blanks are common.
    """
    with progress_bars():
        result = plan_trial(
            reading.of(file),
            treatment=treatment,
            outcome=outcome,
            features=names(features),
            margin=margin,
            level=level,
            segment_share=segment_share,
            control_share=control_share,
            control=control,
            ignore=names(ignore),
            categorical=names(categorical),
            weight=weight,
            blank_outcome=blank_outcome,
        )
    print(result)
