"""The one exception that means "the input is wrong", shared by the games and the trainer."""


class InputError(ValueError):
    """A config, file or argument cannot be used. The message says where, what, and what to do."""
