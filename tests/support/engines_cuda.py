"""Checks of the CUDA path that need no GPU. Each runs in a process of its own:

python -m support.engines_cuda simulate|compile_for_gpu FOLDER
"""

import hashlib
import os
import sys
import types
import warnings
from importlib import metadata
from pathlib import Path

import numpy as np
import torch
from support.engines import run_batch
from support.runs import ECONOMY, TINY, normal_form

from ermas.runs.files import write_atomically
from ermas_envs.device import CPU, Device
from ermas_envs.kernel_cache import code_name, layout
from ermas_envs.kernels import Kernel, rule

SMALLEST = {
    "trainer.num_envs_per_worker": 2,
    "trainer.train_batch_size": 14,
    "trainer.sgd_minibatch_size": 7,
    "trainer.evaluation_num_episodes": 2,
    "ermas.inner_me_iterations": 1,
    "ermas.max_probes": 1,
    "ermas.use_meta": True,
    "agent_policy.kl_coeff": 0.1,
}
NOISY = TINY | {"env.max_time": 4, "env.dr": 0.2, "env.action_perturb": 0.3}
COMPACT = {f"{role}_policy.model": {"custom_model": "ppo_fc"} for role in ("agent", "planner")}
CASES = ("grids", "normal_form", "economy", "pandemic", "lagrangian")
MAX_PARAMETER_BYTES = 32764


def bases(case, folder):
    if case == "normal_form":
        return [normal_form(folder, np.random.default_rng(0).normal(size=(2, 3, 2, 3)))]
    if case == "lagrangian":  # Once from tables, and once step by step with a rare planner.
        short = ECONOMY | COMPACT | {"env.episode_length": 10, "env.observations": "compact"}
        # Adam turns the rounding of a gradient that is nearly zero into a share of its rate.
        method = {"method": "ermas", "ermas.teams": 2, "agent_policy.lr": 0.01}
        return [each | method for each in (NOISY, short)]
    if case == "pandemic":
        days = {"episode_length": 10, "subsidy_interval": 4, "action_cooldown_period": 2}
        env = {"env_name": "pandemic", "n_agents": 3, "vaccine_delivery_start_date": "2020-03-25"}
        loop = {"method": "ermas_paper", "ermas.regret": "probe", "ermas.inner_main_iterations": 2}
        keys = {f"env.{key}": value for key, value in (env | days).items()}
        return [keys | loop | {"trainer.seed": 0, "trainer.num_workers": 1}]
    if case == "economy":
        short = ECONOMY | {"env.episode_length": 10}
        return [short, short | COMPACT | {"env.observations": "compact", "env.eta_spread": 0.1}]
    # The last grid has too many states for tables, so it is played step by step.
    large = {"env.env_width": 9}
    return [NOISY, NOISY | {"env.env_name": "bimatrix"}, NOISY | large]


def taxed_economy(tax_model):
    """Rollouts of 7 steps start at every place in the tax period, and episodes end inside one."""
    tax = {"PeriodicBracketTax": {"period": 6, "tax_model": tax_model}}
    components = [*ECONOMY["env.components"][:3], tax]
    return ECONOMY | COMPACT | {"env.components": components, "env.observations": "compact"}


GRAPH_CASES = {
    "learned taxes": taxed_economy("model_wrapper"),
    "saez": taxed_economy("saez"),
    # Its sequences of 3 steps start both inside and outside the replayed steps.
    "recurrent": ECONOMY
    | {
        "env.components": taxed_economy("model_wrapper")["env.components"],
        "agent_policy.model.max_seq_len": 3,
    },
}


def assert_close_states(found, expected):
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        tolerance = 1e-3 * (array.dtype.kind == "f")
        if tolerance:
            np.testing.assert_allclose(found[name], array, tolerance, tolerance, err_msg=name)
        else:
            np.testing.assert_array_equal(found[name], array, err_msg=name)


def smallest(base):
    is_published = base["method"] == "ermas_paper"
    return {key: value for key, value in SMALLEST.items() if is_published or "_me" not in key}


def simulate(case, folder):
    """An outer iteration with the CUDA kernels ends where one on the CPU does."""
    for base in bases(case, folder):
        pair = [run_batch(smallest(base), base, d) for d in (Device("cuda-simulator"), CPU)]
        found, expected = (runs.iterate() for runs in pair)
        np.testing.assert_allclose(found["regret"], expected["regret"], atol=1e-6)
        assert_close_states(*(runs.save()[0].state for runs in pair))


