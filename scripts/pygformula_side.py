"""pygformula's side of `make compare`. It runs in pygformula's own environment, and prints JSON."""

import contextlib
import json
import sys
import time

import matplotlib
import pandas as pd

matplotlib.use = lambda *arguments, **options: None  # pygformula asks for a Qt window on import

from pygformula import ParametricGformula  # noqa: E402
from pygformula.interventions import static  # noqa: E402


def main(path: str) -> None:
    table = pd.read_csv(path)
    start = time.process_time()
    steps = table["hour"].nunique()
    with contextlib.redirect_stdout(sys.stderr):
        model = ParametricGformula(
            obs_data=table,
            id="patient",
            time_name="hour",
            time_points=steps,
            outcome_name="y",
            outcome_type="continuous_eof",
            ymodel="y ~ severity + drug + frail",
            basecovs=["frail"],
            covnames=["severity", "drug"],
            covtypes=["normal", "binary"],
            covmodels=["severity ~ lag1_severity + lag1_drug + frail", "drug ~ severity"],
            int_descript=["on", "off"],
            Intervention1_drug=[static, [1] * steps],
            Intervention2_drug=[static, [0] * steps],
        )
        model.fit()
    _, on, off = (float(mean) for mean in model.g_results)
    print(json.dumps({"on": on, "off": off, "seconds": time.process_time() - start}))


if __name__ == "__main__":
    main(sys.argv[1])
