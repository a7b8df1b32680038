"""Loading configs from text, for the configuration tests."""

import pytest

from ermas.config import load_config
from ermas_envs.errors import InputError


def load_text(folder, text, **options):
    path = folder / "config.yaml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_config(path, **options)


def config_of(folder, text, **options):
    (point,) = load_text(folder, text, **options).points
    return point.config


def refusal_of(folder, text, **options):
    """The one-line message, without the folder."""
    with pytest.raises(InputError) as caught:
        load_text(folder, text, **options)
    assert "\n" not in str(caught.value)
    return str(caught.value).replace(f"{folder}/", "")
