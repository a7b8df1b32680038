"""Running a method.

| Concept | Is | In |
|---|---|---|
| `Job` | One run to train. It ends in an `Outcome`. | `jobs.py` |
| `RunBatch` | The jobs that share one engine, and take their iterations together | `run_batch.py` |
| `Executor` | A place where batches train, if not in this process | `jobs.py` |

`runner.py` checks jobs and sorts them into batches, and `loop.py` takes a batch to its budget.
"""
