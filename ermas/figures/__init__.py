"""The paper's figures. Each is a script, with its training settings in the YAML file beside it.

To make a figure of your own, copy both files and run `ermas reproduce mine.py`. A script defines:

- `TITLE` and `CAVEATS`;
- `CONDITIONS`, `VALIDATION_CONDITIONS` and `WORST_CASES`, if it tests planners;
- `Settings`, the keys of its YAML file;
- `run(study)`, which trains, evaluates and audits through a `Study`;
- `present(study)`, which draws the plots from `study.rows`, and returns the tables;
- perhaps `check(config)`, which refuses a run before anything trains.
"""
