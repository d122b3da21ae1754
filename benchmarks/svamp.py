"""The SVAMP study: a sweep of SmolLM2-135M-Instruct, scored on held-out stories without hints.

Run it again to continue. The runs take 8 to 18 minutes each, on one core.
"""

from pathlib import Path

import svamp_data
from study import compare_arms, method_arms, study_options, sweep

CONFIG = Path(__file__).with_name("svamp.toml")
ARMS = method_arms("grpo retry hint hint-pooled")


def main() -> None:
    options = study_options(__doc__, "runs/svamp", "0-2", ARMS).parse_args()
    svamp_data.write(folder := options.output.absolute())
    sweep(CONFIG, folder, ARMS, options, f"data.train={folder / 'train.jsonl'}", f"data.eval={folder / 'test.jsonl'}")
    compare_arms(folder)


if __name__ == "__main__":
    main()
