"""The PPO update and the rollouts as CPU kernels, for feed-forward policies.

`table_*` serve games with few states, and run a network once for each distinct state. `dense_*`
serve all other games. Each gives the result of `ermas.engine.ppo` and `ermas.engine.rollout` up to
rounding, and is tested against them. `trainer.fast_paths: false` switches them all off.
"""
