"""The exceptions that mean "the input is wrong", shared by the games and the trainer."""


class InputError(ValueError):
    """A config, file or argument cannot be used. The message says where, what, and what to do."""


class SettingError(ValueError):
    """Raised by a section's validator to blame one key, given as a path below that section."""

    def __init__(self, key: str | tuple[str | int, ...], message: str):
        super().__init__(message)
        self.key = (key,) if isinstance(key, str) else key
