"""Fast paths. Each gives the result of `ermas.engine.ppo` and `ermas.engine.rollout` up to
rounding, and is tested against them. `trainer.fast_paths: false` switches them all off.
"""