class Remote:
    """Like an array on a GPU, it shows the host its sizes and none of its values."""

    def __init__(self, values):
        assert values.flags.c_contiguous
        self._values = values
        self.shape, self.dtype, self.size = values.shape, values.dtype, values.size
        self.ndim = values.ndim

    def __len__(self):
        return self.shape[0]

    def __getitem__(self, rows):
        assert isinstance(rows, slice)
        return Remote(self._values[rows])


class RemoteDevice(Device):
    def put(self, values):
        return Remote(np.array(values, order="C"))

    def get(self, array):
        return array._values.copy()

    def write(self, array, values):
        array._values[...] = values

    def tensor(self, array):
        return torch.from_numpy(array._values)

    def array(self, tensor):
        return Remote(tensor.detach().numpy())


def _opened(value):
    assert not isinstance(value, np.ndarray | torch.Tensor), "a kernel was given a host array"
    if isinstance(value, tuple):
        return getattr(type(value), "_make", tuple)(map(_opened, value))
    return value._values if isinstance(value, Remote) else value


def _parameter_bytes(value):
    if isinstance(value, tuple):
        return sum(map(_parameter_bytes, value))
    return 8 * (5 + 2 * value.ndim) if isinstance(value, np.ndarray) else 8


def _ptx(kernel, arguments):
    from numba import cuda
    from numba.cuda import dispatcher
    from numba.cuda.typing.typeof import typeof

    dispatcher.get_current_device = lambda: types.SimpleNamespace(compute_capability=(9, 0))
    signature = (typeof(1), typeof(arguments))
    launch = kernel.on_cuda.py_func
    # Like the CPU's kernels, it is compiled again only when its code or the compiler has changed.
    versions = [metadata.version(name) for name in ("numba", "numba-cuda")]
    name = hashlib.sha256(f"{code_name(launch)}{layout(signature)}{versions}".encode()).hexdigest()
    if not (kept := Path(os.environ["KEPT_PTX"], f"{name}.ptx")).exists():
        write_atomically(kept, cuda.compile_ptx(launch, signature, cc=(9, 0))[0])
    return kept.read_text()


@rule
def _allocates(index, output):
    output[index] = np.zeros(index + 1).sum()


def compile_for_gpu(case, folder):
    """Compile each kernel that a run launches, for the types that it is launched with."""
    import pytest
    from numba import typeof

    launched, on_cpu = {}, Kernel.__call__

    def launch(kernel, device, count, *arguments):
        if not device.is_cuda:  # Models choose their CPU kernels by where torch's tensors are.
            on_cpu(kernel, device, count, *arguments)
            return
        arguments = _opened(arguments)
        launched[kernel, typeof(arguments)] = arguments
        for index in range(count):
            kernel.body(index, *arguments)

    Kernel.__call__ = launch
    for base in bases(case, folder):
        runs = run_batch(smallest(base), base, RemoteDevice("cuda-simulator"))
        runs.iterate()
        runs.engine.diagnostics()
        runs.engine.record_episode(0, folder / "logs" / "episode", pictures=False)
        runs.restore(runs.save())
    assert len(launched) >= 6
    if case == "pandemic":  # The economy's case has compiled the same kernels of the engine.
        launched = {k: v for k, v in launched.items() if case in k[0].body.__module__}
        assert len(launched) == 5
    if case == "lagrangian":
        launched = {k: v for k, v in launched.items() if k[0].body.__module__.endswith("pairs")}
        assert len(launched) >= 3
    for (kernel, _), arguments in launched.items():
        print(kernel.body.__module__, kernel.body.__name__, flush=True)
        assert _parameter_bytes(arguments) <= MAX_PARAMETER_BYTES
        assert ".target sm_90" in _ptx(kernel, arguments)
    Kernel.__call__ = on_cpu
    with pytest.raises(Exception, match=r"zeros|NRT"):
        _ptx(Kernel(_allocates), (np.zeros(2),))


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "overflow", RuntimeWarning)  # Random streams wrap around.
    for case in CASES:
        print(case, flush=True)
        globals()[sys.argv[1]](case, Path(sys.argv[2]))
