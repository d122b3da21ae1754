"""Whether stale samples still teach: the mechanism study with reliable hints, at a lag of 0 and of 4 steps.

Without partial rollouts, every batch from the fifth on is exactly 4 steps old, however fast the sampler is.
Run it again to continue.
"""

from common import service
from mechanism import HINTS, mechanism_task, study
from study import compare_arms, study_options

STALE = "rollout.staleness=4 rollout.partial_rollouts=false"
ARMS = {
    f"{method}-{lag}": f"method={method} {settings}"
    for method in ("hint-pooled", "hint")
    for lag, settings in ((0, ""), (4, STALE))
}


def main() -> None:
    options = study_options(__doc__, "runs/staleness", "0-2", ARMS).parse_args()
    folder, options.jobs = options.output.absolute(), 1  # a service takes one run at a time
    base = mechanism_task.prepare(folder / "task-0", 0, HINTS["reliable"]).with_name("model")
    with service("inference", "--model", str(base)) as (url, _):
        study(folder, HINTS["reliable"], ARMS, options, f"services.inference_url={url}")
    compare_arms(folder, "--metric=lag")


if __name__ == "__main__":
    main()
