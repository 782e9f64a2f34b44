"""Test an idea for a search, and draw the result. `make demo` runs this.

The idea is in climber.py: hill climbing, in which a cost model chooses among the mutants.
"""

import argparse
from pathlib import Path

import metaschedule as ms

CLIMBER = f"{Path(__file__).with_name('climber.py')}:Climber"
ARMS = {
    "plain climbing": (f"{CLIMBER}:brood=1", "random"),
    "the idea": (CLIMBER, "xgboost"),
    "our default": ("evolutionary", "xgboost"),
    "the oracle": ("evolutionary", "oracle"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--space", default="depthwise-28", help="a space to replay")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--trials", type=int, default=48)
    parser.add_argument("--out", type=Path, default=Path("build", "demo"))
    args = parser.parse_args()

    space = ms.ReplaySpace(args.space)
    print("Does hill climbing gain if a cost model chooses its steps? See examples/climber.py.")
    print(f"All {space.size():,} schedules of {args.space} were timed beforehand.")
    print(f"Running {len(ARMS)} searches, each with {args.seeds} seeds of {args.trials} trials...")
    how = {"seeds": args.seeds, "trials": args.trials, "jobs": None}
    summary = ms.compare(space, arms=ARMS, out=args.out / "runs", **how).summary()

    print(f"\n{'':16}Time over the optimum, with its 95% interval")
    for row in summary:
        print("{arm:16}{regret:.2f} ({regret_low:.2f} to {regret_high:.2f})".format(**row))
    verdict = "\nThe idea's kernels take {ratio:.2f} of plain climbing's time (p = {p_value:.1g})."
    print(verdict.format(**summary[1]))
    print(f"The figures and tables for a paper: {ms.report(args.out / 'runs', out=args.out)}")
    print("To try an idea of your own, follow docs/guides/search.md.")


if __name__ == "__main__":
    main()
