"""What reaches the driver when a launch is repeated. No GPU is needed, as nothing is run."""

from types import SimpleNamespace

import numpy as np
import pytest

pytest.importorskip("numba_cuda")


def test_a_repeated_launch_hands_the_driver_what_numba_would(monkeypatch):
    from numba.cuda import dispatcher
    from numba.cuda.cudadrv import devicearray, driver
    from numba.cuda.typing.typeof import typeof

    from ermas_envs.cuda_launch import RememberedLaunches

    sent, typed = [], []

    def to_driver(stream, config, kernel, *values):
        sent.append([config, *((type(v), getattr(v, "value", v)) for v in values)])

    monkeypatch.setattr(dispatcher, "launch", to_driver)
    monkeypatch.setattr(dispatcher, "LaunchConfig", dict)

    class Dispatcher:
        """Numba's own launch settings and launch, around a kernel that was never compiled."""

        py_func = None

        def __getitem__(self, sizes):
            return dispatcher._LaunchConfiguration(self, (sizes[0], 1, 1), (sizes[1], 1, 1), 0, 0)

        def call(self, arguments, settings):
            typed.append(arguments)
            kernel = object.__new__(dispatcher._Kernel)
            kernel.extensions, kernel.debug, kernel.cooperative = [], False, False
            kernel.signature = SimpleNamespace(args=typeof(arguments))
            kernel._codelibrary = SimpleNamespace(get_cufunc=lambda: SimpleNamespace(kernel=None))
            for callback in settings.pre_launch_callbacks:
                callback(kernel, settings)
            kernel.launch(arguments, settings.griddim, settings.blockdim, settings.stream, 0)

    def array(address, rows):
        memory = driver.MemoryPointer(None, driver.binding.CUdeviceptr(address), 8 * rows)
        return devicearray.DeviceNDArray((rows, 2), (8, 4), np.float32, gpu_data=memory)

    cases = [(256, 3, 1), (512, 3, 1), (256, 4, 1), (256, 3, 2), (256, 3, 1.0), (256, 3, True)]
    for kernel in (Dispatcher(), RememberedLaunches(Dispatcher())):
        for address, rows, number in cases * 2:
            kernel[200, 64](7, ((array(address, rows), number), 0.5))
    assert sent[:12] == sent[12:]
    assert len({str(each) for each in sent}) == len(cases)
    assert len(typed) == 12 + len(cases)
