"""Keys that only tuned old versions of Ray or TensorFlow. They are accepted and have no effect."""

from ermas.config.tree import Tree

_POLICY = "simple_optimizer framework eager eager_tracing use_pytorch"
_LEGACY = {
    "general": "cpus gpus memory object_store_memory redis_max_memory",
    "ermas": "parallel penalty",
    "agent_policy": _POLICY,
    "planner_policy": _POLICY,
    "trainer": f"""{_POLICY}
        tf_session_args local_tf_session_args env_config multiagent
        num_gpus num_gpus_per_worker num_cpus_per_worker num_cpus_for_driver
        custom_resources_per_worker memory memory_per_worker
        object_store_memory object_store_memory_per_worker
        sample_batch_size sample_async compress_observations synchronize_filters
        remote_worker_envs remote_env_batch_wait_ms collect_metrics_timeout
        ignore_worker_failures log_level log_sys_usage monitor no_eager_on_workers
        min_iter_time_s evaluation_interval""",
}
LEGACY_KEYS = {section: frozenset(keys.split()) for section, keys in _LEGACY.items()}


def without_legacy(tree: Tree) -> tuple[Tree, list[str]]:
    """The tree without those keys, and the dotted names of the ones that it had."""
    kept, found = dict(tree), []
    for name, legacy in LEGACY_KEYS.items():
        section = tree.get(name)
        if isinstance(section, dict) and not legacy.isdisjoint(section):
            kept[name] = {key: value for key, value in section.items() if key not in legacy}
            found += [f"{name}.{key}" for key in section if key in legacy]
    return kept, found
