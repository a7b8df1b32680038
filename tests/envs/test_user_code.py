"""Loading a user's `module:name`, and knowing which files lie behind it."""

import sys

import numpy as np
import pandas as pd
import pytest
import torch

from ermas_envs import user_code
from ermas_envs.errors import InputError
from ermas_envs.protocol import Section
from ermas_envs.user_code import UserCode


@pytest.fixture(autouse=True)
def own_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def project(folder, **files):
    for name, text in files.items():
        path = folder / f"{name.replace('_in_', '/')}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return user_code.within(folder)


class Inner(Section):
    code: UserCode
    label: str = "kit.rule:value"


class Outer(Section):
    parts: dict[str, Inner]


def test_a_field_at_any_depth_is_located_and_other_text_is_not(tmp_path):
    find = project(tmp_path, kit_in_rule="from kit.base import value", kit_in_base="value = 7")
    outer = Outer(parts={"a": {"code": "kit.rule:value"}, "b": {"code": "math:pi"}})
    located = user_code.with_located_code(outer, find)
    assert located.model_dump(mode="json")["parts"] == {
        "a": {"code": f"{tmp_path}/kit.rule:value", "label": "kit.rule:value"},
        "b": {"code": "math:pi", "label": "kit.rule:value"},
    }
    assert user_code.load(located.parts["a"].code) == 7
    assert user_code.with_located_code(located, find) == located


def test_lazy_imports_and_data_read_on_import_are_inputs(tmp_path):
    (tmp_path / "table.csv").write_text("3")
    main = (
        "import importlib, numpy, pathlib\n"
        "size = (pathlib.Path(__file__).parent / 'table.csv').read_text()\n"
        "(pathlib.Path(__file__).parent / 'log.txt').write_text('hello')\n"
        "def later():\n    import late\n    importlib.import_module('later')\n"
    )
    find = project(tmp_path, eager=main, late="import latest", later="", latest="", unused="")
    files = user_code.input_files(user_code.locate("eager:later", find))
    assert list(files) == ["eager.py", "late.py", "later.py", "latest.py", "table.csv"]


def test_an_edit_takes_effect_when_the_code_is_next_located(tmp_path):
    find = project(tmp_path, front="from behind import value", behind="value = 1")
    reference = user_code.locate("front:value", find)
    assert user_code.load(reference) == 1
    project(tmp_path, behind="value = 22")
    assert user_code.load(reference) == 1
    assert user_code.load(user_code.locate("front:value", find)) == 22


@pytest.mark.parametrize("neighbour", ["shared_name", "bare_folder.inner"])
def test_two_projects_keep_their_own_neighbours(tmp_path, neighbour):
    lazy = f"def value():\n    import {neighbour}\n    return {neighbour}.value"
    file = neighbour.replace(".", "_in_")
    finds = [project(tmp_path / f"{k}", twin=lazy, **{file: f"value = {k}"}) for k in (1, 2)]
    references = [user_code.locate("twin:value", find) for find in finds]
    assert [user_code.load(each)() for each in references * 2] == [1, 2, 1, 2]


def test_a_neighbour_outranks_a_namesake_on_the_path(tmp_path):
    project(tmp_path / "on the path", helping="value = 1")
    sys.path.insert(0, str(tmp_path / "on the path"))
    find = project(tmp_path / "own", helped="from helping import value", helping="value = 2")
    assert user_code.load(user_code.locate("helped:value", find)) == 2


def test_a_module_is_imported_once_whether_it_is_found_beside_the_code_or_on_the_path(tmp_path):
    """A second copy would have other classes, which `isinstance` and `pickle` tell apart."""
    user = "from one_folder.inner import Kind"
    beside = project(tmp_path / "a", near=user, one_folder_in_inner="class Kind: pass")
    elsewhere = project(tmp_path / "b", far=user)
    near = user_code.load(user_code.locate("near:Kind", beside))
    assert user_code.load(user_code.locate("far:Kind", elsewhere)) is near


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1\ndef f(:\n", r"SyntaxError at .*faulty.py:2"),
        ("import json\n\njson.loads('{')\n", r"JSONDecodeError at .*faulty.py:3"),
        ("def rule(): pass\n", "has no function or class rules. Did you mean rule"),
    ],
)
def test_a_fault_is_reported_with_the_users_own_file_and_line(tmp_path, source, message):
    with pytest.raises(InputError, match=message):
        user_code.load(user_code.locate("faulty:rules", project(tmp_path, faulty=source)))


def test_a_function_that_was_passed_in_python_does_not_outlive_an_edit_of_its_file(tmp_path):
    find = project(tmp_path, passed="def value():\n    return 1")
    reference = user_code.reference_to(user_code.load(user_code.locate("passed:value", find)))
    assert reference == f"{tmp_path}/passed.py:value"
    project(tmp_path, passed="def value():\n    return 22")
    assert user_code.load(user_code.locate("passed:value", find))() == 22


class Holder:
    def __init__(self, value):
        self.value, self.itself = value, self

    def __call__(self):
        return self.value


def with_middle(value):
    """Too long for `repr` to show its middle."""
    return np.insert(np.zeros(5000), 2500, value)


def network(weight):
    model = torch.nn.Sequential(torch.nn.Linear(1, 1, bias=False))
    torch.nn.init.constant_(model[0].weight, weight)
    return model


def closure(held):
    return lambda: held


@pytest.mark.parametrize(
    "make",
    [
        Holder,
        lambda x: Holder(x).__call__,
        lambda x: closure(Holder(x)),
        lambda x: closure({"table": [with_middle(x)]}),
        lambda x: closure(pd.DataFrame({"wage": with_middle(x)})),
        lambda x: closure(network(x)),
        lambda x: lambda *, value=x: value,
    ],
)
def test_code_that_is_passed_in_python_is_known_by_the_values_that_it_holds(make):
    one, two, one_again = (user_code.reference_to(make(value)) for value in (1.0, 2.0, 1.0))
    assert one == one_again != two
